"""Knows a log's opening lines when they come again. A program begins with the same words at each launch."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loss_doctor.formats.vocabulary import COUNTERS, Sense, Vocabulary
from loss_doctor.model.log import BAR, BARE_BAR, SIDE_BAR, Heading
from loss_doctor.readers.text.fields import Field

NOT_OF_THE_OPENING = -1
_LEAST_LETTERS, _MOST_LETTERS = 12, 40  # fewer are no line of their own, and later ones name the launch's settings
_SEARCHED_CHARACTERS = 300
_MOST_WORDINGS = 5  # one or two may differ between launches
_LEAST_WITHOUT_THE_FIRST = 3  # of them; fewer may open each epoch or evaluation
_MOST_TRIED = 20  # kinds of line; a later one does not open the log
_MOST_OF_A_STEP = 10  # numbers on a line; one with more lists settings
_MOST_LAUNCHES = 2000  # a line that comes more often is part of the training loop
_SLACK = 20  # lines that one launch may print among its opening ones, and another not
_NOT_WORDING = re.compile(r"^(?:[A-Z]:)?[/\\]\S*[/\\]|[\W\d_]")  # a folder is the same for all of a library's warnings


class Recurrence(NamedTuple):
    """A line that is worded like one of the opening ones."""

    wording: int  # which of them
    offset: int
    row: int
    line: int
    frame: bytes


class Opening:
    """The first few lines that have enough words, and are not of a kind that a job prints again as it trains."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._wordings: dict[str, int] = {}
        self._tried = 0
        self._recurrences: list[Recurrence] = []
        self._counts = Counter[int]()

    def wording_of(self, text: str, fields: Sequence[Field]) -> int:
        """Returns which opening line this one is worded like, or `NOT_OF_THE_OPENING`. Lines come in order."""
        wording = _NOT_WORDING.sub("", text[:_SEARCHED_CHARACTERS])[:_MOST_LETTERS]
        if len(self._wordings) < _MOST_WORDINGS and self._tried < _MOST_TRIED:
            self._tried += 1
            if any(self._vocabulary.means(field.name, Sense.LOSS, Sense.ACCURACY) for field in fields):
                self._tried = _MOST_TRIED
            elif len(wording) >= _LEAST_LETTERS and not text[:1].isspace() and not self._may_recur(fields):
                self._wordings.setdefault(wording, len(self._wordings))
        return self._wordings.get(wording, NOT_OF_THE_OPENING)

    def _may_recur(self, fields: Sequence[Field]) -> bool:
        counts = any(self._vocabulary.means(field.name, *COUNTERS) for field in fields)
        is_a_heading = any(field.name in (BAR, BARE_BAR, SIDE_BAR, *Heading) for field in fields)
        return is_a_heading or (counts and len(fields) <= _MOST_OF_A_STEP)

    def is_routine(self, wording: int) -> bool:
        return self._counts[wording] > _MOST_LAUNCHES

    def add(self, recurrence: Recurrence) -> None:
        self._counts[recurrence.wording] += 1
        self._recurrences.append(recurrence)

    def later_launches(self) -> Iterator[Recurrence]:
        """Yields the first line of each later stretch that repeats the very first line, or most of the others."""
        marks = [mark for mark in self._recurrences if not self.is_routine(mark.wording)]
        if not marks:
            return
        first = next(_stretches(marks, reach=math.inf))
        original = {mark.wording: mark.line for mark in reversed(first)}
        end = max(original.values())
        later = [mark for mark in marks if mark.line > end and mark.wording in original]
        for stretch in _stretches(later, reach=2 * (end - first[0].line) + _SLACK):
            repeated = {mark.wording for mark in stretch}
            if first[0].wording in repeated or len(repeated) >= _LEAST_WITHOUT_THE_FIRST:
                yield stretch[0]


def _stretches(marks: Sequence[Recurrence], reach: float) -> Iterator[list[Recurrence]]:
    """Cuts the marks where they start over, or lie too many lines from the first. Ranks print each line in turn."""
    stretch: list[Recurrence] = []
    for mark in marks:
        if stretch and (
            mark.line - stretch[0].line > reach or mark.wording <= stretch[0].wording < stretch[-1].wording
        ):
            yield stretch
            stretch = []
        stretch.append(mark)
    if stretch:
        yield stretch
