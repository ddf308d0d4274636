import os

import pytest


@pytest.fixture
def room(mount, monkeypatch):
    """The working directory, on a filesystem of its own."""
    room = mount("tmpfs")
    monkeypatch.chdir(room)
    return room


@pytest.fixture
def link(scratch):
    """offcopy under rsync's name."""
    (scratch / "bin").mkdir()
    (scratch / "bin/rsync").symlink_to(os.environ["OFFCOPY"])
    return scratch / "bin/rsync"
