"""Full disks, Ctrl-C, kill -9, power cuts, races and tight limits. KILLS=100 runs a campaign."""

import contextlib
import json
import os
import pty
import random
import re
import shutil
import signal
import subprocess
import termios
import threading
import time

import pytest

from labkit import trees
from labkit.commands import differences, offcopy, report
from labkit.storage import mounted, power_cut, run

KILLS = int(os.environ.get("KILLS", "15"))


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root): path.read_bytes() for path in files}


def start(*arguments, **options):
    return subprocess.Popen([os.environ["OFFCOPY"], *arguments], **options)


@pytest.fixture
def source(mount):
    tree = mount("tmpfs") / "tree"
    trees.source_tree(tree, random.Random(1), folders=60)
    return tree


@pytest.mark.parametrize("command", [["cp", "-r"], ["mv"]])
def test_a_full_disk_is_reported_once_with_what_is_left(mount, source, command):
    before, target = contents(source), mount("tmpfs", "1M")
    done = offcopy(*command, "--json", source, target)
    assert done.returncode == 1 and done.stderr.count("No space left on device") == 1
    assert re.search(r"because the destination is full; .*\d+ entries are left", done.stderr)
    assert json.loads(done.stdout)["stopped"]["reason"] == "full"
    assert contents(source) == before
    assert contents(target / "tree").items() <= before.items()


def test_progress_shows_on_a_terminal_and_ctrl_c_leaves_only_whole_files(mount, source):
    backing, (terminal, device) = mount("tmpfs"), pty.openpty()
    view = mount("lagfs", backing, rtt_us=30_000)
    environment = {**os.environ, "TERM": "xterm"}
    # A shell that started the tests in the background has told them to ignore Ctrl-C.
    allow_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    job = start(
        "cp", "-r", "-j4", source, view, stderr=device, env=environment, preexec_fn=allow_ctrl_c
    )
    os.close(device)
    shown = b""
    while not re.search(rb"\r[1-9]\d* of .* files, .*iB/s", shown):
        shown += os.read(terminal, 1000)
    job.send_signal(signal.SIGINT)
    assert job.wait() == -signal.SIGINT
    os.close(terminal)
    assert {}.items() < contents(backing / "tree").items() < contents(source).items()


def test_ctrl_c_ends_a_job_whose_terminal_is_paused(mount, source):
    (terminal, device), target = pty.openpty(), mount("tmpfs")
    termios.tcflow(device, termios.TCOOFF)
    job = start("cp", "-rv", "--stats", source, target, stdout=device, stderr=device)
    try:
        while job.poll() is None and not (target / "tree").exists():
            time.sleep(0.01)
        job.terminate()
        assert job.wait(timeout=30) == -signal.SIGTERM
    finally:
        job.kill()
        os.close(device)
        os.close(terminal)


def test_the_command_that_finishes_an_interrupted_copy_is_safe_to_paste(scratch):
    source, (terminal, device) = scratch / "{a,b}", pty.openpty()
    trees.fill(source, 3, random.Random(1), 1 << 20)
    job = start("cp", "-a", "--bwlimit=1", source.name, "me@nas:c", cwd=scratch, stderr=device)
    while job.poll() is None and not any(scratch.glob("me@nas:c/*")):
        time.sleep(0.01)
    job.terminate()
    assert job.wait() == -signal.SIGTERM
    shown = b""
    while not (found := re.search(rb"offcopy sync --bwlimit=1K (.*)\r\n", shown)):
        shown += os.read(terminal, 1000)
    os.close(device)
    os.close(terminal)
    assert found[1] == b"'{a,b}' ./me@nas:c" and shown.count(b"interrupted") == 1
    subprocess.run(["bash", "-c", b"offcopy sync " + found[1]], cwd=scratch, check=True)
    assert differences(source, scratch / "me@nas:c") == []


def test_a_killed_move_leaves_every_file_whole_in_one_place(mount, source):
    wanted, rng = contents(source), random.Random(1)
    near, far, seconds, states = mount("tmpfs"), mount("tmpfs"), None, []
    views = [mount("lagfs", top, rtt_us=300) for top in (near, far)]
    for number in range(KILLS + 1):
        name = f"tree{number}"
        shutil.copytree(source, near / name)
        began, job = time.monotonic(), start("mv", views[0] / name, views[1])
        # The first run shows how long one takes.
        if seconds:
            time.sleep(rng.uniform(0, seconds))
            job.kill()
        assert job.wait() in (0, -signal.SIGKILL)
        # If the kill came too late, the next ones come sooner.
        if job.returncode == 0:
            seconds = seconds * 0.7 if seconds else time.monotonic() - began
        # The source is read first: the server may still be finishing a last request.
        left, arrived = contents(near / name), contents(far / name)
        assert left.items() <= wanted.items() and arrived in ({}, wanted)
        assert left | arrived == wanted
        states.append("staging" if not arrived else "removing" if left else "done")
    print({state: states.count(state) for state in states})
    assert set(states) != {"done"}, "no kill landed during a move"


