from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Severity, Subject
from loss_doctor.model.run import Role, Run, TrainingKind
from loss_doctor.rules.base import LEAST_READINGS, LEAST_STEPS, History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.signs.classes import ending
from loss_doctor.signs.gradients import is_zero
from loss_doctor.signs.progress import creeping, same_evaluations, stalled_at_once
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.reward import Reward
from loss_doctor.stats.robust import median, noise, sample

_MANUAL = """
The loss never fell by more than its noise. It is an error only where the log settles the matter: the run began
at its first step, and either is long and steady enough to have shown a fall, or logs a learning rate or
gradient norm of zero throughout, or its training and evaluation losses both rose. A classifier that drops at
once to the ln(k) of guessing, and no further, has not learned either.

Evaluations settle it too, if they are all equal or never improve. A falling evaluation loss clears the run, with
two exceptions that are warnings: it only creeps down at an even pace, or it stands still after the first steps.
A run of few readings gets a warning if they are epochs, and it stays at the loss of guessing, or neither loss fell
in 15 of them. With both signs it fails.

Short, resumed and diffusion runs can be flat and fine, so there it is only noted. GAN and RL runs count only if
their gradient is 0 throughout. A reward that only sank, by a quarter or more, is a warning.
"""
# A run too noisy to show a fall of the first share cannot fail, and of the second cannot even warn.
_POWER_TO_FAIL, _POWER_TO_WARN = 0.05, 0.15
_LONG_RUN = 200  # readings, by which any warm-up has let some learning through
_MANY_EPOCHS = 15  # the same, unless each is a single step
_SLOW = 0.25  # of the least fall: slow learning, and not none
_USUAL_CLASS_COUNTS, _NEAR_CHANCE = (2, 10, 100, 1000), 0.025
_FRESH_ABOVE_CHANCE = 0.3  # the most that a random classifier falls on its way to ln(k)


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    if sinking := _sinking_reward(history):
        yield sinking
        return
    history.curve()
    run, loss = history.run, history.finite
    if run.kind.is_nonstationary:
        if (norm := run.first(Role.GRAD_NORM)) is None or not is_zero(run, Role.GRAD_NORM):
            raise Skip("GAN and RL losses need not fall")
        message = f"Nothing was learned: {norm.name} was 0 in all {counted(len(norm), 'reading')}"
        sure = not history.live or len(loss) >= _LONG_RUN
        yield Symptom("error" if sure else "warning", message, norm.moment(0), norm.name, yields=False)
        return
    flat = _flat(history, thresholds)
    may_judge_pace = not (history.live or history.is_resumed) and run.kind is TrainingKind.SUPERVISED
    slow = may_judge_pace and (creeping(run) or stalled_at_once(run))
    if slow and (flat is None or flat.severity != "error"):
        yield Symptom("warning", slow.text, slow.at, slow.series, level=ending(loss.value))
    elif flat:
        yield flat


def _sinking_reward(history: History) -> Symptom | None:
    """Many agents get worse before they learn, so only a run that is over can show this."""
    reward = history.run.first(Role.REWARD) if history.is_reinforcement and not history.live else None
    if reward is None or (levels := Reward(reward.finite().value).sank()) is None:
        return None
    message = f"{reward.name} never improved: it sank from {number(levels[0])} to {number(levels[1])}"
    return Symptom("warning", message, reward.moment(0), reward.name)


