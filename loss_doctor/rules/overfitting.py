from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role, Series, Trait
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.signs.classes import as_share, metric_of
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.robust import SIGNIFICANT, block_medians, median, noise

_MANUAL = """
The evaluation loss turned up, by more than its noise, while the training loss went on falling. The finding
names the step of the best evaluation. Perplexity stands in where no evaluation loss is logged, or else a held-out
accuracy that loses 8 points.
"""
_LEAST_EVALUATIONS = 4
_ENDING_SHARE = 0.1
_BLOCKS, _LEAST_A_BLOCK = 8, 3
_LOST_ACCURACY = 0.08  # as a share; good runs often give back a point or two
_TRAINING_FALL = 0.03  # less is a run that has converged


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    accuracy = metric_of(history.run, Role.ACCURACY) if history.run.first(Role.EVAL_LOSS) is None else None
    if accuracy is not None and Trait.HELD_OUT in accuracy.traits:
        yield from _by_accuracy(history, accuracy)
        return
    evaluation = history.needs(Role.EVAL_LOSS, "evaluation loss").finite()
    if len(evaluation) < _LEAST_EVALUATIONS:
        raise Skip(f"fewer than {_LEAST_EVALUATIONS} evaluations")
    training, loss, values = history.curve(_LEAST_EVALUATIONS), history.finite, evaluation.value
    best = int(values.argmin())
    after = values[best + 1 :]
    if len(after) < 2 or history.run.kind.is_nonstationary:
        return
    # The lowest evaluation is partly luck, so its better neighbour has a say.
    low = (values[best] + min(values[max(0, best - 1) : best].min(initial=np.inf), after[0])) / 2
    ending = after[-max(2, int(_ENDING_SHARE * len(values))) :]
    rise = median(ending) - low
    # A handful of evaluations is too few to segment, so there the rise must stand out from single ones.
    sure = rise >= SIGNIFICANT * noise(values[best:]) or Curve(values).rise is not None
    then = training.level_at(min(int(np.searchsorted(loss.axis, evaluation.axis[best])), len(loss) - 1))
    now = training.level_at(len(loss) - 1)
    if (
        sure
        and rise >= thresholds["least-rise"] * abs(low)
        and ending.min() > low
        and then - now > _TRAINING_FALL * abs(then)
    ):
        at = evaluation.moment(best)
        message = (
            f"{evaluation.name} was best at {at}, then rose from {number(values[best])} to {number(values[-1])} "
            f"while the training loss fell from {number(then)} to {number(now)}"
        )
        yield Symptom("warning", message, at, evaluation.name)


def _by_accuracy(history: History, accuracy: Series) -> Iterator[Symptom]:
    """Accuracy is coarse and noisy, so it goes by the levels of several evaluations."""
    if len(accuracy) < _BLOCKS * _LEAST_A_BLOCK:
        raise Skip(f"no evaluation loss in the log, and too few readings of {accuracy.name}")
    size, loss = len(accuracy) // _BLOCKS, history.finite
    shares, values = block_medians(as_share(accuracy), size), block_medians(accuracy.value, size)
    best, training = int(shares.argmax()), history.curve(_LEAST_EVALUATIONS)
    at = accuracy.moment(best * size + int(accuracy.value[best * size : (best + 1) * size].argmax()))
    then, now = training.level_at(min(loss.count_before(at.row), len(loss) - 1)), training.level_at(len(loss) - 1)
    lost = shares[best] - shares[-2:].max()
    if lost > max(_LOST_ACCURACY, SIGNIFICANT * noise(as_share(accuracy))) and then - now > _TRAINING_FALL * abs(then):
        message = (
            f"{accuracy.name} was best at {at}, then fell from {number(values[best])} to {number(values[-1])} "
            f"while the training loss fell from {number(then)} to {number(now)}"
        )
        yield Symptom("warning", message, at, accuracy.name)


RULE = Rule(
    "overfitting",
    "The evaluation loss turned up while the training loss fell",
    _MANUAL,
    _check,
    {"least-rise": Setting(0.08, "Least rise over the best evaluation. Good runs often drift up a little at the end.")},
    yields_to=("zero-loss", "divergence"),
    traits=RuleTraits(Subject.TREND, stands_alone=True, checkpoint="keep", quotes_levels=True),
)
