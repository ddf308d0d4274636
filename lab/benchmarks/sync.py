"""A migration's steps: offcopy with no flags, beside its peers with several worker counts."""

import os
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

from labkit import trees
from labkit.storage import run
from labkit.study import Case, parse_arguments, show, study

RCLONE = (
    "rclone sync --config /dev/null --create-empty-src-dirs --transfers {0} --checkers {0}"
    " {{src}} {{dst}}"
)
# fpsync starts one rsync for each batch of files, so the batches must be small enough to go round.
FPSYNC = "fpsync -t QUEUE -n {0} -f {1} {{src}}/ {{dst}}/"

SYNC = {
    "offcopy": "offcopy sync {src} {dst}",
    "rsync": "rsync -a {src}/ {dst}",
    **{f"rclone-{workers}": RCLONE.format(workers) for workers in (4, 16, 64, 256)},
    **{
        f"fpsync-{n}": FPSYNC.format(n, f) for n, f in [(2, 20000), (16, 250), (32, 125), (100, 40)]
    },
}
COMPARE = {"offcopy": "offcopy cmp {src} {dst}", "diff": "diff -r {src} {dst}"}


def copied(source: Path, target: Path) -> None:
    run("cp", "-a", "--reflink=never", source, target)


def one_in_a_hundred_stale(source: Path, target: Path) -> None:
    copied(source, target)
    files = sorted(target.rglob("*.bin"))
    for path in random.Random(1).sample(files, len(files) // 100):
        path.write_bytes(bytes(path.stat().st_size))
        os.utime(path, (0, 0))


def checkout(root: Path, rng: random.Random) -> None:
    trees.source_tree(root, rng, folders=1000)


PLACES = {
    "upload": (trees.dataset, "tmpfs", "nas"),
    "download": (trees.dataset, "nas", "tmpfs"),
    "ext4": (checkout, "ext4", "ext4"),
    "xfs": (checkout, "xfs", "xfs"),
}
STEPS: dict[str, Callable[[Path, Path], None] | None] = {
    "first": None,
    "idle": copied,
    "changed": one_in_a_hundred_stale,
    "cmp": copied,
}
CASES = {
    f"{place}-{step}": Case(*PLACES[place], before)
    for place in PLACES
    for step, before in STEPS.items()
} | {
    "big-first": Case(trees.big_file, "ext4", "ext4"),
    "big-cmp": Case(trees.big_file, "ext4", "ext4", copied),
}


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, SYNC | COMPARE)
    for name in arguments.cases:
        lines = COMPARE if name.endswith("cmp") else SYNC
        with tempfile.TemporaryDirectory() as queue:
            tools = [tool for tool in arguments.tools if tool in lines]
            commands = {tool: lines[tool].replace("QUEUE", queue) for tool in tools}
            show(name, study(CASES[name], commands, arguments.runs), arguments.json)


if __name__ == "__main__":
    main()
