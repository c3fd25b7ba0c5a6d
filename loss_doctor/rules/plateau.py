from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.robust import median

_MANUAL = """
The loss learned, and then did not improve for much of the run. That is no fault, and never fails a gate: it
says that the rest of the run may have bought little.
"""
_LEAST_READINGS = 100
_LEARNED = 0.05


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = history.curve(_LEAST_READINGS)
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses need not fall")
    if curve.learned < _LEARNED or history.rise is not None:
        return
    fifth = len(curve.trend) // 5
    final = median(curve.trend[-fifth:])
    gain = thresholds["least-gain"] * (1 if curve.positive else abs(final))
    reached = int(np.argmax(curve.trend <= final + gain))
    flat = curve.trend[reached:]
    if (
        flat.min() > final - max(10 * gain, 5 * curve.trend_error)
        and len(flat) >= thresholds["least-share-of-run"] * len(curve.trend)
        and median(flat[: len(flat) // 2]) - final < gain
    ):
        at = history.finite.moment(reached * curve.block + curve.window // 2)
        share = len(flat) / len(curve.trend)
        yield Symptom(
            "info",
            f"Loss has stayed near {number(curve.value_of(final))} since {at}, for {share:.0%} of the run",
            at,
            history.loss.name,
        )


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
    yields_to=("nan", "zero-loss", "frozen"),
)
