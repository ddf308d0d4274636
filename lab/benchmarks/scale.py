"""The extremes: one small file, files that are shared or empty, and a million files."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from labkit import trees
from labkit.storage import filesystem, run, used_bytes


def measure(*command: object) -> str:
    """The time and peak memory of a command."""
    words = ["time", "--format=%M", *map(str, command)]
    start = time.perf_counter()
    done = subprocess.run(words, check=True, stderr=subprocess.PIPE)
    return f"{time.perf_counter() - start:.3f} s, {int(done.stderr) / 1024:.1f} MiB"


def small_file(work: Path) -> None:
    with filesystem(work / "store", "tmpfs") as top:
        (top / "file").write_bytes(bytes(range(256)) * 16)
        commands = [f"{tool} {top}/file {top}/copy" for tool in ("offcopy cp", "cp")]
        flags = ["-N", "--runs=500", "--warmup=20", "--style=none", f"--export-json={top}/times"]
        run("hyperfine", *flags, f"--prepare=rm -f {top}/copy", *commands)
        own, gnu = (row["median"] for row in json.loads((top / "times").read_text())["results"])
    print(f"small-file: offcopy {own * 1e3:.2f} ms, cp {gnu * 1e3:.2f} ms, {own / gnu:.2f} times")


def clone(work: Path) -> None:
    for kind in ("xfs", "btrfs"):
        with filesystem(work / "store", kind, "12G") as top:
            trees.numbered_blocks(top / "file", random.Random(1), 10 << 10)
            before = used_bytes(top)
            figures = measure("offcopy", "cp", top / "file", top / "copy")
            print(f"clone of 10 GiB on {kind}: {figures}, {used_bytes(top) - before} new bytes")


def holes(work: Path) -> None:
    for kind in ("xfs", "btrfs", "ext4"):
        with filesystem(work / "store", kind) as top:
            (top / "file").touch()
            os.truncate(top / "file", 1 << 40)
            figures = measure("offcopy", "cp", top / "file", top / "copy")
            print(f"1 TiB of holes on {kind}: {figures}")


def many_files(work: Path) -> None:
    for files, folders in [(10**5, 100), (10**6, 1000), (10**5, 1), (10**6, 1)]:
        with filesystem(work / "store", "tmpfs") as top:
            trees.empty_files(top / "tree", files, folders)
            copied = measure("offcopy", "cp", "-r", top / "tree", top / "copy")
            if sum(len(os.listdir(folder)) for folder in (top / "copy").iterdir()) != files:
                raise RuntimeError("the copy is incomplete")
            removed = measure("offcopy", "rm", "-r", top / "copy")
            print(f"{files} files in {folders} folders: cp {copied}; rm {removed}", flush=True)


CASES = {"small-file": small_file, "clone": clone, "holes": holes, "many-files": many_files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(CASES))
    names = parser.parse_args().cases or CASES
    for unknown in {*names} - {*CASES}:
        parser.error(f"there is no case '{unknown}'")
    for name in names:
        with tempfile.TemporaryDirectory() as work:
            CASES[name](Path(work))


if __name__ == "__main__":
    main()
