"""Why values stopped being finite."""

from __future__ import annotations

import numpy as np

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import counted, number
from loss_doctor.measure.learning import has_improved
from loss_doctor.model.log import Fact, Topic
from loss_doctor.model.series import Role
from loss_doctor.rules import CRASH, DIVERGENCE, GRAD_NORM, LOSS_SCALE, NAN
from loss_doctor.rules.base import Tag

_NOT_FINITE = (NAN, LOSS_SCALE, GRAD_NORM, CRASH)
_FIRST_STEPS = 3  # trouble within these comes from the first update
_LEAST_NORMS = 5  # NaN readings; fewer may be chance
_HALVINGS = 3  # of the loss scale; a sound run halves it once now and then


def _broke_for_good(onset: OnsetContext) -> bool:
    """Whether values stopped being finite in training, and stayed so."""
    if onset.rule is CRASH:
        return onset.error_says(Topic.NAN) or onset.error_says(Topic.LOSS_SCALE)
    return onset.rule is LOSS_SCALE or (onset.symptom.lasting and Tag.BURST not in onset.tags)


def _scale_sank(onset: OnsetContext) -> str | None:
    """Evidence that the loss scale was halved at overflow after overflow. After a blow-up, that tells nothing."""
    scale = onset.run.first(Role.LOSS_SCALE)
    if (
        scale is None
        or onset.loss_had_risen
        or (onset.rule is CRASH and not _broke_for_good(onset))
        or Tag.BURST in onset.tags
    ):
        return None
    since = scale.finite().value[max(0, scale.count_before(onset.row) - 1) :]
    if not len(since) or since.min() * 2**_HALVINGS > since[0]:
        return None
    return f"{scale.name} fell from {number(since[0])} to {number(since.min())}, as it does at each overflow"


def _backward_fails(onset: OnsetContext) -> str | None:
    """Evidence that every gradient is NaN though the loss began finite. In fp16, early overflows are normal."""
    norm = onset.run.first(Role.GRAD_NORM)
    values = onset.run.loss.value if onset.run.loss else np.zeros(0)
    if norm is None or len(norm) < _LEAST_NORMS or not np.isnan(norm.value).all() or onset.setup.is_fp16:
        return None
    if not (len(values) and np.isfinite(values[0]) and values[0] != 0):
        return None
    # A loss that learns had finite gradients. One that drops to 0 is a hidden NaN.
    if (loss := onset.measurements.training) and loss.late_median != 0 and has_improved(loss):
        return None
    # Some trainers print the norm only when it is NaN.
    if onset.finite_loss.count_before(int(norm.row[0])) > 1:
        return None
    is_from_the_first_step = (norm.moment(0).step or 0) <= 1 or bool(np.isfinite(values).all() and values.all())
    if not is_from_the_first_step:
        return None
    return f"{norm.name} is NaN in all {counted(len(norm), 'reading')}, though the first loss is {number(values[0])}"


def _at_the_first_update(onset: OnsetContext) -> bool:
    at = onset.symptom.at
    is_at_once = at is not None and at.unit == "step" and (at.step or 0) <= _FIRST_STEPS and (at.epoch or 0) <= 1
    return (
        _broke_for_good(onset) and is_at_once and 1 <= onset.readings_before < _FIRST_STEPS and not onset.loss_had_risen
    )


def _tiny_update_broke_it(onset: OnsetContext) -> str | None:
    is_tiny = _at_the_first_update(onset) and onset.lr_is_near_zero and not onset.setup.is_fp16
    return "The first loss is finite, and the learning rate was still too small to do harm" if is_tiny else None


def _t5_in_fp16(onset: OnsetContext) -> str | None:
    is_t5_in_fp16 = Fact.T5 in onset.facts and onset.setup.is_fp16
    return "The log names a T5 model and fp16" if is_t5_in_fp16 and _broke_for_good(onset) else None


def _broke_at_once_in_fp16(onset: OnsetContext) -> str | None:
    return "It broke at once, and the log names fp16" if _at_the_first_update(onset) and onset.setup.is_fp16 else None


def _may_have_overflowed(onset: OnsetContext) -> str | None:
    if not onset.setup.is_fp16 or Tag.BURST in onset.tags or (onset.rule is CRASH and not _broke_for_good(onset)):
        return None
    return "The log shows fp16 in use"


def _broke_late_with_flash_attention(onset: OnsetContext) -> bool:
    return {Fact.BF16, Fact.FLASH_ATTENTION} <= set(onset.facts) and onset.symptom.lasting and not onset.is_early


