"""Killing a sync, and what the next one makes of the remains."""

import json
import os
import random
import signal
import subprocess
import time

import pytest

from labkit import pairs, trees
from labkit.storage import run

KILLS = int(os.environ.get("SYNC_KILLS", 100))
MIB = 1 << 20


def sync(*arguments):
    return json.loads(run("offcopy", "sync", "--json", *arguments))


def data_of(state):
    return {name: (own["mode"][0], own["data"], own["target"]) for name, own in state.items()}


def test_kill_at_any_moment_leaves_whole_files_and_one_more_run_finishes(mount):
    room, rng = mount("tmpfs"), random.Random(1)
    source, old, backing = room / "source", room / "old", room / "backing"
    pairs.random_pair(source, old, rng)
    for root in (source, old):
        trees.fill(root / "many", 30, rng, 30_000)
        (root / "large").write_bytes(rng.randbytes(3 * MIB))
        pairs.stamp(root / "large", rng)
    wanted = pairs.state(source)
    versions = [data_of(pairs.state(old)), data_of(wanted)]
    backing.mkdir()
    view = mount("lagfs", backing, rtt_us=200)
    killed = with_leftovers = 0
    span = None
    for attempt in range(10 * KILLS):
        # A new name each time, because the view remembers what it has seen.
        copy, seen = backing / str(attempt), view / str(attempt)
        run("cp", "-a", old, copy)
        words = ["offcopy", "sync", "--delete", "-j4", source, seen]
        with subprocess.Popen(words) as syncing:
            began = time.monotonic()
            try:
                assert syncing.wait(span and rng.uniform(0, span)) == 0
                span = time.monotonic() - began
            except subprocess.TimeoutExpired:
                syncing.kill()
        if syncing.returncode == -signal.SIGKILL:
            killed += 1
            left = data_of(pairs.state(copy))
            staged = {name for name in left if ".offcopy-sync1-" in name}
            with_leftovers += bool(staged)
            for name in left.keys() - staged:
                assert left[name] in [version.get(name) for version in versions], name
            for name in versions[0].keys() & versions[1].keys() - left.keys():
                assert "d" in {version[name][0] for version in versions}, name
            sync("--delete", source, copy)
        assert pairs.state(copy) == wanted
        pairs.remove(copy)
        if killed == KILLS:
            break
    assert killed == KILLS
    assert with_leftovers > 0


def recorded(folder):
    records = [path.read_text() for path in folder.glob(".offcopy-sync1-*.record")]
    return int(records[0].split("synced 0 ")[1].split()[0]) if any(records) else 0


def start_slowly(source, copy):
    """Starts a sync that would take most of a minute, and waits for its first record."""
    syncing = subprocess.Popen(["offcopy", "sync", "--bwlimit=2M", source, copy])
    while not recorded(copy):
        assert syncing.poll() is None
        time.sleep(0.05)
    return syncing


@pytest.fixture
def interrupted(mount):
    room = mount("tmpfs")
    source, copy = room / "source", room / "copy"
    source.mkdir()
    trees.numbered_blocks(source / "big", random.Random(1), 96)
    with start_slowly(source, copy) as syncing:
        syncing.kill()
    assert not (copy / "big").exists()
    return source, copy, next(copy.glob("*.part")), next(copy.glob("*.record"))


def finish(source, copy, *flags):
    report = sync(*flags, source, copy)
    assert os.listdir(copy) == os.listdir(source)
    run("diff", "-r", source, copy)
    return report["bytes"]["skipped"]


def test_a_large_file_resumes_from_its_record_and_not_from_its_length(interrupted):
    source, copy, part, _ = interrupted
    synced = recorded(copy)
    with open(part, "r+b") as out:
        out.seek(synced)
        out.write(b"?" * (96 * MIB - synced))
    run("offcopy", "sync", "--dry-run", "--delete", source, copy)
    run("offcopy", "sync", "--delete", "--exclude=big", source, copy)
    assert finish(source, copy, "--delete") == synced > 0


def fnv(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % (1 << 64)
    return f"{state:016x}"


def test_a_record_of_format_1_as_the_manual_describes_it_is_resumed(mount):
    room = mount("tmpfs")
    source, copy = room / "source", room / "copy"
    source.mkdir()
    copy.mkdir()
    trees.numbered_blocks(source / "big", random.Random(1), 64)
    part, record = (copy / f".offcopy-sync1-{fnv('big')}.{end}" for end in ("part", "record"))
    part.write_bytes((source / "big").read_bytes()[: 3 * MIB])
    stamp = run("stat", "--printf=%i %s %.9Y %.9Z", source / "big")
    text = f"offcopy sync record 1\nsource {stamp}\npartial {part.stat().st_ino}\n"
    text += f"synced 0 {2 * MIB:020}\n"
    record.write_text(f"{text}check {fnv(text)}\n")
    assert finish(source, copy) == 2 * MIB


@pytest.mark.parametrize("mishap", ["source", "record", "short", "foreign", "gone"])
def test_anything_doubtful_starts_it_again(interrupted, mishap):
    source, copy, part, record = interrupted
    if mishap == "source":
        before = (source / "big").stat()
        with open(source / "big", "r+b") as out:
            out.write(b"changed, with the time put back")
        os.utime(source / "big", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif mishap == "record":
        record.write_text(record.read_text().replace(f"{recorded(copy):020}", f"{4096:020}"))
    elif mishap == "short":
        os.truncate(part, 4096)
    elif mishap == "foreign":
        os.chown(part, 1000, 1000)
    else:
        (source / "big").unlink()
    assert finish(source, copy) == 0


def test_a_second_run_leaves_the_first_ones_file_alone_and_ctrl_c_keeps_it(mount):
    room = mount("tmpfs")
    source, copy = room / "source", room / "copy"
    source.mkdir()
    trees.numbered_blocks(source / "big", random.Random(1), 96)
    with start_slowly(source, copy) as first:
        first.send_signal(signal.SIGINT)
    assert first.returncode == -signal.SIGINT
    kept = recorded(copy)
    with start_slowly(source, copy) as second:
        while recorded(copy) == kept:
            assert second.poll() is None
            time.sleep(0.05)
        assert sync(source, copy)["bytes"]["skipped"] == 0
        assert second.poll() is None and recorded(copy) > kept
        second.kill()
    run("cmp", source / "big", copy / "big")
    finish(source, copy)


def test_a_full_disk_stops_it_and_keeps_the_old_file(mount, scratch):
    copy = mount("tmpfs", "1M")
    (scratch / "source").mkdir()
    (scratch / "source/f").write_bytes(b"n" * 2 * MIB)
    (copy / "f").write_text("old")
    done = subprocess.run(["offcopy", "sync", scratch / "source", copy], capture_output=True)
    assert (done.returncode, b"No space left" in done.stderr) == (1, True)
    assert (os.listdir(copy), (copy / "f").read_text()) == (["f"], "old")
