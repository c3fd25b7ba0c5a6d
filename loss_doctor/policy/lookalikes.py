"""Signs that what a rule saw may be no reading of one training. Each is the condition of a row in `limits.py`."""

from __future__ import annotations

import numpy as np

from loss_doctor.measure.repetitions import LEAP
from loss_doctor.measure.seams import leaps_at_a_seam
from loss_doctor.model.log import EventKind, Fact
from loss_doctor.model.series import ANOTHER_MODEL, ROUND, UNNAMED, Role, Trait
from loss_doctor.policy.base import Case
from loss_doctor.rules.base import Tag
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median, quantile

_BEYOND_DOUBT = {Tag.EXPLODED, Tag.NEVER_WENT_ON}  # no mix of sound jobs gives these
_SOME_FALLS = 0.9  # the quantile of the counter's falls that must leap; at the rest, one job may begin an epoch
_AT_ONE_STEP = 5  # evaluations; a run may have several sets to evaluate on, but seldom so many
_OF_NO_KNOWN_TRAINER = ("text", "notebook")  # formats
_LINES_OF_A_PASS = 2  # a loop too plain to print its epoch prints little else; a result needs a title
_LONGER_THAN_A_LIST = 20  # values; a comparison seldom has so many models
_LEAST_IN_A_STAGE = 5  # readings; in fewer, a cut that is one reading out makes a rise


def is_a_mixture(case: Case) -> bool:
    return bool(case.run.mixture)


def may_be_no_training_curve(case: Case) -> bool:
    """Whether neither a name nor a counter makes these printed numbers a loss over time. They may be final scores."""
    series = case.run.leading
    if series is None or not case.run.printed or series.step is not None or series.role is Role.REWARD:
        return False
    if not case.symptom.tags.isdisjoint(_BEYOND_DOUBT):
        return False
    if case.run.loss is None:  # a score that is 0 throughout is bad in any order
        return case.symptom.curve is not None and case.symptom.curve.rise is not None
    return case.run.guessed or Trait.STAND_IN in series.traits


def may_be_a_list_of_results(case: Case) -> bool:
    """Whether a few values on scattered lines have no counter and never improve, as in notes that compare models."""
    curve = case.symptom.curve
    if curve is None or case.run.format not in _OF_NO_KNOWN_TRAINER or curve.series.step is not None:
        return False
    if len(case.run.loss or curve) >= _LONGER_THAN_A_LIST or Tag.EXPLODED in case.symptom.tags:
        return False
    gaps = np.diff([case.run.origin.line_of(int(row)) or row for row in curve.series.row])
    is_from_a_loop = len(curve) >= _LEAST_IN_A_STAGE and np.median(gaps) <= _LINES_OF_A_PASS
    return not is_from_a_loop and curve.height.min() > curve.height[0] - LEAP


def is_of_a_short_later_cell(case: Case) -> bool:
    """Whether a rise begins with a short cell that no counter ties to the one before. That may only test the model."""
    curve = case.symptom.curve
    if curve is None or curve.series.step is not None or Tag.EXPLODED in case.symptom.tags:
        return False
    onset = curve.index_at(case.symptom.row)
    starts = (curve.series.count_before(cell.row) for cell in case.run.events_of(EventKind.CELL))
    return any(abs(start - onset) <= 1 and 0 < len(curve) - start < start for start in starts)


def may_be_several_jobs(case: Case) -> bool:
    """Whether the counter keeps going back, and the loss leaps with it. One job's ranks, out of order, agree."""
    loss = case.measurements.loss
    if loss is None or loss.series.step is None or loss.series.progress is not None:
        return False
    moves, goes_back = np.abs(np.diff(loss.height)), np.diff(loss.series.step) < 0
    leap = quantile(moves[goes_back], _SOME_FALLS) if goes_back.any() else 0
    return leap > max(LEAP, SIGNIFICANT * median(moves)) and case.symptom.tags.isdisjoint(_BEYOND_DOUBT)


def may_be_one_more_training(case: Case) -> bool:
    """Whether a spike, among several trainings that no counter tells apart, goes no higher than another might start."""
    loss, curve, peak = case.run.loss, case.symptom.curve, case.symptom.peak
    if loss is None or curve is None or peak is None or loss.step is not None or not case.run.printed:
        return False
    is_a_later_stage = loss.moment(0).reading != 0
    is_like_a_start = curve.ratio(curve.values[curve.index_at(peak.row)], curve.values[0]) < ANOTHER_MODEL
    return (case.run.is_earlier_stage or is_a_later_stage) and is_like_a_start


