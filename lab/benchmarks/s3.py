"""The S3 gateway beside VersityGW, and `offcopy cat` beside cat."""

import argparse
import contextlib
import hashlib
import os
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from labkit import gateway, multipart, network
from labkit.gateway import Gateway
from labkit.storage import filesystem, run, used_bytes

MIB, GIB = 1 << 20, 1 << 30
SERVERS: dict[str, Callable[[Path], contextlib.AbstractContextManager[Gateway]]] = {
    "offcopy": gateway.offcopy,
    "offcopy-no-fsync": lambda root: gateway.offcopy(root, "--no-fsync"),
    "versitygw": gateway.versitygw,
}
# name: (the size of an object, their number, connections)
LOADS = {"large": (256 * MIB, 2, 1), "large-x4": (64 * MIB, 8, 4), "small-x8": (4096, 4000, 8)}
LOADS["small-x64"] = (4096, 12800, 64)


@contextlib.contextmanager
def disk(kind: str, size: str = "8G") -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as work, filesystem(Path(work) / kind, kind, size) as point:
        yield point


@contextlib.contextmanager
def serving(name: str, directory: Path) -> Iterator[Gateway]:
    (directory / name).mkdir()
    with SERVERS[name](directory / name) as s3:
        s3("PUT", "/lab").ok()
        yield s3
    shutil.rmtree(directory / name)


def show(case: str, cells: dict[str, str]) -> None:
    print(f"{case:24}", *(f"{name} {cell} " for name, cell in cells.items()), flush=True)


def writes(options: argparse.Namespace) -> None:
    """Bytes written to the device for each byte of an object, and Complete's seconds."""
    data = os.urandom(options.size * MIB)
    for kind in options.filesystems or ["ext4", "xfs", "btrfs"]:
        with disk(kind) as point:
            written = multipart.device_counter(point)
            for pattern in multipart.PATTERNS:
                cells = {}
                for name in "offcopy", "versitygw":
                    with serving(name, point) as s3:
                        cost = multipart.upload(s3, pattern, data, written)
                    cells[name] = f"{cost.written_per_byte:.3f} ({cost.seconds_to_complete:.3f} s)"
                show(f"{kind} {pattern}", cells)


def complete(options: argparse.Namespace) -> None:
    """The seconds that Complete takes for five parts of 1 GiB."""
    data = os.urandom(MIB) * 1024
    for kind in options.filesystems or ["ext4", "xfs"]:
        cells = {}
        for name in "offcopy", "versitygw":
            with disk(kind, "12G") as point, serving(name, point) as s3:
                upload = s3.begin("/lab/a")
                etags = {number: s3.part(upload, number, data) for number in range(1, 6)}
                run("sync", "--file-system", point)
                start = time.perf_counter()
                s3.complete(upload, etags).ok()
                cells[name] = f"{time.perf_counter() - start:.3f} s"
                across = s3("GET", "/lab/a", range=f"bytes={4 * GIB - 9}-{4 * GIB + 8}")
                assert across.body == data[-9:] + data[:9]
        show(f"{kind} complete", cells)


def exchange(connection: socket.socket, request: list[bytes], buffer: memoryview) -> memoryview:
    """As little as a client can do, so that the time is the server's. Returns the reply's body."""
    for piece in request:
        connection.sendall(piece)
    have, start, end = 0, 0, len(buffer)
    while have < end:
        count = connection.recv_into(buffer[have:])
        assert count, "the connection was closed"
        have += count
        head, blank, _ = (
            (b"", b"", b"") if start else bytes(buffer[: min(have, 2048)]).partition(b"\r\n\r\n")
        )
        if blank:
            length = re.search(rb"(?i)content-length: (\d+)", head)
            assert head.startswith(b"HTTP/1.1 200") and length, head
            start = len(head) + len(blank)
            end = start + int(length[1])
    return buffer[start:end]