def _flat(history: History, thresholds: Thresholds) -> Symptom | None:
    run, loss, curve = history.run, history.finite, history.settled
    least_fall = thresholds["least-fall"] * (_SLOW if run.kind is TrainingKind.PREFERENCE else 1)
    evaluation = next((series.finite().value for series in run.with_role(Role.EVAL_LOSS)), np.zeros(0))
    learned = curve.learned
    many_epochs = loss.unit == "epoch" and len(loss) >= _MANY_EPOCHS
    if (len(loss) >= _LONG_RUN or many_epochs) and run.kind is not TrainingKind.PREFERENCE and _is_guessing(curve, run):
        learned = Curve(curve.values[curve.quarter :]).learned
    first, last = median(sample(curve.values[: curve.quarter])), median(sample(curve.values[-curve.quarter :]))
    zeros = [name for name, role in (("gradient", Role.GRAD_NORM), ("rate", Role.RATE)) if is_zero(run, role)]
    # Equal evaluations outweigh any drift of the training loss, which then comes from the data.
    same = sign if (sign := same_evaluations(run)) and (evaluation == evaluation[0]).all() else None
    fell = max(learned, _fall(evaluation)) >= least_fall
    if not same and (fell or (first - last > _POWER_TO_WARN * abs(first) and "gradient" not in zeros)):
        return None
    is_unmoved = len(evaluation) >= LEAST_READINGS and _fall(evaluation) < _SLOW * least_fall
    is_short = len(loss) < thresholds["least-readings"]
    severity: Severity = "info"
    if history.is_resumed:
        why = "; a resumed run may have converged"
    elif zeros and (len(loss) >= thresholds["least-readings"] or run.first(Role.SKIPPED) is None):
        why = f", and its {' and '.join(zeros)} stayed at 0"
        severity = "error" if not history.live or len(loss) >= _LONG_RUN else "info"
    elif same:
        why, severity = f"; {same.text}", "warning" if history.live or fell else "error"
    elif run.kind is TrainingKind.DIFFUSION:
        why = "; diffusion losses are often flat"
    elif history.live:
        why = " so far"
    elif curve.rise and curve.rise.end < 0:
        why = "; it is negative and rose, so it may be an objective to maximise"
    elif curve.rise and len(evaluation) > 2 and Curve(evaluation).rise:
        why, severity = "; it rose, and so did the evaluation loss", "error"
    elif learned >= _SLOW * least_fall:
        why = "; it is falling, but slowly"
    elif is_short and loss.unit == "epoch" and _is_guessing(curve, run) and run.kind is TrainingKind.SUPERVISED:
        why, severity = "; that is the loss of guessing", "error" if many_epochs and is_unmoved else "warning"
    elif is_short and many_epochs and is_unmoved:
        why, severity = "; nor did the evaluation loss", "warning"
    elif is_short or history.steps_taken < thresholds["least-steps"]:
        why = "; the run is too short to be sure"
    elif is_unmoved:
        why, severity = "; nor did the evaluation loss", "error"
    elif curve.smallest_visible_fall > _POWER_TO_FAIL:
        why = "; it is too noisy to be sure"
        severity = "warning" if curve.smallest_visible_fall <= _POWER_TO_WARN else "info"
    else:
        why, severity = "", "error"
    verdict = "never improved" if severity == "error" else "did not clearly improve"
    if same and fell:
        return Symptom(severity, f"The model may not have changed: {same.text}", loss.moment(0), loss.name, level=last)
    message = f"Loss {verdict}: {number(first)} at first, {number(last)} after {counted(len(loss), 'reading')}{why}"
    return Symptom(severity, message, loss.moment(0), loss.name, level=last)


def _fall(evaluations: Floats) -> float:
    """Each evaluation is a mean over the same data, so a fall need only outdo their wobble, where that shows."""
    if len(evaluations) < 2 or not evaluations[0]:
        return 0.0
    wobble = noise(evaluations) if len(evaluations) >= LEAST_READINGS else 0
    return float((evaluations[0] - wobble - median(evaluations[len(evaluations) // 2 :])) / abs(evaluations[0]))


def _is_guessing(curve: Curve, run: Run) -> bool:
    level = median(sample(curve.values[len(curve) // 2 :]))
    # A tuned language model often ends near ln(10) by coincidence.
    may_model_text = run.first(Role.ACCURACY) is None and not {Fact.TRANSFORMERS, Fact.VOCABULARY}.isdisjoint(run.facts)
    counts = _USUAL_CLASS_COUNTS[:1] if may_model_text else _USUAL_CLASS_COUNTS
    at_chance = any(abs(level / math.log(classes) - 1) < _NEAR_CHANCE for classes in counts)
    return at_chance and curve.learned < _FRESH_ABOVE_CHANCE


RULE = Rule(
    "no-learning",
    "The loss never improved",
    _MANUAL,
    _check,
    {
        "least-fall": Setting(0.02, "The fall from the start that counts as learning. A quarter of it for DPO."),
        "least-readings": Setting(50, "Readings needed to call a flat run broken."),
        "least-steps": Setting(LEAST_STEPS, "Steps needed for the same, since a warm-up can be that long."),
    },
    yields_to=("nan", "zero-loss", "frozen", "divergence", "grad-norm", "loss-scale", "reward-collapse"),
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None, quotes_levels=True),
)
