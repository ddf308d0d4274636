"""Equal device and inode numbers need not mean one file."""

import os

import pytest

from labkit.commands import offcopy
from labkit.contents import changes, files, make, succeed
from labkit.odd import served
from labkit.storage import run

TEXTS = {
    "sizes differ": {"a": "text of a", "b": "text of b, which is longer"},
    "only bytes differ": {"a": "text of a", "b": "text of b"},
}


@pytest.fixture(params=["btrfs behind bindfs", "repeated_inodes"])
def repeating(request, odd, mount, stack, scratch):
    """Makes a/f and b/f, each with a second name g, and gives their parent's view and truth."""

    def repeating(texts):
        if request.param == "repeated_inodes":
            store = odd(request.param)
            view, truth = store.root, store.truth
        else:
            view, truth = scratch / "view", mount("btrfs", "120M")
            stack.enter_context(served(view, "bindfs", "-f", truth, view))
        (truth / "top").mkdir()
        for name, text in texts.items():
            if request.param != "repeated_inodes":
                run("btrfs", "-q", "subvolume", "create", truth / "top" / name)
            make(truth / "top" / name, {"f": text})
            os.link(truth / "top" / name / "f", truth / "top" / name / "g")
        assert (view / "top/a/f").samefile(view / "top/b/f")
        return view / "top", truth / "top"

    return repeating


@pytest.mark.parametrize("texts", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("command", ["cp -a", "sync", "mv"])
def test_different_files_are_not_linked_together(repeating, plain, command, texts):
    view, truth = repeating(texts)
    before = files(truth)
    succeed(*command.split(), view, plain / "copy")
    assert files(plain / "copy") == before
    assert not (plain / "copy/a/f").samefile(plain / "copy/b/f")
    if command == "sync":
        assert changes(view, plain / "copy") == {}


@pytest.mark.parametrize("texts", TEXTS.values(), ids=TEXTS)
def test_different_operands_are_not_linked_together(repeating, plain, texts):
    view, _ = repeating(texts)
    assert offcopy("cp", "-a", "--parents", "a/f", "b/f", plain, cwd=view).returncode == 0
    assert files(plain) == {"a/f": texts["a"], "b/f": texts["b"]}


@pytest.mark.parametrize("texts", TEXTS.values(), ids=TEXTS)
def test_cmp_reads_files_that_seem_to_be_one(repeating, texts):
    view, _ = repeating(texts)
    assert offcopy("cmp", view / "a/f", view / "b/f").returncode == 1
    assert offcopy("cmp", view / "a", view / "b").returncode == 1


@pytest.mark.parametrize("texts", TEXTS.values(), ids=TEXTS)
def test_cat_consumes_parts_that_seem_to_be_one(repeating, plain, texts):
    view, truth = repeating(texts)
    succeed("cat", view / "a/f", view / "b/f", "-o", plain / "out", "--consume")
    assert files(plain) == {"out": texts["a"] + texts["b"]}
    assert files(truth) == {"a/g": texts["a"], "b/g": texts["b"]}


@pytest.mark.parametrize("command", ["cp a/f b/f", "mv a/f b/f", "sync a b"])
def test_a_file_replaces_another_of_its_number(repeating, command):
    texts = TEXTS["sizes differ"]
    view, truth = repeating(texts)
    verb, source, target = command.split()
    succeed(verb, view / source, view / target)
    assert files(truth)["b/f"] == texts["a"]


def test_rm_takes_no_repeated_number_for_a_loop(repeating):
    view, truth = repeating(TEXTS["sizes differ"])
    succeed("rm", "-r", view)
    assert not truth.exists()


@pytest.mark.parametrize("command", ["sync", "cp -a"])
def test_a_first_name_shows_its_new_link_at_once(odd, plain, command):
    """FUSE caches attributes by name."""
    source, copy = make(plain / "source", {"a": "text"}), odd("bindfs").root / "copy"
    (source / "b").hardlink_to(source / "a")
    succeed(*command.split(), source, copy)
    assert [(copy / name).stat().st_nlink for name in "ab"] == [2, 2]
    assert changes(source, copy) == {}
