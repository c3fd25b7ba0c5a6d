"""Likely causes, as data. Each shows only on its evidence, and the best supported are listed first.

They come from public bug reports. `suspected` marks those that were never confirmed there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.model.log import Fact, Topic
from loss_doctor.model.results import Cause
from loss_doctor.model.run import Role, TrainingKind

_MOST_SHOWN = 3


class Candidate(NamedTuple):
    name: str
    rules: str
    when: Callable[[OnsetContext], object]  # what it returns fills the {} of the explanation
    explanation: str
    advice: str
    suspected: bool = False
    last_resort: bool = False  # shown only if nothing better fits


def _fp16(c: OnsetContext) -> bool:
    scale = c.run.first(Role.LOSS_SCALE)
    return (Fact.FP16 in c.facts or (scale is not None and scale.value.max() > 1)) and Fact.BF16 not in c.facts


def _lasting_nan(c: OnsetContext) -> bool:
    return c.symptom.lasting and (c.rule != "crash" or c.says(Topic.NAN))


def _overflowed(c: OnsetContext) -> bool:
    return c.rule == "loss-scale" or c.says(Topic.LOSS_SCALE) or (_fp16(c) and _lasting_nan(c))


def _first_update(c: OnsetContext) -> bool:
    at = c.symptom.at
    return (
        _lasting_nan(c) and 1 <= c.readings_before <= 2 and at is not None and (at.step or 0) <= 3 and at.unit == "step"
    )


def _stuck_at_chance(c: OnsetContext) -> str | None:
    # A diverged loss lands near some ln(k) by chance, so it must match closely unless it also began there.
    strictness = 15 if c.rule == "divergence" and "back at start" not in c.tags else 1
    classes = None if c.run.kind is TrainingKind.PREFERENCE else c.classes_of(c.symptom.level, strictness)
    return f"{classes:,}" if classes else None


def _why_the_rate(c: OnsetContext) -> str | None:
    if c.rate_is_near_zero or c.rate_jump or not c.readings_before or c.tags & {"isolated", "evaluation", "non-finite"}:
        return None
    if c.rule == "crash":
        return "The job stopped on NaN" if _lasting_nan(c) else None
    if c.rate_is_climbing:
        return "It broke while the learning rate was climbing"
    if c.gradient_jump and c.rule != "grad-norm":
        return "The gradients grew with it"
    return "It broke in its first readings" if c.rule == "divergence" and c.is_early else None


def _waited_for_ranks(c: OnsetContext) -> bool:
    if c.rule == "crash":
        return c.says(Topic.COLLECTIVE_TIMEOUT)
    return Fact.SEVERAL_GPUS in c.facts and "went on" not in c.tags


def _labels_may_be_masked(c: OnsetContext) -> bool:
    return Fact.LABELS_MASKED in c.facts or (
        c.rule != "crash" and "collapse" not in c.tags and not c.history.is_reinforcement
    )


# fmt: off
CANDIDATES = (
    # The job died.
    Candidate("evaluation-memory", "crash", lambda c: c.says(Topic.GPU_MEMORY) and Fact.DIED_EVALUATING in c.facts,
              "The GPU ran out of memory during evaluation, where predictions pile up on it.",
              "Lower the evaluation batch size, or move predictions to the CPU as they come "
              "(eval_accumulation_steps)."),
    Candidate("gpu-memory", "crash", lambda c: c.says(Topic.GPU_MEMORY) and c.is_early,
              "The model and one batch do not fit on the GPU.",
              "Lower the batch size and accumulate gradients, or turn on gradient checkpointing."),
    Candidate("gpu-memory-later", "crash",
              lambda c: c.says(Topic.GPU_MEMORY) and not c.is_early and Fact.DIED_EVALUATING not in c.facts,
              "Earlier steps did fit, so a longer batch, fragmentation or tensors kept across steps used up the GPU.",
              "Cap the sequence length, log loss.item() and not tensors, and try expandable_segments:True."),
    Candidate("shared-memory", "crash", lambda c: c.says(Topic.SHARED_MEMORY),
              "The data loader's workers ran out of shared memory.",
              "Enlarge /dev/shm (Docker: --shm-size), or use fewer workers."),
    Candidate("host-memory", "crash",
              lambda c: c.says(Topic.HOST_MEMORY),
              "The job was killed from outside, which is nearly always for lack of host memory, not GPU memory.",
              "Ask for more RAM, offload less to the CPU, or use fewer data loader workers."),
    Candidate("time-limit", "crash", lambda c: c.says(Topic.TIME_LIMIT),
              "The scheduler's time limit ran out.", "Ask for more time, or save before the limit and requeue."),
    Candidate("disk-full", "crash", lambda c: c.says(Topic.DISK_FULL),
              "The disk filled up.", "Free space, keep fewer checkpoints, or move caches and TMPDIR to a larger disk."),
    Candidate("index-out-of-range", "crash", lambda c: c.says(Topic.DEVICE_ASSERT),
              "A device-side assert usually means a token id, position or label beyond the size of its table.",
              "Resize the embeddings or shorten the inputs. CUDA_LAUNCH_BLOCKING=1 shows the true line."),
    Candidate("flash-attention-gpu", "crash", lambda c: c.says(Topic.FLASH_ATTENTION_GPU),
              "This flash attention backward pass needs an A100 for head dimensions over 64.",
              "Turn flash attention off, upgrade it, or use a head dimension of 64 or less."),
    Candidate("ranks-out-of-step", "crash hang",
              lambda c: c.readings_before and _waited_for_ranks(c),
              "Some ranks waited for one that never came: it died, ran other modules, or was busy saving or "
              "evaluating.",
              "Read the other ranks' logs. With ZeRO-3 and experts or mixed inputs, mark leaf modules or use ZeRO-2."),
    Candidate("peer-to-peer", "crash never-started",
              lambda c: not c.readings_before and _waited_for_ranks(c),
              "GPUs that stall at their first collective often have peer-to-peer transfers blocked (ACS, IOMMU).",
              "Run with NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO."),
    Candidate("backward-graph", "crash", lambda c: c.says(Topic.BACKWARD_GRAPH),
              "This llama.cpp build has no backward pass for an operation in the model's graph.",
              "Use an older build."),
    Candidate("allocator-fault", "crash",
              lambda c: c.run.format == "llama.cpp" and c.says(Topic.BAD_MEMORY_ACCESS),
              "Old llama.cpp trainers fault when they free their allocators.",
              "Use another build. If the final save is in the log, its files are whole.", suspected=True),
    Candidate("after-training", "crash", lambda c: "after finishing" in c.tags,
              "Training itself had ended, so the fault is in what runs after it.",
              "Check that the final checkpoint loads, and run only the last stage again."),
    Candidate("missing-file", "crash", lambda c: c.says(Topic.MISSING_FILE),
              "A path that the job needs does not exist.",
              "Check it from the job's working directory, on the node that ran it."),
    Candidate("counting-tokens", "never-started",
              lambda c: c.run.last_words and Topic.COUNTING_TOKENS in c.run.last_words.topics,
              "Trainer goes silent just here when include_tokens_per_second is on: it first walks the whole data set.",
              "Turn that option off. If it was off, `py-spy dump --pid PID` shows where the job waits."),
    Candidate("unknown-wait", "never-started hang", lambda c: "went on" not in c.tags,
              "The log does not say what the job is waiting for.",
              "While it hangs, run `py-spy dump --pid PID` on each rank.", last_resort=True),
    Candidate("outside-pause", "hang", lambda c: "went on" in c.tags,
              "The log shows no evaluation or save of that length, so the job may have been suspended or "
              "starved of data.",
              "Look at the scheduler's and the storage's records for that time.", suspected=True),

    # Labels and gradients.
    Candidate("labels-masked", "zero-loss crash",
              _labels_may_be_masked,
              "Every label may be masked, by a wrong response marker or by truncation.",
              "Count the labels in one batch that are not -100; fix the markers or raise the maximum length."),
    Candidate("equal-rewards", "zero-loss", lambda c: c.history.is_reinforcement,
              "If all answers in a group score alike there is no advantage, and so no gradient.",
              "Check that rewards vary and that completions are not all cut off.", suspected=True),
    Candidate("label-leak", "zero-loss", lambda c: "collapse" in c.tags,
              "A fall this steep means that the answer may have become visible in the input.",
              "Check the label shift, the attention mask and the data that begins at this step.", suspected=True),
    Candidate("some-labels-masked", "nan", lambda c: c.tags & {"isolated", "evaluation"},
              "A sample that loses all its labels, as to truncation, gives 0/0 for its batch.",
              "Filter out such samples, or raise the maximum length."),
    Candidate("checkpointing-cuts-gradient", "no-learning frozen", lambda c: Fact.NO_GRADIENTS in c.facts,
              "Reentrant gradient checkpointing cuts the gradient when the inputs are frozen, as with LoRA.",
              "Set use_reentrant=False."),
    Candidate("zero-rate", "no-learning", lambda c: "zero rate" in c.tags,
              "The learning rate is 0 at every step.", "Check the rate, and the scheduler's warm-up and total steps."),
    Candidate("zero-gradient", "no-learning", lambda c: "zero gradient" in c.tags,
              "No gradient reaches the weights.",
              "Look for detach(), no_grad() or frozen parameters on the way to the loss."),
    Candidate("policy-is-reference", "frozen no-learning",
              lambda c: c.run.kind is TrainingKind.PREFERENCE and c.classes_of(c.symptom.level) == 2,
              "A preference loss of ln(2) means that policy and reference agree: no token is scored, or they "
              "are one model.",
              "Check that the log-probabilities are not 0, and that the reference is a separate copy.", suspected=True),
    Candidate("guessing", "frozen no-learning divergence", _stuck_at_chance,
              "The loss sits at ln({0}), that of a model which guesses evenly among {0} classes.",
              "Check that labels line up with inputs and that the weights loaded; try to overfit one batch."),
    Candidate("same-batch", "frozen", lambda c: True,
              "Equal readings need equal outputs: the weights stand still, and the batch repeats or the model "
              "ignores it.",
              "Check that the optimizer steps and that the data loader advances.", suspected=True, last_resort=True),
    Candidate("cannot-fit", "no-learning", lambda c: True,
              "The log shows neither a zero rate nor a zero gradient, so the rate may be far off or the labels wrong.",
              "Try to overfit one batch, at rates ten times lower and higher.", suspected=True, last_resort=True),

    # Numerics.
    Candidate("t5-in-fp16", "nan loss-scale grad-norm crash", lambda c: Fact.T5 in c.facts and _overflowed(c),
              "T5 models were pretrained in bf16, and their activations pass fp16's largest number.",
              "Train in bf16 or fp32."),
    Candidate("resumed-without-weights", "divergence level-shift",
              lambda c: c.just_resumed and "back at start" in c.tags,
              "The loss is back where it began, so the resume did not load the weights or the adapter.",
              "Check the load's report of missing keys."),
    Candidate("resumed-without-state", "divergence level-shift spike",
              lambda c: c.just_resumed and "back at start" not in c.tags,
              "It came with a resume: the optimizer's state, the schedule or the order of the data may not have "
              "been restored.",
              "Compare the learning rate across the resume, and keep the total number of steps unchanged."),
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
    Candidate("deepspeed-overlap", "nan", lambda c: "hidden" in c.tags and Fact.DEEPSPEED in c.facts,
              "DeepSpeed ZeRO-2 (0.12.4 to 0.16.4) can corrupt gradients when it overlaps communication.",
              "Set overlap_comm to false."),
    Candidate("gtx-16", "nan", lambda c: Fact.GTX_16 in c.facts,
              "GTX 16xx cards give NaN under mixed precision in jobs that run well elsewhere.",
              "Turn mixed precision off, or use another GPU.", suspected=True),
    Candidate("rate-too-high", "nan divergence grad-norm crash",
              _why_the_rate,
              "{0}, so the rate may be too high for this model and batch size.",
              "Lower the peak rate, lengthen the warm-up, and clip gradients."),
    Candidate("flash-attention-in-bf16", "divergence nan",
              lambda c: {Fact.BF16, Fact.FLASH_ATTENTION} <= set(c.facts) and c.symptom.lasting and not c.is_early,
              "Late blow-ups have been reported with flash attention in bf16, though the link is disputed.",
              "Resume from a good checkpoint with plain attention.", suspected=True),
    Candidate("hidden-nan", "nan", lambda c: "hidden" in c.tags,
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
    Candidate("slow-instability", "level-shift divergence", lambda c: "gradual" in c.tags and not c.evaluation_held,
              "A slow climb is how growing attention or output logits show.",
              "Lower the rate, or add QK-norm or a z-loss.", suspected=True),
    Candidate("step-in-data", "level-shift", lambda c: "abrupt" in c.tags,
              "A clean step often marks a new shard, mixture or sequence length.",
              "Look at what the data loader serves from this step.", suspected=True, last_resort=True),
    Candidate("hard-batch", "spike", lambda c: "one reading" in c.tags and not c.gradient_jump,
              "The next reading was normal, so the weights were not harmed and one batch may be odd.",
              "Look at that batch if it happens often.", suspected=True, last_resort=True),
    Candidate("unstable-update", "spike divergence grad-norm", lambda c: True,
              "One bad update can do this, when a batch meets weights that are near instability.",
              "If it did harm, resume 100 steps earlier, skip a few hundred batches, and clip gradients or "
              "lower the rate.",
              suspected=True, last_resort=True),
    Candidate("memorising", "overfitting", lambda c: True,
              "The model is fitting its training set at the cost of other data.",
              "Use the weights from the best step; stop earlier, add data or regularise."),
    Candidate("not-deterministic", "regression", lambda c: "determinism" in c.tags,
              "Equal runs need the same seed, order of data, kernels and number of devices.",
              "If the change should not affect numerics, compare the two runs' tensors at this step."),
    Candidate("changed-training", "regression", lambda c: "determinism" not in c.tags,
              "Something differs from the baseline that takes effect by this step.",
              "Compare the settings and the schedule there. If seeds vary this much, give several --baseline runs."),
)
# fmt: on


def likely_causes(onset: OnsetContext) -> tuple[Cause, ...]:
    fitting = [
        (candidate, evidence)
        for candidate in CANDIDATES
        if onset.rule in candidate.rules.split() and (evidence := candidate.when(onset))
    ]
    chosen = [pair for pair in fitting if not pair[0].last_resort][:_MOST_SHOWN] or fitting[:1]
    return tuple(
        Cause(one.name, one.explanation.format(evidence), one.advice, one.suspected) for one, evidence in chosen
    )
