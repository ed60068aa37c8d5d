"""Ids that people can read aloud, such as `bakomi-tesula-123456`."""

import os

_SYLLABLES = [consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"]
_PAIRS = [first + second for first in _SYLLABLES for second in _SYLLABLES]


def generate_id() -> str:
    """One of 2.6e17 ids.

    A rollout's id is its key in the store, and a list of real words would repeat within a million rows. The bits come
    from the system, since users seed `random`.
    """
    bits, number = divmod(int.from_bytes(os.urandom(12)), 1_000_000)
    bits, a = divmod(bits, len(_PAIRS))
    bits, b = divmod(bits, len(_PAIRS))
    c, d = divmod(bits % len(_PAIRS), len(_SYLLABLES))
    return f"{_PAIRS[a]}{_SYLLABLES[c]}-{_PAIRS[b]}{_SYLLABLES[d]}-{number:06}"
