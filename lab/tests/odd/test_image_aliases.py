"""`image` from a file to itself, where the two names show different inode numbers."""

import pytest

from labkit.commands import offcopy
from labkit.nbd import KIB, MIB, striped


@pytest.mark.parametrize("kind", ["exfat", "ntfs-folding", "sshfs", "bindfs"])
def test_an_image_survives_a_copy_onto_its_other_name(kind, odd):
    store = odd(kind)
    source = striped(store.root / "guest", MIB + 5, 16 * KIB, 16 * KIB)
    before = source.read_bytes()
    other = store.root / "GUEST" if store.folds else store.second_mount() / "guest"
    done = offcopy("image", source, other)
    assert done.returncode == 0 or "same file" in done.stderr, done.stderr
    assert "same file" in offcopy("image", "--replace", "--to-format=qcow2", source, other).stderr
    store.remount()
    assert source.read_bytes() == before
