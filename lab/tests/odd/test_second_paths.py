"""Different device and inode numbers need not mean different files."""

import pytest

from labkit.commands import offcopy
from labkit.contents import files, make, read, succeed
from labkit.odd import afresh

TREE = {"data/new/f": "precious", "data/new/g": "dear", "data/old": "old", "other/h": "other"}
# A kind of storage, and how its second path comes about.
PATHS = [
    *("exfat spelling", "ntfs-folding spelling", "overlay mount"),
    *("bindfs mount", "sshfs mount", "rclone mount", "made_up_inodes mount", "mountpoint-s3 mount"),
    *("bindfs backing", "sshfs backing", "rclone backing"),
]


@pytest.fixture(params=PATHS)
def paths(request, odd):
    """Two paths to a directory that holds TREE, and a third that shows the truth."""
    kind, way = request.param.split()
    store = odd(kind)
    make(store.scenery / "top", TREE)
    if way == "spelling":
        second = store.root / "TOP"
    else:
        second = (store.second_mount() if way == "mount" else store.truth) / "top"
    # Clients that number inodes as they meet them would otherwise agree by chance.
    assert files(store.root / "top/other") == {"h": "other"}
    assert (second / "data/new/f").read_text() == "precious"
    return store.root / "top", second, store.truth / "top"


@pytest.mark.parametrize(
    "command",
    [
        "sync --delete 1/data/new 2/data",
        "sync --delete 2/data/new 1/data",
        "sync --delete 1/data 2/data/new",
        "sync 1/data 2/data/new/copy",
        "sync --delete 1/data 2/data",
        "cp 1/data/old 2/data/old",
        "cp --remove-destination 1/data/old 2/data/old",
        "cp -a 1/data/new 2/data",
        "cp -r 1/data 2/data/new",
        "mv 1/data/old 2/data/old",
        "mv 1/data/new 2/data",
        "mv 1/data 2/data/new",
        "cat --consume 1/data/new/f 1/data/new/g -o 2/data/new/f",
    ],
)
def test_an_overlap_is_refused_and_changes_nothing(paths, command):
    first, second, truth = paths
    before = read(truth)
    roots = {"1": first, "2": second}
    words = [roots[word[0]] / word[2:] if word[0] in roots else word for word in command.split()]
    done = offcopy(*words, limit=20)
    assert read(afresh(truth)) == before
    assert done.returncode == 1, done.stderr


@pytest.mark.parametrize("command", ["cp -r", "mv", "sync --delete"])
def test_trees_that_are_apart_are_not_refused(paths, command):
    first, second, truth = paths
    succeed(*command.split(), first / "data/new", second / "other/copy")
    assert files(afresh(truth) / "other") == {"h": "other", "copy/f": "precious", "copy/g": "dear"}
    assert files(truth / "data").get("new/f") == (None if command == "mv" else "precious")


def test_cat_may_replace_a_part_that_it_does_not_consume(paths):
    first, second, truth = paths
    done = offcopy("cat", first / "data/new/f", first / "data/new/g", "-o", second / "data/new/g")
    # Without rename the part cannot be kept until the result is whole, so a refusal is right too.
    expected = "dear" if done.returncode else "preciousdear"
    assert files(afresh(truth) / "data/new") == {"f": "precious", "g": expected}
