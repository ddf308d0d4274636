"""Storage that is not a textbook disk: real parts by name, and the quirks of quirkfs.c."""

import contextlib
import itertools
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from labkit.storage import filesystem, mounted, run

DISKS = ["exfat", "ntfs", "ntfs-folding"]
REAL = [*DISKS, "bindfs", "sshfs", "rclone", "overlay"]
# Systems that have several quirks at once. Any other name is quirks joined by "+".
IMITATED = {
    "mountpoint-s3": "no_rename+needs_truncate+in_order+no_hard_links+no_symlinks+no_metadata"
    "+no_times+made_up_inodes",
    "gcsfuse": "no_directory_rename+no_rename_flags+no_hard_links+made_up_inodes",
    "gvfs": "no_seek+needs_truncate+no_hard_links+no_rename_flags+made_up_inodes",
    "lossy-nfs": "no_rename_flags+lost_unlink+lost_rmdir+lost_rename+lost_link+lost_mkdir",
}
QUIRKS = """made_up_inodes repeated_inodes no_rename_flags no_rename no_directory_rename
    no_hard_links no_symlinks few_links no_metadata no_times coarse_times needs_truncate in_order
    no_seek tape lost_unlink lost_rmdir lost_rename lost_link lost_mkdir lustre nfs4_acl zfs_acl
    selinux hides_dot_files"""
EVERY_KIND = [*REAL, *IMITATED, *QUIRKS.split(), "no_rename_flags+lost_unlink"]


@contextlib.contextmanager
def served(point: Path, *command: object, channel: int = subprocess.DEVNULL) -> Iterator[None]:
    """Runs a FUSE daemon in the foreground, and waits at the end until it has written all out."""
    point.mkdir(exist_ok=True)
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdin=channel, stdout=channel, stderr=subprocess.DEVNULL) as fuse:
        while not point.is_mount():
            if fuse.poll() is not None:
                raise RuntimeError(f"{words[0]} did not mount {point}")
            time.sleep(0.005)
        try:
            yield
        finally:
            run("umount", "--lazy", point)


@contextlib.contextmanager
def sshfs(point: Path, backing: Path) -> Iterator[None]:
    """OpenSSH's own SFTP server over a socket pair, which takes neither a port nor keys."""
    near, far = socket.socketpair()
    with (
        subprocess.Popen(["/usr/lib/openssh/sftp-server"], stdin=far.fileno(), stdout=far.fileno()),
        near,
        far,
        served(point, "sshfs", "-f", "-opassive", f":{backing}", point, channel=near.fileno()),
    ):
        yield


def afresh(path: Path) -> Path:
    """Has the kernel drop the unused inodes of this path's mount, as when memory is short.

    Where names fold, each spelling has a cache of its own, which would hide what became of a file.
    """
    point = next(above for above in [path, *path.parents] if above.is_mount())
    if point == Path("/"):
        raise ValueError(f"{path} is on no filesystem of the lab")
    run("mount", "--internal-only", "--options-mode=ignore", "-o", "remount", point)
    return path


class Store:
    """A filesystem of some kind at `root`, which lasts as long as `stack`.

    `truth` shows the same files past the mount and its caches, where there is such a way.
    """

    def __init__(self, stack: ExitStack, work: Path, kind: str) -> None:
        work.mkdir()
        self.kind, self.root = kind, work / "mount"
        self.folds = kind in ("exfat", "ntfs-folding")
        self._stack, self._work, self._views = stack, work, itertools.count()
        self._backing = stack.enter_context(filesystem(work / "backing", "tmpfs", "512M"))
        self.truth = self.root if kind in [*DISKS, "overlay"] else self._backing
        # What a scene is built through: a real part has caches, and a quirk may refuse the calls.
        self.scenery = self.root if kind in REAL else self._backing
        if kind in DISKS:
            self._device = self._format()
        if kind == "overlay":
            for layer in ("lower", "upper", "work"):
                (self._backing / layer).mkdir()
            self.lower = self._backing / "lower"
        self._mounted = stack.enter_context(ExitStack())
        self._mounted.enter_context(self._mount(self.root))

    def _format(self) -> str:
        image = self._backing / "image"
        run("truncate", "-s", "256M", image)
        mkfs = ["mkfs.exfat"] if self.kind == "exfat" else ["mkntfs", "-FQq"]
        subprocess.run([*mkfs, str(image)], check=True, capture_output=True)
        device = run("losetup", "--find", "--show", image).strip()
        self._stack.callback(run, "losetup", "--detach", device)
        return device

    def _mount(self, point: Path, *more: str) -> AbstractContextManager[object]:
        backing = self._backing
        match self.kind:
            case "exfat":
                return served(point, "mount.exfat-fuse", "-d", self._device, point)
            case "ntfs":
                return served(point, "ntfs-3g", "-ono_detach", self._device, point)
            case "ntfs-folding":
                return served(point, "lowntfs-3g", "-ono_detach,ignore_case", self._device, point)
            case "bindfs":
                return served(point, "bindfs", "-f", backing, point)
            case "sshfs":
                return sshfs(point, backing)
            case "rclone":
                private = ["--config=/dev/null", f"--cache-dir={self._work}/cache"]
                return served(point, "rclone", "mount", *private, *more, backing, point)
            case "overlay":
                layers = f"lowerdir={backing}/lower,upperdir={backing}/upper,workdir={backing}/work"
                return mounted(point, "mount", "-t", "overlay", "-o", layers, "overlay", point)
        options = f"backing={backing},quirks={IMITATED.get(self.kind, self.kind)}"
        return served(point, "quirkfs", "-f", "-s", "-o", options, point)

    @contextlib.contextmanager
    def unmounted(self) -> Iterator[None]:
        self._mounted.close()
        yield
        self._mounted.enter_context(self._mount(self.root))

    def remount(self) -> None:
        with self.unmounted():
            pass

    def second_mount(self) -> Path:
        """The same files at another path: a second client, or a bind mount where none can be."""
        point = self._work / f"view{next(self._views)}"
        if self.truth == self.root:
            self._mounted.enter_context(mounted(point, "mount", "--bind", self.root, point))
        else:
            # rclone would not notice for five minutes what the first mount has made.
            self._mounted.enter_context(self._mount(point, "--dir-cache-time=0s"))
        return point
