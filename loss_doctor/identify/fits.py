"""Finds where another fold or model begins inside what passes for one curve.

As a rule it takes two signs: a seam in the log, and a loss that starts afresh just there. `falls.py` has already
judged the places where a counter goes back in good order.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from loss_doctor.identify import behaviour
from loss_doctor.identify.behaviour import SHORTEST_STAGE
from loss_doctor.identify.counters import values_nearby
from loss_doctor.identify.launches import LINES_OF_AN_OPENING, follows_a_launch, follows_trouble_and_set_up
from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import TROUBLE, Column, EventKind, marks_before
from loss_doctor.model.run import Run
from loss_doctor.model.series import Series
from loss_doctor.stats.robust import quantile

_USUAL_GAPS = 0.9  # the share of the gaps between readings that show how much a training prints as it goes
_AS_A_RULE = 0.6  # of the seams of one kind
_MOST_UNPRINTED = 2  # first readings, that one loop prints and another may not
_MOST_KINDS_OF_LINE = 30  # of the log's opening, which bounds the cost


class _Sign(Enum):
    """How much a seam says."""

    PROOF = auto()  # a process has died and another begun, and no counter ties the two
    WORD = auto()  # the log says that another fit begins, so even a far higher loss is no blow-up
    HINT = auto()
    ROUTINE = auto()  # one training could have it too, so the loss must start afresh there as a rule


class _Seam(NamedTuple):
    marks: Mask  # the readings that follow one kind of break in the log
    sign: _Sign


def further_fits(survey: Survey, run: Run) -> Ints:
    """Returns the index of each such fit's first reading, in order."""
    assert run.loss is not None
    found = [_where_afresh(run.loss, seam) for seam in _seams(survey, run, run.loss)]
    return np.unique(np.concatenate((*found, _fits_on_one_count(run, run.loss), _fits_in_other_cells(survey, run))))


def changes(columns: list[Column], rows: Ints) -> Mask:
    """Marks the rows at which any of these columns has another value than at the row before."""
    changed = np.zeros(len(rows), np.bool_)
    for column in columns:
        values = column.latest(rows)
        changed[1:] |= np.abs(np.diff(values)) > 0
    return changed


def if_seldom(marked: Mask) -> Mask:
    """Returns the marks after the first reading, or none if they come too often to be the starts of stages."""
    marked[0] = False
    return np.asarray(marked & (marked.sum() * SHORTEST_STAGE <= len(marked)))


def _where_afresh(loss: Series, seam: _Seam) -> Ints:
    indices = np.flatnonzero(seam.marks)
    if not len(indices) or seam.sign is _Sign.PROOF:
        return indices
    values = loss.value
    if seam.sign is _Sign.WORD:
        return indices[behaviour.starts_afresh(values, indices) | behaviour.leaps_back_to_the_start(values, indices)]
    is_no_blow_up = _is_within_reach(loss, indices)
    is_afresh = behaviour.learns_anew(values, indices) & is_no_blow_up
    # Where a kind of seam so often begins a fit, it does so too where that fit begins lower.
    if is_afresh.mean() > _AS_A_RULE:
        return indices[is_no_blow_up]
    return indices[:0] if seam.sign is _Sign.ROUTINE else indices[is_afresh]


def _is_within_reach(loss: Series, indices: Ints) -> Mask:
    largest_so_far = np.fmax.accumulate(np.abs(loss.value[: indices.max(initial=0)]))
    return behaviour.is_within_reach(loss.value[indices], largest_so_far[indices - 1])


