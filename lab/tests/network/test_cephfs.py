"""The kernel's client copies; ceph-fuse on the host prepares the files and checks the copies."""

import json
import os
import random

import pytest

from labkit.network import MOUNT_CEPH, set_layout
from labkit.storage import run

KIB, MIB = 1 << 10, 1 << 20


def write(path, size, *layout, holes=()):
    """A random file, with nothing in the mebibytes that `holes` numbers."""
    path.touch()
    if layout:
        set_layout(path, *layout)
    rng = random.Random(f"{path.name} {size}")
    with open(path, "r+b") as out:
        for number, start in enumerate(range(0, size, MIB)):
            if number not in holes:
                os.pwrite(out.fileno(), rng.randbytes(min(MIB, size - start)), start)
        out.truncate(size)
        os.fsync(out.fileno())


def layout_of(path):
    fields = os.getxattr(path, "ceph.file.layout").decode().split()
    return dict(field.split("=") for field in fields)


def assert_same(source, copy):
    assert copy.stat().st_size == source.stat().st_size
    run("cmp", source, copy)


def objects_copied(folder):
    """The client's own count of the copies that it has asked the storage nodes for."""
    script = "awk '/^copyfrom/ { n += $2 } END { print n }' /sys/kernel/debug/ceph/*/metrics/size"
    return int(folder.run(script))


def test_the_storage_nodes_copy_every_object_and_the_data_stays_off_the_wire(ceph):
    write(ceph / "a", 32 * MIB)
    before = objects_copied(ceph)
    moved = ceph.offcopy("cp a b")
    assert moved["server"] == moved["offloaded"] == 32 * MIB
    assert objects_copied(ceph) - before == 8
    assert moved["wire"] < 0.02 * 32 * MIB
    assert_same(ceph / "a", ceph / "b")
    stats = ceph.run("/run/offcopy cp --stats a c 2>&1")
    assert "32.0 MiB copied on the server, 0 B by the kernel" in stats


def test_objects_that_finish_out_of_order_do_not_shorten_the_file(ceph, cluster):
    write(ceph / "a", 12 * MIB, MIB)
    cluster.delay(60)
    try:
        for number, flag in enumerate(["", "--window 0", "--window 5"] * 2):
            assert ceph.offcopy(f"cp {flag} a b{number}")["server"] == 12 * MIB
    finally:
        cluster.delay(0)
    for number in range(6):
        assert_same(ceph / "a", ceph / f"b{number}")


@pytest.mark.parametrize("holes", [(1, 2, 4), (0, 5), range(6)], ids=["inner", "ends", "all"])
def test_objects_that_were_never_written_stay_holes(ceph, cluster, holes):
    write(ceph / "a", 6 * MIB, MIB, holes=holes)
    moved = ceph.offcopy("cp a b")
    assert (moved["skipped"], moved["server"]) == (len(holes) * MIB, (6 - len(holes)) * MIB)
    assert_same(ceph / "a", ceph / "b")
    prefix = f"{(ceph / 'b').stat().st_ino:x}."
    names = cluster.run("rados", "-p", "data", "ls").split()
    stored = {int(name.removeprefix(prefix), 16) for name in names if name.startswith(prefix)}
    # The first object also holds the file's path.
    assert stored | {0} == set(range(6)) - set(holes) | {0}


def test_no_call_starts_inside_an_object_of_several_stripe_units(ceph):
    # A call of any power of two would end inside one of these objects.
    write(ceph / "a", 21 * MIB + 5000, 3 * MIB, 64 * KIB)
    moved = ceph.offcopy("cp a b")
    assert (moved["server"], moved["streamed"]) == (21 * MIB, 5000)
    assert_same(ceph / "a", ceph / "b")


