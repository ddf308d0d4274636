"""What `probe` says is checked against what a copy then does."""

import json
import os
import random
import subprocess

import pytest

from labkit.storage import run


def probe(*arguments):
    return json.loads(run("offcopy", "probe", "--json", *arguments))


def answers(found):
    return [found[step]["answer"] for step in ("holes", "reflink", "offload")]


def check_against_a_copy(found, source, destination):
    with open(source / "real", "wb") as out:
        out.seek(8 << 20)
        out.write(random.Random(1).randbytes(1 << 20))
    report = json.loads(run("offcopy", "cp", "--json", source / "real", destination / "copy"))
    took = {step for step, count in report["bytes"].items() if count}
    holes, reflink, offload = (answer == "yes" for answer in answers(found))
    moved = {"offloaded" if offload else "streamed"} | ({"skipped"} if holes else set())
    assert took == ({"shared"} if reflink else moved)
    assert ((destination / "copy").stat().st_blocks * 512 < 8 << 20) == holes


@pytest.mark.parametrize(
    ("kind", "mkfs", "cause"),
    [
        ("ext4", [], "ext4 cannot share"),
        ("tmpfs", [], "tmpfs cannot share"),
        ("xfs", ["-m", "reflink=0"], "without reflink=1"),
        ("xfs", ["-m", "reflink=1"], None),
        ("btrfs", [], None),
    ],
)
def test_one_local_filesystem(mount, kind, mkfs, cause):
    root = mount(kind, "320M", *mkfs)
    before = root.stat().st_mtime_ns, os.listdir(root)
    found = probe(root)
    assert (root.stat().st_mtime_ns, os.listdir(root)) == before
    assert (found["source"]["filesystem"], found["source"]["mount_point"]) == (kind, str(root))
    assert answers(found) == ["yes", "no" if cause else "yes", "yes"]
    if cause:
        assert cause in found["reflink"]["cause"]
        assert found["reflink"]["cure"] in run("offcopy", "probe", root)
    check_against_a_copy(found, root, root)


@pytest.mark.parametrize(("fault", "offload"), [("", "yes"), ("copy-zero", "no")])
def test_fuse_and_its_round_trip(mount, fault, offload):
    backing = mount("tmpfs")
    root = mount("lagfs", backing, rtt_us=5000, fault=fault)
    found = probe(root)
    assert os.listdir(backing) == []
    assert answers(found) == ["yes", "no", offload]
    assert "FUSE" in found["reflink"]["cause"]
    assert found["source"]["round_trip_seconds"] >= 0.005
    check_against_a_copy(found, root, root)


def test_different_filesystems(mount):
    source, destination = mount("xfs", "320M"), mount("tmpfs")
    found = probe(source, destination / "not yet")
    assert answers(found) == ["yes", "no", "no"]
    assert all("different filesystems" in found[step]["cause"] for step in ("reflink", "offload"))
    check_against_a_copy(found, source, destination)


def test_btrfs_no_cow_and_subvolumes(mount):
    root = mount("btrfs", "320M")
    (root / "nocow").mkdir()
    run("chattr", "+C", root / "nocow")
    found = probe(root, root / "nocow")
    assert "no-COW" in found["reflink"]["cause"]
    assert "chattr" in found["reflink"]["cure"]
    check_against_a_copy(found, root, root / "nocow")
    run("btrfs", "subvolume", "create", root / "volume")
    found = probe(root, root / "volume")
    assert answers(found) == ["yes", "yes", "yes"]
    check_against_a_copy(found, root, root / "volume")


def test_a_read_only_source_is_judged_by_a_file_in_it(mount):
    root = mount("btrfs", "320M")
    run("btrfs", "subvolume", "create", root / "live")
    run("btrfs", "subvolume", "snapshot", "-r", root / "live", root / "empty")
    (root / "live/deep").mkdir()
    (root / "live/deep/data").write_bytes(random.Random(1).randbytes(100_001))
    run("btrfs", "subvolume", "snapshot", "-r", root / "live", root / "frozen")
    assert answers(probe(root / "frozen", root)) == ["yes", "yes", "yes"]
    assert answers(probe(root / "frozen/deep/data", root)) == ["yes", "yes", "yes"]
    assert answers(probe(root / "empty", root)) == ["yes", "unknown", "unknown"]
    assert answers(probe("--read-only-source", root / "empty", root))[1] == "unknown"


def test_without_any_writing_only_the_certain_is_said(mount):
    root = mount("ext4", "64M")
    run("mount", "-o", "remount,ro", root)
    found = probe(root)
    assert answers(found) == ["unknown", "no", "unknown"]
    assert "Read-only file system" in found["offload"]["cause"]


def test_a_missing_source_is_a_failure(scratch):
    done = subprocess.run(["offcopy", "probe", scratch / "none"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "none': No such file or directory" in done.stderr
