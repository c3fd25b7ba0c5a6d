from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import number
from loss_doctor.model.results import RuleTraits
from loss_doctor.rules.base import LEAST_READINGS, History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.signs.means import is_within_batch_noise
from loss_doctor.stats.curve import Curve, Rise
from loss_doctor.stats.robust import median, sample

_MANUAL = """
The loss stepped or crept up by more than its noise allows, and stayed there, but kept most of its progress.
Each separate step is reported. A rise at the very end is not, since many recipes change their augmentation there,
unless the loss doubled at once.
"""
# A moving average drifts this many times as far as it moves from one reading to the next.
_DRIFT_SIGMAS = 15.0
# Near zero, a loss drifts by a large ratio that is a tiny part of what was learned.
_LEAST_SHARE_OF_PROGRESS = 0.005


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = history.curve()
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses have no level to keep")
    least = max(LEAST_READINGS, thresholds["least-share-of-run"] * len(curve))
    for rise in _steps(curve, history.rise, least):
        if is_within_batch_noise(history.run, history.finite, rise.onset):
            continue
        low = rise.before if rise.abrupt else rise.best
        high = max(rise.end, median(sample(curve.values[rise.onset : rise.onset + rise.length])))
        at = history.finite.moment(rise.onset)
        doubled = rise.abrupt and high > 2 * low > 0
        lasts = len(curve) - rise.onset >= least
        clear = rise.sigmas > (_DRIFT_SIGMAS if curve.is_smoothed else 1)
        matters = doubled or (lasts and clear and high - low >= _LEAST_SHARE_OF_PROGRESS * (curve.start - low))
        if matters and high - low >= thresholds["least-rise"] * abs(low) and not history.is_warm_restart(at.row):
            growth = f" (+{(high - low) / abs(low):.0%})" if low else ""
            how = f"stepped up at {at}" if rise.abrupt else f"crept up from {at}"
            message = f"Loss {how}, from {number(low)} to {number(high)}{growth}, and stayed there"
            tags = frozenset({"abrupt" if rise.abrupt else "gradual"})
            yield Symptom("warning", message, at, history.loss.name, tags=tags)


def _steps(curve: Curve, rise: Rise | None, least: float) -> Iterator[Rise]:
    """A rise, with each separate step before it and in it."""
    if rise and (earlier := Curve(curve.values[: rise.onset]).rise) and earlier.length >= least:
        yield earlier
        rise = rise._replace(best=rise.before)
    while rise:
        further = Curve(curve.values[rise.onset :]).rise
        if not (further and _is_step(further)):
            yield rise
            return
        yield rise._replace(end=further.before, length=further.onset)
        rise = further._replace(onset=rise.onset + further.onset)


def _is_step(rise: Rise) -> bool:
    return rise.abrupt and min(rise.onset, rise.length) >= LEAST_READINGS


RULE = Rule(
    "level-shift",
    "The loss stepped or crept up, clearly but not by much, and stayed",
    _MANUAL,
    _check,
    {
        "least-rise": Setting(
            0.015, "Least rise over the best level. Healthy runs ripple a little as their data changes."
        ),
        "least-share-of-run": Setting(0.04, "How much of the run the higher level must last."),
    },
    yields_to=("divergence",),
    traits=RuleTraits(quotes_levels=True),
)