def _seams(survey: Survey, run: Run, loss: Series) -> Iterator[_Seam]:
    def follows(*kinds: EventKind) -> Mask:
        return marks_before(survey.event_rows(*kinds), loss.row)

    is_unexplained = ~follows(EventKind.RESUME, EventKind.RELAUNCH)
    is_unexplained[run.restarts] = False
    # A loss that starts afresh after an error is that training's fault, unless another is set up.
    is_open = is_unexplained & ~follows(*TROUBLE)
    yield _Seam(if_seldom(changes(survey.fit_labels(), loss.row)) & is_open, _Sign.WORD)
    if not run.printed:
        return
    is_counted = _counts_straight_on(loss)
    if is_counted[1:].all():
        return
    is_open &= ~is_counted
    is_launched = follows_a_launch(survey, loss.row) & follows_trouble_and_set_up(survey, loss.row)
    yield _Seam(if_seldom(is_launched) & is_unexplained & ~is_counted, _Sign.PROOF)
    yield _Seam(if_seldom(follows(EventKind.SETUP, EventKind.LAUNCH)) & is_unexplained & ~is_counted, _Sign.WORD)
    yield from (_Seam(if_seldom(marks) & is_open, _Sign.ROUTINE) for marks in _openings_again(survey, loss))
    if loss.step is None:
        yield _Seam(_follows_more_text(survey, loss) & is_open, _Sign.HINT)


def _counts_straight_on(loss: Series) -> Mask:
    """Marks the readings that a counter ties to the one before: the step moves on, or the next epoch begins."""
    if loss.step is None:
        return np.zeros(len(loss), np.bool_)
    moves = np.diff(loss.step)
    goes_on = moves > 0
    # The batches of one epoch share its number, but so do launches that each end within their first.
    goes_on |= (moves == 0) & (loss.step[1:] != loss.step[0])
    if loss.epoch is not None:
        goes_on |= np.diff(loss.epoch) == 1
    return np.append(False, goes_on)


def _openings_again(survey: Survey, loss: Series) -> Iterator[Mask]:
    """For each kind of line that comes before the first reading, marks the readings that follow it again.

    This needs none of the words with which a job is set up, so it holds in any language.
    """
    kinds = survey.log.template_of
    if kinds is None:
        return
    for kind in list(dict.fromkeys(kinds[: loss.row[0]].tolist()))[:_MOST_KINDS_OF_LINE]:
        yield marks_before(np.flatnonzero(kinds == kind), loss.row)


def _follows_more_text(survey: Survey, loss: Series) -> Mask:
    """Marks the readings that come after far more lines than usual."""
    if (lines := survey.log.origin.line) is None:
        return np.zeros(len(loss), np.bool_)
    gaps = np.diff(lines[loss.row]).astype(np.float64)
    return np.append(False, gaps >= quantile(gaps, _USUAL_GAPS) + LINES_OF_AN_OPENING)


def _fits_on_one_count(run: Run, loss: Series) -> Ints:
    """Returns where the epochs start over while the steps run on, as a tracker's do through several fits."""
    if run.epochs is None or run.printed or loss.step is None or not behaviour.is_whole(run.epochs.value):
        return run.restarts[:0]
    epochs = values_nearby(run.epochs, loss.row)
    starts_over = (np.diff(epochs) < 0) & (epochs[1:] == np.fmin.reduce(epochs)) & (np.diff(loss.axis) > 0)
    indices = np.flatnonzero(if_seldom(np.append(False, starts_over)))
    if len(indices) == 1:  # once, with a loss that goes on, is a resume
        indices = indices[behaviour.starts_afresh(loss.value, indices)]
    return indices[_is_within_reach(loss, indices)]


def _fits_in_other_cells(survey: Survey, run: Run) -> Ints:
    """Returns where a notebook's cell starts just after the first step, and would pass for a resume from there."""
    loss = run.loss
    assert loss is not None
    if run.surviving is None or not 0 < run.surviving[: run.restarts[-1]].sum() <= _MOST_UNPRINTED:
        return run.restarts[:0]
    is_unsaid = marks_before(survey.event_rows(EventKind.CELL), loss.row)
    is_unsaid &= ~marks_before(survey.event_rows(EventKind.RESUME), loss.row)
    return run.restarts[is_unsaid[run.restarts]]
