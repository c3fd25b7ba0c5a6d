"""How long the log says that its run is to be, and how far it got."""

from __future__ import annotations

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.log import Column, Fact, total_of
from loss_doctor.model.run import Length, Run

_RECENT = 20  # moves of a counter, which show how far it goes between two lines
_TOTALS = ("total_steps", "max_steps")  # that trainers repeat in each record


def find_length(survey: Survey, run: Run) -> Length | None:
    """By its steps or by its epochs, whichever count the whole run."""
    counter, loss = run.counter, run.loss
    counters = [one for one in survey.columns(Sense.EPOCH) if survey.log.column(total_of(one.name))]
    epoch = max(counters, key=len, default=None)
    epochs = _n_of_total(survey, run, epoch, "epoch") if epoch else None
    if counter is None or (loss and loss.epoch is not None):
        return epochs
    column = Column(counter.name, counter.row, counter.value)
    # A count that goes back after the last reading is from a torn line, or from another loop.
    if loss and loss.step is not None and column.value[-1] < loss.step[-1] and column.row[0] <= loss.row[-1]:
        column = column.select(column.row <= loss.row[-1])
    steps = _n_of_total(survey, run, column, "step") or _length(column, _stated_steps(survey, column), "step")
    if steps is None or epoch is None or epochs is None:
        return steps or epochs
    # Steps that run on through several epochs count the whole run. Within one, they may count only that.
    passed = epoch.value[(epoch.row >= counter.row[0]) & (epoch.row <= counter.row[-1])]
    return steps if len(np.unique(passed)) > 1 or epochs.furthest >= epochs.total else epochs


def _n_of_total(survey: Survey, run: Run, counter: Column, unit: str) -> Length | None:
    """Only lines with the total count, since others may look back: "best at epoch 3"."""
    totals = survey.log.column(total_of(counter.name))
    if totals is None or not len(stated := counter.select(np.isfinite(totals.on(counter.row)))):
        return None
    is_sound = _keeps_up(stated, run) if len(stated) > 1 else not _is_torn(stated, counter, run)
    return _length(stated, float(totals.on(stated.row[-1:])[0]), unit) if is_sound else None


def _is_torn(only: Column, counter: Column, run: Run) -> bool:
    """A true count leaves one line only if it never moved. A line torn from a bar shows any number, at any time."""
    comes_late = run.loss is not None and only.row[0] > run.loss.row[0] and only.value[0] > 1
    return bool(comes_late or (counter.value != only.value[0]).any())


def _keeps_up(counter: Column, run: Run) -> bool:
    """A counter that fell silent while readings went on belongs to an earlier loop."""
    if run.loss is None or counter.row[-1] >= run.loss.row[-1]:
        return True
    before = np.searchsorted(run.loss.row, counter.row, side="right")
    return bool(len(run.loss) - before[-1] <= 2 * np.diff(before, prepend=0).max() + 1)


def _stated_steps(survey: Survey, counter: Column) -> float:
    """0 where there is no such statement. One line of settings is none, since other settings may overrule it."""
    for column in filter(None, map(survey.log.column, _TOTALS)):
        if np.isin(counter.row, column.row).mean() > MOSTLY and (column.value == column.value[0]).all():
            return float(column.value[0])
    return float(survey.log.facts.get(Fact.TOTAL_STEPS, 0))


def _length(counter: Column, total: float, unit: str) -> Length | None:
    reached = float(counter.value[-1])
    if not 0 <= reached <= total < np.inf or not total:
        return None
    moves = np.diff(counter.value)
    moves = moves[moves > 0][-_RECENT:]
    # A single line at step 500 suggests one every 500 steps.
    stride = float(moves.max()) if len(moves) else max(reached, 1) if unit == "step" else 1
    # Counted one by one from 1, a finished run shows its total. Counted from 0, or now and then, it may not.
    is_exact = stride == 1 and counter.value.min() == 1
    return Length(reached, total, unit, reached if is_exact else reached + stride)
