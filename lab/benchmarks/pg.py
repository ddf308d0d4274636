"""Branches and clones of a pgbench database, beside PostgreSQL's own ways of copying it.

A case is VERSION-FILESYSTEM-SCALE, and takes 32 MB of disk for each unit of scale. PG_WORK names a
directory to use in place of a new filesystem; the clusters stay there for the next run.
"""

import contextlib
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from labkit.postgres import BALANCED, OWNER, Build, Server, output, owned_directory, spawn
from labkit.storage import filesystem, run, used_bytes
from labkit.study import parse_arguments

BUILDS = {"15": Build("15"), "18": Build("18-debian")}
CASES = ["15-xfs-100", "15-ext4-100", "18-xfs-1", "18-xfs-50", "18-xfs-300", "18-xfs-500"]


@dataclass
class Trial:
    """One run of one tool."""

    server: Server
    scale: int
    copy: Path
    seconds: float = 0
    added_bytes: int = 0

    @contextlib.contextmanager
    def measured(self) -> Iterator[None]:
        before = settled_bytes(self.server.data)
        start = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - start
        self.added_bytes = used_bytes(self.server.data) - before

    def check(self, uri: str) -> None:
        last = f"UPDATE pgbench_accounts SET filler = '' WHERE aid = {self.scale * 100_000}"
        if self.server.build.sql(uri, last + " RETURNING 'found'") != "found":
            raise RuntimeError("the copy lacks its last row")


def settled_bytes(directory: Path) -> int:
    """XFS frees the blocks of removed files in the background."""
    before, now = -1, used_bytes(directory)
    while before != now:
        time.sleep(0.2)
        before, now = now, used_bytes(directory)
    return now


def take_branch(trial: Trial) -> str:
    return output("offcopy", "pg", "branch", trial.server.data, trial.copy, "-d", "shop")


def branch(trial: Trial) -> None:
    """Until the branch has committed a write."""
    with trial.measured():
        trial.check(take_branch(trial))
    output("offcopy", "pg", "drop", trial.copy)


def branch_stopped(trial: Trial) -> None:
    trial.server.stop()
    branch(trial)
    trial.server.start()


def run_stopped(trial: Trial) -> None:
    """All of `pg run -- true`, from a stopped base."""
    output("offcopy", "pg", "branch", trial.server.data, trial.copy, "-d", "shop", "--no-start")
    with trial.measured():
        output("offcopy", "pg", "run", trial.copy, "--", "true")
    output("offcopy", "pg", "drop", trial.copy)


def start_and_stop(trial: Trial) -> None:
    """A server that is already there, by pg_ctl, which looks at it ten times a second."""
    server = trial.server
    server.stop()
    address = f"--listen_addresses= --port={server.port} -k{server.run}"
    pg_ctl = [server.build / "pg_ctl", "-D", server.data, "-l", server.run / "log"]
    with trial.measured():
        output(*pg_ctl, "-o", address, "start", user=OWNER)
        output(*pg_ctl, "stop", user=OWNER)
    server.start()


def start_and_stop_directly(trial: Trial) -> None:
    """The same without pg_ctl's pauses."""
    trial.server.stop()
    with trial.measured():
        trial.server.start().stop()
    trial.server.start()


def branch_loaded(trial: Trial) -> None:
    """After five seconds of four writing clients, whose own writes would drown the space."""
    server = trial.server
    load = spawn(server.build / "pgbench", "-n", "--client=4", "--time=3600", server.uri("shop"))
    try:
        time.sleep(5)
        start = time.perf_counter()
        trial.check(uri := take_branch(trial))
        trial.seconds = time.perf_counter() - start
        if load.poll() is not None or server.build.sql(uri, BALANCED) != "t":
            raise RuntimeError("the load has ended, or the branch is out of balance")
    finally:
        load.kill()
        load.communicate()
    output("offcopy", "pg", "drop", trial.copy)


def base_backup(trial: Trial) -> None:
    """Only the copy, which is not started."""
    server, data = trial.server, owned_directory(trial.copy)
    command = [server.build / "pg_basebackup", "--checkpoint=fast", "-d", server.uri(), "-D", data]
    with trial.measured():
        output(*command, user=OWNER)
    shutil.rmtree(data)


def database_copy(strategy: str | None, *settings: str) -> Callable[[Trial], None]:
    def copy(trial: Trial) -> None:
        server = trial.server
        with trial.measured():
            if strategy:
                server.sql(*settings, f"CREATE DATABASE copy TEMPLATE shop STRATEGY {strategy}")
            else:
                output("offcopy", "pg", "clone", "shop", "copy", "-d", server.uri())
        trial.check(server.uri("copy"))
        server.sql("DROP DATABASE copy")

    return copy


# The load comes last, because it leaves the source in many more extents.
TOOLS = {
    "branch": branch,
    "branch-stopped": branch_stopped,
    "run": run_stopped,
    "pg_ctl": start_and_stop,
    "postgres": start_and_stop_directly,
    "pg_basebackup": base_backup,
    "clone": database_copy(None),
    "SQL-clone": database_copy("FILE_COPY", "SET file_copy_method = clone"),
    "FILE_COPY": database_copy("FILE_COPY"),
    "WAL_LOG": database_copy("WAL_LOG"),
    "branch-loaded": branch_loaded,
}


@contextlib.contextmanager
def filled_server(case: str) -> Iterator[Server]:
    version, kind, scale = case.split("-")
    with contextlib.ExitStack() as stack:
        if "PG_WORK" in os.environ:
            work = Path(os.environ["PG_WORK"])
        else:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            scratch.chmod(0o755)
            size = f"{int(scale) * 32 + 6000}M"
            work = stack.enter_context(filesystem(scratch / kind, kind, size))
        server = Server(BUILDS[version], work / case / "source", work / case)
        is_new = not server.run.exists()
        if is_new:
            owned_directory(server.run)
            server.build.initdb(server.data)
        stack.callback(server.stop)
        server.start()
        if is_new:
            server.sql("CREATE DATABASE shop")
            server.fill(int(scale), "shop")
        yield server


def measure(case: str, tools: list[str], runs: int) -> dict[str, list[Trial]]:
    tools = [tool for tool in tools if tool != "SQL-clone" or case.startswith("18")]
    trials: dict[str, list[Trial]] = {tool: [] for tool in tools}
    # The tools take turns, so drift hits them alike.
    turns = sorted(tools * runs, key=lambda tool: tool == "branch-loaded")
    with filled_server(case) as server:
        for tool in turns:
            server.sql("CHECKPOINT")
            run("sync", "--file-system", server.data)
            trials[tool].append(Trial(server, int(case.split("-")[2]), server.run / "copy"))
            TOOLS[tool](trials[tool][-1])
    return {tool: done for tool, done in trials.items() if done}


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for case in arguments.cases:
        for tool, trials in measure(case, arguments.tools, arguments.runs).items():
            times = sorted(round(trial.seconds, 3) for trial in trials)
            added = statistics.median(trial.added_bytes for trial in trials)
            if arguments.json:
                print(json.dumps({"case": case, "tool": tool, "seconds": times, "bytes": added}))
                continue
            space = "" if tool == "branch-loaded" else f"{added / 2**20:6.0f} MiB"
            spread = f"({times[0]:.3f} to {times[-1]:.3f})"
            print(f"{case:12} {tool:15} {statistics.median(times):7.3f} s {spread:19} {space}")


if __name__ == "__main__":
    main()