def bytes_written(job):
    with open(f"/proc/{job.pid}/io") as counts:
        return int(re.search(r"wchar: (\d+)", counts.read())[1])


def test_a_killed_copy_never_leaves_a_full_size_file_without_its_data(mount):
    source, copy, rng = mount("tmpfs") / "file", mount("ext4") / "copy", random.Random(1)
    trees.numbered_blocks(source, rng, 64)
    size, cut_short = source.stat().st_size, 0
    # On a busy machine a copy may finish before its kill arrives. Those runs do not count.
    for _ in range(20 * KILLS):
        copy.unlink(missing_ok=True)
        job, point = start("cp", "-j8", source, copy), rng.randrange(1, size)
        while job.poll() is None and bytes_written(job) < point:
            time.sleep(0.0005)
        job.kill()
        assert job.wait() in (0, -signal.SIGKILL)
        if copy.stat().st_size == size:
            run("cmp", source, copy)
        else:
            assert job.returncode == -signal.SIGKILL
            cut_short += copy.stat().st_size > 0
        if cut_short == KILLS:
            break
    assert cut_short == KILLS


@pytest.mark.parametrize("kind", ["xfs", "ext4"])
@pytest.mark.parametrize("command", [["cp", "-a", "--fsync"], ["mv"], ["sync", "--fsync"]])
@pytest.mark.parametrize("directories", [2, 60])
def test_what_was_acknowledged_survives_a_power_cut(mount, kind, command, directories):
    top, target = mount("tmpfs"), mount(kind, "512M")
    trees.source_tree(top / "tree", random.Random(1), directories)
    (top / "tree/link").symlink_to("d0")
    run("cp", "-a", top / "tree", top / "model")
    report(*command, top / "tree", target / "tree")
    (target / "unflushed").write_text("this shows that the cut loses what it may")
    power_cut(target)
    assert differences(top / "model", target / "tree") == []
    assert not (target / "unflushed").exists() or not (target / "unflushed").read_text()


@pytest.mark.parametrize("kind", ["xfs", "ext4"])
@pytest.mark.parametrize("flag", ["--fsync", "--consume"])
def test_a_join_that_was_acknowledged_survives_a_power_cut(mount, kind, flag):
    top = mount(kind, "512M")
    trees.fill(top / "parts", 5, random.Random(1), 1 << 20)
    parts = sorted((top / "parts").iterdir())
    whole = b"".join(part.read_bytes() for part in parts)
    report("cat", flag, *parts, "-o", top / "out")
    power_cut(top)
    assert (top / "out").read_bytes() == whole


@pytest.mark.parametrize("layered", [False, True])
def test_files_are_left_to_syncfs_only_where_it_reports_failures(stack, mount, source, layered):
    target = top = mount("ext4", "512M")
    if layered:
        layers = {name: top / name for name in ("lowerdir", "upperdir", "workdir")}
        for layer in layers.values():
            layer.mkdir()
        options = ",".join(f"{name}={layer}" for name, layer in layers.items())
        target = top / "merged"
        stack.enter_context(mounted(target, "mount", "-t", "overlay", "-o", options, "x", target))
    log, files = source.parent / "log", len(contents(source))
    trace = ["strace", "-f", "-o", log, "-e", "trace=fsync,syncfs", os.environ["OFFCOPY"]]
    run(*trace, "cp", "-r", "--fsync", source, target)
    calls = re.findall(r"(fsync|syncfs)\(", log.read_text())
    if layered:
        assert "syncfs" not in calls and len(calls) > files
    else:
        assert calls[-2:] == ["syncfs", "fsync"] and len(calls) < files


