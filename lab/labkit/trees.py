"""The trees that benchmarks and tests copy."""

import contextlib
import os
import random
from pathlib import Path


def fill(folder: Path, count: int, rng: random.Random, mean_size: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        size = 1 + int(rng.expovariate(1 / mean_size))
        (folder / f"f{number:05}.bin").write_bytes(rng.randbytes(size))


def dataset(root: Path, rng: random.Random) -> None:
    """Many equal folders, as in an image data set."""
    for number in range(100):
        fill(root / f"class{number:03}", 40, rng, 16384)


def source_tree(root: Path, rng: random.Random, folders: int = 400) -> None:
    """Nested, uneven folders, as in a source checkout."""
    made = [root]
    for number in range(folders):
        made.append(rng.choice(made) / f"d{number}")
        fill(made[-1], int(rng.expovariate(1 / 10)), rng, 8192)


def large_source_tree(root: Path, rng: random.Random) -> None:
    source_tree(root, rng, folders=4000)


def flat(root: Path, rng: random.Random) -> None:
    fill(root, 600, rng, 16384)


def numbered_blocks(path: Path, rng: random.Random, mebibytes: int) -> None:
    """A file in which no two mebibytes are alike."""
    block = rng.randbytes(1 << 20)
    with open(path, "wb") as out:
        for number in range(mebibytes):
            out.write(number.to_bytes(8, "big") + block[8:])


def big_file(root: Path, rng: random.Random) -> None:
    root.mkdir()
    numbered_blocks(root / "big.bin", rng, 512)


def random_file(root: Path, rng: random.Random) -> None:
    """As large as `big_file`, but no part of it repeats, so that nothing compresses."""
    root.mkdir()
    with open(root / "big.bin", "wb") as out:
        for _ in range(512):
            out.write(rng.randbytes(1 << 20))


def empty_files(root: Path, files: int, folders: int) -> None:
    for folder in range(folders):
        (root / f"d{folder:04}").mkdir(parents=True)
        parent = os.open(root / f"d{folder:04}", os.O_DIRECTORY)
        for number in range(files // folders):
            os.mknod(f"f{number:07}.bin", dir_fd=parent)
        os.close(parent)


def chain(root: Path, depth: int) -> Path:
    """Directories within each other, with a file in each."""
    root.mkdir()
    with contextlib.chdir(root):
        for _ in range(depth):
            os.mkdir("d")
            os.chdir("d")
            os.mknod("f")
    return root


def write(name: str, data: bytes = b"data", time: int | None = None) -> None:
    """Makes a file and its directories. `time` is in nanoseconds."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    if time is not None:
        os.utime(name, ns=(time, time))
