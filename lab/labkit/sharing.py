"""What must hold when several gateways serve one root, which has the bucket `lab`.

`python3 -m labkit.sharing ROOT ROOT` checks it all for two mounts of a root. That is how it runs in
the guest, which has the kernel's NFS and CephFS clients.
"""

import contextlib
import http.client
import random
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from labkit import gateway
from labkit.crashes import MIB, NOISE, Writer
from labkit.gateway import Client, Gateway


def race(gateways: Sequence[Client], writers: int, rounds: int) -> None:
    """Of conditional writes at once, by PUT and by Complete, one wins. All then see that one."""
    start, path = threading.Barrier(writers), "/lab/race/key"

    def contest(condition: dict[str, str]) -> str:
        def write(number: int) -> int:
            s3, body = gateways[number % len(gateways)], f"{number} {condition}".encode()
            if number % 3:
                start.wait(gateway.PATIENCE)
                return s3("PUT", path, body, **condition).status
            upload = s3.begin(path)
            etags = {1: s3.part(upload, 1, body)}
            start.wait(gateway.PATIENCE)
            status = s3.complete(upload, etags, **condition).status
            assert s3("DELETE", upload).status == (404 if status == 200 else 204)
            return status

        with ThreadPoolExecutor(writers) as pool:
            statuses = list(pool.map(write, range(writers)))
        assert sorted(statuses) == [200] + [412] * (writers - 1), statuses
        got = [s3("GET", path) for s3 in gateways]
        assert {reply.body for reply in got} == {f"{statuses.index(200)} {condition}".encode()}
        assert all(s3("GET", "/lab?prefix=race/").all("Key") == ["race/key"] for s3 in gateways)
        return got[0].headers["etag"]

    for number in range(rounds):
        contest({"if_match": contest({"if_none_match": "*"})})
        gateways[number % len(gateways)]("DELETE", path).ok()
        assert all(s3("GET", path).status == 404 for s3 in gateways)


def spread_upload(gateways: Sequence[Gateway]) -> None:
    """Unaligned parts that arrive at once at different gateways are written once."""
    upload, sizes = gateways[0].begin("/lab/spread"), [5 * MIB + 1, 5 * MIB + 333, 99]
    pieces = [NOISE[size % 1000 :][:size] for size in sizes]
    sending = [
        (gateways[n % len(gateways)].start_put(f"{upload}&partNumber={n}", len(piece)), piece)
        for n, piece in enumerate(pieces, 1)
    ]
    for connection, piece in reversed(sending):
        with connection:
            connection.sendall(piece)
            assert b" 200 " in connection.recv(1000)
    inode = (gateways[0].root / f"lab/.offcopy-s3/upload-{upload[-32:]}/data").stat().st_ino
    etags = dict(enumerate(gateways[0]("GET", upload).all("ETag"), 1))
    for s3 in reversed(gateways):
        s3.complete(upload, etags).ok()
        assert s3("GET", "/lab/spread").body == b"".join(pieces)
        assert s3.metric('parts_total{place="spill"}') == 0
        assert (s3.root / "lab/spread").stat().st_ino == inode


def late_part(first: Client, second: Client) -> None:
    """A part that is still arriving at one gateway cannot change what another has completed."""
    upload = first.begin("/lab/late")
    with first.start_put(f"{upload}&partNumber=1", 4) as slow:
        second.complete(upload, {1: second.part(upload, 1, b"fast")}).ok()
        slow.sendall(b"slow")
        assert b" 200 " not in slow.recv(1000)
    assert first("GET", "/lab/late").body == second("GET", "/lab/late").body == b"fast"


def kill_in_turn(roots: Sequence[Path], kills: int, writer_count: int) -> int:
    """Kills and restarts the gateways under load. Returns how many writes were acknowledged.

    Each request goes to any of them, and none may fail unless its own gateway was killed.
    """
    writers, done, rng = (
        [Writer(n) for n in range(writer_count)],
        threading.Event(),
        random.Random(1),
    )
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(writers)) as pool:
        running = [stack.enter_context(gateway.offcopy(root)) for root in roots]
        killed: list[Gateway] = []

        def work(writer: Writer) -> None:
            must_check = False
            while not done.is_set():
                s3 = writer.rng.choice([one for one in running if one not in killed])
                try:
                    if must_check or writer.rng.random() < 0.2:
                        writer.check(s3)
                    must_check = False
                    writer.step(s3)
                except (OSError, http.client.HTTPException):
                    if s3 not in killed:
                        raise
                    s3.process.wait()
                    must_check = True

        def progress() -> int:
            return sum(writer.acknowledged for writer in writers)

        def wait_for_progress() -> None:
            enough = progress() + rng.randrange(2, 8)
            gateway.until(lambda: progress() >= enough or any(f.done() for f in futures))

        futures = [pool.submit(work, writer) for writer in writers]
        try:
            for kill in range(kills):
                wait_for_progress()
                victim, survivor = kill % len(roots), running[(kill + 1) % len(roots)]
                with survivor.start_put("/lab/live", 4) as live:
                    killed.append(running[victim])
                    running[victim].process.kill()
                    running[victim].process.wait()
                    running[victim] = stack.enter_context(gateway.offcopy(roots[victim]))
                    live.sendall(b"live")
                    assert b" 200 " in live.recv(1000)
            wait_for_progress()
        finally:
            done.set()
        for future in futures:
            future.result()
        for s3 in running:
            for writer in writers:
                writer.check(s3)
            assert "warning" not in s3.log.read_text(), s3.log.read_text()
        assert not list(roots[0].glob("lab/.offcopy-s3/staged-*"))
    return progress()


def check_all(roots: Sequence[Path], scale: int) -> None:
    """A `scale` of 1 suits the emulated guest."""
    with gateway.offcopy(roots[0]) as first, gateway.offcopy(roots[1]) as second:
        assert second("HEAD", "/lab").status == 404
        first("PUT", "/lab").ok()
        spread_upload([first, second])
        late_part(first, second)
        race([first, second], writers=min(32, 8 * scale), rounds=2 * scale)
    acknowledged = kill_in_turn(roots, kills=4 * scale, writer_count=min(4, 2 * scale))
    print(f"{4 * scale} races, {4 * scale} kills, {acknowledged} acknowledged writes")


if __name__ == "__main__":
    check_all([Path(sys.argv[1]), Path(sys.argv[2])], int(sys.argv[3]) if sys.argv[3:] else 1)
