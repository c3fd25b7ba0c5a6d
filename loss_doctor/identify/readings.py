"""From the lines of the main loss to its readings: one for each step of training, with that step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.identify.bars import steps_from_bar, training_bar
from loss_doctor.identify.candidates import Candidate
from loss_doctor.identify.continuation import with_continuations
from loss_doctor.identify.counters import with_counters
from loss_doctor.identify.falls import Fall, Falls
from loss_doctor.identify.headings import announced_evaluations
from loss_doctor.identify.loops import loops_of
from loss_doctor.identify.losses import Losses
from loss_doctor.identify.repeats import distinct_readings, same_as_previous, unrounded
from loss_doctor.identify.streams import Stream, one_stream
from loss_doctor.identify.sums import with_full_windows, without_running_mean, without_running_sum
from loss_doctor.identify.survey import MOSTLY, Readings, Survey, marks_before
from loss_doctor.model.arrays import Mask
from loss_doctor.model.log import BAR, CLOCK, Column, EventKind, Fact
from loss_doctor.model.run import Role
from loss_doctor.stats.robust import median

_SCREENFUL = 24  # lines
_MANY_REPEATS = 0.6  # of the readings: more than an evaluation after each would make
_RANKS_APART_SECONDS = 5.0


def all_lines_of(survey: Survey, losses: Losses) -> tuple[Readings, Losses]:
    """Every value of the main loss, in any spelling, and the losses that remain beside it."""
    main = losses.main
    assert main is not None
    readings = with_counters(survey, main.column)
    readings, joined = with_continuations(survey, main, readings, [one.candidate for one in losses.training])
    losses = losses._replace(training=[one for one in losses.training if not any(one.candidate is c for c in joined)])
    return readings, losses


def find_readings(
    survey: Survey, main: Candidate, readings: Readings, streams: Sequence[Stream]
) -> tuple[Readings, list[tuple[Column, Role]]]:
    """Also the lines of the same name that turned out to be others."""
    readings, other_ranks = one_stream(readings, streams)
    set_aside = [(column, Role.LOSS) for column in other_ranks]

    def without(evaluations: Mask, where: str) -> Readings:
        if not evaluations.any() or evaluations.all() or main.says_training:
            return readings
        column = readings.column.select(evaluations)
        set_aside.append((replace(column, name=f"eval {column.name}"), Role.EVAL_LOSS))
        survey.notices.append(f"Took {counted(len(column), 'value')} of {column.name}, {where}, for an evaluation's.")
        return readings.select(~evaluations)

    if survey.log.printed:
        readings = unrounded(without(announced_evaluations(survey, readings), "each under a heading"))
        is_redrawn = main.counters == (BAR,) or (readings.counter is not None and readings.counter.name == BAR)
        if not (distinct := distinct_readings(readings, is_redrawn, _apart(survey, readings, is_redrawn))).all():
            survey.note("left out", counted(int(np.sum(~distinct)), "value"), "bars redraw them, or ranks repeat them")
        differing = np.count_nonzero(~distinct & ~same_as_previous(readings.column.value, len(readings)))
        if not is_redrawn and differing > np.count_nonzero(distinct):
            survey.notices.append(f"Left out {differing:,} values that repeat a step, as other ranks' would.")
        readings = readings.select(distinct)
    # A logger's record is never a quotation, and its own name says whether it is an evaluation's.
    if survey.log.printed and (loops := loops_of(survey, readings)):
        falls = Falls(loops, [fall for fall in Fall if fall is not Fall.EVALUATION or not main.says_training])
        falls.explain(survey, Fall.EVALUATION, Fall.QUOTATION)
        quoted = falls.readings_in(Fall.QUOTATION)
        if quoted.any():
            survey.notices.append(f"Left out {counted(int(quoted.sum()), 'value')} that only quoted earlier steps.")
        readings = readings.select(~quoted)
        readings = without(falls.readings_in(Fall.EVALUATION)[~quoted], "in a loop of their own")
    if survey.log.printed:
        readings = _with_steps_from_bar(survey, _without_full_bar(readings))
    readings = without_running_sum(survey, without_running_mean(survey, readings))
    return with_full_windows(survey, readings), set_aside


def _apart(survey: Survey, readings: Readings, is_redrawn: bool) -> Mask:
    """Readings that cannot be copies of the one before: the job was started again between them."""
    rows, lines = readings.column.row, survey.log.origin.line
    apart = marks_before(survey.event_rows(EventKind.SETUP, EventKind.RESUME, EventKind.RELAUNCH), rows)
    # Where copies are rare, one that comes after a screenful of other lines is a new attempt's first reading.
    if lines is not None and not is_redrawn and same_as_previous(readings.step, len(rows)).mean() < 1 - MOSTLY:
        apart[1:] |= np.diff(lines[rows]) > _SCREENFUL
    # Ranks print a step together. Where its readings come minutes apart, the counter is a slow one, such as epochs.
    repeats = same_as_previous(readings.step, len(rows))[1:] & (readings.step is not None)
    if not is_redrawn and repeats.any() and repeats.mean() > _MANY_REPEATS and (clock := survey.log.column(CLOCK)):
        is_slow = median(np.nan_to_num(np.diff(clock.latest(rows))[repeats])) > _RANKS_APART_SECONDS
        # Accumulated batches print their step's one loss again.
        same = same_as_previous(readings.column.value, len(rows))[1:]
        apart[1:] |= is_slow and not (same[repeats].all() and not same[~repeats].all())
    return apart


def _without_full_bar(readings: Readings) -> Readings:
    """Where only the last draw of each epoch's bar is kept, as in a notebook, it is the epochs that count."""
    step, total = readings.step, readings.total
    if step is None or total is None or readings.epoch is None or np.equal(step, total).mean() <= MOSTLY:
        return readings
    return Readings(readings.column, epoch=readings.epoch)


def _with_steps_from_bar(survey: Survey, readings: Readings) -> Readings:
    rows, epoch = readings.column.row, readings.epoch
    epochs_suffice = epoch is not None and not (epoch % 1).any() and Fact.TRANSFORMERS not in survey.log.facts
    if readings.step is not None or epochs_suffice or (bar := training_bar(survey, rows)) is None:
        return readings
    if (steps := steps_from_bar(bar, rows, epoch, Fact.TRANSFORMERS in survey.log.facts)) is None:
        return readings
    survey.note("step", bar.name, "is all that counts steps")
    return replace(readings, step=steps, counter=bar)
