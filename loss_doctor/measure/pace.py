"""Ways of learning that are too slow, too short or too good."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.display.wording import about, apart, counted, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import SeriesCurve, Sign
from loss_doctor.model.log import Fact
from loss_doctor.model.series import Role, Trait
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median

_LEAST_READINGS = 20  # of the training loss, to show the shape of its fall
_LEAST_EVALUATIONS = 5  # to show a pace
# Falls that count as little, as shares of the first loss. The last two need no low learning rate beside them.
_LITTLE, _LITTLE_AT_ANY_LR, _LITTLE_FOR_TEXT = 0.3, 0.2, 0.05
# A run that converges gains far less from the second half of its summed learning rate than from the first.
_UNSLOWED = 0.5
_STEADY = 0.9  # of evaluations improve on the one before
_FLAT = 0.01  # of their level; evaluations that all lie this close show no learning
_LEAST_DROP = 0.05  # of the first loss; a run that fell by less never learned at all
_EARLY = 0.2  # of the run
# Shares of the first loss that no honest task reaches early, and the same beside an evaluation that did not improve.
_TOO_GOOD, _TOO_GOOD_BESIDE_A_GUESS = 1e-3, 0.02
_BEYOND_A_GUESS = 0.75  # a held-out score; a guess between two even classes gets half
_FLAWLESS = 0.999  # an accuracy that real held-out data does not allow
_FIRST_UPDATES = 5  # readings; an evaluation before them is of the untrained model
_UNFAMILIAR_TEXT = 3.0  # nats a token; a pretrained model starts lower on answers that follow a fixed form
_ORDINARY_START = 10  # a loss that starts higher may fall far just by finding the scale of its targets
_CONFIDENTLY_WRONG = 10  # times the first loss; beyond it, the first was not that of an untrained model
_TOO_GOOD_FOR_TEXT = 0.05  # of ln(vocabulary): the best language models stay above twice this


def _both_losses(measurements: Measurements, least_evaluations: int) -> tuple[SeriesCurve, SeriesCurve] | None:
    """Returns the training and the evaluation loss, or None unless both have enough readings."""
    loss, evaluation = measurements.training, measurements.evaluation
    if loss and evaluation and loss.has_scale and len(loss) >= _LEAST_READINGS and len(evaluation) >= least_evaluations:
        return loss, evaluation
    return None


def creeping_evaluation(measurements: Measurements) -> Sign | None:
    """Returns a sign if the evaluation loss fell only a little, at an even pace.

    Steps that are too small never leave the slope they began on, so the loss falls as the learning rates add up.
    """
    lr = measurements.run.first(Role.LEARNING_RATE)
    if lr is None or (both := _both_losses(measurements, _LEAST_EVALUATIONS)) is None:
        return None
    loss, evaluation = both
    values = evaluation.values
    first, last = float(values[0]), values[-1]
    warming_up = lr.value[-1] > lr.value[len(lr) // 2]
    if warming_up or not (1 - _LITTLE) * first < last < first or (np.diff(values) <= 0).mean() < _STEADY:
        return None
    # A short run that is cut off while it learns well looks the same, and a pretrained model has little to gain.
    little = _LITTLE_FOR_TEXT if measurements.setup.is_language_model else _LITTLE_AT_ANY_LR
    if last < (1 - little) * first and not measurements.setup.lr_is_low:
        return None
    summed_lr = np.interp(evaluation.series.row, lr.row, np.nancumsum(lr.value))
    halfway = float(np.interp((summed_lr[0] + summed_lr[-1]) / 2, summed_lr, values))
    # It must not have done its real learning before the first evaluation.
    opening = loss.values[: max(SHORT_WINDOW, loss.index_at(int(evaluation.series.row[0])))]
    opening_fall = opening[0] - median(opening[-SHORT_WINDOW:])
    expected_fall = (first - last) * summed_lr[0] / (summed_lr[-1] - summed_lr[0])
    began_slowly = opening_fall <= expected_fall / _UNSLOWED + SIGNIFICANT * loss.noise * loss.late_median
    if not began_slowly or halfway - last < _UNSLOWED * (first - halfway):
        return None
    pace = ", in step with the learning rate" if np.ptp(lr.value) else ""
    text = f"{evaluation.name} only crept down, from {' to '.join(apart(first, last))}{pace}"
    return Sign(evaluation.moment(0), evaluation.name, text)


def stalled_at_once(measurements: Measurements) -> Sign | None:
    """Returns a sign if the loss fell only a little, and the evaluation never moved after the first steps.

    A model learns that much, how common each label is, even from inputs that say nothing.
    """
    if (both := _both_losses(measurements, _LEAST_EVALUATIONS)) is None:
        return None
    loss, evaluation = both
    first = float(loss.values[0])
    level = evaluation.late_median
    is_flat = np.abs(evaluation.values / level - 1).max() < _FLAT
    is_early = loss.index_at(int(evaluation.series.row[0])) <= _EARLY * len(loss)
    if not (is_flat and is_early):
        return None
    drop = 1 - loss.late_median / first
    if not max(_LEAST_DROP, SIGNIFICANT * loss.noise) < drop < _LITTLE:
        return None
    text = (
        f"Loss fell only a little, from {number(first)} to {loss.quoted_since(1)}, and {evaluation.name} stayed at "
        f"{about(level)} in all {counted(len(evaluation), 'evaluation')}"
    )
    return Sign(evaluation.moment(0), evaluation.name, text)


def _is_flawless(measurements: Measurements, loss: SeriesCurve) -> bool:
    """Whether the held-out accuracy is perfect from an early evaluation on, or in the end on unfamiliar text."""
    metric = measurements.metric
    if metric is None or not metric.is_held_out or metric.series.role is not Role.ACCURACY:
        return False
    if Trait.PER_TOKEN in metric.series.traits:
        return metric.share_correct(metric.late_median) >= _FLAWLESS and loss.values[0] > _UNFAMILIAR_TEXT
    is_early = loss.index_at(int(metric.series.row[0])) <= _EARLY * len(loss)
    return is_early and metric.share_correct(float(metric.values.min())) >= _FLAWLESS


def _is_no_better_than_at_first(measurements: Measurements, evaluation: SeriesCurve, first_loss: float) -> bool:
    """The first loss may be the mean of an epoch that learned much, so a held-out score has the last word."""
    metric = measurements.metric
    if metric and metric.is_held_out and metric.share_correct(metric.late_median) > _BEYOND_A_GUESS:
        return False
    return bool((1 - _LITTLE) * first_loss < evaluation.values.min() < _CONFIDENTLY_WRONG * first_loss)


def too_good_to_be_true(measurements: Measurements) -> Sign | None:
    """Returns a sign if the loss fell too far or too fast, as when the answer leaks into the input.

    No honest task is solved perfectly in its first steps, and no text can be foretold.
    """
    if measurements.is_resumed or (both := _both_losses(measurements, 1)) is None:
        return None
    loss, evaluation = both
    first = float(loss.values[0])
    level = loss.level_at(int(0.75 * _EARLY * len(loss)))
    untrained = math.log(max(1, int(measurements.run.facts.get(Fact.VOCABULARY, 1))))
    foretells_text = abs(first - untrained) < _LITTLE * untrained and not measurements.setup.has_an_encoder
    if foretells_text and evaluation.values[-1] < _TOO_GOOD_FOR_TEXT * untrained:
        threshold, level = _TOO_GOOD_FOR_TEXT * untrained, loss.late_median
    elif _is_flawless(measurements, loss):
        threshold, level = _TOO_GOOD_BESIDE_A_GUESS * first, loss.late_median
    elif _is_no_better_than_at_first(measurements, evaluation, first):
        # An answer that is in the training inputs alone leaves the evaluation no better than a guess.
        threshold = _TOO_GOOD_BESIDE_A_GUESS * first
    else:
        threshold = _TOO_GOOD * min(first, _ORDINARY_START)
        first_trained = evaluation.index_at(int(loss.series.row[_FIRST_UPDATES]))
        level = max(level, float(evaluation.values[first_trained]))
    onset = int((loss.values < threshold).argmax())
    at = loss.moment(onset)
    if max(level, loss.late_median) >= threshold or evaluation.series.row[-1] < at.row:
        return None
    text = (
        f"Loss fell from {number(first)} to {number(loss.values[onset])} by {at}, and {evaluation.name} was "
        f"{evaluation.quoted(-1)} at {evaluation.moment(-1)}"
    )
    return Sign(at, loss.name, text)
