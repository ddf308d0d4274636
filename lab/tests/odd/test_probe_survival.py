"""What `probe` says would survive is checked against what `sync` then keeps."""

import json
import os
import stat
import subprocess

import pytest

from labkit.commands import offcopy, report
from labkit.contents import LINK, make, read, succeed
from labkit.odd import EVERY_KIND
from labkit.storage import run

ODD_TIME = 1_000_000_001_123_456_789
# Whether a copy of the tree from `source` has kept each thing.
KEPT = {
    "owners": lambda top: (top / "f").stat().st_uid == 12,
    "modes": lambda top: stat.S_IMODE((top / "f").stat().st_mode) == 0o640,
    "acls": lambda top: bool(os.getxattr(top / "listed", "system.posix_acl_access")),
    "xattrs": lambda top: os.getxattr(top / "f", "user.colour") == b"red",
    "hard_links": lambda top: (top / "f").stat().st_nlink == 2,
    "symlinks": lambda top: (top / "link").is_symlink(),
    "times": lambda top: (top / "f").stat().st_mtime_ns == ODD_TIME,
}


@pytest.fixture
def source(plain):
    make(plain, {"f": "text", "listed": "more", "link": LINK + "f"}, ODD_TIME)
    (plain / "twin").hardlink_to(plain / "f")
    os.chown(plain / "f", 12, 34)
    (plain / "f").chmod(0o640)
    os.setxattr(plain / "f", "user.colour", b"red")
    run("setfacl", "-m", "u:1234:r", plain / "listed")
    return plain


def is_kept(name, top):
    try:
        return KEPT[name](top)
    except OSError:
        return False


def untouched(directory):
    return directory.stat().st_mtime_ns, directory.stat().st_ctime_ns


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_it_foretells_what_sync_keeps_and_leaves_nothing_behind(odd, source, kind):
    store, before = odd(kind), untouched(source)
    found = report("probe", source, store.root)
    assert (read(store.truth), untouched(source)) == ({}, before)
    said = succeed("sync", source, store.root / "copy")
    store.remount()
    expected = {name: is_kept(name, store.root / "copy") for name in KEPT}
    # Some clients make links that only their server shows.
    expected["hard_links"] = is_kept("hard_links", store.truth / "copy")
    expected["case"] = not store.folds
    expected["atomic"] = not any("atomic" in line for line in said)
    expected["extra_mounts"] = False
    answers = {name: found[name]["answer"] for name in expected}
    assert answers == {name: "yes" if kept else "no" for name, kept in expected.items()}
    assert all(found[name]["cause"] for name, kept in expected.items() if not kept)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_as_the_source_it_is_left_as_it_was(odd, plain, kind):
    store = odd(kind)
    make(store.scenery, {"f": "text"})
    assert report("probe", store.root, plain)["times"]["answer"] == "yes"
    assert read(store.truth) == {"f": "text"}


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("coarse_times", "times        no       kept in steps of 2s, but not before 1980"),
        ("gcsfuse", "atomic       yes      but not for a directory that is moved there"),
        ("exfat", "case         no       names that differ only in case are one name"),
        ("ntfs-folding", "case         no       the case of a name is not kept"),
        ("bindfs", "extra mounts no       only NFS gains from them"),
    ],
)
def test_the_table_names_the_limit(odd, plain, kind, row):
    assert row in offcopy("probe", plain, odd(kind).root).stdout.splitlines()


@pytest.mark.parametrize("kind", ["nfs4_acl", "zfs_acl"])
def test_acls_must_be_of_the_sources_kind(odd, plain, kind):
    top = odd(kind).root
    assert report("probe", top, odd(kind).root)["acls"]["answer"] == "yes"
    lost = report("probe", top, plain)["acls"]
    assert lost["answer"] == "no" and "NFSv4" in lost["cause"]


def test_the_times_of_both_directories_stay_where_scratch_files_need_names(odd):
    sides = [odd("bindfs").root for _ in range(2)]
    for side in sides:
        os.utime(side, ns=(ODD_TIME, ODD_TIME))
    report("probe", *sides)
    assert [side.stat().st_mtime_ns for side in sides] == [ODD_TIME] * 2


def test_an_append_only_directory_gets_no_litter(mount, plain):
    top = mount("ext4", "64M")
    before = os.listdir(top)
    run("chattr", "+a", top)
    found = report("probe", plain, top)
    assert (found["atomic"]["answer"], found["case"]["answer"]) == ("no", "unknown")
    assert os.listdir(top) == before


def test_a_read_only_source_that_is_also_the_destination_gets_no_names(source):
    before = untouched(source)
    assert report("probe", "--read-only-source", source)["times"]["answer"] == "unknown"
    assert untouched(source) == before


def test_other_users_are_told_that_owners_take_root(source, scratch):
    run("install", os.environ["OFFCOPY"], scratch / "offcopy")
    command = [scratch / "offcopy", "probe", "--json", source]
    found = json.loads(subprocess.check_output(command, user=1234, group=1234, extra_groups=[]))
    assert (found["owners"]["answer"], found["owners"]["cure"]) == ("no", "run as root")
    assert found["modes"]["answer"] == "yes"
