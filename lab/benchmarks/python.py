"""`copytree` and `rmtree` on delayed storage, beside shutil's and the command's."""

import sys

from labkit import trees
from labkit.study import Case, parse_arguments, show, study


def script(module: str, function: str, operands: str) -> str:
    """A whole interpreter is timed, start-up included. The words of a command hold no spaces."""
    code = f"__import__('{module}').{function}(*__import__('sys').argv[1:])"
    return f"{sys.executable} -c {code} {operands}"


TOOLS = {
    "offcopy": (script("offcopy", "copytree", "{src} {dst}"), script("offcopy", "rmtree", "{src}")),
    "shutil": (script("shutil", "copytree", "{src} {dst}"), script("shutil", "rmtree", "{src}")),
    "command": (
        "offcopy cp -rL --preserve=mode,timestamps,xattr {src} {dst}",
        "offcopy rm -r {src}",
    ),
}

CASES = {
    "upload": Case(trees.dataset, "tmpfs", "nas"),
    "download": Case(trees.dataset, "nas", "tmpfs"),
    "remove": Case(trees.source_tree, "nas", None),
}


def main() -> None:
    arguments = parse_arguments(__doc__, CASES, TOOLS)
    for name in arguments.cases:
        commands = {tool: TOOLS[tool][0 if CASES[name].target else 1] for tool in arguments.tools}
        show(name, study(CASES[name], commands, arguments.runs), arguments.json)


if __name__ == "__main__":
    main()