def test_what_follows_the_last_whole_object_is_streamed(ceph):
    sizes = [0, 1, MIB - 1, MIB, MIB + 1, 2 * MIB, 3 * MIB + 4096, 4 * MIB - 1]
    (ceph / "a").mkdir()
    for size in sizes:
        write(ceph / "a" / str(size), size, MIB)
    moved = ceph.offcopy("cp -r --window 3 a b")
    assert moved["server"] == sum(size // MIB * MIB for size in sizes)
    assert moved["streamed"] == sum(size % MIB for size in sizes)
    for size in sizes:
        assert_same(ceph / "a" / str(size), ceph / "b" / str(size))


@pytest.mark.parametrize("old_size", [MIB + 7, 9 * MIB])
def test_nothing_of_an_overwritten_file_shows_through(ceph, old_size):
    write(ceph / "a", 5 * MIB + 100, MIB, holes=[1, 3])
    write(ceph / "b", old_size, MIB)
    # Both clients have the old contents in their caches.
    (ceph / "b").read_bytes()
    assert ceph.offcopy("cp a b", before="cat b >/dev/null;")["server"] == 3 * MIB
    assert_same(ceph / "a", ceph / "b")
    ceph.run("cmp a b")


def test_an_overwritten_file_keeps_its_own_layout(ceph):
    write(ceph / "a", 3 * MIB, MIB)
    write(ceph / "b", 100, 2 * MIB)
    assert ceph.offcopy("cp a b")["streamed"] == 3 * MIB
    assert layout_of(ceph / "b")["object_size"] == str(2 * MIB)
    assert_same(ceph / "a", ceph / "b")


def test_a_source_that_was_cut_and_grown_again_has_zeros_there(ceph):
    write(ceph / "a", 4 * MIB, MIB)
    ceph.offcopy("cp a b", before="truncate -s 1500000 a; truncate -s 4M a;")
    assert not any((ceph / "b").read_bytes()[1500000:])
    assert_same(ceph / "a", ceph / "b")


def test_writes_that_another_client_has_not_flushed_are_copied(ceph):
    write(ceph / "a", 4 * MIB, MIB, holes=[2])
    with open(ceph / "a", "r+b") as held:
        os.pwrite(held.fileno(), b"new" * MIB, 0)
        ceph.offcopy("cp a b")
    assert (ceph / "b").read_bytes().startswith(b"new" * MIB)
    assert_same(ceph / "a", ceph / "b")


def test_a_snapshot_is_copied_on_the_server_as_it_was(ceph):
    write(ceph / "a", 3 * MIB, MIB)
    before = (ceph / "a").read_bytes()
    (ceph / ".snap/then").mkdir()
    write(ceph / "a", 2 * MIB)
    assert ceph.offcopy("cp .snap/then/a b")["server"] == 3 * MIB
    assert (ceph / "b").read_bytes() == before


def test_a_new_file_takes_the_layout_but_stays_in_the_pool_of_its_folder(ceph, cluster):
    cluster.run("ceph", "osd", "pool", "create", "other", 4)
    cluster.run("ceph", "fs", "add_data_pool", "lab", "other")
    (ceph / "there").mkdir()
    # The metadata server learns of the pool a moment later.
    ceph.run("until setfattr -n ceph.dir.layout.pool -v other there; do sleep 0.2; done")
    write(ceph / "a", 4 * MIB, 2 * MIB, MIB)
    assert ceph.offcopy("cp a there/b")["server"] == 4 * MIB
    assert layout_of(ceph / "there/b") == layout_of(ceph / "a") | {"pool": "other"}
    assert_same(ceph / "a", ceph / "there/b")


def test_a_read_only_file_of_an_ordinary_user_is_offloaded_and_stays_read_only(ceph):
    write(ceph / "a", 3 * MIB, MIB)
    (ceph / "a").chmod(0o444)
    ceph.outside.chmod(0o777)
    user = "setpriv --reuid 1234 --regid 1234 --clear-groups"
    assert ceph.offcopy("cp a b", before=user)["server"] == 3 * MIB
    assert (ceph / "b").stat().st_mode & 0o777 == 0o444
    assert_same(ceph / "a", ceph / "b")


@pytest.mark.parametrize(
    ("source", "folder"),
    [((MIB, 64 * KIB, 3), (2 * MIB,)), ((MIB,), (MIB, 64 * KIB, 3)), ((64 * KIB,), (2 * MIB,))],
    ids=["striped source", "striped folder", "small objects"],
)
def test_layouts_that_rule_out_offload_are_streamed_and_left_alone(ceph, source, folder):
    write(ceph / "a", 9 * MIB + 1, *source)
    set_layout(ceph.outside, *folder)
    (ceph / "untouched").touch()
    assert ceph.offcopy("cp a b")["streamed"] == 9 * MIB + 1
    assert layout_of(ceph / "b") == layout_of(ceph / "untouched")
    assert_same(ceph / "a", ceph / "b")


def test_a_mount_without_copyfrom_streams_and_a_silent_splice_is_not_called_the_servers(ceph):
    write(ceph / "a", 3 * MIB, MIB)
    mount = f"mkdir -p /mnt/plain; {MOUNT_CEPH} /mnt/plain -o name=admin,noshare"
    enter = f"cd /mnt/plain/{ceph.outside.name};"
    assert ceph.offcopy("cp a b", before=f"{mount}; {enter}")["streamed"] == 3 * MIB
    assert layout_of(ceph / "b")["object_size"] == str(4 * MIB)
    # The options of a detached mount cannot be looked up, so offload is tried.
    moved = ceph.offcopy("cp a c", before=f"{enter} umount -l /mnt/plain;")
    assert (moved["offloaded"], moved["server"]) == (3 * MIB, 0)
    assert moved["wire"] > 3 * MIB
    assert_same(ceph / "a", ceph / "b")
    assert_same(ceph / "a", ceph / "c")


def test_ceph_fuse_streams(ceph):
    write(ceph / "a", 24 * MIB + 1)
    report = json.loads(run("offcopy", "cp", "--json", ceph / "a", ceph / "b"))
    assert report["bytes"]["streamed"] == 24 * MIB + 1
    ceph.run("cmp a b")


@pytest.mark.parametrize(("signal", "size_left"), [("KILL", 99 * MIB), ("TERM", None)])
def test_a_copy_that_is_cut_off_never_has_its_final_size(ceph, delay, signal, size_left):
    write(ceph / "a", 100 * MIB, MIB, holes=range(10, 99))
    # At this pace the copy would take a minute.
    delay(300)
    ceph.run(f"""
        /run/offcopy cp --window 1 a b &
        until [[ -s b ]]; do kill -0 $!; sleep 0.05; done
        kill -{signal} $!
        wait $! || true
    """)
    delay(0)
    ceph.run("sync -f .")
    assert ((ceph / "b").stat().st_size if (ceph / "b").exists() else None) == size_left


def test_an_exceeded_quota_is_reported_and_leaves_nothing(ceph):
    write(ceph / "a", 8 * MIB, MIB)
    ceph.run(f"mkdir small; setfattr -n ceph.quota.max_bytes -v {3 * MIB} small")
    done = ceph.attempt("/run/offcopy cp a small/b")
    assert done.returncode == 1
    assert "quota exceeded" in done.stderr
    assert ceph.run("ls -A small") == ""


def test_cat_offloads_the_parts_that_land_on_object_boundaries(ceph):
    sizes = {"p": 2 * MIB, "q": 3 * MIB + 4096, "r": 2 * MIB}
    for name, size in sizes.items():
        write(ceph / name, size, MIB, 64 * KIB)
    assert ceph.offcopy("cat p q r -o b")["server"] == 5 * MIB
    assert (ceph / "b").read_bytes() == b"".join((ceph / name).read_bytes() for name in sizes)


def test_sync_offloads_a_large_file_and_resumes_it(ceph, delay):
    (ceph / "a").mkdir()
    write(ceph / "a/large", 150 * MIB + 9, MIB, holes=range(8, 130))
    assert ceph.offcopy("sync a whole")["server"] == 28 * MIB
    assert_same(ceph / "a/large", ceph / "whole/large")
    # Stopped in its second stretch, which at this pace would take a quarter of a minute.
    delay(100)
    ceph.run(f"""
        /run/offcopy sync --window 1 a b &
        until [[ -d b && $(find b -type f -size +{64 * MIB}c) ]]; do kill -0 $!; sleep 0.1; done
        kill $!
        wait $! || true
    """)
    delay(0)
    assert ceph.offcopy("sync a b")["server"] == 20 * MIB
    assert os.listdir(ceph / "b") == ["large"]
    assert_same(ceph / "a/large", ceph / "b/large")


def probed(report):
    offload = json.loads(report)["offload"]
    return f"{offload['answer']}: {offload['cause']}; {offload['cure']}"


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ((8 * MIB,), "yes: the server copies"),
        ((MIB, 64 * KIB, 2), "no: the layout has a stripe_count above 1"),
        ((64 * KIB,), "no: objects under 1 MiB"),
    ],
    ids=["large objects", "striped", "small objects"],
)
def test_probe_goes_by_the_layout(ceph, layout, expected):
    set_layout(ceph.outside, *layout)
    assert probed(ceph.run("/run/offcopy probe --json .")).startswith(expected)
    assert os.listdir(ceph.outside) == []


def test_probe_names_the_mount_that_would_offload(ceph):
    assert "kernel's client" in probed(run("offcopy", "probe", "--json", ceph.outside))
    plain = ceph.run(f"""
        mkdir -p /mnt/plain; {MOUNT_CEPH} /mnt/plain -o name=admin,noshare
        /run/offcopy probe --json /mnt/plain/{ceph.outside.name}
        umount /mnt/plain
    """)
    assert probed(plain) == "no: CephFS is mounted without copyfrom; mount with -o copyfrom"
