"""The wheel and the Debian package, installed away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from labkit.commands import differences
from labkit.storage import run

REPO = Path(__file__).parents[3]
TREE = Path("/usr/include/linux")


def test_the_wheel_gives_the_module_and_the_command(scratch, monkeypatch):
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


def test_the_debian_package_installs_with_its_pages_and_completions(scratch, monkeypatch):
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
