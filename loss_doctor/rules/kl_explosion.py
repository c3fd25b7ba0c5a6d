from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about
from loss_doctor.measure import Measurements
from loss_doctor.measure.collapse import LEAST_REWARDS, collapse_of
from loss_doctor.measure.curve import Curve
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role, Trait
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Thresholds, required
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, median, rolling_median, trailing

_MANUAL = """
The policy ran away from its reference. KL grows from 0 in every healthy run, and may be logged for each token or
for a whole answer, so its size alone says little. It must end above `least-kl`, and either have multiplied faster
than steady growth would while the reward stopped improving, or have passed a hundred times that limit. Lone spikes
do not count. The KL of one update, such as `approx_kl`, is used only if there is no other, with ten times the limit.

It is an error if the reward collapsed with it. The KL term of a VAE is not judged.
"""
# Times `least-kl`: a smaller KL is noise, and a larger one is an explosion however slowly it came.
_NEGLIGIBLE, _FAR = 0.01, 100.0
_ONE_UPDATE = 10.0  # as a policy narrows, the same change of weights moves it further
# Under a warm-up KL grows as the fourth power of the step: 16-fold while the run doubles in length.
_SUDDEN = 20.0
_OPENING = 0.1  # of the run, in which KL leaves 0 at any pace
_GREW_WITH_THE_FALL = 3.0  # times its level before the reward fell, which links the two
_LEVEL_READINGS = 3  # readings whose median shrugs off one outlier


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    kl = required(measurements.run.first(Role.KL), "KL").finite()
    if not measurements.is_reinforcement:
        raise Skip("not reinforcement learning")
    if len(kl) < LEAST_REWARDS:
        raise Skip(f"fewer than {LEAST_REWARDS} readings of {kl.name}")
    least_kl = thresholds["least-kl"] * (_ONE_UPDATE if Trait.STAND_IN in kl.traits else 1)
    window = SHORT_WINDOW if len(kl) > 2 * SHORT_WINDOW else _LEVEL_READINGS
    end = median(kl.value[-window:])
    if end < least_kl or not least_kl:
        return
    curve = Curve(np.maximum(kl.value, _NEGLIGIBLE * least_kl))
    reward = measurements.reward
    collapse = collapse_of(measurements.reward)
    # A blow-up that fills half of a short log passes for noise, and shows no rise.
    onset = curve.rise.onset if curve.rise else len(kl) - trailing(kl.value >= least_kl)
    if onset == len(kl):  # the very last reading is low again
        onset = int((kl.value >= least_kl).argmax())
    exploded, sudden = end >= _FAR * least_kl, _is_sudden(curve.values, least_kl)
    if reward and collapse:
        until = max(1, kl.count_before(reward.moment(collapse.onset).row))
        # KL that grows while the reward still rises is what training is meant to do.
        if collapse.had_risen:
            onset = max(onset, min(until, int((kl.value >= least_kl).argmax())))
        exploded = exploded or end >= _GREW_WITH_THE_FALL * median(curve.values[:until][-SHORT_WINDOW:])
    elif reward:
        gain = reward.fall_from(reward.index_at(kl.moment(onset).row), to_the_end=True)
        sudden = sudden and gain.exceeds() < Certainty.LIKELY
    if not (exploded or sudden):
        return
    at = kl.moment(onset)
    before = median(kl.value[:onset][-SHORT_WINDOW:])
    leaving = SeriesCurve(kl).describe_leaving(before, end, onset)
    moved = f"rose {leaving} to" if before < end else "is lately"
    details = [f"The reward fell from {about(collapse.best)} to {about(collapse.end)}."] if collapse else []
    yield Symptom(
        Size.RUINOUS if collapse else Size.NOTABLE,
        f"The policy ran away: {kl.name} {moved} {about(end)}",
        at,
        kl.name,
        certainty=collapse.certainty if collapse else Certainty.SURE,
        lasting=collapse is not None,
        details=tuple(details),
    )


def _is_sudden(values: Floats, least_kl: float) -> bool:
    """Whether the KL ever multiplied for good, faster than steady growth does."""
    floor = np.minimum.accumulate(rolling_median(values, _LEVEL_READINGS)[::-1])[::-1]
    indices = np.arange(max(_LEVEL_READINGS, int(_OPENING * len(floor))), len(floor))
    indices = indices[floor[indices] >= least_kl]
    return bool((floor[indices] >= _SUDDEN * floor[indices // 2]).any())


RULE = Rule(
    "kl-explosion",
    "The policy ran away from its reference",
    _MANUAL,
    _check,
    {"least-kl": Setting(1.0, "Least KL at the end, in nats. Healthy runs stay far below it for each token.")},
    on_rolled_back=True,
    traits=RuleTraits(Subject.TREND, precursor=True),
)
