"""Compares the libraries' public APIs with their snapshots. UPDATE_SNAPSHOTS=1 rewrites those.

It reads rustdoc's pages, which need no nightly compiler and leave out what is hidden as unstable.
"""

import difflib
import html
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATES = ["offcopy-core", "offcopy-nbd", "offcopy-pg", "offcopy-s3"]
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)
SECTION = re.compile(r'<h2 id="([a-z-]+)" class="section-header">')
# What callers rely on among the traits that the compiler implements by itself.
THREAD_SAFETY = re.compile(r"\b(Send|Sync) for ")


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>", "", markup)
    return html.unescape(re.sub(r"<[^>]+>", "", markup.replace("</div>", "\n"))).rstrip()


def one_line(markup: str) -> str:
    return " ".join(plain(markup).split()).replace("( ", "(").replace(", )", ")")


def items(page: str) -> Iterator[str]:
    yield from map(plain, DECLARATION.findall(page))
    parts = SECTION.split(page)
    for section, body in zip(parts[1::2], parts[2::2], strict=True):
        for header in map(one_line, HEADER.findall(body)):
            is_impl = header.startswith("impl")
            if (
                (section == "implementations" and not is_impl)
                or (section == "trait-implementations" and is_impl and "Structural" not in header)
                or (section == "synthetic-implementations" and THREAD_SAFETY.search(header))
            ):
                yield f"    {header}"


def describe(directory: Path) -> str:
    """Items go by the paths that users write. Their private paths have only redirects."""
    blocks = []
    for page in sorted(directory.rglob("*.*.html")):
        lines = list(items(page.read_text()))
        if lines:
            path = [*page.relative_to(directory.parent).parts[:-1], page.name.split(".")[1]]
            blocks.append("\n".join([f"// {'::'.join(path)}", *lines, ""]))
    return "\n".join(blocks)


def main() -> int:
    pages = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "doc"
    # rustdoc leaves the pages of items that are gone.
    shutil.rmtree(pages, ignore_errors=True)
    command = ["cargo", "doc", "--locked", "--no-deps", "--lib", "--workspace"]
    strict = {**os.environ, "RUSTDOCFLAGS": "-D warnings"}
    subprocess.run([*command, "--exclude=offcopy-python"], cwd=ROOT, env=strict, check=True)
    changes: list[str] = []
    for crate in CRATES:
        snapshot = ROOT / f"tests/snapshots/{crate}.txt"
        now = describe(pages / crate.replace("-", "_"))
        if "UPDATE_SNAPSHOTS" in os.environ:
            snapshot.write_text(now)
        pinned = snapshot.read_text().splitlines()
        changes += difflib.unified_diff(pinned, now.splitlines(), "pinned", crate, lineterm="")
    if changes:
        print(*changes, "If this is meant, run with UPDATE_SNAPSHOTS=1.", sep="\n")
    return 1 if changes else 0


if __name__ == "__main__":
    sys.exit(main())
