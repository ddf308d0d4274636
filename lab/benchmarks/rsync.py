"""The same command line, given to `offcopy rsync` and to rsync. `sync` is `offcopy sync`."""

from pathlib import Path

from benchmarks.sync import checkout, copied, one_in_a_hundred_stale
from labkit import trees
from labkit.study import Case, parse_arguments, show, study

TOOLS = {"offcopy": "offcopy rsync -a", "rsync": "rsync -a", "sync": "offcopy sync"}


def earlier_snapshot(source: Path, target: Path) -> None:
    if not target.with_name("earlier").exists():
        one_in_a_hundred_stale(source, target.with_name("earlier"))


STEPS = {
    "first": (None, ""),
    "idle": (copied, "--delete"),
    "changed": (one_in_a_hundred_stale, "--delete"),
    "checksum": (copied, "-c"),
    "backup": (one_in_a_hundred_stale, "--backup-dir=../kept"),
    "snapshot": (earlier_snapshot, "--link-dest=../earlier"),
    "filtered": (None, "-F --exclude=*.o"),
}
CASES = (
    {
        f"nas-{step}": (Case(trees.dataset, "tmpfs", "nas", STEPS[step][0]), STEPS[step][1])
        for step in ("first", "idle", "snapshot")
    }
    | {f"ext4-{step}": (Case(checkout, "ext4", "ext4", it[0]), it[1]) for step, it in STEPS.items()}
    | {"big-first": (Case(trees.big_file, "ext4", "ext4"), "")}
)


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for name in arguments.cases:
        case, flags = CASES[name]
        commands = {tool: f"{TOOLS[tool]} {flags} {{src}}/ {{dst}}" for tool in arguments.tools}
        show(name, study(case, commands, arguments.runs), arguments.json)


if __name__ == "__main__":
    main()
