"""What multipart uploads cost, and that they outlast a crash.

OFFCOPY_S3_CRASHES sets how many times the gateway is killed.
"""

import contextlib
import errno
import http.client
import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from labkit import gateway, multipart, storage
from labkit.crashes import NOISE, Writer

MIB = 1 << 20


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_parts_are_written_once(serve, mount, kind):
    root = mount(kind)
    s3, written, data = serve(root), multipart.device_counter(root), os.urandom(100 * MIB)
    # Parts that race can outwait the gateway on a busy machine, so these are sent in turn.
    limits = {"five-parts": 1.05, "last-first": 1.1, "resent": 1.2, "gaps": 2.1, "omitted": 2.2}
    for pattern, limit in limits.items():
        assert multipart.upload(s3, pattern, data, written).written_per_byte < limit, pattern


def test_uneven_parts_that_arrive_together_need_no_copy(serve, mount):
    s3 = serve(mount("ext4"))
    upload, sizes = s3.begin("/lab/a"), [5 * MIB + 1, 7 * MIB + 333, 6 * MIB, 99]
    connections = [s3.connect() for _ in sizes]
    for number, (connection, size) in enumerate(zip(connections, sizes, strict=True), 1):
        fields = {"content-length": str(size), "expect": "100-continue"}
        connection.sendall(s3.head_bytes("PUT", f"{upload}&partNumber={number}", fields))
        assert b"100 Continue" in connection.recv(100)
    for connection, size in reversed(list(zip(connections, sizes, strict=True))):
        with connection:
            connection.sendall(NOISE[-size:])
            assert b" 200 " in connection.recv(1000)
    inode = next(s3.root.glob("lab/.offcopy-s3/*/data")).stat().st_ino
    s3.complete(upload, dict(enumerate(s3("GET", upload).all("ETag"), 1))).ok()
    assert (s3.root / "lab/a").stat().st_ino == inode
    assert s3.metric('copied_bytes_total{step="offloaded"}') == 0
    assert (s3.root / "lab/a").read_bytes() == b"".join(NOISE[-size:] for size in sizes)


@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_copied_parts_are_shared(serve, mount, kind):
    s3 = serve(mount(kind))
    s3("PUT", "/lab/source", NOISE).ok()
    upload, before = s3.begin("/lab/a"), storage.used_bytes(s3.root)
    starts = enumerate(range(0, len(NOISE), 8 * MIB), 1)
    etags = {n: s3.copy_part(upload, n, "lab/source", at, at + 8 * MIB) for n, at in starts}
    s3.complete(upload, etags).ok()
    assert storage.used_bytes(s3.root) - before < MIB and s3("GET", "/lab/a").body == NOISE


def test_64_uploads_at_once_stay_under_256_mib(serve, root):
    s3, halfway = serve(root, "--no-fsync"), threading.Barrier(64)

    def put(number):
        with s3.connect() as connection:
            head = s3.head_bytes("PUT", f"/lab/{number}", {"content-length": str(8 * MIB)})
            connection.sendall(head + NOISE[: 6 * MIB])
            halfway.wait()
            connection.sendall(NOISE[: 2 * MIB])
            return connection.recv(12)

    with ThreadPoolExecutor(64) as pool:
        assert set(pool.map(put, range(64))) == {b"HTTP/1.1 200"}
    assert s3.peak_memory() < 256 * MIB


@pytest.mark.parametrize("error", [0, errno.EIO, errno.ENODATA])
def test_scoutfs_moves_parts_at_complete_and_loses_none(scoutfs, error):
    root, pieces = scoutfs.folder, {1: NOISE[: 5 * MIB], 3: NOISE[-5 * MIB :], 5: NOISE[:9999]}
    (root / "lab").mkdir()
    for nth in [0, 3, 7, 11]:
        with gateway.offcopy(root, environment=scoutfs.environment(f"{nth},{error}")) as s3:
            upload, before = s3.begin(f"/lab/{nth}"), scoutfs.moved()
            # The part that is left out makes the later ones lie in the wrong place.
            sent = {**pieces, 2: NOISE[MIB : 6 * MIB], 4: NOISE[: 5 * MIB]}
            etags = {number: s3.part(upload, number, sent[number]) for number in sorted(sent)}
            s3("PUT", "/lab/source", pieces[1]).ok()
            s3("PUT", "/lab/copy", x_amz_copy_source="lab/source").ok()
            assert scoutfs.moved() == before
            etags = {number: etags[number] for number in pieces}
            try:
                status = s3.complete(upload, etags).status
            except ConnectionError:
                status = None
            assert status == {0: None, errno.EIO: 500, errno.ENODATA: 200}[error]
        with gateway.offcopy(root, environment=scoutfs.environment()) as s3:
            s3.complete(upload, etags).ok()
            assert s3("GET", f"/lab/{nth}").body == b"".join(pieces.values())
        assert scoutfs.moved() - before >= 5 * MIB


