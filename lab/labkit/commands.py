"""Running offcopy, and judging what it has done."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from labkit.storage import run


def offcopy(
    *arguments: object, limit: float = 600, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Raises TimeoutExpired after `limit` seconds."""
    words = [os.environ["OFFCOPY"], *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=limit, **options)


def report(command: str, *arguments: object) -> Any:
    """The `--json` of a command that must succeed."""
    done = offcopy(command, "--json", *arguments)
    if done.returncode or done.stderr:
        raise RuntimeError(f"status {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)


def differences(source: Path, copy: Path) -> list[str]:
    """What rsync would still change, by contents, attributes and hard links."""
    flags = ["-naHAXci", "--delete", "--modify-window=-1"]
    # XFS shows each access control list a second time, as an attribute of its own.
    flags += ["--filter=-x trusted.SGI_*", "--filter=-x system.*"]
    return run("rsync", *flags, f"{source}/", f"{copy}/").splitlines()
