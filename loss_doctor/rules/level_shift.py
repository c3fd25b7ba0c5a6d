from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import number
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.rises import Rise, find_step

_MANUAL = """
The loss stepped or crept up by more than its noise allows, and stayed there, but kept most of its progress.
Each separate step is reported. A short rise at the very end is not: many recipes change their augmentation there.
"""
_LEAST_READINGS = 10
# Near zero, a large relative rise is a tiny part of what was learned.
_LEAST_SHARE_OF_PROGRESS = 0.005
_MOST_STEPS = 5


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = history.curve(2 * _LEAST_READINGS)
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses have no level to keep")

    def counts(rise: Rise) -> bool:
        lost = max(rise.end, rise.typical) - rise.best
        lasts = rise.length >= max(_LEAST_READINGS, thresholds["least-share-of-run"] * len(curve))
        return lasts and lost >= max(
            thresholds["least-rise"] * abs(rise.best), _LEAST_SHARE_OF_PROGRESS * (curve.start - rise.best)
        )

    if history.rise is None or not counts(history.rise):
        return
    rises = [history.rise]
    least_readings = max(_LEAST_READINGS, int(thresholds["least-share-of-run"] * len(curve)))
    while len(rises) < _MOST_STEPS and (step := find_step(curve, rises[-1].onset, least_readings)):
        onset, before, after = step
        further = rises[-1]._replace(
            onset=onset, length=len(curve) - onset, best=before, before=before, end=after, typical=after, abrupt=True
        )
        if not counts(further):
            break
        rises[-1:] = filter(counts, (rises[-1]._replace(end=before, typical=before), further))
    for rise in rises:
        at = history.finite.moment(rise.onset)
        if history.is_warm_restart(at.row):
            continue
        low = rise.before if rise.abrupt and rise.before < rise.end else rise.best
        high = max(rise.end, rise.typical)
        growth = f" (+{(high - low) / abs(low):.0%})" if low else ""
        how = f"stepped up at {at}" if rise.abrupt else f"crept up from {at}"
        message = f"Loss {how}, from {number(low)} to {number(high)}{growth}, and stayed there"
        yield Symptom(
            "warning", message, at, history.loss.name, tags=frozenset({"abrupt" if rise.abrupt else "gradual"})
        )


RULE = Rule(
    "level-shift",
    "The loss stepped or crept up, clearly but not by much, and stayed",
    _MANUAL,
    _check,
    {
        "least-rise": Setting(
            0.02, "Least rise over the best level. Healthy runs ripple a little as their data changes."
        ),
        "least-share-of-run": Setting(0.04, "How much of the run the higher level must last."),
    },
    yields_to=("divergence",),
)
