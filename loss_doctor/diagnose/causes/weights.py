"""Why the weights broke, or the loss changed its level."""

from __future__ import annotations

import math

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import SAFE_STEPS, OnsetContext
from loss_doctor.model.log import Fact, Topic
from loss_doctor.model.run import Role, Trait
from loss_doctor.rules.base import Tag

_BRIEF, _SOON = 3, 15  # readings


def _fp16(c: OnsetContext) -> bool:
    scale = c.run.first(Role.LOSS_SCALE)
    return (Fact.FP16 in c.facts or (scale is not None and scale.value.max() > 1)) and Fact.BF16 not in c.facts


def _is_held_out(c: OnsetContext) -> bool:
    return c.run.loss is not None and Trait.HELD_OUT in c.run.loss.traits


def _lasting_nan(c: OnsetContext) -> bool:
    return c.symptom.lasting and (c.rule != "crash" or c.says(Topic.NAN))


def _overflowed(c: OnsetContext) -> bool:
    return c.rule == "loss-scale" or c.says(Topic.LOSS_SCALE) or (_fp16(c) and _lasting_nan(c))


def _first_update(c: OnsetContext) -> bool:
    at = c.symptom.at
    return (
        _lasting_nan(c) and 1 <= c.readings_before <= 2 and at is not None and (at.step or 0) <= 3 and at.unit == "step"
    )


def _why_the_rate(c: OnsetContext) -> str | None:
    if (
        c.rate_is_near_zero
        or c.rate_jump
        or not c.readings_before
        or c.tags & {Tag.ISOLATED, Tag.IN_EVALUATION, Tag.NON_FINITE}
    ):
        return None
    if c.rule == "crash":
        return "The job stopped on NaN" if _lasting_nan(c) else None
    if (c.rule == "spike" and _odd_batch(c)) or (c.rule == "bad-metric" and Tag.COLLAPSED not in c.tags):
        return None
    if c.rate_is_climbing:
        return "It broke while the learning rate was climbing"
    if c.rule in ("spike", "level-shift"):
        return "It went far above the untrained loss" if c.is_far_above_start and c.is_early else None
    if c.gradient_jump and c.rule != "grad-norm":
        return "The gradients grew with it"
    return "It broke in its first readings" if c.rule == "divergence" and c.is_early else None


def _odd_batch(c: OnsetContext) -> str | None:
    """A bad update takes many steps to undo, and can send the loss far beyond what any data could."""
    is_brief = c.readings_away is not None and c.readings_away <= _BRIEF and not c.is_far_above_start
    return "It was back at once" if is_brief else None


def _came_from_nowhere(c: OnsetContext) -> bool:
    was_warned = (
        c.gradient_jump is not None
        and c.run.loss is not None
        and c.run.loss.count_before(c.gradient_jump[2].row) < c.readings_before - 1
    )
    return (c.readings_away or math.inf) <= _SOON and not (was_warned or c.is_far_above_start)


def _steps_back(c: OnsetContext) -> str:
    at = c.symptom.at
    is_late = at is not None and at.unit == "step" and (at.step or 0) > 2 * SAFE_STEPS
    return f"resume {SAFE_STEPS} steps earlier, skip a few hundred batches" if is_late else "lengthen the warm-up"


