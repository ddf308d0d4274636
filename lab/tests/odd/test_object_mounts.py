"""Storage that cannot rename, seek or reopen, and storage on tape."""

import filecmp
import os
import random

import pytest

from labkit import trees
from labkit.commands import offcopy
from labkit.contents import changes, files, make, notices, read, succeed

TREE = {"f": "first", "empty": "", "sub/g": "second" * 50_000, "sub/deeper/h": "third"}
KINDS = ["rclone", "mountpoint-s3", "gcsfuse", "gvfs", "no_rename+needs_truncate", "no_seek"]
COMMANDS = ["cp", "mv", "sync", "cat -o"]


@pytest.fixture(params=KINDS)
def store(request, odd):
    return odd(request.param)


def send(command, source, target):
    """`mv` warns, as GNU's does, of attributes that it cannot keep."""
    verb, *flags = command.split()
    done = offcopy(verb, source, *flags, target)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_arrives_without_litter(store, plain, command, exists):
    make(store.scenery, {"f": "an older and longer text"} if exists else {})
    send(command, make(plain, {"f": "text"}) / "f", store.root / "f")
    assert read(store.truth) == {"f": "text"}
    assert (plain / "f").exists() == (command != "mv")


@pytest.mark.parametrize("kind", ["rclone", "mountpoint-s3", "gvfs"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_that_is_large_enough_for_ranges_and_a_record_arrives(odd, plain, kind, command):
    store = odd(kind)
    trees.numbered_blocks(plain / "original", random.Random(1), 65)
    (plain / "big").hardlink_to(plain / "original")
    send(command, plain / "big", store.root / "big")
    assert os.listdir(store.truth) == ["big"]
    assert filecmp.cmp(plain / "original", store.truth / "big", shallow=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_holes_arrive_as_zeros(store, plain, command):
    with open(plain / "f", "wb") as sparse:
        sparse.seek(1 << 20)
        sparse.write(b"middle")
        sparse.truncate(3 << 20)
    (plain / "original").hardlink_to(plain / "f")
    send(command, plain / "f", store.root / "f")
    assert filecmp.cmp(plain / "original", store.truth / "f", shallow=False)


@pytest.mark.parametrize("command", ["cp -r", "mv", "sync"])
def test_a_tree_arrives(store, plain, command):
    expected = read(make(plain / "tree", TREE))
    send(command, plain / "tree", store.root / "copy")
    assert os.listdir(store.truth) == ["copy"]
    assert read(store.truth / "copy") == expected


@pytest.mark.parametrize("name", ["tree/f", "tree"])
def test_a_move_within_the_mount_copies_where_it_cannot_rename(store, name):
    make(store.scenery / "tree", TREE)
    send("mv", store.root / name, store.root / "moved")
    assert sorted(files(store.truth).values()) == sorted(TREE.values())
    assert (store.truth / "moved").exists() and not (store.truth / name).exists()


def test_a_sync_brings_a_tree_up_to_date_and_settles(store, plain):
    make(store.scenery / "copy", {"f": "old", "gone/f": "gone", "sub": "a file before"})
    succeed("sync", "--delete", make(plain, TREE), store.root / "copy")
    assert read(store.truth / "copy") == read(plain)
    assert changes("--delete", plain, store.root / "copy") == {}
    assert offcopy("cmp", plain, store.root / "copy").returncode == 0
    succeed("rm", "-r", store.root / "copy")
    assert read(store.truth) == {}


def test_parts_are_joined_and_consumed(store):
    make(store.scenery, {"1": "one " * 5000, "2": "two " * 5000, "3": "three"})
    succeed("cat", *(store.root / name for name in "123"), "-o", store.root / "out", "--consume")
    assert read(store.truth) == {"out": "one " * 5000 + "two " * 5000 + "three"}


def test_writing_in_place_gets_one_notice(odd, plain):
    store = odd("no_rename+needs_truncate")
    make(store.truth / "copy", {"f": "old", "sub/g": "old"})
    [notice] = notices(offcopy("sync", make(plain, TREE), store.root / "copy"))
    assert "atomic" in notice


@pytest.mark.parametrize("command", ["cp -r", "cp -a", "mv", "sync", "sync --verify"])
def test_a_read_from_tape_waits(odd, plain, command):
    store = odd("tape")
    make(store.truth / "tree", TREE)
    assert succeed(*command.split(), store.root / "tree", plain / "copy") == []
    assert files(plain / "copy") == TREE


def test_a_file_on_tape_is_copied_joined_and_compared(odd, plain):
    store = odd("tape")
    make(store.truth, TREE)
    succeed("cp", store.root / "f", plain / "copy")
    succeed("cat", store.root / "f", store.root / "f", "-o", plain / "twice")
    assert files(plain) == {"copy": "first", "twice": "firstfirst"}
    succeed("cmp", store.root / "f", plain / "copy")
    succeed("cmp", store.root, make(plain / "tree", TREE))
    assert changes("--checksum", plain / "tree", store.root).keys() <= {"mended"}
