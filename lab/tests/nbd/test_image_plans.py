"""Which requests a copy makes of each kind of server."""

import os
import re
import subprocess

import pytest

from labkit.commands import report
from labkit.nbd import GIB, KIB, MIB, TIB, dirty, starts_with, striped
from labkit.storage import run

# Zeroing takes a constant time that is long enough for a loaded machine not to blur it.
FAST = "--filter=nozero --filter=delay zeromode=plugin fastzeromode=ignore delay-zero=100ms"
REFUSING = "--filter=nozero zeromode=plugin fastzeromode=slow"


def total(ranges):
    return sum(map(len, ranges))


@pytest.fixture
def crumbs(scratch):
    return striped(scratch / "crumbs", 16 * MIB, 16 * KIB, 16 * KIB)


def test_what_is_already_zero_is_left_alone(image, scratch, nbdkit):
    target = dirty(scratch / "target", 17 * MIB, empty=8 * MIB)
    server = nbdkit("file", target)
    zeros = report("image", image, server.uri)["zeros"]
    assert starts_with(target, image)
    assert min(zeroed.start for zeroed in server.requests("Zero")) >= 8 * MIB
    assert zeros["skipped"] == 25 * 128 * KIB and zeros["zeroed"] == total(server.requests("Zero"))
    assert len(server.requests("Extents")) == len(server.requests("Flush")) == 1


def test_many_holes_are_zeroed_ahead_in_a_few_fast_requests(crumbs, target, nbdkit):
    server = nbdkit("file", target, *FAST.split())
    assert report("image", crumbs, server.uri)["plan"] == "prezero"
    assert server.requests("Zero") == server.requests("Zero", "fast=1")
    assert len(server.requests("Zero")) < 20 and total(server.requests("Write")) == 8 * MIB
    assert target.read_bytes() == crumbs.read_bytes() + b"\xa5" * MIB


def test_zeros_inside_data_are_found_and_lead_to_zeroing_ahead(crumbs, scratch, target, nbdkit):
    (scratch / "dense").write_bytes(crumbs.read_bytes())
    server = nbdkit("file", target, *FAST.split())
    assert report("image", scratch / "dense", server.uri)["plan"] == "prezero"
    assert total(server.requests("Write")) == 8 * MIB and starts_with(target, crumbs)


def test_a_few_holes_are_not_worth_zeroing_ahead(scratch, target, nbdkit):
    server = nbdkit("file", target, *FAST.split())
    report("image", striped(scratch / "source", 8 * MIB, MIB, MIB), server.uri)
    assert (len(server.requests("Zero")), server.requests("Zero", "fast=1")) == (4, [])


def test_a_false_fast_zero_is_given_up(scratch, nbdkit):
    source, target = striped(scratch / "source", 20 * MIB, MIB, 64 * KIB), scratch / "target"
    slow = FAST.replace("--filter=delay", "--filter=blocksize --filter=delay") + " maxlen=64K"
    server = nbdkit("file", dirty(target, 20 * MIB), *slow.split())
    assert report("image", source, server.uri)["plan"] == "holes"
    assert total(server.requests("Zero", "fast=1")) < MIB and starts_with(target, source)


def test_after_a_refusal_only_small_holes_travel_with_the_data(crumbs, image, target, nbdkit):
    server = nbdkit("file", target, *REFUSING.split())
    assert report("image", crumbs, server.uri)["plan"] == "write"
    assert len(server.requests("Write")) == 64 and starts_with(target, crumbs)
    assert len(server.requests("Zero", "fast=1")) == 2
    assert report("image", image, server.uri)["plan"] == "holes"
    assert starts_with(target, image)


@pytest.mark.parametrize(("plan", "zeroed"), [("holes", 8), ("prezero", 16), ("write", 0)])
def test_a_named_plan_is_followed_without_asking(plan, zeroed, crumbs, target, nbdkit):
    server = nbdkit("file", target)
    assert report("image", f"--zero={plan}", crumbs, server.uri)["plan"] == plan
    assert total(server.requests("Zero")) == zeroed * MIB and server.requests("Extents") == []
    assert target.read_bytes() == crumbs.read_bytes() + b"\xa5" * MIB


