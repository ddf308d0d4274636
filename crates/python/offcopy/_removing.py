"""`rmtree` and `move`."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable
from typing import Any

from offcopy import _native
from offcopy._control import AnyPath, Control, Mounts, OnProgress, like, native_path, os_error
from offcopy._copying import CopyFunction, attributes_kept_by, copy2, failed_pairs, file_by_file

Handler = Callable[[Callable[..., Any], Any, Any], object]


def _is_directory(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def rmtree(
    path: AnyPath,
    ignore_errors: bool = False,
    onerror: Handler | None = None,
    *,
    onexc: Handler | None = None,
    dir_fd: int | None = None,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
) -> None:
    """Remove the tree `path` in parallel, following no symbolic link.

    The arguments are those of `shutil.rmtree`; `onexc` and `dir_fd` work on every version of
    Python. The root directory and paths that end in `.` or `..` are refused.
    """
    sys.audit("shutil.rmtree", path, dir_fd)
    control, top = Control(jobs, progress, mounts, removes=True), native_path(path)
    if dir_fd is not None and top:
        top = os.path.join(f"/proc/self/fd/{dir_fd}", top)

    def handle(function: Callable[..., Any], name: Any, error: BaseException) -> None:
        if ignore_errors:
            return
        if onexc is not None:
            onexc(function, name, error)
        elif onerror is not None:
            onerror(function, name, (type(error), error, error.__traceback__))
        else:
            raise error

    if _is_directory(top):
        keep_going = bool(ignore_errors or onexc or onerror)
        failures = control.finish(_native.remove(top, keep_going, control))
        if not failures:
            return
        for failure in failures:
            if failure["cause"] == "guard":
                return handle(os.rmdir, path, os_error(failure, path))
    # A handler may fix an entry and expects the walk to go on, so the rest is walked in order.
    walk: Any = shutil.rmtree
    options: dict[str, Any] = {"dir_fd": dir_fd} if sys.version_info >= (3, 11) else {}
    if sys.version_info >= (3, 12):
        options["onexc"] = handle
    else:
        options["onerror"] = lambda function, name, info: handle(function, name, info[1])
    walk(path if dir_fd is None or "dir_fd" in options else top, **options)


rmtree.avoids_symlink_attacks = True  # type: ignore[attr-defined]


def move(
    src: AnyPath,
    dst: AnyPath,
    copy_function: CopyFunction = copy2,
    *,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
) -> Any:
    """Move a file or tree to `dst`, or into it if it is a directory, and return the new path.

    Across filesystems the source is copied in parallel with all that can be kept, and is removed
    only when the copy is durable and in place. What changed meanwhile stays, and is raised.
    """
    control, source = Control(jobs, progress, mounts), native_path(src)
    target: Any = dst
    if os.path.isdir(dst):
        name = os.path.basename(source.rstrip("/"))
        target = os.path.join(target, like(dst, name))
    # Only a move between filesystems needs the engine. shutil renames or refuses the others.
    is_tree = _is_directory(source)
    is_plain = attributes_kept_by(copy_function) == {"stat": True} and not (
        (target is not dst or is_tree) and os.path.lexists(target)
    )
    if is_plain:
        try:
            sys.audit("shutil.move", src, dst)
            os.rename(src, target)
            return target
        except OSError as error:
            is_plain = error.errno == errno.EXDEV
    if not is_plain:
        in_order: Any = shutil.move
        return in_order(src, dst, file_by_file(copy_function, control, durable=True))
    failures = control.finish(_native.move_to(source, native_path(target), control))
    if failures and is_tree:
        raise shutil.Error(failed_pairs(failures, src, target))
    if failures:
        raise os_error(failures[0], src)
    return target
