"""The run that a log describes: its series with their roles and steps, and its attempts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import Column, Event, EventKind, Fact, Origin, Quote
from loss_doctor.model.series import Role, Series

# A rank that waits for another spins at full speed, so being busy cannot excuse a job for ever.
_MOST_TIMEOUTS_EXCUSED = 3
_FIRST_INTERVAL = 1.5  # logging intervals; they vary a little, and a resume logs after two at the earliest
_LEAST_FOR_A_CURVE = 3  # readings; fewer are the results of a test, and show no training


class TrainingKind(StrEnum):
    SUPERVISED = auto()
    DIFFUSION = auto()
    PREFERENCE = auto()
    ADVERSARIAL = auto()
    REINFORCEMENT = auto()
    ANNEALED = auto()  # the weight of a term is still growing
    RATE_FINDER = "rate-finder"  # the learning rate is raised until the loss explodes, on purpose

    @property
    def is_nonstationary(self) -> bool:
        """Whether the objective itself moves, with an opponent, a policy or a weight, so that its level says little."""
        return self in (TrainingKind.ADVERSARIAL, TrainingKind.REINFORCEMENT, TrainingKind.ANNEALED)


class Live(NamedTuple):
    """What the clock of `watch` or `run` says about a run that is still being written."""

    silent_for: float = 0.0  # seconds since the last sign of progress
    longest_wait: float = 0.0  # the longest such silence that ended
    quiet_for: float = 0.0  # seconds since anything at all was written
    timeout: float | None = None  # the user's own limit
    job_alive: bool = False  # known only where we started the job
    why_silent: str = ""  # a harmless reason for the silence, such as a job that is still busy

    @property
    def excuse(self) -> str:
        """The harmless reason for the silence, or "" once the silence is several times the user's own timeout."""
        is_overruled = self.timeout is not None and self.silent_for > _MOST_TIMEOUTS_EXCUSED * self.timeout
        return "" if is_overruled else self.why_silent


class Stage(NamedTuple):
    """A stretch of readings that is judged by itself: a fold, a model, or a phase with another objective."""

    start: int  # the index of its first reading; it ends where the next stage begins
    name: str
    kind: TrainingKind | None = None  # only if it differs from the run's


class Length(NamedTuple):
    """How long a log says that its run is to be, and how far it got."""

    reached: float
    total: float
    unit: str
    furthest: float  # how far the run may have got without logging another line
    is_reached: bool  # in epochs, only once the last one is over


class TroubleKind(Enum):
    """The kinds of `TroubleSign`."""

    NAN = auto()  # beside a loss
    TRACEBACK = auto()
    BROKEN_SERIES = auto()  # of unknown meaning; its name stands as the quote


class TroubleSign(NamedTuple):
    """Possible trouble in a log whose loss was not found."""

    kind: TroubleKind
    times: int
    quote: Quote  # the first occurrence


class Clue(NamedTuple):
    """One piece of evidence for an option, or against it if its weight is negative."""

    weight: float
    reason: str


class Option(NamedTuple):
    """One answer to a question about a log, and the evidence for it."""

    name: str
    clues: tuple[Clue, ...] = ()

    @property
    def score(self) -> float:
        return sum(clue.weight for clue in self.clues)