def _came_unannounced(onset: OnsetContext) -> bool:
    was_announced = onset.loss_had_risen or onset.gradient_jump is not None
    return _broke_for_good(onset) and onset.readings_before >= _FIRST_STEPS and not was_announced


def _had_no_sound_reading(onset: OnsetContext) -> bool:
    """In the whole log, that is: a later stage may go on with the weights of the one before."""
    logged = onset.measurements.whole.loss
    is_the_first_reading = logged is None or (logged.moment(0).reading == 0 and not logged.count_before(onset.row))
    return onset.symptom.lasting and is_the_first_reading


def _finite_elsewhere(onset: OnsetContext) -> str | None:
    if Tag.IN_EVALUATION in onset.tags and onset.measurements.training is not None:
        return "The training loss is finite"
    return "Other readings are finite" if Tag.ISOLATED in onset.tags else None


# fmt: off
CANDIDATES = (
    Candidate("backward-nan", (NAN, GRAD_NORM), _backward_fails,
              "The forward pass works and the backward pass does not, as with a square root, a norm or a power at 0.",
              "Run one step under torch.autograd.set_detect_anomaly(True), which names the operation."),
    Candidate("t5-in-fp16", _NOT_FINITE, _t5_in_fp16,
              "T5 was pretrained in bf16, and its activations pass fp16's largest number.", "Train in bf16 or fp32."),
    Candidate("fp16-overflow", _NOT_FINITE, _scale_sank,
              "Values pass fp16's largest number.", "Train in bf16, or in fp32 on GPUs that lack it."),
    Candidate("first-update", (NAN,), _tiny_update_broke_it,
              "That points to the backward pass or the optimizer.",
              "Run another build or version of the trainer. With fp16 weights, check Adam's eps."),

    Candidate("adam-eps-in-fp16", (NAN,), _broke_at_once_in_fp16,
              "With weights wholly in fp16, Adam's eps of 1e-8 rounds to 0 and the update divides by it.",
              "Keep the weights in fp32 and use mixed precision, or set eps to 1e-4.", suspected=True),
    Candidate("first-update", (NAN,), lambda onset: "The first loss is finite" if _at_the_first_update(onset) else None,
              "The backward pass or the optimizer may have broken the weights.",
              "Take one step at a learning rate of 0. If the loss is NaN even so, find the operation with "
              "torch.autograd.set_detect_anomaly(True).", suspected=True),
    Candidate("fp16-overflow", _NOT_FINITE, _may_have_overflowed,
              "Values may have passed its largest number, 65,504.",
              "Run the same steps in bf16 or fp32.", suspected=True),
    Candidate("deepspeed-overlap", (NAN,), lambda onset: Tag.HIDDEN in onset.tags and Fact.DEEPSPEED in onset.facts,
              "The job uses DeepSpeed, whose ZeRO-2 (0.12.4 to 0.16.4) can corrupt gradients when it overlaps "
              "communication.",
              "Set overlap_comm to false, or update DeepSpeed: it had fixes for this up to 0.19.3.", suspected=True),
    Candidate("gtx-16", (NAN,), lambda onset: Fact.GTX_16 in onset.facts,
              "The log names a GTX 16xx card. Those give NaN under mixed precision in jobs that run well elsewhere.",
              "Turn mixed precision off, or use another GPU.", suspected=True),
    Candidate("nan-from-the-start", (NAN,), _had_no_sound_reading,
              "If the very first batch gave it, the inputs, the targets or the loaded weights may hold NaN.",
              "Compute the loss of one batch before any update. If it is NaN, check those with torch.isfinite; if "
              "not, lower the learning rate.", suspected=True),
    Candidate("some-labels-masked", (NAN,), _finite_elsewhere,
              "Single batches may be at fault: one with no label to score gives 0/0, and one with a probability of 0 "
              "an infinite loss.",
              "Save the batch whenever its loss is not finite, and look for empty targets or NaN in the inputs.",
              "Count the labels of each sample that are not -100, after truncation, and drop samples with none.",
              suspected=True),
    Candidate("sudden-nan", (NAN, GRAD_NORM, CRASH), _came_unannounced,
              "One bad batch, or a logarithm or a division at 0, can give a NaN at any step.",
              "Replay these steps in fp32, and look at the first batch whose loss is not finite.", suspected=True),
    Candidate("flash-attention-in-bf16", (DIVERGENCE, NAN), _broke_late_with_flash_attention,
              "The log names flash attention and bf16. Late blow-ups have been reported with those, though the link "
              "is disputed.", "Resume from a good checkpoint with plain attention.", suspected=True),
)
# fmt: on
