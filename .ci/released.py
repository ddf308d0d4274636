"""Fails if anything that a release offered is gone: a line of an API, a command or a flag.

tests/snapshots/released.txt has what the releases offered, and only ever grows. `public_api.py` and
`cargo test help` hold today's snapshots to the code. At a release, run this with `--add`.
"""

import re
import sys
from pathlib import Path

SNAPSHOTS = Path(__file__).resolve().parent.parent / "tests/snapshots"
RELEASED = SNAPSHOTS / "released.txt"
FLAGS = re.compile(r" {2,6}(-\w|--[\w-]+)(?:, (--[\w-]+))?")


def api(snapshot: str) -> set[str]:
    """Each line, after the item that it belongs to."""
    blocks = (block.splitlines() for block in re.split(r"^// ", snapshot, flags=re.MULTILINE)[1:])
    return {f"{item}: {line.strip()}" for item, *lines in blocks for line in lines if line.strip()}


def flags(help_text: str) -> set[str]:
    """Each command, and each flag after its command."""
    offered = set()
    for page in re.split(r"^\$ ", help_text, flags=re.MULTILINE)[1:]:
        command, _, text = page.partition(" --help\n")
        rows = filter(None, map(FLAGS.match, text.splitlines()))
        offered |= {
            command,
            *(f"{command} {flag}" for row in rows for flag in row.groups() if flag),
        }
    return offered


def offered(snapshots: Path) -> set[str]:
    apis = (api(path.read_text()) for path in snapshots.glob("offcopy-*.txt"))
    return flags((snapshots / "help.txt").read_text()).union(*apis)


def main() -> int:
    now, released = offered(SNAPSHOTS), set(RELEASED.read_text().splitlines())
    if sys.argv[1:] == ["--add"]:
        RELEASED.write_text("".join(f"{line}\n" for line in sorted(released | now)))
    for line in sorted(released - now):
        print(f"released, and now gone: {line}")
    return 1 if released - now else 0


if __name__ == "__main__":
    sys.exit(main())
