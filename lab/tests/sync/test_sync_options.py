"""The options that `sync` and `cmp` share with rsync, their records, and their guards."""

import json
import os
import pty
import random
import subprocess
import threading
import time
from pathlib import Path

import pytest

from labkit import pairs, trees
from labkit.commands import differences, offcopy, report
from labkit.storage import power_cut, run, used_bytes

MIB = 1 << 20
CHOICES = [
    "--no-owner", "--no-group", "--no-xattrs", "--no-acls", "--no-devices", "--no-specials",
    "--no-links", "-O", "-J", "--chown=5:6", "--chmod=Dg+s,Fo-w", "--usermap=0-1:7", "-u",
    "--groupmap=root:9", "--safe-links", "--ignore-existing", "--existing", "--size-only",
    "--min-size=2", "--max-size=1", "--modify-window=2", "--prune-empty-dirs", "--filter=P a*",
    "--filter=H b*", "--no-hard-links", "--no-perms",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(3 * len(CHOICES)))
def test_after_a_sync_cmp_with_its_options_agrees_and_the_next_has_nothing_to_do(room, seed):
    rng = random.Random(seed)
    pairs.random_pair(room / "s", room / "d", rng)
    flags = [CHOICES[seed % len(CHOICES)], *rng.sample(CHOICES[:9], 2)]
    deletion = rng.choice(["--delete", "--delete-after"])
    done = offcopy("sync", deletion, *flags, "s", "d")
    if "not all that is in it could be deleted" in done.stderr:
        assert flags[0] == "--filter=P a*"
        return
    assert (done.returncode, done.stderr) == (0, "")
    assert offcopy("sync", "-v", deletion, *flags, "s", "d", errors="replace").stdout == ""
    compared = offcopy("cmp", "-m", *flags, "s", "d")
    assert (compared.returncode, compared.stdout) == (0, "")


@pytest.mark.parametrize(
    ("flag", "change"),
    [
        ("--no-owner", "chown 5 d/f"),
        ("--no-group", "chgrp 5 d/f"),
        ("--no-perms", "chmod 600 d/f"),
        ("--no-times", "touch -d 2001-01-01 d/f"),
        ("-O", "touch -d 2001-01-01 d"),
        ("--no-xattrs", "setfattr -n user.a -v 1 d/f"),
        ("--no-acls", "setfacl -m u:5:r d/f"),
        ("--no-hard-links", "cp -a --remove-destination s/g d/g && touch -r s d"),
        ("--no-specials", "rm d/pipe && touch -r s d"),
        ("--no-devices", "rm d/device && touch -r s d"),
        ("-u", "echo newer > d/f"),
        ("--size-only", "echo atad > d/f && touch -r s/f d/f"),
        ("--modify-window=5", "touch -r s/f -d '+3 seconds' d/f"),
    ],
)
def test_an_option_hides_a_difference_from_cmp_and_from_sync(room, flag, change):
    made = "mkdir s; echo data > s/f; ln s/f s/g; mkfifo s/pipe; mknod s/device c 60 0"
    run("sh", "-c", f"{made}; touch -d 2010-01-01 s/*; cp -a s d; {change}")
    before = pairs.state(room / "d")
    assert [offcopy("cmp", "-m", *flags, "s", "d").returncode for flags in ([], [flag])] == [1, 0]
    assert (offcopy("sync", "-v", flag, "s", "d").stdout, pairs.state(room / "d")) == ("", before)


def test_cmp_takes_a_list_and_stays_on_its_filesystem(room, mount):
    run("sh", "-c", "mkdir -p s/a s/mounted d/a d/mounted; echo 1 | tee s/a/x d/a/x s/b d/a/y")
    run("mount", "--bind", mount("tmpfs"), "s/mounted")
    try:
        Path("s/mounted/file").touch()
        assert offcopy("cmp", "-x", "s", "d").stdout.split() in (
            ["missing", "b", "extra", "a/y"],
            ["extra", "a/y", "missing", "b"],
        )
    finally:
        run("umount", "s/mounted")
    listed = [offcopy("cmp", "--files-from=-", "s", "d", input=it) for it in ("a/x", "a/", "none")]
    assert [(it.returncode, it.stdout) for it in listed] == [(0, ""), (1, "extra   a/y\n"), (2, "")]


