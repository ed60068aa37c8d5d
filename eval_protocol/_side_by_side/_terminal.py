"""Standings as a table of text. The page's `lib/standings.ts` writes each figure the same way."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

from rich.cells import cell_len

from eval_protocol._side_by_side._standings import Slice, Standing, Standings
from eval_protocol._text import one_line

_VERDICTS = {"best": "best", "worse": "worse", "inconclusive": "not shown worse"}
_LEFT_ALIGNED = ("Run", "Score [95%]", "Verdict")
_COMPARING = ("From best", "p", "Verdict")
_UNKNOWN = "-"


def standings_lines(found: Standings) -> list[str]:
    warnings = [one_line(warning, 400) for warning in found.warnings]
    if not found.overall.standings:
        return warnings
    roles = list(dict.fromkeys(role for standing in found.overall.standings for role in standing.cost_by_role))
    parts = [found.overall, *found.slices]
    tables = [[_cells(standing, roles if len(roles) > 1 else []) for standing in part.standings] for part in parts]
    alone = len(found.overall.standings) == 1
    header = {heading: heading for heading in tables[0][0] if not (alone and heading in _COMPARING)}
    everything = [header, *(cells for table in tables for cells in table)]
    widths = {heading: max(cell_len(cells[heading]) for cells in everything) for heading in header}
    lines = []
    for part, table in zip(parts, tables, strict=True):
        lines += [_title(part, None if part is found.overall else found.by)]
        lines += [*(_line(cells, widths) for cells in (header, *table)), ""]
    units = "Cost is in dollars for 1,000 rollouts; tokens and latency are for one."
    lines.append(units if alone else f"{units} p allows for every comparison.")
    return lines + warnings


def _title(part: Slice, field: str | None) -> str:
    name = part.label if field is None else f"{field} = {part.label}"
    return f"{one_line(name)}: {part.questions:,} shared question{'s' * (part.questions != 1)}"


def _line(cells: dict[str, str], widths: dict[str, int]) -> str:
    gaps = {heading: " " * (width - cell_len(cells[heading])) for heading, width in widths.items()}
    padded = (cells[name] + gap if name in _LEFT_ALIGNED else gap + cells[name] for name, gap in gaps.items())
    return "  ".join(padded).rstrip()


def _cells(standing: Standing, roles: Sequence[str]) -> dict[str, str]:
    p, costs = standing.p_value, standing.cost_by_role
    interval = "" if standing.ci_low is None else f" [{_fixed(standing.ci_low, 3)}, {_fixed(standing.ci_high, 3)}]"
    return {
        "Run": one_line(standing.name, 300),
        "Score [95%]": _fixed(standing.score, 3) + interval,
        "From best": "" if p is None else _fixed(standing.difference, 3),
        "p": "" if p is None else "<0.001" if p < 0.001 else _fixed(p, 3),
        "Verdict": _VERDICTS[standing.verdict],
        "Cost": _dollars(standing.cost_dollars),
        **{f"({one_line(role, 40)})": _dollars(costs.get(role, 0.0)) for role in roles},
        "Tokens": _fixed(standing.tokens, 0),
        "Median": _fixed(standing.latency_median, 2, "%ss"),
        "p95": _fixed(standing.latency_p95, 2, "%ss"),
    }


def _dollars(each: float | None) -> str:
    return _UNKNOWN if each is None else _fixed(1000 * each, 2 if 1000 * each >= 1 else 4, "$%s")


def _fixed(value: float | None, places: int, form: str = "%s") -> str:
    """Halves round away from zero, as in a browser."""
    if value is None or not math.isfinite(value):
        return _UNKNOWN
    if abs(value) >= 1e21:
        return form % repr(value)
    return form % Decimal(value + 0.0).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP)
