"""Finds values that stand in a series, and measure nothing of the model that is trained."""

from __future__ import annotations

import re

import numpy as np

from loss_doctor.formats.vocabulary import Sense
from loss_doctor.identify.behaviour import is_within_reach, varies
from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Ints, Mask
from loss_doctor.model.log import NEW_STARTS, Column, EventKind, Fact, marks_before
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series
from loss_doctor.stats.robust import resolution

_SAME_WEIGHTS = 1e-4  # the share by which two evaluations of one checkpoint may differ
_DIGITS_OF_CHANCE = 6  # values that agree in more did not come from other weights
_MOST_TESTS = 2  # after training: of the validation set once more, and of a test set
_LEAST_FOR_A_HABIT = 4  # evaluations, to show how many values each prints
_HARDER_DATA = 2.0  # times worse than the last evaluation, that a test set can be
_NEAR_A_GUESS = 0.25  # nats from ln(k), that an untrained classifier's loss lies
_ROUNDED_ZERO = r"\W{1,4}0\.0{2,7}(?![\deE])"  # an exact 0 is printed as 0, 0.0 or 0.00e+00; 1e-8 is as good as 0


def without_false_evaluations(survey: Survey, run: Run) -> tuple[Series, ...]:
    """Returns the other series, without the evaluations at their ends that are none of this training's."""
    evaluation, loss = run.first(Role.EVAL_LOSS), run.loss
    if evaluation is None or loss is None or len(evaluation) < 2:
        return run.others
    is_false = np.zeros(len(evaluation), np.bool_)
    for marks, which in (
        (_unset(evaluation), "is 0 before its first measurement"),
        (_of_a_teacher(survey, evaluation, loss), "is the teacher's, from before training"),
        (_of_reloaded_weights(evaluation, loss), "repeats itself at the very end, as after a reload"),
        (_of_a_final_test(run, evaluation, loss), "comes again at the last step, as for a test set"),
    ):
        if (marks & ~is_false).any():
            survey.notices.append(f"Left out any evaluation in which {evaluation.name} {which}.")
            is_false |= marks
    rows = evaluation.row[is_false]
    kept = (_without_finite_values_on(series, rows) if series.is_held_out else series for series in run.others)
    return tuple(filter(len, kept)) if len(rows) else run.others


def _without_finite_values_on(series: Series, rows: Ints) -> Series:
    return series.select(~(np.isin(series.row, rows) & np.isfinite(series.value)))


def _unset(evaluation: Series) -> Mask:
    """Trainers log 0 for the epochs that they do not evaluate."""
    is_measured = np.isfinite(evaluation.value) & (evaluation.value != 0)
    return np.asarray((evaluation.value == 0) & (np.arange(len(evaluation)) < is_measured.argmax()))


def _of_a_teacher(survey: Survey, evaluation: Series, loss: Series) -> Mask:
    """Marks an evaluation before training that the log goes on to give as a teacher's, as in distillation."""
    scores = (column for column in survey.columns(Sense.ACCURACY, Sense.SCORE) if "teacher" in column.name.lower())
    is_called_so = any(evaluation.row[0] <= score.row[0] < loss.row[0] for score in scores)
    return np.asarray((evaluation.row < loss.row[0]) & is_called_so)


def _of_reloaded_weights(evaluation: Series, loss: Series) -> Mask:
    """Marks an evaluation after training that equals an earlier one, as after `load_best_model_at_end`."""
    values = evaluation.value
    # The first may be at chance level, to which a model that collapses returns exactly.
    is_worth_reloading = values[-1] in values[1:-1] or values[-1] == values[0] == values.min()
    rounded = float(f"{values[-1]:.{_DIGITS_OF_CHANCE}g}")
    is_beyond_chance = is_worth_reloading and np.float32(rounded) != np.float32(values[-1])  # as trackers store it
    is_again = evaluation.row[-1 if is_beyond_chance else -2] >= loss.row[-1]
    repeats = np.isclose(values[:-1], values[-1], rtol=_SAME_WEIGHTS)
    are_batches = len(values) - evaluation.count_before(int(loss.row[-1])) > 2 * _MOST_TESTS
    is_an_old_one = repeats.any() and not repeats[-1] and not are_batches
    return np.asarray((np.arange(len(values)) == len(values) - 1) & (is_again and is_an_old_one))


