"""One cluster and one guest serve all these tests. LAB_KERNEL chooses the guest's kernel."""

import itertools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from labkit import clients, network

NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def work():
    with tempfile.TemporaryDirectory(prefix="offcopy-lab-") as folder:
        (Path(folder) / "share").mkdir()
        yield Path(folder)


@pytest.fixture(scope="package")
def cluster(work):
    with network.ceph_cluster(work / "ceph") as cluster:
        yield cluster


@pytest.fixture(scope="package")
def booted(work, cluster):
    with network.guest(cluster, nfs3=True, smb=True, share=work / "share") as guest:
        # Where other users can reach it.
        clients.install(guest, "offcopy")
        clients.make_trees(guest)
        yield guest


@pytest.fixture
def delay(booted):
    yield booted.delay
    booted.delay(0)


@dataclass
class Folder:
    """One folder, as the guest's kernel client sees it and as a second client does."""

    guest: network.Guest
    inside: str
    outside: Path

    def __truediv__(self, name):
        return self.outside / name

    def attempt(self, script):
        return self.guest.attempt(f"cd {self.inside}\n{script}")

    def run(self, script):
        return self.guest.run(f"cd {self.inside}\n{script}")

    def offcopy(self, arguments, before=""):
        """Runs offcopy, and returns its bytes by step, those on the server and on the wire."""
        wire = self.guest.wire_bytes()
        report = json.loads(self.run(f"{before} /run/offcopy {arguments} --json\nsync -f ."))
        wire = self.guest.wire_bytes() - wire
        return {**report["bytes"], "server": report["bytes_on_server"], "wire": wire}


@pytest.fixture
def ceph(booted, cluster):
    """A new folder on CephFS. Its second client is ceph-fuse on the host."""
    name = f"test{next(NUMBERS)}"
    (cluster.mount / name).mkdir()
    return Folder(booted, f"/mnt/ceph/{name}", cluster.mount / name)


@pytest.fixture
def share(booted, work):
    """A new folder through which the host hands files to the guest."""
    name = f"test{next(NUMBERS)}"
    (work / "share" / name).mkdir()
    return Folder(booted, f"/mnt/share/{name}", work / "share" / name)


@pytest.fixture
def on(booted, cluster):
    """on("smb") gives that client, and a new directory on it; `outside` is the server's path."""

    def on(name):
        client, fresh = clients.client(name, booted, cluster), f"test{next(NUMBERS)}"
        booted.run(f"mkdir {client.mount}/{fresh}")
        return client, Folder(booted, f"{client.mount}/{fresh}", Path(client.server, fresh))

    return on


@pytest.fixture
def nfs(booted):
    """nfs("xfs") or nfs("ext4") gives a new folder on NFS 4.2; `outside` is the server's path."""

    def nfs(export):
        name = f"test{next(NUMBERS)}"
        inside = f"/mnt/{'nfs' if export == 'xfs' else 'nfs-ext4'}/{name}"
        booted.run(f"mkdir {inside}")
        return Folder(booted, inside, Path(f"/srv/{export}/{name}"))

    return nfs