class Choice(NamedTuple):
    """How one thing about a log was decided, for `export --explain`."""

    question: str
    chosen: Option
    runners_up: tuple[Option, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One training run. It may have no loss: some never reach step 1."""

    name: str
    format: str
    origin: Origin
    loss: Series | None
    others: tuple[Series, ...] = ()
    kind: TrainingKind = TrainingKind.SUPERVISED
    # The indices in `loss` where the step counter went back, and which readings no later attempt overtook.
    restarts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    surviving: Mask | None = None
    stages: tuple[Stage, ...] = ()  # empty where the whole run is judged as one
    begins_trained: bool = False  # this is one stage of a run, and its loss goes on from where the last left off
    is_earlier_stage: bool = False  # this is one stage of a run, and another follows
    is_cut_short: bool = False  # this is an earlier stage, far shorter than another, with no closing words
    is_a_rare_failure: bool = False  # this is one of a hundred stages or more, of which hardly any other fails
    counter: Series | None = None  # steps shown without a loss, as by a bare progress bar
    clock: Column | None = None  # seconds, on rows
    epochs: Column | None = None  # as the log counts them, on rows
    events: tuple[Event, ...] = ()
    facts: Mapping[Fact, str] = field(default_factory=dict)
    hyperparameters: Mapping[str, object] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    choices: tuple[Choice, ...] = ()
    guessed: bool = False  # the loss was recognised by its behaviour, not by its name
    mixture: str = ""  # why the values of the loss are not one curve, if they are not
    candidates: tuple[str, ...] = ()  # what `--loss` could name, the likeliest first
    has_stepped: bool = False  # training is under way, even if it shows no loss
    latest_counts: tuple[float, ...] = ()  # changes whenever any counter of the log moves
    last_words: Quote | None = None
    trailing_seconds: float | None = None  # from the last reading to the last line with a time
    live: Live | None = None
    baselines: tuple[Run, ...] = ()
    length: Length | None = None
    printed: bool = False  # read from console text, which rounds its values and may only hint at its steps
    siblings: tuple[Run, ...] = ()  # other runs that printed into the same log
    trouble_signs: tuple[TroubleSign, ...] = ()

    def with_role(self, role: Role) -> list[Series]:
        return [series for series in self.others if series.role is role and len(series)]

    def first(self, role: Role) -> Series | None:
        """Returns the best series for a role, or None. `others` is ordered best first."""
        return next((series for series in self.others if series.role is role and len(series)), None)

    @property
    def objective(self) -> Series | None:
        """What training is judged by: its loss, or else its reward."""
        return self.loss or self.first(Role.REWARD)

    @property
    def leading(self) -> Series | None:
        """The curve that stands for the run: its objective, or else an evaluation loss or a metric."""
        if self.loss:
            return self.loss
        roles = [Role.EVAL_LOSS, Role.ACCURACY, Role.SCORE, Role.ERROR_RATE]
        if self.kind is TrainingKind.REINFORCEMENT:
            roles.insert(0, Role.REWARD)
        return next((series for series in map(self.first, roles) if series and len(series) >= _LEAST_FOR_A_CURVE), None)

    def events_of(self, *kinds: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def events_before(self, event: Event) -> tuple[Event, ...]:
        """Returns the events that precede one of the run's own. Rows cannot tell that, since many share one."""
        return self.events[: self.events.index(event)]

    def is_of_another_cell(self, event: Event, row: int) -> bool:
        """Whether an event and a row are in different cells of a notebook, which may have been run in any order."""
        cells = self.events_of(EventKind.CELL)
        if not cells or event not in self.events:
            return False
        above_the_event = sum(other.kind is EventKind.CELL for other in self.events_before(event))
        return above_the_event != sum(cell.row <= row for cell in cells)

    def after_last_reading(self) -> list[Event]:
        """Returns the events that follow the last reading of the loss."""
        last_row = int(self.loss.row[-1]) if self.loss else -1
        return [event for event in self.events if event.row > last_row]

    def ends_with(self, *kinds: EventKind) -> bool:
        return any(event.kind in kinds for event in self.after_last_reading())

    @property
    def reached_last_step(self) -> bool:
        return self.length is not None and self.length.is_reached

    @property
    def finished(self) -> bool:
        return self.ends_with(EventKind.FINISH)

    def part(self, start: int, end: int) -> Run:
        """Returns the readings from `start` up to `end` as a run of their own, with the restarts among them."""
        part = self.keeping_indices(np.arange(start, end))
        restarts = self._restarts_within(start, end)
        assert part.loss is not None
        first_row = int(self.loss.row[start - 1]) if self.loss and start else -1
        events = tuple(event for event in self.events if event.row > first_row or event.row < 0)
        return replace(part, restarts=restarts, surviving=surviving(part.loss.axis, restarts), stages=(), events=events)

    def _restarts_within(self, start: int, end: int) -> Ints:
        return self.restarts[(self.restarts > start) & (self.restarts < end)] - start

    def keeping_indices(self, readings: Ints) -> Run:
        """Like `keeping`, at a cost that follows the stretch kept and not the whole run."""
        if self.loss is None:
            return self
        loss = self.loss
        first, after = int(readings[0]), int(readings[-1]) + 1
        others = tuple(
            series.select(np.arange(_first_with(series, loss, first), _first_with(series, loss, after)))
            for series in self.others
        )
        kept = np.zeros(after - first, np.bool_)
        kept[readings - first] = True
        restarts = self._restarts_within(first, after)
        return replace(self, loss=loss.select(np.arange(first, after)), others=others, restarts=restarts).keeping(kept)

    def keeping(self, readings: Mask | None) -> Run:
        """Returns the run with only these readings of the loss, and what was logged along with them."""
        loss = self.loss
        if readings is None or loss is None:
            return self
        others = tuple(series.select(readings[self._owners(series, loss)]) for series in self.others)
        return replace(self, loss=loss.select(readings), others=others, surviving=None, restarts=self.restarts[:0])

    def _owners(self, series: Series, loss: Series) -> Ints:
        """Returns the index of the reading of the loss that each of a series' readings was logged along with."""
        owners = loss.latest_at(series.row)
        for restart in self.restarts.tolist() if series.is_held_out else ():
            owners[_first_with(series, loss, restart) : series.count_before(int(loss.row[restart]))] = restart
        return owners


def _first_with(series: Series, loss: Series, index: int) -> int:
    """Returns where a series' readings begin that go with those of the loss from this index on.

    A training may be evaluated before it logs a loss. Those evaluations are behind the last step of the one before.
    """
    if not 0 < index < len(loss):
        return len(series) if index else 0
    first, earliest = (series.count_before(int(row)) for row in (loss.row[index], loss.row[index - 1] + 1))
    if not series.is_held_out or not earliest:
        return first
    while (
        first > earliest
        and series.axis[first - 1] <= loss.axis[index]
        and series.axis[first - 1] < series.axis[earliest - 1]
    ):
        first -= 1
    return first


def are_resumes(progress: Floats, restarts: Ints) -> Mask:
    """Marks the restarts that go on from a checkpoint. One within its own first logging interval is from scratch."""
    starts = progress[restarts]
    interval = progress[np.minimum(restarts + 1, len(progress) - 1)] - starts
    # Counted one by one from 0, a start at 1 comes after a whole step or epoch.
    return np.asarray((starts > np.fmin.reduce(progress)) & ((interval == 1) | (starts > _FIRST_INTERVAL * interval)))


def surviving(progress: Floats, restarts: Ints) -> Mask | None:
    """Marks the readings that no later attempt overtook by beginning at or before their step. None if no restarts."""
    if not len(restarts):
        return None
    starts = np.where(are_resumes(progress, restarts), progress[restarts], -np.inf)
    lowest_later_start = np.append(np.fmin.accumulate(starts[::-1])[::-1], np.inf)
    limit = np.repeat(lowest_later_start, np.diff(restarts, prepend=0, append=len(progress)))
    return np.asarray(~(progress >= limit))
