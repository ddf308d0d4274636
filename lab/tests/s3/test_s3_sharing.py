"""Two gateways on one root: on one host, and on two mounts that each have their own cache."""

import fcntl

import pytest

from labkit import network, sharing


def in_guest(guest, mount_again, first, scale):
    script = f"""
        mkdir {first}/root /mnt/again
        {mount_again} /mnt/again
        cp "$(command -v offcopy)" /run/offcopy
        cd {network.LAB}
        PATH=/run:$PATH python3 -B -m labkit.sharing {first}/root /mnt/again/root {scale}
        umount /mnt/again
    """
    print(guest.run(script))


@pytest.mark.parametrize("scale", [3, pytest.param(50, marks=pytest.mark.campaign)])
def test_on_xfs(root, scale):
    sharing.check_all([root, root], scale)


@pytest.mark.parametrize("scale", [1, pytest.param(5, marks=pytest.mark.campaign)])
def test_on_two_nfs_mounts(scale):
    with network.guest(nfs=True) as guest:
        again = f"{network.MOUNT_NFS},vers=4.2,nosharecache 127.0.0.1:/xfs"
        in_guest(guest, again, "/mnt/nfs", scale)


@pytest.mark.campaign
def test_on_two_cephfs_mounts(scratch):
    with network.ceph_cluster(scratch / "ceph") as cluster, network.guest(cluster) as guest:
        in_guest(guest, f"{network.MOUNT_CEPH} -o name=admin,noshare", "/mnt/ceph", 1)


def test_a_gateway_of_the_first_release_is_kept_out_both_ways(serve, s3):
    """That release takes this lock, and does not start without it."""
    with open(s3.root / ".offcopy-s3/root") as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        s3.process.kill()
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(RuntimeError, match="another gateway .* first release"):
            serve(s3.root)