def test_trusting_holes_reads_only_the_data_of_either_side(mount):
    top = mount("xfs")
    for name in "ab":
        with open(top / name, "wb") as file:
            file.truncate(1 << 40)
            os.pwrite(file.fileno(), b"data", 1 << 30)
    assert report("cmp", "--trust-holes", top / "a", top / "b")["bytes"]["streamed"] < MIB
    for name in "ab":
        with open(top / name, "r+b") as file:
            os.pwrite(file.fileno(), b"\0x", 1 << (38 if name == "b" else 39))
    found = offcopy("cmp", "--trust-holes", top / "a", top / "b", limit=20)
    assert f"at offset {(1 << 38) + 1}" in found.stdout


@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_a_cloned_snapshot_is_independent_and_costs_only_what_changed(room, mount, kind):
    store, rng = mount(kind), random.Random(1)
    trees.fill(room / "s", 20, rng, 100_000)
    Path("s/image").write_bytes(rng.randbytes(80 * MIB))
    report("sync", "s", store / "monday")
    run("cp", "-a", "s", "model")
    with open("s/image", "r+b") as image:
        os.pwrite(image.fileno(), b"changed", 40 * MIB + 5)
        os.pwrite(image.fileno(), b"appended", 81 * MIB)
    before = used_bytes(store)
    made = report("sync", "--clone-dest=../monday", "s", store / "tuesday")
    assert made["bytes"]["streamed"] <= 8192 and used_bytes(store) - before < 2 * MIB
    assert differences(room / "s", store / "tuesday") == []
    for path in (store / "tuesday").iterdir():
        path.write_text("overwritten")
    assert differences(room / "model", store / "monday") == []


@pytest.mark.parametrize("flag", ["--clone-dest", "--link-dest"])
def test_an_earlier_copy_that_cannot_be_reused_gives_a_notice_and_a_copy(room, mount, flag):
    trees.fill(room / "s", 3, random.Random(1), 2 * MIB)
    run("cp", "-a", "s", "earlier")
    copy = mount("ext4") / "copy"
    done = offcopy("sync", "--json", f"{flag}={room}/earlier", "s", copy)
    assert [notice["kind"] for notice in json.loads(done.stdout)["notices"]] == [flag[2:]]
    assert (done.returncode, differences(room / "s", copy)) == (0, [])


def test_backups_on_another_filesystem_are_copies(room, mount):
    pairs.random_pair(room / "s", room / "d", random.Random(5))
    run("cp", "-a", "d", "model")
    os.mkdir("empty")
    kept = mount("ext4") / "a/b"
    report("sync", "--delete", f"--backup-dir={kept}", "empty", "d")
    files = [
        {name: it | {"inode": 0} for name, it in pairs.state(top).items() if it["mode"][0] != "d"}
        for top in (kept, room / "model")
    ]
    assert files[0] == files[1] != {} and os.listdir("d") == []


@pytest.mark.parametrize("directories", [2, 60])
@pytest.mark.parametrize("is_there", [False, True])
def test_copies_of_removed_sources_survive_a_power_cut(room, mount, directories, is_there):
    target = mount("ext4", "512M")
    trees.source_tree(room / "s", random.Random(1), directories)
    run("cp", "-a", "s", "model")
    if is_there:
        run("cp", "-a", "--parents", "s", target)
    copy = target / ("s" if is_there else "made/for/it")
    report("sync", "--remove-source-files", "--mkpath", "s", copy)
    power_cut(target)
    assert (differences(room / "model", copy), run("find", "s", "-type", "f")) == ([], "")


