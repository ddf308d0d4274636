"""Fails if imports form a cycle among a crate's files, or point upward, and prints those imports.

python3 .ci/layers.py [CRATE...]
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tomllib
from rust_imports import Edge, edges

# Lowest first. A crate may depend only on crates of earlier rows.
CRATES = [
    "offcopy-core",
    "offcopy-team offcopy-remote offcopy-bucket offcopy-nbd offcopy-s3 offcopy-pg",
    "offcopy-cli",
    "offcopy offcopy-python offcopy-mpi",
]

# The top-level modules of a crate, lowest first. A module may use its own row and earlier ones.
MODULES = {
    "offcopy-core": [
        "cancel difference entry errno error feature filter itemized listing lock metadata names "
        "options policy report times xattrs",
        "sys",
        "storage",
        "dir",
        "run",
        "range",
        "engine",
        "file",
        "tree",
        "coordinator",
        "end",
        "ops",
        "job",
        "unstable",
        "lib",
    ],
}


def ranks(rows: list[str]) -> dict[str, int]:
    return {name: rank for rank, row in enumerate(rows) for name in row.split()}


def show(edge: Edge, top: Path) -> str:
    source, target = edge.source.relative_to(top), edge.target.relative_to(top)
    return f"  {source}:{edge.line} uses {edge.path} of {target}"


def cycles(uses: list[Edge]) -> list[list[Edge]]:
    """The edges within each group of files that all reach each other."""
    reach = defaultdict[Path, set[Path]](set)
    for edge in uses:
        reach[edge.source].add(edge.target)
    for via in list(reach):
        for reached in reach.values():
            if via in reached:
                reached |= reach[via]
    groups = defaultdict[Path, list[Edge]](list)
    for edge in uses:
        if edge.source in reach[edge.target]:
            first = min(file for file in reach[edge.source] if edge.source in reach[file])
            groups[first].append(edge)
    return list(groups.values())


def module_faults(uses: list[Edge], src: Path, rows: list[str], top: Path) -> Iterator[str]:
    def layer(file: Path) -> str:
        return file.relative_to(src).parts[0].removesuffix(".rs")

    rank = ranks(rows)
    if unlisted := sorted({layer(file) for file in src.rglob("*.rs")} - rank.keys()):
        yield f"modules that MODULES does not list: {', '.join(unlisted)}"
    for edge in uses:
        source, target = layer(edge.source), layer(edge.target)
        if rank.get(source, len(rows)) < rank.get(target, 0):
            yield f"{source} is below {target}\n{show(edge, top)}"


def faults(top: Path, crates: list[str], modules: dict[str, list[str]]) -> Iterator[str]:
    """Each breach in the workspace at `top`, after the name of its crate."""
    rank = ranks(crates)
    for manifest in [top / "Cargo.toml", *sorted(top.glob("crates/*/Cargo.toml"))]:
        package = tomllib.loads(manifest.read_text())
        name, src = package["package"]["name"], manifest.parent / "src"
        if name not in rank:
            yield f"{name}: CRATES does not list it"
        for dependency in package.get("dependencies", {}):
            if rank.get(dependency, -1) >= rank.get(name, len(crates)):
                yield f"{name}: depends on {dependency}, which is not below it"
        roots = [root for root in (src / "lib.rs", src / "main.rs") if root.exists()]
        uses = [edge for root in roots for edge in edges(root)]
        for cycle in cycles(uses):
            yield "\n".join([f"{name}: an import cycle", *(show(edge, top) for edge in cycle)])
        if name in modules:
            yield from (f"{name}: {it}" for it in module_faults(uses, src, modules[name], top))


def main() -> int:
    if unknown := set(sys.argv[1:]) - ranks(CRATES).keys():
        sys.exit(f"no such crate: {', '.join(sorted(unknown))}")
    wanted = tuple(f"{name}:" for name in sys.argv[1:]) or ""
    top = Path(__file__).resolve().parent.parent
    found = [fault for fault in faults(top, CRATES, MODULES) if fault.startswith(wanted)]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
