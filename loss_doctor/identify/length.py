"""How long the log says that its run is to be, and how far it got."""

from __future__ import annotations

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import counts_down
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.log import BAR, Column, Fact, total_of
from loss_doctor.model.run import Length, Run

_RECENT = 20  # moves of a counter, which show how far it goes between two lines
_TOTALS = ("total_steps", "max_steps")  # that trainers repeat in each record


def find_length(survey: Survey, run: Run) -> Length | None:
    """Returns the length in steps or in epochs, whichever count the whole run, or None if the log states neither."""
    counter, loss = run.counter, run.loss
    if loss and loss.step is not None and counts_down(loss.step):
        return None
    with_totals = [column for column in survey.columns(Sense.EPOCH) if survey.log.column(total_of(column.name))]
    epoch = max(with_totals, key=len, default=None)
    epochs = _n_of_total(survey, run, epoch, "epoch") if epoch else _stated_epochs(run)
    if epochs is not None:
        epochs = _with_the_epoch_begun(run, _within_its_last_epoch(survey, run, epochs, epoch))
    if counter is None or (loss and loss.epoch is not None):
        return epochs
    column = Column(counter.name, counter.row, counter.value)
    # A count that goes back after the last reading is from a torn line, or from another loop.
    if loss and loss.step is not None and column.value[-1] < loss.step[-1] and column.row[0] <= loss.row[-1]:
        column = column.select(column.row <= loss.row[-1])
    unit = loss.unit if loss else "step"  # a bar or a bare "4/128" may count the epochs
    steps = _n_of_total(survey, run, column, unit) or _length(column, _stated_steps(survey, column), "step")
    # The lines that state the total may come less often than those with a loss.
    if steps and loss and loss.step is not None and steps.reached < loss.step[-1] <= steps.furthest:
        steps = steps._replace(reached=float(loss.step[-1]))
    if steps is None or epoch is None or epochs is None:
        return epochs or steps
    # Steps that run on through several epochs count the whole run. Within one, they may count only that.
    passed = epoch.value[(epoch.row >= counter.row[0]) & (epoch.row <= counter.row[-1])]
    return steps if len(np.unique(passed)) > 1 or epochs.furthest >= epochs.total else epochs


def _stated_epochs(run: Run) -> Length | None:
    """Returns the length in epochs from the settings that a trainer prints first, or None."""
    total = float(run.facts.get(Fact.TOTAL_EPOCHS, 0))
    if not total or run.loss is None:
        return None
    epoch = run.loss.epoch
    reached = 1.0 if epoch is None else float(epoch[-1])
    if epoch is not None and np.nanmin(epoch) == 0:  # the epochs count from 0
        reached += 1
    return Length(reached, total, "epoch", reached, reached == total) if reached <= total else None


def _with_the_epoch_begun(run: Run, epochs: Length) -> Length:
    """The line that states the total may close each epoch, while the readings already name the next."""
    loss = run.loss
    begun = loss.moment(-1).epoch if loss and loss.epoch_name == "epoch" else None
    return epochs._replace(reached=begun) if begun and begun == epochs.reached + 1 <= epochs.total else epochs


def _within_its_last_epoch(survey: Survey, run: Run, epochs: Length, counter: Column | None) -> Length:
    """Takes the unfinished part of the last epoch off a length, since an epoch is counted from when it begins."""
    share = _share_of_last_epoch(survey, run, counter)
    if share is None:
        return epochs._replace(is_reached=False)
    return epochs._replace(furthest=epochs.furthest - (1 - share), is_reached=epochs.is_reached and share == 1)


