"""Finds the step and the epoch of each reading."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.formats.vocabulary import MEASURES, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.survey import MOSTLY, Readings, Survey, marks_before
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import BAR, BARE_BAR, LEADING_NUMBER, RECORD_STEP, Column, is_made_up, total_of
from loss_doctor.model.run import Clue, Option

# A counter belongs to a series if it is beside this share of its readings.
BESIDE = 0.6
# Each outweighs any name, and the first outweighs the second.
_FALLS_UNEXPLAINED, _LAGS = -8.0, -4.0


def with_counters(survey: Survey, column: Column) -> Readings:
    epoch = _epochs(survey, column.row)
    named = [*survey.columns(Sense.STEP), *filter(None, [survey.log.column(LEADING_NUMBER)])]
    named = [one for one in named if not one.unit]  # "Step: 27ms" is how long one took
    found = list(_on_the_line(survey, named, column.row)) or list(_on_a_line_nearby(survey, named, column))
    if not found and epoch is None and survey.log.column(BARE_BAR) is None:
        unnamed = [one for one in survey.log.columns if one.name != column.name and _may_count(survey, one)]
        found = list(_on_the_line(survey, unnamed, column.row))
    fastest = max((_moving_share(values) for _, values in found), default=0) if len(found) > 1 else 0
    options = [(_weighed(survey, *pair, epoch, fastest), pair) for pair in found]
    if (chosen := survey.choose("step", options)) is None:
        return Readings(column, epoch=epoch)
    counter, steps = chosen
    totals = survey.log.column(total_of(counter.name))
    total = None if totals is None else _nearby(totals, column.row)
    return Readings(
        column, steps, None if epoch is None else _from_the_first_batch(epoch, steps, total), total, counter
    )


def _from_the_first_batch(epoch: Floats, steps: Floats, total: Floats | None) -> Floats:
    """An epoch that is printed with each optimizer step is first seen some batches after it began."""
    if total is None or not len(starts := np.flatnonzero(steps[1:] < steps[:-1]) + 1):
        return epoch
    ends = np.append(starts, len(steps)) - 1
    is_late = (epoch[starts] == epoch[starts - 1]) & (steps[starts - 1] == total[starts])
    rises_within = epoch[ends[1:]] == epoch[starts] + 1
    if not (is_late.all() and rises_within[:-1].all() and (rises_within.any() or np.isnan(epoch[0]))):
        return epoch
    return np.repeat(epoch[ends[0]] + np.arange(len(ends)), np.diff(ends, prepend=-1))


def beside(column: Column, rows: Ints) -> Floats | None:
    values = column.on(rows)
    missing = np.isnan(values)
    if missing.mean() > 1 - BESIDE:
        return None
    return np.where(missing, column.latest(rows), values) if missing.any() else values


def _may_count(survey: Survey, column: Column) -> bool:
    is_other = is_made_up(column.name) or bool(column.unit)
    is_measure = survey.vocabulary.means(column.name, *(sense for sense in MEASURES if sense is not Sense.LOSS))
    return not is_other and not is_measure and behaviour.counts(column.value)


def _on_the_line(survey: Survey, columns: list[Column], rows: Ints) -> Iterator[tuple[Column, Floats]]:
    for column in columns:
        values = beside(column, rows)
        if values is None or not (len(values) == 1 or behaviour.varies(values)):
            continue
        # A number with no name must rise to pass for a step, and not for a rank or a batch size.
        if survey.vocabulary.means(column.name, Sense.STEP) or behaviour.counts(values):
            yield column, values


def _on_a_line_nearby(survey: Survey, columns: list[Column], loss: Column) -> Iterator[tuple[Column, Floats]]:
    """A record may span lines. Then each reading has a counter's line of its own."""
    # Two handlers of one logger print each record twice.
    is_doubled = len(loss) > 2 and np.array_equal(loss.value[:-1:2], loss.value[1::2], equal_nan=True)
    once = slice(None, None, 1 + is_doubled)
    for column in (column for column in columns if survey.vocabulary.means(column.name, Sense.STEP)):
        values = _nearby(column, loss.row)
        is_fresh = len(column) == len(loss) or marks_before(column.row, loss.row)[once].mean() > MOSTLY
        moves = _moving_share(values[once]) > (0 if column.name == BAR else MOSTLY)  # a bar is drawn more than once
        # "Time for 100 steps: 21.04" is named like one.
        if is_fresh and moves and np.isfinite(values).mean() > MOSTLY and behaviour.is_whole(column.value):
            yield column, values


def _nearby(column: Column, rows: Ints) -> Floats:
    """From the line above each reading, unless one follows each."""
    follows = len(column) == len(rows) and (column.row > rows).all() and (column.row[:-1] < rows[1:]).all()
    return column.value if follows else column.latest(rows)


def _moving_share(values: Floats) -> float:
    return float((values[1:] != values[:-1]).mean()) if len(values) > 1 else 1.0


def _weighed(survey: Survey, column: Column, values: Floats, epoch: Floats | None, fastest: float) -> Option:
    clues = [*survey.vocabulary.clues(column.name, Sense.STEP)] or [Clue(0, "is whole and rising")]
    if fastest and epoch is None and np.count_nonzero(values[1:] < values[:-1]) > 1:
        clues.append(Clue(_FALLS_UNEXPLAINED, "starts over, with no epoch to say why"))
    # A bar's title may show a step that changes only now and then.
    if fastest and 2 * _moving_share(values) < fastest:
        clues.append(Clue(_LAGS, "often stands still while the loss moves"))
    return Option(column.name, tuple(clues))


def _epochs(survey: Survey, rows: Ints) -> Floats | None:
    # Where each value has a step of its own, a tag named "epoch" is only one more value.
    columns = [] if survey.log.column(RECORD_STEP) else [one for one in survey.columns(Sense.EPOCH) if not one.unit]
    for column in sorted(columns, key=lambda one: -survey.vocabulary.weight(one.name, Sense.EPOCH)):
        if (values := beside(column, rows)) is not None:
            survey.note("epoch", column.name, "is on the loss's own lines")
            return values
    above = [(column, _nearby(column, rows)) for column in columns if survey.log.printed]
    options = [
        (Option(column.name, (Clue(_moving_share(values), "is announced on a line of its own"),)), values)
        for column, values in above
        if np.isfinite(values).any()
    ]
    return survey.choose("epoch", options)
