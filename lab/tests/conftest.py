import contextlib
import itertools
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from labkit import storage


def pytest_configure():
    """A background job or `nohup` ignores these, and so would every program that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def scratch():
    """An empty folder that other users can reach, unlike pytest's own."""
    folder = Path(tempfile.mkdtemp(prefix="offcopy-lab-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def stack(scratch):
    """Closes what a test enters, before its scratch folder is removed."""
    with contextlib.ExitStack() as entered:
        yield entered


@pytest.fixture
def mount(scratch, stack):
    """mount("xfs") gives a new filesystem; mount("lagfs", backing, ...) a delayed view."""
    numbers = itertools.count()

    def mount(kind, *arguments, **options):
        point = scratch / f"{kind}{next(numbers)}"
        if kind == "lagfs":
            return stack.enter_context(storage.delayed(point, *arguments, **options))
        return stack.enter_context(storage.filesystem(point, kind, *arguments))

    return mount


@pytest.fixture
def room(mount, monkeypatch):
    """The working directory, on a filesystem of its own."""
    room = mount("tmpfs")
    monkeypatch.chdir(room)
    return room
