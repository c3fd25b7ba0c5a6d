"""Finds the series that two runs have in common, and lays them side by side."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from loss_doctor.display.wording import listed, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats, Mask
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.stats.determinism import is_float32, printing_error
from loss_doctor.stats.pairing import steps_of, unit_of
from loss_doctor.stats.robust import LARGEST, median, sample

# These describe the machine or the logger, and differ between any two runs.
_NOT_OF_THE_TRAINING = (Role.MEMORY, Role.GPU_USE, Role.PEAK, Role.STEP, Role.LOSS_OMITTED)
# Two loggers may name these differently, and a run has one of each that matters.
_KNOWN_BY_ROLE = (Role.EVAL_LOSS, Role.GRAD_NORM, Role.LEARNING_RATE, Role.REWARD)
_NEVER_MAIN = (Role.OTHER, Role.LEARNING_RATE)  # these do not show how the model does
# In the order in which one step computes them, so that the first to differ is nearest to the cause.
_COMPUTING_ORDER = (Role.LEARNING_RATE, Role.LOSS, Role.REWARD, Role.GRAD_NORM)
_NEAR_ZERO = 0.01  # of a series' usual size: a gap is not measured against a value nearer to 0 than this


class SharedSeries:
    """One series of both runs, at the steps that they share. `old` and `new` are its values there."""

    def __init__(
        self, pair: tuple[Series, Series], step: Floats, old: Floats, new: Floats, is_averaged: bool = False
    ) -> None:
        self.old_series, self.new_series = pair
        self.name = self.new_series.name
        self.role = self.new_series.role
        self.step = step
        self.old, self.new = old, new
        self.is_averaged = is_averaged  # one run logs more often, and was averaged over the other's intervals

    def __len__(self) -> int:
        return len(self.step)

    @property
    def is_graded(self) -> bool:
        """Whether it counts towards the grade. A series of unknown meaning may be a timer."""
        return self.role is not Role.OTHER

    @property
    def is_held_out(self) -> bool:
        return self.role is Role.EVAL_LOSS or Trait.HELD_OUT in self.new_series.traits

    @cached_property
    def is_equal(self) -> bool:
        return bool(np.array_equal(self.old, self.new, equal_nan=True))

    @cached_property
    def _scale(self) -> Floats:
        """What each gap is a share of: the size of the old value, kept away from 0."""
        sizes = np.nan_to_num(np.abs(self.old), posinf=0)
        usual = median(sample(sizes)) or float(sizes.max()) or 1.0
        # A value that changes sign, such as a policy's loss, passes through 0 by chance.
        least = usual if np.fmin.reduce(self.old) < 0 else usual * _NEAR_ZERO
        return np.asarray(np.maximum(sizes, least))

    @cached_property
    def gap(self) -> Floats:
        """New minus old, as a share of old. It is infinite where only one of them is finite."""
        if self.is_equal:
            return np.zeros(len(self))
        gap = ((self.new - self.old) / self._scale).clip(-LARGEST, LARGEST)
        old_is_finite, new_is_finite = np.isfinite(self.old), np.isfinite(self.new)
        gap_if_not_finite = np.where(old_is_finite == new_is_finite, 0, np.inf)
        return np.where(old_is_finite & new_is_finite, gap, gap_if_not_finite)

    @cached_property
    def last_digit(self) -> Floats:
        """The gap that the coarser log's digits cannot show, as a share of old."""
        error, _ = self._printing_error
        return error / self._scale

    @cached_property
    def _printing_error(self) -> tuple[Floats, bool]:
        return printing_error(*(np.nan_to_num(values, posinf=0, neginf=0) for values in (self.old, self.new)))

    @cached_property
    def differs(self) -> Mask:
        """Which readings differ by more than printing explains. Logs that round alike must agree in every digit."""
        if self.is_equal:
            return np.zeros(len(self), np.bool_)
        if self.is_averaged:
            return np.abs(self.gap) > 2 * self.last_digit
        _, printed_alike = self._printing_error
        round_alike = printed_alike or (is_float32(self.old) and is_float32(self.new))
        return np.abs(self.gap) > (0 if round_alike else self.last_digit)

    @cached_property
    def least_gap(self) -> Floats:
        """The least that the true gap can be, given how the logs round, without its sign."""
        return self.gap if self.is_equal else np.maximum(np.abs(self.gap) - self.last_digit, 0)


