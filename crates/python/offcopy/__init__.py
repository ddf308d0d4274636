"""`shutil`'s copies, moves and removals on a storage-aware, parallel engine.

`import offcopy as shutil` is the whole migration: `copyfile`, `copy`, `copy2`, `copytree`, `move`
and `rmtree` run on the engine, and the other names are `shutil`'s own. `sync`, `compare`, `concat`
and `probe` are offcopy's, and `offcopy.pg` makes branches of PostgreSQL clusters.

Operations take two more keywords. `jobs` fixes how many things are done at once, which otherwise
adapts to the storage. `progress` is called with a `Progress` about ten times a second and at the
end. Callbacks run on the calling thread, and the GIL is released in between.

Copies, moves, removals and `sync` also take `mounts`: "auto", "never", or the most extra mounts of
an NFS share to work through.
"""

import importlib as _importlib
import shutil as _shutil
import typing as _typing
from shutil import Error, SameFileError, SpecialFileError, ignore_patterns

from offcopy._control import StorageWarning
from offcopy._copying import copy, copy2, copyfile, copytree
from offcopy._native import VERSION as __version__
from offcopy._removing import move, rmtree

# These load on first use, because dataclasses take longer to import than all the rest.
if _typing.TYPE_CHECKING:
    from offcopy import pg as pg
    from offcopy._migration import compare, concat, probe, sync
    from offcopy._reports import (
        Bytes,
        CompareReport,
        Difference,
        Finding,
        IncompleteError,
        Notice,
        ProbeReport,
        Progress,
        Report,
        Storage,
        SyncReport,
    )

__all__ = [
    "Bytes",
    "CompareReport",
    "Difference",
    "Error",
    "Finding",
    "IncompleteError",
    "Notice",
    "ProbeReport",
    "Progress",
    "Report",
    "SameFileError",
    "SpecialFileError",
    "Storage",
    "StorageWarning",
    "SyncReport",
    "__version__",
    "compare",
    "concat",
    "copy",
    "copy2",
    "copyfile",
    "copytree",
    "ignore_patterns",
    "move",
    "probe",
    "rmtree",
    "sync",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> _typing.Any:
    if name == "pg":
        return _importlib.import_module("offcopy.pg")
    if name in __all__:
        home = "offcopy._reports" if name[0].isupper() else "offcopy._migration"
        return getattr(_importlib.import_module(home), name)
    if name.startswith("_") or not hasattr(_shutil, name):
        raise AttributeError(f"module 'offcopy' has no attribute {name!r}")
    return getattr(_shutil, name)
