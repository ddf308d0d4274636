"""Ranks whose clients cannot keep everything, or make up their own inode numbers."""

import json
import os
import random

import pytest

from labkit import trees
from labkit.odd import served
from labkit.ranks import Hosts


@pytest.fixture
def quirky_hosts(scratch, stack, store):
    def make(quirks):
        points = [scratch / f"client{rank}" for rank in range(3)]
        options = f"backing={store},quirks={quirks}"
        for point in points:
            stack.enter_context(served(point, "quirkfs", "-f", "-s", "-o", options, point))
        return Hosts(scratch / "shared", points)

    return make


def test_each_kind_of_notice_appears_once(quirky_hosts, store):
    trees.fill(store / "source", 100, random.Random(1), 1000)
    for number, file in enumerate(list((store / "source").iterdir())):
        (store / f"source/symlink{number}").symlink_to(file.name)
        os.link(file, store / f"source/link{number}")
    done = quirky_hosts("no_symlinks+no_hard_links").attempt("sync", "--json", "source", "copy")
    outcome = json.loads(done.stdout)
    assert done.returncode == 0, done.stderr
    assert all(rank["files"] > 0 for rank in outcome["ranks"])
    assert sorted(notice["kind"] for notice in outcome["notices"]) == ["hard-links", "symlinks"]
    assert done.stderr.splitlines() == [
        f"offcopy-mpi sync: notice: {notice['message']}" for notice in outcome["notices"]
    ]


def test_made_up_inode_numbers_that_differ_are_refused_with_the_cause(quirky_hosts, store):
    for name in ("source", "other"):
        trees.fill(store / name, 3, random.Random(1), 1000)
    hosts = quirky_hosts("made_up_inodes")
    # Each client numbers names in the order in which it meets them.
    (hosts.mounts[1] / "other").stat()
    done = hosts.attempt("cp", "-a", "source", "copy")
    assert done.returncode == 1
    assert "make up their own inode numbers" in done.stderr
    assert sorted(os.listdir(store)) == ["other", "source"]


def test_made_up_inode_numbers_that_agree_by_chance_link_no_twins(quirky_hosts, store):
    source, copy = store / "source", store / "copy"
    for directory in (source, copy, store / "elsewhere"):
        directory.mkdir()
    # Nothing but their inodes tells these files apart.
    for number in range(150):
        (source / str(number)).write_text("twin")
        os.utime(source / str(number), (1e9, 1e9))
        os.link(source / str(number), store / f"elsewhere/{number}")
    hosts = quirky_hosts("made_up_inodes")
    for rank, client in enumerate(hosts.mounts):
        # The same numbers go to the directories, and to different files.
        names = [f"source/{(number + 50 * rank) % 150}" for number in range(150)]
        for name in ["source", "copy", *names]:
            (client / name).stat()
    outcome = hosts.report("cp", "-aT", "source", "copy")
    assert all(rank["files"] > 0 for rank in outcome["ranks"])
    copies = [(file.read_text(), file.stat().st_nlink) for file in copy.iterdir()]
    assert copies == [("twin", 1)] * 150
