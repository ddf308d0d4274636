"""Seeded random trees and filters, with rsync as the oracle. SYNC_SEEDS sets how many."""

import json
import os
import random
import subprocess

import pytest

from labkit import pairs
from labkit.storage import run

SEEDS = range(int(os.environ.get("SYNC_FIRST_SEED", 0)), int(os.environ.get("SYNC_SEEDS", 100)))


@pytest.fixture
def room(mount):
    return mount("tmpfs", "64M")


def offcopy(*arguments):
    done = subprocess.run(["offcopy", *arguments], capture_output=True)
    return done.returncode, sorted(done.stdout.splitlines()), done.stderr


def random_rules(rng):
    count = rng.choice([0, 0, 1, 2, 4, 6])
    flags = rng.choices(["--exclude", "--include"], [2, 1], k=count)
    return [f"{flag}={pairs.random_pattern(rng)}" for flag in flags]


def names(root):
    return {str(path.relative_to(root)) for path in pairs.entries(root)}


def links_of(path):
    return 1 if pairs.is_folder(path) else path.lstat().st_nlink


def check_like_rsync(room, source, ours, flags):
    theirs = room / "theirs"
    run("cp", "-a", ours, theirs)
    wanted, before = pairs.state(source), pairs.state(ours)
    rsync = ["rsync", "-aHAX", "--numeric-ids", *flags, f"{source}/"]
    blocked = b"could not make way" in subprocess.run([*rsync, theirs], capture_output=True).stderr
    run(*rsync, room / "taken")
    links = {name: links_of(ours / name) for name in before}
    linked = {name for name in before if links[name] > 1}
    # rsync mends an inode under all its names; offcopy only if the source has as many.
    bystanders = linked & names(theirs) - names(room / "taken")

    planned = offcopy("sync", "-n", *flags, source, ours)
    assert pairs.state(ours) == before
    done = offcopy("sync", "-v", *flags, source, ours)
    assert pairs.state(source) == wanted
    assert done[0] == blocked, done
    assert offcopy("sync", "-v", *flags, source, ours)[:2] == (done[0], [])
    # Whether an entry has spare names, and so is replaced, depends on deletions that are real.
    exact = all(name in wanted and links[name] <= links_of(source / name) for name in linked)
    plan, deeds = (
        [line for line in lines if exact or line.startswith((b"create", b"delete"))]
        for lines in (planned[1], done[1])
    )
    assert (planned[0], plan) == (done[0], deeds)

    after, after_rsync = pairs.state(ours), pairs.state(theirs)
    for name in bystanders:
        own, *allowed = (state[name] | {"inode": 0} for state in (after, before, after_rsync))
        assert own in allowed
    assert pairs.state(ours, bystanders) == pairs.state(theirs, bystanders), (flags, done)
    return wanted


@pytest.mark.parametrize("seed", SEEDS)
def test_ends_as_rsync_leaves_it(room, seed):
    rng = random.Random(seed)
    source, ours = room / "source", room / "ours"
    pairs.random_pair(source, ours, rng)
    rules = random_rules(rng)
    differed = pairs.state(source) != pairs.state(ours)
    assert offcopy("cmp", "--metadata", source, ours)[0] == differed
    flags = ["--delete", *rules] + ["--checksum"] * (seed % 4 == 0)
    wanted = check_like_rsync(room, source, ours, flags)
    if not rules:
        assert pairs.state(ours) == wanted
        assert offcopy("cmp", "--metadata", source, ours) == (0, [], b"")


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_list_of_paths_ends_as_rsync_leaves_it(room, seed):
    rng = random.Random(seed)
    source, ours = room / "source", room / "ours"
    pairs.random_pair(source, ours, rng)
    pairs.remove(ours)
    ours.mkdir()
    listed = ["."] * rng.randrange(2)
    for path in rng.choices(pairs.entries(source)[1:] or [source], k=6):
        slash = "/" * (pairs.is_folder(path) and rng.randrange(2))
        listed.append(rng.choice(["", "./", "/"]) + str(path.relative_to(source)) + slash)
    (room / "list").write_bytes(b"\0".join(map(os.fsencode, listed)))
    # rsync gives the top its attributes only if the list names it.
    run("rsync", "-dlpogtAX", "--exclude=*", f"{source}/", ours)
    flags = ["--from0", f"--files-from={room / 'list'}"] + ["-r"] * rng.randrange(2)
    run("cp", "-a", ours, room / "theirs")
    run("rsync", "-aHAX", "--numeric-ids", *flags, f"{source}/", room / "theirs")
    run("touch", "-r", source, room / "theirs")
    assert offcopy("sync", *flags, source, ours) == (0, [], b"")
    assert pairs.state(ours) == pairs.state(room / "theirs"), (flags, listed)


def test_patterns_match_as_in_rsync(room):
    source = room / "source"
    for first in ("a", "b.c", "[a]"):
        for second in ("a", "ab", "c1"):
            (source / first / second).mkdir(parents=True)
            for name in pairs.NAMES:
                (source / first / second / name).touch()
    rng = random.Random(1)
    odd = ["**/a", "/**/a", "a/**/ab", "***", "a***", "[]a]", "[a-]", "[^a]", "+ a", "- a", "/"]
    for number, pattern in enumerate(odd + [pairs.random_pattern(rng) for _ in SEEDS[::2]]):
        ours, theirs = room / f"ours{number}", room / f"theirs{number}"
        run("rsync", "-a", f"--exclude={pattern}", f"{source}/", theirs)
        made = json.loads(run("offcopy", "sync", "--json", f"--exclude={pattern}", source, ours))
        assert names(ours) == names(theirs), pattern
        assert made["created"] == len(names(theirs))
        pairs.remove(ours)
        pairs.remove(theirs)
