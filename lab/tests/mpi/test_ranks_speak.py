"""What a job of several ranks prints, refuses, and does when something goes wrong."""

import json
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from labkit import pairs, trees
from labkit.commands import differences, offcopy
from labkit.ranks import MPIRUN, Hosts, delayed_hosts
from labkit.storage import mounted, run


@pytest.fixture
def source(store):
    trees.fill(store / "source", 200, random.Random(1), 1000)
    return store / "source"


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("--help", 0, "--range-size"),
        ("cp --help", 0, "--reflink"),
        ("mv a b", 2, "unrecognized subcommand"),
        ("--range-size=0 cp a b", 2, "invalid value"),
        ("cp --nonsense a b", 1, "unrecognized option"),
        ("cp a b missing", 1, "target 'missing'"),
        ("cp -ri source copy", 1, "interactive options"),
        ("rm -rI source", 1, "interactive options"),
        ("sync --files-from=missing source copy", 2, "cannot read the list"),
        ("sync --link-dest=old source copy", 2, "--link-dest cannot be used across ranks"),
        ("sync source source/inside", 1, "inside the source"),
    ],
)
def test_help_and_complaints_appear_once(scratch, store, source, words, status, text):
    done = Hosts(scratch / "shared", [store] * 3).attempt(*words.split())
    assert (done.returncode, (done.stdout + done.stderr).count(text)) == (status, 1)
    assert (os.listdir(store), len(os.listdir(source))) == (["source"], 200)


def test_the_leader_prints_for_all(hosts, store, source):
    words = ("-v", "--stats", "--progress", "--bwlimit=100K", "source", "copy")
    done = hosts.attempt("cp", "-r", *words)
    alone = offcopy("cp", "-rv", "source", "alone", cwd=store).stdout.replace("alone", "copy")
    assert sorted(done.stdout.splitlines()) == sorted(alone.splitlines())
    assert done.stderr.count("200 files and 1 directory in") == 1
    assert "5 of 5 ranks had files" in done.stderr
    # A log gets a line a second, however many ranks there are.
    shown = re.findall(r"^\d+ of (?:at least )?\d+ files, ", done.stderr, re.MULTILINE)
    seconds = float(re.search(r"directory in ([\d.]+) s", done.stderr)[1])
    assert 1 <= len(shown) <= seconds + 1


def test_lists_come_from_the_leaders_input(hosts, store, source):
    names = sorted(os.listdir(source))[::2]
    synced = hosts.report("sync", "--files-from=-", "source", "copy", stdin="\r\n".join(names))
    assert sorted(os.listdir(store / "copy")) == names
    assert synced["ranks"][0]["files"] < 100


def test_parents_backups_and_many_operands(hosts, store, source):
    operands = [f"source/{name}" for name in os.listdir(source)]
    (store / "copy").mkdir()
    assert hosts.report("cp", "-a", "--parents", *operands, "copy")["ranks"][1]["files"] > 0
    assert differences(source, store / "copy/source") == []
    hosts.report("cp", "-r", "--backup", "source", "copy")
    assert len(os.listdir(store / "copy/source")) == 400
    hosts.report("rm", *operands)
    assert os.listdir(source) == []


def test_a_failure_on_any_rank_is_the_jobs(scratch, store, source, mount):
    # A plain mode is given when the file is created; this one takes a chmod.
    for file in source.iterdir():
        file.chmod(0o4644)
    mounts = [mount("lagfs", store, 200, fault) for fault in ("", "", "no-metadata")]
    done = Hosts(scratch / "shared", mounts).attempt("cp", "-a", "--json", "source", "copy")
    outcome = json.loads(done.stdout)
    assert done.returncode == 1
    assert {error["operation"] for error in outcome["errors"]} == {"chmod"}
    assert 0 < outcome["error_count"] == done.stderr.count("preserving permissions") < 200


