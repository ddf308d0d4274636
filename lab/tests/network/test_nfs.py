"""Files are made and checked on the server's own filesystem, which no client's cache affects."""

import json

import pytest

from labkit.network import MOUNT_NFS

MIB = 1 << 20


def write(folder, size, at=0):
    """Puts random data into the file `a`."""
    folder.guest.run(
        f"dd if=/dev/urandom of={folder / 'a'} bs=1M count={size} seek={at} conv=notrunc,fsync"
        " iflag=count_bytes,fullblock oflag=seek_bytes status=none"
    )


def write_sparse(folder):
    write(folder, MIB, at=4 * MIB)
    write(folder, MIB, at=9 * MIB)
    folder.guest.run(f"truncate -s 16M {folder / 'a'}")


def assert_same(folder):
    folder.guest.run(f"cmp {folder / 'a'} {folder / 'b'}")


def allocated(folder):
    return 512 * int(folder.guest.run(f"sync {folder / 'b'}; stat -c %b {folder / 'b'}"))


def as_nfs_4_1(folder):
    """Commands that enter the folder through a new mount without CLONE, COPY and SEEK."""
    export = "/" + folder.outside.parent.name
    mount = f"{MOUNT_NFS} -o vers=4.1 127.0.0.1:{export} /mnt/old"
    return f"mkdir -p /mnt/old; {mount}; cd /mnt/old/{folder.outside.name};"


@pytest.mark.parametrize(("export", "step"), [("xfs", "shared"), ("ext4", "server")])
def test_a_copy_within_an_export_stays_off_the_wire(nfs, export, step):
    folder, size = nfs(export), 20 * MIB + 123
    write(folder, size)
    moved = folder.offcopy("cp a b")
    assert moved[step] == size
    assert moved["wire"] < size / 100
    assert_same(folder)


@pytest.mark.parametrize("export", ["xfs", "ext4"])
def test_holes_are_kept_also_over_an_existing_file(nfs, export):
    folder = nfs(export)
    write_sparse(folder)
    folder.run("head -c 17M /dev/urandom >b")
    assert folder.offcopy("cp a b")["wire"] < 16 * MIB / 100
    assert_same(folder)
    assert allocated(folder) < 3 * MIB


def test_the_server_copies_between_its_exports(nfs):
    source, target = nfs("xfs"), nfs("ext4")
    write(source, 4 * MIB)
    moved = source.offcopy(f"cp --window 1 a {target.inside}/b")
    assert moved["server"] == 4 * MIB > 10 * moved["wire"]
    source.guest.run(f"cmp {source / 'a'} {target / 'b'}")


def test_before_4_2_the_copy_streams_and_still_keeps_holes(nfs):
    folder = nfs("ext4")
    write_sparse(folder)
    try:
        moved = folder.offcopy("cp a b", before=as_nfs_4_1(folder))
    finally:
        folder.guest.run("umount /mnt/old")
    assert (moved["streamed"], moved["skipped"]) == (2 * MIB, 14 * MIB)
    assert_same(folder)
    assert allocated(folder) < 3 * MIB


def test_a_silent_splice_is_noticed_and_the_rest_is_streamed(nfs):
    folder = nfs("ext4")
    write(folder, 12 * MIB)
    # The version of a detached mount cannot be looked up, so offload is tried.
    moved = folder.offcopy("cp a b", before=f"{as_nfs_4_1(folder)} umount -l /mnt/old;")
    assert moved["server"] == 0
    assert moved["offloaded"] > 0 < moved["streamed"]
    assert moved["wire"] > 24 * MIB
    assert_same(folder)


def test_probe_tells_a_clone_a_server_copy_and_a_splice_apart(nfs):
    def probe(folder, before=""):
        found = json.loads(folder.run(f"{before} /run/offcopy probe --json ."))
        return found["reflink"]["answer"], found["offload"]["answer"], found["offload"]["cause"]

    folder = nfs("ext4")
    assert probe(nfs("xfs")) == ("yes", "yes", "the server copies")
    assert probe(folder) == ("no", "yes", "the server copies")
    assert probe(folder, as_nfs_4_1(folder)) == ("no", "no", "NFS 4.1 has no COPY")
    assert (
        "through this host"
        in probe(folder, "cd /mnt/old/" + folder.outside.name + "; umount -l /mnt/old;")[2]
    )
