"""Random pairs of trees that differ in every way that `sync` knows, and exact views of a tree."""

import os
import random
import shutil
import stat
import struct
from collections.abc import Container
from pathlib import Path

from labkit.storage import run

# Few names, so that the two sides and the patterns meet often.
NAMES = ["a", "b", "ab", "a.o", "b.c", "c1", ".h", "A", "x y", "[a]", "a*", "a\\b", "\udce9"]
GLOBS = ["*", "**", "?", "*.o", "a*", "[ab]", "[!a]*", "[a-c]?", "*[[:digit:]]", "\\[a]", "a**c"]
# Every time that is set on purpose is earlier than this.
RECENT = 1_500_000_000 * 10**9

State = dict[str, dict[str, object]]


def entries(root: Path) -> list[Path]:
    """The root and everything below it, parents first."""
    found = [root]
    for path in found:
        if is_folder(path):
            found.extend(sorted(path.iterdir()))
    return found


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def xattr_names(path: Path) -> list[str]:
    """XFS shows each access control list a second time, under a name of its own."""
    return [key for key in os.listxattr(path, follow_symlinks=False) if ".SGI_" not in key]


def state(root: Path, without: Container[str] = ()) -> State:
    """All that `cp -a` keeps, by path. A hard link is known by the first of its names."""
    first_names: dict[int, str] = {}
    described: State = {}
    for path in entries(root):
        own, name = path.lstat(), str(path.relative_to(root))
        if name in without:
            continue
        keys = xattr_names(path)
        described[name] = {
            "mode": stat.filemode(own.st_mode),
            "owner": (own.st_uid, own.st_gid),
            "time": min(own.st_mtime_ns, RECENT),
            "xattrs": {key: os.getxattr(path, key, follow_symlinks=False) for key in keys},
            "data": path.read_bytes() if stat.S_ISREG(own.st_mode) else own.st_rdev,
            "target": path.is_symlink() and os.readlink(path),
            "inode": first_names.setdefault(own.st_ino, name),
        }
    return described


def stamp(path: Path, rng: random.Random) -> None:
    time = rng.randrange(RECENT)
    os.utime(path, ns=(time, time), follow_symlinks=False)


def acl(rng: random.Random) -> bytes:
    """The kernel's form of a list for the owner, one user, the group, the mask and others."""
    people = [(1, -1), (2, rng.randrange(1000, 1003)), (4, -1), (16, -1), (32, -1)]
    rules = (struct.pack("<HHi", tag, rng.randrange(8), who) for tag, who in people)
    return struct.pack("<I", 2) + b"".join(rules)


def change_attribute(path: Path, rng: random.Random) -> None:
    choice = rng.randrange(7)
    if choice == 0:
        stamp(path, rng)
    elif choice == 1 or path.is_symlink():
        os.chown(path, rng.randrange(3), rng.randrange(3), follow_symlinks=False)
    elif choice == 2:
        path.chmod(rng.randrange(0o10000))
    elif choice == 3:
        os.setxattr(path, "system.posix_acl_access", acl(rng))
    elif choice == 4 and path.is_dir():
        os.setxattr(path, "system.posix_acl_default", acl(rng))
    elif choice == 5:
        for key in xattr_names(path):
            os.removexattr(path, key)
    elif path.is_file() or path.is_dir():
        os.setxattr(path, rng.choice(["user.a", "user.b", "trusted.c"]), rng.randbytes(3))


def add(root: Path, rng: random.Random, links: bool) -> None:
    """Makes one entry, in place of whatever has its name."""
    path = rng.choice([path for path in entries(root) if is_folder(path)]) / rng.choice(NAMES)
    remove(path)
    files = [path for path in entries(root) if stat.S_ISREG(path.lstat().st_mode)]
    kinds = ["file", "folder", "symlink", "link", "fifo", "device"]
    kind = rng.choices(kinds, [8, 6, 2, 3 * (links and bool(files)), 1, 1])[0]
    if kind == "link":
        return os.link(rng.choice(files), path)
    if kind == "file":
        path.write_bytes(rng.randbytes(rng.choice([0, 1, 1, 5000])))
    elif kind == "folder":
        path.mkdir()
    elif kind == "symlink":
        path.symlink_to(rng.choice([*NAMES, "."]))
    elif kind == "fifo":
        os.mkfifo(path)
    else:
        # Major number 60 is set aside for experiments, and has no driver.
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(60, rng.randrange(2)))
    stamp(path, rng)
    for _ in range(rng.randrange(3)):
        change_attribute(path, rng)


def remove(path: Path) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mutate(root: Path, rng: random.Random, count: int, links: bool) -> None:
    for _ in range(count):
        path, choice = rng.choice(entries(root)), rng.random()
        if choice < 0.5:
            add(root, rng, links)
        elif choice < 0.8:
            change_attribute(path, rng)
        elif choice < 0.9 and stat.S_ISREG(path.lstat().st_mode):
            path.write_bytes(rng.randbytes(path.stat().st_size + rng.randrange(2)))
            stamp(path, rng)
        elif path != root:
            remove(path)
    for path in entries(root):
        if path.lstat().st_mtime_ns >= RECENT:
            stamp(path, rng)


def random_pair(source: Path, destination: Path, rng: random.Random) -> None:
    """Two trees with a common past."""
    source.mkdir()
    for _ in range(rng.randrange(5, 50)):
        add(source, rng, links=True)
    mutate(source, rng, 0, links=True)
    run("cp", "-a", source, destination)
    mutate(source, rng, rng.randrange(25), links=True)
    mutate(destination, rng, rng.randrange(25), links=False)


def random_pattern(rng: random.Random) -> str:
    parts = [rng.choice(rng.choice([NAMES, GLOBS])) for _ in range(rng.choice([1, 1, 1, 2, 2, 3]))]
    return rng.choice(["", "", "/"]) + "/".join(parts) + rng.choice(["", "", "", "/", "/***"])
