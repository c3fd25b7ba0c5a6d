"""Finds values that stand in a series, and measure nothing of the model that is trained."""

from __future__ import annotations

import re

import numpy as np

from loss_doctor.identify.survey import Survey
from loss_doctor.model.arrays import Mask
from loss_doctor.model.run import Role, Run, Series, Trait

_ANOTHER_MODEL = 2.5  # times an evaluation; the same weights do not score so much worse on their first batch
_SAME_WEIGHTS = 1e-4  # the share by which two evaluations of one checkpoint may differ
_ROUNDED_ZERO = re.compile(r"(?<![\d.])0\.0{2,}(?![\deE])")  # an exact 0 is printed as 0, 0.0 or 0.00e+00


def without_false_evaluations(survey: Survey, run: Run) -> tuple[Series, ...]:
    """Returns the other series, without the evaluations at their ends that are none of this training's."""
    evaluation, loss = run.first(Role.EVAL_LOSS), run.loss
    if evaluation is None or loss is None or len(evaluation) < 2:
        return run.others
    is_false = np.zeros(len(evaluation), np.bool_)
    for marks, which in (
        (_unset(evaluation), "where it is 0 before its first measurement"),
        (_of_another_model(survey, evaluation, loss), "from before training, where it seems to be another model's"),
        (
            _of_reloaded_weights(evaluation, loss),
            "at the very end, where it repeats itself as after a reload",
        ),
    ):
        if marks.any():
            survey.notices.append(f"Left out {evaluation.name} {which}.")
            is_false |= marks
    rows = evaluation.row[is_false]
    kept = (series.select(~np.isin(series.row, rows)) if _is_held_out(series) else series for series in run.others)
    return tuple(filter(len, kept)) if len(rows) else run.others


def _is_held_out(series: Series) -> bool:
    return series.role is Role.EVAL_LOSS or Trait.HELD_OUT in series.traits


def _unset(evaluation: Series) -> Mask:
    """Trainers log 0 for the epochs that they do not evaluate."""
    is_measured = np.isfinite(evaluation.value) & (evaluation.value != 0)
    return np.asarray((evaluation.value == 0) & (np.arange(len(evaluation)) < is_measured.argmax()))


def _of_another_model(survey: Survey, evaluation: Series, loss: Series) -> Mask:
    """Marks an evaluation before training that is called a teacher's, or is far better than the first batch."""
    first, second = evaluation.value[:2]
    comes_first = evaluation.row[0] < loss.row[0] <= evaluation.row[1]
    has_not_trained = loss.step is not None and loss.unit == "step" and len(loss) > 1 and loss.step[0] <= 1
    is_far_better = 0 < _ANOTHER_MODEL * first < min(second, loss.value[0])
    teachers = (column.row[0] for column in survey.log.columns if "teacher" in column.name.lower() and len(column))
    is_called_so = any(evaluation.row[0] <= row < loss.row[0] for row in teachers)
    is_another = comes_first and (is_called_so or (has_not_trained and is_far_better))
    return np.asarray((np.arange(len(evaluation)) == 0) & is_another)


def _of_reloaded_weights(evaluation: Series, loss: Series) -> Mask:
    """Marks a second evaluation at the end that equals an earlier one, as after `load_best_model_at_end`."""
    values = evaluation.value
    is_again = evaluation.row[-2] >= loss.row[-1]
    repeats = np.isclose(values[:-1], values[-1], rtol=_SAME_WEIGHTS)
    is_an_old_one = repeats.any() and not repeats[-1]
    return np.asarray((np.arange(len(values)) == len(values) - 1) & (is_again and is_an_old_one))


def is_rate_rounded_to_zero(run: Run) -> bool:
    """Whether a learning rate that is 0 throughout is printed with a fixed number of decimals, which may be too few."""
    rate = run.first(Role.LEARNING_RATE)
    if rate is None or rate.value.any() or not run.printed:
        return False
    return any(_ROUNDED_ZERO.search(quote.text) for quote in run.origin.quote([int(rate.row[0])]).values())
