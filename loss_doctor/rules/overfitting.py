from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import Role
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.robust import SIGNIFICANT, median, noise

_MANUAL = """
The evaluation loss turned up, by more than its noise, while the training loss went on falling. The finding
names the step of the best evaluation. Perplexity stands in where no evaluation loss is logged.
"""
_LEAST_EVALUATIONS = 4
_ENDING_SHARE = 0.1
_TRAINING_FALL = 0.03  # less is a run that has converged


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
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


RULE = Rule(
    "overfitting",
    "The evaluation loss turned up while the training loss fell",
    _MANUAL,
    _check,
    {"least-rise": Setting(0.08, "Least rise over the best evaluation. Good runs often drift up a little at the end.")},
    yields_to=("zero-loss", "divergence"),
    traits=RuleTraits(Subject.TREND, stands_alone=True, checkpoint="keep", quotes_levels=True),
)
