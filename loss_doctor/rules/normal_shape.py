from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about, counted
from loss_doctor.measure import LEAST_READINGS, Measurements, cycles
from loss_doctor.measure.epochs import epoch_starts
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import TrainingKind
from loss_doctor.rules.base import Rule, Size, Symptom, Thresholds, main_loss
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SIGNIFICANT, median, noise

_MANUAL = """
Shapes that worry people and are no fault. Each gets one sentence, unless the run has an alarm about its curves.

- Stairs: the loss drops at the start of most epochs.
- A sawtooth: the loss repeats a pattern that is shorter than an epoch, as where batches are grouped by length.
- A diffusion loss that scatters widely.
- The loss of an RL run that rises while its reward does.
"""
_STAIR = 0.05  # of the loss; a smaller drop does not catch the eye
_MOST_STAIRS = 20  # that are weighed: later epochs have little left to learn by heart
_LEAST_REACH = 2  # readings on either side of an epoch's start, to show a level
_SCATTER = 0.2  # of the level; less noise worries nobody
_NOTICEABLE = 0.5  # of its first level, by which an RL loss must rise to worry anyone


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = main_loss(measurements, 2 * LEAST_READINGS)
    if measurements.is_reinforcement:
        shapes = [_rises_with_the_reward(measurements, loss)]
    elif measurements.run.kind is TrainingKind.DIFFUSION:
        shapes = [_diffusion_noise(loss)]
    else:
        shapes = [_stairs(measurements, loss), _sawtooth(measurements)]
    yield from (Symptom(Size.HARMLESS, message, loss.moment(0), loss.name) for message in shapes if message)


def _rises_with_the_reward(measurements: Measurements, loss: SeriesCurve) -> str | None:
    is_higher = loss.late_median - loss.early_median > _NOTICEABLE * abs(loss.early_median)
    has_risen = is_higher and loss.rise and loss.rise.change.exceeds() >= Certainty.LIKELY
    if not (has_risen and measurements.reward and measurements.reward_improved):
        return None
    return (
        f"The loss rose, from {about(loss.early_median)} to {about(loss.late_median)}, which is normal in RL: "
        f"its data and targets move with the policy, so go by {measurements.reward.name}, which improved"
    )


def _diffusion_noise(loss: SeriesCurve) -> str | None:
    if loss.noise < _SCATTER:
        return None
    return (
        "A loss that scatters so widely is normal for a diffusion model, since each batch draws its own noise levels; "
        "judge the model by its samples"
    )


def _stairs(measurements: Measurements, loss: SeriesCurve) -> str | None:
    if Fact.RUNNING_MEAN in measurements.run.facts or not loss.has_scale:
        return None
    starts = epoch_starts(measurements.run, loss.series)
    edges = np.concatenate(([0], starts, [len(loss)]))[: _MOST_STAIRS + 2]
    lengths = np.diff(edges)
    reaches = np.minimum(lengths[:-1], lengths[1:]) // 4  # a quarter of the shorter of two epochs
    stairs = [
        _is_a_stair(loss, start, reach)
        for start, reach in zip(edges[1:-1], reaches, strict=True)
        if reach >= _LEAST_REACH
    ]
    if 2 * sum(stairs) <= len(stairs):
        return None
    return (
        "The loss steps down as a new epoch begins, which is normal: a running mean starts over there, or the model "
        "meets examples that it has seen, so only an evaluation shows whether it got better"
    )


def _is_a_stair(loss: SeriesCurve, start: int, reach: int) -> bool:
    """Whether the loss drops at this index, by more than the slope that it was already on."""
    earlier, before, after = (median(loss.height[start + offset * reach :][:reach]) for offset in (-2, -1, 0))
    error = noise(loss.height[start - 2 * reach : start + reach]) * np.sqrt(np.pi / reach)
    return bool(before - after - max(earlier - before, 0) > max(_STAIR, SIGNIFICANT * error))


def _sawtooth(measurements: Measurements) -> str | None:
    if (period := cycles.length_group_period(measurements)) is None:
        return None
    return (
        f"The loss repeats a pattern every {counted(period, 'reading')}, which is normal where batches are grouped "
        "by length: long and short examples differ in loss"
    )


RULE = Rule(
    "normal-shape",
    "The loss has a shape that looks odd, and is no fault",
    _MANUAL,
    _check,
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, checkpoint=None, reassures=True),
)
