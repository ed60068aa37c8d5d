"""Running Python's cycle collector less often while we work.

By default it runs every few hundred allocations, and takes a fifth of our imports and a tenth of a run. What it finds
there, modules and rows in flight, is all still in use.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 100_000


@contextmanager
def fewer_collections(allocations: int = _ALLOCATIONS) -> Iterator[bool]:
    """Gives whether it changed the setting, which it then restores."""
    before = gc.get_threshold()
    if raised := 0 < before[0] < _ALLOCATIONS:
        # An older generation is due after ten passes over the younger, which would be ten million allocations for the
        # oldest. An episode that outlives a pass, and is then left in a cycle, must not wait so long.
        gc.set_threshold(allocations, 1, 1)
    try:
        yield raised
    finally:
        if raised and gc.get_threshold()[0] == allocations:
            gc.set_threshold(*before)


@contextmanager
def importing() -> Iterator[None]:
    """What is made inside will last, so it joins the oldest generation without being examined on the way."""
    with fewer_collections(10 * _ALLOCATIONS) as is_outermost:
        yield
        if is_outermost and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
