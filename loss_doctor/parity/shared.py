"""Finds the series that two runs have in common, and lays them side by side."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from loss_doctor.display.wording import listed, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Role, Run, Series, Trait
from loss_doctor.stats.determinism import is_float32, printing_error
from loss_doctor.stats.pairing import steps_of, unit_of
from loss_doctor.stats.robust import LARGEST, median, sample

# These describe the machine or the logger, and differ between any two runs.
_NOT_OF_THE_TRAINING = (Role.MEMORY, Role.GPU_USE, Role.PEAK, Role.STEP, Role.LOSS_OMITTED)
# Two loggers may name these differently, and a run has one of each that matters.
_KNOWN_BY_ROLE = (Role.EVAL_LOSS, Role.GRAD_NORM, Role.LEARNING_RATE, Role.REWARD)
# In the order in which one step computes them, so that the first to differ is nearest to the cause.
_ORDER = (Role.LEARNING_RATE, Role.LOSS, Role.REWARD, Role.GRAD_NORM)
_NEAR_ZERO = 0.01  # of a series' usual size: a gap is not measured against a value nearer to 0 than this


class Shared:
    """One series of both runs, at the steps that they share."""

    def __init__(
        self, pair: tuple[Series, Series], step: Floats, old: Floats, new: Floats, is_averaged: bool = False
    ) -> None:
        self.source, self.series = pair  # the old run's, and the new one's
        self.name, self.role = self.series.name, self.series.role
        self.step, self.old, self.new, self.is_averaged = step, old, new, is_averaged

    def __len__(self) -> int:
        return len(self.step)

    @property
    def counts(self) -> bool:
        return self.role is not Role.OTHER

    @property
    def is_held_out(self) -> bool:
        return self.role is Role.EVAL_LOSS or Trait.HELD_OUT in self.series.traits

    @cached_property
    def is_equal(self) -> bool:
        return bool(np.array_equal(self.old, self.new, equal_nan=True))

    @cached_property
    def _scale(self) -> Floats:
        sizes = np.nan_to_num(np.abs(self.old), posinf=0)
        usual = median(sample(sizes)) or float(sizes.max()) or 1.0
        # A value that changes sign, such as a policy's loss, passes through 0 by chance.
        return np.asarray(np.maximum(sizes, usual * (1 if np.fmin.reduce(self.old) < 0 else _NEAR_ZERO)))

    @cached_property
    def gap(self) -> Floats:
        """New less old, as a share of old. It is infinite where only one of them is finite."""
        if self.is_equal:
            return np.zeros(len(self))
        gap = ((self.new - self.old) / self._scale).clip(-LARGEST, LARGEST)
        old_is_finite, new_is_finite = np.isfinite(self.old), np.isfinite(self.new)
        return np.where(old_is_finite & new_is_finite, gap, np.where(old_is_finite == new_is_finite, 0, np.inf))

    @cached_property
    def last_digit(self) -> Floats:
        """The gap that the coarser log cannot show, in the same measure."""
        return self._printing[0] / self._scale

    @cached_property
    def _printing(self) -> tuple[Floats, bool]:
        return printing_error(*(np.nan_to_num(values, posinf=0, neginf=0) for values in (self.old, self.new)))

    @cached_property
    def differs(self) -> np.typing.NDArray[np.bool_]:
        """Logs that round alike must agree in every digit."""
        if self.is_equal:
            return np.zeros(len(self), np.bool_)
        round_alike = (self._printing[1] or (is_float32(self.old) and is_float32(self.new))) and not self.is_averaged
        return np.abs(self.gap) > (0 if round_alike else self.last_digit * (2 if self.is_averaged else 1))

    @cached_property
    def excess(self) -> Floats:
        """The least that the true gap can be, without its sign."""
        return self.gap if self.is_equal else np.maximum(np.abs(self.gap) - self.last_digit, 0)


def shared_series(old: Run, new: Run) -> list[Shared]:
    """The main one first. The error says why there is none."""
    pairs = list(_counterparts(old, new))
    if not any(ours.role is not Role.OTHER and ours.role is not Role.LEARNING_RATE for _, ours in pairs):
        names = [listed(series.name for series in _series_of(run)) or "nothing" for run in (old, new)]
        raise LossDoctorError("the runs share no series: the old one logs {}, and the new one {}.".format(*names))
    pairs.sort(key=lambda pair: (pair[1] is not new.leading, pair[1].role in (Role.OTHER, Role.LEARNING_RATE)))
    theirs, ours = pairs[0]
    if unit_of(theirs) != unit_of(ours):
        units = f"the old run counts {unit_of(theirs)}s and the new one {unit_of(ours)}s"
        raise LossDoctorError(f"{units}, so they cannot be aligned.")
    main, *others = (side_by_side(*pair) for pair in pairs)
    if not len(main):
        spans = ("-".join(map(step_label, steps_of(series)[[0, -1]])) for series in (theirs, ours))
        has = "the old one has {} and the new one {}".format(*spans)
        raise LossDoctorError(f"the runs share no {unit_of(ours)} of {ours.name}: {has}. Log at the same interval.")
    return [main, *filter(len, others)]


def in_order_of_computing(shared: Shared) -> int:
    return _ORDER.index(shared.role) if shared.role in _ORDER and not shared.is_held_out else len(_ORDER)


def _series_of(run: Run) -> list[Series]:
    found = (series for series in (run.loss, *run.others) if series)
    return [one for one in found if one.role not in _NOT_OF_THE_TRAINING and Trait.TIMING not in one.traits]


def _plain_name(series: Series) -> str:
    """TensorBoard's `train/grad_norm` and `eval/loss` are the console's `grad_norm` and `eval_loss`."""
    return re.sub(r"[\W_]+", "_", series.name.lower()).removeprefix("train_")


def _counterparts(old: Run, new: Run) -> Iterator[tuple[Series, Series]]:
    theirs = {_plain_name(series): series for series in reversed(_series_of(old))}
    own_names = {_plain_name(series) for series in _series_of(new)}
    seen = set()
    for ours in _series_of(new):
        other = theirs.get(_plain_name(ours))
        if other is None and (ours is new.loss or (ours.role in _KNOWN_BY_ROLE and ours is new.first(ours.role))):
            other = old.loss if ours is new.loss else old.first(ours.role)
            if other and (_plain_name(other) in own_names or Trait.PERPLEXITY in other.traits ^ ours.traits):
                other = None
        if other is not None and ours.name not in seen:
            seen.add(ours.name)
            yield other, ours


def _laid_out(series: Series) -> tuple[Floats, Floats]:
    """In a run with no loss, nothing has yet dropped what a restart overtook."""
    steps = steps_of(series)
    kept = steps <= np.fmin.accumulate(steps[::-1])[::-1]
    return (steps, series.value) if kept.all() else (steps[kept], series.value[kept])


def side_by_side(theirs: Series, ours: Series) -> Shared:
    (old_steps, old), (new_steps, new) = _laid_out(theirs), _laid_out(ours)
    count = min(len(old), len(new))
    if np.array_equal(old_steps[:count], new_steps[:count]):
        return Shared((theirs, ours), new_steps[:count], old[:count], new[:count])
    steps, old_at, new_at = np.intersect1d(old_steps, new_steps, return_indices=True)
    as_logged = Shared((theirs, ours), steps, old[old_at], new[new_at])
    if ours.role is not Role.LOSS or len(steps) < 2 or np.ptp(old_at) == np.ptp(new_at):
        return as_logged
    # Many trainers log the mean since their last line, so the run that logs more often must be averaged alike.
    means = Shared((theirs, ours), steps[1:], _means_until(old, old_at), _means_until(new, new_at), is_averaged=True)
    return min(as_logged, means, key=lambda shared: median(np.abs(sample(shared.gap))))


def _means_until(values: Floats, places: np.typing.NDArray[np.intp]) -> Floats:
    return np.asarray(np.add.reduceat(values[: places[-1] + 1], places[:-1] + 1) / np.diff(places))
