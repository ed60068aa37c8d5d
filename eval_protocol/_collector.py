"""Running Python's cycle collector less often while we work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 100_000


@contextmanager
def fewer_collections() -> Iterator[None]:
    """By default it runs every few hundred allocations, and takes a fifth of our imports and a tenth of a run.

    What it finds there, modules and rows in flight, is all still in use. The outermost use restores the setting.
    """
    before = gc.get_threshold()[0]
    if raised := 0 < before < _ALLOCATIONS:
        gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        if raised and gc.get_threshold()[0] == _ALLOCATIONS:
            gc.set_threshold(before)
