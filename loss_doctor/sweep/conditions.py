"""The ways in which one setting can split the runs of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from itertools import combinations
from typing import NamedTuple

import numpy as np

from loss_doctor.display.values import setting_text, threshold_text
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.sweep.differences import ABSENT, UNKNOWN, Difference, is_number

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
    """`low` and `high` are places among a setting's values. A form that needs only one has it in both."""

    form: Form
    low: int
    high: int


class Scale:
    """A setting's distinct values, numbers first and in order, and each run's place among them."""

    def __init__(self, setting: Difference, runs: Sequence[int]) -> None:
        own = [setting.values[run] for run in runs]
        numbers = sorted({value for value in own if is_number(value)})
        choices = dict.fromkeys(repr(value) for value in own if not is_number(value) and value is not UNKNOWN)
        places: dict[object, int] = {value: place for place, value in enumerate((*numbers, *choices))}
        self.name, self.numbers = setting.name, len(numbers)
        self.place: Ints = np.array([places.get(value if is_number(value) else repr(value), -1) for value in own])
        self._value_at = dict(zip(self.place.tolist(), own, strict=True))
        self.size, self._numbers = len(places), numbers
        counts = np.bincount(self.place + 1, minlength=self.size + 1)[1:]
        self._runs_up_to = np.cumsum(counts[: self.numbers])
        commonest = self.numbers + np.argsort(-counts[self.numbers :], kind="stable")[:_MOST_CHOICES]
        self._choices: list[int] = [place for place in commonest.tolist() if counts[place] > 1]

    def plain(self, most_cuts: int | None = None) -> list[Condition]:
        """Thresholds, and single choices."""
        cuts = self._cuts(most_cuts)
        found = [Condition(Form.AT_LEAST, cut, cut) for cut in cuts]
        found += [Condition(Form.AT_MOST, cut - 1, cut - 1) for cut in cuts]
        found += [Condition(Form.ONE_OF, place, place) for place in self._choices]
        if self.size > 2 or self.numbers:
            found += [Condition(Form.OTHER_THAN, place, place) for place in self._choices]
        return found

    def compound(self, most_cuts: int) -> list[Condition]:
        """Ranges, and two choices of many."""
        ranges = [(low, high - 1) for low, high in combinations(self._cuts(most_cuts), 2)]
        found = [Condition(form, *ends) for ends in ranges for form in (Form.WITHIN, Form.OUTSIDE)]
        return found + [Condition(Form.ONE_OF, *two) for two in combinations(self._choices, 2) if self.size > 3]

    @property
    def compound_count(self) -> int:
        """With every cut."""
        return max(0, self.numbers - 1) * max(0, self.numbers - 2) + len(self.compound(0))

    def moved(self, condition: Condition, end: int) -> list[Condition]:
        """The same with its lower (0) or upper (1) threshold at each other value."""
        form, low, high = condition
        if form in (Form.AT_LEAST, Form.AT_MOST):
            return [one for one in self.plain() if one.form is form]
        if form not in (Form.WITHIN, Form.OUTSIDE):
            return [condition]
        if end:
            return [Condition(form, low, place) for place in range(low, self.numbers - 1)]
        return [Condition(form, place, high) for place in range(1, high + 1)]

    def holds(self, condition: Condition) -> Mask:
        (form, low, high), place = condition, self.place
        if form is Form.ONE_OF:
            return np.asarray((place == low) | (place == high))
        if form is Form.OTHER_THAN:
            return np.asarray((place != low) & (place >= 0))
        within = (place >= (0 if form is Form.AT_MOST else low)) & (
            place <= (self.numbers - 1 if form is Form.AT_LEAST else high)
        )
        return ~within & (place >= 0) & (place < self.numbers) if form is Form.OUTSIDE else within

    def describe(self, condition: Condition) -> str:
        """As it fits after "runs with"."""
        (form, low, high), name, text = condition, self.name, self._text
        if low == high and self._value_at[low] is ABSENT:
            return f"{name} {'unset' if form is Form.ONE_OF else 'set'}"
        if form is Form.ONE_OF:
            return f"{name} set to {' or '.join(dict.fromkeys((text(low), text(high))))}"
        if form is Form.OTHER_THAN:
            return f"{name} other than {text(low)}"
        if form is Form.OUTSIDE:
            return f"{name} at most {self._edge(low - 1, 1)} or at least {self._edge(high + 1, -1)}"
        if form is Form.WITHIN and low != high:
            return f"{name} from {self._edge(low, -1)} to {self._edge(high, 1)}"
        if form is Form.WITHIN or self.numbers == 2:
            return f"{name} of {self._numbers[low]}"
        return (
            f"{name} of {self._edge(low, -1)} or more"
            if form is Form.AT_LEAST
            else f"{name} of {self._edge(low, 1)} or less"
        )

    def _edge(self, place: int, outwards: int) -> str:
        return threshold_text(self._numbers[place], self._numbers[place + outwards])

    def _text(self, place: int) -> str:
        value = self._value_at[place]
        return "nothing" if value is ABSENT else setting_text(value)

    def _cuts(self, most: int | None) -> list[int]:
        """The place of the first value above each. If they must be few, they leave equally many runs between them."""
        if most is None or self.numbers - 1 <= most:
            return list(range(1, self.numbers))
        shares = np.arange(1, most + 1) / (most + 1) * self._runs_up_to[-1]
        return sorted(set((np.searchsorted(self._runs_up_to, shares) + 1).clip(max=self.numbers - 1).tolist()))
