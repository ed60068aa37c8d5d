"""Ids that people can read aloud, such as `bakomi-tesula-123456`."""

import os
import random

_SYLLABLES = [consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"]
_PAIRS = [first + second for first in _SYLLABLES for second in _SYLLABLES]
# Our own, since users seed `random`. Asking the system each time would give up the GIL.
_source = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_source.seed)


def generate_id() -> str:
    """One of 2.6e17 ids.

    A rollout's id is its key in the store, and a list of real words would repeat within a million rows.
    """
    bits, number = divmod(_source.getrandbits(96), 1_000_000)
    bits, a = divmod(bits, len(_PAIRS))
    bits, b = divmod(bits, len(_PAIRS))
    c, d = divmod(bits % len(_PAIRS), len(_SYLLABLES))
    return f"{_PAIRS[a]}{_SYLLABLES[c]}-{_PAIRS[b]}{_SYLLABLES[d]}-{number:06}"
