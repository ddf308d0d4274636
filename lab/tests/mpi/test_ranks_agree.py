"""Any number of ranks gives what one process does, whatever the clients have cached."""

import json
import os
import random
import shutil

import pytest

from labkit import pairs, trees
from labkit.commands import differences, report
from labkit.network import ceph_cluster
from labkit.ranks import MPIRUN, Hosts
from labkit.storage import run

SEEDS = range(int(os.environ.get("OFFCOPY_SEEDS", "2")))
MIB = 1 << 20
SMALL_RANGES = ("--split=always", "--range-size=1")


def sparse_file(path, rng, most):
    size = rng.randrange(most // 2, most)
    with open(path, "wb") as file:
        for _ in range(rng.randrange(1, 5)):
            file.seek(rng.randrange(size))
            file.write(rng.randbytes(rng.randrange(size // 8)))
        file.truncate(size)


def random_tree(root, seed):
    """Uneven folders with hard links between them, sparse files and awkward attributes."""
    rng = random.Random(seed)
    trees.source_tree(root, rng, folders=15)
    folders = [path for path in pairs.entries(root) if path.is_dir()]
    for number, most in enumerate([12 * MIB, 3 * MIB, MIB, MIB]):
        sparse_file(rng.choice(folders) / f"sparse{number}", rng, most)
    for number in range(10):
        (rng.choice(folders) / f"symlink{number}").symlink_to("f00001.bin")
    files = [path for path in pairs.entries(root) if not pairs.is_folder(path)]
    linked = rng.sample(files, 25)
    for number in range(60):
        os.link(rng.choice(linked), rng.choice(folders) / f"link{number}", follow_symlinks=False)
    for path in pairs.entries(root):
        if rng.random() < 0.2 and not path.is_symlink():
            os.chown(path, rng.randrange(3), rng.randrange(3))
            path.chmod(rng.choice([0o555, 0o700, 0o2750]))
            os.setxattr(path, "user.note", rng.randbytes(3))
        pairs.stamp(path, rng)


def blocks(root):
    return int(run("du", "-s", root).split()[0])


def working(outcome):
    return sum(rank["files"] > 0 for rank in outcome["ranks"])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_trees_come_out_as_from_one_process(hosts, store, seed):
    random_tree(store / "source", seed)
    client = hosts.mounts[0]
    alone = report("cp", "-a", client / "source", client / "alone")
    expected = pairs.state(store / "alone")
    assert expected == pairs.state(store / "source")
    # The name is the same each time, so every client has cached a former tree under it.
    for count in (5, 2, 1, 5):
        copied = hosts.first(count).report(*SMALL_RANGES, "cp", "-a", "source", "copy")
        assert pairs.state(store / "copy") == expected
        assert blocks(store / "copy") == blocks(store / "alone")
        assert (copied["files"], copied["directories"]) == (alone["files"], alone["directories"])
        assert sum(copied["bytes"].values()) == sum(alone["bytes"].values())
        assert working(copied) >= min(count, 2)
        assert hosts.report("rm", "-r", "copy")["files"] == alone["files"]
        assert sorted(os.listdir(store)) == ["alone", "source"]


@pytest.mark.parametrize("seed", SEEDS)
def test_sync_sees_what_changed_behind_the_clients_backs(hosts, store, seed):
    rng = random.Random(seed)
    source, copy = store / "source", store / "copy"
    random_tree(source, seed)
    for _ in range(3):
        hosts.report(*SMALL_RANGES, "sync", "--delete", "source", "copy")
        assert differences(source, copy) == []
        again = hosts.report("sync", "--delete", "source", "copy")
        assert [again[key] for key in ("created", "replaced", "mended", "deleted")] == [0] * 4
        pairs.mutate(source, rng, 40, links=True)
        pairs.mutate(copy, rng, 20, links=False)


def test_equal_inode_numbers_on_two_filesystems_are_not_links(scratch, mount):
    """Each rank has its own device numbers for the two, and so cannot go by them."""
    stores = [mount("tmpfs"), mount("tmpfs")]
    for store in stores:
        for number in range(40):
            (store / f"f{number}").write_text(f"{store.name} {number}")
            os.link(store / f"f{number}", store / f"g{number}")
    assert (stores[0] / "f7").stat().st_ino == (stores[1] / "f7").stat().st_ino
    target = mount("tmpfs")
    mounts = [scratch / f"host{rank}" for rank in range(3)]
    for host in mounts:
        host.mkdir()
        for name, backing in zip(("a", "b", "copy"), [*stores, target], strict=True):
            (host / name).symlink_to(mount("lagfs", backing, 200))
    copied = Hosts(scratch / "shared", mounts).report("cp", "-aH", "a", "b", "copy")
    assert working(copied) == 3
    assert differences(stores[0], target / "a") == differences(stores[1], target / "b") == []


def test_a_user_shares_read_only_files_and_folders(store, scratch, monkeypatch):
    binary = shutil.copy(os.environ["OFFCOPY_MPI"], scratch)
    source, rng = store / "source", random.Random(1)
    trees.fill(source, 100, rng, 100)
    trees.numbered_blocks(store / "large", rng, 16)
    run("chmod", "-R", "a=rX", source, store / "large")
    run("chown", "-R", "nobody:nogroup", store)
    monkeypatch.chdir(store)
    monkeypatch.setenv("HOME", str(store))
    nobody = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")

    def as_nobody(*arguments):
        return json.loads(run(*nobody, *MPIRUN, "-n", 3, binary, *arguments, "--json"))

    assert as_nobody("--range-size=1", "cp", "large", "twin")["ranks"][1]["bytes"] > 0
    assert (store / "twin").read_bytes() == (store / "large").read_bytes()
    assert (store / "twin").stat().st_mode & 0o777 == 0o444
    assert working(as_nobody("cp", "-a", "source", "copy")) == 3
    for path in source.iterdir():
        pairs.stamp(path, rng)
    assert as_nobody("sync", "source", "copy")["replaced"] == 100
    assert differences(source, store / "copy") == []


@pytest.mark.campaign
def test_cephfs_with_a_client_for_each_rank(scratch, stack):
    cluster = stack.enter_context(ceph_cluster(scratch / "ceph"))
    clients = [cluster.fuse_client(scratch / f"client{rank}") for rank in range(5)]
    hosts = Hosts(scratch / "shared", [stack.enter_context(client) for client in clients])
    for seed in SEEDS[: max(1, len(SEEDS) // 2)]:
        source, alone, copy = (cluster.mount / f"{name}{seed}" for name in ("a", "b", "c"))
        random_tree(scratch / source.name, seed)
        report("cp", "-a", scratch / source.name, source)
        report("cp", "-a", source, alone)
        expected = pairs.state(alone)
        assert expected == pairs.state(scratch / source.name)
        for count, command in [(1, "cp -a"), (2, "cp -a"), (5, "cp -a"), (5, "sync")]:
            words = ("--range-size=1", *command.split(), source.name, copy.name)
            assert working(hosts.first(count).report(*words)) >= min(count, 2)
            assert pairs.state(copy) == expected
            hosts.first(count).report("rm", "-r", copy.name)
            assert copy.name not in os.listdir(cluster.mount)

    trees.numbered_blocks(cluster.mount / "large", random.Random(1), 40)
    ranks = hosts.report("--range-size=4", "cp", "-a", "large", "twin")["ranks"]
    assert sum(rank["bytes"] > 0 for rank in ranks) > 1
    files = [cluster.mount / name for name in ("large", "twin")]
    assert len({(file.read_bytes(), file.stat().st_mtime_ns) for file in files}) == 1
