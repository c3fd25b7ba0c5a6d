"""One series of readings: what it measures, and the step at which each was taken."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask

ANOTHER_MODEL = 3.0  # times the highest loss of one model, that another may have
_TOO_FEW_TO_TELL = 5  # readings, among which a first 0 may be as true as the rest
_EASY_TO_COUNT = 20  # readings, among which a redraw or a repeat seldom passes for one more
ROUND = "round"  # a pass of the step counter, where the log does not say which epoch it is
UNNAMED = ""  # such a pass in a log with restarts, at each of which our count begins again


class Role(StrEnum):
    """What a series measures."""

    LOSS = auto()
    EVAL_LOSS = "eval-loss"
    GRAD_NORM = "grad-norm"
    LEARNING_RATE = "rate"
    LOSS_SCALE = "loss-scale"
    SKIPPED = auto()  # updates thrown away for overflow
    LOSS_OMITTED = "loss-omitted"  # a step whose line has no loss, from a trainer that omits NaN
    REWARD = auto()
    REWARD_SPREAD = "reward-spread"  # among the answers to one prompt
    EQUAL_GROUPS = "equal-groups"  # the share of prompts whose answers all score alike
    CUT_OFF = "cut-off"  # the share of answers that hit the length limit
    CHOSEN = auto()  # the log-probability of the better answer of each pair
    REJECTED = auto()
    PAIRS_WON = "pairs-won"  # the share of pairs in which the model favours the better answer
    KL = auto()
    ENTROPY = auto()
    ACCURACY = auto()
    SCORE = auto()  # any other share where more is better: Dice, F1, mAP
    ERROR_RATE = "error-rate"  # WER and the like
    MEMORY = auto()
    GPU_USE = "gpu-use"
    PEAK = auto()  # the highest loss in each bucket of an averaged chart
    STEP = auto()
    OTHER = auto()


class Trait(Enum):
    """What is known about a series, mostly from its name."""

    TOTAL = auto()  # the whole loss, not one term of it
    AVERAGE = auto()
    STAND_IN = auto()  # not called a loss, but used as one; or the KL of one update, not from the reference
    PERPLEXITY = auto()
    CROSS_ENTROPY = auto()
    HELD_OUT = auto()  # measured on data that is not trained on
    PER_TOKEN = auto()
    OF_BATCHES = auto()  # taken from the lines or the bar of an evaluation that was still under way
    LAST_SHOWN = auto()  # each value is the last of many in its evaluation: a running mean, or else one batch's
    WORKED_OUT = auto()  # each value is the mean of several lines, and so is on none
    EACH_EPOCH = auto()  # logged once after each epoch, in a log whose steps count within epochs
    ESTIMATED_STEPS = auto()  # its steps were worked out, and the log does not show them beside its readings
    SIFTED = auto()  # redraws and repeats were left out, which cannot always be told from new readings
    TIMING = auto()  # of the machine or of the progress made, and not of the model


class Moment(NamedTuple):
    """A point in a run. It prints as people would name it."""

    row: int
    step: float | None = None
    epoch: float | None = None  # only where steps start again each epoch
    reading: int | None = None
    unit: str = "step"
    epoch_name: str = "epoch"
    is_whole_epoch: bool = False  # of an evaluation after each epoch, whose step is only that of the last loss
    is_estimate: bool = False  # the step was worked out
    line: int | None = None  # only where no counter says where it is

    def as_logged(self) -> Moment:
        """By its counters where it has any, without a round that has no number."""
        line = self.line if self.step is None else None
        return self._replace(epoch=None if self.epoch_name == UNNAMED else self.epoch, line=line)

    def since(self) -> str:
        """Dates what the log says below this point. An epoch may be named while it is still under way."""
        return f"{'in or after' if self.unit == 'epoch' or self.is_whole_epoch else 'after'} {self}"

    def __str__(self) -> str:
        if self.is_whole_epoch and self.epoch is not None and self.epoch_name != UNNAMED:
            return f"{self.epoch_name} {self.epoch:g}"
        if self.line and (self.step is None or (self.unit == "step" and self.epoch is None)):
            return f"line {self.line:,}"
        if self.step is None:
            return "the start" if self.reading is None else f"reading {self.reading + 1:,}"
        label = f"{self.unit} {self.step:,.10g}" if self.step % 1 else f"{self.unit} {int(self.step):,}"
        label = f"about {label}" if self.is_estimate else label
        if self.line:
            return f"{label} (line {self.line:,})"
        if self.epoch is not None and self.epoch_name == UNNAMED:
            return f"{label} of a later {ROUND}" if self.epoch > 1 else label
        return label if self.epoch is None else f"{self.epoch_name} {self.epoch:g}, {label}"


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
    logged: Floats | None = None  # the values as the log has them, where `value` had to be worked out
    number: Ints | None = None  # each reading's index before any selection
    line: Ints | None = None  # only where no counter says where a reading is, and each has a line to itself
    unit: str = "step"
    epoch_name: str = "epoch"  # or ROUND, or UNNAMED
    value_unit: str = ""  # as the log spells it: "MB", "%"
    traits: frozenset[Trait] = frozenset()

    def __len__(self) -> int:
        return len(self.value)

    @property
    def higher_is_better(self) -> bool:
        return self.role in (Role.ACCURACY, Role.SCORE, Role.REWARD)

    @property
    def is_held_out(self) -> bool:
        return self.role is Role.EVAL_LOSS or Trait.HELD_OUT in self.traits

    @property
    def opens_with_a_placeholder(self) -> bool:
        """Whether a loss is 0 at first and never again. Scripts log that before they have one."""
        is_a_loss = self.role in (Role.LOSS, Role.EVAL_LOSS)
        return bool(is_a_loss and len(self) > _TOO_FEW_TO_TELL and self.value[0] == 0 and self.value[1:].all())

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
        return self if self._is_finite else self.select(np.isfinite(self.value))

    @cached_property
    def _is_finite(self) -> bool:
        return bool(np.isfinite(self.value).all())

    def moment(self, index: int) -> Moment:
        index = int(index) % len(self)
        step, epoch = (_finite_at(labels, index) for labels in (self.step, self.epoch))
        reading = index if self.number is None else int(self.number[index])
        is_whole_epoch, is_estimate = Trait.EACH_EPOCH in self.traits, Trait.ESTIMATED_STEPS in self.traits
        row, line = int(self.row[index]), None if self.line is None else int(self.line[index])
        return Moment(row, step, epoch, reading, self.unit, self.epoch_name, is_whole_epoch, is_estimate, line)

    def count_of(self, readings: int | None = None) -> str:
        """Words such as "30 readings", for so many of them or for all. Among redraws and repeats, that is rough."""
        readings = len(self) if readings is None else readings
        is_rough = Trait.SIFTED in self.traits and readings > _EASY_TO_COUNT
        return f"{'about ' if is_rough else ''}{readings:,} reading{'' if readings == 1 else 's'}"

    def at_or_by(self, onset: int) -> str:
        """Dates a sudden change. It may have come at any step since the reading before, if there were others."""
        are_steps_between = self.step is not None and onset > 0 and self.axis[onset] - self.axis[onset - 1] > 1
        return f"{'by' if are_steps_between else 'at'} {self.moment(onset)}"

    def count_before(self, row: int) -> int:
        """Returns how many readings lie before this row."""
        return int(self.row.searchsorted(self.row.dtype.type(row)))

    def latest_at(self, rows: Ints) -> Ints:
        """Returns the index of the last reading on or before each of these rows. Earlier rows get the first reading."""
        return np.maximum(np.searchsorted(self.row, rows, side="right") - 1, 0)

    @cached_property
    def axis(self) -> Floats:
        """What to plot and align against: steps, or reading numbers from 1 where the log has no steps."""
        if self.progress is not None:
            return self.progress
        return np.asarray(np.arange(len(self)) if self.number is None else self.number, np.float64) + 1


def _finite_at(labels: Floats | None, index: int) -> float | None:
    return float(labels[index]) if labels is not None and np.isfinite(labels[index]) else None
