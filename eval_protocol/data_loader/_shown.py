"""A workbook's numbers and dates as their formats show them, in English. The reader gives only value and format."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

from eval_protocol.data_loader._faults import Fault, excerpt

_TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|e[+-]|y+|m+|d+|h+|s+|.')
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_LONGEST_FORMAT = 255
# These built-in formats follow the viewer's country, so the file does not say how they were shown.
_BY_COUNTRY = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_DAY_ZERO = datetime(1899, 12, 31)


def shown(value: float | date | time | timedelta, code: str) -> str:
    sections: list[list[str]] = [[]]
    if len(code) > _LONGEST_FORMAT:
        raise _unknown(code)
    for token in _TOKEN.findall(_BY_COUNTRY.get(code, code)):
        if token.startswith(("[<", "[>", "[=")):
            raise _unknown(code)
        sections.append([]) if token == ";" else sections[-1].append(token)
    if not isinstance(value, int | float):
        return _moment(value, sections[0]).strip()
    # A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3.
    number = Decimal(value) if isinstance(value, int) else Decimal(f"{value:.15g}")
    if not number.is_finite() or number.adjusted() > 308:
        raise Fault("the number is too large for a spreadsheet")
    own = 1 if number < 0 and len(sections) > 1 else 2 if number == 0 and len(sections) > 2 else 0
    if own and "@" in sections[own]:
        own = 0
    text = _number(number.copy_abs(), sections[own], code).strip()
    return f"-{text}" if number < 0 and not own and re.search("[1-9]", text) else text


def _unknown(code: str) -> Fault:
    return Fault(f"the number format {excerpt(code)} is not understood. Choose a plainer one, or save as CSV")


def _literal(token: str) -> str:
    if token[0] == "[":  # A colour or a language, or a currency as in [$€-407].
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": ""}.get(token[0], token)


def _number(number: Decimal, tokens: list[str], code: str) -> str:
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    if not places or "general" in map(str.lower, tokens):
        plain = f"{number:f}" if -10 < number.adjusted() < 21 else f"{float(number):.15G}"
        return "".join(plain if token.lower() in ("general", "@") else _literal(token) for token in tokens)
    start, end = places[0] - (tokens[: places[0]][-1:] == ["."]), places[-1] + 1
    while end < len(tokens) and (
        tokens[end] == "," or ("/" in tokens[start : end + 1] and tokens[end] in "/123456789")
    ):
        end += 1
    number = number.scaleb(2 * tokens.count("%"), _EXACT)
    before, after = ("".join(map(_literal, part)) for part in (tokens[:start], tokens[end:]))
    pattern = "".join(map(_literal, tokens[start:end]))
    if match := re.fullmatch(r"([0#?,]*)(?:\.([0#?]*))?(,*)", pattern):
        whole = match[1].rstrip(",")
        thousands = len(match[1]) - len(whole) + len(match[3])
        text = _fixed(number.scaleb(-3 * thousands, _EXACT), whole, match[2] or "")
    elif match := re.fullmatch(r"0(?:\.(0+))?[Ee]\+(0+)", pattern):
        rounded = Context(prec=len(match[1] or "") + 1, rounding=ROUND_HALF_UP).plus(number)
        power = rounded.adjusted() if rounded else 0
        text = f"{_fixed(rounded.scaleb(-power), '0', match[1] or '')}E{power:+0{len(match[2]) + 1}d}"
    elif match := re.fullmatch(r"([0#?]+ )?[#?]+/([#?]{1,9}|[1-9]\d*)", pattern):
        text = _fraction(number, match[2], mixed=bool(match[1]))
    elif re.fullmatch(r"0[0 ()-]*", pattern):  # Postal codes and the like.
        digits = list(_fixed(number, "0" * pattern.count("0"), ""))
        filled = [digits.pop() if mark == "0" else mark for mark in reversed(pattern)]
        text = "".join([*digits, *reversed(filled)])
    else:
        raise _unknown(code)
    return before + text + after


def _fixed(number: Decimal, whole: str, decimals: str) -> str:
    left, _, right = f"{number.quantize(Decimal(1).scaleb(-len(decimals)), context=_EXACT):f}".partition(".")
    left, right = left.lstrip("0").rjust(whole.count("0"), "0"), right.rstrip("0").ljust(decimals.count("0"), "0")
    if "," in whole:
        left = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", left)
    return f"{left}.{right}" if right else left


def _fraction(number: Decimal, below: str, *, mixed: bool) -> str:
    parts = int(below) if below.isdecimal() else Fraction(number).limit_denominator(10 ** len(below) - 1).denominator
    count = int(number * parts + Decimal("0.5"))
    whole, rest = divmod(count, parts)
    if not mixed:
        return f"{count}/{parts}"
    return f"{whole or ''} {rest}/{parts}".strip() if rest else str(whole)


def _moment(value: date | time | timedelta, tokens: list[str]) -> str:
    if isinstance(value, timedelta):
        at = _DAY_ZERO + abs(value)
    elif isinstance(value, time):
        at = datetime.combine(_DAY_ZERO, value)
    else:
        at = value if isinstance(value, datetime) else datetime.combine(value, time())
    codes = [token.lower() for token in tokens]
    decimals = min(codes.count("0"), 6)
    at += timedelta(microseconds=10 ** (6 - decimals) // 2) if at.year < datetime.max.year else timedelta()
    fraction = iter(f"{at.microsecond:06d}")
    units = [(place, code.strip("[]")[0]) for place, code in enumerate(codes) if re.fullmatch(r"\[?[ymdhs]+\]?", code)]
    letters = f" {''.join(letter for _, letter in units)} "
    # An m is minutes after hours or before seconds, and otherwise the month.
    minutes = {place for n, (place, _) in enumerate(units) if letters[n] == "h" or letters[n + 2] == "s"}
    month, day = _MONTHS.split()[at.month - 1], _DAYS.split()[at.weekday()]
    numbers = {"d": at.day, "h": (at.hour % 12 or 12) if "am/pm" in codes else at.hour, "s": at.second}
    words = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day}
    words["am/pm"] = "AM" if at.hour < 12 else "PM"
    parts = ["-"] if isinstance(value, timedelta) and value < timedelta() else []
    for place, code in enumerate(codes):
        if code in words:
            parts.append(words[code])
        elif re.fullmatch(r"\[(h+|m+|s+)\]", code):
            elapsed = int((at - _DAY_ZERO).total_seconds()) // {"h": 3600, "m": 60, "s": 1}[code[1]]
            parts.append(f"{elapsed:0{len(code) - 2}d}")
        elif code[0] == "y":
            parts.append(f"{at.year:04d}"[0 if len(code) > 2 else 2 :])
        elif code[0] in "mdhs":
            parts.append(f"{numbers.get(code[0], at.minute if place in minutes else at.month):0{len(code)}d}")
        else:
            parts.append(next(fraction, "0") if code == "0" else _literal(tokens[place]))
    return "".join(parts)
