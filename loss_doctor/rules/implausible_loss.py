from __future__ import annotations

import math
from collections.abc import Iterator

from loss_doctor.display.wording import number, times
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Severity, Subject
from loss_doctor.model.run import Role, Trait
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.signs.classes import ending, second_softmax
from loss_doctor.signs.progress import too_good

_MANUAL = """
The loss has a value that its kind cannot sensibly have:

- A cross-entropy below 0, or a loss far below 0 beside a score such as Dice. Only these are errors.
- Far below 0 beside an accuracy.
- Hundreds of times the ln(vocabulary) of a guess, with no sign of falling.
- Just what a second softmax would give at the logged accuracy.
- Too good to be true: a thousandth of its start within the first fifth of the run, a fiftieth while the
  evaluation stays where it began, or next to 0 for a language model trained from scratch.

Dice, cosine and log-density losses are negative by design, and are left alone short of -1e14.
"""
_ROUNDING = 1e-3
_BEYOND_ANY_SUM = 1e14  # a log-density summed over a whole data set stays far short of this
_LEARNED = 0.1  # a summed loss that falls by this share is only oddly scaled


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve, run, loss = history.curve(3), history.run, history.finite
    if run.kind.is_nonstationary:
        raise Skip("GAN and RL losses have no natural scale")
    level, vocabulary = ending(loss.value), int(run.facts.get(Fact.VOCABULARY, 0))
    metric = run.first(Role.ACCURACY) or run.first(Role.SCORE)
    is_cross_entropy = Trait.CROSS_ENTROPY in loss.traits
    if level < -_BEYOND_ANY_SUM:
        message = f"Loss is near {number(level)}, which no sound objective reaches"
        yield Symptom("error", message, loss.moment(0), loss.name, tags=frozenset({"negative"}))
    elif level < -_ROUNDING and (is_cross_entropy or (metric and level < -thresholds["far-below-zero"])):
        why = (
            f"far below 0 for a model scored by {metric.name}"
            if metric and not is_cross_entropy
            else "and a cross-entropy is never below 0"
        )
        message = f"Loss is near {number(level)}, {why}"
        at = loss.moment(int((loss.value < 0).argmax()))
        # A model with an accuracy may also have a log-density among its terms.
        severity: Severity = "error" if is_cross_entropy or run.first(Role.SCORE) else "warning"
        yield Symptom(severity, message, at, loss.name, tags=frozenset({"negative"}))
    elif (
        vocabulary > 1
        and (ratio := level / math.log(vocabulary)) > thresholds["times-guessing"]
        and curve.learned < _LEARNED
    ):
        message = f"Loss stays near {number(level)}, {times(ratio)} that of a guess among {vocabulary:,} tokens"
        yield Symptom(
            "info" if history.is_resumed else "warning", message, loss.moment(0), loss.name, tags=frozenset({"huge"})
        )
    elif sign := second_softmax(run) or (None if history.is_resumed else too_good(run)):
        yield Symptom("warning", sign.text, sign.at, sign.series)


RULE = Rule(
    "implausible-loss",
    "The loss has a value that its kind cannot sensibly have",
    _MANUAL,
    _check,
    {
        "far-below-zero": Setting(100, "How far below 0 a classifier's loss must be. Sums of Dice terms reach -10."),
        "times-guessing": Setting(200, "Least multiple of ln(vocabulary). Less may be a sum over a sequence."),
    },
    yields_to=("zero-loss", "divergence"),
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
