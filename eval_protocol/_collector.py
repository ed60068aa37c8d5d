"""Running Python's cycle collector less often while we work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Python collects an older generation after ten passes over the younger, and that would now be once in ten million
# allocations. An episode that has outlived a pass, and is then left in a cycle, must not wait so long.
_THRESHOLDS = (100_000, 1, 1)


@contextmanager
def fewer_collections() -> Iterator[None]:
    """By default it runs every few hundred allocations, and takes a fifth of our imports and a tenth of a run.

    What it finds there, modules and rows in flight, is all still in use. The outermost use restores the setting.
    """
    before = gc.get_threshold()
    if raised := 0 < before[0] < _THRESHOLDS[0]:
        gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        if raised and gc.get_threshold()[0] == _THRESHOLDS[0]:
            gc.set_threshold(*before)
