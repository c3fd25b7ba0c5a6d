"""Finds where another launch begins in a log, and keeps what it prints first apart from the training above."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import varies
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.failures import wording_of
from loss_doctor.model.log import (
    AFTER_EVERY_ROW,
    NEW_STARTS,
    TROUBLE,
    Column,
    Event,
    EventKind,
    Fact,
    Heading,
    Topic,
    marks_before,
    total_of,
)
from loss_doctor.model.run import Run
from loss_doctor.model.series import ROUND, UNNAMED, Role, Series
from loss_doctor.stats.robust import median

LINES_OF_AN_OPENING = 4  # more than usual, at the least; a save or a warning takes fewer
_LEAST_FOR_A_ROUTINE = 3  # times; a training may be finished and taken up again once or twice
_PRINTED_BEFORE_TRAINING = (Role.EVAL_LOSS, Role.ACCURACY, Role.SCORE, Role.ERROR_RATE, Role.LEARNING_RATE)


def with_true_launches(survey: Survey, run: Run) -> tuple[Event, ...]:
    """Returns the run's events, without the launches if that line also comes while one training goes on."""
    if not run.events_of(EventKind.LAUNCH) or _opens_each_launch(survey, run):
        return run.events
    return tuple(event for event in run.events if event.kind is not EventKind.LAUNCH)


def _opens_each_launch(survey: Survey, run: Run) -> bool:
    """Workers that start with each epoch print a program's first line too, and so may each evaluation."""
    series = run.leading or run.counter
    if series is None:
        return True
    follows_the_line = marks_before(survey.event_rows(EventKind.LAUNCH), series.row)
    endings = survey.event_rows(*TROUBLE, EventKind.RESUME, EventKind.RELAUNCH, EventKind.FINISH)
    starts_again = marks_before(endings, series.row)
    if series.step is not None:
        starts_again[1:] |= np.diff(series.axis) <= 0
    return not (follows_the_line & ~starts_again)[1:].any()


def follows_a_launch(survey: Survey, rows: Ints) -> Mask:
    """Marks the rows since which a process has begun: the first line came again, or an exception ended the last one."""
    deaths = (event.row for event in survey.log.events if event.kind in TROUBLE and Topic.UNCAUGHT in event.topics)
    return marks_before(np.sort([*survey.event_rows(EventKind.LAUNCH), *deaths]), rows)


def follows_trouble_and_set_up(survey: Survey, rows: Ints) -> Mask:
    follows_trouble = marks_before(survey.event_rows(*TROUBLE), rows)
    return np.asarray(follows_trouble & marks_before(survey.event_rows(EventKind.SETUP), rows))


def without_routine_finishes(survey: Survey, loss: Series) -> tuple[Event, ...]:
    """Drops closing words that come again and again while the count goes on, as a time so far does after each epoch.

    After the last reading they may mean what they say, unless an error follows or epochs are left.
    """
    events = survey.log.events
    finishes = [event for event in events if event.kind is EventKind.FINISH]
    following = np.unique([loss.count_before(event.row) for event in finishes]).astype(np.int64)
    following = following[(following > 0) & (following < len(loss))]
    is_our_count = loss.epoch_name in (ROUND, UNNAMED)  # which runs on through one fit after another
    if loss.progress is None or is_our_count or len(following) < _LEAST_FOR_A_ROUTINE:
        return tuple(events)
    set_ups = np.sort([event.row for event in events if event.kind in NEW_STARTS])
    goes_on = (np.diff(loss.axis) > 0)[following - 1] & ~marks_before(set_ups, loss.row)[following]
    if goes_on.mean() <= MOSTLY:
        return tuple(events)
    routine = {tuple(wording_of(event)) for event in finishes if event.row <= loss.row[-1]}
    last_row = max([loss.row[-1], *(event.row for event in events if event.kind in TROUBLE)])
    last_row = AFTER_EVERY_ROW if _has_epochs_left(survey) else last_row
    dropped = {event for event in finishes if event.row <= last_row and tuple(wording_of(event)) in routine}
    return tuple(event for event in events if event not in dropped)


def _has_epochs_left(survey: Survey) -> bool:
    """Whether the last n/N falls short, even for epochs that count from 0."""
    epochs = survey.longest_column(Sense.EPOCH)
    totals = survey.log.column(total_of(epochs.name)) if epochs else None
    return bool(epochs and totals and epochs.value[-1] + 1 < totals.value[-1])


def follows_an_opening(survey: Survey, readings: Readings) -> Mask:
    """Marks the readings that are at the first step once more, after several other lines."""
    lines, position = survey.log.origin.line, readings.position
    if lines is None or position is None or not survey.log.printed:
        return np.zeros(len(readings), np.bool_)
    is_first = position == np.fmin.reduce(position)
    if readings.epoch is not None:
        is_first &= readings.epoch == np.fmin.reduce(readings.epoch)
    gaps = np.diff(lines[readings.column.row])
    usual = median(gaps.astype(np.float64)) if len(gaps) else 0
    comes_again, is_apart = is_first[:-1] & is_first[1:], gaps >= usual + LINES_OF_AN_OPENING
    return np.append(False, comes_again & bool(is_apart[comes_again].all()))


