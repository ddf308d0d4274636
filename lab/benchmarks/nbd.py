"""Image copies over NBD, offcopy with no flags beside nbdcopy and qemu-img at their best.

Most servers here charge for requests by sleeping, so a time shows the client's plan.
"""

import contextlib
import functools
import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from labkit.nbd import GIB, KIB, MIB, TIB, Served, dirty, nbdkit, offcopy_nbd, striped
from labkit.storage import filesystem, run
from labkit.study import Seconds, median, parse_arguments, show

CLIENTS = {
    "offcopy": "offcopy image {src} {dst}",
    "nbdcopy": "nbdcopy --flush {src} {dst}",
    "qemu-img": "qemu-img convert -n -W -m 16 -f raw -O raw {src} {dst}",
}

# The seconds of a command, from a scene of its own.
Trial = Callable[[], Seconds]


@dataclass(frozen=True)
class Row:
    name: str
    trials: dict[str, Trial]
    # What the server's delays add up to under the cheapest plan.
    floor: float | None = None


@dataclass(frozen=True)
class Bench:
    # An ordinary directory, and a tmpfs.
    disk: Path
    memory: Path
    clients: dict[str, str]

    def each(self, trial: Callable[[str], Seconds]) -> dict[str, Trial]:
        return {tool: functools.partial(trial, line) for tool, line in self.clients.items()}


def timed(line: str, source: object, destination: object) -> Seconds:
    words = [word.format(src=source, dst=destination) for word in shlex.split(line)]
    start = time.perf_counter()
    done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL)
    return "failed" if done.returncode else time.perf_counter() - start


def checked(seconds: Seconds, source: Path, copy: Path) -> Seconds:
    """Also removes the copy."""
    with copy.open("r+b") as file:
        file.truncate(min(source.stat().st_size, copy.stat().st_size))
    compare = ["qemu-img", "compare", "-q", "-U", "-f", "raw", "-F", "raw"]
    equal = subprocess.run([*compare, str(source), str(copy)]).returncode == 0
    copy.unlink()
    return seconds if equal or isinstance(seconds, str) else "wrong"


def upload(line: str, source: Path, copy: Path, server: AbstractContextManager[Served]) -> Seconds:
    with server as served:
        seconds = timed(line, source, served.uri)
    return checked(seconds, source, copy)


# name: (the cost of zeroing, nbdkit's fastzeromode, the MiB at the start that are known as zeros)
SERVERS = {
    "fast": ("O(1)", "ignore", 0),
    "fast-refused": ("O(n)", "slow", 0),
    "fast-lies": ("O(n)", "ignore", 0),
    "plain-o1": ("O(1)", "none", 0),
    "plain-on": ("O(n)", "none", 0),
    "no-zero": (None, "none", 0),
    "zeroed-o1": ("O(1)", "none", 100),
    "zeroed-on": ("O(n)", "none", 100),
    "half-zeroed": ("O(n)", "none", 50),
}
SERIAL = "--filter=noparallel serialize=all-requests"
# name: (the requests served at once, the factor on every delay, nbdkit's arguments)
MODES = {
    "serial": (1, 1, SERIAL),
    "parallel": (16, 5, "--filter=limit --filter=multi-conn limit=1 multi-conn-mode=disable"),
    "multi": (64, 5, "--filter=limit limit=4"),
}
WRITE_MS, REQUEST_MS = 20, 5


def charged(bench: Bench, source: Path, server: str, mode: str, line: str) -> Seconds:
    """Copies 100 MiB to a server that charges for each 256 KiB written, and for other requests."""
    (zeroing, fast, empty), (_, scale, limits) = SERVERS[server], MODES[mode]
    write, request = WRITE_MS * scale, REQUEST_MS * scale
    # Without data after its hole, the blocksize filter would cut the export's map short.
    copy = dirty(bench.memory / "copy", 101 * MIB, empty * MIB)
    filters = ["nozero", "blocksize", "delay", "offset"] + ([] if empty else ["noextents"])
    arguments = [*limits.split(), *(f"--filter={name}" for name in filters)]
    arguments += ["range=100M", "maxdata=256K", f"delay-extents={request}ms"]
    arguments += [f"delay-read={write}ms", f"delay-write={write}ms"]
    if zeroing:
        arguments += ["zeromode=plugin", f"fastzeromode={fast}"]
        linear = ["maxlen=256K", f"delay-zero={write}ms"]
        arguments += linear if zeroing == "O(n)" else [f"delay-zero={request}ms"]
    served = nbdkit(bench.disk, "--threads=16", "file", copy, *arguments, log=False)
    return upload(line, source, copy, served)