def drive(s3: Gateway, method: str, data: bytes, count: int, connections: int) -> float:
    """Objects per second."""
    body = data if method == "PUT" else b""
    fields = {"content-length": str(len(body))}
    heads = [s3.head_bytes(method, f"/lab/{n % 16}/{n}", fields) for n in range(count)]
    requests = [[head, body] if len(body) > MIB else [head + body] for head in heads]
    buffers = [memoryview(bytearray(b"-") * (len(data) + 4096)) for _ in range(connections)]

    def work(index: int) -> memoryview:
        with s3.connect() as connection:
            mine = requests[index::connections]
            return [exchange(connection, request, buffers[index]) for request in mine][-1]

    start = time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        last_bodies = list(pool.map(work, range(connections)))
    seconds = time.perf_counter() - start
    assert all(bytes(last) == (b"" if body else data) for last in last_bodies)
    return count / seconds


def speed(options: argparse.Namespace) -> None:
    """PUT and GET. The servers take turns, and each figure is a median."""
    for kind in options.filesystems or ["xfs"]:
        for load, (size, count, connections) in LOADS.items():
            if options.loads and load not in options.loads:
                continue
            data = os.urandom(size)
            rates: dict[str, dict[str, list[float]]] = {"PUT": {}, "GET": {}}
            with disk(kind) as point:
                for name in list(SERVERS) * options.runs:
                    with serving(name, point) as s3:
                        for method, by_server in rates.items():
                            run("sync", "--file-system", point)
                            if method == "GET":
                                drive(s3, method, data, count, connections)  # Fills the cache.
                            rate = drive(s3, method, data, count, connections)
                            by_server.setdefault(name, []).append(rate)
            scale, unit = (size / MIB, "MiB/s") if size > MIB else (1.0, "/s")
            for method, by_server in rates.items():
                medians = {name: statistics.median(all) * scale for name, all in by_server.items()}
                cells = {name: f"{rate:.0f} {unit}" for name, rate in medians.items()}
                for label, name in ("ratio", "offcopy-no-fsync"), ("durable-ratio", "offcopy"):
                    cells[label] = f"{medians[name] / medians['versitygw']:.2f}"
                show(f"{kind} {method} {load}", cells)


def memory(_: argparse.Namespace) -> None:
    """The peak of resident memory under 64 uploads at once."""
    data, cells = os.urandom(16 * MIB), {}
    with disk("xfs") as point:
        for name in "offcopy", "versitygw":
            with serving(name, point) as s3, ThreadPoolExecutor(64) as pool:
                list(pool.map(lambda number: s3("PUT", f"/lab/{number}", data).ok(), range(64)))
                cells[name] = f"{s3.peak_memory() / MIB:.0f} MiB"
    show("64 uploads", cells)


def listing(options: argparse.Namespace) -> None:
    """A page of 1,000 keys from the middle of 100,000, in 100 directories and in one."""
    for shape, separator in ("nested", "/"), ("flat", "-"):
        keys, cells = [f"{n // 1000:02}{separator}{n % 1000:03}" for n in range(100_000)], {}
        with disk("xfs") as point:
            for key in keys:
                (point / "lab" / key).parent.mkdir(parents=True, exist_ok=True)
                (point / "lab" / key).touch()
            for name in "offcopy", "versitygw":
                with SERVERS[name](point) as s3:
                    times = []
                    for at in range(50_000, 50_000 + 1000 * options.runs, 1000):
                        start = time.perf_counter()
                        page = s3("GET", f"/lab?list-type=2&start-after={keys[at - 1]}")
                        times.append(time.perf_counter() - start)
                        assert page.all("Key") == keys[at : at + 1000]
                cells[name] = f"{statistics.median(times) * 1000:.0f} ms"
        show(f"page of {shape} keys", cells)


def paging(_: argparse.Namespace) -> None:
    """All pages of one directory, while another program adds a file to it after each."""
    for count in 50_000, 200_000:
        with disk("xfs") as point, serving("offcopy", point) as s3:
            for number in range(count):
                (s3.root / f"lab/{number:06}").touch()
            start, seen, tokens = time.perf_counter(), 0, [""]
            while tokens:
                page = s3("GET", f"/lab?list-type=2&continuation-token={tokens[0]}").ok()
                seen, tokens = seen + len(page.all("Key")), page.all("NextContinuationToken")
                (s3.root / f"lab/-{seen}").touch()
            assert seen == count
            show(f"{count} keys", {"offcopy": f"{time.perf_counter() - start:.2f} s"})


