"""Gives a series that is logged beside the main loss the steps that it belongs to."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.launches import without_untrained_evaluations
from loss_doctor.identify.survey import MOSTLY, Survey
from loss_doctor.model.arrays import Floats, Ints, Mask
from loss_doctor.model.log import BAR, BARE_BAR, RECORD_STEP, Column, Fact, Origin, total_of
from loss_doctor.model.series import UNNAMED, Role, Series, Trait

_LEAST_BLOCKS = 3  # to show a layout
_EPOCH_DIGIT = 0.01  # older versions of Trainer round the epoch to this


def aligned_with_loss(survey: Survey, series: Series, loss: Series, step_column: Column | None) -> Series:
    """Labels each reading with its own step where it has one, and else with that of the loss before it."""
    series = replace(series, unit=loss.unit, epoch_name=loss.epoch_name)
    if np.array_equal(series.row, loss.row):
        return replace(series, step=loss.step, epoch=loss.epoch, progress=loss.progress)
    before = loss.latest_at(series.row)
    if loss.step is not None and _lags_by_an_epoch(survey, series, loss):
        if series.role is Role.EVAL_LOSS:
            survey.notices.append(f"Each {series.name} is on the bar of the epoch after its own, and was dated back.")
        own_epoch = loss.step[before] - _is_under_way(survey, series.row)
        return replace(series, step=own_epoch, progress=own_epoch)
    if loss.step is None or loss.progress is None:
        return _by_its_own_epochs(survey, replace(series, number=before))
    if loss.epoch is not None:
        closes_an_epoch = np.append(np.diff(loss.epoch) != 0, True)[before] & (series.row > loss.row[0])
        if closes_an_epoch.all() and np.diff(before).all():
            series = replace(series, traits=series.traits | {Trait.EACH_EPOCH})
        series = _with_steps_in_epochs(series, loss, before, None if survey.log.printed else step_column)
        is_named = Trait.EACH_EPOCH in series.traits and survey.log.printed and loss.epoch_name == "epoch"
        own_epochs = _stated_epochs(survey, series.row) if is_named else None
        is_its_own = own_epochs is not None and (np.abs(own_epochs - loss.epoch[before]) <= 1).all()  # not the best's
        return replace(series, epoch=own_epochs) if is_its_own else series
    step = _own_steps(survey, series.row, step_column, loss.step, before)
    if survey.log.printed and step_column is not None and _opens_each_block(survey, series.row, step_column, loss):
        step = step_column.value[np.searchsorted(step_column.row, series.row)]
    if Trait.HELD_OUT in series.traits and step_column is not None and step_column.name == BARE_BAR:
        step = _steps_from_epochs(survey, series.row, loss, before, step_column)
    if step_column is None or step_column.name != RECORD_STEP:
        return without_untrained_evaluations(survey, replace(series, step=step, progress=step), loss, before)
    # Each scalar has a row of its own here. One written just ahead of its step's loss belongs with that loss.
    after = np.minimum(before + 1, len(loss) - 1)
    ahead = (step == loss.step[after]) & (step != loss.step[before])
    row = np.maximum.accumulate(np.where(ahead, loss.row[after], series.row))
    # Tags may count in different units: steps for training, epochs for validation.
    same_unit = step.max() > 0.5 * loss.step[before].max()
    return replace(series, row=row, step=step, progress=step if same_unit else loss.progress[before])


def _by_its_own_epochs(survey: Survey, series: Series) -> Series:
    """Dates a series beside a loss with no steps by the epochs on its own lines, if it has them."""
    epochs = _stated_epochs(survey, series.row)
    return series if epochs is None else replace(series, step=epochs, unit="epoch")


def _stated_epochs(survey: Survey, rows: Ints) -> Floats | None:
    stated = (counter.on(rows) for counter in survey.columns(Sense.EPOCH))
    return next((values for values in stated if np.isfinite(values).all() and behaviour.varies(values)), None)


def _with_steps_in_epochs(series: Series, loss: Series, before: Ints, step_column: Column | None) -> Series:
    """A record that states a lower step than the loss before it belongs to the next epoch, ahead of its first loss."""
    assert loss.step is not None and loss.epoch is not None and loss.progress is not None
    stated = np.full(len(series), np.nan) if step_column is None else step_column.on(series.row)
    after = np.minimum(before + 1, len(loss) - 1)
    is_ahead = (stated < loss.step[before]) & (stated <= loss.step[after]) & (loss.epoch[after] > loss.epoch[before])
    is_ahead &= Trait.EACH_EPOCH not in series.traits and Trait.HELD_OUT not in series.traits
    nearest = np.where(is_ahead, after, before)
    step = np.where(is_ahead, stated, loss.step[nearest])
    progress = loss.progress[nearest] + np.where(is_ahead, step - loss.step[nearest], 0)
    return replace(series, step=step, epoch=loss.epoch[nearest], progress=progress)


def _lags_by_an_epoch(survey: Survey, series: Series, loss: Series) -> bool:
    """Whether each epoch's bar is kept as it was before the evaluation. Lightning's then shows the one before."""
    is_on_all_but_the_first = len(series) >= _LEAST_BLOCKS and np.array_equal(series.row, loss.row[1:])
    if Trait.HELD_OUT not in series.traits or loss.unit != "epoch" or not is_on_all_but_the_first:
        return False
    return bool(_is_under_way(survey, series.row).mean() > MOSTLY)


def _is_under_way(survey: Survey, rows: Ints) -> Mask:
    """Marks the rows that hold a progress bar which is not yet full."""
    bar, total = survey.log.column(BAR), survey.log.column(total_of(BAR))
    return np.zeros(len(rows), np.bool_) if bar is None or total is None else bar.on(rows) < total.on(rows)


def aligned_with_counter(survey: Survey, series: Series, counter: Column) -> Series:
    """Labels a series in a log with no loss, where nothing has worked out what a fall of the counter means."""
    steps = counter.on(series.row)
    if np.isnan(steps).all():
        return series
    unit = "epoch" if survey.vocabulary.means(counter.name, Sense.EPOCH) else "step"
    only_rises = np.isfinite(steps).all() and (np.diff(steps) > 0).all()
    return replace(series, step=steps, unit=unit, progress=steps if only_rises else None)


def with_lines(series: Series, origin: Origin) -> Series:
    """Labels a series by its lines, unless a counter orders it. One that goes up and down may be no step at all."""
    goes_back = series.step is not None and series.progress is None and bool((np.diff(series.step) < 0).any())
    has_unnamed_rounds = series.epoch is not None and series.epoch_name == UNNAMED
    if series.step is not None and not goes_back and not has_unnamed_rounds:
        return series
    if origin.line is None or not len(series) or series.row[-1] >= len(origin.line):
        return series
    lines = origin.line[series.row]
    return replace(series, line=lines) if (np.diff(lines) > 0).all() else series


def _opens_each_block(survey: Survey, rows: Ints, counter: Column, loss: Series) -> bool:
    """Whether a series stands just above its step, in a block of one value a line, as Stable-Baselines prints."""
    if len(rows) < _LEAST_BLOCKS or np.isin(loss.row, counter.row).any():
        return False
    if rows[0] > counter.row[0] or rows[-1] > counter.row[-1]:  # it closes each block, just above the next one's step
        return False
    # Some blocks, such as an evaluation's, have a step and not this series.
    below = np.searchsorted(counter.row, rows)
    if not np.diff(below).all():
        return False
    lines = survey.log.origin.line
    if lines is None:  # a notebook's, where each value of a block still has a row
        lines = np.arange(counter.row[-1] + 1)
    to_next = lines[counter.row[below]] - lines[rows]
    from_previous = lines[rows[1:]] - lines[counter.row[below[1:] - 1]]
    has_a_loss_between = np.searchsorted(loss.row, rows) != np.searchsorted(loss.row, counter.row[below])
    return bool((to_next > 0).all() and to_next.max() < np.median(from_previous) and not has_a_loss_between.any())


def _own_steps(survey: Survey, rows: Ints, step_column: Column | None, loss_step: Floats, before: Ints) -> Floats:
    """Returns the step that each row states, or else that of the loss's reading `before` it."""
    earliest = loss_step[before]
    if step_column is None or step_column.name == BARE_BAR:
        return earliest
    sense = Sense.EPOCH if survey.vocabulary.means(step_column.name, Sense.EPOCH) else Sense.STEP
    steps = step_column.on(rows)
    if len(rows) > 1 and not behaviour.varies(steps) and (steps < earliest).any():  # the size of the evaluation set
        return earliest
    if not np.isnan(steps).any():
        return steps
    latest = loss_step[np.minimum(before + 1, len(loss_step) - 1)]
    # Evaluation lines may call the same counter by another name: "step" beside "iter".
    for counter in survey.columns(sense):
        stated = counter.on(rows)
        steps = np.where(np.isnan(steps) & (stated >= earliest) & (stated <= latest), stated, steps)
    # A value below the heading of the next reading, such as "Epoch 10:", is of that one.
    headed = step_column.latest(rows)
    unstated = np.where((earliest < headed) & ((headed <= latest) | (before == len(loss_step) - 1)), headed, earliest)
    return np.where(np.isnan(steps), unstated, steps)