@pytest.mark.parametrize("command", ["cp", "mv", "rm", "sync"])
def test_a_tree_that_is_tampered_with_leads_nowhere_outside(mount, source, command):
    work, target, stop = mount("tmpfs"), mount("tmpfs"), threading.Event()
    outside = work / "outside"
    trees.fill(outside, 20, random.Random(2), 4096)
    secrets, rng = contents(outside), random.Random(3)
    names = [path.relative_to(source) for path in source.rglob("*")]

    def tamper(roots):
        while not stop.is_set():
            path = rng.choice(roots) / rng.choice(names)
            try:
                if os.path.realpath(path) != str(path):
                    continue
                if path.is_dir():
                    path.rename(path.with_name(path.name + "-away"))
                    path.symlink_to(outside)
                elif rng.random() < 0.3:
                    path.unlink()
                else:
                    os.truncate(path, rng.randrange(1 << 17))
            except OSError:
                continue
            time.sleep(0.0002)

    for number in range(10):
        tree, copy = shutil.copytree(source, work / f"tree{number}"), target / f"tree{number}"
        if command == "sync":
            shutil.copytree(source, copy, copy_function=shutil.copy)
        stop.clear()
        thread = threading.Thread(target=tamper, args=([tree, copy],))
        thread.start()
        arguments = {"cp": ["-a", tree, copy], "mv": [tree, copy], "rm": ["-r", tree]}
        arguments["sync"] = ["--delete", tree, copy]
        done = offcopy(command, *arguments[command])
        stop.set()
        thread.join()
        assert done.returncode in (0, 1) and "panicked" not in done.stderr
        assert contents(outside) == secrets
        copies = (path for path in target.rglob("*") if path.is_file() and not path.is_symlink())
        assert not {path.read_bytes() for path in copies} & {*secrets.values()}


def test_parts_that_change_meanwhile_are_joined_whole_or_kept(mount):
    top, rng, outcomes = mount("tmpfs"), random.Random(1), []
    view = mount("lagfs", top, rtt_us=300)
    for number in range(20):
        directory = top / str(number)
        trees.fill(directory, 30, rng, 1 << 16)
        parts = sorted(directory.iterdir())
        before = [part.read_bytes() for part in parts]
        job = start("cat", "--consume", *parts, "-o", view / f"{number}.out")
        time.sleep(rng.uniform(0, 0.03))
        index, size = rng.randrange(len(parts)), rng.randrange(1 << 17)
        with contextlib.suppress(FileNotFoundError):
            os.truncate(parts[index], size)
        outcomes.append(job.wait(timeout=60))
        after = [*before[:index], before[index][:size].ljust(size, b"\0"), *before[index + 1 :]]
        if (top / f"{number}.out").exists():
            assert (top / f"{number}.out").read_bytes() in (b"".join(before), b"".join(after))
        else:
            assert outcomes[-1] == 1 and [part.read_bytes() for part in parts] == after
    assert set(outcomes) <= {0, 1}


def test_many_cores_do_not_give_each_thread_a_heap(scratch, mount, source):
    """This variable has glibc allow as many arenas as on a machine with 128 cores."""
    view, log = mount("lagfs", mount("tmpfs"), rtt_us=2000), scratch / "trace"
    trace = ["strace", "-f", "-o", log, "-E", "MALLOC_ARENA_TEST=1024", "-e", "trace=mmap"]
    run(*trace, os.environ["OFFCOPY"], "cp", "-r", "-j100", source, view / "copy")
    calls = log.read_text()
    assert calls.count("MAP_STACK") > 50 and calls.count(f"{128 << 20}, PROT_NONE") <= 16


@pytest.mark.parametrize(
    "limit", ["--nofile=20", "--nproc=3", *(f"--as={size << 20}" for size in (48, 96, 200))]
)
def test_a_tight_limit_changes_only_the_speed(scratch, mount, source, limit):
    backing, user = mount("tmpfs"), 54323
    trees.numbered_blocks(source / "large", random.Random(1), 40)
    run("chown", "-R", f"{user}:{user}", source)
    view, program = mount("lagfs", backing, rtt_us=300), shutil.copy(os.environ["OFFCOPY"], scratch)
    limited = ["prlimit", limit, program]
    files = sorted(path for path in source.rglob("*") if path.is_file())
    whole = b"".join(file.read_bytes() for file in files)
    for arguments in [
        ["cp", "-r", source, view / "copied"],
        ["sync", "-j200", source, view / "synced"],
        ["cmp", source, view / "synced"],
        ["cat", *files, "-o", view / "joined"],
    ]:
        subprocess.run([*limited, *arguments], user=user, group=user, check=True)
    assert contents(backing / "copied") == contents(backing / "synced") == contents(source)
    assert (backing / "joined").read_bytes() == whole
    subprocess.run([*limited, "rm", "-r", source], user=user, group=user, check=True)
    assert not source.exists()
