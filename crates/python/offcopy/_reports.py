"""What operations return, and what they tell a callback."""

from __future__ import annotations

import shutil
from dataclasses import dataclass


@dataclass(frozen=True)
class Bytes:
    """Bytes by the step that each took. `on_server` is the part of `offloaded` that a server was
    seen to copy."""

    skipped: int
    shared: int
    offloaded: int
    streamed: int
    on_server: int

    @property
    def total(self) -> int:
        return self.skipped + self.shared + self.offloaded + self.streamed


class Progress(int):
    """The work done since the last call: bytes, or for `rmtree` entries.

    As a number it suits `tqdm.update`. Its attributes count from the start of the job.
    `entries_left` is a lower bound until `total_known`.
    """

    files: int
    directories: int
    bytes: Bytes
    seconds: float
    entries_left: int
    total_known: bool


@dataclass(frozen=True)
class Report:
    """What a job has done. `files` counts every entry that is not a directory."""

    files: int
    directories: int
    bytes: Bytes
    seconds: float


@dataclass(frozen=True)
class Notice:
    """Something that the destination cannot keep or do at all, first met at `path`.

    `kind` is owners, modes, times, symlinks, hard-links, special-files, xattrs, labels, acls,
    nfs4-acls or atomic; more may be added. The message is for people.
    """

    kind: str
    path: str
    message: str


@dataclass(frozen=True)
class SyncReport(Report):
    """What `sync` has changed, or would have. A mended entry kept its data. `mounts` counts the
    extra mounts that were made."""

    created: int
    replaced: int
    mended: int
    deleted: int
    mounts: int = 0
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Difference:
    """One way in which an entry differs. `path` is relative to the two trees.

    `aspect` is missing, extra, type, size, content or target; with metadata also mode, owner,
    time, xattrs or links. For content, `offset` is that of the first byte that differs.
    """

    path: str
    aspect: str
    offset: int | None


@dataclass(frozen=True)
class CompareReport(Report):
    """The first 10,000 differences, and how many there are. It is true if there are none."""

    differences: list[Difference]
    difference_count: int

    @property
    def equal(self) -> bool:
        return self.difference_count == 0

    def __bool__(self) -> bool:
        return self.equal


@dataclass(frozen=True)
class Finding:
    """Whether a step works or an attribute survives; `None` if that could not be tried. The texts
    are for people."""

    works: bool | None
    cause: str | None
    cure: str | None


_UNTRIED = Finding(None, None, None)


@dataclass(frozen=True)
class Storage:
    """One side of a copy. `round_trip` is in seconds."""

    directory: str
    filesystem: str | None
    mount_point: str | None
    round_trip: float


@dataclass(frozen=True)
class ProbeReport:
    """What a copy from `source` to `destination` would do, and what it would keep."""

    source: Storage
    destination: Storage
    holes: Finding
    reflink: Finding
    offload: Finding
    owners: Finding = _UNTRIED
    modes: Finding = _UNTRIED
    acls: Finding = _UNTRIED
    xattrs: Finding = _UNTRIED
    hard_links: Finding = _UNTRIED
    symlinks: Finding = _UNTRIED
    case: Finding = _UNTRIED
    times: Finding = _UNTRIED
    atomic: Finding = _UNTRIED
    extra_mounts: Finding = _UNTRIED


class IncompleteError(shutil.Error):
    """Some entries of a `sync` or `compare` failed. `errors` has the first 10,000 failures, and
    `report` what was done besides."""

    def __init__(self, errors: list[OSError], report: Report) -> None:
        super().__init__(errors)
        self.errors, self.report = errors, report

    def __reduce__(self) -> tuple[type[IncompleteError], tuple[list[OSError], Report]]:
        return type(self), (self.errors, self.report)

    def __str__(self) -> str:
        others = len(self.errors) - 1
        return f"{self.errors[0]}" + (f" (and {others} more)" if others else "")
