import subprocess

import pytest

from labkit.hosts import two_hosts


@pytest.fixture
def connect(scratch, stack, monkeypatch):
    """Starts the two hosts. From then on, ssh reaches only the far one."""

    def connect(**settings):
        hosts = stack.enter_context(two_hosts(scratch / "hosts", **settings))
        monkeypatch.setenv("PATH", hosts.environment["PATH"])
        monkeypatch.delenv("RSYNC_RSH", raising=False)
        return hosts

    return connect


@pytest.fixture
def hosts(connect):
    return connect()


@pytest.fixture(params=["push", "pull"])
def ends(request, room):
    """The operands for `source` and `copy`, one of which is on the far host."""
    if request.param == "push":
        return "source", f"far:{room}/copy"
    return f"far:{room}/source", "copy"


@pytest.fixture
def start(stack):
    """Starts a sync, which does not outlive the test."""

    def start(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        syncing = subprocess.Popen(["offcopy", "sync", *words], text=True, **pipes)
        stack.enter_context(syncing)
        stack.callback(syncing.kill)
        return syncing

    return start
