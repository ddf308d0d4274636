import os

import pytest


@pytest.fixture
def link(scratch):
    """offcopy under rsync's name."""
    (scratch / "bin").mkdir()
    (scratch / "bin/rsync").symlink_to(os.environ["OFFCOPY"])
    return scratch / "bin/rsync"
