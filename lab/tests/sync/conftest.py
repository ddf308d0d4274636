import signal

import pytest


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background jobs ignore Ctrl-C, and offcopy would inherit and honour that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
