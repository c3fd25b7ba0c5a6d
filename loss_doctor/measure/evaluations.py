"""An evaluation loss that does not change from one evaluation to the next."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.series import SeriesCurve, Sign
from loss_doctor.model.series import Trait
from loss_doctor.stats.robust import resolution, stretches

_FINE_DIGITS = 2e-3  # of the value: any real update moves a digit this small
_ALL_DIGITS = 1e-5  # of the value: even an update at a tiny learning rate moves a digit this small
_STEPS_BETWEEN_EVALUATIONS = 500  # Trainer's default
_LEAST_EVALUATIONS = 3  # with one value; two may agree by chance
_LEAST_SHARE_OF_RUN = 0.2  # a schedule that ends at 0 stops the last evaluations from changing


def _has_fine_digits(curve: SeriesCurve) -> bool:
    """Whether the curve is printed finely enough for equal readings to mean equal outputs."""
    return resolution(curve.values) <= _FINE_DIGITS * abs(float(curve.values[-1]))


def has_all_digits(curve: SeriesCurve) -> bool:
    """Whether the curve is printed finely enough to show even the tiniest update."""
    return resolution(curve.values) <= _ALL_DIGITS * abs(float(curve.values[-1]))


def other_metric_moved(measurements: Measurements) -> Sign | None:
    """Returns a sign if the evaluation loss never changed, while another measure of the same evaluations did."""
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
    """Returns a sign if the last evaluations are equal to the last digit, as the same weights make them."""
    evaluation, loss = measurements.evaluation, measurements.training
    if evaluation is None or loss is None or not _has_fine_digits(evaluation):
        return None
    if measurements.scores_perfectly:
        return None
    count = evaluation.final_repeats
    # Some logs repeat the last evaluation on every line, until the next.
    starts, ends = stretches(np.diff(evaluation.values[:-count]) == 0)
    readings_per_evaluation = 1 + (ends - starts).max(initial=0)
    on_every_line = count == len(evaluation) and 2 * count > len(loss) and loss.series.unit != "epoch"
    # One value all through may then be the first evaluation's, unless the run was long and did not learn either.
    may_linger = on_every_line and (has_improved(loss) or np.ptp(loss.series.axis) < _STEPS_BETWEEN_EVALUATIONS)
    at = evaluation.moment(len(evaluation) - count)
    share_of_run = 1 - loss.index_at(at.row) / len(loss)
    if count < _LEAST_EVALUATIONS * readings_per_evaluation or share_of_run < _LEAST_SHARE_OF_RUN or may_linger:
        return None
    since = "" if count == len(evaluation) else f" from {at} on"
    was = "was exactly" if has_all_digits(evaluation) else "was logged as"
    text = f"{evaluation.name} {was} {number(evaluation.values[-1])} in all {counted(count, 'evaluation')}{since}"
    return Sign(at, evaluation.name, text)
