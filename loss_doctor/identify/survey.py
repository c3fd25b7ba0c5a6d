"""A log under study, and the record of what has been decided about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from loss_doctor.formats.vocabulary import Sense, Vocabulary
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import Column, EventKind, Heading, Log
from loss_doctor.model.run import Choice, Clue, Option

Answer = TypeVar("Answer")

# The share of cases in which something must hold to count as the rule, given stray and torn lines.
MOSTLY = 0.8
_RUNNERS_UP = 5  # that `export --explain` shows for each choice
_CLOSING_LINES = 40  # room for a summary or a traceback


@dataclass
class Survey:
    log: Log
    vocabulary: Vocabulary
    choices: list[Choice] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    meters: dict[str, Column] = field(default_factory=dict)  # the mean so far that stands beside a column's values
    # The senses of each column, cached with the log that they were worked out for.
    _senses: tuple[Log | None, Sequence[tuple[frozenset[Sense], Column]]] = (None, ())

    def columns(self, *senses: Sense) -> list[Column]:
        """Returns the columns that have values, and whose names suggest any of these senses."""
        if self._senses[0] is not self.log:
            filled = (column for column in self.log.columns if len(column))
            self._senses = self.log, [(self.vocabulary.senses(column.name), column) for column in filled]
        return [column for meant, column in self._senses[1] if not meant.isdisjoint(senses)]

    def longest_column(self, sense: Sense) -> Column | None:
        return max(self.columns(sense), key=len, default=None)

    def columns_named(self, *names: str) -> list[Column]:
        return [column for column in map(self.log.column, names) if column]

    def fit_labels(self) -> list[Column]:
        """The columns that number the fold, model or stage."""
        return [*self.columns(Sense.FOLD, Sense.STAGE), *self.columns_named(Heading.FOLD)]

    def heading_rows(self, heading: Heading) -> Ints:
        column = self.log.column(heading)
        return np.zeros(0, np.int32) if column is None else column.row

    def event_rows(self, *kinds: EventKind) -> Ints:
        return np.array(sorted(event.row for event in self.log.events if event.kind in kinds), np.int64)

    def is_near_the_end(self, row: int) -> bool:
        last_line = self.log.last_words.line if self.log.last_words else None
        return (last_line or 0) - (self.log.origin.line_of(row) or 0) <= _CLOSING_LINES

    def choose(self, question: str, options: Sequence[tuple[Option, Answer]]) -> Answer | None:
        """Records a choice, and returns the answer with the most evidence: the first of equals, or None if none."""
        ranked = sorted(options, key=lambda pair: -pair[0].score)
        if not ranked:
            return None
        self.choices.append(Choice(question, ranked[0][0], tuple(option for option, _ in ranked[1 : _RUNNERS_UP + 1])))
        return ranked[0][1]

    def note(self, question: str, answer: str, reason: str) -> None:
        """Records a decision that had no alternative."""
        self.choices.append(Choice(question, Option(answer, (Clue(0, reason),))))


@dataclass(frozen=True)
class Readings:
    """Values of a loss, with the counters that label each."""

    column: Column
    step: Floats | None = None
    epoch: Floats | None = None
    total: Floats | None = None  # the N of the step's n/N
    counter: Column | None = None  # the column that the steps came from
    logged: Floats | None = None  # the values as the log has them, where other values are judged
    epoch_name: str = "epoch"  # or the log's own word for its outer count

    def __len__(self) -> int:
        return len(self.column)

    @property
    def position(self) -> Floats | None:
        """The finest counter that there is: the steps, or else the epochs."""
        return self.epoch if self.step is None else self.step

    def select(self, which: Mask | Ints) -> Readings:
        if which.dtype == np.bool_ and which.all():
            return self
        step, epoch, total = (None if array is None else array[which] for array in (self.step, self.epoch, self.total))
        return replace(self, column=self.column.select(which), step=step, epoch=epoch, total=total)
