"""Costs that should stay small under load. Each is printed beside its limit; one over it fails."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from labkit.storage import filesystem, run
from labkit.trees import chain

# What was measured, its cost or None if the command failed, and the limit.
Finding = tuple[str, float | None, float]


def milliseconds(*command: object) -> float | None:
    start = time.perf_counter()
    done = subprocess.run(["timeout", "60", *map(str, command)], stdout=subprocess.DEVNULL)
    return None if done.returncode else 1000 * (time.perf_counter() - start)


def projects(root: Path, count: int) -> Path:
    for number in range(count):
        (data := root / f"project{number}/data").mkdir(parents=True)
        for file in range(100):
            (data / f"measurement-{file:04}.csv").write_text("1")
    return root


def threads(here: Path, _other: Path) -> Iterator[Finding]:
    """Other programs keep every processor busy, so more workers only take their share."""
    source, processors, most = projects(here / "many", 2000), len(os.sched_getaffinity(0)), 0
    with contextlib.ExitStack() as stack:
        for _ in range(2 * processors):
            loop = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(loop.kill)
        job = subprocess.Popen(["offcopy", "cp", "-r", source, here / "copy"])
        while job.poll() is None:
            most = max(most, len(os.listdir(f"/proc/{job.pid}/task")))
            time.sleep(0.05)
    yield "threads on busy processors", None if job.returncode else most, 4 * processors + 4


def rules(here: Path, _other: Path) -> Iterator[Finding]:
    """The limit is rsync's time."""
    source, listed = projects(here / "some", 100), here / "rules"
    listed.write_text("".join(f"/project{number}/scratch/*\n" for number in range(1, 501)))
    own = milliseconds("offcopy", "sync", "--exclude-from", listed, source, here / "ours")
    start = time.perf_counter()
    run("rsync", "-a", "--exclude-from", listed, f"{source}/", here / "theirs")
    yield "ms under 500 wildcard rules", own, 1000 * (time.perf_counter() - start)


def depth(here: Path, other: Path) -> Iterator[Finding]:
    """The limit is twice what linear growth would give."""
    shallow, deep = chain(here / "shallow", 2000), chain(here / "deep", 20_000)
    for verb in ("sync", "mv"):
        short = milliseconds("offcopy", verb, shallow, other / f"{verb}-shallow")
        long = milliseconds("offcopy", verb, deep, other / f"{verb}-deep")
        yield f"ms to {verb} ten times the depth", long, 20 * (short or 0)


def main() -> None:
    cases = {case.__name__: case for case in (threads, rules, depth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(cases))
    chosen = parser.parse_args().cases or list(cases)
    for unknown in set(chosen) - set(cases):
        parser.error(f"there is no case '{unknown}'")
    held = []
    for name in chosen:
        with (
            tempfile.TemporaryDirectory() as work,
            filesystem(Path(work, "here"), "tmpfs") as here,
            filesystem(Path(work, "other"), "tmpfs") as other,
        ):
            for label, cost, limit in cases[name](here, other):
                held.append(cost is not None and cost <= limit)
                shown = "failed" if cost is None else f"{cost:.0f}"
                print(f"{label}: {shown}, limit {limit:.0f}", flush=True)
    print(f"{sum(held)} of {len(held)} hold")
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
