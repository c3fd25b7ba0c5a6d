from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import about
from loss_doctor.measure import Measurements
from loss_doctor.measure.curve import Curve
from loss_doctor.measure.learning import has_improved
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import Rule, Setting, Size, Symptom, Thresholds, main_loss
from loss_doctor.stats.estimate import Certainty

_MANUAL = """
The loss learned, and then did not improve for much of the run. That is no fault, and never fails a gate: it
says that the rest of the run may have bought little.
"""
_LEAST_READINGS = 100  # a shorter run has wasted too little to mention
_NOISE_FACTOR = 3  # times `least-gain`, by which noise may part the first and the last quarter of a plateau
_LITTLE = 0.2  # of the whole fall; a curve that gains more than this after the onset is slow, and not stalled


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = main_loss(measurements, _LEAST_READINGS)
    is_near_its_best = curve.floor <= curve.floor.min() + thresholds["least-gain"]
    onset = int(curve.fit.edges[is_near_its_best.argmax()])
    share = 1 - onset / len(curve)
    has_risen = curve.rise is not None and curve.rise.change.exceeds() is Certainty.SURE
    gained_since = curve.floor[curve.fit.bin_of(onset)] - curve.floor.min()
    has_stalled = gained_since < _LITTLE * (curve.floor[0] - curve.floor.min())
    is_long = share >= thresholds["least-share-of-run"]
    if not (onset and has_stalled and is_long and curve.has_scale and has_improved(curve)) or has_risen:
        return
    stalled = Curve(curve.values[onset:])
    # The fit's floor passes under humps. The readings themselves must be level too.
    if abs(curve.ratio(stalled.early_median, stalled.late_median) - 1) <= _NOISE_FACTOR * thresholds["least-gain"]:
        at = curve.moment(onset)
        message = f"{curve.label} has hardly improved since {at}, and is level at {about(stalled.late_median)}"
        yield Symptom(Size.HARMLESS, message, at, curve.name, curve=curve)


RULE = Rule(
    "plateau",
    "The loss learned, and has not improved for a long time",
    _MANUAL,
    _check,
    {
        "least-gain": Setting(0.01, "The fall that counts as an improvement."),
        "least-share-of-run": Setting(0.5, "How much of the run must have gone by without one."),
    },
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True),
)
