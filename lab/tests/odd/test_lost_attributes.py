"""Destinations that keep no owners, modes, links or exact times, or only so many."""

import os
import re
import stat

import pytest

from labkit.commands import offcopy
from labkit.contents import LINK, changes, files, make, notices, succeed

ODD_TIME = 1_000_000_001_123_456_789
KINDS = ["exfat", "ntfs", "sshfs", "rclone", "bindfs", "overlay", "mountpoint-s3"]
KINDS += ["no_hard_links", "no_symlinks", "no_metadata", "no_times", "coarse_times"]
# The words by which a notice names a kind of attribute, and whether a directory from `rich` has it.
ATTRIBUTES = {
    r"\bowner": lambda top: (top / "f").stat().st_uid == 12,
    r"\bmodes?\b|permission": lambda top: stat.S_IMODE((top / "f").stat().st_mode) == 0o640,
    r"hard link": lambda top: (top / "f").stat().st_nlink == 2,
    r"symbolic link": lambda top: (top / "link").is_symlink(),
    r"\btimes?\b": lambda top: (top / "f").stat().st_mtime_ns == ODD_TIME,
    r"extended attribute|xattr": lambda top: "user.colour" in os.listxattr(top / "f"),
}


def rich(top):
    make(top, {"f": "text", "link": LINK + "f"}, ODD_TIME)
    (top / "twin").hardlink_to(top / "f")
    os.chown(top / "f", 12, 34)
    (top / "f").chmod(0o640)
    os.setxattr(top / "f", "user.colour", b"red")


def keeps(top, has):
    try:
        return has(top)
    except OSError:
        return False


@pytest.mark.parametrize("kind", KINDS)
def test_sync_gives_one_notice_for_each_kind_that_is_lost_and_settles(odd, plain, kind):
    store = odd(kind)
    for number in range(5):
        rich(plain / f"d{number}")
    said = succeed("sync", plain, store.root / "copy")
    assert changes(plain, store.root / "copy") == {}
    store.remount()
    assert changes(plain, store.root / "copy") == {}
    assert len(set(said)) == len(said)
    copy = store.truth / "copy/d3"
    assert (copy / "f").read_text() == (copy / "twin").read_text() == "text"
    for words, has in ATTRIBUTES.items():
        named = sum(bool(re.search(words, line)) for line in said)
        # What a file keeps, a directory or a symbolic link may still lose.
        assert named == 1 or (named == 0 and keeps(copy, has)), (words, said)
    assert kind not in ("bindfs", "overlay") or said == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_of_the_same_size_is_noticed(odd, plain, kind):
    store = odd(kind)
    succeed("sync", make(plain, {"f": "before"}, ODD_TIME), store.root / "copy")
    succeed("sync", make(plain, {"f": "after!"}, ODD_TIME + 4 * 10**9), store.root / "copy")
    assert files(store.truth / "copy") == {"f": "after!"}


@pytest.mark.parametrize("kind", KINDS)
def test_mv_removes_no_source_whose_entry_was_not_made(odd, plain, kind):
    store = odd(kind)
    rich(plain / "tree")
    os.mkfifo(plain / "tree/pipe")
    modes = {path.name: path.lstat().st_mode for path in (plain / "tree").iterdir()}
    done = offcopy("mv", plain / "tree", store.root / "tree")
    left = [name for name in modes if os.path.lexists(plain / "tree" / name)]
    for name in modes.keys() - left:
        assert stat.S_IFMT((store.root / "tree" / name).lstat().st_mode) == stat.S_IFMT(modes[name])
    assert done.returncode == (1 if left else 0)


@pytest.mark.parametrize("kind", ["exfat", "rclone", "no_symlinks"])
def test_cp_fails_for_a_link_that_it_cannot_make_and_copies_the_rest(odd, plain, kind):
    store = odd(kind)
    done = offcopy("cp", "-r", make(plain, {"f": "text", "link": LINK + "f"}), store.root / "copy")
    assert (done.returncode, files(store.truth / "copy")) == (1, {"f": "text"})


@pytest.mark.parametrize("year", [1901, 1969, 2106, 2500])
@pytest.mark.parametrize("kind", ["ext4", "exfat", "ntfs", "sshfs", "coarse_times"])
def test_a_time_that_is_out_of_range_gets_a_notice_and_settles(odd, mount, plain, kind, year):
    root = mount("ext4", "16M", "-I", "128") if kind == "ext4" else odd(kind).root
    time = (year - 1970) * 31_556_952 * 10**9
    said = succeed("sync", make(plain, {"f": "1", "g": "2"}, time), root / "copy")
    assert files(root / "copy") == {"f": "1", "g": "2"}
    assert changes(plain, root / "copy") == {}
    kept = (root / "copy/f").stat().st_mtime_ns == time
    assert kept or any(re.search(r"\btimes?\b", line) for line in said)


def test_names_past_the_limit_on_links_get_a_copy(odd, plain):
    store = odd("few_links")
    make(plain, {"f": "text"})
    for number in range(9):
        (plain / str(number)).hardlink_to(plain / "f")
    [notice] = succeed("sync", plain, store.root / "copy")
    assert "link" in notice
    assert files(store.truth / "copy") == files(plain)
    assert changes(plain, store.root / "copy") == {}


@pytest.mark.parametrize("command", ["cp -a", "mv"])
def test_cp_and_mv_give_names_past_the_limit_on_links_a_copy(odd, plain, command):
    store, source = odd("few_links"), make(plain / "source", {"f": "text"})
    for number in range(9):
        (source / str(number)).hardlink_to(source / "f")
    expected = files(source)
    assert offcopy(*command.split(), source, store.root / "copy").stderr
    assert files(store.truth / "copy") == expected


def test_names_past_the_limit_of_ext4_get_a_copy(mount, plain):
    copy = mount("ext4", "32M") / "copy"
    make(plain, {"f": "text"})
    for number in range(65_002):
        os.link(f"{plain}/f", f"{plain}/{number}")
    assert len(notices(offcopy("sync", plain, copy))) == 1
    assert len(os.listdir(copy)) == 65_003
    assert changes(plain, copy) == {}


@pytest.mark.parametrize("name", ["tree/f", "tree"])
def test_mv_keeps_a_source_whose_extended_attribute_does_not_fit(mount, plain, name):
    target = mount("ext4", "16M")
    make(plain, {"tree/f": "text"})
    os.setxattr(plain / "tree/f", "user.large", bytes(20_000))
    done = offcopy("mv", plain / name, target / "moved")
    assert (done.returncode, files(plain)) == (1, {"tree/f": "text"})
    assert os.getxattr(plain / "tree/f", "user.large") == bytes(20_000)


def test_an_extended_attribute_that_does_not_fit_fails_a_sync_of_that_entry(mount, plain):
    copy = mount("ext4", "16M") / "copy"
    make(plain, {"large": "text", "other": "text"})
    os.setxattr(plain / "large", "user.large", bytes(20_000))
    done = offcopy("sync", plain, copy)
    assert (done.returncode, files(copy)["other"]) == (1, "text")
    assert "large" in done.stderr
