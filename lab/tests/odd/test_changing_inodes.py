"""An inode number need not last."""

import subprocess
import time

import pytest

from labkit.commands import offcopy
from labkit.contents import changes, files, make, succeed
from labkit.odd import afresh

PARTS = {f"part.{number}": f"part {number}\n" for number in range(1, 5)}
TREE = {f"{directory}f{number}": "1" for directory in ("", "sub/") for number in (1, 2)}
STRACE = ["strace", "-f", "-qq", "-o", "/dev/null"]


@pytest.mark.parametrize("kind", ["exfat", "sshfs", "rclone", "made_up_inodes"])
def test_a_join_that_goes_on_after_a_remount_keeps_the_parts_that_are_gone(odd, kind):
    store = odd(kind)
    make(store.scenery / "here", PARTS)
    here = store.root / "here"
    fault = ["-P", "part.3", "-e", "trace=unlinkat", "-e", "inject=unlinkat:error=EIO"]
    join = ["cat", "-o", "whole", "--consume"]
    subprocess.run([*STRACE, *fault, "offcopy", *join, *PARTS], cwd=here, capture_output=True)
    left = [name for name in PARTS if name in files(store.truth / "here")]
    assert "part.3" in left and "part.1" not in left
    store.remount()
    make(store.scenery / "numbered first", TREE)
    files(store.root / "numbered first")
    # It may finish or refuse.
    offcopy(*join, *left, cwd=here)
    assert (store.truth / "here/whole").read_text() == "".join(PARTS.values())


def while_inodes_change(store, calls, *arguments):
    """Holds offcopy up after each of these calls, and has the kernel forget all the while."""
    delay = ["-e", f"trace={calls}", "-e", f"inject={calls}:delay_exit=100000"]
    with subprocess.Popen([*STRACE, *delay, "offcopy", *arguments]) as job:
        while job.poll() is None:
            afresh(store.root)
            time.sleep(0.02)
    return job.returncode


@pytest.fixture(params=["made_up_inodes", "sshfs", "overlay"])
def changing(request, odd):
    """A store with TREE in `tree`; for overlayfs that is in the lower layer."""
    store = odd(request.param)
    with store.unmounted():
        make((store.lower if request.param == "overlay" else store.truth) / "tree", TREE)
    return store


def test_mv_removes_a_source_whose_numbers_change(changing, plain):
    calls = "fsync,fdatasync,syncfs"
    assert while_inodes_change(changing, calls, "mv", changing.root / "tree", plain / "copy") == 0
    assert files(plain / "copy") == TREE
    assert not (changing.truth / "tree").exists()


def test_rm_removes_a_tree_whose_numbers_change(changing):
    assert while_inodes_change(changing, "unlinkat", "rm", "-r", changing.root / "tree") == 0
    assert not (changing.truth / "tree").exists()


@pytest.mark.parametrize("command", ["cp -a", "sync"])
def test_a_source_whose_numbers_change_has_not_changed(changing, plain, command):
    arguments = [*command.split(), changing.root / "tree", plain / "copy"]
    assert while_inodes_change(changing, "getdents64,utimensat", *arguments) == 0
    assert files(plain / "copy") == TREE


@pytest.mark.parametrize("kind", ["made_up_inodes", "sshfs", "overlay", "ntfs", "exfat"])
def test_a_sync_has_nothing_to_do_after_a_remount(odd, plain, kind):
    store, source = odd(kind), make(plain / "source", TREE)
    (source / "twin").hardlink_to(source / "f1")
    succeed("sync", source, store.root / "copy")
    store.remount()
    assert changes(source, store.root / "copy") == {}
