from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.curve import FEW, Curve
from loss_doctor.stats.reward import LEAST_STRETCH, LIVE_READINGS, Reward
from loss_doctor.stats.robust import best_split, median

_MANUAL = """
The policy stopped exploring: its entropy fell to a small share of the run's own highest level, and the reward has
nothing to show for it. There is no absolute limit, since entropies differ with the task and the way of counting.
A policy that grows sure of itself while the reward improves has learned, and is left alone.

It is an error if the reward collapsed with it. A negated `entropy_loss` is understood. An entropy that changes
sign is that of continuous actions, where 0 means nothing, and is not judged.
"""
_UNDER_WAY = 0.5  # of the highest level; healthy runs lose as much
_FAR_KL = 100.0  # nats, beyond what even a whole answer gathers in a sound run


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    entropy = history.needs(Role.ENTROPY, "entropy").finite()
    if not history.is_reinforcement:
        raise Skip("not reinforcement learning")
    if len(entropy) < 2 * LEAST_STRETCH:
        raise Skip(f"fewer than {2 * LEAST_STRETCH} readings of {entropy.name}")
    sign = -1 if entropy.value[0] < 0 and entropy.name.lower().endswith("loss") else 1
    values = sign * entropy.value
    if values.min() < 0:
        raise Skip("the entropy is that of continuous actions")
    curve = Curve(values)
    high = max(min(curve.value_of(curve.fit.level.max()), float(values.max())), median(values[:LEAST_STRETCH]))
    end = median(values[-max(LEAST_STRETCH, min(curve.quarter, FEW)) :])
    if not end < thresholds["share-left"] * high:
        return
    fall, details = None, ["These levels are smoothed."]
    if series := history.run.first(Role.REWARD):
        reward = Reward(series.finite().value)
        if reward.improved():
            return
        if fall := reward.collapse():
            details.append(f"The reward fell with it, from {number(fall.best)} to {number(fall.end)}.")
        else:
            details.append(f"{series.name} shows no clear gain.")
    is_final = fall is not None and fall.is_final(LIVE_READINGS if history.live else None)
    at = entropy.moment(best_split(np.sign(_UNDER_WAY * high - values)))
    yield Symptom(
        "error" if is_final else "warning",
        f"The policy stopped exploring at {at}: {entropy.name} went from {number(sign * high)} to {number(sign * end)}",
        at,
        entropy.name,
        lasting=is_final and not _ran_away(history),
        details=tuple(details),
    )


def _ran_away(history: History) -> bool:
    """Entropy falls in good runs too, so a KL that ends far out is the better lead."""
    kl = history.run.first(Role.KL)
    return kl is not None and bool(kl.value[-1] > _FAR_KL)


RULE = Rule(
    "entropy-collapse",
    "The policy stopped exploring, with no gain in reward",
    _MANUAL,
    _check,
    {"share-left": Setting(0.1, "Share of its highest level that the entropy must end below.")},
    traits=RuleTraits(Subject.TREND, precursor=True),
)
