"""Tree copies and removals, offcopy with no flags beside its peers with their best."""

import shutil
import sys

from labkit import trees
from labkit.study import Case, parse_arguments, show, study

RCLONE_COPY = (
    "rclone copy --config /dev/null --transfers 256 --checkers 256 --inplace --ignore-checksum"
    " --no-check-dest {} --create-empty-src-dirs {{src}} {{dst}}"
)

# name: (copy, remove). A name ending in "-tuned" is a peer given hand-picked flags.
TOOLS = {
    "offcopy": ("offcopy cp -r {src} {dst}", "offcopy rm -r {src}"),
    "cp": ("cp -r {src} {dst}", "rm -r {src}"),
    "cpz": ("cpz {src} {dst}", "rmz {src}"),
    "xcp": ("xcp -r --no-progress {src} {dst}", None),
    "xcp-tuned": ("xcp -r --no-progress --no-perms --no-timestamps -w 1024 {src} {dst}", None),
    "rcp": ("rcp {src} {dst}", "rrm {src}"),
    "rsync": ("rsync -r --inplace {src}/ {dst}", None),
    "rclone-tuned": (
        RCLONE_COPY.format("--local-no-set-modtime"),
        "rclone purge --config /dev/null --checkers 256 {src}",
    ),
    "pfutils-tuned": ("pfutils cp -r -j64 -c20 {src} {dst}", "pfutils rm -r -y -j64 -c20 {src}"),
}

# For the cases that end in "-archive", which keep owners, modes and times. cpz cannot.
ARCHIVERS = {
    "offcopy": "offcopy cp -a {src} {dst}",
    "cp": "cp -a {src} {dst}",
    "xcp": "xcp -r --no-progress --ownership {src} {dst}",
    "xcp-tuned": "xcp -r --no-progress --ownership -w 1024 {src} {dst}",
    "rcp": "rcp --preserve-settings=all {src} {dst}",
    "rsync": "rsync -aHAX --inplace {src}/ {dst}",
    "rclone-tuned": RCLONE_COPY.format("--metadata"),
}

CASES = {
    "nas-upload": Case(trees.dataset, "tmpfs", "nas"),
    "nas-download": Case(trees.dataset, "nas", "tmpfs"),
    "nas-within": Case(trees.dataset, "nas", "nas"),
    "nas-nested": Case(trees.source_tree, "tmpfs", "nas"),
    "nas-flat": Case(trees.flat, "nas", "nas"),
    "nas-big-file": Case(trees.big_file, "nas", "tmpfs"),
    "nas-remove": Case(trees.source_tree, "nas", None),
    "nas-archive": Case(trees.dataset, "tmpfs", "nas"),
    "ext4-archive": Case(trees.large_source_tree, "ext4", "ext4"),
    "ext4-cold": Case(trees.large_source_tree, "ext4", "ext4", cold=True),
    "ext4-copy": Case(trees.large_source_tree, "ext4", "ext4"),
    "ext4-remove": Case(trees.large_source_tree, "ext4", None),
    "xfs-copy": Case(trees.large_source_tree, "xfs", "xfs"),
    "tmpfs-copy": Case(trees.large_source_tree, "tmpfs", "tmpfs"),
    "tmpfs-big-file": Case(trees.big_file, "tmpfs", "tmpfs"),
}


def main() -> None:
    if not shutil.which("rcp"):
        del TOOLS["rcp"]
        print("rcp is left out; LAB_RCP=1 builds it", file=sys.stderr)
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for name in arguments.cases:
        case = CASES[name]
        lines = {tool: TOOLS[tool][0 if case.target else 1] for tool in arguments.tools}
        if name.endswith("-archive"):
            lines = {tool: ARCHIVERS.get(tool) for tool in lines}
        commands = {tool: line for tool, line in lines.items() if line}
        show(name, study(case, commands, arguments.runs), arguments.json)


if __name__ == "__main__":
    main()
