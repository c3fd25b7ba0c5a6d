from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about, counted
from loss_doctor.measure import LEAST_READINGS, Measurements, cycles
from loss_doctor.measure.epochs import epoch_starts
from loss_doctor.measure.series import Measured
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import TrainingKind
from loss_doctor.rules.base import Rule, Size, Symptom, Thresholds, main_loss
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT, median, noise

_MANUAL = """
Shapes that worry people and are no fault. Each gets one sentence, unless the run has an alarm about its curves.

- Stairs: the loss drops at the start of most epochs.
- A sawtooth: the loss repeats a pattern that is shorter than an epoch, as where batches are grouped by length.
- A diffusion loss that scatters widely.
- The loss of an RL run that rises while its reward does.
"""
_STAIR = 0.05  # of the loss; a smaller drop does not catch the eye
_MOST_STAIRS = 20  # that are weighed: later epochs have little left to learn by heart
_SCATTER = 0.2  # of the level
_NOTICEABLE = 0.5  # of its first level, by which an RL loss rose


def _check(measured: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = main_loss(measured, 2 * LEAST_READINGS)
    if measured.is_reinforcement:
        shapes = [_rises_with_the_reward(measured, loss)]
    elif measured.run.kind is TrainingKind.DIFFUSION:
        shapes = [_diffusion_noise(loss)]
    else:
        shapes = [_stairs(measured, loss), _sawtooth(measured)]
    yield from (Symptom(Size.HARMLESS, message, loss.moment(0), loss.name) for message in shapes if message)


def _rises_with_the_reward(measured: Measurements, loss: Measured) -> str | None:
    is_higher = loss.closing - loss.beginning > _NOTICEABLE * abs(loss.beginning)
    has_risen = is_higher and loss.rise and loss.rise.change.exceeds() >= Certainty.LIKELY
    if not (has_risen and measured.reward and measured.reward_improved):
        return None
    return (
        f"The loss rose, from {about(loss.beginning)} to {about(loss.closing)}, which is normal in RL: its data and "
        f"targets move with the policy, so go by {measured.reward.name}, which improved"
    )


def _diffusion_noise(loss: Measured) -> str | None:
    if loss.noise < _SCATTER:
        return None
    return (
        "A loss that scatters so widely is normal for a diffusion model, since each batch draws its own noise levels; "
        "judge the model by its samples"
    )


def _stairs(measured: Measurements, loss: Measured) -> str | None:
    if Fact.RUNNING_MEAN in measured.run.facts or not loss.has_scale:
        return None
    starts = epoch_starts(measured.run, loss.series)
    edges = np.concatenate(([0], starts, [len(loss)]))[: _MOST_STAIRS + 2]
    lengths = np.diff(edges)
    stairs = [
        _is_a_stair(loss, start, reach)
        for start, reach in zip(edges[1:-1], np.minimum(lengths[:-1], lengths[1:]) // 4, strict=True)
        if reach >= SHORT_WINDOW // 2
    ]
    if 2 * sum(stairs) <= len(stairs):
        return None
    return (
        "The loss steps down as a new epoch begins, which is normal: the model meets examples that it has seen, so "
        "only an evaluation shows whether it got better"
    )


def _is_a_stair(loss: Measured, start: int, reach: int) -> bool:
    """A drop, and not the slope that the loss was already on."""
    earlier, before, after = (median(loss.height[start + n * reach :][:reach]) for n in (-2, -1, 0))
    error = noise(loss.height[start - 2 * reach : start + reach]) * np.sqrt(np.pi / reach)
    return bool(before - after - max(earlier - before, 0) > max(_STAIR, SIGNIFICANT * error))


def _sawtooth(measured: Measurements) -> str | None:
    if (period := cycles.length_groups(measured)) is None:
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
