"""The wheel, the Debian package and the portable binary, installed away from the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from labkit import buckets, gateway
from labkit.commands import differences
from labkit.hosts import two_hosts
from labkit.storage import run

REPO = Path(__file__).parents[3]
TREE = Path("/usr/include/linux")


@pytest.fixture
def syncs_everywhere(scratch, mount, stack):
    """Checks that a program syncs here, to a host that has only it, and to and from a bucket."""

    def check(program, *sync):
        room = mount("tmpfs")
        (room / "root/bucket").mkdir(parents=True)
        hosts = stack.enter_context(
            two_hosts(scratch / "hosts", far_path=f"{program.parent}:/usr/bin:/bin")
        )
        s3 = stack.enter_context(gateway.offcopy(room / "root"))
        env = buckets.environment(s3.url, room) | {"PATH": f"{hosts.ssh.parent}:/usr/bin:/bin"}
        pairs = [
            (TREE, "here"),
            (TREE, f"far:{room}/there"),
            (TREE, "s3://bucket/p"),
            ("s3://bucket/p", "back"),
        ]
        for pair in pairs:
            subprocess.run([*(sync or [program, "sync"]), *pair], cwd=room, env=env, check=True)
        assert [differences(TREE, room / name) for name in ("here", "there", "back")] == [[]] * 3

    return check


def has_notices(file):
    text = file.read_text()
    return (
        all(f"\n{crate} " in text for crate in ("ring", "rustls", "s3s", "ureq", "zstd-sys"))
        and "Permission is hereby granted" in text
    )


def test_the_wheel_gives_the_module_and_the_command(scratch, monkeypatch, syncs_everywhere):
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(scratch)
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-index", os.environ["OFFCOPY_WHEEL"])
    Path("pfutils").symlink_to("venv/bin/offcopy")
    run("venv/bin/offcopy", "cp", "-a", TREE, "one")
    run("venv/bin/python", "-m", "offcopy", "sync", TREE, "two")
    run("venv/bin/python", "-c", f"import offcopy; offcopy.copytree('{TREE}', 'three', True)")
    run("./pfutils", "cp", "-r", TREE, "four")
    assert [differences(TREE, Path(name)) for name in ("one", "two", "three", "four")] == [[]] * 4
    assert "abi3" in os.environ["OFFCOPY_WHEEL"] and not Path("venv/bin/pfutils").exists()
    assert subprocess.run(["venv/bin/offcopy", "sync"], capture_output=True).returncode == 2
    assert has_notices(next(Path("venv").rglob("LICENSE-THIRD-PARTY")))
    call = "import offcopy, sys; offcopy.sync(*sys.argv[1:], options=['--verify'])"
    syncs_everywhere(scratch / "venv/bin/offcopy", scratch / "venv/bin/python", "-c", call)


def test_the_debian_package_installs_with_its_pages_and_completions(
    scratch, monkeypatch, syncs_everywhere
):
    monkeypatch.setenv("DIST", str(scratch))
    run(REPO / "packaging/deb")
    # A root of its own, with a package list that names the libraries and nothing else.
    root, database = scratch / "root", scratch / "root/var/lib/dpkg"
    (database / "info").mkdir(parents=True)
    (database / "info/format").write_text("1\n")
    libraries = run("dpkg-query", "--status", "libc6", "libgcc-s1")
    (database / "status").write_text(libraries)
    run("dpkg", f"--root={root}", f"--log={scratch}/log", "--install", *scratch.glob("*.deb"))
    run(root / "usr/lib/offcopy/bin/cp", "-a", TREE, scratch / "copy")
    assert differences(TREE, scratch / "copy") == []

    share = root / "usr/share"
    run("gunzip", share / "man/man1/offcopy-cp.1.gz")
    page = run("groff", "-man", "-Tascii", "-P-cbou", share / "man/man1/offcopy-cp.1")
    assert "--keep-directory-symlink" in page and "--fsync" in page
    bash = f"""source {share}/bash-completion/completions/offcopy
        COMP_WORDS=(offcopy sync --max-d) COMP_CWORD=2
        _offcopy offcopy --max-d sync && echo $COMPREPLY"""
    fish = f"""source {share}/fish/vendor_completions.d/offcopy.fish
        complete -C 'offcopy sync --max-d'"""
    assert run("bash", "-c", bash).split()[0] == "--max-delete"
    assert run("fish", "--no-config", "-c", fish).split()[0] == "--max-delete"
    run("zsh", "-n", share / "zsh/vendor-completions/_offcopy")
    assert has_notices(share / "doc/offcopy/copyright")
    syncs_everywhere(root / "usr/bin/offcopy")


@pytest.mark.campaign
def test_the_portable_binary_needs_only_an_old_c_library(scratch, monkeypatch, syncs_everywhere):
    monkeypatch.setenv("DIST", str(scratch / "dist"))
    run(REPO / "packaging/portable")
    run("tar", "-C", scratch, "-xf", next(scratch.glob("dist/*.tar.gz")))
    needed = re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-T", scratch / "offcopy"))
    assert max(map(int, needed)) <= 28 and has_notices(scratch / "LICENSE-THIRD-PARTY")
    assert "LICENSE-THIRD-PARTY" in run(
        sys.executable, "-m", "zipfile", "-l", next(scratch.glob("dist/*.whl"))
    )
    syncs_everywhere(scratch / "offcopy")