def _steps_from_epochs(survey: Survey, rows: Ints, loss: Series, before: Ints, bar: Column) -> Floats:
    """Returns steps for Trainer's evaluations, which may fall between two readings and name only a fractional epoch."""
    assert loss.step is not None
    earliest = loss.step[before]
    epochs = survey.longest_column(Sense.EPOCH)
    if epochs is None:
        return earliest
    last_epoch = float(epochs.on(loss.row[-1:])[0])
    # Trainer's epoch is exact even where it is whole. Another script's names the epoch that is under way.
    if not last_epoch > 0 or (behaviour.is_whole(epochs.value) and Fact.TRANSFORMERS not in survey.log.facts):
        return earliest
    own_epoch = epochs.on(rows)
    latest = np.append(loss.step[1:], np.inf)[before]
    estimates = np.where(own_epoch == epochs.on(loss.row[before]), earliest, own_epoch * loss.step[-1] / last_epoch)
    # An epoch has few digits. Evaluations come at a fixed interval, which gives the rest.
    counts = np.arange(1, len(rows) + 1)
    last_but_one = max(0, len(rows) - 2)
    regular = counts * np.round(estimates[last_but_one] / counts[last_but_one])
    slack = _EPOCH_DIGIT * loss.step[-1] / last_epoch
    steps = np.where(np.abs(regular - estimates) <= slack, regular, estimates.round())
    # The bar is exact where it stands still for the evaluation at an epoch's end.
    shown = bar.latest(rows)
    ends_an_epoch = (own_epoch % 1 == 0) & (shown % own_epoch == 0) & (np.abs(shown - estimates) <= slack)
    steps = np.where(ends_an_epoch, shown, steps)
    comes_first = (rows < loss.row[0]) & (steps >= 0) & (steps < earliest)
    return np.where(comes_first | ((steps >= earliest) & (steps < latest)), steps, earliest)
