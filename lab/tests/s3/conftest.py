import os
from pathlib import Path

import pytest


class ScoutFS:
    """A folder, and the environment in which it seems to be on ScoutFS. See scoutfs.c."""

    def __init__(self, folder, log):
        self.folder, self.log = folder, log
        log.touch()

    def environment(self, fault=""):
        stand_in = Path(os.environ["LAB_CACHE"]) / "scoutfs.so"
        return {"LD_PRELOAD": str(stand_in), "SCOUTFS_LOG": str(self.log), "SCOUTFS_FAULT": fault}

    def moved(self):
        return sum(map(int, self.log.read_text().split()))


@pytest.fixture
def scoutfs(mount, scratch):
    return ScoutFS(mount("btrfs"), scratch / "moves")
