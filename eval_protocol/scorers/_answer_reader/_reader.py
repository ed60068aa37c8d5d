"""Which of the values that a reply mentions is its answer."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from eval_protocol.scorers._answer_reader import _phrases as phrases
from eval_protocol.scorers._answer_reader._page import Declaration, Page, json_field

_LONGEST_GAP = 60
Joint = Literal["or", "and"]


@dataclass(frozen=True, slots=True)
class Mention:
    start: int
    end: int
    value: str


@dataclass(frozen=True, slots=True)
class Run:
    """One value, or several that are named together: "A and C", or as a hedge, "12 or 15"."""

    mentions: Sequence[Mention]
    hedged: bool = False

    @property
    def start(self) -> int:
        return self.mentions[0].start

    @property
    def end(self) -> int:
        return self.mentions[-1].end

    @property
    def values(self) -> list[str]:
        return list(dict.fromkeys(mention.value for mention in self.mentions))


class Reader(ABC):
    """Reads one reply. The last declared answer counts unless it is taken back; without one, the conclusion does.

    A value that is denied is never the answer.
    """

    boxes_hold_only_answers = True

    def __init__(self, answer: str) -> None:
        field = json_field(answer)
        self.page = Page(self.plain(answer if field is None else field))
        self.text = self.page.text
        self.runs: list[Run] = []
        self.denied: list[Run] = []
        for run in self._joined(self.mentions()):
            (self.denied if self.is_denied(run) else self.runs).append(run)
        self._starts = [run.start for run in self.runs]

    @abstractmethod
    def plain(self, text: str) -> str:
        """The text with one spelling for each way to write a value."""

    @abstractmethod
    def mentions(self) -> Iterable[Mention]:
        """Every value in `self.text`, in order."""

    @abstractmethod
    def conclusion(self, runs: list[Run]) -> Run | None:
        """The answer among one or more runs, none of which is declared to be it."""

    def declared(self, run: Run, declaration: Declaration) -> Run | None:
        """The answer of a declaration that opens with `run`. None if that was no answer after all."""
        return run

    def read(self) -> Run | None:
        for declaration in self.page.declarations():
            if (run := self._opening(declaration)) is not None:
                return self._unless_taken_back(run)
            if declaration.kind == "box" and self.boxes_hold_only_answers:
                return self.concluded(declaration.start, declaration.end)
            if phrases.A_BOUND.match(self.text, declaration.start):
                return None
            if declaration.kind == "final" and (run := self.concluded(declaration.start, declaration.end)):
                return self._unless_taken_back(run)
        return self.concluded(0, len(self.text))

    def between(self, start: int, end: int) -> list[Run]:
        return self.runs[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def aside_after(self, start: int, end: int) -> int:
        """Where a closing check or an offer of more begins, or else `end`. After one, a reply concludes nothing."""
        aside = phrases.ASIDE.search(self.text, start, end)
        return aside.start() if aside and not phrases.CONCLUDES.search(self.text, aside.end(), end) else end

    def joint(self, left: Mention, right: Mention) -> Joint | None:
        if phrases.OR.fullmatch(self.text, left.end, right.start):
            return "or"
        gap = self.text[left.end : right.start]
        if phrases.AND.fullmatch(gap) and ("and" in gap or not phrases.A_NEW_CLAUSE.match(self.text, right.end)):
            return "and"
        return None

    def is_denied(self, run: Run) -> bool:
        return self._is_negated(run) or any(
            words.match(self.text, run.end) for words in (phrases.DENIED_AFTER, phrases.OPEN_ENDED)
        )

    def _is_negated(self, run: Run) -> bool:
        return bool(phrases.DENIED_BEFORE.search(self.page.before(run.start)))

    def _joined(self, mentions: Iterable[Mention]) -> Iterable[Run]:
        together: list[Mention] = []
        hedged = False
        for mention in mentions:
            near = together and mention.start - together[-1].end <= _LONGEST_GAP
            joint = self.joint(together[-1], mention) if near else None
            if together and joint is None:
                yield Run(together, hedged)
                together, hedged = [], False
            together.append(mention)
            hedged = hedged or joint == "or"
        if together:
            yield Run(together, hedged)

    def _opening(self, declaration: Declaration) -> Run | None:
        at = bisect_left(self._starts, declaration.start)
        if at and self.runs[at - 1].end > declaration.start:
            return self.runs[at - 1]  # The second box of "[12] or [15]".
        if at == len(self.runs) or (run := self.runs[at]).start - declaration.start > _LONGEST_GAP:
            return None
        if declaration.kind == "box" and run.start >= declaration.end:
            return None
        lead = self.text[declaration.start : run.start]
        if not phrases.LEADS_TO_A_VALUE.fullmatch(lead) or phrases.A_BOUND.fullmatch(lead):
            return None
        if declaration.kind == "plain" and phrases.A_COMPARISON.match(self.text, run.end):
            return None
        return self.declared(run, declaration)

    def _unless_taken_back(self, run: Run) -> Run | None:
        taken_back = phrases.TAKES_BACK.search(self.text, run.end)
        # "Option D gives 5, which is wrong" takes nothing back.
        if taken_back and not (taken_back["of_the_last"] and self._mentions_since(run, taken_back.start())):
            return self.concluded(taken_back.end(), len(self.text)) or run
        return None if self._denied_later(run) else run

    def _mentions_since(self, run: Run, end: int) -> bool:
        return any(run.end <= other.start < end for other in [*self.runs, *self.denied])

    def _denied_later(self, run: Run) -> bool:
        """A reply may call its answer false, if the question asks for that, but may not end on "it is not 12"."""
        last = self.denied[-1] if self.denied else None
        return bool(last and last.start > self.runs[-1].start and last.values == run.values and self._is_negated(last))

    def concluded(self, start: int, end: int) -> Run | None:
        runs = self.between(start, end)
        if not runs:
            return None
        run = self.conclusion(self.between(start, self.aside_after(runs[0].end, end)))
        return None if run is None or self._denied_later(run) else run


def declared_text(answer: str) -> str | None:
    """The words that a reply declares to be its answer, if it declares any."""
    if (field := json_field(answer)) is not None:
        return field
    page = Page(answer)
    last = next(page.declarations(), None)
    if last is None or phrases.TAKES_BACK.search(page.text, last.end):
        return None
    end = last.end
    while last.kind != "box" and phrases.ABBREVIATION.search(page.text, max(0, end - 4), end + 2):
        end = page.sentence_end(end + 1)
    return page.text[last.start : end].strip() or None
