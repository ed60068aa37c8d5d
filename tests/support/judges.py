"""A scripted judge that reads its material."""

import re
from itertools import groupby

from tests.support.model_server import last_text


def shown(request):
    """The outer sections of the material, by name."""
    return dict(re.findall(r"<(\w+)-[0-9a-f]{8}>\n(.*?)\n</\1-", last_text(request), re.DOTALL))


def by_length(request):
    """Passes any answer, prefers the longer, and finds a claim supported when the context has its very words."""
    sections = shown(request)
    if "first" in sections:
        first, second = len(sections["first"]), len(sections["second"])
        return f"VERDICT: {'TIE' if first == second else 'FIRST' if first > second else 'SECOND'}"
    if "answer1" in sections:
        lengths = sorted((-len(text), name[6:]) for name, text in sections.items() if name.startswith("answer"))
        tiers = (" = ".join(number for _, number in tier) for _, tier in groupby(lengths, key=lambda one: one[0]))
        return f"RANKING: {' > '.join(tiers)}"
    if "claims" in sections:
        claims = (line.split(". ", 1) for line in sections["claims"].splitlines())
        return "\n".join(
            f"CLAIM {n}: VERDICT: {'UN' * (claim not in sections['context'])}SUPPORTED" for n, claim in claims
        )
    if "question" in sections:
        return "\n".join(f"CLAIM: {claim}" for claim in sections["answer"].split(". "))
    return "VERDICT: PASS"
