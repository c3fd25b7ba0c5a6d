"""Why a job died, hung or never started."""

from __future__ import annotations

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.model.log import Fact, Topic
from loss_doctor.rules.base import Tag


def _waited_for_ranks(c: OnsetContext) -> bool:
    if c.rule == "crash":
        return c.says(Topic.COLLECTIVE_TIMEOUT)
    return Fact.SEVERAL_GPUS in c.facts and Tag.WENT_ON not in c.tags


def _was_busy(c: OnsetContext) -> bool:
    """The timeout landed on a bar, so another rank was still at work."""
    return c.says(Topic.COLLECTIVE_TIMEOUT) and any("%|" in event.text for event in c.symptom.events)


# fmt: off
CANDIDATES = (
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
    Candidate("checkpoint-not-written", "crash", lambda c: c.says(Topic.UNWRITABLE) and not c.says(Topic.DISK_FULL),
              "A file could not be written: its folder is missing or read-only, or the disk is full.",
              "Create the output folder before training, check `df -h` and the quota, and save once at step 1."),
    Candidate("weights-in-fp16", "crash", lambda c: c.says(Topic.UNSCALE_FP16),
              "The trainable weights are in fp16, and the gradient scaler works only on fp32 ones.",
              "Load the model in fp32, or cast just the trainable weights (such as LoRA's) to it; or use bf16."),
    Candidate("index-out-of-range", "crash", lambda c: c.says(Topic.DEVICE_ASSERT),
              "A device-side assert usually means a token id, position or label beyond the size of its table.",
              "Resize the embeddings or shorten the inputs. CUDA_LAUNCH_BLOCKING=1 shows the true line."),
    Candidate("flash-attention-gpu", "crash", lambda c: c.says(Topic.FLASH_ATTENTION_GPU),
              "This flash attention backward pass needs an A100 for head dimensions over 64.",
              "Turn flash attention off, upgrade it, or use a head dimension of 64 or less."),
    Candidate("ranks-out-of-step", "crash hang",
              lambda c: c.readings_before and (_waited_for_ranks(c) or c.says(Topic.PEER_TIMEOUT)),
              "Some ranks waited for one that never came: it died, ran other modules, or was busy saving or "
              "evaluating.",
              "Read the other ranks' logs. With ZeRO-3 and experts or mixed inputs, mark leaf modules or use ZeRO-2."),
    Candidate("peer-to-peer", "crash never-started",
              lambda c: not c.readings_before and _waited_for_ranks(c) and not _was_busy(c),
              "GPUs that stall at their first collective often have peer-to-peer transfers blocked (ACS, IOMMU).",
              "Run with NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO."),
    Candidate("ranks-never-met", "crash",
              lambda c: not c.readings_before and (c.says(Topic.PEER_TIMEOUT) or _was_busy(c)),
              "A rank gave up waiting for the others before training began: one is slow, dead or unreachable.",
              "Read the other ranks' logs, and check MASTER_ADDR, the port and GLOO_SOCKET_IFNAME. If rank 0 "
              "prepares data first, raise the process group's timeout."),
    Candidate("backward-graph", "crash", lambda c: c.says(Topic.BACKWARD_GRAPH),
              "This llama.cpp build has no backward pass for an operation in the model's graph.",
              "Update llama.cpp, whose source has mended this. Build 6191 also trains, with LLAMA_SET_ROWS=0."),
    Candidate("allocator-fault", "crash",
              lambda c: c.run.format == "llama.cpp" and c.says(Topic.BAD_MEMORY_ACCESS),
              "Old llama.cpp trainers fault when they free their allocators.",
              "Use another build. If the final save is in the log, its files are whole.", suspected=True),
    Candidate("after-training", "crash", lambda c: Tag.AFTER_FINISHING in c.tags,
              "Training itself had ended, so the fault is in what runs after it.",
              "Check that the final checkpoint loads, and run only the last stage again."),
    Candidate("missing-file", "crash", lambda c: c.says(Topic.MISSING_FILE),
              "A path that the job needs does not exist.",
              "Check it from the job's working directory, on the node that ran it."),
    Candidate("counting-tokens", "never-started",
              lambda c: c.run.last_words and Topic.COUNTING_TOKENS in c.run.last_words.topics,
              "Trainer goes silent just here when include_tokens_per_second is on: it first walks the whole data set.",
              "Turn that option off. If it was off, `py-spy dump --pid PID` shows where the job waits."),
    Candidate("unknown-wait", "never-started hang", lambda c: not c.tags & {Tag.WENT_ON, Tag.RECORDED},
              "The log does not say what the job is waiting for.",
              "While it hangs, run `py-spy dump --pid PID` on each rank.", last_resort=True),
    Candidate("idle-job", "never-started hang", lambda c: Tag.RECORDED in c.tags,
              "A job that waits this long is blocked on a lock, a data loader, storage or another rank.",
              "Start where it was waiting. If that differs each time, `run --retries` starts it again.",
              last_resort=True),
    Candidate("outside-pause", "hang", lambda c: Tag.WENT_ON in c.tags,
              "The log shows no evaluation or save of that length, so the job may have been suspended or "
              "starved of data.",
              "Look at the scheduler's and the storage's records for that time.", suspected=True),
)
# fmt: on
