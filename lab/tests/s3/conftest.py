import os
from pathlib import Path

import pytest

from labkit import gateway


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


@pytest.fixture
def serve(stack):
    """serve(root, *flags) starts a gateway over a root that has the bucket `lab`."""

    def serve(root, *flags, **options):
        if "--read-only" not in flags:
            (root / "lab").mkdir(exist_ok=True)
        return stack.enter_context(gateway.offcopy(root, *flags, **options))

    return serve


@pytest.fixture
def root(mount):
    return mount("xfs")


@pytest.fixture
def s3(serve, root):
    return serve(root)
