"""Syncs over ssh, beside rsync and syq. Both hosts share this machine's cores, and a tmpfs."""

import contextlib
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from labkit import trees
from labkit.hosts import Hosts, inside, two_hosts
from labkit.storage import delayed, filesystem, run
from labkit.study import Seconds, checked, parse_arguments, show_with, take_turns

TOOLS = {
    "offcopy": "offcopy sync",
    "rsync": "rsync -a",
    "rsync-zstd": "rsync -az --zc=zstd --zl=1",
    "syq": "syq rsync -aq",
}


def edit(copy: Path) -> None:
    """The old version differs in 100 scattered pages, and lacks 1,000 bytes in the middle."""
    data, rng = bytearray((copy / "big.bin").read_bytes()), random.Random(2)
    for page in rng.sample(range(len(data) // 8192), 100):
        data[page * 8192 : (page + 1) * 8192] = rng.randbytes(8192)
    del data[len(data) // 2 : len(data) // 2 + 1000]
    (copy / "big.bin").write_bytes(data)


class Case(NamedTuple):
    build: Callable[[Path, random.Random], None]
    rtt_ms: float
    pulls: bool = False
    mbit: int = 0
    far_storage_is_slow: bool = False
    # If set, the destination starts as a copy of the source that this has changed.
    before: Callable[[Path], None] | None = None


CASES = {
    "ssh-lan-tree": Case(trees.large_source_tree, 0.2),
    "ssh-lan-big": Case(trees.random_file, 0.2),
    "ssh-wan-tree": Case(trees.large_source_tree, 80),
    "ssh-wan-big": Case(trees.random_file, 80),
    "ssh-wan-pull": Case(trees.large_source_tree, 80, pulls=True),
    "ssh-wan-idle": Case(trees.large_source_tree, 80, before=lambda _: None),
    "ssh-wan-edit": Case(trees.random_file, 80, mbit=100, before=edit),
    "ssh-to-nas": Case(trees.source_tree, 10, far_storage_is_slow=True),
    "ssh-from-nas": Case(trees.source_tree, 10, pulls=True, far_storage_is_slow=True),
}


def sync(hosts: Hosts, tool: str, *ends: object) -> int:
    """The whole command runs on the near host, since syq also tries ports of its own."""
    command = inside(hosts.near, *TOOLS[tool].split(), *ends)
    return subprocess.run(command, env=hosts.environment | {"DO_NOT_TRACK": "1"}).returncode


def time_once(hosts: Hosts, store: Path, case: Case, tool: str) -> tuple[Seconds, Seconds]:
    """The seconds of one run or why it does not count, and the MiB that crossed the link."""
    source, copy = store / "source", store / "copy"
    if case.before:
        run("cp", "-a", source, copy)
        case.before(copy)
    with contextlib.ExitStack() as stack:
        far = store
        if case.far_storage_is_slow:
            far = stack.enter_context(delayed(hosts.folder / "nas", store))
        ends = [f"far:{far}/source/", copy] if case.pulls else [f"{source}/", f"far:{far}/copy"]
        sent, start = hosts.traffic(), time.perf_counter()
        status = sync(hosts, tool, *ends)
        seconds, mebibytes = time.perf_counter() - start, (hosts.traffic() - sent) / (1 << 20)
    return checked(seconds, status, source, copy), mebibytes


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for name in arguments.cases:
        case = CASES[name]
        with contextlib.ExitStack() as stack:
            work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            store = stack.enter_context(filesystem(work / "store", "tmpfs"))
            hosts = stack.enter_context(two_hosts(work, case.rtt_ms, case.mbit))
            case.build(store / "source", random.Random(1))
            if "syq" in arguments.tools:
                # It installs itself on the far host, which is not to be timed.
                (store / "empty").mkdir()
                sync(hosts, "syq", f"{store}/empty/", f"far:{store}/warm")
            figures = take_turns(arguments, time_once, hosts, store, case)
        show_with(name, figures, "MiB sent", arguments.json)


if __name__ == "__main__":
    main()
