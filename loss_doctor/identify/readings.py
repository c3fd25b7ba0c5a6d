"""From the lines of the main loss to its readings: one for each step of training, with that step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.identify.bars import steps_from_bar, training_bar
from loss_doctor.identify.candidates import Candidate, says_training
from loss_doctor.identify.cells import evaluations_in_later_cells
from loss_doctor.identify.continuation import with_continuations
from loss_doctor.identify.counters import with_counters
from loss_doctor.identify.falls import Fall, Falls
from loss_doctor.identify.headings import announced_evaluations
from loss_doctor.identify.launches import follows_an_opening
from loss_doctor.identify.loops import loops_of
from loss_doctor.identify.losses import Losses
from loss_doctor.identify.repeats import distinct_readings, same_as_previous, torn_copies, unrounded
from loss_doctor.identify.streams import Stream, one_stream
from loss_doctor.identify.sums import with_full_windows, without_running_mean, without_running_sum
from loss_doctor.identify.survey import MOSTLY, Readings, Survey
from loss_doctor.model.arrays import Mask
from loss_doctor.model.log import BAR, CLOCK, Column, EventKind, Fact, marks_before
from loss_doctor.model.series import Role
from loss_doctor.stats.robust import median

_SCREENFUL = 24  # lines
_MANY_REPEATS = 0.6  # of the readings: more than an evaluation after each would make
_RANKS_APART_SECONDS = 5.0  # ranks print one step closer together than this


def all_lines_of(survey: Survey, losses: Losses) -> tuple[Readings, Losses]:
    """Returns every value of the main loss, in any spelling, and the losses that remain beside it."""
    main = losses.main
    assert main is not None
    readings = with_counters(survey, main.column)
    readings, joined = with_continuations(survey, main, readings, [scored.candidate for scored in losses.training])
    remaining = [scored for scored in losses.training if not any(scored.candidate is used for used in joined)]
    return readings, losses._replace(training=remaining)


def find_readings(
    survey: Survey, main: Candidate, readings: Readings, streams: Sequence[Stream]
) -> tuple[Readings, list[tuple[Column, Role]]]:
    """Returns the readings of training, and the values of the same name that are other ranks' or evaluations'."""
    readings, other_ranks = one_stream(readings, streams)
    set_aside = [(column, Role.LOSS) for column in other_ranks]
    # A logger's record is never a quotation, and its own name says whether it is an evaluation's.
    if survey.log.printed:
        # Trainer names its evaluation loss, so a heading says nothing of the next line.
        announced = announced_evaluations(survey, readings) & (not (main.dialect and main.beside_learning_rate))
        readings, under_headings = _split_off_evaluations(survey, main, readings, announced, "under a heading")
        readings = _without_repeats(survey, main, unrounded(_without_final_scores(survey, readings)))
        readings, in_loops = _without_other_loops(survey, main, readings)
        set_aside += [(column, Role.EVAL_LOSS) for column in (under_headings, in_loops) if column is not None]
        readings = _with_steps_from_bar(survey, _without_full_bar(readings))
    readings = without_running_sum(survey, without_running_mean(survey, readings))
    return with_full_windows(survey, readings), set_aside


def _split_off_evaluations(
    survey: Survey, main: Candidate, readings: Readings, evaluations: Mask, where: str
) -> tuple[Readings, Column | None]:
    """Returns the readings without the marked ones, and those as an evaluation loss. `where` is for the notice."""
    if main.says_training:
        evaluations = evaluations & ~says_training(survey, readings.column)
    if not evaluations.any() or evaluations.all():
        return readings, None
    column = readings.column.select(evaluations)
    survey.notices.append(f"Took {counted(len(column), 'value')} of {column.name}, {where}, for an evaluation's.")
    return readings.select(~evaluations), replace(column, name=f"eval {column.name}")


def _without_final_scores(survey: Survey, readings: Readings) -> Readings:
    """Each may be on another data set, so together they are no evaluation curve either."""
    scores = evaluations_in_later_cells(survey, readings)
    if not scores.any():
        return readings
    count = counted(int(scores.sum()), "value")
    survey.notices.append(f"Left out {count} of {readings.column.name}, from cells that name no epoch.")
    return readings.select(~scores)


def _without_repeats(survey: Survey, main: Candidate, readings: Readings) -> Readings:
    is_redrawn = main.counters == (BAR,) or (readings.counter is not None and readings.counter.name == BAR)
    if not is_redrawn and (torn := torn_copies(readings)).any():
        survey.notices.append(
            f"Left out {counted(int(torn.sum()), 'value')} that no other line of that step bears out."
        )
        readings = readings.select(~torn)
    distinct = distinct_readings(readings, is_redrawn, _cannot_be_copies(survey, readings, is_redrawn))
    if distinct.all():
        return readings
    left_out = counted(int(np.sum(~distinct)), "value")
    survey.note("left out", left_out, "bars redraw them, or ranks repeat them")
    values = readings.column.value
    if not is_redrawn and (np.isfinite(values) & ~np.isin(values, values[distinct])).any():
        survey.notices.append(f"Left out {left_out} at a step that has another.")
    return readings.select(distinct)


def _without_other_loops(survey: Survey, main: Candidate, readings: Readings) -> tuple[Readings, Column | None]:
    """Returns the readings without quotations of earlier ones and evaluation loops, and the loss of those loops."""
    loops = loops_of(survey, readings)
    if not loops:
        return readings, None
    falls = Falls(loops, [fall for fall in Fall if fall is not Fall.EVALUATION or not main.says_training])
    falls.explain(survey, Fall.EVALUATION, Fall.QUOTATION)
    quoted = falls.readings_in(Fall.QUOTATION)
    if quoted.any():
        survey.notices.append(f"Left out {counted(int(quoted.sum()), 'value')} at steps that already had one.")
    evaluations = falls.readings_in(Fall.EVALUATION)[~quoted]
    return _split_off_evaluations(survey, main, readings.select(~quoted), evaluations, "in a loop of their own")


def _cannot_be_copies(survey: Survey, readings: Readings, is_redrawn: bool) -> Mask:
    """Marks the readings that cannot be copies of the one before, as when the job was started again between them."""
    rows = readings.column.row
    is_new = marks_before(survey.event_rows(EventKind.SETUP, EventKind.RESUME, EventKind.RELAUNCH), rows)
    if is_redrawn or readings.step is None:
        return is_new
    if readings.total is not None and len(rows) > 1:
        has_another_total = np.abs(np.diff(readings.total)) > 0
        is_new[1:] |= has_another_total & (has_another_total.mean() < 1 - MOSTLY)  # ranks' uneven shards take turns
    same_step = same_as_previous(readings.step, len(rows))
    # Where copies are rare, one that comes after a screenful of other lines is a new attempt's first reading.
    lines = survey.log.origin.line
    # Ranks repeat every step, and launches that are soon given up only the first.
    if lines is not None and (same_step & (readings.step > np.fmin.reduce(readings.step))).mean() < 1 - MOSTLY:
        is_new |= follows_an_opening(survey, readings)
        is_new[1:] |= np.diff(lines[rows]) > _SCREENFUL
    # Ranks print a step together. Where its readings come minutes apart, the counter is a slow one, such as epochs.
    repeats = same_step[1:]
    if repeats.any() and repeats.mean() > _MANY_REPEATS and (clock := survey.log.column(CLOCK)):
        is_slow = median(np.nan_to_num(np.diff(clock.latest(rows))[repeats])) > _RANKS_APART_SECONDS
        # Accumulated batches print their step's one loss again.
        same_value = same_as_previous(readings.column.value, len(rows))[1:]
        is_accumulated = same_value[repeats].all() and not same_value[~repeats].all()
        if is_slow and not is_accumulated:
            is_new[1:] = True
    return is_new


def _without_full_bar(readings: Readings) -> Readings:
    """Drops the steps where only one draw of each epoch's bar is kept, as in a notebook. The epochs count then."""
    step, total, epoch = readings.step, readings.total, readings.epoch
    if step is None or total is None or epoch is None:
        return readings
    is_one_draw = (np.diff(epoch) >= 1) & (np.diff(step) <= 0)
    if np.equal(step, total).mean() > MOSTLY or (len(step) > 2 and is_one_draw.mean() > MOSTLY):
        return Readings(readings.column, epoch=epoch)
    return readings


def _with_steps_from_bar(survey: Survey, readings: Readings) -> Readings:
    rows, epoch = readings.column.row, readings.epoch
    is_hf_trainer = Fact.TRANSFORMERS in survey.log.facts
    epochs_suffice = epoch is not None and not (epoch % 1).any() and not is_hf_trainer
    if readings.step is not None or epochs_suffice:
        return readings
    if (bar := training_bar(survey, rows)) is None:
        return readings
    if (steps := steps_from_bar(bar, rows, epoch, is_hf_trainer)) is None:
        return readings
    survey.note("step", bar.name, "is all that counts steps")
    return replace(readings, step=steps, counter=bar)
