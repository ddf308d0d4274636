"""A call that failed may have worked: NFS repeats a request whose reply was lost."""

import pytest

from labkit.commands import offcopy
from labkit.contents import LINK, changes, files, make

TREE = {"f": "first", "sub/g": "second", "sub/link": LINK + "nowhere"}


@pytest.fixture(params=["unlink", "rename", "link", "mkdir", "rmdir"])
def lossy(request, odd):
    return odd(f"no_rename_flags+lost_{request.param}")


@pytest.mark.parametrize("flags", ["", "-n", "-b"])
@pytest.mark.parametrize("name", ["tree/f", "tree"])
def test_a_move_within_the_share_keeps_its_data(lossy, name, flags):
    make(lossy.truth / "tree", TREE)
    done = offcopy("mv", *flags.split(), lossy.root / name, lossy.root / "moved")
    after = files(lossy.truth)
    assert set(after.values()) == set(TREE.values())
    assert done.returncode or after["moved/f" if name == "tree" else "moved"] == "first"


@pytest.mark.parametrize("command", ["mv", "mv -b", "cp -b", "sync"])
def test_a_replaced_file_is_the_old_one_or_the_new(lossy, plain, command):
    make(lossy.truth, {"f": "old"})
    done = offcopy(*command.split(), make(plain, {"f": "new text"}) / "f", lossy.root / "f")
    there = files(lossy.truth)
    assert "new text" in [*there.values(), *files(plain).values()]
    assert there.get("f") in (["new text", "old"] if done.returncode else ["new text"])
    assert "-b" not in command or "old" in there.values()


@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_move_across_filesystems_keeps_its_data(lossy, plain, direction):
    source, target = (plain, lossy.root) if direction == "in" else (lossy.root, plain)
    make((plain if direction == "in" else lossy.truth) / "tree", TREE)
    done = offcopy("mv", source / "tree", target / "moved")
    assert {*files(plain).values(), *files(lossy.truth).values()} == set(TREE.values())
    assert done.returncode or files(target / "moved") == TREE


def test_a_join_that_is_run_until_it_succeeds_is_whole(lossy):
    make(lossy.truth, {"part.1": "one ", "part.2": "two"})
    for _ in range(4):
        parts = sorted(lossy.root.glob("part.*")) or [lossy.root / "part.*"]
        if offcopy("cat", *parts, "-o", lossy.root / "whole", "--consume").returncode == 0:
            break
    assert files(lossy.truth) == {"whole": "one two"}


def test_a_sync_that_is_run_until_it_succeeds_is_equal(lossy, plain):
    make(plain, TREE)
    (plain / "twin").hardlink_to(plain / "f")
    make(lossy.truth / "copy", {"f": "old", "gone/f": "gone"})
    arguments = ["--delete", plain, lossy.root / "copy"]
    assert any(offcopy("sync", *arguments).returncode == 0 for _ in range(4))
    assert files(lossy.truth / "copy") == files(plain)
    assert changes(*arguments) == {}


def test_rm_removes_the_tree_and_nothing_else(lossy):
    make(lossy.truth / "tree", TREE)
    make(lossy.truth, {"kept": "kept"})
    assert offcopy("rm", "-rf", lossy.root / "tree").returncode == 0
    assert [path.name for path in lossy.truth.iterdir()] == ["kept"]
