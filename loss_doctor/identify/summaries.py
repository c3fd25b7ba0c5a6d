"""Finds the result that an evaluation prints after its batches, of which the log may show only a few."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from loss_doctor.identify.survey import MOSTLY
from loss_doctor.model.series import Series, Trait

_EACH_BATCH, _WHOLE_EPOCH = "_step", "_epoch"  # Lightning's endings for a value that is logged both ways
_WORD = re.compile(r"[^\W_]+")
_SAY_MEAN = ("avg", "mean")
_LAST_BATCHES = 0.15  # the share by which the batches that were not printed can move a mean
_ROWS_BELOW = 2  # the last batch, within which its summary comes


def with_summaries_first(others: list[Series]) -> tuple[Series, ...]:
    """Puts an evaluation's own summary ahead of what we make of its batches."""
    for first, batches in enumerate(others):
        if Trait.OF_BATCHES in batches.traits or batches.name.endswith(_EACH_BATCH):
            later = range(first + 1, len(others))
            if summary := next((index for index in later if _sums_up(others[index], batches)), None):
                others.insert(first, others.pop(summary))
            elif (unlabelled := next((each for each in others if _closes(each, batches)), None)) is not None:
                others[first] = replace(unlabelled, name=batches.name, traits=unlabelled.traits | {Trait.HELD_OUT})
    return tuple(others)


def _sums_up(summary: Series, batches: Series) -> bool:
    if summary.role is not batches.role or Trait.OF_BATCHES in summary.traits or not summary.is_held_out:
        return False
    if Trait.OF_BATCHES not in batches.traits:
        return summary.name == batches.name.removesuffix(_EACH_BATCH) + _WHOLE_EPOCH
    return _measure(summary) == _measure(batches) and abs(len(summary) - len(batches)) <= 1


def _closes(summary: Series, batches: Series) -> bool:
    """Whether a series that names no split comes just below each evaluation's batches, as " * Acc@1 76.1" does."""
    if summary.role is not batches.role or summary.is_held_out or _measure(summary) != _measure(batches):
        return False
    if Trait.OF_BATCHES not in batches.traits or not 0 <= len(batches) - len(summary) <= 1:
        return False
    below = summary.row - batches.row[: len(summary)]
    agrees = np.isclose(summary.value, batches.value[: len(summary)], rtol=_LAST_BATCHES).mean() > MOSTLY
    return bool(agrees and ((below > 0) & (below <= _ROWS_BELOW)).all()) and "train" not in summary.name.lower()


def _measure(series: Series) -> list[str]:
    """The last word of a name, which says what is measured."""
    return [word for word in _WORD.findall(series.name.lower()) if word not in _SAY_MEAN][-1:]
