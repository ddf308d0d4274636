import errno
import json
import os
import random
import signal
import subprocess

import pytest

from labkit.gateway import until
from labkit.storage import used_bytes

MIB = 1 << 20


def cat(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    command = ["offcopy", "cat", *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, **(env or {})}, **options)


def steps(done):
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)["bytes"]


def make_parts(folder, *sizes):
    rng, parts = random.Random(1), [folder / f"part{index}" for index in range(len(sizes))]
    for part, size in zip(parts, sizes, strict=True):
        part.write_bytes(rng.randbytes(size))
    return parts, b"".join(part.read_bytes() for part in parts)


@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_aligned_parts_are_shared_and_take_no_space(mount, kind):
    folder = mount(kind)
    parts, whole = make_parts(folder, 16 * MIB, 4096, 16 * MIB, 8 * MIB + 7)
    before = used_bytes(folder)
    assert steps(cat(*parts, "-o", folder / "out", "--json"))["shared"] == len(whole)
    with open(folder / "redirected", "wb") as redirected:
        assert cat(*parts, stdout=redirected).returncode == 0
    assert used_bytes(folder) - before < MIB
    assert (folder / "out").read_bytes() == (folder / "redirected").read_bytes() == whole


@pytest.mark.parametrize("kind", ["xfs", "btrfs", "ext4", "tmpfs", "lagfs"])
def test_unaligned_parts_join_and_are_consumed(mount, kind):
    folder = mount("lagfs", mount("tmpfs"), 100) if kind == "lagfs" else mount(kind)
    parts, whole = make_parts(folder, 10_000_000, 0, 1, 4095, 9 * MIB, 12345)
    moved = steps(cat(*parts, "-o", folder / "out", "--consume", "--json"))
    assert sum(moved.values()) == len(whole)
    assert (folder / "out").read_bytes() == whole
    assert set(os.listdir(folder)) - {"lost+found"} == {"out"}


def test_holes_are_kept(mount):
    folder = mount("ext4")
    parts, _ = make_parts(folder, 5000, 0, 3)
    for part in parts:
        os.truncate(part, 64 * MIB + 1)
    assert steps(cat(*parts, "-o", folder / "out", "--json"))["skipped"] > 191 * MIB
    assert (folder / "out").stat().st_blocks * 512 < MIB
    assert (folder / "out").read_bytes() == b"".join(part.read_bytes() for part in parts)


def test_pipes_appending_and_procfs(scratch):
    (first, second), whole = make_parts(scratch, 300_000, 5)
    assert cat(first, second).stdout == cat(first, second, "-o", "/dev/stdout").stdout == whole
    with open("/proc/version", "rb") as version:
        expected = first.read_bytes() + b"typed" + version.read() + second.read_bytes()
    cat(first, "-", "/proc/version", second, "-o", scratch / "out", input=b"typed", check=True)
    assert (scratch / "out").read_bytes() == expected
    with open(scratch / "out", "ab") as appended:
        assert cat(first, second, stdout=appended).returncode == 0
        assert b"same file" in cat(scratch / "out", stdout=appended).stderr
    assert (scratch / "out").read_bytes() == expected + whole


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("part0 missing -o out", 1, "cannot open 'missing': No such file"),
        ("part0 . -o out", 1, "Is a directory"),
        ("part0 -o .", 1, "Is a directory"),
        ("part0 -o missing/out", 1, "cannot create 'missing/out'"),
        ("part0 link -o out --consume", 1, "only regular files"),
        ("part0 -o ./part0 --consume", 1, "same file"),
        ("part0 -o /dev/null --consume", 1, "only into a regular file"),
        ("part0 --consume", 2, "--output"),
        ("part0 - -o out --consume", 2, "standard input"),
        ("part0 --json", 2, "--json needs -o"),
    ],
)
def test_refusals_change_nothing(scratch, arguments, status, words):
    (part,), whole = make_parts(scratch, 10)
    (scratch / "link").symlink_to("part0")
    done = cat(*arguments.split(), cwd=scratch, text=True)
    assert (done.returncode, done.stdout) == (status, "") and words in done.stderr
    assert sorted(os.listdir(scratch)) == ["link", "part0"] and part.read_bytes() == whole


