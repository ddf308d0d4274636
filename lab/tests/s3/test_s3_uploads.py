"""What multipart uploads cost, and that they outlast a crash.

OFFCOPY_S3_CRASHES sets how many times the gateway is killed.
"""

import errno
import hashlib
import http.client
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from labkit import gateway, multipart, storage

MIB = 1 << 20
NOISE = random.Random(1).randbytes(24 * MIB)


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


class Writer:
    """Writes one key over and over, and knows what the gateway may hold after a crash."""

    def __init__(self, seed):
        self.rng, self.path = random.Random(seed), f"/lab/{seed}/key"
        self.allowed = [None]
        self.upload, self.parts, self.resent, self.completing = None, {}, {}, None
        self.acknowledged = 0

    def piece(self, size):
        start = self.rng.randrange(len(NOISE) - size)
        return NOISE[start : start + size]

    def step(self, s3):
        if self.completing:
            s3.complete(self.upload, self.completing).ok()
            self.allowed, self.upload, self.completing = self.allowed[-1:], None, None
        elif not self.upload and self.rng.random() < 0.7:
            self.allowed.append(self.piece(self.rng.randrange(2 * MIB)))
            s3("PUT", self.path, self.allowed[-1]).ok()
            self.allowed = self.allowed[-1:]
        elif not self.upload:
            self.upload, self.parts, self.resent = s3.begin(self.path), {}, {}
        elif len(self.parts) < 3:
            # Mostly the next part, and sometimes an earlier one again with another length.
            again = self.parts and self.rng.random() < 0.2
            number = self.rng.choice(list(self.parts)) if again else len(self.parts) + 1
            self.resent = {number: self.piece(5 * MIB + self.rng.choice([0, 0, 1234]))}
            s3.part(self.upload, number, self.resent[number])
            self.parts |= self.resent
        else:
            kept = self.rng.choice([[1, 2, 3], [1, 2, 3], [1, 3], [1, 2]])
            self.completing = {n: hashlib.md5(self.parts[n]).hexdigest() for n in kept}
            self.allowed.append(b"".join(self.parts[number] for number in kept))
            return
        self.acknowledged += 1

    def run(self, s3, crashed):
        try:
            while True:
                self.step(s3)
        except (OSError, http.client.HTTPException, RuntimeError):
            if not crashed.is_set():
                raise

    def check(self, s3):
        got = s3("GET", self.path)
        held = None if got.status == 404 else got.ok().body
        is_allowed = held in self.allowed
        assert is_allowed, f"{self.path} is neither the last acknowledged object nor the next"
        if held is not None and "-" not in got.headers["etag"]:
            assert got.headers["etag"] == f'"{hashlib.md5(held).hexdigest()}"'
        if self.completing:
            return
        self.allowed = [held]
        if self.upload:
            listed = s3("GET", self.upload).ok()
            etags = dict(zip(map(int, listed.all("PartNumber")), listed.all("ETag"), strict=True))
            for number, data in self.resent.items():
                if hashlib.md5(data).hexdigest() in etags.get(number, ""):
                    self.parts[number] = data
            for number, data in self.parts.items():
                assert hashlib.md5(data).hexdigest() in etags[number]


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
