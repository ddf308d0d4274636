"""Trees go in, within and out, are brought up to date and are removed, on each real client."""

import random
import shutil

import pytest

from labkit import trees
from labkit.commands import differences
from labkit.storage import run

# Everything that `cp -a` keeps, in an archive whose bytes depend on nothing else.
DIGEST = (
    "tar -C {} --sort=name --numeric-owner --format=posix --xattrs --xattrs-include='user.*'"
    " --pax-option=exthdr.name=x,delete=atime,delete=ctime -cf - . | sha256sum"
)


def make_versions(folder):
    """Two versions of a tree, with a folder that takes several requests to list."""
    rng, old, new = random.Random(1), folder / "old", folder / "new"
    trees.source_tree(old, rng, folders=8)
    trees.fill(old / "wide", 150, rng, 100)
    (old / "link").symlink_to("wide")
    (old / "d0/twin").hardlink_to(old / "wide/f00001.bin")
    (old / "wide/f00002.bin").chmod(0o444)
    run("chown", "12:34", old / "wide/f00003.bin")
    run("setfattr", "-n", "user.colour", "-v", "red", old / "wide/f00004.bin")
    run("cp", "-a", old, new)
    shutil.rmtree(new / "d0")
    (new / "d0").write_text("a file now")
    (new / "wide/f00005.bin").write_text("changed")
    (new / "wide/f00006.bin").chmod(0o600)
    trees.fill(new / "added", 5, rng, 5000)
    return old, new


def test_ceph_fuse(ceph, cluster, scratch):
    old, new = make_versions(scratch)
    with cluster.fuse_client(scratch / "second") as second:
        seen = second / ceph.outside.name
        run("offcopy", "cp", "-a", old, ceph / "in")
        run("offcopy", "cp", "-a", ceph / "in", ceph / "within")
        run("offcopy", "cp", "-a", ceph / "within", scratch / "out")
        for copy in (seen / "in", seen / "within", scratch / "out"):
            assert differences(old, copy) == []
        run("offcopy", "sync", "--delete", new, ceph / "within")
        assert differences(new, seen / "within") == []
        assert run("offcopy", "sync", "--delete", "-n", new, ceph / "within") == ""
        run("offcopy", "rm", "-r", ceph / "in", ceph / "within")
        assert list(seen.iterdir()) == []


@pytest.mark.parametrize("client", ["ceph", "nfs"])
def test_the_kernels_clients(client, ceph, nfs, share, scratch):
    old, new = make_versions(scratch)
    run("tar", "-C", scratch, "--format=posix", "--xattrs", "-cf", share / "trees.tar", ".")
    folder = ceph if client == "ceph" else nfs("xfs")

    def assert_same_in_guest(source, copy):
        assert folder.guest.run(DIGEST.format(copy)) == run("sh", "-c", DIGEST.format(source))

    def assert_same(source, copy):
        if client == "ceph":
            assert differences(source, copy) == []
        else:
            # The second client of NFS is the server itself.
            assert_same_in_guest(source, copy)

    local = f"/srv/xfs/local-{client}"
    folder.run(f"""
        mkdir {local}; tar -C {local} --xattrs -xf {share.inside}/trees.tar
        /run/offcopy cp -a {local}/old in
        /run/offcopy cp -a in within
        /run/offcopy cp -a within {local}/out
    """)
    assert_same(old, folder / "in")
    assert_same(old, folder / "within")
    assert_same_in_guest(old, f"{local}/out")
    folder.run(f"/run/offcopy sync --delete {local}/new within")
    assert_same(new, folder / "within")
    assert folder.run(f"/run/offcopy sync --delete -n {local}/new within") == ""
    folder.run("/run/offcopy rm -r in within")
    listing = f"ls -A {folder.outside}"
    assert (run("sh", "-c", listing) if client == "ceph" else folder.guest.run(listing)) == ""
