"""What a log says (`Log`), and the run it describes (`Run`). Plain data, with no I/O.

Every source is a sparse table. Its rows are in the order they were written, and a row number is the
coordinate that columns, events and findings share. A step is only a label.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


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


class Fact(NamedTuple):
    """Something that holds for the whole run, such as its precision."""

    value: str = ""
    quote: Quote | None = None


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
    facts: Mapping[str, Fact] = field(default_factory=dict)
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


class Moment(NamedTuple):
    """A place in a run. It prints as people would name it."""

    row: int
    step: float | None = None
    epoch: float | None = None  # only where steps start again each epoch
    reading: int | None = None
    unit: str = "step"

    def __str__(self) -> str:
        if self.step is None:
            return "the start" if self.reading is None else f"reading {self.reading + 1:,}"
        place = f"{self.unit} {self.step:,.10g}" if self.step % 1 else f"{self.unit} {int(self.step):,}"
        return place if self.epoch is None else f"epoch {self.epoch:g}, {place}"


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """Readings in file order, with equal-length labels."""

    name: str
    role: Role
    value: Floats
    row: Ints
    step: Floats | None = None
    epoch: Floats | None = None  # only where steps start again each epoch
    progress: Floats | None = None  # steps counted across epochs
    time: Floats | None = None
    number: Ints | None = None  # places before any selection
    unit: str = "step"

    def __len__(self) -> int:
        return len(self.value)

    def select(self, which: Mask | Ints) -> Series:
        if which.dtype == np.bool_ and which.all():
            return self
        members = {member.name: getattr(self, member.name) for member in fields(self)}
        arrays: dict[str, Any] = {
            name: value[which] for name, value in members.items() if isinstance(value, np.ndarray)
        }
        if self.number is None:
            arrays["number"] = np.flatnonzero(which) if which.dtype == np.bool_ else which
        return replace(self, **arrays)

    def finite(self) -> Series:
        return self.select(np.isfinite(self.value))

    def moment(self, index: int) -> Moment:
        index = int(index) % len(self)
        step, epoch = (_known(labels, index) for labels in (self.step, self.epoch))
        reading = index if self.number is None else int(self.number[index])
        return Moment(int(self.row[index]), step, epoch, reading, self.unit)

    def count_before(self, row: int) -> int:
        return int(np.searchsorted(self.row, self.row.dtype.type(row)))

    def latest_at(self, rows: Ints) -> Ints:
        """The index of the last reading on or before each of these rows. Earlier rows get the first reading."""
        return np.maximum(np.searchsorted(self.row, rows, side="right") - 1, 0)

    @cached_property
    def axis(self) -> Floats:
        """What to plot and align against: steps, or places where the log has none."""
        if self.progress is not None:
            return self.progress
        return np.asarray(np.arange(len(self)) if self.number is None else self.number, np.float64) + 1


def _known(labels: Floats | None, index: int) -> float | None:
    return float(labels[index]) if labels is not None and np.isfinite(labels[index]) else None


class Live(NamedTuple):
    """What a follower's clock says about a run that is still being written."""

    silent_for: float = 0.0  # seconds since the last sign of progress
    longest_wait: float = 0.0  # the longest such silence that ended
    quiet_for: float = 0.0  # seconds since anything at all was written
    timeout: float | None = None  # the user's own limit
    job_alive: bool = False  # known only where we started the job


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One training run. It may have no loss: some never reach step 1."""

    name: str
    format: str
    origin: Origin
    loss: Series | None
    others: tuple[Series, ...] = ()
    # Places in `loss` where the step counter went back, and which readings no later attempt overtook.
    restarts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    surviving: Mask | None = None
    counter: Series | None = None  # steps shown without a loss, as by a bare progress bar
    events: tuple[Event, ...] = ()
    facts: Mapping[str, Fact] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    last_words: Quote | None = None
    trailing_seconds: float | None = None  # from the last reading to the last line with a time
    reached_last_step: bool | None = None  # whether the counter got to the N of its n/N, if it has one
    live: Live | None = None
    baselines: tuple[Run, ...] = ()

    def with_role(self, role: Role) -> list[Series]:
        return [series for series in self.others if series.role is role and len(series)]

    def first(self, role: Role) -> Series | None:
        """The best series for a role. `others` is in order of merit."""
        return next(iter(self.with_role(role)), None)

    def events_of(self, *kinds: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def ends_with(self, *kinds: EventKind) -> bool:
        """Whether the log has such an event, with no reading after it."""
        last_row = int(self.loss.row[-1]) if self.loss else -1
        return any(event.row > last_row for event in self.events_of(*kinds))

    @property
    def finished(self) -> bool:
        return self.ends_with(EventKind.FINISH)

    @property
    def has_stepped(self) -> bool:
        """Whether training is under way, even if it shows no loss."""
        if self.loss or "repeats numbers" in self.facts:
            return True
        if any(len(series) > 1 and series.role is not Role.RATE for series in self.others):
            return True
        return self.counter is not None and bool(self.counter.value[-1] > self.counter.value.min())

    def keeping_indices(self, readings: Ints) -> Run:
        """Like `keeping`, at a cost that follows the stretch kept and not the whole run."""
        if self.loss is None:
            return self
        loss, after = self.loss, int(readings[-1]) + 1
        last_row = int(loss.row[after]) if after < len(loss) else int(loss.row[-1]) + 1
        others = tuple(
            series.select(np.arange(series.count_before(int(loss.row[readings[0]])), series.count_before(last_row)))
            for series in self.others
        )
        kept = np.zeros(after - int(readings[0]), np.bool_)
        kept[readings - readings[0]] = True
        return replace(self, loss=loss.select(np.arange(readings[0], after)), others=others).keeping(kept)

    def keeping(self, readings: Mask | None) -> Run:
        """The run with only these readings of the loss, and what was logged along with them."""
        loss = self.loss
        if readings is None or loss is None:
            return self
        others = tuple(series.select(readings[loss.latest_at(series.row)]) for series in self.others)
        return replace(self, loss=loss.select(readings), others=others, surviving=None, restarts=self.restarts[:0])
