"""Keeps apart what the cells of a notebook printed. They may have been run in any order, and on any model."""

from __future__ import annotations

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import is_within_reach
from loss_doctor.identify.survey import Readings, Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import BAR, EventKind, is_made_up, total_of
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series


def within_cells_that_train(survey: Survey, run: Run) -> tuple[Series, ...]:
    """Returns the other series, without their values from cells that print no reading of the loss."""
    cells = survey.event_rows(EventKind.CELL)
    if run.loss is None or not len(cells):
        return run.others
    training_cells = np.unique(_cell_of(cells, run.loss.row))
    others = []
    for series in run.others:
        # A loss under another name may be another training's, and no NaN loss must pass.
        is_kept = np.isin(_cell_of(cells, series.row), training_cells) | (series.role is Role.LOSS)
        is_kept |= ~np.isfinite(series.value) & (series.role is Role.EVAL_LOSS)
        if is_kept.any():
            others.append(series.select(is_kept))
        if series.role is Role.EVAL_LOSS and not is_kept.all() and not is_made_up(series.name):
            survey.notices.append(f"Left out any {series.name} from cells that do not print {run.loss.name}.")
    return tuple(others)


def evaluations_in_later_cells(survey: Survey, readings: Readings) -> Mask:
    """Marks the full bars in a cell that names no epoch. Keras's `evaluate` prints those after its `fit`."""
    rows = readings.column.row
    cells, epochs = survey.event_rows(EventKind.CELL), survey.longest_column(Sense.EPOCH)
    bar, total = survey.log.column(BAR), survey.log.column(total_of(BAR))
    if epochs is None or bar is None or total is None or not len(cells):
        return np.zeros(len(rows), np.bool_)
    cell_of = _cell_of(cells, rows)
    is_of_a_fit = np.isin(cell_of, _cell_of(cells, epochs.row))
    if not is_of_a_fit.any():
        return is_of_a_fit
    # A loop of short fits prints such bars too, and must not be left out if it broke.
    values = readings.column.value
    largest = np.fmax.reduce(np.abs(values[is_of_a_fit]))
    may_be_a_score = (bar.on(rows) >= total.on(rows)) & is_within_reach(values, largest)
    return np.asarray(~is_of_a_fit & ~np.isin(cell_of, cell_of[~may_be_a_score]))


def share_a_cell(survey: Survey, rows: Ints, others: Ints) -> bool:
    """Whether any cell prints both. A log that is no notebook is all one cell."""
    cells = survey.event_rows(EventKind.CELL)
    return not len(cells) or bool(np.isin(_cell_of(cells, rows), _cell_of(cells, others)).any())


def _cell_of(cells: Ints, rows: Ints) -> Ints:
    return np.searchsorted(cells, rows, side="right")
