"""`sync`, `compare`, `concat` and `probe`."""

from __future__ import annotations

import errno
import os
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

from offcopy import _native
from offcopy._control import AnyPath, Control, Mounts, OnProgress, native_path, os_error
from offcopy._reports import (
    Bytes,
    CompareReport,
    Difference,
    Finding,
    IncompleteError,
    Notice,
    ProbeReport,
    Report,
    Storage,
    SyncReport,
)

R = TypeVar("R", bound=Report)


def _counts(raw: dict[str, Any]) -> tuple[int, int, Bytes, float]:
    """The fields of a `Report`."""
    return raw["files"], raw["directories"], Bytes(*raw["bytes"]), raw["seconds"]


def _paths(paths: Iterable[AnyPath], argument: str) -> list[str]:
    # A lone string would otherwise be read as its letters.
    if isinstance(paths, (str, bytes, os.PathLike)):
        raise TypeError(f"{argument} takes a list, not one {type(paths).__name__}")
    return [native_path(path) for path in paths]


def _locate(operand: AnyPath, *allowed: str) -> tuple[str, str]:
    """The text of an operand and its place, which must be local or one of those `allowed`."""
    path = native_path(operand)
    place, refusal, warning = _native.locate(path)
    if place == "host" and place not in allowed:
        refusal = "it names another host, which only one operand of sync may"
    if place == "bucket" and place not in allowed:
        refusal = "it names a bucket, which only sync takes, and not with another host"
    if refusal:
        raise OSError(errno.EREMOTE, refusal, os.fspath(operand))
    if warning:
        warnings.warn(warning, stacklevel=3)
    return path, place


def _flags(**given: object) -> list[str]:
    """Options as the command line writes them."""
    named = {f"--{name.replace('_', '-')}": value for name, value in given.items()}
    taken = {
        name: value for name, value in named.items() if value is not None and value is not False
    }
    return [name if value is True else f"{name}={value}" for name, value in taken.items()]


def _patterns(include: Iterable[AnyPath], exclude: Iterable[AnyPath]) -> list[tuple[bool, str]]:
    included, excluded = _paths(include, "include"), _paths(exclude, "exclude")
    return [(True, text) for text in included] + [(False, text) for text in excluded]


def _checked(report: R, failures: list[dict[str, Any]], model: AnyPath) -> R:
    errors = [os_error(failure, model) for failure in failures]
    if len(errors) == 1 and report.files + report.directories == 0:
        raise errors[0]
    if errors:
        raise IncompleteError(errors, report)
    return report


def sync(
    src: AnyPath,
    dst: AnyPath,
    *,
    delete: bool = False,
    max_delete: int | None = None,
    checksum: bool = False,
    dry_run: bool = False,
    include: Iterable[AnyPath] = (),
    exclude: Iterable[AnyPath] = (),
    only: Iterable[AnyPath] | None = None,
    one_file_system: bool = False,
    verify: bool = False,
    fsync: bool = False,
    bwlimit: int | None = None,
    jobs: int | None = None,
    mounts: Mounts = "auto",
    progress: OnProgress = None,
    rsh: str | None = None,
    remote_path: str | None = None,
    timeout: int | None = None,
    endpoint_url: str | None = None,
    profile: str | None = None,
    region: str | None = None,
    options: Iterable[str] = (),
) -> SyncReport:
    """Make `dst` equal to `src`, as `offcopy sync` does with the options of these names.

    Patterns follow rsync's rules, and `include` goes before `exclude`. `only` lists paths below
    `src`, each taken with its contents. `bwlimit` is in bytes per second. What `dst` cannot keep at
    all is listed in the report's `notices`. One operand may be on another host that has offcopy,
    such as `"nas:/backup"`; or either or both in a bucket, such as `"s3://bucket/prefix"`.
    `options` takes the command's other flags, such as `["--link-dest=../monday", "--update"]`.

    Raises an `OSError` if nothing could be done, and `IncompleteError` if some entries failed.
    """
    control = Control(jobs, progress, mounts)
    source, place = _locate(src, "host", "bucket")
    destination, _ = _locate(
        dst, *{"local": ("host", "bucket"), "bucket": ("bucket",)}.get(place, ())
    )
    switches = {"delete": delete, "checksum": checksum, "dry_run": dry_run, "verify": verify}
    switches |= {"one_file_system": one_file_system, "fsync": fsync, "recursive": only is not None}
    flags = _flags(**{name: bool(value) for name, value in switches.items()})
    flags += _flags(max_delete=max_delete if delete else None, jobs=jobs, mounts=mounts)
    flags += _flags(rsh=rsh, remote_path=remote_path, timeout=timeout)
    flags += _flags(endpoint_url=endpoint_url, profile=profile, region=region)
    patterns, paths = _patterns(include, exclude), None if only is None else _paths(only, "only")
    flags += [f"--{'include' if includes else 'exclude'}={it}" for includes, it in patterns]
    flags += _paths(options, "options")
    outcome = _native.sync([source, destination], flags, paths, bwlimit or None, control)
    notices = tuple(Notice(*fields) for fields in control.take_notices())
    counts = *_counts(outcome["progress"]), *outcome["changes"], outcome["mounts"], notices
    report = SyncReport(*counts)
    return _checked(report, control.finish(outcome), src)


def compare(
    a: AnyPath,
    b: AnyPath,
    *,
    metadata: bool = False,
    include: Iterable[AnyPath] = (),
    exclude: Iterable[AnyPath] = (),
    jobs: int | None = None,
    progress: OnProgress = None,
) -> CompareReport:
    """Compare two files or trees by their contents and, with `metadata`, their attributes.

    The report is true if they are equal. Patterns and errors are those of `sync`.
    """
    control, pair = Control(jobs, progress), (_locate(a)[0], _locate(b)[0])
    outcome = _native.compare(pair, bool(metadata), _patterns(include, exclude), control)
    differences = [Difference(*fields) for fields in outcome["differences"]]
    report = CompareReport(*_counts(outcome["progress"]), differences, outcome["difference_count"])
    return _checked(report, control.finish(outcome), a)


def concat(
    parts: Iterable[AnyPath],
    dst: AnyPath,
    *,
    consume: bool = False,
    fsync: bool = False,
    jobs: int | None = None,
    progress: OnProgress = None,
) -> Report:
    """Join `parts` into the file `dst`, which appears whole or not at all.

    `consume` removes the parts once the result is durable. A failure raises an `OSError`.
    """
    control, paths = Control(jobs, progress), _paths(parts, "parts")
    outcome = _native.concat(paths, native_path(dst), bool(consume), bool(fsync), control)
    for failure in control.finish(outcome):
        raise os_error(failure, dst)
    return Report(*_counts(outcome["progress"]))


def probe(src: AnyPath, dst: AnyPath | None = None, *, read_only: bool = False) -> ProbeReport:
    """Find out what a copy from `src` to `dst`, or within `src`, would do, and what it would keep.

    It makes scratch files and removes them; with `read_only`, none in the source.
    """
    first = _locate(src)[0]
    paths = first, first if dst is None else _locate(dst)[0]
    outcome = _native.probe(*paths, bool(read_only), Control(None, None))
    if "error" in outcome:
        raise os_error(outcome["error"], src)
    source, destination = (Storage(**outcome.pop(side)) for side in ("source", "destination"))
    findings = {name: Finding(**fields) for name, fields in outcome.items()}
    return ProbeReport(source, destination, **findings)
