"""Finds where another fold or model begins although no counter goes back. `falls.py` judges those where one does."""

from __future__ import annotations

import numpy as np

from loss_doctor.identify import behaviour
from loss_doctor.identify.behaviour import SHORTEST_STAGE
from loss_doctor.identify.survey import Survey, marks_before
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import TROUBLE, Column, EventKind
from loss_doctor.model.run import Run
from loss_doctor.stats.robust import quantile

_USUAL_GAPS = 0.9  # the share of the gaps between readings that show how much a training prints as it goes
_LINES_OF_AN_OPENING = 4  # more than usual, at the least; a save or a warning takes fewer
_MOST_LOOKED_INTO = 200  # openings, which bounds the cost


def further_fits(survey: Survey, run: Run) -> Ints:
    """Returns the index of each such fit's first reading, in order."""
    assert run.loss is not None
    values = run.loss.value
    # Where the log does not say that a fit begins, a loss far above every earlier one is a blow-up.
    hinted = np.union1d(_fits_after_other_text(survey, run), _fits_on_one_count(run))
    largest_so_far = np.fmax.accumulate(np.abs(values[: hinted.max(initial=0)]))
    hinted = hinted[behaviour.is_within_reach(values[hinted], largest_so_far[hinted - 1])]
    return np.unique(np.concatenate((_relabelled_fits(survey, run), _uncounted_fits(survey, run), hinted)))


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


def _relabelled_fits(survey: Survey, run: Run) -> Ints:
    """Returns where the log names another fold or model and the loss starts afresh, though no counter goes back."""
    loss = run.loss
    assert loss is not None
    labels = survey.fit_labels()
    relabelled = if_seldom(changes(labels, loss.row))
    relabelled[run.restarts] = False
    after_trouble = marks_before(survey.event_rows(EventKind.RESUME, EventKind.RELAUNCH, *TROUBLE), loss.row)
    indices = np.flatnonzero(relabelled & ~after_trouble)
    return indices[behaviour.starts_afresh(loss.value, indices)] if len(indices) else indices


def _uncounted_fits(survey: Survey, run: Run) -> Ints:
    """Returns where a job is set up again and its loss is back at its start, before any counter has moved."""
    loss = run.loss
    assert loss is not None
    is_set_up = marks_before(survey.event_rows(EventKind.SETUP, EventKind.LAUNCH), loss.row)
    if loss.step is not None:
        is_set_up &= loss.axis == loss.axis[0]
        is_set_up[run.restarts] = False
    indices = np.flatnonzero(if_seldom(is_set_up))
    halfway = loss.value[0] / 2
    is_back: Mask = (loss.value[indices - 1] < halfway) & (halfway < loss.value[indices])
    return indices[is_back]


def _fits_on_one_count(run: Run) -> Ints:
    """Returns where the epochs start over while the steps run on, as a tracker's do through several fits."""
    loss = run.loss
    assert loss is not None
    if run.epochs is None or run.printed or loss.step is None or not behaviour.is_whole(run.epochs.value):
        return run.restarts[:0]
    epochs = run.epochs.latest(loss.row)
    starts_over = (np.diff(epochs) < 0) & (epochs[1:] == np.fmin.reduce(epochs)) & (np.diff(loss.axis) > 0)
    indices = np.flatnonzero(if_seldom(np.append(False, starts_over)))
    # Once, with a loss that goes on, is a resume.
    return indices[behaviour.starts_afresh(loss.value, indices)] if len(indices) == 1 else indices


def _fits_after_other_text(survey: Survey, run: Run) -> Ints:
    """Returns where an uncounted loss leaps after far more text than usual, and then falls as a new model's does.

    This needs none of the words with which a job is set up, so it holds in any language.
    """
    loss, lines = run.loss, survey.log.origin.line
    assert loss is not None
    if loss.step is not None or lines is None or not run.printed or len(loss) < 2 * SHORTEST_STAGE:
        return run.restarts[:0]
    gaps = np.diff(lines[loss.row]).astype(np.float64)
    follows_text = np.append(False, gaps >= quantile(gaps, _USUAL_GAPS) + _LINES_OF_AN_OPENING)
    after_trouble = marks_before(survey.event_rows(EventKind.RESUME, *TROUBLE), loss.row)
    indices = np.flatnonzero(follows_text & ~after_trouble)[:_MOST_LOOKED_INTO]
    if not len(indices):
        return indices
    leaps = indices[behaviour.jumps_up(loss.value, indices, np.abs(loss.value[indices - 1]) / 2)]
    return leaps[[behaviour.falls_plainly(fit) for fit in np.split(loss.value, leaps)[1:]]]
