"""Destinations that hold a mount or a subvolume, are full or append-only, or are shared."""

import json
import os
import subprocess

import pytest

from labkit.commands import offcopy
from labkit.contents import DIRECTORY, changes, files, make, read, succeed
from labkit.storage import filesystem, mounted, run


@pytest.mark.parametrize("kind", ["tmpfs", "bind"])
@pytest.mark.parametrize("in_source", [DIRECTORY, "text", None], ids=["directory", "file", "none"])
def test_x_keeps_deletion_out_of_a_mount_in_the_destination(plain, stack, kind, in_source):
    source = make(plain / "source", {"f": "new"} | ({"home": in_source} if in_source else {}))
    home = make(plain / "copy", {"home": DIRECTORY}) / "home"
    if kind == "bind":
        stack.enter_context(mounted(home, "mount", "--bind", make(plain / "users", {}), home))
    else:
        stack.enter_context(filesystem(home, "tmpfs"))
    make(home, {"user/keep": "precious"})
    offcopy("sync", "-x", "--delete", source, plain / "copy")
    assert files(plain / "copy") == {"f": "new", "home/user/keep": "precious"}


@pytest.fixture
def subvolume(mount):
    """A directory that holds the subvolume `machines`."""
    parent = make(mount("btrfs", "120M") / "parent", {})
    run("btrfs", "-q", "subvolume", "create", parent / "machines")
    make(parent / "machines", {"sub/f": "1"})
    return parent


def test_a_subvolume_is_deleted_like_a_directory(subvolume, plain):
    succeed("sync", "--delete", plain, subvolume)
    assert read(subvolume) == {}


def test_a_subvolume_is_removed_like_a_directory(subvolume):
    succeed("rm", "-r", subvolume)
    assert not subvolume.exists()


def test_a_subvolume_is_moved_like_a_directory(subvolume, plain):
    succeed("mv", subvolume, plain / "moved")
    assert files(plain / "moved") == {"machines/sub/f": "1"}
    assert not subvolume.exists()


def test_a_subvolume_stays_with_x(subvolume, plain):
    offcopy("sync", "-x", "--delete", plain, subvolume)
    offcopy("rm", "-r", "--one-file-system", subvolume)
    assert files(subvolume) == {"machines/sub/f": "1"}


@pytest.mark.parametrize(("old", "new"), [("a", "z"), ("z", "a"), ("a/deep/down", "."), (".", "a")])
def test_a_tree_that_fits_only_after_pruning_gets_there(mount, plain, old, new):
    copy = mount("tmpfs", "4M") / "copy"
    make(plain, {"a/deep/down": DIRECTORY, "z": DIRECTORY, f"{old}/big": "x" * (3 << 20)})
    succeed("sync", plain, copy)
    (plain / old / "big").rename(plain / new / "big")
    succeed("sync", "--delete", plain, copy)
    assert offcopy("cmp", plain, copy).returncode == 0


@pytest.fixture
def append_only(mount):
    directory = make(mount("ext4", "16M") / "drop", {"old": "old"})
    run("chattr", "+a", directory)
    return directory


@pytest.mark.parametrize("command", ["cp", "mv", "sync", "cat -o", "cat --consume -o"])
def test_an_append_only_directory_takes_a_new_file_without_litter(append_only, plain, command):
    verb, *flags = command.split()
    succeed(verb, make(plain, {"log": "entry"}) / "log", *flags, append_only / "log")
    assert read(append_only) == {"old": "old", "log": "entry"}


@pytest.mark.parametrize("command", ["cp -rT", "mv -T", "sync"])
def test_an_append_only_directory_takes_a_tree_without_litter(append_only, plain, command):
    succeed(*command.split(), make(plain / "tree", {"sub/log": "entry"}), append_only / "tree")
    assert sorted(os.listdir(append_only)) == ["old", "tree"]
    assert files(append_only / "tree") == {"sub/log": "entry"}


@pytest.mark.parametrize("command", ["mv", "sync", "cat -o"])
def test_a_file_in_an_append_only_directory_is_replaced_or_left_alone(append_only, plain, command):
    verb, *flags = command.split()
    done = offcopy(verb, make(plain, {"f": "new text"}) / "f", *flags, append_only / "old")
    assert read(append_only) == {"old": "old" if done.returncode else "new text"}
    assert not done.returncode or (plain / "f").exists()


def test_syncs_of_disjoint_lists_share_a_destination(plain, scratch):
    names = [f"{directory}/f{number}" for directory in range(30) for number in range(100)]
    source = make(plain / "source", dict.fromkeys(names, ""))
    for half in (0, 1):
        (scratch / str(half)).write_text("\n".join(names[half::2]))
    for attempt in range(3):
        copy = make(plain / f"copy{attempt}", {})
        jobs = [
            subprocess.Popen(["offcopy", "sync", "--files-from", scratch / half, source, copy])
            for half in "01"
        ]
        assert [job.wait() for job in jobs] == [0, 0]
        assert read(copy) == read(source)


def test_offload_is_tried_whatever_version_the_kernel_gives(mount):
    """RHEL 8 calls itself 4.18, and has the later copy_file_range."""
    root = make(mount("ext4", "16M"), {"f": "x" * (1 << 20)})
    copy = ["offcopy", "cp", "--json", root / "f", root / "copy"]
    report = json.loads(run("setarch", "--uname-2.6", *copy))
    assert report["bytes"]["offloaded"] == 1 << 20


@pytest.mark.parametrize("operands", ["here me@localhost:there", "localhost:not/there here"])
def test_a_far_operand_is_no_local_directory(plain, scratch, operands):
    # It stands in for a host that cannot be reached, so that no connection is made.
    make(scratch / "bin", {"ssh": "#!/bin/sh\nexit 255\n"})
    (scratch / "bin/ssh").chmod(0o755)
    before = read(make(plain, {"here/f": "1", "localhost:there/g": "2"}))
    path = {"PATH": f"{scratch}/bin:{os.environ['PATH']}"}
    assert offcopy("sync", *operands.split(), cwd=plain, env=os.environ | path).returncode != 0
    assert read(plain) == before
    assert changes(plain / "localhost:there", plain / "copy") == {"created": 2}
