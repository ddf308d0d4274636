"""Times tools side by side on the same trees, and checks every result."""

import argparse
import contextlib
import json
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from labkit.storage import delayed, filesystem, run

Seconds = float | str  # Or why the run does not count.


@dataclass(frozen=True)
class Case:
    """`nas` is a tmpfs behind the delayed filesystem, which is mounted afresh for each run."""

    tree: Callable[[Path, random.Random], None]
    source: str
    # None: the source is to be removed.
    target: str | None
    # Sets the scene from the source and the target, before the clock starts.
    before: Callable[[Path, Path], None] | None = None
    # Whether the kernel's caches are emptied before each run.
    cold: bool = False


def checked(seconds: float, status: int, source: Path, copy: Path) -> Seconds:
    """The time of a run that succeeded and made an equal copy. The copy is then removed."""
    differs = subprocess.run(["diff", "-rq", source, copy], capture_output=True).returncode
    shutil.rmtree(copy, ignore_errors=True)
    return "failed" if status else "wrong" if differs else seconds


def time_once(
    work: Path, command: str, original: Path, stores: dict[str, Path], case: Case
) -> Seconds:
    source = stores[case.source] / "source"
    target = stores[case.target] / "copy" if case.target else None
    if not source.exists():
        run("cp", "-r", original, source)
    if case.before and target:
        case.before(source, target)
    run("sync")
    if case.cold:
        Path("/proc/sys/vm/drop_caches").write_text("3")
    with contextlib.ExitStack() as stack:
        seen = dict(stores)
        if "nas" in stores:
            seen["nas"] = stack.enter_context(delayed(work / "nas", stores["nas"]))
        destination = case.target and seen[case.target] / "copy"
        words = command.format(src=seen[case.source] / "source", dst=destination).split()
        start = time.perf_counter()
        done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
    if target:
        return checked(seconds, done.returncode, original, target)
    is_left = source.exists()
    shutil.rmtree(source, ignore_errors=True)
    return "failed" if done.returncode else "wrong" if is_left else seconds


def study(case: Case, commands: dict[str, str], runs: int) -> dict[str, Seconds]:
    """The median time of each command. The commands take turns, so drift hits them alike."""
    results: dict[str, list[Seconds]] = {tool: [] for tool in commands}
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stores = {
            kind: stack.enter_context(
                filesystem(work / f"{kind}-store", "tmpfs" if kind == "nas" else kind)
            )
            for kind in {"tmpfs", case.source, case.target or "tmpfs"}
        }
        original = stores["tmpfs"] / "original"
        case.tree(original, random.Random(1))
        for _ in range(runs):
            for tool, times in results.items():
                times.append(time_once(work, commands[tool], original, stores, case))
    return {tool: median(times) for tool, times in results.items()}


def median(times: list[Seconds]) -> Seconds:
    problem = next((seconds for seconds in times if isinstance(seconds, str)), None)
    return problem or round(statistics.median(map(float, times)), 3)


def parse_arguments(
    about: str | None, cases: Iterable[str], tools: Iterable[str]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(cases))
    # syq has no package, and takes long to build. With it on PATH, --tools can ask for it.
    usual = [tool for tool in tools if tool != "syq"]
    parser.add_argument(
        "--tools", default=usual, type=lambda names: names.split(","), help=",".join(tools)
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    arguments.cases = arguments.cases or list(cases)
    for unknown in {*arguments.cases, *arguments.tools} - {*cases, *tools}:
        parser.error(f"there is no case or tool '{unknown}'")
    return arguments


def show(case: str, medians: dict[str, Seconds], as_json: bool) -> None:
    """Prints a row, with the fastest peer's time over offcopy's."""
    if as_json:
        print(json.dumps({"case": case, "seconds": medians}), flush=True)
        return
    timed = {tool: seconds for tool, seconds in medians.items() if not isinstance(seconds, str)}
    own = timed.pop("offcopy", None)
    ratio = f"  ratio {min(timed.values()) / own:.2f}" if own and timed else ""
    cells = "  ".join(f"{tool} {seconds}" for tool, seconds in medians.items())
    print(f"{case:15} {cells}{ratio}", flush=True)


Medians = dict[str, Seconds]


def take_turns(
    arguments: argparse.Namespace, once: Callable[..., tuple[Seconds, Seconds]], *scene: object
) -> tuple[Medians, Medians]:
    """The medians of two figures, which `once` gives for the scene and a tool."""
    rounds = [{tool: once(*scene, tool) for tool in arguments.tools} for _ in range(arguments.runs)]
    first, second = (
        {tool: median([it[tool][at] for it in rounds]) for tool in arguments.tools} for at in (0, 1)
    )
    return first, second


def show_with(case: str, figures: tuple[Medians, Medians], second: str, as_json: bool) -> None:
    """Prints a row of times, and one of the figures that `second` names."""
    show(case, figures[0], as_json)
    if not as_json:
        print(f"{'':15} {second}:", "  ".join(f"{tool} {it}" for tool, it in figures[1].items()))
