"""What arrives, through a real sshd, in both directions."""

import os
import random
import shutil
import stat
from pathlib import Path

import pytest

from labkit import pairs, trees
from labkit.commands import differences, offcopy, report
from labkit.storage import run

FILES = int(os.environ.get("SYNC_FILES", 30_000))
MIB = 1 << 20


def test_random_trees_arrive_whole_and_leave_the_next_run_nothing(hosts, room, ends):
    for seed in range(8):
        pairs.random_pair(room / "source", room / "copy", random.Random(seed))
        report("sync", "--delete", *["--verify", "-c"][: seed % 3], *ends)
        assert pairs.state(room / "copy") == pairs.state(room / "source"), seed
        again = report("sync", "--delete", *ends)
        assert [again[it] for it in ("created", "replaced", "mended", "deleted")] == [0] * 4
        assert report("cmp", "-m", *ends)["differences"] == []
        run("rm", "-r", "source", "copy")


def test_holes_known_chunks_and_repetition_do_not_cross_the_link(connect, room, ends):
    hosts, data = connect(mbit=100), random.Random(1).randbytes(32 * MIB)
    run("mkdir", "source", "copy")
    Path("copy/edited").write_bytes(data)
    Path("source/edited").write_bytes(data[:MIB] + b"inserted" + data[MIB:])
    Path("source/text").write_text("".join(f"line {it % 999}\n" for it in range(4_000_000)))
    with open("source/sparse", "wb") as out:
        out.seek(1024 * MIB)
        out.write(b"end")
    before = hosts.traffic()
    report("sync", *ends)
    assert hosts.traffic() - before < 8 * MIB
    assert os.stat("copy/sparse").st_blocks < 100
    assert report("cmp", "--trust-holes", "source", "copy")["differences"] == []


def test_the_far_end_shares_the_blocks_of_the_old_copy(hosts, room, mount):
    copy = mount("xfs") / "big"
    trees.numbered_blocks(room / "big", random.Random(1), 64)
    report("sync", "big", f"far:{copy}")
    with open("big", "r+b") as out:
        out.seek(9 * MIB + 7)
        out.write(b"changed")
    assert report("sync", "big", f"far:{copy}")["bytes"]["shared"] > 63 * MIB
    run("cmp", "big", copy)


def test_owners_keep_their_names_unless_ids_are_asked_for(hosts, room):
    """The far end gets a list of users in which `daemon` has another id."""
    Path("passwd").write_text("root:x:0:0::/:/bin/sh\ndaemon:x:4321:1::/:/bin/sh\n")
    Path("program").write_text(f'mount --bind {room}/passwd /etc/passwd && exec offcopy "$@"')
    far = f"--remote-path=unshare --mount sh {room}/program"
    run("mkdir", "source")
    run("touch", "source/named", "source/nameless")
    run("chown", "daemon", "source/named")
    run("chown", "5555", "source/nameless")
    run("setfacl", "-m", "u:daemon:r", "source/nameless")
    report("sync", far, "source", f"far:{room}/copy")
    assert run("stat", "-c%u", "copy/named", "copy/nameless").split() == ["4321", "5555"]
    assert "user:4321:r" in run("getfacl", "-n", "copy/nameless")
    report("cmp", "-m", far, "source", f"far:{room}/copy")
    report("cmp", "-m", far, f"far:{room}/copy", "source")
    report("sync", far, f"far:{room}/copy", "back")
    report("sync", far, "--numeric-ids", "source", f"far:{room}/numeric")
    assert (
        differences(Path("source"), Path("back"))
        == differences(Path("source"), Path("numeric"))
        == []
    )


def test_a_forced_command_with_a_root_grants_no_rights(hosts, room):
    key = (hosts.folder / "key.pub").read_text()
    line = f'restrict,command="offcopy serve stdio --root {room}/served" {key}'
    (hosts.folder / "authorized_keys").write_text(line)
    run("mkdir", "source", "served")
    shutil.copy("/bin/true", "source/program")
    os.chmod("source/program", 0o6755)
    os.mknod("source/device", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    for name in ("user.a", "trusted.a", "security.a"):
        os.setxattr("source/program", name, b"1")
    for flags in ([], ["-I", "--filter=!", "--filter=+x *", "--chmod=u+s"], ["--chmod=g+s"]):
        assert offcopy("sync", *flags, "source", "far:/copy").returncode == 0
        assert os.listdir("served/copy") == ["program"]
        assert os.listxattr("served/copy/program") == ["user.a"]
        assert stat.S_IMODE(os.stat("served/copy/program").st_mode) == 0o755


def sync_mebibytes(count, *words):
    os.mkdir("source")
    Path("source/big").write_bytes(random.Random(1).randbytes(count * MIB))
    report("sync", *words)
    run("cmp", "source/big", "copy/big")


@pytest.mark.parametrize("settings", ["", "MaxSessions 1\nMaxStartups 1"])
def test_a_long_path_gets_more_connections_as_far_as_the_server_allows(connect, ends, settings):
    hosts = connect(rtt_ms=40, settings=settings)
    before = hosts.connections()
    sync_mebibytes(96, *ends)
    assert hosts.connections() - before >= 3


def test_a_host_that_allows_one_channel_and_no_second_login_sees_one_try(
    connect, ends, monkeypatch
):
    hosts = connect(rtt_ms=40, settings="MaxSessions 1")
    monkeypatch.setenv("SSH_ASKPASS", "false")
    before = hosts.connections()
    sync_mebibytes(48, f"--remote-path=: > {hosts.folder}/authorized_keys; offcopy", *ends)
    assert hosts.connections() - before == 2


def test_a_login_is_not_cut_off_when_the_job_ends_first(connect, room, ends):
    hosts = connect(rtt_ms=80)
    before = hosts.connections()
    sync_mebibytes(12, f"--remote-path=echo $SSH_CONNECTION >> {room}/logins; offcopy", *ends)
    hosts.await_none(hosts.near, "ssh")
    hosts.await_no_helper()
    assert len(set(Path("logins").read_text().splitlines())) == hosts.connections() - before


def test_memory_stays_small_at_both_ends(hosts, room, ends):
    """SYNC_FILES=1000000 gives the figures of the manual."""
    run("mount", "-o", "remount,nr_inodes=0", room)
    trees.empty_files(room / "source", FILES, 1000)
    far = f"--remote-path=/usr/bin/time -a -f%M -o {room}/peaks offcopy"
    for _ in ("first", "idle"):
        run("/usr/bin/time", "-a", "-f%M", "-o", "peaks", "offcopy", "sync", far, *ends)
    hosts.await_no_helper("time")
    peaks = [int(line) for line in Path("peaks").read_text().splitlines() if line.isdigit()]
    print("KiB:", peaks)
    assert len(peaks) >= 4 and max(peaks) < 128 * 1024
