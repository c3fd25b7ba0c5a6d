from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.model.log import Role
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.robust import median, noise

_MANUAL = """
The evaluation loss turned up, by more than its noise, while the training loss went on falling. The finding
names the step of the best evaluation. Perplexity stands in where no evaluation loss is logged.
"""
_LEAST_EVALUATIONS, _LEAST_AFTER = 4, 2
_SIGMAS = 3.0
_TRAINING_FALL = 0.03


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    evaluation = history.needs(Role.EVAL_LOSS, "evaluation loss").finite()
    if len(evaluation) < _LEAST_EVALUATIONS:
        raise Skip(f"fewer than {_LEAST_EVALUATIONS} evaluations")
    history.curve(_LEAST_EVALUATIONS)
    values, loss = evaluation.value.clip(-1e150, 1e150), history.finite
    best = int(values.argmin())
    after = values[best + 1 :]
    if len(after) < _LEAST_AFTER or history.run.kind.is_nonstationary:
        return
    # The lowest evaluation is partly luck, so its better neighbour has a say.
    low = (values[best] + min(values[max(0, best - 1) : best].min(initial=np.inf), after[0])) / 2
    ending = after[-max(_LEAST_AFTER, len(values) // 10) :]
    rise = median(ending) - low
    if rise < max(thresholds["least-rise"] * abs(low), _SIGMAS * noise(values[best:])) or ending.min() <= low:
        return
    reach = max(1, len(loss) // 20)
    then = min(int(np.searchsorted(loss.axis, evaluation.axis[best])), len(loss) - 1)
    train_then, train_now = median(loss.value[max(0, then - reach) : then + reach]), median(loss.value[-reach:])
    if train_then - train_now > _TRAINING_FALL * abs(train_then):
        at = evaluation.moment(best)
        message = (
            f"{evaluation.name} was best at {at}, then rose from {number(values[best])} to {number(values[-1])} "
            f"while the training loss fell from {number(train_then)} to {number(train_now)}"
        )
        yield Symptom("warning", message, at, evaluation.name)


RULE = Rule(
    "overfitting",
    "The evaluation loss turned up while the training loss fell",
    _MANUAL,
    _check,
    {"least-rise": Setting(0.08, "Least rise over the best evaluation. Good runs often drift up a little at the end.")},
    yields_to=("zero-loss", "divergence"),
)
