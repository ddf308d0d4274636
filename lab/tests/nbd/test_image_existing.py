"""A destination that exists: overwriting it, replacing it, updating it, and one that is SRC."""

import os
import signal
import subprocess
import time

import pytest

from labkit.commands import offcopy, report
from labkit.nbd import KIB, MIB, dirty, refusal, starts_with, striped, wait_until
from labkit.storage import run


@pytest.fixture
def failing(image, scratch, nbdkit):
    """An export of `image` that cannot be read after 12 MiB."""
    (scratch / "map").write_text("0 +\n0 0xc00000 +\n")
    return nbdkit("--filter=ddrescue", "file", image, f"ddrescue-mapfile={scratch / 'map'}").uri


def old_image(target, kind):
    run("qemu-img", "convert", "-f", "raw", "-O", kind, target, target.with_name("old"))
    return target.with_name("old")


def written(server):
    return sum(map(len, server.requests("Write") + server.requests("Zero")))


@pytest.mark.parametrize("kind", ["raw", "qcow2"])
def test_a_failed_copy_says_what_it_has_overwritten(kind, failing, target, scratch):
    assert "partly overwritten" in refusal(f"--to-format={kind}", failing, old_image(target, kind))
    assert "partly" not in refusal(f"--to-format={kind}", failing, scratch / "new")
    assert "partly" not in refusal(f"--to-format={kind}", scratch / "missing", scratch / "old")


@pytest.mark.parametrize("kind", ["raw", "qcow2"])
def test_replace_keeps_the_old_image_until_the_new_one_is_whole(
    kind, image, failing, target, scratch
):
    old, link = old_image(target, kind), scratch / "link"
    link.symlink_to("old")
    os.chown(old, 1234, 5678)
    old.chmod(0o640)
    os.setxattr(old, "user.note", b"nightly")
    before = old.read_bytes()
    assert "partly" not in refusal("--replace", f"--to-format={kind}", failing, link)
    assert old.read_bytes() == before
    report("image", "--replace", "--verify", f"--to-format={kind}", image, link)
    run("qemu-img", "compare", "-f", "raw", "-F", kind, image, old)
    assert str(image.stat().st_size) in run("qemu-img", "info", "-f", kind, old)
    now = old.stat()
    assert (now.st_uid, now.st_gid, now.st_mode & 0o777) == (1234, 5678, 0o640)
    assert link.is_symlink() and os.getxattr(old, "user.note") == b"nightly"
    assert list(scratch.glob(".offcopy*")) == []


def test_replace_refuses_what_it_cannot_swap(image, target, qemu_nbd, loop, scratch):
    uri, device = qemu_nbd("-f", "raw", target).uri, loop(dirty(scratch / "device", 17 * MIB))
    run("nbdinfo", "--size", uri)
    assert "locked" in refusal("--replace", image, target)
    assert "a file or a device" in refusal("--replace", image, uri, status=2)
    os.mkfifo(scratch / "fifo")
    assert "pipe" in refusal("--replace", image, scratch / "fifo")
    for kind in "raw", "vmdk":
        assert "qcow2" in refusal("--replace", f"--to-format={kind}", image, device)
    assert target.read_bytes() == (scratch / "device").read_bytes() == b"\xa5" * (17 * MIB)


@pytest.mark.parametrize(
    "words", ["", "--compress", "--allocated", "-o preallocation=metadata"], ids=str
)
def test_replace_makes_a_qcow2_on_a_device(words, image, scratch, loop):
    device = loop(dirty(scratch / "device", 24 * MIB))
    said = refusal("--to-format=qcow2", image, device)
    assert "holds no qcow2 image" in said and "--replace" in said
    report("image", "--replace", "--to-format=qcow2", *words.split(), image, device)
    run("qemu-img", "compare", "-f", "raw", "-F", "qcow2", image, device)
    run("qemu-img", "check", "-f", "qcow2", device)


def test_after_a_kill_an_update_writes_only_the_rest(scratch, nbdkit):
    size = 32 * MIB
    source, target = striped(scratch / "source", size, MIB, 0), dirty(scratch / "target", size)
    first = nbdkit("file", target)
    with subprocess.Popen(["offcopy", "image", "--bwlimit=8M", source, first.uri]) as copy:
        wait_until(lambda: written(first) >= size // 2, "half of the copy")
        copy.kill()
    assert copy.returncode == -signal.SIGKILL
    first.process.kill()
    first.process.wait()
    second = nbdkit("file", target)
    outcome = report("image", "--update", source, second.uri)
    # What was in flight at the kill may have been logged and not written.
    assert 0 < written(second) <= size - written(first) + 2 * MIB
    assert outcome["unchanged"] == size - written(second) and starts_with(target, source)


@pytest.mark.parametrize("filters", [[], ["--filter=noextents"]])
@pytest.mark.parametrize("piped", [False, True])
def test_an_update_touches_exactly_the_blocks_that_differ(filters, piped, image, scratch, nbdkit):
    target = scratch / "target"
    report("image", image, target)
    with target.open("r+b") as file:
        for offset in 5, 200 * KIB + 7, 16 * MIB + 511:
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)
    server = nbdkit(*filters, "file", target)
    for _ in range(2):
        words = ["offcopy", "image", "--update", "-" if piped else image, server.uri]
        subprocess.run(words, input=image.read_bytes() if piped else b"", check=True)
        assert server.requests("Write") == [range(4096), range(16 * MIB, 16 * MIB + 512)]
        assert server.requests("Zero") == [range(200 * KIB, 204 * KIB)]
    assert target.read_bytes() == image.read_bytes()


