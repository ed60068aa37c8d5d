"""Stored runs side by side: which to choose, and which words changed between two."""

from eval_protocol._side_by_side._names import names_of
from eval_protocol._side_by_side._pair import contrast_lines
from eval_protocol._side_by_side._rewordings import Rewording, rewordings
from eval_protocol._side_by_side._standings import MOST_RUNS, Standings, standings
from eval_protocol._side_by_side._terminal import standings_lines

__all__ = [
    "MOST_RUNS",
    "Rewording",
    "Standings",
    "contrast_lines",
    "names_of",
    "rewordings",
    "standings",
    "standings_lines",
]