def test_allocated_fills_the_holes_of_every_kind_of_destination(image, scratch, nbdkit, serve):
    targets = [dirty(scratch / name, 17 * MIB, empty=17 * MIB) for name in "ab"]
    server = nbdkit("file", targets[0])
    report("image", "--allocated", image, server.uri)
    assert server.requests("Zero") == server.requests("Zero", "trim=0") != []
    report("image", "--allocated", image, serve(targets[1]).uri)
    report("image", "--allocated", image, scratch / "c")
    report("image", "--allocated", nbdkit("file", image).uri, scratch / "d")
    for name in "abcd":
        assert (scratch / name).stat().st_blocks * 512 >= 16 * MIB, name
        assert starts_with(scratch / name, image)


@pytest.mark.parametrize(
    ("arguments", "jobs", "connections"),
    [("--filter=multi-conn multi-conn-mode=disable", [], 1), ("", ["-j1"], 1), ("", [], 4)],
)
def test_connections_are_as_many_as_allowed(arguments, jobs, connections, image, target, nbdkit):
    server = nbdkit("file", target, *arguments.split())
    # On a loaded machine a further connection can be too late to be waited for.
    counts = [report("image", *jobs, image, server.uri)["connections"] for _ in range(5)]
    assert max(counts) == connections and starts_with(target, image)
    log = server.socket.with_suffix(".log").read_text()
    assert log.rindex("...Write id=") < log.rindex(" Flush id=")


def test_a_window_of_one_waits_for_each_reply(image, target, nbdkit):
    server = nbdkit("--filter=delay", "file", target, "delay-write=1ms")
    report("image", "--window=1", "--verify", image, server.uri)
    events = re.findall(
        r"(\.\.\.| )(?:Write|Zero) id=", server.socket.with_suffix(".log").read_text()
    )
    assert events and events == [" ", "..."] * (len(events) // 2)


def test_a_server_that_keeps_further_clients_waiting_is_used_as_it_is(image, target, qemu_nbd):
    server = qemu_nbd("-f", "raw", "--shared=2", target)
    assert report("image", image, server.uri)["connections"] <= 2 and starts_with(target, image)


@pytest.mark.parametrize("filters", [[], ["--filter=noextents"]])
def test_a_nearly_empty_tebibyte_takes_few_requests_and_little_memory(filters, mount, nbdkit):
    store = mount("tmpfs")
    source = striped(store / "source", TIB, 64 * KIB, 64 * GIB)
    target = dirty(store / "target", TIB, empty=TIB)
    server = nbdkit("file", target, *filters)
    run("time", "-f%M", "-o", store / "peak", "offcopy", "image", source, server.uri)
    assert int((store / "peak").read_text()) * KIB < 64 * MIB
    assert total(server.requests("Write")) == MIB and len(server.requests("Extents")) <= 512
    assert len(server.requests("Zero")) <= (4000 if filters else 0)
    run("qemu-img", "compare", "-f", "raw", "-F", "raw", source, target)


def test_no_stretch_of_a_file_is_searched_for_holes_twice(mount, scratch, nbdkit):
    source = striped(mount("tmpfs") / "source", 5 * GIB, 4 * KIB, 5 * MIB - 4 * KIB)
    trace = ["strace", "-f", "-o", scratch / "trace", "-e", "trace=lseek"]
    run(*trace, "offcopy", "image", source, nbdkit("null", "5G").uri)
    assert (scratch / "trace").read_text().count("SEEK_HOLE") == 1024


def test_pipes_carry_an_image_both_ways(image, scratch, target, nbdkit):
    uris = {"from": nbdkit("file", image).uri, "to": nbdkit("file", target).uri}
    script = f"""
        offcopy image '{uris["from"]}' - | offcopy image - '{uris["to"]}'
        offcopy image image - | offcopy image - sparse
        offcopy image - redirected < image
        head -c 9000 /dev/zero | offcopy image - zeros
    """
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=scratch, check=True)
    assert target.read_bytes() == image.read_bytes().ljust(17 * MIB, b"\xa5")
    for copy in scratch / "sparse", scratch / "redirected":
        assert copy.read_bytes() == image.read_bytes() and os.stat(copy).st_blocks * 512 < 11 * MIB
    assert (scratch / "zeros").read_bytes() == bytes(9000)
