"""offcopy-mpi with one rank and with four, each a client of its own of the delayed filesystem.

The clock includes starting MPI. `offcopy` is the single-host command on one such client.
"""

import json
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit import trees
from labkit.commands import differences
from labkit.ranks import delayed_hosts
from labkit.storage import filesystem, run
from labkit.study import Seconds, median, parse_arguments

# How many ranks each has; none for the single-host command.
TOOLS = {"offcopy": 0, "1-rank": 1, "4-ranks": 4}


@dataclass(frozen=True)
class Case:
    tree: Callable[[Path, random.Random], None]
    command: str
    # For offcopy-mpi alone.
    options: str = ""


def one_folder(root: Path, rng: random.Random) -> None:
    trees.fill(root, 3000, rng, 4096)


def uneven(root: Path, rng: random.Random) -> None:
    """Half of the files are in many small folders, and half in two at the end of a long way."""
    trees.source_tree(root, rng, folders=150)
    trees.fill(root / "d0/a/b/c/d/e/large", 1200, rng, 8192)
    trees.fill(root / "d0/a/b/c/d/e/large/f/less", 300, rng, 8192)


def linked(root: Path, rng: random.Random) -> None:
    """Every file has a second name in another folder."""
    trees.source_tree(root / "first", rng, folders=50)
    run("cp", "-al", root / "first", root / "second")


def one_file(root: Path, rng: random.Random) -> None:
    root.mkdir()
    trees.numbered_blocks(root / "large", rng, 512)


CASES = {
    "one-folder": Case(one_folder, "cp -r source copy"),
    "uneven": Case(uneven, "cp -r -j4 source copy"),
    "uneven-adaptive": Case(uneven, "cp -r source copy"),
    "hard-links": Case(linked, "cp -a -j4 source copy"),
    "one-file": Case(one_file, "cp -r --reflink=never source copy", "--split=always"),
    "remove-folder": Case(one_folder, "rm -r copy"),
    "empty": Case(lambda root, _: root.mkdir(), "cp -r source copy"),
}


def time_once(work: Path, store: Path, case: Case, ranks: int) -> tuple[Seconds, Any]:
    """The time and the `--json` of one run, on new mounts."""
    source, copy = store / "source", store / "copy"
    words = [*case.command.split(), "--json"]
    if words[0] == "rm":
        run("cp", "-a", source, copy)
    with delayed_hosts(work, store, max(ranks, 1)) as hosts:
        command = hosts.command(*case.options.split(), *words) if ranks else ["offcopy", *words]
        start = time.perf_counter()
        done = subprocess.run(
            command, cwd=hosts.mounts[0], capture_output=True, stdin=subprocess.DEVNULL
        )
        seconds = time.perf_counter() - start
    if words[0] == "rm":
        right = not copy.exists()
    elif "-a" in words:
        right = not differences(source, copy)
    else:
        right = subprocess.run(["diff", "-rq", source, copy], capture_output=True).returncode == 0
    shutil.rmtree(copy, ignore_errors=True)
    if done.returncode:
        return "failed", {}
    return seconds if right else "wrong", json.loads(done.stdout)


def study(case: Case, tools: list[str], runs: int) -> dict[str, Any]:
    times: dict[str, list[Seconds]] = {tool: [] for tool in tools}
    chatter: list[Seconds] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        filesystem(Path(folder, "store"), "tmpfs") as store,
    ):
        case.tree(store / "source", random.Random(1))
        for tool in tools * runs:
            seconds, outcome = time_once(Path(folder), store, case, TOOLS[tool])
            times[tool].append(seconds)
            if len(outcome.get("ranks", [])) > 1:
                messages = sum(rank["messages"] for rank in outcome["ranks"])
                chatter.append(messages / max(outcome["files"], 1))
    row: dict[str, Any] = {tool: median(seconds) for tool, seconds in times.items()}
    if all(isinstance(row.get(tool), float) for tool in ("1-rank", "4-ranks")):
        row["ratio"] = round(row["1-rank"] / row["4-ranks"], 2)
    return row | ({"messages-per-file": median(chatter)} if chatter else {})


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for name in arguments.cases:
        row = study(CASES[name], arguments.tools, arguments.runs)
        cells = "  ".join(f"{key} {value}" for key, value in row.items())
        print(
            json.dumps({"case": name, **row}) if arguments.json else f"{name:15} {cells}",
            flush=True,
        )


if __name__ == "__main__":
    main()