def test_a_full_disk_keeps_the_parts_and_the_old_result(mount):
    folder = mount("tmpfs", "8M")
    parts, _ = make_parts(folder, 3 * MIB, 3 * MIB)
    (folder / "out").write_text("old")
    done = cat(*parts, "-o", folder / "out", "--consume")
    assert done.returncode == 1 and b"No space left" in done.stderr
    assert sorted(os.listdir(folder)) == ["out", "part0", "part1"]
    assert (folder / "out").read_text() == "old"


def test_more_parts_than_descriptors(scratch):
    parts, whole = make_parts(scratch, *[100] * 500)
    command = ["prlimit", "--nofile=32", "offcopy", "cat", "--consume", "-j64", "-o", "out"]
    subprocess.run([*command, *parts], cwd=scratch, check=True)
    assert (scratch / "out").read_bytes() == whole and os.listdir(scratch) == ["out"]


def test_scoutfs_moves_only_what_is_consumed_aligned_and_has_one_name(scoutfs):
    folder, env = scoutfs.folder, scoutfs.environment()
    parts, whole = make_parts(folder, 2 * MIB, MIB, MIB + 5, MIB)
    os.link(parts[1], folder / "other")
    steps(cat(*parts, "-o", folder / "out", "--json", env=env))
    assert scoutfs.moved() == 0
    steps(cat(*parts, "-o", folder / "out", "--json", "--consume", env=env))
    assert scoutfs.moved() == 3 * MIB
    assert (folder / "out").read_bytes() == whole
    assert (folder / "other").read_bytes() == whole[2 * MIB : 3 * MIB]
    assert sorted(os.listdir(folder)) == ["other", "out"]


@pytest.mark.parametrize("error", [0, errno.EIO, errno.ENODATA])
def test_scoutfs_loses_nothing_wherever_a_move_ends(scoutfs, error):
    for piece in range(5):
        folder = scoutfs.folder / str(piece)
        folder.mkdir()
        parts, whole = make_parts(folder, 2 * MIB, 2 * MIB, MIB + 5, 77)
        join = ["-o", folder / "out", "--consume"]
        done = cat(*parts, *join, env=scoutfs.environment(f"{piece},{error}"))
        assert done.returncode == {0: -signal.SIGKILL, errno.EIO: 1, errno.ENODATA: 0}[error]
        if done.returncode:
            assert not (folder / "out").exists()
            assert all(part.read_bytes() in whole for part in parts if part.exists())
            assert b"unfinished" in cat(scoutfs.log, *join).stderr
            # As a pattern would find them, or by name; and with the ioctl, or without.
            again = sorted(folder.glob("part*")) if piece % 2 else parts
            assert cat(*again, *join, env=scoutfs.environment() if piece else {}).returncode == 0
        assert (folder / "out").read_bytes() == whole and os.listdir(folder) == ["out"]


def test_a_rerun_removes_what_a_killed_join_left_but_not_what_a_live_one_needs(room):
    (part,), whole = make_parts(room, 1000)

    def start():
        """It waits for its standard input, with its file staged."""
        before = len(os.listdir())
        joining = subprocess.Popen(
            ["offcopy", "cat", part, "-", "-o", "out"], stdin=subprocess.PIPE
        )
        until(lambda: len(os.listdir()) > before)
        return joining

    with start() as live:
        with start() as killed:
            killed.kill()
        cat(part, "-o", "out", check=True)
        live.communicate(b"more")
    assert live.returncode == 0 and (room / "out").read_bytes() == whole + b"more"
    cat(part, "-o", "out", check=True)
    assert sorted(os.listdir()) == ["out", "part0"]