def _of_a_final_test(run: Run, evaluation: Series, loss: Series) -> Mask:
    """Marks a tracker's further evaluations of the last step, if each step before had one and these did not blow up."""
    is_a_test = np.zeros(len(evaluation), np.bool_)
    if run.printed or evaluation.step is None:
        return is_a_test
    first = int(np.argmax(evaluation.axis == evaluation.axis[-1]))
    own, further = np.split(evaluation.value, [first + 1])
    if not first or not 0 < len(further) <= _MOST_TESTS or evaluation.row[first] < loss.row[-1]:
        return is_a_test
    if np.diff(evaluation.axis[: first + 1]).all() and is_within_reach(further, np.fmax.reduce(own)).all():
        is_a_test[first + 1 :] = further != own[-1]
    return is_a_test


def _ends_a_training(loss: Series, readings_before: Ints) -> Mask:
    """Marks the counts of readings after which the loss's counter goes back, or the loss ends."""
    return np.isin(readings_before, [*np.flatnonzero(np.diff(loss.axis) < 0) + 1, len(loss)])


def without_tests_after_a_finish(survey: Survey, column: Column, loss: Series) -> Column:
    """Drops the values after a training has finished, if its last weights already have one.

    Those are of other data, or of reloaded weights.
    """
    finishes = survey.event_rows(EventKind.FINISH)
    readings_before = np.searchsorted(loss.row, column.row, side="right")
    first_since_a_reading = np.searchsorted(readings_before, readings_before)
    finishes_before = np.searchsorted(finishes, column.row, side="right")
    has_finished_since = finishes_before > finishes_before[first_since_a_reading]
    return column.select(~(has_finished_since & _ends_a_training(loss, readings_before) & np.isfinite(column.value)))


def without_closing_tests(survey: Survey, column: Column, role: Role, loss: Series) -> Column:
    """Drops what follows a training's last evaluation, where all others have one value and no counter has moved."""
    readings_before = np.searchsorted(loss.row, column.row, side="right")
    is_further = np.append(False, np.diff(readings_before) == 0)
    if not is_further.any() or (~is_further).sum() < _LEAST_FOR_A_HABIT:
        return column
    ends_a_training = _ends_a_training(loss, readings_before)
    if (is_further & ~ends_a_training).any() or np.bincount(readings_before).max() > 1 + _MOST_TESTS:
        return column
    # One that is far worse may be of weights that a merge or a reload broke.
    own = column.value[~is_further][np.cumsum(~is_further) - 1]
    times_worse = own / column.value if role in (Role.ACCURACY, Role.SCORE) else column.value / own
    is_a_test = is_further & (times_worse <= _HARDER_DATA)
    is_a_test &= ~marks_before(survey.event_rows(*NEW_STARTS), column.row)
    for counter in survey.columns(Sense.STEP, Sense.EPOCH):
        is_a_test[1:] &= ~(np.abs(np.diff(counter.on(column.row))) > 0)
    if (is_a_test[1:] & (np.diff(column.value) != 0)).any():
        survey.notices.append(f"Left out any {column.name} that comes again after training, as for a test set.")
    return column.select(~is_a_test)


def without_a_recap(survey: Survey, column: Column, role: Role, loss: Series | None) -> Column:
    """Drops a last evaluation that only repeats the best or the latest, after training and in other words."""
    kinds_of_line = survey.log.template_of
    earlier = column.value[:-1]
    if kinds_of_line is None or len(earlier) < 2 or not varies(earlier) or (loss and column.row[-1] <= loss.row[-1]):
        return column
    repeats = np.abs(earlier - column.value[-1]) <= resolution(earlier) / 2
    best = earlier.argmax() if role in (Role.ACCURACY, Role.SCORE) else earlier.argmin()
    if kinds_of_line[column.row[-1]] in kinds_of_line[column.row[:-1]] or not (repeats[best] or repeats[-1]):
        return column
    if not repeats[-1]:
        survey.notices.append(f"Left out the last {column.name}, which repeats an earlier one.")
    return column.select(np.arange(len(column)) < len(earlier))


def may_be_unused_class_count(run: Run) -> bool:
    """Whether no loss at either end is near the ln(k) of a stated number of classes. That may be an unused default."""
    if run.loss is None or Fact.CLASSES not in run.facts:
        return False
    ends = run.loss.value[[0, -1]]
    return not (np.abs(ends - np.log(int(run.facts[Fact.CLASSES]))) < _NEAR_A_GUESS).any()


def is_rate_rounded_to_zero(run: Run) -> bool:
    """Whether a learning rate that is 0 throughout is printed with a fixed number of decimals, which may be too few."""
    rate = run.first(Role.LEARNING_RATE)
    if rate is None or rate.value.any() or not run.printed:
        return False
    quotes = run.origin.quote([int(rate.row[0])]).values()
    return any(re.search(re.escape(rate.name) + _ROUNDED_ZERO, quote.text) for quote in quotes)
