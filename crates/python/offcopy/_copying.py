"""`copyfile`, `copy`, `copy2` and `copytree`."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from offcopy import _native
from offcopy._control import AnyPath, Control, Mounts, OnProgress, like, native_path, os_error

P = TypeVar("P", bound=AnyPath)
CopyFunction = Callable[[Any, Any], object]
Ignore = Callable[[Any, list[Any]], Iterable[Any]]

_DEFAULTS = dict.fromkeys(
    ["tree", "follow", "mode", "stat", "durable", "dirs_exist_ok", "ignore_dangling", "chooses"],
    False,
)


def _copy(src: AnyPath, dst: AnyPath, control: Control, **how: bool) -> list[dict[str, Any]]:
    paths = native_path(src), native_path(dst)
    return control.finish(_native.copy(*paths, {**_DEFAULTS, **how}, control))


def _exception(failure: dict[str, Any], src: AnyPath, dst: AnyPath) -> OSError:
    if failure["cause"] == "same-file":
        return shutil.SameFileError(f"{src!r} and {dst!r} are the same file")
    if failure["cause"] == "refused":
        return shutil.SpecialFileError(f"`{failure['path']}` is a named pipe")
    return os_error(failure, src if failure["path"] == native_path(src) else dst)


def _copy_one(src: AnyPath, dst: P, control: Control, follow: bool, **how: bool) -> P:
    sys.audit("shutil.copyfile", src, dst)
    for failure in _copy(src, dst, control, follow=bool(follow), **how):
        # Where there are two reasons to fail, shutil meets these first.
        if os.path.exists(src) and os.path.exists(dst) and os.path.samefile(src, dst):
            failure = {"cause": "same-file"}
        elif os.path.isdir(src) and failure["errno"] == errno.EISDIR:
            os.close(os.open(src, os.O_DIRECTORY))
        elif failure["errno"] == errno.ENOTDIR and failure["path"] == native_path(dst):
            with contextlib.suppress(NotADirectoryError):
                os.stat(dst)
        raise _exception(failure, src, dst)
    return dst


def _in_directory(src: Any, dst: Any) -> Any:
    return os.path.join(dst, os.path.basename(src)) if os.path.isdir(dst) else dst


def copyfile(
    src: AnyPath,
    dst: P,
    *,
    follow_symlinks: bool = True,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
) -> P:
    """Copy the data of the file `src` to the file `dst`, and return `dst`.

    Holes stay holes, and blocks are shared or copied by the server where the storage can.
    Without `follow_symlinks`, a symbolic link is copied as a link.
    """
    return _copy_one(src, dst, Control(jobs, progress, mounts), follow_symlinks)


def copy(
    src: AnyPath,
    dst: AnyPath,
    *,
    follow_symlinks: bool = True,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
) -> Any:
    """Copy a file's data and permissions to `dst`, or into it if it is a directory, and return
    the copy's path."""
    control = Control(jobs, progress, mounts)
    return _copy_one(src, _in_directory(src, dst), control, follow_symlinks, mode=True)


def copy2(
    src: AnyPath,
    dst: AnyPath,
    *,
    follow_symlinks: bool = True,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
) -> Any:
    """Like `copy`, and keep the times and extended attributes too."""
    control = Control(jobs, progress, mounts)
    return _copy_one(src, _in_directory(src, dst), control, follow_symlinks, stat=True)


def attributes_kept_by(function: CopyFunction) -> dict[str, bool] | None:
    """The engine's settings for a copy function that it can stand in for."""
    known: list[tuple[tuple[CopyFunction, ...], dict[str, bool]]] = [
        ((copy2, shutil.copy2), {"stat": True}),
        ((copy, shutil.copy), {"mode": True}),
        ((copyfile, shutil.copyfile), {}),
    ]
    return next((how for functions, how in known if function in functions), None)


