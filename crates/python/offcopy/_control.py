"""Between callers and the native module: paths, callbacks and errors."""

from __future__ import annotations

import operator
import os
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Optional, Union

from offcopy._native import MOST_MOUNTS

if TYPE_CHECKING:
    from offcopy._reports import Progress
else:
    # So that `typing.get_type_hints` works before the reports are loaded.
    Progress = int

AnyPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
OnProgress = Optional[Callable[[Progress], object]]
Mounts = Union[Literal["auto", "never"], int]

MOST_JOBS = 4096


def native_path(path: AnyPath) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise ValueError("embedded null byte")
    return text


def like(model: AnyPath, path: str) -> str | bytes:
    """A path from the engine, in the type that the caller uses."""
    return os.fsencode(path) if isinstance(os.fspath(model), bytes) else path


def os_error(failure: dict[str, Any], model: AnyPath) -> OSError:
    text = os.strerror(failure["errno"]) if failure["cause"] == "os" else failure["text"]
    second = failure["destination"] and like(model, failure["destination"])
    return OSError(failure["errno"], text, like(model, failure["path"]), None, second)


class StorageWarning(UserWarning):
    """The destination cannot keep or do something at all. The operation went on without it."""

    __module__ = "offcopy"


def _warn_caller(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("offcopy.", "shutil")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StorageWarning, stacklevel=level)


def _most_mounts(mounts: Mounts) -> int | None:
    if mounts in ("auto", "never"):
        return None if mounts == "auto" else 0
    if isinstance(mounts, bool) or not isinstance(mounts, int) or not 0 <= mounts <= MOST_MOUNTS:
        raise ValueError(f"mounts must be 'auto', 'never' or up to {MOST_MOUNTS}, not {mounts!r}")
    return mounts


class Control:
    """The settings of one call, which may run several native jobs one after another."""

    def __init__(
        self, jobs: int | None, progress: OnProgress, mounts: Mounts = "auto", removes: bool = False
    ) -> None:
        if jobs is not None and not 1 <= operator.index(jobs) <= MOST_JOBS:
            raise ValueError(f"jobs must be None or from 1 to {MOST_JOBS}, not {jobs}")
        if progress is not None and not callable(progress):
            raise TypeError(f"progress must be callable, not {type(progress).__name__}")
        self.jobs, self.mounts = jobs, _most_mounts(mounts)
        # The kind, path and message of each notice that has not been passed on.
        self.notices: list[tuple[str, str, str]] = []
        self._warned: set[str] = set()
        self.choose: Callable[[str, list[str]], list[str]] | None = None
        self._callback, self._removes = progress, removes
        self._reported = 0
        # Files, directories, seconds and each kind of bytes of the jobs that have ended.
        self._earlier = [0] * 8

    def on_progress(self, raw: dict[str, Any]) -> list[Any]:
        own = [raw["files"], raw["directories"], raw["seconds"], *raw["bytes"]]
        totals = list(map(operator.add, self._earlier, own))
        if self._callback is not None:
            from offcopy._reports import Bytes, Progress

            files, directories, seconds, *steps = totals
            done = files + directories if self._removes else Bytes(*steps).total
            progress = Progress(done - self._reported)
            progress.files, progress.directories, progress.seconds = files, directories, seconds
            progress.bytes = Bytes(*steps)
            progress.entries_left, progress.total_known = raw["entries_left"], raw["total_known"]
            self._reported = done
            self._callback(progress)
        return totals

    def take_notices(self) -> list[tuple[str, str, str]]:
        taken, self.notices = self.notices, []
        return taken

    def finish(self, outcome: dict[str, Any]) -> list[dict[str, Any]]:
        """Reports the end of a job, warns once of each kind of notice, and returns the failures."""
        self._earlier = self.on_progress(outcome["progress"])
        for kind, path, message in self.take_notices():
            if kind not in self._warned:
                self._warned.add(kind)
                _warn_caller(f"{message}: {path!r}")
        return list(outcome["errors"])
