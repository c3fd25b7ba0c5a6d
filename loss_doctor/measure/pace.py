"""Ways of learning that are too slow, too short or too good."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.display.wording import about, apart, counted, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.series import SeriesCurve, Sign
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Role, Trait
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median, resolution, stretches

_LEAST_READINGS = 20
_FINE_DIGITS = 2e-3  # of the value: any real update moves a digit this small
_ALL_DIGITS = 1e-5  # of the value: even an update at a tiny learning rate moves a digit this small
_LITTLE, _LITTLE_AT_ANY_RATE, _LITTLE_FOR_TEXT = 0.3, 0.2, 0.05  # of the first loss
# A run that converges gains far less from the second half of its summed learning rate than from the first.
_UNSLOWED = 0.5
_STEADY = 0.9  # of evaluations improve on the one before
_STEPS_BETWEEN_EVALUATIONS = 500  # Trainer's default
_FLAT = 0.01
_EARLY = 0.2  # of the run
_TOO_GOOD, _TOO_GOOD_BESIDE_A_GUESS = 1e-3, 0.02  # of the first loss
_FLAWLESS = 0.999
_UNFAMILIAR_TEXT = 3.0  # nats a token; a pretrained model starts lower on answers that follow a fixed form
_ORDINARY_START = 10  # a loss that starts higher may fall far just by finding the scale of its targets
_CONFIDENTLY_WRONG = 10  # times the first loss; beyond it, the first was not that of an untrained model
_TOO_GOOD_FOR_TEXT = 0.05  # of ln(vocabulary): the best language models stay above twice this


def _both_losses(measurements: Measurements, least_evaluations: int) -> tuple[SeriesCurve, SeriesCurve] | None:
    loss, evaluation = measurements.training, measurements.evaluation
    if loss and evaluation and loss.has_scale and len(loss) >= _LEAST_READINGS and len(evaluation) >= least_evaluations:
        return loss, evaluation
    return None


def has_fine_digits(curve: SeriesCurve) -> bool:
    """Whether it is printed finely enough for equal readings to mean equal outputs."""
    return resolution(curve.values) <= _FINE_DIGITS * abs(float(curve.values[-1]))


def has_all_digits(curve: SeriesCurve) -> bool:
    return resolution(curve.values) <= _ALL_DIGITS * abs(float(curve.values[-1]))


def other_metric_moved(measurements: Measurements) -> Sign | None:
    """Beside an evaluation loss that stands still, another measure of the same evaluations that does not."""
    evaluation = measurements.evaluation
    if evaluation is None or evaluation.final_repeats < len(evaluation):
        return None
    for other in measurements.run.others:
        is_of_the_model = Trait.HELD_OUT in other.traits and Trait.TIMING not in other.traits
        if is_of_the_model and len(other) == len(evaluation) and abs(other.value[-1] - other.value[0]) > 0:
            moved = f"{other.name} moved from {number(other.value[0])} to {number(other.value[-1])}"
            return Sign(other.moment(0), other.name, f"{moved}, so the model does change")
    return None


def frozen_evaluation(measurements: Measurements) -> Sign | None:
    """The same data and the same weights give the same loss, to the last digit."""
    evaluation, loss = measurements.evaluation, measurements.training
    if evaluation is None or loss is None or not has_fine_digits(evaluation):
        return None
    count = evaluation.final_repeats
    # Some logs repeat the last evaluation on every line, until the next.
    starts, ends = stretches(np.diff(evaluation.values[:-count]) == 0)
    on_every_line = count == len(evaluation) and 2 * count > len(loss) and loss.series.unit != "epoch"
    # One value all through may then be the first evaluation's, unless the run was long and did not learn either.
    may_linger = on_every_line and (has_improved(loss) or np.ptp(loss.series.axis) < _STEPS_BETWEEN_EVALUATIONS)
    at = evaluation.moment(len(evaluation) - count)
    share = 1 - loss.index_at(at.row) / len(loss)
    if count < 3 * (1 + (ends - starts).max(initial=0)) or share < _EARLY or may_linger:
        return None
    since = "" if count == len(evaluation) else f" from {at} on"
    text = f"{evaluation.name} was exactly {number(evaluation.values[-1])} in all {counted(count, 'evaluation')}{since}"
    return Sign(at, evaluation.name, text)


def creeping_evaluation(measurements: Measurements) -> Sign | None:
    """Steps that are too small never leave the slope they began on, so the loss falls as the learning rates add up."""
    lr = measurements.run.first(Role.LEARNING_RATE)
    if lr is None or (both := _both_losses(measurements, SHORT_WINDOW)) is None:
        return None
    loss, evaluation = both
    values, first = evaluation.values, float(evaluation.values[0])
    warming_up = lr.value[-1] > lr.value[len(lr) // 2]
    if warming_up or not (1 - _LITTLE) * first < values[-1] < first or (np.diff(values) <= 0).mean() < _STEADY:
        return None
    # A short run that is cut off while it learns well looks the same, and a pretrained model has little to gain.
    little = _LITTLE_FOR_TEXT if measurements.setup.is_language_model else _LITTLE_AT_ANY_RATE
    if values[-1] < (1 - little) * first and not measurements.setup.lr_is_low:
        return None
    travelled = np.interp(evaluation.series.row, lr.row, np.nancumsum(lr.value))
    halfway = float(np.interp((travelled[0] + travelled[-1]) / 2, travelled, values))
    # It must not have done its real learning before the first evaluation.
    opening = loss.values[: max(SHORT_WINDOW, loss.index_at(int(evaluation.series.row[0])))]
    expected = (first - values[-1]) * travelled[0] / (travelled[-1] - travelled[0])
    began_slowly = (
        opening[0] - median(opening[-SHORT_WINDOW:])
        <= expected / _UNSLOWED + SIGNIFICANT * loss.noise * loss.late_median
    )
    if not began_slowly or halfway - values[-1] < _UNSLOWED * (first - halfway):
        return None
    text = f"{evaluation.name} only crept down, from {' to '.join(apart(first, values[-1]))}, and did not level off"
    return Sign(evaluation.moment(0), evaluation.name, text)


def stalled_at_once(measurements: Measurements) -> Sign | None:
    """A model learns how common each label is in its first steps, even from inputs that say nothing."""
    if (both := _both_losses(measurements, SHORT_WINDOW)) is None:
        return None
    loss, evaluation = both
    first, level = float(loss.values[0]), evaluation.late_median
    is_flat = np.abs(evaluation.values / level - 1).max() < _FLAT
    is_early = loss.index_at(int(evaluation.series.row[0])) <= _EARLY * len(loss)
    if not (
        is_flat
        and is_early
        and max(SHORT_WINDOW * _FLAT, SIGNIFICANT * loss.noise) < 1 - loss.late_median / first < _LITTLE
    ):
        return None
    text = (
        f"Loss fell at once from {number(first)} and no further: {evaluation.name} stayed at {about(level)} "
        f"in all {counted(len(evaluation), 'evaluation')}"
    )
    return Sign(evaluation.moment(0), evaluation.name, text)


def _is_flawless(measurements: Measurements, loss: SeriesCurve) -> bool:
    """On held-out data: from an early first evaluation on, or in the end for the tokens of a text that was new."""
    metric = measurements.metric
    if metric is None or not metric.is_held_out or metric.series.role is not Role.ACCURACY:
        return False
    if Trait.PER_TOKEN in metric.series.traits:
        return metric.share_correct(metric.late_median) >= _FLAWLESS and loss.values[0] > _UNFAMILIAR_TEXT
    is_early = loss.index_at(int(metric.series.row[0])) <= _EARLY * len(loss)
    return is_early and metric.share_correct(float(metric.values.min())) >= _FLAWLESS


def too_good_to_be_true(measurements: Measurements) -> Sign | None:
    """No honest task is solved perfectly in its first steps, and no text can be foretold."""
    if measurements.is_resumed or (both := _both_losses(measurements, 1)) is None:
        return None
    loss, evaluation = both
    first, early = float(loss.values[0]), loss.level_at(int(0.75 * _EARLY * len(loss)))
    untrained = math.log(max(1, int(measurements.run.facts.get(Fact.VOCABULARY, 1))))
    if abs(first - untrained) < _LITTLE * untrained and evaluation.values[-1] < _TOO_GOOD_FOR_TEXT * untrained:
        bar, early = _TOO_GOOD_FOR_TEXT * untrained, loss.late_median
    elif _is_flawless(measurements, loss):
        bar, early = _TOO_GOOD_BESIDE_A_GUESS * first, loss.late_median
    elif (1 - _LITTLE) * first < evaluation.values.min() < _CONFIDENTLY_WRONG * first:
        # An answer that is in the training inputs alone leaves the evaluation no better than a guess.
        bar = _TOO_GOOD_BESIDE_A_GUESS * first
    else:
        bar = _TOO_GOOD * min(first, _ORDINARY_START)
        early = max(early, float(evaluation.values[evaluation.index_at(int(loss.series.row[SHORT_WINDOW]))]))
    onset = int((loss.values < bar).argmax())
    at = loss.moment(onset)
    if max(early, loss.late_median) >= bar or evaluation.series.row[-1] < at.row:
        return None
    text = (
        f"Loss fell from {number(first)} to {number(loss.values[onset])} by {at}, and {evaluation.name} ended at "
        f"{number(evaluation.values[-1])}"
    )
    return Sign(at, loss.name, text)