def floor(server: str, mode: str) -> float:
    (zeroing, _, empty), (slots, scale, _) = SERVERS[server], MODES[mode]
    mebibytes = 50 if zeroing == "O(1)" else 100 - empty // 2
    rounds = -(-mebibytes * 4 // slots)
    return (rounds * WRITE_MS + (mebibytes < 100) * REQUEST_MS) * scale / 1000


def matrix(mode: str, bench: Bench) -> Iterator[Row]:
    source = striped(bench.memory / "source", 100 * MIB, MIB, MIB)
    for server in SERVERS:
        trials = bench.each(functools.partial(charged, bench, source, server, mode))
        yield Row(f"{mode}/{server}", trials, floor(server, mode))


def original(bench: Bench) -> Iterator[Row]:
    """The comparison that FAST_ZERO was proposed with."""
    source = striped(bench.memory / "source", 100 * MIB, MIB, MIB)
    plans = {"straight": "holes", "blind-prezero": "prezero", "offcopy": "auto"}
    for name, server in ("O(1)", "fast"), ("O(n)", "fast-refused"):
        trial = functools.partial(charged, bench, source, server, "serial")
        line = "offcopy image --zero=%s {src} {dst}"
        trials: dict[str, Trial] = {
            label: functools.partial(trial, line % plan) for label, plan in plans.items()
        }
        yield Row(f"original/{name}", trials, floor(server, "serial"))


def crumbs(bench: Bench) -> Iterator[Row]:
    """Extents of 16 KiB, and a serial server that charges 5 ms for a request of any size."""
    source = striped(bench.memory / "source", 16 * MIB, 16 * KIB, 16 * KIB)

    def trial(fast: str, line: str) -> Seconds:
        copy = dirty(bench.memory / "copy", 16 * MIB)
        words = f"{SERIAL} --filter=nozero --filter=delay --filter=noextents zeromode=plugin"
        words += f" fastzeromode={fast} delay-write=5ms delay-zero=5ms"
        served = nbdkit(bench.disk, "file", copy, *words.split(), log=False)
        return upload(line, source, copy, served)

    yield Row("crumbs/fast", bench.each(functools.partial(trial, "ignore")))
    yield Row("crumbs/refused", bench.each(functools.partial(trial, "slow")))


def fragmented(bench: Bench) -> Iterator[Row]:
    """Extents of 16 KiB on tmpfs at two sizes, to a server that does nothing."""
    for size in 200, 2000:
        source = striped(bench.memory / "source", size * MIB, 16 * KIB, 16 * KIB)
        with nbdkit(bench.disk, "null", "2G", log=False) as served:
            trial = functools.partial(timed, source=source, destination=served.uri)
            yield Row(f"fragmented/{size}M", bench.each(trial))


def empty(bench: Bench) -> Iterator[Row]:
    """1 MiB of data in 1 TiB, to a server that reports its zeros and to one that does not."""
    source = striped(bench.memory / "source", TIB, 64 * KIB, 64 * GIB)

    def trial(filters: list[str], line: str) -> Seconds:
        copy = dirty(bench.memory / "copy", TIB, TIB)
        return upload(line, source, copy, nbdkit(bench.disk, *filters, "file", copy, log=False))

    yield Row("empty/mapped", bench.each(functools.partial(trial, [])))
    yield Row("empty/unmapped", bench.each(functools.partial(trial, ["--filter=noextents"])))
    for tool, line in bench.clients.items():
        trial([], f"time --format=%M --output={bench.disk / 'peak'} {line}")
        peak = int((bench.disk / "peak").read_text().split()[-1]) / KIB
        print(json.dumps({"case": "empty/memory", "tool": tool, "MiB": round(peak, 1)}))


def dense_image(bench: Bench) -> Path:
    """4 GiB in the page cache."""
    source = bench.disk / "dense"
    if not source.exists():
        run("sync", striped(source, 4 * GIB, MIB, 0))
    return source


Serve = Callable[[Path], AbstractContextManager[Served]]


def dense_upload(bench: Bench, serve: Serve, line: str) -> Seconds:
    copy = dirty(bench.memory / "copy", 4 * GIB, 4 * GIB)
    return upload(line, dense_image(bench), copy, serve(copy))


def dense_download(bench: Bench, serve: Serve, line: str) -> Seconds:
    source, copy = dense_image(bench), dirty(bench.memory / "copy", 4 * GIB, 4 * GIB)
    with serve(source) as served:
        return checked(timed(line, served.uri, copy), source, copy)


def servers(bench: Bench) -> dict[str, Serve]:
    return {
        "offcopy": functools.partial(offcopy_nbd, bench.disk),
        "nbdkit": functools.partial(nbdkit, bench.disk, "file", log=False),
    }


DIRECTIONS = {"upload": dense_upload, "download": dense_download}


def dense(bench: Bench) -> Iterator[Row]:
    """Each client with nbdkit's file plugin."""
    for name, trial in DIRECTIONS.items():
        trials = bench.each(functools.partial(trial, bench, servers(bench)["nbdkit"]))
        yield Row(f"dense/{name}", trials)


def server(bench: Bench) -> Iterator[Row]:
    """nbdcopy with each server."""
    for name, trial in DIRECTIONS.items():
        trials: dict[str, Trial] = {
            tool: functools.partial(trial, bench, serve, CLIENTS["nbdcopy"])
            for tool, serve in servers(bench).items()
        }
        yield Row(f"server/{name}", trials)


CASES: dict[str, Callable[[Bench], Iterator[Row]]] = {
    **{mode: functools.partial(matrix, mode) for mode in MODES},
    **{case.__name__: case for case in (original, crumbs, fragmented, empty, dense, server)},
}


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, CLIENTS)
    with contextlib.ExitStack() as stack:
        disk = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        memory = stack.enter_context(filesystem(disk / "memory", "tmpfs", "5G"))
        bench = Bench(disk, memory, {tool: CLIENTS[tool] for tool in arguments.tools})
        for case in arguments.cases:
            for row in CASES[case](bench):
                # The tools take turns, so drift hits them alike.
                rounds = [[trial() for trial in row.trials.values()] for _ in range(arguments.runs)]
                times = zip(row.trials, zip(*rounds, strict=True), strict=True)
                medians = {tool: median(list(seconds)) for tool, seconds in times}
                show(
                    row.name + (f" (floor {row.floor})" if row.floor else ""),
                    medians,
                    arguments.json,
                )
            (memory / "source").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
