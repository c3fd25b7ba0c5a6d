"""The conditions by which one setting can split the runs of a sweep, such as "lr of 0.1 or more"."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from itertools import combinations
from typing import NamedTuple

import numpy as np

from loss_doctor.display.values import setting_text, threshold_text
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.sweep.differences import ABSENT, UNKNOWN, VariedSetting, is_number

# With more choices than this, a setting is as good as a name, and only its commonest are tried.
_MOST_CHOICES = 8


class Form(Enum):
    AT_LEAST = auto()
    AT_MOST = auto()
    WITHIN = auto()
    OUTSIDE = auto()
    ONE_OF = auto()
    OTHER_THAN = auto()


class Condition(NamedTuple):
    """`low` and `high` are indices into a setting's `DistinctValues`. A form that needs only one has it in both."""

    form: Form
    low: int
    high: int


class DistinctValues:
    """The values that one setting takes: its numbers in ascending order, then its choices, which are all the rest.

    A cut lies between two neighbouring numbers, and is given as the index of the higher one.
    """

    def __init__(self, setting: VariedSetting, runs: Sequence[int]) -> None:
        values = [setting.values[run] for run in runs]
        self.name = setting.name
        self._numbers = sorted({value for value in values if is_number(value)})
        self._number_count = len(self._numbers)
        choices = dict.fromkeys(repr(value) for value in values if not is_number(value) and value is not UNKNOWN)
        indices: dict[object, int] = {value: index for index, value in enumerate((*self._numbers, *choices))}
        self.count = len(indices)
        keys = (value if is_number(value) else repr(value) for value in values)
        self.index_by_run: Ints = np.array([indices.get(key, -1) for key in keys])  # -1 where the value is unknown
        self._value_at = dict(zip(self.index_by_run.tolist(), values, strict=True))

        run_counts = np.bincount(self.index_by_run + 1, minlength=self.count + 1)[1:]
        self._runs_up_to = np.cumsum(run_counts[: self._number_count])
        commonest = self._number_count + np.argsort(-run_counts[self._number_count :], kind="stable")[:_MOST_CHOICES]
        self._choices: list[int] = [index for index in commonest.tolist() if run_counts[index] > 1]

    def simple_conditions(self, most_cuts: int | None = None) -> list[Condition]:
        """Returns the thresholds, and the conditions on a single choice."""
        cuts = self._cuts(most_cuts)
        conditions = [Condition(Form.AT_LEAST, cut, cut) for cut in cuts]
        conditions += [Condition(Form.AT_MOST, cut - 1, cut - 1) for cut in cuts]
        conditions += [Condition(Form.ONE_OF, index, index) for index in self._choices]
        if self.count > 2 or self._numbers:  # of just two choices, "other than" one is the other
            conditions += [Condition(Form.OTHER_THAN, index, index) for index in self._choices]
        return conditions

    def compound_conditions(self, most_cuts: int) -> list[Condition]:
        """Returns the ranges, and the conditions on two choices of many."""
        ranges = [(low, high - 1) for low, high in combinations(self._cuts(most_cuts), 2)]
        conditions = [Condition(form, *ends) for ends in ranges for form in (Form.WITHIN, Form.OUTSIDE)]
        if self.count > 3:  # two of three are "other than" the third
            conditions += [Condition(Form.ONE_OF, *pair) for pair in combinations(self._choices, 2)]
        return conditions

    @property
    def compound_count(self) -> int:
        """How many compound conditions there would be with every cut."""
        ranges = max(0, self._number_count - 1) * max(0, self._number_count - 2)
        return ranges + len(self.compound_conditions(most_cuts=0))

    def with_threshold_moved(self, condition: Condition, move_upper: bool) -> list[Condition]:
        """Returns the condition with its threshold at each possible value. Of a range, only one end moves."""
        form, low, high = condition
        if form in (Form.AT_LEAST, Form.AT_MOST):
            return [other for other in self.simple_conditions() if other.form is form]
        if form not in (Form.WITHIN, Form.OUTSIDE):
            return [condition]
        if move_upper:
            return [Condition(form, low, index) for index in range(low, self._number_count - 1)]
        return [Condition(form, index, high) for index in range(1, high + 1)]

    def runs_matching(self, condition: Condition) -> Mask:
        form, low, high = condition
        index = self.index_by_run
        if form is Form.ONE_OF:
            return np.asarray((index == low) | (index == high))
        if form is Form.OTHER_THAN:
            return np.asarray((index != low) & (index >= 0))
        if form is Form.AT_MOST:
            low = 0
        if form is Form.AT_LEAST:
            high = self._number_count - 1
        within = (index >= low) & (index <= high)
        return ~within & (index >= 0) & (index < self._number_count) if form is Form.OUTSIDE else within

    def describe(self, condition: Condition) -> str:
        """Returns the condition in words that fit after "runs with"."""
        form, low, high = condition
        name = self.name
        if low == high and self._value_at[low] is ABSENT:
            return f"{name} {'unset' if form is Form.ONE_OF else 'set'}"
        if form is Form.ONE_OF:
            return f"{name} set to {' or '.join(dict.fromkeys((self._text(low), self._text(high))))}"
        if form is Form.OTHER_THAN:
            return f"{name} other than {self._text(low)}"
        if form is Form.OUTSIDE:
            return f"{name} at most {self._upper_bound(low - 1)} or at least {self._lower_bound(high + 1)}"
        if form is Form.WITHIN and low != high:
            return f"{name} from {self._lower_bound(low)} to {self._upper_bound(high)}"
        if form is Form.WITHIN or self._number_count == 2:
            return f"{name} of {self._numbers[low]}"
        if form is Form.AT_LEAST:
            return f"{name} of {self._lower_bound(low)} or more"
        return f"{name} of {self._upper_bound(low)} or less"

    def _lower_bound(self, index: int) -> str:
        return threshold_text(self._numbers[index], self._numbers[index - 1])

    def _upper_bound(self, index: int) -> str:
        return threshold_text(self._numbers[index], self._numbers[index + 1])

    def _text(self, index: int) -> str:
        value = self._value_at[index]
        return "nothing" if value is ABSENT else setting_text(value)

    def _cuts(self, most: int | None) -> list[int]:
        """Returns all cuts or, if there are more than `most`, some that leave equally many runs between them."""
        if most is None or self._number_count - 1 <= most:
            return list(range(1, self._number_count))
        runs_below = np.arange(1, most + 1) / (most + 1) * self._runs_up_to[-1]
        cuts = np.searchsorted(self._runs_up_to, runs_below) + 1
        return sorted(set(cuts.clip(max=self._number_count - 1).tolist()))
