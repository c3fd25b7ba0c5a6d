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

_LEAST_TO_TAKE_OVER = 3
_MOST_SPELLINGS = 2000
# Two losses that take turns are not one series: joined, they zigzag.
_MOST_ADDED_NOISE = 1.5


def with_continuations(
    survey: Survey, main: Candidate, readings: Readings, others: Sequence[Candidate]
) -> tuple[Readings, list[Candidate]]:
    """The joined readings, and the candidates that went into them."""
    alike = [one for one in others if _may_be_the_same(survey, main, one)][:_MOST_SPELLINGS]
    # What was decided about the other lines' counters is no news.
    aside = Survey(survey.log, survey.vocabulary)
    parts = [(one, with_counters(aside, one.column)) for one in alike]
    # One optimizer may count its steps and the next not, as when L-BFGS follows Adam.
    parts = [(one, part) for one, part in parts if _counts_alike(readings, part) or _is_bare(main, readings, one)]
    used = [(one, part) for one, part in parts if _takes_over(readings, part, one.label == main.label)]
    between = [(one, part) for one, part in parts if not any(one is taken for taken, _ in used)]
    if readings.place is not None:
        between = [(one, part) for one, part in between if not _shares_a_place(readings, part)]
        if between and _fills_gaps(readings, _joined(readings, [part for _, part in between])):
            used += between
    for one, _ in used[:_LEAST_TO_TAKE_OVER]:
        survey.note("also the loss", one.description, "carries on its steps")
    return (_joined(readings, [part for _, part in used]) if used else readings), [one for one, _ in used]


def _may_be_the_same(survey: Survey, main: Candidate, other: Candidate) -> bool:
    if is_whole_loss(survey, main.label) and is_whole_loss(survey, other.label):
        return True
    return main.label.casefold().split()[-1:] == other.label.casefold().split()[-1:]


def _counts_alike(ours: Readings, theirs: Readings) -> bool:
    return theirs.place is not None and (ours.step is None) == (theirs.step is None)


def _is_bare(main: Candidate, ours: Readings, other: Candidate) -> bool:
    return ours.place is None and bool(other.counters) and other.label == main.label


def _takes_over(ours: Readings, theirs: Readings, same_name: bool) -> bool:
    """As after a resume with a changed script. Under another name, its steps must go on from ours."""
    first, second = sorted((ours, theirs), key=lambda part: int(part.column.row[0]))
    if len(theirs) < _LEAST_TO_TAKE_OVER or second.column.row[0] <= first.column.row[-1]:
        return False
    if same_name or first.place is None or second.place is None:
        return same_name
    stride = min(median(np.diff(part.place)) for part in (first, second) if part.place is not None)
    return bool(0 < second.place[0] - first.place[-1] <= 2 * stride)


def _shares_a_place(ours: Readings, theirs: Readings) -> bool:
    assert ours.place is not None and theirs.place is not None
    return bool(np.isin(theirs.place, ours.place).any())


def _fills_gaps(ours: Readings, joined: Readings) -> bool:
    assert ours.place is not None and joined.place is not None
    finite = [part.column.value[np.isfinite(part.column.value)] for part in (ours, joined)]
    evenness = _evenness(joined.place)
    is_more_even = evenness > MOSTLY and (evenness > _evenness(ours.place) or len(ours) < _LEAST_TO_TAKE_OVER)
    return is_more_even and (
        len(ours) < _LEAST_TO_TAKE_OVER or noise(finite[1]) <= _MOST_ADDED_NOISE * noise(finite[0])
    )


def _evenness(place: Floats) -> float:
    strides = np.diff(place)
    return float((strides == median(strides)).mean()) if len(strides) else 0.0


def _joined(ours: Readings, others: Sequence[Readings]) -> Readings:
    parts = (ours, *others)
    order = np.argsort(np.concatenate([part.column.row for part in parts]), kind="stable")

    def merged(arrays: Sequence[Floats | None]) -> Floats | None:
        if arrays[0] is None:
            return None
        filled = [np.full(len(part), np.nan) if one is None else one for part, one in zip(parts, arrays, strict=True)]
        return np.concatenate(filled)[order]

    step, epoch, total = (merged([getattr(part, name) for part in parts]) for name in ("step", "epoch", "total"))
    column = ours.column.joined(*(part.column for part in others))
    return replace(ours, column=column, step=step, epoch=epoch, total=total)
