"""Whether a run learned. The answer is yes, no, or that the log cannot tell, and every curve has a say in it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from loss_doctor.measure import Measurements
from loss_doctor.measure.curve import Fall
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.stats.estimate import Certainty

LEAST_FALL = 0.02  # the share of its level by which a loss must fall to have learned
LEAST_GAIN = 0.1  # the same, where the whole fall rests on the first reading
# A loss may lie far from 0. So half the least fall will do if it is this many times the noise, and far less than
# that still keeps a curve from being called flat.
_DWARFS_NOISE = 15.0
_NEGLIGIBLE = 1e-3  # a smaller share is no fall, however little noise there is
_HALVED = 0.5  # so large a fall needs less proof from the order of the readings
_SLOW = 0.25  # of the least fall: slow learning, and not none
# A curve that may have fallen by more than this share is too noisy to show that it did not fall.
_HIDDEN_FALL = 0.1
_DROP_TO_CHANCE = 0.05  # of the run, in which any classifier finds the loss of a guess


class Learning(NamedTuple):
    improved: tuple[SeriesCurve, ...]  # the curves that show it
    flat: tuple[SeriesCurve, ...]  # the curves that clearly did not improve


def assess_learning(
    measurements: Measurements, least_fall: float = LEAST_FALL, least_gain: float = LEAST_GAIN
) -> Learning:
    """Sorts the run's curves into improved and flat. A curve that is too noisy to tell is in neither."""
    improved, flat = [], []
    for curve in measurements.progress_curves:
        if len(curve) < 2:
            continue
        if measurements.chance_level:
            after_drop = max(1, int(_DROP_TO_CHANCE * len(curve)))
            judged = SeriesCurve(curve.series.select(np.arange(after_drop, len(curve))))
            is_better = _is_clear(judged.fall, least_fall)
        else:
            judged = curve
            is_better = has_improved(curve, least_fall, least_gain)
        if is_better:
            improved.append(curve)
        elif _is_flat(judged, least_fall):
            flat.append(curve)
    return Learning(tuple(improved), tuple(flat))


def has_improved(curve: SeriesCurve, least_fall: float = LEAST_FALL, least_gain: float = LEAST_GAIN) -> bool:
    """Whether the confidence interval for the curve's fall lies wholly above the least fall that counts."""
    if curve.ratio(curve.end, curve.start) > 1 and curve.rise:
        return False  # whatever it won, it lost again
    if _is_clear(curve.fall, least_gain if curve.has_scale else 0):
        return True
    # The order of four readings proves little, unless the fall is large too.
    in_order = Certainty.POSSIBLE if curve.fall.share.value >= _HALVED else Certainty.LIKELY
    if curve.falls_in_order >= in_order and curve.fall.share.value >= least_fall:
        return True
    # One high first reading may be luck, so a small fall must go on after it.
    least = least_fall / 2 if _dwarfs_noise(curve, curve.fall) else least_fall
    return _is_clear(curve.fall, least) and _is_clear(curve.fall_from(1), 0)


def _dwarfs_noise(curve: SeriesCurve, fall: Fall) -> bool:
    return fall.share.low > max(_DWARFS_NOISE * curve.noise, _NEGLIGIBLE)


def _is_clear(fall: Fall, least: float) -> bool:
    return fall.exceeds() >= Certainty.LIKELY and fall.share.low > least


def _is_flat(curve: SeriesCurve, least_fall: float) -> bool:
    """Whether the curve shows no fall that counts, and its interval leaves no room for one: an equivalence test."""
    fall, overall = curve.fall, Fall(curve.quarters[0].minus(curve.quarters[-1]))
    falls_slowly = overall.exceeds() >= Certainty.LIKELY and overall.share.value > _SLOW * least_fall
    if not curve.has_scale or fall.share.low > least_fall or falls_slowly or _dwarfs_noise(curve, fall):
        return False
    return overall.share.high < max(_HIDDEN_FALL, least_fall)
