from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, Trait
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.curve import FEW, Curve
from loss_doctor.stats.reward import LEAST_STRETCH, LIVE_READINGS, Reward
from loss_doctor.stats.robust import median, rolling_median, trailing

_MANUAL = """
The policy ran away from its reference. KL grows from 0 in every healthy run, and may be logged for each token or
for a whole answer, so its size alone says little. It must end above `least-kl`, and either have multiplied faster
than steady growth would while the reward stopped improving, or have passed a hundred times that limit. Lone spikes
do not count. The KL of one update, such as `approx_kl`, is used only if there is no other, with ten times the limit.

It is an error if the reward collapsed with it. The KL term of a VAE is not judged.
"""
_NEGLIGIBLE, _FAR = 0.01, 100.0  # times `least-kl`
_ONE_UPDATE = 10.0  # as a policy narrows, the same change of weights moves it further
# Under a warm-up KL grows as the fourth power of the step: 16-fold while the run doubles in length.
_SUDDEN = 20.0
_OPENING = 0.1  # of the run, in which KL leaves 0 at any pace
_GREW_WITH_THE_FALL = 3.0


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    kl = history.needs(Role.KL, "KL").finite()
    if not history.is_reinforcement:
        raise Skip("not reinforcement learning")
    if len(kl) < 2 * LEAST_STRETCH:
        raise Skip(f"fewer than {2 * LEAST_STRETCH} readings of {kl.name}")
    least = thresholds["least-kl"] * (_ONE_UPDATE if Trait.STAND_IN in kl.traits else 1)
    end = median(kl.value[-FEW if len(kl) > 2 * FEW else -LEAST_STRETCH :])
    if end < least or not least:
        return
    curve = Curve(np.maximum(kl.value, _NEGLIGIBLE * least))
    # A blow-up that fills half of a short log passes for noise, and shows no rise.
    onset = curve.rise.onset if curve.rise else len(kl) - trailing(kl.value >= least)
    at = kl.moment(min(onset, len(kl) - 1))
    exploded, sudden, fall = end >= _FAR * least, _is_sudden(curve.values, least), None
    if series := history.run.first(Role.REWARD):
        series = series.finite()
        reward = Reward(series.value)
        sudden = sudden and not reward.improved(series.count_before(at.row))
        if fall := reward.collapse():
            until = max(1, kl.count_before(int(series.row[fall.onset])))
            # KL that grows while the reward still rises is what training is meant to do.
            if fall.rose and kl.value[min(onset, len(kl) - 1)] < least <= kl.value[until:].max(initial=0):
                onset = max(onset, min(until, int((kl.value >= least).argmax())))
                at = kl.moment(onset)
            exploded |= end >= _GREW_WITH_THE_FALL * median(curve.values[:until][-FEW:])
    if not (exploded or sudden):
        return
    is_final = fall is not None and fall.is_final(LIVE_READINGS if history.live else None)
    before = f"left {number(median(kl.value[:onset][-FEW:]))} and " if onset else ""
    yield Symptom(
        "error" if is_final else "warning",
        f"The policy ran away at {at}: {kl.name} {before}{'is now' if history.live else 'ended'} near {number(end)}",
        at,
        kl.name,
        lasting=is_final,
        details=(
            *([f"These levels are smoothed; its last reading is {number(kl.value[-1])}."] * bool(end != kl.value[-1])),
            *([f"The reward fell with it, from {number(fall.best)} to {number(fall.end)}."] if fall else []),
        ),
    )


def _is_sudden(values: Floats, least: float) -> bool:
    """Whether it ever multiplied for good, faster than steady growth does."""
    floor = np.minimum.accumulate(rolling_median(values, LEAST_STRETCH)[::-1])[::-1]
    now = np.arange(max(LEAST_STRETCH, int(_OPENING * len(floor))), len(floor))
    now = now[floor[now] >= least]
    return bool((floor[now] >= _SUDDEN * floor[now // 2]).any())


RULE = Rule(
    "kl-explosion",
    "The policy ran away from its reference",
    _MANUAL,
    _check,
    {"least-kl": Setting(1.0, "Least KL at the end, in nats. Healthy runs stay far below it for each token.")},
    on_rolled_back=True,
    traits=RuleTraits(Subject.TREND, precursor=True),
)
