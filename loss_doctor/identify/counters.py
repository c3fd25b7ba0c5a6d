"""Finds the step and the epoch of each reading."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.formats.vocabulary import COUNTERS, MEASURES, Sense
from loss_doctor.identify import behaviour
from loss_doctor.identify.cells import share_a_cell
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Floats, Ints
from loss_doctor.model.log import (
    AFTER_EVERY_ROW,
    BAR,
    BARE_BAR,
    COUNTER,
    LAUNCHES,
    LEADING_NUMBER,
    RECORD_STEP,
    Column,
    is_made_up,
    marks_before,
    total_of,
)
from loss_doctor.model.run import Clue, Option
from loss_doctor.stats.robust import median

# A counter belongs to a series if it is beside this share of its readings.
BESIDE = 0.6
# The weights of two clues against a counter. Each outweighs any name, and the first outweighs the second.
_FALLS_UNEXPLAINED, _LAGS = -8.0, -4.0
_SAMPLE = 1000  # readings; the habits of a counter show long before that
_LEAST_IN_STEP = 3  # readings, to show that a counter on other lines moves with them
_LINES_OF_A_RECORD = 10  # that prints one value a line
_LEAST_ROUNDS = 10  # of an outer count; fewer may number the launches or the folds
_GOES_UP_BY_ONE = "goes up by one wherever the steps start over"
_LEAST_EPISODES = 10  # to tell ups and downs from a restart


def with_counters(survey: Survey, column: Column) -> Readings:
    """Returns a column's values as readings, with the step and the epoch of each where the log has them."""
    epoch = _epochs(survey, column.row)
    found = _possible_steps(survey, column, epoch)
    found = [(counter, steps) for counter, steps in found if not is_a_length(counter, steps, epoch)]
    if epoch is None and (passes := _unnamed_passes(found)) is not None:
        found = [(counter, steps) for counter, steps in found if counter.name != COUNTER]
        counts_folds = behaviour.starts_afresh(column.value, np.flatnonzero(np.diff(passes) > 0) + 1).mean() > 0.5
        if not counts_folds:
            epoch = passes
            survey.note("epoch", COUNTER, _GOES_UP_BY_ONE)
    fastest = max(_moving_share(steps) for _, steps in found) if len(found) > 1 else 0
    options = [(_as_option(survey, counter, steps, epoch, fastest), (counter, steps)) for counter, steps in found]
    if (chosen := survey.choose("step", options)) is None:
        return Readings(column, epoch=epoch)
    counter, steps = chosen
    epoch_name = "epoch"
    if epoch is None and (outer := _outer_count(steps, found)):
        epoch_name, epoch = outer[0].name, outer[1]
        survey.note("epoch", epoch_name, _GOES_UP_BY_ONE)
    totals = survey.log.column(total_of(counter.name))
    total = None if totals is None else values_nearby(totals, column.row)
    if epoch is not None and total is not None:
        epoch = _from_the_first_batch(epoch, steps, total)
    return Readings(column, steps, epoch, total, counter, epoch_name=epoch_name)


def _possible_steps(survey: Survey, loss: Column, epoch: Floats | None) -> list[tuple[Column, Floats]]:
    """Returns each column that may count the loss's steps, with its value at each reading."""
    named = [*survey.columns(Sense.STEP), *survey.columns_named(LEADING_NUMBER)]
    named = [column for column in named if not is_a_duration(column)]
    found = list(_on_the_line(survey, named, loss.row)) or list(_on_a_line_nearby(survey, named, loss))
    if found or survey.log.column(BARE_BAR) is not None:
        return found
    others = [column for column in survey.log.columns if column.name != loss.name]
    if epoch is not None:  # the epochs order the readings already, so an unnamed step needs more evidence
        others = [column for column in others if _counts_batches(survey, column, epoch, loss.row)]
    return list(_on_the_line(survey, [column for column in others if _may_count(survey, column)], loss.row))