def without_openings(survey: Survey, run: Run) -> tuple[Series, ...]:
    """Returns the other series, without what a later launch or fit printed before its first loss.

    Its settings, and the score of its untrained model, would pass for the end of the training above.
    """
    if run.loss is None or not run.printed:
        return run.others
    rows = run.loss.row
    starts = np.union1d(run.restarts, [stage.start for stage in run.stages[1:]]).astype(np.int64)
    openings = [event.row for event in run.events_of(*NEW_STARTS)]
    marks = np.sort(np.concatenate((openings, survey.heading_rows(Heading.FOLD), [AFTER_EVERY_ROW])))
    opened = marks[np.searchsorted(marks, rows[starts - 1], side="right")]
    is_marked = opened < rows[starts]
    bounds = np.column_stack((opened, rows[starts]))[is_marked].ravel()
    if not len(bounds):
        return run.others
    others = []
    for series in run.others:
        is_in_an_opening = np.searchsorted(bounds, series.row, side="right") % 2 == 1
        if series.role not in _PRINTED_BEFORE_TRAINING or not is_in_an_opening.any():
            others.append(series)
        elif not is_in_an_opening.all():
            others.append(series.select(~is_in_an_opening))
            if series is run.first(Role.EVAL_LOSS):
                survey.notices.append(_left_out_notice(series, is_in_an_opening))
    return tuple(others)


def without_untrained_evaluations(survey: Survey, series: Series, loss: Series, before: Ints) -> Series:
    """Drops the evaluations of an untrained model, known by their own step, that no training from the start follows."""
    if series.role is not Role.EVAL_LOSS:
        return series
    is_behind = series.axis < loss.axis[before]
    is_back_at_the_start = is_behind & (series.axis <= loss.axis.min()) & (before > 0)
    next_step = loss.axis[np.minimum(before + 1, len(loss) - 1)]
    is_back_at_the_start &= ~(lie_at_a_restart(series.row, loss) & (next_step <= loss.axis[0]))
    # If most are behind, the evaluation's lines count something of their own.
    if not is_back_at_the_start.any() or is_behind.mean() >= 0.5:
        return series
    survey.notices.append(_left_out_notice(series, is_back_at_the_start))
    return series.select(~is_back_at_the_start)


def without_unmarked_openings(survey: Survey, evaluation: Column, loss: Series) -> Column:
    """Drops the scores of untrained models, where no line or counter shows that another training has begun.

    Such a score follows the last of one training, and is back at the one with which the log opened.
    """
    values = evaluation.value
    after = np.searchsorted(loss.row, evaluation.row, side="right")
    if after[0] > 1:
        return evaluation
    goes_back = lie_at_a_restart(evaluation.row, loss)
    is_a_second = np.append(False, np.diff(after) == 0)
    is_back = np.append(False, 2 * np.abs(values[1:] - values[0]) < np.abs(np.diff(values)))
    is_untrained = goes_back & is_a_second & is_back & ~marks_before(survey.event_rows(*NEW_STARTS), evaluation.row)
    # One that states its place in the loss's own unit goes with the next training, and need not be dropped.
    for counter in survey.columns(Sense.EPOCH if loss.unit == "epoch" else Sense.STEP) if loss.epoch is None else ():
        is_untrained &= np.isnan(counter.on(evaluation.row))
    if is_untrained.any() and survey.vocabulary.means(evaluation.name, Sense.LOSS):
        survey.notices.append(_left_out_notice(evaluation, is_untrained))
    return evaluation.select(~is_untrained)


def lie_at_a_restart(rows: Ints, loss: Series) -> Mask:
    """Marks the rows between two readings of which the second is at an earlier step."""
    after = np.searchsorted(loss.row, rows, side="right")
    return np.asarray(loss.axis[after.clip(max=len(loss) - 1)] < loss.axis[(after - 1).clip(0)])


def _left_out_notice(series: Series | Column, left_out: Mask) -> str:
    return f"Left out {counted(int(left_out.sum()), 'value')} of {series.name} from before a later training began."


def facts_of_every_launch(survey: Survey, run: Run) -> Mapping[Fact, str]:
    """Returns the run's facts, without the first learning rate if the log holds several trainings and several rates."""
    has_several = len(run.restarts) or run.stages or run.events_of(EventKind.LAUNCH)
    facts = dict(run.facts)
    if has_several and run.printed and any(varies(rate.value) for rate in survey.columns(Sense.RATE)):
        facts.pop(Fact.LEARNING_RATE, None)
    return facts
