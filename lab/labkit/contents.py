"""Small trees as dictionaries from a path to a text, and what commands say about them."""

import json
import os
import subprocess
from pathlib import Path

from labkit.commands import offcopy

# In a text's place: a directory, or before a symbolic link's target.
DIRECTORY, LINK = "/", "-> "
# No test nests this deep, so a tree that does was copied into itself.
DEEPEST = 16
Tree = dict[str, str]


def make(root: Path, tree: Tree, time_ns: int = 1_000_000_000 * 10**9) -> Path:
    """All files get the same time, so that only their contents tell them apart."""
    root.mkdir(parents=True, exist_ok=True)
    for name, text in tree.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text == DIRECTORY:
            path.mkdir(exist_ok=True)
        elif text.startswith(LINK):
            path.symlink_to(text.removeprefix(LINK))
        else:
            path.write_text(text)
            os.utime(path, ns=(time_ns, time_ns))
    return root


def read_one(path: Path) -> str | None:
    try:
        if path.is_symlink():
            return LINK + os.readlink(path)
        return DIRECTORY if path.is_dir() else path.read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None


def read(root: Path, depth: int = 0) -> Tree:
    """Every entry below `root`, hidden ones and directories included."""
    if depth > DEEPEST:
        raise RecursionError(f"{root} is a copy of a copy")
    tree = {}
    for path in root.iterdir():
        # libfuse keeps a removed file under such a name until the kernel has reported its close.
        if path.name.startswith(".fuse_hidden") or (text := read_one(path)) is None:
            continue
        tree[path.name] = text
        if text == DIRECTORY:
            tree |= {f"{path.name}/{name}": text for name, text in read(path, depth + 1).items()}
    return tree


def files(root: Path) -> Tree:
    """As `read`, without the directories."""
    return {name: text for name, text in read(root).items() if text != DIRECTORY}


def notices(done: subprocess.CompletedProcess[str]) -> list[str]:
    """The lines on stderr of a command that must succeed, and may give nothing but notices."""
    lines = done.stderr.splitlines()
    if done.returncode or not all("notice:" in line for line in lines):
        raise AssertionError(f"status {done.returncode} of {done.args[1:]}: {done.stderr}")
    return lines


def succeed(*arguments: object) -> list[str]:
    return notices(offcopy(*arguments))


def changes(*arguments: object) -> dict[str, int]:
    """What a sync that must succeed has changed."""
    done = offcopy("sync", "--json", *arguments)
    notices(done)
    report = json.loads(done.stdout)
    kinds = ("created", "replaced", "mended", "deleted")
    return {kind: report[kind] for kind in kinds if report[kind]}