def test_a_full_disk_stops_every_rank(scratch, stack, mount):
    store = mount("tmpfs", "6M")
    trees.fill(store / "source", 400, random.Random(1), 10_000)
    hosts = stack.enter_context(delayed_hosts(scratch, store, 3, rtt_us=200))
    done = hosts.attempt("cp", "-a", "-j2", "--json", "source", "copy")
    assert (done.returncode, json.loads(done.stdout)["stopped"]["reason"]) == (1, "full")
    assert done.stderr.count("the destination is full") == 1


@pytest.mark.parametrize("command", ["cp -a source copy", "sync source copy", "rm -r source"])
def test_twins_of_one_disk_are_not_shared_storage(scratch, stack, command):
    """As on hosts that boot from one image: the same inode numbers and times, on two disks."""
    (scratch / "image/source").mkdir(parents=True)
    (scratch / "image/source/file").write_text("data")
    run("mkfs.ext4", "-q", "-d", scratch / "image", scratch / "0.img", "8M")
    run("cp", scratch / "0.img", scratch / "1.img")
    disks = [scratch / "0", scratch / "1"]
    for disk in disks:
        stack.enter_context(mounted(disk, "mount", "-o", "loop", f"{disk}.img", disk))
    before = [pairs.state(disk) for disk in disks]
    done = Hosts(scratch / "shared", disks).attempt(*command.split())
    assert done.returncode == 1
    assert "not the same storage on every rank (rank 1 differs" in done.stderr
    assert [pairs.state(disk) for disk in disks] == before


def test_ranks_with_different_command_lines_are_refused(store, source):
    ranks = [["-n", "1", os.environ["OFFCOPY_MPI"], "cp", "-r", "source", name] for name in "ab"]
    command = [*MPIRUN, *ranks[0], ":", *ranks[1]]
    done = subprocess.run(command, cwd=store, capture_output=True, text=True, timeout=600)
    assert (done.returncode, os.listdir(store)) == (2, ["source"])
    assert "rank 1 has another command line" in done.stderr


def test_an_unknown_fuse_filesystem_gets_one_writer_for_each_file(hosts, store):
    trees.numbered_blocks(store / "large", random.Random(1), 16)
    for split, shared in [("auto", False), ("always", True)]:
        ranks = hosts.report(f"--split={split}", "--range-size=1", "cp", "large", split)["ranks"]
        assert (ranks[0]["bytes"] < 16 << 20) == shared
        assert (store / split).read_bytes() == (store / "large").read_bytes()


def process_of(launcher, rank):
    """The process that the launcher started for this rank."""
    for task in Path(f"/proc/{launcher.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            variables = Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in variables:
                return int(child)
    raise LookupError(rank)


@pytest.mark.parametrize(
    ("command", "rank", "how"),
    [("cp -a", 2, signal.SIGKILL), ("sync", 0, signal.SIGKILL), ("cp -a", 1, signal.SIGTERM)],
)
def test_after_a_rank_is_killed_the_job_ends_and_sync_finishes_it(hosts, store, command, rank, how):
    hosts, source, copy = hosts.first(3), store / "source", store / "copy"
    trees.source_tree(source, random.Random(1), folders=30)
    trees.numbered_blocks(source / "large", random.Random(1), 24)
    os.link(source / "large", source / "d0/link")
    before = pairs.state(source)
    ranges = ("--split=always", "--range-size=1")
    # At this rate the job would take minutes, so it cannot end by itself.
    words = hosts.command(*ranges, *command.split(), "--bwlimit=200K", "source", "copy")
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as launcher:
        try:
            while len(list(copy.rglob("f*"))) < 20:
                assert launcher.poll() is None
                time.sleep(0.05)
            os.kill(process_of(launcher, rank), how)
            assert launcher.wait(100) != 0
        finally:
            launcher.terminate()
    assert pairs.state(source) == before
    for path in copy.rglob("[!.]*"):
        original = source / path.relative_to(copy)
        if path.is_file() and path.stat().st_size == original.stat().st_size:
            assert path.read_bytes() == original.read_bytes()
    hosts.report(*ranges, "sync", "source", "copy")
    assert differences(source, copy) == []
