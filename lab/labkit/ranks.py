"""offcopy-mpi on one machine, with each rank a client of its own.

Each rank gets a mount namespace in which one common path shows its own mount, so ranks differ in
their caches and device numbers as hosts do. They talk through shared memory.
"""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit.storage import delayed

MPIRUN = [
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "plm", "isolated", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"),
    *("--mca", "oob_tcp_if_include", "lo", "--mca", "osc", "sm"),
    # Without this, mpirun adds a page of its own to any failure.
    "--quiet",
]

# Takes the common path, the rank's mount and the command.
ENTER = 'mount --bind "$1" "$0" && cd "$0" && shift && exec "$@"'


@dataclass(frozen=True)
class Hosts:
    """A rank for each mount. All see theirs at `point`, which is their working directory."""

    point: Path
    mounts: Sequence[Path]

    def first(self, count: int) -> "Hosts":
        return Hosts(self.point, self.mounts[:count])

    def command(self, *arguments: object) -> list[str]:
        self.point.mkdir(exist_ok=True)
        words: list[object] = [*MPIRUN]
        for mount in self.mounts:
            words += ["-n", 1, "unshare", "--mount", "sh", "-c", ENTER, self.point, mount]
            words += [os.environ["OFFCOPY_MPI"], *arguments, ":"]
        return [str(word) for word in words[:-1]]

    def attempt(self, *arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = self.command(*arguments)
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="replace", timeout=600
        )

    def report(self, *arguments: object, stdin: str = "") -> Any:
        """The `--json` of a command that must succeed."""
        done = self.attempt(*arguments, "--json", stdin=stdin)
        if done.returncode or done.stderr:
            raise RuntimeError(f"status {done.returncode}: {done.stderr}")
        return json.loads(done.stdout)


@contextlib.contextmanager
def delayed_hosts(work: Path, backing: Path, count: int, rtt_us: int = 2000) -> Iterator[Hosts]:
    """Clients of `backing` that each trust their cache for a minute."""
    with contextlib.ExitStack() as stack:
        views = (delayed(work / f"client{rank}", backing, rtt_us) for rank in range(count))
        yield Hosts(work / "shared", [stack.enter_context(view) for view in views])
