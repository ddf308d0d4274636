"""Faults at every step of a program that has no seam for them, through strace."""

import collections
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

MISHAPS = ["signal=KILL", "error=EIO"]


def counting(calls: str, log: Path) -> list[str]:
    """Goes before a command, and notes these calls of its threads in `log`.

    Programs that it starts are left alone.
    """
    return ["strace", "-qq", "-f", "-bexecve", f"-o{log}", f"-etrace={calls}", "-esignal=none"]


def steps_in(log: Path) -> list[tuple[str, int]]:
    """Each call that was made, with how often its thread had made it by then."""
    made: collections.Counter[tuple[str, str]] = collections.Counter()
    steps: dict[tuple[str, int], None] = {}
    for thread, call in re.findall(r"^(\d* *)(\w+)\(", log.read_text(), re.MULTILINE):
        made[thread, call] += 1
        steps[call, made[thread, call]] = None
    return list(steps)


def striking(step: tuple[str, int], mishap: str, log: Path) -> list[str]:
    """Goes before a command, and lets one of `MISHAPS` befall it at a step."""
    return [*counting(step[0], log), f"-einject={step[0]}:{mishap}:when={step[1]}"]


def attach(tracer: Sequence[str], pid: int) -> subprocess.Popen[bytes]:
    """Applies one of those to all the threads of a process that is running."""
    words = [word for word in tracer if word != "-qq"]
    strace = subprocess.Popen([*words, f"-p{pid}"], stderr=subprocess.PIPE)
    if not strace.stderr or b"attached" not in strace.stderr.readline():
        raise RuntimeError("strace did not attach")
    return strace