def file_by_file(function: CopyFunction, control: Control, durable: bool = False) -> CopyFunction:
    """A copy function for `shutil` to call, which reports to `control`."""
    how = attributes_kept_by(function)

    def on_engine(src: Any, dst: Any) -> None:
        _copy_one(src, dst, control, True, durable=durable, **(how or {}))

    def counted(src: Any, dst: Any) -> None:
        function(src, dst)
        done = {"files": 1, "directories": 0, "seconds": 0, "bytes": [0] * 5}
        control.finish(
            {"progress": {**done, "entries_left": 0, "total_known": False}, "errors": []}
        )

    return counted if how is None else on_engine


def failed_pairs(
    failures: Iterable[dict[str, Any]], src: AnyPath, dst: AnyPath
) -> list[tuple[Any, Any, str]]:
    """Failures as `shutil.Error` lists them: source, destination and reason."""
    tops, listed = [native_path(src), native_path(dst)], []
    for failure in failures:
        path = failure["path"]
        above = (top.rstrip("/") for top in tops if f"{path}/".startswith(top.rstrip("/") + "/"))
        below = path[len(max(above, key=len, default=path)) :].lstrip("/")
        source, destination = (like(src, os.path.join(t, below) if below else t) for t in tops)
        listed.append((source, destination, str(_exception(failure, source, destination))))
    return listed


def _also_ignoring(destination: str, ignore: Ignore | None) -> Ignore:
    """Keeps a copy from being copied into itself without end."""
    above, own = os.path.split(destination)

    def ignored(directory: Any, names: list[Any]) -> Iterable[Any]:
        is_here = os.path.realpath(native_path(directory)) == above
        return {*(ignore(directory, names) if ignore else ()), *([like(directory, own)] * is_here)}

    return ignored


def copytree(
    src: AnyPath,
    dst: P,
    symlinks: bool = False,
    ignore: Ignore | None = None,
    copy_function: CopyFunction = copy2,
    ignore_dangling_symlinks: bool = False,
    dirs_exist_ok: bool = False,
    *,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
) -> P:
    """Copy the tree `src` to `dst` in parallel, and return `dst`.

    The arguments are those of `shutil.copytree`. Failures of single entries are raised together
    at the end, as `shutil.Error`. A `copy_function` other than `copy2`, `copy` or `copyfile` is
    called for one file at a time.
    """
    control, how = Control(jobs, progress, mounts), attributes_kept_by(copy_function)

    source, destination = (os.path.realpath(native_path(path)) for path in (src, dst))
    # The engine refuses a destination inside the source, and programs rely on shutil's taking it.
    is_inside = os.path.commonpath([source, destination]) == source
    if how is None or is_inside:
        function = file_by_file(copy_function, control)
        leave_out = _also_ignoring(destination, ignore) if is_inside else ignore
        walk: Any = shutil.copytree
        walk(src, dst, symlinks, leave_out, function, ignore_dangling_symlinks, dirs_exist_ok)
        return dst
    sys.audit("shutil.copytree", src, dst)
    os.close(os.open(src, os.O_DIRECTORY))
    if os.path.lexists(native_path(dst).rstrip("/")) or not native_path(dst).strip("/"):
        os.makedirs(dst, exist_ok=dirs_exist_ok)
    elif above := os.path.dirname(native_path(dst).rstrip("/")):
        with contextlib.suppress(FileExistsError):
            os.makedirs(like(dst, above), exist_ok=True)

    def choose(directory: str, names: list[str]) -> list[str]:
        assert ignore is not None
        ignored = set(ignore(like(src, directory), [like(src, name) for name in names]))
        return [name for name in names if like(src, name) not in ignored]

    control.choose = choose
    failures = _copy(
        src,
        dst,
        control,
        tree=True,
        follow=not symlinks,
        dirs_exist_ok=bool(dirs_exist_ok),
        ignore_dangling=bool(ignore_dangling_symlinks),
        chooses=ignore is not None,
        **how,
    )
    if failures and not os.path.isdir(dst):
        raise os_error(failures[0], dst)
    if failures:
        raise shutil.Error(failed_pairs(failures, src, dst))
    return dst
