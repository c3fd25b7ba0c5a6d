from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about
from loss_doctor.measure import Measurements
from loss_doctor.measure.collapse import LEAST_REWARDS, collapse_of
from loss_doctor.measure.curve import Curve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Skip, Symptom, Thresholds, required
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import best_split, median

_MANUAL = """
The policy stopped exploring: its entropy fell to a small share of the run's own highest level. There is no absolute
limit, since entropies differ with the task and the way of counting.

It is an error if the reward collapsed with it. A negated `entropy_loss` is understood. An entropy that changes
sign is that of continuous actions, where 0 means nothing, and is not judged.
"""
_UNDER_WAY = 0.5  # of the highest level; healthy runs lose as much
_FAR_KL = 100.0  # nats, beyond what even a whole answer gathers in a sound run
_LEVEL_READINGS = 3  # readings whose median shrugs off one outlier


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    entropy = required(measurements.run.first(Role.ENTROPY), "entropy").finite()
    if not measurements.is_reinforcement:
        raise Skip("not reinforcement learning")
    if len(entropy) < LEAST_REWARDS:
        raise Skip(f"fewer than {LEAST_REWARDS} readings of {entropy.name}")
    sign = -1 if entropy.value[0] < 0 and entropy.name.lower().endswith("loss") else 1
    values = sign * entropy.value
    if values.min() < 0:
        raise Skip("the entropy is that of continuous actions")
    curve = Curve(values)
    high = max(curve.value_of(curve.fit.level.max()), median(values[:_LEVEL_READINGS]))
    end = median(values[-_LEVEL_READINGS:])
    levels = f"{entropy.name} went from {about(sign * high)} to {about(sign * end)}"
    if end >= thresholds["share-left"] * high:
        yield NoFinding(levels)
        return
    at = entropy.moment(best_split(np.sign(_UNDER_WAY * high - values)))
    collapse = collapse_of(measurements.reward)
    # Entropy falls in good runs too, so a KL that ends far out is the better lead.
    kl = measurements.run.first(Role.KL)
    ran_away = kl is not None and kl.value[-1] > _FAR_KL
    yield Symptom(
        Size.RUINOUS if collapse else Size.NOTABLE,
        f"The policy stopped exploring: {levels}; from {at} on, most readings are over halfway there",
        at,
        entropy.name,
        certainty=collapse.certainty if collapse else Certainty.SURE,
        lasting=collapse is not None and not ran_away,
        details=("The reward collapsed too.",) if collapse else (),
    )


RULE = Rule(
    "entropy-collapse",
    "The policy stopped exploring, with no gain in reward",
    _MANUAL,
    _check,
    {"share-left": Setting(0.1, "Share of its highest level that the entropy must end below.")},
    traits=RuleTraits(Subject.TREND, precursor=True),
)
