import pytest

from labkit.ranks import delayed_hosts


@pytest.fixture
def store(mount):
    """What the server holds."""
    return mount("tmpfs")


@pytest.fixture
def hosts(scratch, stack, store):
    return stack.enter_context(delayed_hosts(scratch, store, 5, rtt_us=200))
