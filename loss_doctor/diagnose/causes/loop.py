"""Mistakes in the training loop, each of which leaves a trace of its own."""

from __future__ import annotations

import numpy as np

from loss_doctor.diagnose.causes.base import ANY_CURVE, STALLS, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import about, number
from loss_doctor.measure import cycles, evaluations, gradients, pace, schedule, tokens
from loss_doctor.measure.chance import begins_at_chance
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.series import Sign
from loss_doctor.model.log import Fact
from loss_doctor.model.series import Role
from loss_doctor.rules import DIVERGENCE, FROZEN, IMPLAUSIBLE_LOSS, LEVEL_SHIFT, NAN, NO_LEARNING, SCHEDULE, ZERO_LOSS
from loss_doctor.rules.base import Tag
from loss_doctor.stats.robust import median

_LEAST_ZEROS = 3  # readings; beside a finding, so few show that a series is 0
_LEAST_SKIPS = 20  # readings; a scaler that is finding its level stops skipping sooner
_NEXT_TO_NOTHING = 0.25  # nats a token; the best models lose several times this on any real text


def _no_gradient(onset: OnsetContext) -> Sign | None:
    return gradients.all_zero(onset.run, Role.GRAD_NORM, _LEAST_ZEROS)


def _cut_gradient(onset: OnsetContext) -> Sign | str | None:
    """Evidence that the gradient is 0, unless answers that all score alike explain that."""
    sign = _no_gradient(onset)
    spread = onset.run.first(Role.REWARD_SPREAD)
    if not sign or spread is None:
        return sign
    return f"{sign.text}, though {spread.name} was {about(median(spread.value))}" if spread.value.any() else None


def _zero_lr(onset: OnsetContext) -> Sign | None:
    if onset.rule is SCHEDULE:
        if Tag.RAN_OUT not in onset.tags:
            return None
    elif throughout := gradients.all_zero(onset.run, Role.LEARNING_RATE, _LEAST_ZEROS):
        return throughout
    return schedule.lr_ran_out(onset.run, weights_stand_still=bool(evaluations.frozen_evaluation(onset.measurements)))


def _all_skipped(onset: OnsetContext) -> str | None:
    """Evidence that DeepSpeed's count of skipped updates rises with every reading."""
    count = next(
        (series for series in onset.run.others if series.name == "skipped" and len(series) >= _LEAST_SKIPS), None
    )
    if count is None or len(set(np.diff(count.value[-_LEAST_SKIPS:]))) > 1 or count.value[-1] <= count.value[-2]:
        return None
    return f"{count.name} rises evenly from {number(count.value[0])} to {number(count.value[-1])}"


def _not_updated(onset: OnsetContext) -> Sign | None:
    """Evidence that the evaluation never changed, where no small learning rate could hide in its rounding."""
    sign = evaluations.frozen_evaluation(onset.measurements)
    evaluation = onset.measurements.evaluation
    if sign is None or evaluation is None or evaluation.final_repeats < len(evaluation):
        return None
    if evaluations.other_metric_moved(onset.measurements):
        return None
    is_hidden = not evaluations.has_all_digits(evaluation) and (onset.setup.peak_lr is None or onset.setup.lr_is_low)
    # Beside a training loss that falls, the evaluation may just be stale.
    is_training = onset.measurements.training is not None and has_improved(onset.measurements.training)
    return None if is_hidden or is_training or onset.setup.lr_is_high else sign


def _not_zeroed(onset: OnsetContext) -> Sign | None:
    # The gradients of weights that no optimizer holds pile up too.
    return (
        None if evaluations.frozen_evaluation(onset.measurements) else gradients.gradients_piling_up(onset.measurements)
    )


def _nothing_to_score(onset: OnsetContext) -> str | None:
    sign = _no_gradient(onset)
    if onset.rule is NAN:
        return f"{sign.text}, which fits a loss of 0/0 and no overflow" if sign else None
    is_zero_throughout = onset.rule is ZERO_LOSS and not onset.readings_before
    if not is_zero_throughout or onset.measurements.is_reinforcement:
        return None
    if Fact.LABELS_MASKED in onset.facts:
        return "The trainer warned that it masked labels"
    return sign.text if sign and onset.setup.is_language_model else None


