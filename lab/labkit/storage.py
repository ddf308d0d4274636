"""Real filesystems, mounted for the length of a `with` block."""

import contextlib
import fcntl
import os
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path


def run(*command: object) -> str:
    """Run a command that must succeed, and return its output."""
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def mounted(point: Path, *command: object) -> Iterator[Path]:
    point.mkdir(exist_ok=True)
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    try:
        yield point
    finally:
        run("umount", "--lazy", point)


@contextlib.contextmanager
def filesystem(point: Path, kind: str, size: str = "4G", *mkfs: str) -> Iterator[Path]:
    """A new, empty tmpfs, or ext4, xfs or btrfs on a loop device."""
    if kind == "tmpfs":
        options = f"size={size},nr_inodes=0"
        with mounted(point, "mount", "-t", "tmpfs", "-o", options, "tmpfs", point):
            yield point
        return
    image = point.with_name(point.name + ".img")
    run("truncate", "-s", size, image)
    try:
        # A lazy ext4 would still be writing its inode tables during a measurement.
        eager = ["-E", "lazy_itable_init=0"] if kind == "ext4" else []
        run(f"mkfs.{kind}", "-q", *eager, *mkfs, image)
        with mounted(point, "mount", "-o", "loop", image, point):
            yield point
    finally:
        image.unlink()


@contextlib.contextmanager
def delayed(point: Path, backing: Path, rtt_us: int = 2000, fault: str = "") -> Iterator[Path]:
    """A view of `backing` that behaves like network storage. lagfs.c lists the faults."""
    options = f"-obacking={backing},rtt_us={rtt_us},allow_other"
    with mounted(point, "lagfs", point, options + (f",fault={fault}" if fault else "")):
        yield point


def used_bytes(point: Path) -> int:
    """The space in use on a filesystem, once everything has been written out."""
    run("sync", "--file-system", point)
    stat = os.statvfs(point)
    return (stat.f_blocks - stat.f_bfree) * stat.f_frsize


def cut_power(point: Path) -> None:
    """Stops an XFS or ext4 from `filesystem` without flushing anything.

    Programs that have files open there get errors from then on.
    """
    image = point.with_name(point.name + ".img")
    device = run("findmnt", "--noheadings", "--output=SOURCE", "--mountpoint", point).strip()
    backing = run("losetup", "--noheadings", "--output=BACK-FILE", device).strip()
    if not image.samefile(backing):
        raise ValueError(f"{point} is not a filesystem of the lab")
    shutdown, without_flushing_the_log = 0x8004587D, 2
    root = os.open(point, os.O_DIRECTORY)
    try:
        fcntl.ioctl(root, shutdown, struct.pack("I", without_flushing_the_log))
    finally:
        os.close(root)


def restore_power(point: Path) -> None:
    """Programs must let go within ten seconds, for until then the dead filesystem would be back."""
    deadline = time.monotonic() + 10
    while subprocess.run(["umount", point], capture_output=True).returncode:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{point} is still in use")
        time.sleep(0.05)
    run("mount", "-o", "loop", point.with_name(point.name + ".img"), point)


def power_cut(point: Path) -> None:
    cut_power(point)
    restore_power(point)