@pytest.mark.parametrize(("kind", "how"), [("ext4", "kill"), ("ext4", "power"), ("xfs", "power")])
def test_a_crash_loses_nothing_that_was_acknowledged(mount, kind, how):
    root, rng = mount(kind), random.Random(1)
    (root / "lab").mkdir()
    storage.run("sync", "--file-system", root)
    writers = [Writer(seed) for seed in range(4)]
    crashes = int(os.environ.get("OFFCOPY_S3_CRASHES", 10))
    for crash in range(crashes + 1):
        with gateway.offcopy(root) as s3, ThreadPoolExecutor(len(writers)) as pool:
            for writer in writers:
                writer.check(s3)
            assert {f"/lab/{key}" for key in s3("GET", "/lab").all("Key")} <= {
                writer.path for writer in writers
            }
            assert not list(root.glob("lab/.offcopy-s3/staged-*"))
            if crash == crashes:
                break
            crashed, before = threading.Event(), sum(writer.acknowledged for writer in writers)
            running = [pool.submit(writer.run, s3, crashed) for writer in writers]
            # However slow the machine, each round gets something done.
            while sum(writer.acknowledged for writer in writers) < before + 4:
                if any(future.done() for future in running):
                    break
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.2))
            crashed.set()
            # The gateway goes first, as it would with the power: on ext4 an fsync that races with
            # the shutdown can succeed without having flushed.
            s3.process.kill()
            if how == "power":
                storage.cut_power(root)
            for future in running:
                future.result()
        if how == "power":
            storage.restore_power(root)
    print(f"{sum(writer.acknowledged for writer in writers)} acknowledged, {crashes} crashes")


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_deleted_objects_stay_deleted_through_a_power_cut(mount, kind):
    root, keys = mount(kind), ["top", "a/1", "a/b/1", "a/b/2", "a/kept"]
    with gateway.offcopy(root) as s3:
        for target in ["/lab", *(f"/lab/{key}" for key in keys)]:
            s3("PUT", target).ok()
    for unflushed, deleted in [([], keys[1:4]), (["top"], ["top"])]:
        with gateway.offcopy(root) as s3:
            # As a gateway leaves it that is killed between its unlink and its flush.
            for key in unflushed:
                (root / "lab" / key).unlink()
            objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in deleted)
            assert s3("POST", "/lab?delete", f"<Delete>{objects}</Delete>".encode()).all("Deleted")
        storage.power_cut(root)
        assert not [key for key in deleted if (root / "lab" / key).exists()]
    assert (root / "lab/a/kept").exists()


@pytest.mark.parametrize("kind", ["ext4", "xfs"])
def test_requests_that_share_their_flushes_outlast_a_power_cut(mount, kind):
    root, acknowledged = mount(kind), {}
    (root / "lab").mkdir()
    storage.run("sync", "--file-system", root)

    def put_until_cut(s3, prefix):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for number in itertools.count():
                key, data = f"{prefix}/{number}", NOISE[number : number + 4096]
                s3("PUT", f"/lab/{key}", data).ok()
                acknowledged[key] = data

    for cut in range(3):
        with gateway.offcopy(root) as s3, ThreadPoolExecutor(64) as pool:
            running = [pool.submit(put_until_cut, s3, f"{cut}-{number}") for number in range(64)]
            gateway.until(lambda cut=cut: len(acknowledged) > 500 * (cut + 1))
            s3.process.kill()
            storage.cut_power(root)
            for future in running:
                future.result()
        storage.restore_power(root)
        assert all((root / "lab" / key).read_bytes() == data for key, data in acknowledged.items())

    deleted = [key for key in acknowledged if key.endswith("/0")]
    with gateway.offcopy(root) as s3:
        objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in deleted)
        assert s3("POST", "/lab?delete", f"<Delete>{objects}</Delete>".encode()).all("Deleted")
    storage.power_cut(root)
    assert len(deleted) > 8 and not [key for key in deleted if (root / "lab" / key).exists()]