def is_a_duration(step: Column) -> bool:
    """Whether a column that is named like a step is how long one took, as in "Step: 27ms" and "Batch 0.342"."""
    sample = step.value[:_SAMPLE]
    goes_up_and_down = (np.diff(sample) < 0).sum() > (1 - MOSTLY) * len(sample)
    return bool(step.unit or (goes_up_and_down and not behaviour.is_whole(sample)))


def is_a_length(counter: Column, steps: Floats, epoch: Floats | None) -> bool:
    """Whether this is the length of each epoch or episode: it goes up and down, or stands still as the epochs pass."""
    if len(steps) < _LEAST_EPISODES or counter.name in (BAR, RECORD_STEP):
        return False
    moves = np.diff(steps[:_SAMPLE])
    has_one_reading_each = epoch is not None and behaviour.is_whole(epoch) and _moving_share(epoch) > MOSTLY
    if has_one_reading_each and _moving_share(steps) < 1 - MOSTLY:
        return True
    # With an epoch for each reading, a true step goes back only with the epoch. Early stopping's count goes back alone.
    if epoch is not None and (passes := np.diff(epoch[:_SAMPLE])).all():
        return int(np.sum((moves < 0) & (passes > 0))) >= _LEAST_IN_STEP
    if epoch is not None or (moves < 0).mean() <= 1 - MOSTLY:
        return False
    # Ranks and jobs that take turns go back too, but each of them keeps rising.
    rises = moves[moves > 0]
    has_no_stride = len(np.unique(rises)) > len(rises) / 2
    return has_no_stride and bool((steps[-len(steps) // 4 :] < np.nanmax(steps[: len(steps) // 4])).mean() > 0.5)


def _outer_count(steps: Floats, counters: list[tuple[Column, Floats]]) -> tuple[Column, Floats] | None:
    """Returns a counter that goes up by one where the steps start over, and so counts epochs under another name."""
    named = ((column, values) for column, values in counters if not is_made_up(column.name))
    return next(((column, values) for column, values in named if _counts_passes(values, steps, _LEAST_ROUNDS)), None)


def _unnamed_passes(counters: list[tuple[Column, Floats]]) -> Floats | None:
    """Returns the n of a bare n/N that counts the passes of another counter, as in "[3/30] Iter: [100/500]"."""
    bare = next((values for column, values in counters if column.name == COUNTER), None)
    return bare if bare is not None and any(_counts_passes(bare, steps, 1) for _, steps in counters) else None


def _counts_passes(outer: Floats, steps: Floats, least_passes: int) -> bool:
    falls = steps[1:] < steps[:-1]
    if not least_passes <= falls.sum() < len(falls):
        return False
    moves = np.diff(outer)
    return bool((moves[falls] == 1).mean() > MOSTLY and (moves[~falls] == 0).mean() > 0.5)


def _from_the_first_batch(epoch: Floats, steps: Floats, total: Floats) -> Floats:
    """Corrects an epoch that is printed with each optimizer step, and so is first seen some batches after it began."""
    starts = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    if not len(starts):
        return epoch
    ends = np.append(starts, len(steps)) - 1
    is_late = (epoch[starts] == epoch[starts - 1]) & (steps[starts - 1] == total[starts])
    rises_within = epoch[ends[1:]] == epoch[starts] + 1
    # Only a last loop that was cut short may have yet to show its own epoch.
    if steps[-1] == total[-1] and not rises_within[-1]:
        return epoch
    if not (is_late.all() and rises_within[:-1].all() and (rises_within.any() or np.isnan(epoch[0]))):
        return epoch
    return np.repeat(epoch[ends[0]] + np.arange(len(ends)), np.diff(ends, prepend=-1))


def values_beside(column: Column, rows: Ints) -> Floats | None:
    """Returns a column's value on each row, with gaps filled from above, or None if too many rows lack one."""
    values = column.on(rows)
    missing = np.isnan(values)
    if missing.mean() > 1 - BESIDE:
        return None
    return np.where(missing, column.latest(rows), values) if missing.any() else values


def _may_count(survey: Survey, column: Column) -> bool:
    is_other = is_made_up(column.name) or bool(column.unit)
    is_measure = survey.vocabulary.means(column.name, *(sense for sense in MEASURES if sense is not Sense.LOSS))
    return not is_other and not is_measure and behaviour.acts_as_counter(column.value)


def _counts_batches(survey: Survey, column: Column, epoch: Floats, rows: Ints) -> bool:
    """Whether a number goes up evenly towards a stated total, as "i=5/530" does, and outlasts no epoch."""
    has_a_total = survey.log.column(total_of(column.name)) is not None
    if len(rows) < 2 or not has_a_total or survey.vocabulary.means(column.name, *COUNTERS):
        return False
    moves, begins_an_epoch = np.diff(column.latest(rows)), np.diff(epoch) > 0
    return bool((moves == median(moves)).mean() > MOSTLY and (moves[begins_an_epoch] < 0).all())


def _on_the_line(survey: Survey, columns: list[Column], rows: Ints) -> Iterator[tuple[Column, Floats]]:
    for column in columns:
        values = values_beside(column, rows)
        if values is None or not (len(values) == 1 or behaviour.varies(values)):
            continue
        # A number with no name must rise to pass for a step, and not for a rank or a batch size.
        if survey.vocabulary.means(column.name, Sense.STEP) or behaviour.acts_as_counter(values):
            yield column, values


def _on_a_line_nearby(survey: Survey, columns: list[Column], loss: Column) -> Iterator[tuple[Column, Floats]]:
    """Yields the counters that have a line of their own for each reading, as where a record spans lines."""
    # Two handlers of one logger print each record twice.
    is_doubled = len(loss) > 2 and np.array_equal(loss.value[:-1:2], loss.value[1::2], equal_nan=True)
    once = slice(None, None, 2 if is_doubled else 1)
    for column in (column for column in columns if survey.vocabulary.means(column.name, Sense.STEP)):
        if _is_only_mentioned(survey, column, loss):
            continue
        values = values_nearby(column, loss.row)
        is_fresh = len(column) == len(loss) or marks_before(column.row, loss.row)[once].mean() > MOSTLY
        moves = _moving_share(values[once]) > (0 if column.name == BAR else MOSTLY)  # a bar is drawn more than once
        # "Time for 100 steps: 21.04" is named like a step, but is not whole.
        if is_fresh and moves and np.isfinite(values).mean() > MOSTLY and behaviour.is_whole(column.value):
            yield column, values


def _is_only_mentioned(survey: Survey, counter: Column, loss: Column) -> bool:
    """Whether a counter is far from a loss that has too few readings to show that the two go together."""
    lines = survey.log.origin.line
    comes_with_each = len(counter) == len(loss) > 1
    if len(loss) >= _LEAST_IN_STEP or comes_with_each or counter.name == BAR:
        return False
    if lines is None:
        return survey.log.printed and not share_a_cell(survey, counter.row, loss.row)
    return bool(np.abs(lines[counter.row] - lines[loss.row[-1]]).min() > _LINES_OF_A_RECORD)


def values_nearby(column: Column, rows: Ints) -> Floats:
    """Returns a column's value on the line above each row, or on the line below if there is one below each."""
    follows = len(column) == len(rows) and (column.row > rows).all() and (column.row[:-1] < rows[1:]).all()
    return column.value if follows else column.latest(rows)


def _moving_share(values: Floats) -> float:
    """The share of the values that differ from the one before. A counter does not move where it is still unknown."""
    return float((np.abs(np.diff(values)) > 0).mean()) if len(values) > 1 else 1.0


def _as_option(survey: Survey, column: Column, values: Floats, epoch: Floats | None, fastest: float) -> Option:
    """Returns the evidence that a column is the step. `fastest` is the top moving share, or 0 if it has no rival."""
    clues = [*survey.vocabulary.clues(column.name, Sense.STEP)] or [Clue(0, "is whole and rising")]
    if fastest and epoch is None and np.count_nonzero(values[1:] < values[:-1]) > 1:
        clues.append(Clue(_FALLS_UNEXPLAINED, "starts over, with no epoch to say why"))
    # A bar's title may show a step that changes only now and then.
    if fastest and 2 * _moving_share(values) < fastest:
        clues.append(Clue(_LAGS, "often stands still while the loss moves"))
    return Option(column.name, tuple(clues))


def _epochs(survey: Survey, rows: Ints) -> Floats | None:
    """Returns the epoch on each of these rows, or None if the log names none."""
    # Where each value has a step of its own, a tag named "epoch" is only one more value.
    if survey.log.column(RECORD_STEP):
        return None
    columns = [column for column in survey.columns(Sense.EPOCH) if not column.unit]
    for column in sorted(columns, key=lambda column: -survey.vocabulary.weight(column.name, Sense.EPOCH)):
        if (values := values_beside(column, rows)) is not None:
            survey.note("epoch", column.name, "is on the loss's own lines")
            return values
    above = [(column, _announced_epochs(survey, column, rows)) for column in columns if survey.log.printed]
    above = [
        (column, values)
        for column, values in above
        if _numbers_epochs(column) and share_a_cell(survey, column.row, rows)
    ]
    options = [
        (Option(column.name, (Clue(_moving_share(values), "is announced on a line of its own"),)), values)
        for column, values in above
        if np.isfinite(values).any()
    ]
    return survey.choose("epoch", options)


def _numbers_epochs(column: Column) -> bool:
    """Whether a column counts up, unlike "time for epoch: 31.5". "For 50 epochs" is a plan, unless it counts up too."""
    moves = np.diff(column.value[:_SAMPLE])
    rises = moves[moves > 0]
    if "epochs" in column.name.lower():
        return len(rises) >= (1 if column.value[0] <= 1 else 2) and bool((rises == median(rises)).mean() > 0.5)
    return behaviour.is_whole(column.value) or bool(np.sum(moves < 0) <= (1 - MOSTLY) * len(rises))


def _announced_epochs(survey: Survey, column: Column, rows: Ints) -> Floats:
    """Returns each row's epoch, where a line names that as the epoch opens, or else as it closes."""
    if not _closes_each_epoch(survey, column, rows):
        return values_nearby(column, rows)
    closing = np.searchsorted(column.row, rows)
    # An epoch that the log's end or a new launch cuts off is never named.
    starts = survey.event_rows(*LAUNCHES)
    closing_rows = np.append(column.row, AFTER_EVERY_ROW)[closing]
    is_cut_off = np.searchsorted(starts, closing_rows, side="right") > np.searchsorted(starts, rows, side="right")
    following = np.append(column.value[0], column.value + 1)[closing]
    return np.where(is_cut_off, following, np.append(column.value, column.value[-1] + 1)[closing])


def _closes_each_epoch(survey: Survey, column: Column, rows: Ints) -> bool:
    """An epoch's worth of readings before the first epoch is named must be its own."""
    firsts = np.flatnonzero(np.diff(column.value, prepend=np.nan) != 0)[:2]
    if not column.value[0] <= 1 or not behaviour.is_whole(column.value):
        return False
    before_first, before_second = np.append(np.searchsorted(rows, column.row[firsts]), len(rows))[:2].tolist()
    is_relaunched = marks_before(survey.event_rows(*LAUNCHES), column.row[firsts])[1:].any()
    if before_first <= 1 or (before_second > 2 * before_first and not is_relaunched):
        return False
    if before_second == 2 * before_first and len(firsts) > 1:
        return True
    # A launch that was cut short may add more, so a line that also sums up the epoch's loss is evidence too.
    return any(np.isin(column.row, loss.row).all() for loss in survey.columns(Sense.LOSS))