# fmt: off
CANDIDATES = (
    # Numerics.
    Candidate("t5-in-fp16", "nan loss-scale grad-norm crash", lambda c: Fact.T5 in c.facts and _overflowed(c),
              "T5 models were pretrained in bf16, and their activations pass fp16's largest number.",
              "Train in bf16 or fp32."),
    Candidate("rate-jumped", "nan divergence spike level-shift grad-norm", lambda c: c.rate_jump,
              "The learning rate jumped just before.",
              "Check the scheduler around this step, and that a resume restored its state."),
    Candidate("adam-eps-in-fp16", "nan", lambda c: _first_update(c) and _fp16(c),
              "With weights wholly in fp16, Adam's eps of 1e-8 rounds to 0 and the first update divides by it.",
              "Keep fp32 master weights (mixed precision), or set eps to 1e-4."),
    Candidate("first-update", "nan", _first_update,
              "The first forward pass was fine and the first update broke the weights, which points to the "
              "backward pass or the optimizer.",
              "Run another build or version of the trainer. With fp16 weights, check Adam's eps."),
    Candidate("weights-replaced", "divergence", lambda c: c.readings_before <= 2 and c.rate_is_near_zero,
              "So small an update cannot do this; the loaded weights may have been replaced by fresh ones.",
              "Compare a few weights before and after the first step.", suspected=True),
    Candidate("fp16-overflow", "nan loss-scale grad-norm crash",
              lambda c: Fact.T5 not in c.facts and _overflowed(c),
              "The run is in fp16, and its values left that range.", "Train in bf16, or in fp32 on GPUs that lack it."),
    Candidate("deepspeed-overlap", "nan", lambda c: Tag.HIDDEN in c.tags and Fact.DEEPSPEED in c.facts,
              "DeepSpeed ZeRO-2 (0.12.4 to 0.16.4) can corrupt gradients when it overlaps communication.",
              "Set overlap_comm to false."),
    Candidate("gtx-16", "nan", lambda c: Fact.GTX_16 in c.facts,
              "GTX 16xx cards give NaN under mixed precision in jobs that run well elsewhere.",
              "Turn mixed precision off, or use another GPU.", suspected=True),
    Candidate("rate-too-high", "nan divergence level-shift spike grad-norm crash bad-metric", _why_the_rate,
              "{0}, so the rate may be too high for this model and batch size.",
              "Lower the peak rate, lengthen the warm-up, and clip gradients."),
    Candidate("flash-attention-in-bf16", "divergence nan",
              lambda c: {Fact.BF16, Fact.FLASH_ATTENTION} <= set(c.facts) and c.symptom.lasting and not c.is_early,
              "Late blow-ups have been reported with flash attention in bf16, though the link is disputed.",
              "Resume from a good checkpoint with plain attention.", suspected=True),
    Candidate("hidden-nan", "nan", lambda c: Tag.HIDDEN in c.tags,
              "Trainer's logging_nan_inf_filter replaces NaN, so the zeros are not a perfect fit.",
              "Set logging_nan_inf_filter=False to see the true loss."),
    Candidate("nan-from-the-start", "nan", lambda c: c.symptom.lasting and not c.readings_before,
              "No reading was finite, so the forward pass may already fail, on the inputs, the loaded weights "
              "or the precision.",
              "Run one batch in fp32 with torch.autograd.set_detect_anomaly(True).", suspected=True, last_resort=True),
    Candidate("sudden-nan", "nan grad-norm", lambda c: c.symptom.lasting,
              "Nothing in the log led up to it, which suggests one bad batch or an overflow.",
              "Replay this step in fp32 and look at its batch; skip updates whose loss is not finite.",
              suspected=True, last_resort=True),

    # Level and shape.
    Candidate("data-changed", "level-shift divergence", lambda c: c.evaluation_held,
              "The evaluation loss held steady, so the training data changed and the model did not get worse.",
              "Look at what the data loader serves from this step, and shuffle across shards."),
    Candidate("only-held-out", "level-shift divergence", lambda c: Tag.GRADUAL in c.tags and _is_held_out(c),
              "This loss is an evaluation's, and such a loss creeps up when the model overfits.",
              "Keep the checkpoint from before the rise, and log the training loss too.", suspected=True),
    Candidate("slow-instability", "level-shift divergence",
              lambda c: Tag.GRADUAL in c.tags and not c.evaluation_held and not _is_held_out(c),
              "A slow climb is how growing attention or output logits show.",
              "Lower the rate, or add QK-norm or a z-loss.", suspected=True),
    Candidate("step-in-data", "level-shift", lambda c: Tag.ABRUPT in c.tags,
              "A clean step often marks a new shard, mixture or sequence length.",
              "Look at what the data loader serves from this step.", suspected=True, last_resort=True),
    Candidate("hard-batch", "spike", _odd_batch,
              "{0}, so the weights were not harmed, and the data there was odd.",
              "Look at the batches of that step for corrupt or mislabelled samples.", last_resort=True),
    Candidate("hard-batch", "spike", _came_from_nowhere,
              "It came out of a calm stretch and soon faded, as after a few bad batches in a row.",
              "Run these steps again with another shuffle. If the spike moves with the data, the batches are at "
              "fault; if it stays, lower the rate.", suspected=True, last_resort=True),
    Candidate("unstable-update", "spike divergence grad-norm", _steps_back,
              "One bad update can do this, when a batch meets weights that are near instability.",
              "If it did harm, {0}, and clip gradients or lower the rate.", suspected=True, last_resort=True),
    Candidate("memorising", "overfitting", lambda c: True,
              "The model is fitting its training set at the cost of other data.",
              "Use the weights from the best step; stop earlier, add data or regularise."),
    Candidate("not-deterministic", "regression", lambda c: Tag.DETERMINISM in c.tags,
              "Equal runs need the same seed, order of data, kernels and number of devices.",
              "If the change should not affect numerics, compare the two runs' tensors at this step."),
    Candidate("changed-training", "regression", lambda c: Tag.DETERMINISM not in c.tags,
              "Something differs from the baseline that takes effect by this step.",
              "Compare the settings and the schedule there. If seeds vary this much, add more as baselines."),
)
# fmt: on
