"""Prints docs/speed.svg, the README's chart, from the tables of docs/benchmarks.md."""

from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/benchmarks.md"
LABELS = {
    "nfs4.2 flat-copy": "NFS 4.2: copy one large directory",
    "nfs4.2 flat-user-copy": "The same, without the right to mount",
    "nfs4.2 flat-remove": "NFS 4.2: remove it, with --mounts=16",
    "nfs4.2 tree-archive": "NFS 4.2: upload a tree with -a",
    "nfs4.2 tree-download": "NFS 4.2: download a tree",
    "nfs4.2 tree-idle": "NFS 4.2: sync with nothing to do",
    "nfs4.2 big-upload": "NFS 4.2: upload one large file",
    "nfs4.2 big-download": "NFS 4.2: download one large file",
    "cephfs tree-archive": "CephFS: upload a tree with -a",
    "cephfs flat-sync": "CephFS: sync one large new directory",
    "cephfs tree-download": "CephFS: download a tree",
    "smb tree-archive": "SMB: upload a tree with -a",
    "smb tree-sync": "SMB: upload a tree with sync",
    "smb tree-download": "SMB: download a tree",
    "ext4-cold": "Local ext4: copy, cold cache",
    "ext4-copy": "Local ext4: copy",
    "ext4-remove": "Local ext4: remove",
    "xfs-copy": "Local XFS: copy",
    "nas-upload": "FUSE stand-in: upload a tree",
    "nas-download": "FUSE stand-in: download a tree",
}
WIDTH, LEFT, TOP, ROW = 760, 270, 44, 22


def ratios() -> dict[str, float]:
    """A case's row starts with its name, and ends with the fastest peer's time over offcopy's."""
    rows = (line.strip("| ").split("|") for line in PAGE.read_text().splitlines())
    found = {cells[0].strip("` "): cells[-1] for cells in rows}
    return {label: float(found[case]) for case, label in LABELS.items()}


def shapes(bars: dict[str, float]) -> Iterator[str]:
    scale, bottom = (WIDTH - LEFT - 60) / max(bars.values()), TOP + ROW * len(bars)
    size = f'width="{WIDTH}" height="{bottom + 26}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    yield f'<rect {size} fill="white"/>'
    yield '<text x="12" y="24" font-weight="bold">Speed, as a multiple of the fastest peer</text>'
    for row, (label, ratio) in enumerate(bars.items()):
        y, length = TOP + ROW * row, round(ratio * scale)
        colour = "#2b6cb0" if ratio >= 1 else "#c05621"
        yield f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 6}" fill="{colour}"/>'
        x = LEFT + max(length, round(scale)) + 6
        yield f'<text x="{x}" y="{y + 13}">{ratio:.2f}</text>'
    peer = LEFT + round(scale)
    yield f'<path d="M{peer} {TOP - 6}V{bottom}" stroke="black" stroke-dasharray="3"/>'
    yield f'<text x="{peer}" y="{bottom + 16}" text-anchor="middle">the fastest peer</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*shapes(ratios()), sep="\n")
