"""SELinux contexts, with the real restorecon on a kernel that only seems to have SELinux.

Labels are the attribute security.selinux on tmpfs. A mount namespace has an imitated
/sys/fs/selinux, a policy of three lines, and a plain file in place of the kernel's `fscreate`.
"""

import os
import subprocess

import pytest

from labkit.contents import LINK, make
from labkit.storage import run

OWN, DEFAULT, WEB = (f"system_u:object_r:{name}_t:s0" for name in ("own", "default", "web"))
ENABLED = """
    mount -t tmpfs imitated /sys/fs; mkdir /sys/fs/selinux; echo 1 >/sys/fs/selinux/enforce
    mount --bind "$POLICY" /etc/selinux
    PATH=$POLICY:$PATH
"""
# -m has it label filesystems that are mounted without the option seclabel.
RESTORECON = '#!/bin/sh\nLD_PRELOAD=$POLICY/enabled.so exec /sbin/restorecon -m "$@"\n'
TREE = {"f": "text", "sub/g": "text", "a[b]*\\{c,d}\n": "text", "link": LINK + "f"}


def label(path):
    if "security.selinux" not in os.listxattr(path, follow_symlinks=False):
        return None
    return os.getxattr(path, "security.selinux", follow_symlinks=False).decode().rstrip("\0")


def labels(top):
    return {label(path) for path in [top, *top.rglob("*")]}


def give(top, context):
    for path in [top, *top.rglob("*")]:
        os.setxattr(path, "security.selinux", context.encode() + b"\0", follow_symlinks=False)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    directory = tmp_path_factory.mktemp("policy")
    contexts = f"/.* {DEFAULT}\n/.*/web {WEB}\n/.*/web/.* {WEB}\n"
    files = {"config": "SELINUXTYPE=lab\n", "lab/contexts/files/file_contexts": contexts}
    make(directory, {**files, "enabled.c": "int is_selinux_enabled(void) { return 1; }"})
    (directory / "restorecon").write_text(RESTORECON)
    (directory / "restorecon").chmod(0o755)
    run("cc", "-shared", "-fPIC", "-o", directory / "enabled.so", directory / "enabled.c")
    return directory


@pytest.fixture
def top(mount):
    """Has `tree`, whose labels are its own, and `far`, which is another filesystem."""
    top = mount("tmpfs")
    give(make(top / "tree", TREE), OWN)
    (top / "far").symlink_to(mount("tmpfs"))
    return top


@pytest.fixture
def play(top, policy):
    def play(script, system=ENABLED):
        command = ["unshare", "--mount", "bash", "-ec", f"{system}\n{script}"]
        environment = {**os.environ, "POLICY": str(policy)}
        done = subprocess.run(command, cwd=top, env=environment, capture_output=True, text=True)
        return done.returncode, done.stderr

    return play


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cp -r", None),
        ("cp -rp", None),
        ("cp -a", OWN),
        ("cp -r --preserve=all", OWN),
        ("cp -r --preserve=xattr", OWN),
        ("cp -r --preserve=context", OWN),
        ("cp -a --no-preserve=xattr", OWN),
        ("cp -a --no-preserve=context", None),
        ("cp -r --preserve=xattr --no-preserve=context", None),
        ("cp --no-preserve=context -a", OWN),
        ("cp -rZ", WEB),
        ("cp -aZ", WEB),
        ("cp -r --context --preserve=all", WEB),
        ("mv", OWN),
        ("mv -Z", WEB),
    ],
)
@pytest.mark.parametrize("target", ["web", "far/web"])
def test_a_tree_gets_the_context_that_the_manual_says(play, top, command, expected, target):
    assert play(f"offcopy {command} tree {target}") == (0, "")
    assert labels(top / target) == {expected}


def test_only_what_was_copied_gets_the_default(play, top):
    give(make(top / "web", {"f": "old", "sub/other": "old"}), OWN)
    assert play("offcopy cp -rZ tree/. web") == (0, "")
    kept = [path for path in [top / "web", *(top / "web").rglob("*")] if label(path) != WEB]
    assert (kept, labels(top / "tree")) == ([top / "web/sub/other"], {OWN})


def test_parents_get_the_default_and_the_source_of_a_hard_link_does_not(play, top):
    assert play("mkdir web; offcopy cp -lZ --parents tree/sub/g web") == (0, "")
    seen = [label(top / name) for name in ("web", "web/tree", "web/tree/sub", "tree/sub/g")]
    assert seen == [None, WEB, WEB, OWN]


def test_a_named_context_is_handed_to_the_kernel_and_overrides_the_sources(play, top):
    script = "mount --bind fscreate /proc/$$/task/$$/attr/fscreate; exec offcopy cp -a"
    assert play(f"touch fscreate; {script} --context={WEB} tree copy") == (0, "")
    assert ((top / "fscreate").read_text(), labels(top / "copy")) == (WEB + "\0", {None})


def test_a_context_that_the_kernel_refuses_copies_nothing(play, top):
    script = "mount --bind /dev/full /proc/$$/task/$$/attr/fscreate; exec offcopy cp"
    status, said = play(f"{script} --context=bad tree/f copy")
    assert status == 1 and "failed to set default file creation context to 'bad'" in said
    assert not (top / "copy").exists()


@pytest.mark.parametrize("option", ["-Z", f"--context={WEB}"])
def test_a_context_cannot_be_both_set_and_preserved(play, option):
    status, said = play(f"offcopy cp {option} --preserve=context tree/f copy")
    assert status == 1 and "cannot set target context and preserve it" in said


@pytest.mark.parametrize(("option", "status"), [("--preserve=context", 1), ("-a", 0)])
def test_a_label_that_is_refused_fails_only_if_it_was_demanded(play, option, status):
    done = play(f"mkdir bare; mount -t ramfs bare bare; offcopy cp {option} tree/f bare")
    assert (done[0], bool(done[1])) == (status, bool(status))


def test_a_failure_of_restorecon_is_a_warning(play, top):
    script = "mkdir bin; ln -s /bin/false bin/restorecon; PATH=$PWD/bin:$PATH offcopy cp -Z"
    status, said = play(f"{script} tree/f copy")
    assert status == 0 and "warning: failed to restore contexts" in said


@pytest.mark.parametrize("system", ["", ENABLED + "mount -o remount,ro /sys/fs"], ids=["off", "ro"])
def test_without_selinux_no_default_is_applied(play, top, system):
    assert play("offcopy cp -rZ tree web", system) == (0, "")
    assert labels(top / "web") == {None}
    status, said = play("offcopy cp --preserve=context tree/f copy", system)
    assert status == 1 and "without an SELinux-enabled kernel" in said
