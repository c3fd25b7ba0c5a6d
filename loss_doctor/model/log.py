"""What a log says (`Log`), and the run it describes (`Run`). Plain data, with no I/O.

Every source is a sparse table. Its rows are in the order they were written, and a row number is the
coordinate that columns, events and findings share. A step is only a label.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask


class Role(Enum):
    """What a column measures."""

    LOSS = auto()
    EVAL_LOSS = auto()
    GRAD_NORM = auto()
    RATE = auto()
    LOSS_SCALE = auto()
    SKIPPED = auto()  # updates thrown away for overflow
    LOSS_OMITTED = auto()  # a step whose line has no loss, from a trainer that omits NaN
    REWARD = auto()
    PEAK = auto()  # the highest loss in each bucket of an averaged chart
    STEP = auto()
    EPOCH = auto()
    TOTAL = auto()  # the N of an n/N counter
    TIME = auto()
    BUSY = auto()  # the counter of a bar for something other than training
    RANK = auto()
    RUN = auto()
    OTHER = auto()


class EventKind(StrEnum):
    TRACEBACK = auto()
    HANDLED = auto()  # announces a traceback that does not end the job
    CLEANUP = auto()  # a frame that shows its traceback to be from tidying up at exit
    EXCEPTION = auto()
    FATAL = auto()  # a signal, an abort, the scheduler
    LAUNCHER = auto()  # says that the job died, but not why
    INTERRUPT = auto()
    CHECKPOINT = auto()
    RESUME = auto()
    SETUP = auto()
    FINISH = auto()


class Event(NamedTuple):
    """A line that matters for its words. It came just before the row numbered `row`."""

    kind: EventKind
    text: str
    row: int
    line: int | None = None
    step: float | None = None
    time: float | None = None


class Quote(NamedTuple):
    """Words of the log, and the 1-based line they are on where it has lines."""

    text: str
    line: int | None = None


class Fact(StrEnum):
    """Something that a log says of its whole run. A few carry a value, such as the size of the vocabulary."""

    FP16 = "fp16"
    BF16 = "bf16"
    T5 = "t5"
    FLASH_ATTENTION = "flash-attention"
    VOCABULARY = "vocabulary"
    DEEPSPEED = "deepspeed"
    DIFFUSION = "diffusion"
    PREFERENCE = "preference"
    NO_GRADIENTS = "no-gradients"
    LABELS_MASKED = "labels-masked"
    GTX_16 = "gtx-16"
    SEVERAL_GPUS = "several-gpus"
    DIED_EVALUATING = "died-evaluating"
    RUNNING_MEAN = "running-mean"  # the loss is the mean of its epoch so far
    TRANSFORMERS = "transformers"
    REPEATS_NUMBERS = "repeats-numbers"


@dataclass(frozen=True, eq=False, repr=False)
class Column:
    """One named quantity. NaN means that the log said NaN; what was not logged has no row."""

    name: str
    role: Role
    row: Ints
    value: Floats
    # The counters printed beside it. They tell "step 5 loss 2.3" from an epoch's summary of the same name.
    counters: tuple[str, ...] = ()

    def select(self, which: Mask | Ints | slice) -> Column:
        return replace(self, row=self.row[which], value=self.value[which])

    def on(self, rows: Ints) -> Floats:
        """The value on each of these rows, or NaN."""
        if np.array_equal(self.row, rows):
            return self.value
        if not len(self.row):
            return np.full(len(rows), np.nan)
        nearest = np.minimum(np.searchsorted(self.row, rows), len(self.row) - 1)
        return np.where(self.row[nearest] == rows, self.value[nearest], np.nan)

    def latest(self, rows: Ints) -> Floats:
        """The last value on or before each of these rows, or NaN."""
        if np.array_equal(self.row, rows) or not len(self.row):
            return self.on(rows)
        before = np.searchsorted(self.row, rows, side="right") - 1
        return np.where(before >= 0, self.value[before], np.nan)


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """Where the rows came from."""

    file: str
    line: Ints | None = None
    offset: Ints | None = None
    # Fetches the text at some offsets. Lines are read again when quoted, so that memory follows the readings.
    fetch: Callable[[Sequence[int]], list[str]] | None = None

    def line_of(self, row: int) -> int | None:
        return None if self.line is None or row >= len(self.line) else int(self.line[row])

    def quote(self, rows: Sequence[int]) -> dict[int, Quote]:
        if self.fetch is None or self.offset is None:
            return {}
        wanted = sorted({row for row in rows if row < len(self.offset)})
        texts = self.fetch([int(self.offset[row]) for row in wanted])
        return {row: Quote(text, self.line_of(row)) for row, text in zip(wanted, texts, strict=False) if text}


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """All that a reader found about one run."""

    format: str
    origin: Origin
    columns: tuple[Column, ...]
    name: str = ""  # only where the source names several runs
    events: tuple[Event, ...] = ()
    facts: Mapping[Fact, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()  # names of numbers that were seen and left out
    printed: bool = False  # console text, where bars redraw and ranks repeat
    last_words: Quote | None = None
    last_time: float | None = None

    def with_role(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role is role and len(column.row)]


# Columns that readers make up, because the log gives these numbers no name.
BAR = "(progress bar)"  # the counter of a bar that shows a loss
IDLE_BAR = "(bare progress bar)"  # and of one that shows none
EVALUATION_BAR = "(evaluation bar)"
EVALUATION_NOTICE = "(evaluation begins)"
COUNTER = "(n of N)"
LEADING_NUMBER = "(first number on the line)"
COUNTED_STEPS, COUNTED_EPOCHS = "(steps)", "(epochs)"  # as in "after 10 steps"
RECORD_STEP = "(step)"  # a step that the file format itself stores
CLOCK = "(clock)"
ELAPSED = "(elapsed)"


def total_of(counter: str) -> str:
    return f"{counter} total"
