"""Knows a log's first line when it comes again. A program opens with the same words each time that it is launched."""

from __future__ import annotations

import re
from collections.abc import Sequence

from loss_doctor.formats.vocabulary import COUNTERS, Sense, Vocabulary
from loss_doctor.model.log import SIDE_BAR, Heading
from loss_doctor.readers.text.fields import Field

_LEAST_LETTERS, _MOST_LETTERS = 12, 40  # fewer are no line of their own, and later ones name the launch's settings
_SEARCHED_CHARACTERS = 200
_MOST_TRIED = 10  # kinds of line; a later one does not open the log
_MOST_OF_A_STEP = 10  # numbers on a line; one with more lists settings
# Anything but letters, and the folder with which all of a library's warnings begin.
_NOT_WORDING = re.compile(r"^(?:[A-Z]:)?[/\\]\S*[/\\]|[\W\d_]+")
_IN_A_TRACE = re.compile(r"^\s|\bline \d+, in ")  # a terminal may have wrapped the frame


class FirstLine:
    """The first line that has enough words, and is not of a kind that a job prints again as it trains."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._wording = ""
        self._tried = 0

    def matches(self, text: str, fields: Sequence[Field]) -> bool:
        """Whether a line is worded like the first. Lines are given in the log's order."""
        wording = _NOT_WORDING.sub("", text[:_SEARCHED_CHARACTERS])[:_MOST_LETTERS]
        if not self._wording and self._tried < _MOST_TRIED:
            self._tried += 1
            if any(self._vocabulary.means(field.name, Sense.LOSS, Sense.ACCURACY) for field in fields):
                self._tried = _MOST_TRIED
            elif len(wording) >= _LEAST_LETTERS and not _IN_A_TRACE.search(text) and not self._may_recur(fields):
                self._wording = wording
        return bool(wording) and wording == self._wording

    def _may_recur(self, fields: Sequence[Field]) -> bool:
        counts = any(self._vocabulary.means(field.name, *COUNTERS) for field in fields)
        is_a_heading = any(field.name in (SIDE_BAR, *Heading) for field in fields)
        return is_a_heading or (counts and len(fields) <= _MOST_OF_A_STEP)
