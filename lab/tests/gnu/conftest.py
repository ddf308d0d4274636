import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def links(scratch):
    """A directory in which offcopy has the names of the tools that it replaces, for any user."""
    directory = scratch / "links"
    directory.mkdir()
    shutil.copy(os.environ["OFFCOPY"], directory / "offcopy")
    for name in ("cp", "mv", "rm", "pfutils"):
        (directory / name).symlink_to("offcopy")
    return directory


@pytest.fixture
def gnu(scratch):
    """A directory with the programs of GNU coreutils 9.11, for any user."""
    directory = scratch / "gnu"
    directory.mkdir()
    for name in ("cp", "mv", "rm"):
        shutil.copy(Path(os.environ["GNU_BIN"], name), directory)
    return directory
