from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import number
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds

_MANUAL = """
The loss learned, and then did not improve for much of the run. That is no fault, and never fails a gate: it
says that the rest of the run may have bought little.
"""
_LEAST_READINGS = 100


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = history.curve(_LEAST_READINGS)
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses need not fall")
    lowest = curve.floor.min()
    onset = int(curve.fit.edges[(curve.floor <= lowest + thresholds["least-gain"]).argmax()])
    share = 1 - onset / len(curve)
    if onset and curve.learned and not history.rise and share >= thresholds["least-share-of-run"]:
        at, level = history.finite.moment(onset), number(curve.value_of(curve.floor[curve.fit.bin_of(onset)]))
        yield Symptom(
            "info",
            f"Loss has hardly improved on about {level} since {at}, for {share:.0%} of the run",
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
    traits=RuleTraits(Subject.TREND, stands_alone=True),
)
