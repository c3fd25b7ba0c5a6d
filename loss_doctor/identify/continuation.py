"""Joins the main loss with lines of another spelling that carry on its steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.identify.candidates import Candidate
from loss_doctor.identify.counters import with_counters
from loss_doctor.identify.losses import is_whole_loss
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Floats
from loss_doctor.stats.robust import median, noise

_LEAST_FOR_A_SERIES = 3  # readings; fewer may be a summary, and show no interval or noise
_MOST_SPELLINGS = 2000  # bounds the work, where a word before the name keeps changing
_MOST_NOTED = 3  # spellings that `export --explain` lists
# Two losses that take turns are not one series: joined, they zigzag.
_MOST_ADDED_NOISE = 1.5


def with_continuations(
    survey: Survey, main: Candidate, readings: Readings, others: Sequence[Candidate]
) -> tuple[Readings, list[Candidate]]:
    """Returns the joined readings, and the candidates that went into them."""
    alike = [other for other in others if _may_be_the_same(survey, main, other)][:_MOST_SPELLINGS]
    scratch = Survey(survey.log, survey.vocabulary)  # keeps choices about the other lines' counters off the record
    used: list[tuple[Candidate, Readings]] = []
    between: list[tuple[Candidate, Readings]] = []
    for other in alike:
        part = with_counters(scratch, other.column)
        if not (_counts_alike(readings, part) or _only_other_is_counted(main, readings, other)):
            continue
        may_be_misspelt = survey.log.printed or other.label == main.label  # a logger's keys are exact
        if _takes_over(readings, part, other.label == main.label):
            used.append((other, part))
        elif may_be_misspelt and readings.position is not None and not _shares_a_position(readings, part):
            between.append((other, part))
    if between and _fills_gaps(readings, _joined(readings, [part for _, part in between])):
        used += between
    if not used:
        return readings, []
    for other, _ in used[:_MOST_NOTED]:
        survey.note("also the loss", other.description, "carries on its steps")
    return _joined(readings, [part for _, part in used]), [other for other, _ in used]


def _may_be_the_same(survey: Survey, main: Candidate, other: Candidate) -> bool:
    if is_whole_loss(survey, main.label) and is_whole_loss(survey, other.label):
        return True
    return main.label.casefold().split()[-1:] == other.label.casefold().split()[-1:]


def _counts_alike(ours: Readings, theirs: Readings) -> bool:
    return theirs.position is not None and (ours.step is None) == (theirs.step is None)


def _only_other_is_counted(main: Candidate, ours: Readings, other: Candidate) -> bool:
    """Whether only `other` has steps. One optimizer may count them and the next not, as when L-BFGS follows Adam."""
    return ours.position is None and bool(other.counters) and other.label == main.label


def _takes_over(ours: Readings, theirs: Readings, same_name: bool) -> bool:
    """Whether one series begins after the other ends, as after a resume with a changed script.

    Under another name, its steps must also go on from the other's.
    """
    first, second = sorted((ours, theirs), key=lambda part: int(part.column.row[0]))
    if len(theirs) < _LEAST_FOR_A_SERIES or second.column.row[0] <= first.column.row[-1]:
        return False
    if same_name or len(ours) < _LEAST_FOR_A_SERIES or first.position is None or second.position is None:
        return same_name
    stride = min(median(np.diff(part.position)) for part in (first, second) if part.position is not None)
    return bool(0 < second.position[0] - first.position[-1] <= 2 * stride)


def _shares_a_position(ours: Readings, theirs: Readings) -> bool:
    assert ours.position is not None and theirs.position is not None
    return bool(np.isin(theirs.position, ours.position).any())


def _fills_gaps(ours: Readings, joined: Readings) -> bool:
    """Whether joining made the steps more evenly spaced, and the loss not much noisier."""
    assert ours.position is not None and joined.position is not None
    evenness = _evenness(joined.position)
    if evenness <= MOSTLY:
        return False
    if len(ours) < _LEAST_FOR_A_SERIES:
        return True
    own_noise, joined_noise = (noise(part.column.value[np.isfinite(part.column.value)]) for part in (ours, joined))
    return evenness > _evenness(ours.position) and joined_noise <= _MOST_ADDED_NOISE * own_noise


def _evenness(position: Floats) -> float:
    """Returns the share of the strides that are of the usual length."""
    strides = np.diff(position)
    return float((strides == median(strides)).mean()) if len(strides) else 0.0


def _joined(ours: Readings, others: Sequence[Readings]) -> Readings:
    parts = (ours, *others)
    order = np.argsort(np.concatenate([part.column.row for part in parts]), kind="stable")

    def merged(arrays: Sequence[Floats | None]) -> Floats | None:
        if arrays[0] is None:
            return None
        filled = [
            np.full(len(part), np.nan) if array is None else array for part, array in zip(parts, arrays, strict=True)
        ]
        return np.concatenate(filled)[order]

    step = merged([part.step for part in parts])
    epoch = merged([part.epoch for part in parts])
    total = merged([part.total for part in parts])
    column = ours.column.joined(*(part.column for part in others))
    return replace(ours, column=column, step=step, epoch=epoch, total=total)