def _share_of_last_epoch(survey: Survey, run: Run, epoch: Column | None) -> float | None:
    """Returns how much of the last epoch was done: by the n/N of its batches, or else by the epochs before it."""
    if (curve := run.leading) is None:
        return None
    last_row = curve.row[-1]
    starts = epoch.row[np.diff(epoch.value, prepend=np.nan) != 0] if epoch else curve.row[:1]
    if starts[-1] > last_row:
        # An epoch that is named below its readings is over. One that is named above them has none yet.
        return 1.0 if starts[0] > curve.row[0] else 0.0
    for batches in survey.columns(Sense.STEP):
        totals = survey.log.column(total_of(batches.name))
        if not totals:
            continue
        recent = batches.select((batches.row >= starts[-1]) & (batches.row <= last_row))
        if not len(recent):
            continue
        total = float(totals.latest(recent.row[-1:])[0])
        if within := _length(recent, total, "step"):
            is_exact = batches.name == BAR and Fact.ENDS_UNANNOUNCED in run.facts
            return min(1.0, (within.reached if is_exact else within.furthest) / total)
    counts = np.diff(np.searchsorted(curve.row, starts), append=len(curve))
    if len(counts) < 2:
        return None
    share = counts[-1] / max(1, np.median(counts[:-1]))
    return 1.0 if share >= MOSTLY else float(share)


def _n_of_total(survey: Survey, run: Run, counter: Column, unit: str) -> Length | None:
    """Returns the length by a counter's n/N, or None. Lines with no total may look back: "best at epoch 3"."""
    totals = survey.log.column(total_of(counter.name))
    if totals is None:
        return None
    stated = counter.select(np.isfinite(totals.on(counter.row)))
    if run.loss:
        # A count that goes back after the last reading is of a test, or of a launch that logged none.
        last_row = run.loss.row[-1]
        so_far = (column.value[column.row <= last_row] for column in (stated, counter))
        reached = next((values[-1] for values in so_far if len(values)), 0)
        stated = stated.select((stated.row <= last_row) | (stated.value >= reached))
    if not len(stated) or _is_of_another_training(stated, run, unit):
        return None
    is_sound = _keeps_up(stated, run) if len(stated) > 1 else not _is_torn(stated, counter, run)
    return _length(stated, float(totals.on(stated.row[-1:])[0]), unit) if is_sound else None


def _is_of_another_training(stated: Column, run: Run, unit: str) -> bool:
    """Whether a count fell silent before the last restart, or its epoch is behind that of the last reading."""
    if (loss := run.loss) is None:
        return False
    if len(run.restarts) and stated.row[-1] <= loss.row[run.restarts[-1] - 1]:
        return True
    names_epochs = unit == "epoch" and loss.epoch is not None and loss.epoch_name == unit
    return bool(names_epochs and stated.row[0] > loss.row[-1] and stated.value[-1] + 1 < (loss.moment(-1).epoch or 0))


def _is_torn(only: Column, counter: Column, run: Run) -> bool:
    """Whether the `only` line with a total was torn from a bar, and so may show any number at any time.

    A true count leaves one line only if it never moved.
    """
    comes_late = run.loss is not None and only.row[0] > run.loss.row[0] and only.value[0] > 1
    return bool(comes_late or (counter.value != only.value[0]).any())


def _keeps_up(counter: Column, run: Run) -> bool:
    """Whether a counter lasts as long as the readings. If it fell silent before, it belongs to an earlier loop."""
    if run.loss is None or counter.row[-1] >= run.loss.row[-1]:
        return True
    before = np.searchsorted(run.loss.row, counter.row, side="right")
    return bool(len(run.loss) - before[-1] <= 2 * np.diff(before, prepend=0).max() + 1)


def _stated_steps(survey: Survey, counter: Column) -> float:
    """Returns the total that each record repeats or the facts give, or 0. A lone line of settings may be overruled."""
    for column in survey.columns_named(*_TOTALS):
        if np.isin(counter.row, column.row).mean() > MOSTLY and (column.value == column.value[0]).all():
            return float(column.value[0])
    return float(survey.log.facts.get(Fact.TOTAL_STEPS, 0))


def _length(counter: Column, total: float, unit: str) -> Length | None:
    reached = float(counter.value[-1])
    if not 0 <= reached <= total < np.inf or not total:
        return None
    moves = np.diff(counter.value)
    moves = moves[moves > 0][-_RECENT:]
    if len(moves):
        stride = float(moves.max())
    elif unit == "step":
        stride = max(reached, 1)  # a single line at step 500 suggests one every 500 steps
    else:
        stride = 1
    # Counted one by one from 1, a finished run shows its total. Counted from 0, or now and then, it may not.
    is_exact = stride == 1 and counter.value.min() == 1
    furthest = reached if is_exact else reached + stride
    return Length(reached, total, unit, furthest, furthest >= total)