@pytest.mark.parametrize("kind", ["tmpfs", "xfs"])
def test_a_log_that_is_being_written_is_copied_up_to_some_point(mount, kind):
    top, stop = mount(kind), threading.Event()
    (top / "s").mkdir()
    (top / "s/log").write_bytes(random.Random(1).randbytes(100 * MIB))

    def write():
        with open(top / "s/log", "ab", buffering=0) as log:
            while not stop.wait(0.0002):
                log.write(b"a line\n")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        done = offcopy("sync", "--reflink=never", top / "s", top / "d")
        shared = offcopy("sync", top / "s", top / "shared")
    finally:
        stop.set()
        writer.join()
    assert (done.returncode, shared.returncode) == (0, 0), done.stderr + shared.stderr
    assert "grew" in done.stderr
    for copy in ("d", "shared"):
        assert (top / "s/log").read_bytes().startswith((top / copy / "log").read_bytes())
        report("sync", top / "s", top / copy)
        assert differences(top / "s", top / copy) == []


def test_a_lock_waits_or_leaves_and_other_lists_pass(room):
    for name in "ab":
        trees.fill(room / "s" / name, 2, random.Random(1), 100_000)
        Path(name).write_text(name)
    slow = ["offcopy", "sync", "--bwlimit=8", "-r", "--files-from=a", "s", "d"]
    with subprocess.Popen(slow) as first:
        while not list(room.glob("d/a/.offcopy*")):
            time.sleep(0.01)
        left = offcopy("sync", "--lock=leave", "s", "d")
        assert (left.returncode, os.listdir("d")) == (1, ["a"]) and "another run" in left.stderr
        assert offcopy("sync", "--lock=leave", "-r", "--files-from=b", "s", "d").returncode == 0
        with subprocess.Popen(["offcopy", "sync", "--lock", "s", "d/"]) as second:
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(0.5)
            first.kill()
            assert second.wait(20) == 0
    assert differences(room / "s", room / "d") == []


def test_a_dry_run_ends_with_the_totals_and_whether_they_fit(room, mount):
    small = mount("tmpfs", "1M")
    os.mkdir("s")
    Path("s/big").write_bytes(bytes(900 << 10))
    (small / "old").write_bytes(bytes(512 << 10))
    tight, roomy = (offcopy("sync", "-n", *flags, "s", small) for flags in ([], ["--delete"]))
    copy = "offcopy sync: would copy 1 file (900.0 KiB) and delete "
    assert (
        tight.stderr
        == f"{copy}0 entries (0 B); that does not fit: 900.0 KiB needed, 512.0 KiB free\n"
    )
    assert (
        roomy.stderr == f"{copy}1 entry (512.0 KiB); that fits: 388.0 KiB needed, 512.0 KiB free\n"
    )
    planned = json.loads(offcopy("sync", "-n", "--json", "s", small).stdout)
    assert (planned["space_needed"], planned["space_free"]) == (900 << 10, 512 << 10)


def test_the_records_lead_to_a_finished_and_proven_migration(room):
    names = ["plain", "-", "#hash", "back\\slash", "new\nline", "caf\udce9", "dir/deep/file"]
    for name in names:
        for top in ("s/good", "s/bad"):
            Path(top, name).parent.mkdir(parents=True, exist_ok=True)
            Path(top, name).write_bytes(os.fsencode(name))
    run("cp", "s/good/plain", "s/-")
    run("cp", os.environ["OFFCOPY"], "offcopy")
    run("install", "-d", "d")
    run("chown", "-R", "5:5", ".")
    run("sh", "-c", "chmod 0 s/bad/* s/bad/dir")

    def sync(*flags):
        records = ["--log-file=d/log", "--failed=failed", "--manifest=d/sums"]
        words = ["./offcopy", "sync", "--delete", *records, *flags, "s", "d"]
        return subprocess.run(words, user=5, group=5, capture_output=True).returncode

    assert sync() == 1
    log = [json.loads(line) for line in Path("d/log").read_text().splitlines()]
    assert sum(line["event"] == "error" and line["errno"] == "EACCES" for line in log) == 7
    assert {"event": "create", "path": "good/plain", "type": "file"}.items() <= next(
        line for line in log if line["path"] == "good/plain"
    ).items()
    run("chmod", "-R", "u+rwX", "s/bad")
    assert sync("-r", "--files-from=failed") == 0
    assert Path("failed").read_text() == ""
    assert offcopy("cmp", "s", "d", "--exclude=/log", "--exclude=/sums").returncode == 0
    assert sync() == 0
    check = ["sha256sum", "--strict", "-c", "sums"]
    checked = subprocess.run(check, cwd="d", capture_output=True, stdin=subprocess.DEVNULL)
    assert (checked.returncode, checked.stdout.count(b": OK\n")) == (0, 15)
    Path("d/good/plain").write_text("other")
    assert subprocess.run(check, cwd="d", capture_output=True).returncode == 1


