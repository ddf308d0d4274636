import itertools

import pytest

from labkit.odd import Store


@pytest.fixture
def odd(scratch, stack):
    """odd("exfat") or odd("no_rename+tape") gives a new Store."""
    numbers = itertools.count()
    return lambda kind: Store(stack, scratch / f"store{next(numbers)}", kind)


@pytest.fixture
def plain(mount):
    """A filesystem that keeps everything."""
    return mount("tmpfs")
