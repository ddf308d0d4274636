"""The command line, output and exit statuses of `offcopy rsync`, beside the real rsync's."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from labkit import pairs, trees
from labkit.commands import differences, offcopy
from labkit.storage import filesystem, run

MANUAL = Path(__file__).parents[3] / "docs/rsync.md"
FILES = int(os.environ.get("SYNC_FILES", 50_000))


def call(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


@pytest.fixture
def tree(room):
    trees.fill(room / "s/d", 3, random.Random(1), 5000)
    (room / "s/f").write_text("data")
    (room / "s/l").symlink_to("f")
    return room / "s"


def manual_table():
    """What the manual says becomes of each option."""
    rows = re.findall(
        r"^\| (Same|Accepted|Handed over|Refused)\b[^|]*\|(.*)", MANUAL.read_text(), re.M
    )
    return {word: row for row, words in rows for word in re.findall(r"`(-[-\w@]+)", words)}


def test_every_option_of_rsync_is_treated_as_the_manual_says(tree, link):
    lines = re.findall(r"^(-\S+(?:, -\S)?)  ", run("rsync", "--help"), re.M)
    options = [(word.split("=")[0], "=" in line) for line in lines for word in line.split(", ")]
    table = manual_table()
    assert len(options) > 190
    for option, takes_value in options:
        if option.startswith("--no-") or option in ("--help", "--version", "-V"):
            continue
        words = ["-pn", option, *["1"] * takes_value, "s/f", "copy"]
        done = call(link, *words, env={"PATH": str(link.parent)})
        refusal = f"rsync: {option}: offcopy does not support this option"
        found = {"Refused": refusal in done.stderr, "Handed over": "real rsync" in done.stderr}
        assert "unknown option" not in done.stderr
        assert [row for row in found if found[row]] == [table[option]] * (table[option] in found)


def test_a_refused_option_changes_nothing(tree):
    done = offcopy("rsync", "-a", "--append", "s/", "copy")
    assert (done.returncode, os.listdir()) == (1, ["s"])


@pytest.mark.parametrize(
    "words",
    [
        "-a s/ copy",
        "-a --nonsense s/ copy",
        "--delete s/f copy",
        "-a --max-size=big s/ copy",
        "-a --chmod=q s/ copy",
        "-a --filter=?a s/ copy",
        "-a --exclude-from=missing s/ copy",
        "-a s/f s/l old/a",
        "-a s/ no/such/copy",
        "-a s/f no/such/copy",
        "-a missing copy",
        "-a --ignore-missing-args missing s/f copy",
        "-a --delete --max-delete=1 s/ old",
        "-a --delete --max-delete=1 s/d missing old",
        "-aR s/../s/f copy",
        "-a s/ small",
    ],
)
def test_exit_statuses_are_those_of_rsync(tree, mount, words):
    statuses = []
    for program in (["rsync"], ["offcopy", "rsync"]):
        run("rm", "-rf", "old", "copy", "small")
        os.makedirs("old/d")
        run("touch", "old/a", "old/b", "old/d/a", "old/d/b")
        os.symlink(mount("tmpfs", "4k"), "small")
        statuses.append(call(*program, *words.split()).returncode)
    assert statuses[0] == statuses[1]


def test_files_that_vanish_give_24(room):
    for status, flags in [(24, []), (0, ["--ignore-vanished"])]:
        run("rm", "-rf", "s", "copy")
        trees.fill(room / "s", 20, random.Random(1), 20_000)
        words = ["offcopy", "rsync", "-a", "--jobs=1", "--bwlimit=100", *flags, "s/", "copy"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
            while not list(room.glob("copy/.offcopy*")):
                time.sleep(0.01)
            run("find", "s", "-type", "f", "-delete")
            assert ("vanished" in job.communicate()[1], job.returncode) == (status != 0, status)


def test_a_signal_gives_20(room):
    trees.fill(room / "s", 20, random.Random(1), 100_000)
    with subprocess.Popen(["offcopy", "rsync", "-a", "--bwlimit=50", "s/", "copy"]) as job:
        while not list(room.glob("copy/.offcopy*")):
            time.sleep(0.01)
        job.send_signal(signal.SIGTERM)
        assert job.wait() == 20


@pytest.mark.parametrize(
    "flags", ["-av", "-avh --stats", "-r", "-avn --stats", "-aq", "-a --out-format=%o:%-8n:%l%L"]
)
def test_the_output_is_that_of_rsync(tree, link, flags):
    outputs = []
    for program in ("rsync", link):
        run("rm", "-rf", "copy")
        run("install", "-D", "/dev/null", "copy/extra/file")
        done = call(program, "--delete", *flags.split(), "s/", "copy")
        # These are about rsync's protocol.
        other = r"sent |File list|Total bytes|Literal|Matched"
        lines = [line for line in done.stdout.splitlines() if not re.match(other, line)]
        outputs.append((sorted(line.split("  speedup")[0] for line in lines), done.stderr))
    assert outputs[0] == outputs[1]


def test_progress_has_the_shape_of_rsync(room):
    trees.fill(room / "s", 4, random.Random(1), 50_000)
    line = r"\r *[\d,.K]+ +\d+% +[\d.]+[kMG]B/s +\d+:\d\d:\d\d \(xfr#\d+, (to|ir)-chk=\d+/\d+\)"
    words = ["offcopy", "rsync", "-a", "--bwlimit=100", "s/"]
    each = subprocess.check_output([*words, "-hP", "each"]).decode()
    assert len(re.findall(rf"\.bin\n{line}\n", each)) == 4
    whole = subprocess.check_output([*words, "--info=progress2", "whole"]).decode()
    assert re.fullmatch(f"({line}){{2,}}\n", whole) and "100%" in whole.split("\r")[-1]


def test_the_log_has_the_lines_of_rsync(tree, link):
    logs = []
    for number, program in enumerate(["rsync", link]):
        call(program, "-a", f"--log-file=log{number}", "s/", f"copy{number}")
        logs.append(
            sorted(
                re.findall(
                    r"^[\d/]+ [\d:]+ \[\d+\] (..\++ .*)", Path(f"log{number}").read_text(), re.M
                )
            )
        )
    assert logs[0] == logs[1] and len(logs[0]) == 7


def test_what_needs_the_protocol_goes_to_the_real_rsync(tree, link, scratch):
    """The shell stands in for ssh, and so also reaches `rsync --server` through the link."""
    (scratch / "shell").write_text('#!/bin/sh\nshift\nexec "$@"\n')
    (scratch / "shell").chmod(0o755)
    (scratch / "second").mkdir()
    shutil.copy(os.environ["OFFCOPY"], scratch / "second/rsync")
    ours = f"{link.parent}:{scratch}/second"
    words = [link, "-a", "--append", "-e", scratch / "shell", "s/", "far:copy"]
    assert call(*words, env={"PATH": f"{ours}:{os.environ['PATH']}"}).returncode == 0
    run("diff", "-r", tree, "copy")
    alone = call(*words, env={"PATH": ours})
    assert alone.returncode == 4 and "there is none on PATH" in alone.stderr


def test_an_absolute_path_is_kept_whole_with_relative(tree, room):
    theirs = call("rsync", "-aiR", tree / "d", "theirs").stdout.splitlines()[1:]
    ours = offcopy("rsync", "-aiR", tree / "d", "ours").stdout.splitlines()[1:]
    assert sorted(ours) == sorted(theirs) != []
    assert differences(tree / "d", Path(f"ours{tree}/d")) == []


def test_a_destination_on_another_filesystem_may_be_inside_with_x(tree, stack):
    stack.enter_context(filesystem(tree / "backup", "tmpfs"))
    assert offcopy("rsync", "-a", "s/", "s/backup").returncode == 23
    assert os.listdir("s/backup") == []
    assert offcopy("rsync", "-ax", "s/", "s/backup").returncode == 0
    assert (sorted(os.listdir("s/backup")), os.listdir("s/backup/backup")) == (
        ["backup", "d", "f", "l"],
        [],
    )


@pytest.mark.parametrize("link_dest", [0, 1])
def test_rsnapshot_makes_three_right_snapshots(room, link, link_dest):
    rng, source = random.Random(1), room / "data"
    pairs.random_pair(source, room / "unused", rng)
    (source / "constant").write_text("the same every day")
    settings = {
        "config_version": "1.2",
        "snapshot_root": f"{room}/snapshots/",
        "cmd_cp": "/bin/cp",
        "cmd_rm": "/bin/rm",
        "cmd_rsync": link,
        "retain": "daily\t3",
        "link_dest": link_dest,
        "exclude": "*.tmp",
        "backup": f"{source}/\tlocalhost/",
    }
    Path("conf").write_text("".join(f"{key}\t{value}\n" for key, value in settings.items()))
    for day in range(4):
        pairs.mutate(source, rng, 0, links=False)
        for _ in range(5):
            pairs.add(source, rng, links=False)
        (source / "changing").write_text("x" * day)
        (source / "constant").chmod(0o600 if day == 3 else 0o644)
        run("rsync", "-a", f"{source}/", f"model{day}")
        (source / "left-out.tmp").touch()
        run("touch", "-r", f"model{day}", source)
        assert call("rsnapshot", "-c", "conf", "daily").returncode == 0
        (source / "left-out.tmp").unlink()
    snapshots = [Path(f"snapshots/daily.{age}/localhost{source}") for age in range(3)]
    for age, snapshot in enumerate(snapshots):
        assert run("rsync", "-naci", "--delete", f"model{3 - age}/", snapshot) == ""
    assert [(snapshot / "constant").stat().st_nlink for snapshot in snapshots] == [1, 2, 2]


@pytest.mark.parametrize("folders", [1, 1000])
def test_memory_stays_small(room, folders):
    """The bound is for a million files, which SYNC_FILES=1000000 runs."""
    trees.empty_files(room / "s", FILES, folders)
    Path("list").write_text(run("find", "s", "-printf", "%P\n"))
    commands = [
        "rsync -a --stats s/ first",
        "rsync -ai --delete --link-dest=../first s/ second",
        "sync --link-dest=../second s third",
        "rsync -a --files-from=list s second",
        "rsync -a --remove-source-files s/ first",
    ]
    for command in commands:
        run("time", "-f%M", "-o", "peak", "offcopy", *command.split())
        peak = int(Path("peak").read_text()) / 1024
        print(f"{command}: {peak:.0f} MiB")
        assert peak < 16 + 112 * FILES / 1_000_000
    assert run("find", "s", "-type", "f") == ""
    assert run("find", "third", "-type", "f", "-links", "3", "-printf", ".") == "." * FILES
