"""Reading a judge's verdict however it is dressed, and only when it is clear."""

import re
from collections.abc import Sequence

from eval_protocol.scorers._answer_reader import as_seen, json_field

_DRESS = r"(?:[^\w?]|_|\\(?:boxed|text|textbf)\b){0,24}?"
_LEADS_IN = rf"verdict(?:[*_]{{0,2}} is\b(?: a\b)?)?{_DRESS}(?:(?:the (?:answer|response)|it|this) is (?:a )?{_DRESS})?"
_LABELLED = re.compile(r"^[^\w\n]{0,8}(?:final )?verdict[*_`\"' ]{0,8}[:=]", re.IGNORECASE | re.MULTILINE)
_NOT_MEANT = re.compile(
    r"(?:\bnot|n't|\bcannot|\bnever|\bor)(?: (?!so\b|thus\b|hence\b|therefore\b)\w+){0,2}[ \"'*`]{1,4}\Z"
    r"|\b(?:if|unless)\b(?:(?!\b(?:but|so)\b)[^.;:])*\Z",
    re.IGNORECASE,
)
_CLOSING = r"(?:[^\w\s?/.,;:(\u2013\u2014-]|_| (?!\w)){0,12}"
_ENDS = re.compile(
    rf"{_CLOSING}(?:$|(?<=<)/|(?<=[\"'|\u2600-\u27bf\U0001f300-\U0001faff])"
    r"|[.,;:](?!\d)|[(\u2013\u2014]|- | (?:because|since|as)\b)",
    re.IGNORECASE | re.MULTILINE,
)
_QUALIFIED = re.compile(
    r"[^\w\n.]{0,8}(?:or|if|only if|unless|provided|assuming|maybe)\b|[^\w\n]{0,4}\?", re.IGNORECASE
)
_RANKING = re.compile(
    r"\branking(?: is)? ?:\s{0,8}(\d{1,4}(?: ?[>=] ?\d{1,4})++)(?= ?(?:$|[.}]|\((?!or\b)))",
    re.IGNORECASE | re.MULTILINE,
)


class UnclearError(Exception):
    pass


def read_verdict(reply: str, labels: Sequence[str], material: str = "") -> str:
    """One of the labels. `material` is what the judge was shown, and may be quoting."""
    by_spelling = {as_seen(label).lower(): label for label in labels}
    label = _any_of(labels)
    text = as_seen(reply)
    if (field := json_field(text, ("finalverdict", "verdict"))) is not None:
        text = f"verdict: {field}"
    if all(name.isdigit() for name in labels):
        text = re.sub(rf"(?<=\d) ?(?:/|out of) ?{max(map(int, labels))}\b(?!\.\d)", "", text)
    given = [
        found
        for found in re.finditer(f"{_LEADS_IN}{label}", text, re.IGNORECASE)
        if not _NOT_MEANT.search(text[max(0, found.start() - 80) : found.start()].rpartition("\n")[2])
    ]
    another = re.compile(rf"[^\w\n.]{{1,6}}{label}{_CLOSING}[.)]?$", re.IGNORECASE | re.MULTILINE)
    clear = [
        found
        for found in given
        if _ENDS.match(text, found.end())
        and not (_QUALIFIED.match(text, found.end()) or another.match(text, found.end()))
    ]
    if not clear or _LABELLED.search(text, clear[-1].end()):
        if not given and not _LABELLED.search(text) and (alone := _alone(text, label, as_seen(material))):
            return by_spelling[alone]
        raise UnclearError("The judge gave no verdict")
    last = clear[-1]
    before = text[: last.start()].rpartition("\n")[2]
    has_last_word = "\n" not in text[last.end() :].rstrip() and re.fullmatch(
        r"[\W_]*(?:final )?", before, re.IGNORECASE
    )
    if len({found["label"].lower() for found in given}) > 1 and not has_last_word:
        raise UnclearError("The judge gave conflicting verdicts")
    return by_spelling[last["label"].lower()]


def read_ranking(reply: str, count: int) -> list[int]:
    """The place of each of that many answers, from 0 for the best. Equals share one."""
    lines = _RANKING.findall(re.sub(r"[*_`$\[\]#\"]|\banswer ?(?=\d)", "", as_seen(reply), flags=re.IGNORECASE))
    tiers = [tier.split("=") for tier in lines[-1].split(">")] if lines else []
    placed = sorted((int(number), place) for place, tier in enumerate(tiers) for number in tier)
    if [number for number, _ in placed] != list(range(1, count + 1)):
        raise UnclearError("The judge gave no ranking of all the answers")
    return [place for _, place in placed]


def defused(material: str, labels: Sequence[str]) -> str:
    """So that a judge which quotes the material does not seem to give a verdict. A ranking has no labels."""
    labelled = f"|{_LEADS_IN}{_any_of(labels)}" if labels else r"|ranking[\W_is]{0,24}(?:answer ?)?\d"
    claim = re.compile(rf"(?=verdict[\s*_`\"']{{0,8}}[:=]{labelled})(?:verdict|ranking)", re.IGNORECASE)
    seen = as_seen(material)
    if len(claim.findall(seen)) > len(claim.findall(material)):
        material = seen
    return claim.sub(r"\g<0> (as claimed)", material)


def _any_of(labels: Sequence[str]) -> str:
    spellings = sorted((re.escape(as_seen(label)) for label in labels), key=len, reverse=True)
    # The sign of -1 is not dress.
    return rf"(?!(?<=-)\d)(?<![^\W_])(?P<label>{'|'.join(spellings)})(?:ed)?(?![^\W_])"


def _alone(text: str, label: str, material: str) -> str | None:
    """A label that is the whole of the first or the last line."""
    heading = r"(?:(?:result|grade|decision|judge?ment)[*_]{0,2}:[*_ ]{0,5})?"
    line = re.compile(rf"^[^\w\n?-]{{0,8}}{heading}{label}[^\w\n?]{{0,8}}$", re.IGNORECASE | re.MULTILINE)
    found = list(line.finditer(text))
    said = {one["label"].lower() for one in found}
    if len(said) != 1 or not (found[0].start() == 0 or found[-1].end() == len(text)):
        return None
    may_be_quoted = "\n" in text and any(one["label"].lower() in said for one in line.finditer(material))
    return None if may_be_quoted else said.pop()