def many_parts(_: argparse.Namespace) -> None:
    """10,000 parts on ext4. They are copied from a sparse object, or they would take 49 GiB."""
    size, numbers = 5 * MIB, range(1, 10_001)
    with disk("ext4") as point, serving("offcopy", point) as s3, ThreadPoolExecutor(2) as pool:
        (s3.root / "lab/source").write_bytes(b"start")
        os.truncate(s3.root / "lab/source", size)
        upload = s3.begin("/lab/a")
        etags = list(pool.map(lambda n: s3.copy_part(upload, n, "lab/source", 0, size), numbers))
        start = time.perf_counter()
        s3.complete(upload, dict(zip(numbers, etags, strict=True))).ok()
        seconds = time.perf_counter() - start
        last = s3("GET", "/lab/a?partNumber=10000").ok()
        assert last.headers["content-range"].endswith(f"/{size * 10_000}")
        assert hashlib.md5(last.body).hexdigest() in etags[-1] and last.body.startswith(b"start")
    show("10,000 parts", {"offcopy": f"{seconds:.3f} s to complete"})


def remote(_: argparse.Namespace) -> None:
    """Uploads to NFS 4.2 and CephFS in the guest, with the bytes that the gateway copies again."""
    with (
        tempfile.TemporaryDirectory() as work,
        network.ceph_cluster(Path(work) / "ceph") as cluster,
        network.guest(cluster, nfs=True) as guest,
    ):
        lab = Path(__file__).resolve().parent.parent
        for mount in "/mnt/nfs", "/mnt/ceph":
            script = f"from benchmarks.s3 import copies_on; copies_on('{mount}')"
            print(guest.run(f'cd {lab}; python3 -B -c "{script}"'), end="", flush=True)


def copies_on(mount: str) -> None:
    data = os.urandom(MIB + 1) * 12
    with serving("offcopy", Path(mount)) as s3:

        def copied() -> dict[str, float]:
            steps = "shared", "offloaded", "streamed"
            return {step: s3.metric(f'copied_bytes_total{{step="{step}"}}') for step in steps}

        for pattern in "unaligned", "gaps", "part-copy":
            before = copied()
            multipart.upload(s3, pattern, data, lambda: 0)
            ratios = {step: (now - before[step]) / len(data) for step, now in copied().items()}
            show(f"{mount} {pattern}", {step: f"{ratio:.2f}" for step, ratio in ratios.items()})


def cat(options: argparse.Namespace) -> None:
    """Joining five parts of 1 GiB: the seconds, and the space that it takes."""
    commands = {"offcopy": "offcopy cat part? -o out", "cat": "cat part? > out"}
    for kind in options.filesystems or ["xfs"]:
        with disk(kind, "12G") as point:
            for number in range(5):
                (point / f"part{number}").write_bytes(os.urandom(MIB) * 1024)
            before, cells = used_bytes(point), {}
            for name, command in commands.items():
                times = []
                for _ in range(options.runs):
                    (point / "out").unlink(missing_ok=True)
                    run("sync", "--file-system", point)
                    start = time.perf_counter()
                    subprocess.run(command, shell=True, cwd=point, check=True)
                    times.append(time.perf_counter() - start)
                grown = (used_bytes(point) - before) / 1024
                subprocess.run("cat part? | cmp - out", shell=True, cwd=point, check=True)
                cells[name] = f"{statistics.median(times):.3f} s, {grown:.0f} KiB"
        show(f"{kind} cat", cells)


def main() -> None:
    functions = [writes, complete, speed, memory, listing, paging, many_parts, remote, cat]
    cases = {function.__name__.replace("_", "-"): function for function in functions}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:11} {case.__doc__}" for name, case in cases.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--filesystems", type=lambda names: names.split(","))
    parser.add_argument("--loads", type=lambda names: names.split(","), help=",".join(LOADS))
    parser.add_argument("--size", type=int, default=200, metavar="MIB", help="for `writes`")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for unknown in set(options.cases) - set(cases):
        parser.error(f"there is no case '{unknown}'")
    for name in options.cases or cases:
        cases[name](options)


if __name__ == "__main__":
    main()
