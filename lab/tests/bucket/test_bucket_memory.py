"""Memory does not grow with the keys or with a file. The campaign has the sizes of the manual."""

import os
import subprocess
from pathlib import Path

import pytest

from labkit import buckets, gateway, trees

LIMIT = 128 << 10


def peak(server, *words):
    """In KiB."""
    command = ["time", "-f%M", os.environ["OFFCOPY"], "sync", *words]
    env = buckets.environment(server.url, Path("home").absolute())
    # glibc then allows as many arenas as on a machine with 128 cores.
    env["MALLOC_ARENA_TEST"] = "1024"
    used = int(subprocess.run(command, env=env, check=True, stderr=subprocess.PIPE).stderr)
    print(*words, f"{used >> 10} MiB", flush=True)
    return used


@pytest.fixture
def server(mount, stack, monkeypatch):
    monkeypatch.chdir(mount("tmpfs", "22G"))
    os.makedirs("root/bucket")
    return stack.enter_context(gateway.offcopy(Path("root"), "--no-fsync"))


@pytest.mark.parametrize(
    "files, folders",
    [(20_000, 20), *(pytest.param(10**6, it, marks=pytest.mark.campaign) for it in (1000, 1))],
)
def test_many_keys(server, files, folders):
    trees.empty_files(Path("src"), files, folders)
    runs = [("src", "s3://bucket/p")] * 2 + [("s3://bucket/p", "dst")] * 2
    assert max(peak(server, "--delete", *operands) for operands in runs) < LIMIT
    assert sum(len(names) for _, _, names in os.walk("dst")) == files


@pytest.mark.parametrize("size", [1 << 29, pytest.param(20 << 30, marks=pytest.mark.campaign)])
def test_a_large_file(stack, scratch, monkeypatch, size):
    monkeypatch.chdir(scratch)
    os.makedirs("root/bucket")
    server = stack.enter_context(gateway.offcopy(Path("root"), "--no-fsync"))
    with open("big", "wb") as file:
        file.truncate(size)
    assert peak(server, "big", "s3://bucket/big") < LIMIT
    assert peak(server, "s3://bucket/big", "back") < LIMIT and os.path.getsize("back") == size