def shared_series(old: Run, new: Run) -> list[SharedSeries]:
    """Returns the series that both runs have, the main one first. Raises LossDoctorError to say why there is none."""
    pairs = list(_counterparts(old, new))
    if all(new_series.role in _NEVER_MAIN for _, new_series in pairs):
        names = [listed(series.name for series in _training_series(run)) or "nothing" for run in (old, new)]
        raise LossDoctorError(f"the runs share no series: the old one logs {names[0]}, and the new one {names[1]}.")
    pairs.sort(key=lambda pair: (pair[1] is not new.leading, pair[1].role in _NEVER_MAIN))
    old_main, new_main = pairs[0]
    if unit_of(old_main) != unit_of(new_main):
        units = f"the old run counts {unit_of(old_main)}s and the new one {unit_of(new_main)}s"
        raise LossDoctorError(f"{units}, so they cannot be aligned.")
    main, *others = (_side_by_side(*pair) for pair in pairs)
    if not len(main):
        old_span, new_span = ("-".join(map(step_label, steps_of(series)[[0, -1]])) for series in pairs[0])
        raise LossDoctorError(
            f"the runs share no {unit_of(new_main)} of {new_main.name}: "
            f"the old one has {old_span} and the new one {new_span}. Log at the same interval."
        )
    return [main, *filter(len, others)]


def computing_order(shared: SharedSeries) -> int:
    """Returns a sort key for when a step computes this series. Evaluations come last."""
    if shared.role in _COMPUTING_ORDER and not shared.is_held_out:
        return _COMPUTING_ORDER.index(shared.role)
    return len(_COMPUTING_ORDER)


def _training_series(run: Run) -> list[Series]:
    return [
        series
        for series in (run.loss, *run.others)
        if series and series.role not in _NOT_OF_THE_TRAINING and Trait.TIMING not in series.traits
    ]


def _comparable_name(series: Series) -> str:
    """Returns a name that loggers agree on: `train/grad_norm` and `eval/loss` become `grad_norm` and `eval_loss`."""
    return re.sub(r"[\W_]+", "_", series.name.lower()).removeprefix("train_")


def _counterparts(old: Run, new: Run) -> Iterator[tuple[Series, Series]]:
    """Yields each series of the old run with the new run's that has its name, or else its role."""
    old_by_name = {_comparable_name(series): series for series in reversed(_training_series(old))}
    new_names = {_comparable_name(series) for series in _training_series(new)}
    seen = set()
    for series in _training_series(new):
        counterpart = old_by_name.get(_comparable_name(series))
        if counterpart is None:
            counterpart = _counterpart_by_role(series, old, new, new_names)
        if counterpart is not None and series.name not in seen:
            seen.add(series.name)
            yield counterpart, series


def _counterpart_by_role(series: Series, old: Run, new: Run, new_names: set[str]) -> Series | None:
    """Returns the old run's first series of the same role, unless it has a namesake or only one is a perplexity."""
    if series is new.loss:
        counterpart = old.loss
    elif series.role in _KNOWN_BY_ROLE and series is new.first(series.role):
        counterpart = old.first(series.role)
    else:
        return None
    if counterpart and _comparable_name(counterpart) in new_names:
        return None
    if counterpart and (Trait.PERPLEXITY in counterpart.traits) != (Trait.PERPLEXITY in series.traits):
        return None
    return counterpart


def _steps_and_values(series: Series) -> tuple[Floats, Floats]:
    """Leaves out the readings that a restart rolled back. In a run with no loss, nothing has dropped them yet."""
    steps = steps_of(series)
    kept = steps <= np.fmin.accumulate(steps[::-1])[::-1]
    return (steps, series.value) if kept.all() else (steps[kept], series.value[kept])


def _side_by_side(old_series: Series, new_series: Series) -> SharedSeries:
    pair = (old_series, new_series)
    old_steps, old = _steps_and_values(old_series)
    new_steps, new = _steps_and_values(new_series)
    count = min(len(old), len(new))
    if np.array_equal(old_steps[:count], new_steps[:count]):
        return SharedSeries(pair, new_steps[:count], old[:count], new[:count])
    steps, old_indices, new_indices = np.intersect1d(old_steps, new_steps, return_indices=True)
    as_logged = SharedSeries(pair, steps, old[old_indices], new[new_indices])
    if new_series.role is not Role.LOSS or len(steps) < 2 or np.ptp(old_indices) == np.ptp(new_indices):
        return as_logged
    # Many trainers log the mean since their last line, so the run that logs more often must be averaged alike.
    old_means, new_means = _interval_means(old, old_indices), _interval_means(new, new_indices)
    averaged = SharedSeries(pair, steps[1:], old_means, new_means, is_averaged=True)
    return min(as_logged, averaged, key=lambda shared: median(np.abs(sample(shared.gap))))


def _interval_means(values: Floats, indices: np.typing.NDArray[np.intp]) -> Floats:
    """Returns the mean of the values after each index, up to and including the next."""
    return np.asarray(np.add.reduceat(values[: indices[-1] + 1], indices[:-1] + 1) / np.diff(indices))
