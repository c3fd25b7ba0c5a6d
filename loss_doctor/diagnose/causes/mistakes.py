"""Everyday mistakes in a training loop, its data or its resume."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import number
from loss_doctor.measure import Measurements, cycles, gradients, pace, schedule
from loss_doctor.measure.series import Sign
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Role, TrainingKind
from loss_doctor.rules.base import Tag
from loss_doctor.stats.robust import FEW, median

_STALLS = "no-learning frozen bad-metric"
_RISES = "divergence level-shift spike"
_ANY_CURVE = f"{_STALLS} {_RISES} grad-norm overfitting implausible-loss data-order"
# Of what had been learned. A fresh model learns some of it within one logging interval, at the start too.
_FORGOTTEN, _ALL_FORGOTTEN, _MORE_THAN_ALL = 0.5, 0.8, 1.5
_OVERSHOOT = 1.15  # of the first loss: more than one batch differs from another
_HIGH_FOR_ANY_OPTIMIZER, _LOW_FOR_ANY_OPTIMIZER = 0.3, 1e-6


def _shown(sign: Callable[[Measurements], Sign | None]) -> Callable[[OnsetContext], str | None]:
    return lambda c: found.text if (found := sign(c.measured)) else None


def _no_gradient(c: OnsetContext) -> str | None:
    norm = c.run.first(Role.GRAD_NORM)
    return f"{norm.name} was 0 throughout" if norm and gradients.is_zero(c.run, Role.GRAD_NORM, 3) else None


def _cut_gradient(c: OnsetContext) -> str | None:
    """Answers that all score alike give no gradient either."""
    shown, spread = _no_gradient(c), c.run.first(Role.REWARD_SPREAD)
    if not shown or spread is None:
        return shown
    return f"{shown}, though {spread.name} was near {number(median(spread.value))}" if spread.value.any() else None


def _no_rate(c: OnsetContext) -> str | None:
    if c.rule != "schedule" and (rate := c.run.first(Role.RATE)) and gradients.is_zero(c.run, Role.RATE, 3):
        return f"{rate.name} was 0 throughout"
    return None if Tag.STARTED_OVER in c.tags else _shown(lambda measured: schedule.ran_out(measured.run))(c)


def _stands_still(c: OnsetContext) -> bool:
    """Whether something plainer than a guess explains a stall."""
    return bool(_no_gradient(c) or _no_rate(c) or pace.same_evaluations(c.measured) or pace.creeping(c.measured))


def _not_updated(c: OnsetContext) -> str | None:
    if _no_gradient(c) or _no_rate(c) or c.measured.softmax_twice:
        return None
    return _shown(pace.same_evaluations)(c)


def _not_zeroed(c: OnsetContext) -> str | None:
    # Those of weights that no optimizer holds pile up too.
    return None if pace.same_evaluations(c.measured) else _shown(gradients.piling_up)(c)


def _masked(c: OnsetContext) -> str | None:
    if Fact.LABELS_MASKED in c.facts:
        return "The log says that labels are masked"
    if c.rule == "nan":
        return f"{shown}, so the NaN is 0/0 and no overflow" if (shown := _no_gradient(c)) else None
    is_plain_zero = c.rule == "zero-loss" and Tag.COLLAPSED not in c.tags and not c.measured.is_reinforcement
    return "A loss of exactly 0 has nothing in it to score" if is_plain_zero else None


def _some_masked(c: OnsetContext) -> bool:
    """Evaluations use the same samples each time, so a masked one would spoil them all."""
    series = next((one for one in c.run.with_role(Role.EVAL_LOSS) if one.name == c.symptom.series), None)
    return Tag.ISOLATED in c.tags or (Tag.IN_EVALUATION in c.tags and not (series and np.isfinite(series.value).any()))


def _forgotten(c: OnsetContext) -> float:
    """The share of its progress that the loss lost at the onset."""
    values, at = c.finite.value, c.finite.count_before(c.row)
    if at < FEW or at >= len(values) or c.is_far_above_start or Tag.GRADUAL in c.tags:
        return 0.0
    before, start = median(values[max(0, at - 2 * FEW) : at]), float(values[:3].max())
    return float(values[at : at + 3].max() - before) / (start - before) if start > before else 0.0


def _lost_weights(c: OnsetContext) -> str | None:
    share = _forgotten(c)
    if c.just_resumed and (share >= _FORGOTTEN or Tag.BACK_AT_START in c.tags):
        return "At the resume the loss went back towards where it began"
    return None


def _starts_to_learn_again(c: OnsetContext) -> str | None:
    """Where the log shows no resume: no spike stops just at the untrained level and then learns it all anew."""
    relearns = Tag.BACK_AT_START not in c.tags and (c.readings_away is None or c.readings_away > FEW)
    is_calm = not (c.rate_jump or c.rate_is_climbing or c.just_resumed)
    is_reset = relearns and is_calm and _ALL_FORGOTTEN <= _forgotten(c) <= _MORE_THAN_ALL
    return "The loss went back to just its untrained level, and began to learn anew" if is_reset else None


def _lost_state(c: OnsetContext) -> str | None:
    sign = schedule.started_over(c.run, c.measured.whole)
    if sign and (
        c.rule == "overfitting" or c.run.loss is None or c.readings_before + FEW >= c.run.loss.count_before(sign.at.row)
    ):
        return None if Tag.RAN_OUT in c.tags else sign.text
    return "It came with a resume" if c.just_resumed and c.rule in _RISES and not _lost_weights(c) else None


def _rate_killed_it(c: OnsetContext) -> str | None:
    """For a run that never learned, or no longer does."""
    if _stands_still(c) or (loss := c.measured.loss) is None:
        return None
    values = loss.values
    peak, rate = float(values[: None if c.is_far_above_start else len(values) // 4 + 1].max()), c.run.first(Role.RATE)
    top = float(np.fmax.reduce(rate.value)) if rate and rate.name not in ("sched", "lrm") else 0.0
    died = gradients.died_away(c.measured)
    if peak > _OVERSHOOT * max(values[0], loss.closing) > 0 and (died or c.is_far_above_start):
        return f"The loss jumped to {number(peak)}" + (f", and {died.text}" if died else "")
    return f"The rate reaches {number(top)}" if top >= _HIGH_FOR_ANY_OPTIMIZER and died else None


def _too_slow(c: OnsetContext) -> str | None:
    if _no_rate(c) or _no_gradient(c):
        return None
    rate = c.run.first(Role.RATE)
    is_tiny = rate is not None and (top := np.fmax.reduce(rate.value)) <= _LOW_FOR_ANY_OPTIMIZER and c.rule != "frozen"
    return _shown(pace.creeping)(c) or (f"The rate never passes {number(top)}" if is_tiny else None)


def _inputs_say_nothing(c: OnsetContext) -> str | None:
    if _stands_still(c) or c.run.kind is not TrainingKind.SUPERVISED or Tag.COLLAPSED in c.tags:
        return None
    if pace.too_good(c.measured):
        return None
    return "The model has learned no more than how common each label is" if c.rule != "frozen" else None


def _stuck_at_chance(c: OnsetContext) -> str | None:
    # A diverged loss lands near some ln(k) by chance, so it must match closely unless it also began there.
    strictness = 15 if c.rule == "divergence" and Tag.BACK_AT_START not in c.tags else 1
    classes = None if c.run.kind is TrainingKind.PREFERENCE else c.classes_of(c.symptom.level, strictness)
    return f"{classes:,}" if classes else None


# fmt: off
CANDIDATES = (
    Candidate("labels-masked", "zero-loss nan crash", _masked,
              "{0}. Every label may be masked, by a wrong response marker or by truncation.",
              "Count the labels in one batch that are not -100; fix the markers or raise the maximum length."),
    Candidate("checkpointing-cuts-gradient", "no-learning frozen",
              lambda c: Fact.NO_GRADIENTS in c.facts and (_no_gradient(c) or not c.run.first(Role.GRAD_NORM)),
              "Reentrant gradient checkpointing cuts the gradient when the inputs are frozen, as with LoRA.",
              "Set use_reentrant=False."),
    Candidate("zero-rate", f"{_STALLS} schedule", _no_rate,
              "{0}. At a rate of 0 no step changes the weights.",
              "Check the scheduler's total steps, and that it steps as often as it was set up to: each batch or "
              "each epoch.", whole_run=True),
    Candidate("zero-gradient", _STALLS, _cut_gradient,
              "{0}. No gradient reaches the weights.",
              "Look for detach(), no_grad() or frozen parameters on the way to the loss.", whole_run=True),
    Candidate("softmax-twice", _ANY_CURVE, _shown(lambda measured: measured.softmax_twice),
              "{0}. The model ends in a softmax, and the loss applies another.",
              "Remove the model's last softmax, and give the loss the raw logits.", whole_run=True),
    Candidate("weights-not-updated", _ANY_CURVE, _not_updated,
              "{0}. The weights that are evaluated do not change.",
              "Check that optimizer.step() runs, and that the optimizer was given this model's parameters and not a "
              "copy's.", whole_run=True),
    Candidate("gradients-not-zeroed", f"{_ANY_CURVE} nan", _not_zeroed,
              "{0}. Each step's gradient is being added to all the earlier ones.",
              "Call optimizer.zero_grad() after each optimizer.step().", whole_run=True),
    Candidate("label-leak", "implausible-loss overfitting spike", _shown(pace.too_good),
              "{0}. That is too good to be true: the answer may be visible in the input.",
              "Check the label shift, the causal mask, and that the target is not among the features. If the task "
              "is just easy, it will also score well on fresh data.", whole_run=True),
    Candidate("label-leak", "zero-loss", lambda c: Tag.COLLAPSED in c.tags,
              "A fall this steep means that the answer may have become visible in the input.",
              "Check the label shift, the attention mask and the data that begins at this step."),
    Candidate("data-not-shuffled", _ANY_CURVE, _shown(cycles.sorted_batches),
              "{0}. The data comes in the same sorted order every epoch.",
              "Shuffle it each epoch (shuffle=True; with DistributedSampler, call set_epoch).", whole_run=True),
    Candidate("rate-too-low", _STALLS, _too_slow,
              "{0}. The steps are too small to get anywhere.",
              "Raise the rate tenfold, and again if need be; the loss should fall that much faster.", whole_run=True),
    Candidate("resumed-without-weights", _RISES, _lost_weights,
              "{0}, so the weights or the adapter were not loaded.",
              "Check the load's report of missing keys, and evaluate once before the first step."),
    Candidate("resumed-without-state", f"{_RISES} schedule overfitting", _lost_state,
              "{0}. A resume may not have restored the scheduler's and the optimizer's state.",
              "Save and load both state_dicts with the weights, and keep the total number of steps unchanged.",
              whole_run=True),
    Candidate("resumed-without-weights", _RISES, _starts_to_learn_again,
              "{0}, as when a job is resumed without its weights.",
              "See whether the job restarted at this step, and check the load's report of missing keys.",
              suspected=True),
    Candidate("data-not-shuffled", f"{_STALLS} divergence level-shift",
              lambda c: not _stands_still(c) and _shown(cycles.repeating)(c),
              "{0}. The batches come in the same order every epoch, which does harm if that order is sorted.",
              "Shuffle the data each epoch.", suspected=True),
    Candidate("rate-too-high", _STALLS, _rate_killed_it,
              "{0}. Steps that are too large saturate or switch off the units, and the model is left guessing.",
              "Train with a tenth of the rate and a warm-up. If it stalls just the same, check the labels."),
    Candidate("policy-is-reference", "frozen no-learning",
              lambda c: c.run.kind is TrainingKind.PREFERENCE and c.classes_of(c.symptom.level) == 2,
              "A preference loss of ln(2) means that policy and reference agree: no token is scored, or they "
              "are one model.",
              "Check that the log-probabilities are not 0, and that the reference is a separate copy.", suspected=True),
    Candidate("guessing", "frozen no-learning divergence", _stuck_at_chance,
              "The loss sits at ln({0}), that of a model which guesses evenly among {0} classes.",
              "Check that labels line up with inputs and that the weights loaded; try to overfit one batch.",
              last_resort=True),
    Candidate("labels-wrong", _STALLS, _inputs_say_nothing,
              "{0}, as when labels do not line up with their inputs.",
              "Look at a few inputs beside their labels, after shuffling and batching. Then train at a tenth of the "
              "rate: if that learns, the rate was at fault and not the labels.", suspected=True, whole_run=True),
    Candidate("targets-out-of-range", "implausible-loss", lambda c: Tag.NEGATIVE in c.tags,
              "A cross-entropy goes below 0 when its targets are outside 0 to 1, as masks with values of 255 are.",
              "Print the targets' minimum and maximum, and scale them to 0 and 1."),
    Candidate("loss-summed", "implausible-loss", lambda c: Tag.HUGE in c.tags,
              "The loss may be summed where it should be averaged, or the logits are out of scale.",
              "Check the loss's reduction, and the loss of the untrained model on one batch.", suspected=True),
    Candidate("some-labels-masked", "nan", _some_masked,
              "A sample that loses all its labels, as to truncation, gives 0/0 for its batch.",
              "Filter out such samples, or raise the maximum length."),
    Candidate("same-batch", "frozen", lambda c: True,
              "Equal readings need equal outputs: the weights stand still, and the batch repeats or the model "
              "ignores it.",
              "Check that the optimizer steps and that the data loader advances.", suspected=True, last_resort=True),
)
# fmt: on
