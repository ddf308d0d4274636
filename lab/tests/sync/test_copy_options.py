"""`--verify` and `--bwlimit` wherever they are, and the hint of an interrupted `cp`."""

import json
import os
import pty
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from labkit import pairs
from labkit.storage import run


def sectors_read(root):
    device = root.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(counters.read_text().split()[2])


@pytest.mark.parametrize("command", ["cp", "mv", "sync"])
def test_verify_reads_the_device_and_not_the_cache(mount, scratch, command):
    root, data = mount("ext4", "128M"), random.Random(1).randbytes(12 << 20)
    read = []
    for name, flags in [("plain", []), ("verified", ["--verify"])]:
        (scratch / "source").write_bytes(data)
        before = sectors_read(root)
        run("offcopy", command, *flags, scratch / "source", root / name)
        read.append((sectors_read(root) - before) * 512)
        assert (root / name).read_bytes() == data
    assert read[0] < len(data) // 2 < len(data) <= read[1]


@pytest.mark.parametrize("command", ["cp", "mv", "sync"])
def test_a_copy_that_cannot_be_read_back_is_not_kept_and_its_source_is(mount, scratch, command):
    backing = mount("tmpfs")
    root = mount("lagfs", backing, rtt_us=0, fault="read-error")
    (scratch / "source").write_bytes(b"x" * (2 << 20))
    words = ["offcopy", command, "--verify", scratch / "source", root / "copy"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 1
    assert "copy': Input/output error" in done.stderr
    assert (os.listdir(backing), (scratch / "source").stat().st_size) == ([], 2 << 20)


def test_what_came_from_a_pipe_cannot_be_verified_and_is_kept(scratch):
    words = ["offcopy", "cp", "--verify", "/dev/stdin", scratch / "copy"]
    done = subprocess.run(words, input="once", capture_output=True, text=True)
    assert (done.returncode, (scratch / "copy").read_text()) == (1, "once")
    assert "cannot be read again" in done.stderr


@pytest.mark.parametrize("command", [["cp", "-r"], ["sync"]])
def test_the_rate_is_limited_across_all_workers(mount, command):
    root = mount("tmpfs")
    (root / "source").mkdir()
    for number in range(100):
        (root / f"source/{number}").write_bytes(b"x" * (40 << 10))
    flags = ["--json", "-j16", "--bwlimit=4000"]
    report = json.loads(run("offcopy", *command, *flags, root / "source", root / "copy"))
    assert report["seconds"] >= 0.89
    run("offcopy", "cmp", root / "source", root / "copy")


@pytest.mark.parametrize(("flags", "suggests"), [("-r", True), ("-a", True), ("-rn", False)])
def test_an_interrupted_cp_says_how_to_finish(scratch, flags, suggests):
    source = scratch / "-it's here"
    source.mkdir()
    for number in range(3):
        (source / str(number)).write_bytes(b"x" * (1 << 20))
    screen, terminal = pty.openpty()
    words = ["offcopy", "cp", flags, "--bwlimit=1", "--progress=never", "--", source.name, "copy"]
    with subprocess.Popen(words, cwd=scratch, stderr=terminal) as copying:
        while copying.poll() is None and not any(scratch.glob("copy/*")):
            time.sleep(0.01)
        copying.send_signal(signal.SIGINT)
    os.write(terminal, b"end\n")
    shown = b""
    while not shown.endswith(b"end\r\n"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert (copying.returncode, b"offcopy sync" in shown) == (-signal.SIGINT, suggests)
    if suggests:
        command = shown.splitlines()[-2].replace(b"--bwlimit=1K", b"")
        subprocess.run(command, shell=True, cwd=scratch, check=True)
        assert pairs.state(scratch / "copy") == pairs.state(source)