def test_an_update_keeps_a_snapshot_small(image, scratch):
    base, overlay = scratch / "base", scratch / "overlay"
    report("image", "--to-format=qcow2", image, base)
    run("qemu-img", "create", "-f", "qcow2", "-b", base, "-F", "qcow2", overlay)
    with image.open("r+b") as file:
        os.pwrite(file.fileno(), b"changed", 3 * MIB)
    report("image", "--update", "--allow-backing", "--to-format=qcow2", image, overlay)
    run("qemu-img", "compare", "-f", "raw", "-F", "qcow2", image, overlay)
    assert overlay.stat().st_size < MIB


def test_an_interrupted_update_keeps_its_new_file(image, failing, scratch):
    refusal("--update", "--window=1", failing, scratch / "copy")
    outcome = report("image", "--update", image, scratch / "copy")
    assert outcome["unchanged"] > 7 * MIB > outcome["bytes"]["streamed"]
    assert (scratch / "copy").read_bytes() == image.read_bytes()


@pytest.mark.parametrize("route", ["file", "upload", "download", "pipe", "zeros"])
def test_a_bandwidth_limit_holds_on_every_route(route, scratch, target, nbdkit):
    """Only the least time is checked, which no load can spoil."""
    source = striped(scratch / "source", 2 * MIB, 4 * KIB if route == "zeros" else 2 * MIB, 2 * MIB)
    ends = {
        "file": [source, scratch / "copy"],
        "download": [nbdkit("file", source).uri, scratch / "copy"],
        "pipe": ["-", scratch / "copy"],
        "zeros": [source, nbdkit("--filter=nozero", "file", target).uri],
    }.get(route, [source, nbdkit("file", target).uri])
    started, data = time.monotonic(), source.read_bytes() if route == "pipe" else b""
    subprocess.run(["offcopy", "image", "--bwlimit=4M", *ends], input=data, check=True)
    assert time.monotonic() - started > 0.35
    assert starts_with(target if route in ("upload", "zeros") else scratch / "copy", source)


@pytest.fixture
def two_names(scratch, mount):
    """A directory, and a view of it in which each file has another device and inode number."""
    (scratch / "backing").mkdir()
    return scratch / "backing", mount("lagfs", scratch / "backing", rtt_us=0)


@pytest.mark.parametrize("words", ["", "--allocated", "--zero=prezero", "--update", "--replace"])
def test_one_file_under_two_inode_numbers_survives(words, two_names):
    backing, view = two_names
    before = striped(backing / "a", 2 * MIB + 5, 16 * KIB, 16 * KIB).read_bytes()
    for ends in (backing / "a", view / "a"), (view / "a", backing / "a"):
        done = offcopy("image", *words.split(), *ends)
        assert done.returncode == 0 or "changed meanwhile" in done.stderr, done.stderr
        assert (backing / "a").read_bytes() == before


@pytest.mark.parametrize(
    "words",
    [
        "--from-format=qcow2",
        "--from-format=qcow2 --replace",
        "--from-format=raw --to-format=qcow2 --replace",
    ],
)
def test_a_conversion_onto_its_own_source_is_refused(words, image, two_names):
    backing, view = two_names
    report("image", "--to-format=qcow2", image, backing / "a")
    before = (backing / "a").read_bytes()
    assert "same file" in refusal(*words.split(), backing / "a", view / "a")
    assert (backing / "a").read_bytes() == before


def test_an_export_or_a_device_survives_a_copy_onto_its_file(two_names, nbdkit, loop):
    backing, view = two_names
    file = striped(backing / "a", 2 * MIB, 16 * KIB, 16 * KIB)
    before, device = file.read_bytes(), loop(file)
    for ends in (nbdkit("file", file).uri, file), (device, view / "a"), (view / "a", device):
        assert report("image", *ends)["bytes"]["streamed"] == 0
        assert file.read_bytes() == before


def test_a_lookalike_that_differs_only_at_its_end_is_overwritten(two_names, scratch):
    source = striped(scratch / "source", 2 * MIB + 5, 16 * KIB, 16 * KIB)
    (two_names[0] / "a").write_bytes(source.read_bytes()[:-5] + b"other")
    report("image", source, two_names[1] / "a")
    assert (two_names[0] / "a").read_bytes() == source.read_bytes()
