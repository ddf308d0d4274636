import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def links(scratch):
    """A folder in which offcopy has the names of the tools that it replaces, for any user."""
    folder = scratch / "links"
    folder.mkdir()
    shutil.copy(os.environ["OFFCOPY"], folder / "offcopy")
    for name in ("cp", "mv", "rm", "pfutils"):
        (folder / name).symlink_to("offcopy")
    return folder


@pytest.fixture
def gnu(scratch):
    """A folder with the programs of GNU coreutils 9.11, for any user."""
    folder = scratch / "gnu"
    folder.mkdir()
    for name in ("cp", "mv", "rm"):
        shutil.copy(Path(os.environ["GNU_BIN"], name), folder)
    return folder