def _foretells_text(onset: OnsetContext) -> Sign | None:
    sign = pace.too_good_to_be_true(onset.measurements)
    evaluation = onset.measurements.evaluation
    is_on_new_text = evaluation is not None and evaluation.values[-1] < _NEXT_TO_NOTHING
    return sign if onset.setup.is_language_model and not onset.setup.has_an_encoder and is_on_new_text else None


def _is_plain_zero(onset: OnsetContext) -> bool:
    return onset.rule is ZERO_LOSS and Tag.COLLAPSED not in onset.tags and not onset.measurements.is_reinforcement


def _may_hide_nan(onset: OnsetContext) -> bool:
    return _is_plain_zero(onset) and Fact.TRANSFORMERS in onset.facts and onset.run.first(Role.GRAD_NORM) is None


def _softmax_twice_over_known_classes(onset: OnsetContext) -> Sign | None:
    """Some number of classes fits many a sound run, so the log must show the number."""
    is_known = Fact.VOCABULARY in onset.facts or begins_at_chance(onset.run, onset.measurements.loss)
    return onset.measurements.softmax_twice if is_known else None


# fmt: off
CANDIDATES = (
    Candidate("labels-masked", (ZERO_LOSS, NAN), _nothing_to_score,
              "Every label is masked, so the loss has nothing to score.",
              "Count the labels in one batch that are not the ignored index.",
              "Count the labels in one batch that are not -100; fix the response marker or raise the maximum length."),
    Candidate("checkpointing-cuts-gradient", (NO_LEARNING, FROZEN),
              lambda onset: _no_gradient(onset) if Fact.NO_GRADIENTS in onset.facts else None,
              "PyTorch also warned that no input needs a gradient, as reentrant gradient checkpointing does with "
              "frozen inputs.", "Set use_reentrant=False."),
    Candidate("zero-rate", (*STALLS, SCHEDULE), _zero_lr,
              "At a learning rate of 0 no step changes the weights.",
              "Check the scheduler's total steps, and that it steps as often as it was set up to: each batch or "
              "each epoch.", whole_run=True),
    Candidate("updates-skipped", STALLS, _all_skipped,
              "DeepSpeed skips every update, as it does when the gradients are not finite.",
              "Train in bf16 or fp32, and print the gradient norm of the first step.", whole_run=True),
    Candidate("zero-gradient", STALLS, _cut_gradient,
              "No gradient reaches the weights.",
              "Look for detach(), no_grad(), frozen parameters or dead units on the way to the loss.", whole_run=True),
    Candidate("softmax-twice", ANY_CURVE, _softmax_twice_over_known_classes,
              "The model ends in a softmax, and the loss applies another.",
              "Remove the model's last softmax, and give the loss the raw logits.", whole_run=True),
    Candidate("softmax-twice", ANY_CURVE, lambda onset: onset.measurements.softmax_twice,
              "If there are so many, the model may end in a softmax, and the loss apply another.",
              "See whether the model's outputs sum to 1. If so, give the loss the raw logits.",
              suspected=True, leads=True, whole_run=True),
    Candidate("weights-not-updated", ANY_CURVE, _not_updated,
              "The weights that are evaluated do not change.",
              "Check that optimizer.step() runs, and that the optimizer was given this model's parameters and not a "
              "copy's.", whole_run=True),
    Candidate("gradients-not-zeroed", (*ANY_CURVE, NAN),
              lambda onset: None if Fact.TRANSFORMERS in onset.facts else _not_zeroed(onset),
              "Each step's gradient is being added to all the earlier ones.",
              "Call optimizer.zero_grad() after each optimizer.step().", whole_run=True),
    Candidate("gradients-not-zeroed", (*ANY_CURVE, NAN), _not_zeroed,
              "Trainer clears the model's gradients at each step, but a changed loop may let them add up.",
              "Print one gradient just before backward(). If it is None or 0, the norm grows for another reason.",
              suspected=True, leads=True, whole_run=True),
    Candidate("label-leak", (*ANY_CURVE, ZERO_LOSS), _foretells_text,
              "No language model foretells new text so well, so it can see the token that it is to predict.",
              "Check the label shift and the causal mask, and read what the model generates.", whole_run=True),
    Candidate("data-not-shuffled", ANY_CURVE, lambda onset: cycles.sorted_by_class(onset.measurements),
              "The data comes in the same sorted order every epoch.",
              "Shuffle it each epoch (shuffle=True; with DistributedSampler, call set_epoch).", whole_run=True),

    Candidate("data-not-shuffled", ANY_CURVE, lambda onset: cycles.sorted_batches(onset.measurements),
              "The data may come in the same sorted order every epoch.",
              "Shuffle it each epoch. If the pattern stays, look at how the loop sums up the loss that it logs.",
              suspected=True, whole_run=True),
    Candidate("label-leak", ANY_CURVE, lambda onset: pace.too_good_to_be_true(onset.measurements),
              "The task may be easy, or the answer visible in the input.",
              "Check that the target is not among the features, and score the model on fresh data.",
              "Check the label shift and the causal mask, and read what the model generates.",
              suspected=True, whole_run=True),
    Candidate("loss-not-averaged", (*STALLS, IMPLAUSIBLE_LOSS),
              lambda onset: tokens.summed_over_batches(onset.measurements, onset.facts),
              "The trainer may log the sum over the accumulated batches, and not their mean.",
              "Run a few steps with no accumulation. If the loss shrinks by that factor, update the trainer.",
              suspected=True),
    Candidate("checkpointing-cuts-gradient", (NO_LEARNING, FROZEN),
              lambda onset: Fact.NO_GRADIENTS in onset.facts and not onset.run.first(Role.GRAD_NORM),
              "PyTorch warned that no input needs a gradient, as reentrant gradient checkpointing does with frozen "
              "inputs.", "Set use_reentrant=False, and log the gradient norm.", suspected=True),
    Candidate("labels-masked", (ZERO_LOSS,), _is_plain_zero,
              "A loss is exactly 0 when every label is masked, or all labels are the same.",
              "Print the targets of one batch, as the loss gets them.",
              "Count the labels in one batch that are not -100. If there are none, fix the response marker or raise "
              "the maximum length.", suspected=True),
    Candidate("hidden-nan", (ZERO_LOSS,), _may_hide_nan,
              "Trainer prints a NaN loss as 0, and this log has no gradient norm to tell the two apart.",
              "Set logging_nan_inf_filter=False to see the true loss.", suspected=True),
    Candidate("label-leak", (ZERO_LOSS,),
              lambda onset: Tag.COLLAPSED in onset.tags or (_is_plain_zero(onset) and onset.readings_before > 0),
              "The loss also vanishes when the answer is visible in the input.",
              "Look at the inputs from this step on, and score the model on fresh data.",
              "Check the label shift and the attention mask, and read what the model generates.", suspected=True),
    Candidate("data-not-shuffled", (*STALLS, DIVERGENCE, LEVEL_SHIFT),
              lambda onset: None if onset.weights_stand_still else cycles.repeating_loss(onset.measurements),
              "The batches may come in the same order every epoch, which does harm if that order is sorted.",
              "Shuffle the data each epoch, and see whether the pattern and the trouble go.", suspected=True),
    Candidate("targets-out-of-range", (IMPLAUSIBLE_LOSS,), lambda onset: Tag.NEGATIVE in onset.tags,
              "A cross-entropy goes below 0 when its targets lie outside 0 to 1, or it is given no log-probabilities.",
              "Print the minimum and maximum of the targets and of the outputs that the loss gets.", suspected=True),
    Candidate("unbounded-loss", (DIVERGENCE,), lambda onset: Tag.NEGATIVE in onset.tags,
              "The objective may have no lower bound, as when a term has the wrong sign or a variance shrinks to 0.",
              "Log each term of the loss, and check the sign and the limits of the one that runs away.",
              suspected=True),
    Candidate("loss-summed", (IMPLAUSIBLE_LOSS,), lambda onset: Tag.HUGE in onset.tags,
              "The loss may be summed where it should be averaged, or the logits may be out of scale.",
              "Check the loss's reduction, and the loss of the untrained model on one batch.", suspected=True),
)
# fmt: on