def opens_a_round(case: Case) -> bool:
    """Whether a rise begins just where the steps start over with no epoch, and the loss usually leaps there."""
    curve = case.symptom.curve
    if curve is None or curve.series.epoch is None or curve.series.epoch_name not in (ROUND, UNNAMED):
        return False
    starts = np.flatnonzero(np.diff(curve.series.epoch)) + 1
    onset = curve.index_at(case.symptom.row)
    leaps = np.abs(np.diff(curve.height))[starts[starts != onset] - 1]
    return onset in starts and len(leaps) > 0 and median(leaps) > max(LEAP, SIGNIFICANT * curve.noise)


def comes_at_a_seam(case: Case) -> bool:
    curve, peak = case.symptom.curve, case.symptom.peak
    if curve is None or case.symptom.readings == len(curve):
        return False
    onset = curve.index_at(case.symptom.row)
    # A lasting rise is as large as the level that it ends at, which is the median of a few readings.
    last = np.arange(max(onset, len(curve) - SHORT_WINDOW), len(curve))
    top = curve.index_at(peak.row) if peak else int(last[curve.height[last].argsort()[len(last) // 2]])
    return leaps_at_a_seam(case.run, curve, onset, top)


def has_no_training_between(case: Case) -> bool:
    """Whether a score got worse while the step stood still, as it does from one class or data set to the next."""
    curve, loss = case.symptom.curve, case.run.loss
    if curve is None or loss is None or curve.series.step is None or Tag.COLLAPSED not in case.symptom.tags:
        return False
    rows = curve.series.row
    return bool(np.ptp(curve.series.axis) == 0 and loss.count_before(int(rows[0])) == loss.count_before(int(rows[-1])))


def may_be_a_missing_result(case: Case) -> bool:
    return case.symptom.end is not None and may_be_no_training_curve(case)


def may_be_one_evaluation(case: Case) -> bool:
    """Whether the readings may be the batches of one test run, of which none need improve on the last."""
    curve, run = case.symptom.curve, case.run
    if curve is None or Tag.COLLAPSED in case.symptom.tags:
        return False
    if Fact.UNLABELLED_TESTS in run.facts and run.epochs is None and curve.series.epoch is None:
        is_one_whole_bar = run.reached_last_step and curve.series.axis[0] <= 1
        return is_one_whole_bar and not run.with_role(Role.EVAL_LOSS)  # only a fit has a validation
    if not curve.is_held_out or case.measurements.training:
        return False
    return curve.series.unit != "epoch" and curve.series.axis[-1] - curve.series.axis[0] < len(curve)


def is_unset_before_training(case: Case) -> bool:
    """Whether the only NaN is the loss at step or epoch 0, where a script has no batch to average yet."""
    loss, at = case.run.loss, case.symptom.at
    if loss is None or at is None or case.symptom.series != loss.name or case.symptom.end is None:
        return False
    return at.step == 0 and at.row == loss.row[0] and bool(np.isfinite(loss.value[1:]).all())


def is_a_brief_earlier_stage(case: Case) -> bool:
    return case.run.is_earlier_stage and len(case.run.loss or ()) < _LEAST_IN_A_STAGE


def is_an_abandoned_start(case: Case) -> bool:
    return case.run.is_cut_short and case.symptom.tags.isdisjoint({Tag.NO_UPDATES, Tag.COLLAPSED})


def may_be_many_evaluations(case: Case) -> bool:
    """Whether an evaluation loss has many values at each step, as that of a sweep does."""
    curve = case.symptom.curve
    if curve is None or curve.series.step is None or not curve.is_held_out or case.measurements.training:
        return False
    steps = 1 + np.count_nonzero(np.diff(curve.series.step))
    return bool(len(curve) >= _AT_ONE_STEP * steps) and Tag.EXPLODED not in case.symptom.tags


def are_batches_of_an_evaluation(case: Case) -> bool:
    curve = case.symptom.curve
    if curve is None or case.measurements.training or Tag.EXPLODED in case.symptom.tags:
        return False
    return curve.is_held_out and Trait.OF_BATCHES in curve.series.traits


def may_be_chance_among_many(case: Case) -> bool:
    """Noise can give one of many sound curves a bad shape, but not a NaN or an explosion."""
    return case.run.is_a_rare_failure and case.symptom.curve is not None and Tag.EXPLODED not in case.symptom.tags


def may_be_repetitions(case: Case) -> bool:
    """Whether one training seems to follow another, and the curve at fault ends no higher than it was in the first."""
    curve, row = case.symptom.curve, case.measurements.second_repetition
    if curve is None or row is None or not case.symptom.tags.isdisjoint(_BEYOND_DOUBT):
        return False
    of_the_first = curve.height[: max(1, curve.index_at(row))]
    return bool(curve.height[-1] < of_the_first.max() + LEAP)
