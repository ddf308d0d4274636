"""Two gateways on one root: on one host, and on two mounts that each have their own cache."""

import contextlib
import fcntl
import hashlib
import http.client
import itertools

import pytest

from labkit import gateway, network, sharing, steps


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


CHANGES = (
    "pwrite64,write,fsync,fdatasync,renameat,renameat2,unlinkat,mkdirat,fsetxattr,fcntl,ftruncate"
)


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.campaign)])
def test_one_gateway_finishes_what_another_began_and_failed_at_any_step(root, scratch, stride):
    log, old, parts = scratch / "strace", b"old", {1: bytes(5 << 20), 2: b"end"}
    etags = {number: hashlib.md5(part).hexdigest() for number, part in parts.items()}

    def write(s3, upload, done):
        requests = [lambda: s3("PUT", "/lab/a/key", b"put").ok()]
        requests += [lambda n=n: s3.part(upload, n, parts[n]) for n in parts]
        for request in [*requests, lambda: s3.complete(upload, etags).ok()][len(done) :]:
            done.append(request())

    def play(survivor, tracer):
        survivor("PUT", "/lab/a/key", old).ok()
        upload, done = survivor.begin("/lab/a/key"), []
        with gateway.offcopy(root) as victim, steps.attach(tracer, victim.process.pid):
            with contextlib.suppress(OSError, RuntimeError, http.client.HTTPException):
                write(victim, upload, done)
            victim.process.kill()
        states = [old, b"put", b"put", b"put", b"".join(parts.values())]
        is_allowed = survivor("GET", "/lab/a/key").ok().body in states[len(done) :][:2]
        assert is_allowed, tracer
        write(survivor, upload, done)
        is_whole = survivor("GET", "/lab/a/key").body == states[-1]
        assert is_whole, tracer

    with gateway.offcopy(root) as survivor:
        survivor("PUT", "/lab").ok()
        play(survivor, steps.counting(CHANGES, log))
        cases = list(itertools.product(steps.MISHAPS, steps.steps_in(log)))
        for mishap, step in cases[::stride]:
            play(survivor, steps.striking(step, mishap, log))
    print(len(cases), "cases")
    assert len(cases) > 30
