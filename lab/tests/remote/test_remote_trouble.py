"""Hosts that cannot be reached or have no offcopy, and sessions that are cut off."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from labkit import pairs, trees
from labkit.commands import offcopy, report
from labkit.storage import run

KILLS = int(os.environ.get("KILLS", 6))
WITHOUT_OFFCOPY = "/usr/bin:/bin"


@pytest.fixture
def source(room):
    trees.fill(room / "source", 20, random.Random(1), 200_000)


def complaint(*words):
    done = offcopy("sync", *words)
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def test_each_cause_is_named_in_one_line(hosts, room, source, mount):
    ends, folder = ["source", f"far:{room}/copy"], hosts.folder
    assert "Connection refused" in complaint("source", f"ssh://far:23{room}/copy")

    old = room / "old"
    old.write_text("echo \"error: unrecognized subcommand 'stdio'\" >&2; exit 2")
    assert "is too old" in complaint(f"--remote-path=sh {old}", *ends)

    (folder / "home/.bashrc").write_text("echo Welcome")
    assert 'its login scripts print "Welcome"' in complaint(*ends)
    (folder / "home/.bashrc").unlink()

    Path("large").write_bytes(random.randbytes(4 << 20))
    assert "No space left" in complaint("large", f"far:{mount('tmpfs', '1M')}/large")

    (folder / "authorized_keys").write_text("")
    assert "Permission denied (publickey)" in complaint(*ends)

    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "other")
    address = (folder / "known_hosts").read_text().split()[0]
    (folder / "known_hosts").write_text(f"{address} {Path('other.pub').read_text()}")
    assert "host key has changed" in complaint(*ends)
    assert offcopy("rsync", "-a", *ends).returncode == 255
    assert not Path("copy").exists()


def test_a_host_without_offcopy_gets_it_once_unless_that_is_forbidden(connect, room, source):
    hosts, ends = connect(far_path=WITHOUT_OFFCOPY), ["source/", f"far:{room}/copy"]
    assert "install offcopy there" in complaint("--no-upload", *ends)
    assert "had no offcopy" in offcopy("sync", *ends).stderr
    (helper,) = (hosts.folder / "home/.cache/offcopy/helpers").glob("*/*")
    run("cmp", helper, os.environ["OFFCOPY"])
    assert report("sync", *ends)["created"] == 0
    run("diff", "-r", "source", "copy")


def test_offcopy_rsync_hands_over_to_a_key_that_may_only_run_rsync(hosts, room, source):
    key = (hosts.folder / "key.pub").read_text()
    (hosts.folder / "authorized_keys").write_text(f'command="rrsync {room}" {key}')
    used_up = offcopy("rsync", "-a", "--exclude-from=-", "source/", "far:copy", input="*\n")
    assert used_up.returncode == 12 and not Path("copy").exists()
    assert offcopy("rsync", "-a", "source/", "far:copy").returncode == 0
    run("diff", "-r", "source", "copy")


def await_record(syncing):
    def records():
        return "".join(path.read_text() for path in Path("copy").glob(".*.record"))

    while not re.search(r"synced 0 0*[1-9]", records()):
        assert syncing.poll() is None
        time.sleep(0.05)


def test_a_silent_link_times_out_and_the_retry_resumes_the_file(connect, room, ends, start):
    hosts = connect(mbit=400)
    os.mkdir("source")
    Path("source/big").write_bytes(random.Random(1).randbytes(96 << 20))
    syncing = start("--json", "--timeout=3", "--bwlimit=16M", *ends)
    await_record(syncing)
    hosts.set_link("down")
    assert "nothing has come for 3 s (trying again)" in syncing.stderr.readline()
    hosts.set_link("up")
    assert syncing.wait() == 0
    assert json.load(syncing.stdout)["bytes"]["skipped"] > 0
    run("diff", "-r", "source", "copy")
    hosts.await_no_helper()


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_large_file_goes_on_from_what_a_killed_run_left_if_that_is_sound(
    hosts, room, ends, start, is_damaged
):
    os.mkdir("source")
    trees.numbered_blocks(room / "source/big", random.Random(1), 96)
    syncing = start("--bwlimit=4M", *ends)
    await_record(syncing)
    syncing.kill()
    hosts.await_no_helper()
    if is_damaged:
        (partial,) = Path("copy").glob(".*.part")
        with partial.open("r+b") as file:
            file.write(b"rot")
    assert (report("sync", *ends)["bytes"]["skipped"] == 0) == is_damaged
    run("diff", "-r", "source", "copy")


def test_a_run_that_is_cut_off_anywhere_is_finished_by_the_next(hosts, room, ends, start):
    """KILLS=200 is a long campaign. Either end is killed, or ssh between them."""
    for seed in range(KILLS):
        rng = random.Random(seed)
        pairs.random_pair(room / "source", room / "copy", rng)
        trees.fill(room / "source/many", 300, rng, 20_000)
        wanted, old = pairs.state(room / "source"), pairs.state(room / "copy")
        syncing = start("--delete", "--bwlimit=8M", *ends)
        while not hosts.processes(hosts.far, "offcopy") and syncing.poll() is None:
            time.sleep(0.005)
        time.sleep(rng.random() * 0.5)
        victims = [
            [syncing.pid],
            hosts.processes(hosts.far, "offcopy"),
            hosts.processes(hosts.near, "ssh"),
        ]
        for pid in victims[seed % 3] if syncing.poll() is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        has_finished = syncing.wait() == 0
        hosts.await_no_helper()
        for name, entry in pairs.state(room / "copy").items():
            versions = [it[name]["data"] for it in (wanted, old) if name in it]
            assert entry["data"] in versions or ".offcopy-" in name, (seed, name)
        if not has_finished:
            report("sync", "--delete", *ends)
        assert pairs.state(room / "copy") == wanted, seed
        shutil.rmtree("source")
        shutil.rmtree("copy")