def test_a_record_that_cannot_be_written_is_a_failure(room):
    trees.fill(room / "s", 2, random.Random(1), 10)
    early = offcopy("sync", "--manifest=no/such/file", "s", "d")
    assert (early.returncode, os.listdir()) == (1, ["s"]) and "cannot write" in early.stderr
    late = offcopy("sync", "--log-file=/dev/full", "s", "d")
    assert late.returncode == 1 and "No space left" in late.stderr


@pytest.mark.parametrize(("answer", "status", "left"), [(b"n\n", 1, "precious"), (b"y\n", 0, "a")])
def test_the_habit_of_rsync_earns_a_question_on_a_terminal(room, answer, status, left):
    run("sh", "-c", "mkdir -p data/foo backup; touch data/foo/a backup/precious")
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    words = ["offcopy", "sync", "--delete", "data/foo", "backup/"]
    assert subprocess.run(words, stdin=theirs, stderr=theirs).returncode == status
    assert b"backup/foo" in os.read(ours, 4096) and os.listdir("backup") == [left]
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("words", "warns"),
    [
        ("data/foo backup/", True),
        ("data/foo/ backup/", False),
        ("data/foo backup", False),
        ("data/related backup/", False),
        ("--exclude=precious data/foo backup/", False),
    ],
)
def test_the_habit_of_rsync_earns_a_warning_elsewhere(room, words, warns):
    run(
        "sh",
        "-c",
        "mkdir -p data/foo data/related backup; touch backup/precious data/related/precious",
    )
    done = offcopy("sync", "--delete", *words.split(), stdin=subprocess.DEVNULL)
    assert (done.returncode, "warning" in done.stderr) == (0, warns)


def test_an_unknown_flag_gets_no_advice_that_could_mislead(room):
    said = {
        flag: offcopy("sync", flag, "a", "b").stderr
        for flag in ("-a", "--delete-before", "--delet", "--delete-nothing")
    }
    assert all("as a value" not in text for text in said.values())
    assert "offcopy rsync" in said["-a"] and "offcopy rsync" in said["--delete-before"]
    assert [flag for flag, text in said.items() if "similar" in text] == ["--delet"]


def test_verbose_lines_stay_out_of_the_json(room):
    trees.fill(room / "s", 2, random.Random(1), 10)
    done = offcopy("sync", "-v", "--json", "s", "d")
    assert json.loads(done.stdout)["created"] == done.stderr.count("create  ") == 3


def test_files_of_rules_read_the_same_however_they_were_saved(room):
    run("sh", "-c", "mkdir s; touch s/a.o s/b.c s/c.h")
    text = "\ufeff- *.o\r\n\r\n# a note\r\nhide *.h\r\n"
    for number, saved in enumerate([text.encode(), text.encode("utf-16-le")]):
        Path("s/.rsync-filter").write_bytes(saved)
        for flags in (["-FF"], ["-f", "merge,e s/.rsync-filter"]):
            copy = f"d{number}{len(flags)}"
            report("sync", *flags, "s", copy)
            assert os.listdir(copy) == ["b.c"]
    Path("s/.rsync-filter").write_text("*.o\n")
    Path("itself").write_text("merge itself\n")
    for flags, cause in [(["-F"], "a rule starts with"), (["-f. itself"], "merge itself")]:
        done = offcopy("sync", *flags, "s", "unmade")
        assert done.returncode != 0 and cause in done.stderr and not Path("unmade").exists()
