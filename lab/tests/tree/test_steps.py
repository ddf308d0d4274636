"""Which step the bytes take on real filesystems, and what happens when one is refused."""

import filecmp
import os
import random

import pytest

from labkit import storage, trees
from labkit.commands import offcopy, report
from labkit.storage import run, used_bytes

MIB = 1 << 20


def numbered(path, mebibytes=3):
    trees.numbered_blocks(path, random.Random(1), mebibytes)
    return path


def are_equal(one, other):
    return filecmp.cmp(one, other, shallow=False)


@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_a_copy_shares_its_blocks_unless_told_not_to(mount, kind):
    top = mount(kind)
    source, before = numbered(top / "file", 64), used_bytes(top)
    assert report("cp", source, top / "clone")["bytes"]["shared"] == 64 * MIB
    assert used_bytes(top) - before < MIB
    assert report("cp", "--reflink=never", source, top / "own")["bytes"]["streamed"] == 64 * MIB
    assert used_bytes(top) - before >= 63 * MIB
    assert are_equal(source, top / "clone") and are_equal(source, top / "own")


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_a_tebibyte_of_holes_is_not_read(mount, kind):
    source, copy = mount("ext4") / "file", mount(kind) / "copy"
    with open(source, "wb") as file:
        file.truncate(1 << 40)
        os.pwrite(file.fileno(), b"middle", 1 << 39)
    assert report("cp", source, copy)["bytes"]["skipped"] == (1 << 40) - 4096
    with open(copy, "rb") as file:
        assert os.pread(file.fileno(), 7, 1 << 39) == b"middle\0"
    assert copy.stat().st_size == 1 << 40 and copy.stat().st_blocks * 512 < MIB


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_unflushed_data_in_a_preallocated_file_arrives(mount, kind):
    source, copy = mount(kind) / "file", mount("tmpfs") / "copy"
    with open(source, "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 4 * MIB)
        file.truncate(16 * MIB)
        os.pwrite(file.fileno(), b"in the cache", MIB)
    report("cp", source, copy)
    assert are_equal(source, copy)


def test_a_no_cow_folder_costs_only_its_own_files_the_clone(mount):
    top = mount("btrfs")
    for folder in ("from/a", "from/b", "from/c", "to/b"):
        (top / folder).mkdir(parents=True)
    run("chattr", "+C", top / "to/b")
    sources = [numbered(top / "from" / name / "file") for name in "abc"]
    assert report("cp", "-rT", top / "from", top / "to")["bytes"]["shared"] == 6 * MIB
    assert are_equal(sources[1], top / "to/b/file")
    done = offcopy("cp", "--reflink=always", sources[0], top / "to/b/demanded")
    assert done.returncode == 1 and "no-COW" in done.stderr


def test_a_demanded_clone_names_what_xfs_lacks(mount):
    top = mount("xfs", "1G", "-m", "reflink=0")
    done = offcopy("cp", "--reflink", numbered(top / "file"), top / "copy")
    assert done.returncode == 1 and "reflink=1" in done.stderr
    assert os.listdir(top) == ["file"]


def test_a_compressed_file_is_not_taken_for_a_sparse_one(mount, scratch, stack):
    top = mount("tmpfs")
    (top / "file").write_bytes(b"compressible" * MIB)
    run("mksquashfs", top, scratch / "image", "-quiet", "-no-progress")
    point = scratch / "squashed"
    stack.enter_context(storage.mounted(point, "mount", "-o", "loop", scratch / "image", point))
    assert report("cp", point / "file", top / "copy")["bytes"]["skipped"] == 0
    assert are_equal(top / "file", top / "copy")


def test_a_file_past_two_gibibytes_is_copied_to_its_end(mount):
    top = mount("tmpfs", "5G")
    with open(top / "file", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 2100 * MIB)
        os.pwrite(file.fileno(), b"end", 2100 * MIB)
    assert report("cp", top / "file", top / "copy")["bytes"]["offloaded"] == 2100 * MIB + 3
    run("cmp", top / "file", top / "copy")


@pytest.mark.parametrize("fault", ["copy-zero", "copy-short", "copy-stops"])
def test_a_server_that_copies_badly_still_gives_a_whole_file(mount, fault):
    backing = mount("tmpfs")
    source, view = numbered(backing / "file"), mount("lagfs", backing, rtt_us=0, fault=fault)
    assert sum(report("cp", view / "file", view / "copy")["bytes"].values()) == 3 * MIB
    assert are_equal(source, backing / "copy")


@pytest.mark.parametrize("command", ["cp", "mv"])
def test_a_quota_that_shows_at_close_fails_the_job_and_spares_the_source(mount, command):
    source, backing = numbered(mount("tmpfs") / "file"), mount("tmpfs")
    done = offcopy(command, source, mount("lagfs", backing, fault="close-quota") / "copy")
    assert done.returncode == 1 and "Disk quota exceeded" in done.stderr
    assert source.stat().st_size == 3 * MIB and os.listdir(backing) == []


def test_a_read_error_is_blamed_on_the_source_and_leaves_a_short_copy(mount):
    backing, copy = mount("tmpfs"), mount("tmpfs") / "copy"
    numbered(backing / "file", 32)
    source = mount("lagfs", backing, fault="read-error") / "file"
    done = offcopy("cp", source, copy)
    assert done.stderr == f"offcopy cp: error reading '{source}': Input/output error\n"
    assert done.returncode == 1 and copy.stat().st_size <= MIB
