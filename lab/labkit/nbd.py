"""NBD servers for the length of a `with` block, and images to copy to them."""

import contextlib
import itertools
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labkit.commands import offcopy

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
_numbers = itertools.count()


@dataclass(frozen=True)
class Served:
    socket: Path
    process: "subprocess.Popen[bytes]"

    @property
    def uri(self) -> str:
        return f"nbd+unix:///?socket={self.socket}"

    def complaints(self) -> str:
        return self.socket.with_suffix(".err").read_text()

    def requests(self, kind: str, detail: str = "") -> list[range]:
        """What nbdkit's log filter has seen of a kind such as Write, Zero or Flush."""
        found = []
        for line in self.socket.with_suffix(".log").read_text().splitlines():
            if f" {kind} id=" in line and detail in line:
                fields = dict(word.split("=") for word in line.split() if "=0x" in word)
                offset, count = (int(fields.get(key, "0"), 16) for key in ("offset", "count"))
                found.append(range(offset, offset + count))
        return found


def wait_until(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.005)


def is_listening(socket: Path) -> bool:
    """Asks the kernel, for a server may count or resent a client that only looks."""
    rows = map(str.split, Path("/proc/net/unix").read_text(errors="replace").splitlines())
    return any(row[-1] == str(socket) and row[3] == "00010000" for row in rows)


@contextlib.contextmanager
def _server(directory: Path, command: Callable[[Path], list[object]]) -> Iterator[Served]:
    socket = directory / f"s{next(_numbers)}.sock"
    with socket.with_suffix(".err").open("wb") as complaints:
        words = [str(word) for word in command(socket)]
        served = Served(socket, subprocess.Popen(words, stderr=complaints))
    try:
        wait_until(lambda: is_listening(socket) or served.process.poll() is not None, words[0])
        if served.process.poll() is not None:
            raise RuntimeError(served.complaints())
        yield served
    finally:
        served.process.terminate()
        try:
            served.process.wait(20)
        except subprocess.TimeoutExpired:
            served.process.kill()
            served.process.wait()


def nbdkit(
    directory: Path, *arguments: object, log: bool = True
) -> contextlib.AbstractContextManager[Served]:
    def command(socket: Path) -> list[object]:
        head = ["nbdkit", "-f", "--exit-with-parent", "-U", socket]
        if not log:
            return [*head, *arguments]
        return [*head, "--filter=log", *arguments, f"logfile={socket.with_suffix('.log')}"]

    return _server(directory, command)


def qemu_nbd(directory: Path, *arguments: object) -> contextlib.AbstractContextManager[Served]:
    return _server(directory, lambda socket: ["qemu-nbd", "--persistent", "-k", socket, *arguments])


def offcopy_nbd(directory: Path, *arguments: object) -> contextlib.AbstractContextManager[Served]:
    head = [os.environ["OFFCOPY"], "serve", "nbd"]
    return _server(directory, lambda socket: [*head, *arguments, "--socket", socket])


def striped(path: Path, size: int, data: int, hole: int) -> Path:
    """An image in which random data and holes take turns."""
    pool = random.Random(size).randbytes(data + 4099)
    with path.open("wb") as image:
        for number, offset in enumerate(range(0, size, data + hole)):
            os.pwrite(image.fileno(), pool[number % 4099 :][:data], offset)
        image.truncate(size)
    return path


def dirty(path: Path, size: int, empty: int = 0) -> Path:
    """A destination without a zero in it, after `empty` bytes of hole."""
    with path.open("wb") as image:
        image.seek(empty)
        for offset in range(empty, size, MIB):
            image.write(b"\xa5" * min(MIB, size - offset))
        image.truncate(size)
    return path


def refusal(*arguments: object, status: int = 1, **options: Any) -> str:
    """What an `offcopy image` says that must end with `status`."""
    done = offcopy("image", *arguments, **options)
    if done.returncode != status:
        raise RuntimeError(f"status {done.returncode}: {done.stderr}")
    return done.stderr


def starts_with(copy: Path, source: Path) -> bool:
    limit = f"--bytes={source.stat().st_size}"
    return subprocess.run(["cmp", "--silent", limit, source, copy]).returncode == 0
