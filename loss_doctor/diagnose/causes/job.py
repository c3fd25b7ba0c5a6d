"""Why a job died, hung or never started."""

from __future__ import annotations

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.model.log import Fact, Topic
from loss_doctor.rules import CRASH, HANG, NEVER_STARTED
from loss_doctor.rules.base import Tag


def _waited_for_ranks(onset: OnsetContext) -> bool:
    if onset.rule is CRASH:
        return onset.error_says(Topic.COLLECTIVE_TIMEOUT)
    return Fact.SEVERAL_GPUS in onset.facts and Tag.WENT_ON not in onset.tags


def _waited_for_a_peer(onset: OnsetContext) -> bool:
    return _waited_for_ranks(onset) or onset.error_says(Topic.PEER_TIMEOUT)


def _was_busy(onset: OnsetContext) -> bool:
    """Whether the timeout landed on a progress bar, which shows that another rank was still at work."""
    return onset.error_says(Topic.COLLECTIVE_TIMEOUT) and any("%|" in event.text for event in onset.symptom.events)


def _follows_an_error(onset: OnsetContext) -> str | None:
    """Evidence that a missing file came after another error, with no training in between."""
    earlier = (failure.culprit for failure in onset.measurements.ending.earlier if failure.has_own_cause)
    first = next((event for event in earlier if Topic.MISSING_FILE not in event.topics), None)
    if not onset.error_says(Topic.MISSING_FILE) or first is None or onset.is_of_a_later_launch:
        return None
    if not first.line or first.line >= (onset.errors[0].line or 0):
        return None
    # Training in between shows that the job, or a new one, got over that error.
    if onset.run.loss and onset.run.loss.count_before(first.row) < onset.readings_before:
        return None
    return f"Another error came before it, on line {first.line:,}"


def _stopped_at(onset: OnsetContext, topic: Topic) -> bool:
    return onset.run.last_words is not None and topic in onset.run.last_words.topics


# fmt: off
CANDIDATES = (
    # The error says why.
    Candidate("time-limit", (CRASH,), lambda onset: onset.error_says(Topic.TIME_LIMIT),
              "The job needs more time than it asked the scheduler for.",
              "Ask for more time, or save before the limit and requeue."),
    Candidate("hang-up", (CRASH,), lambda onset: onset.error_says(Topic.HANG_UP),
              "Signal 1, SIGHUP, is what a job gets when its terminal or SSH connection closes.",
              "Start it in tmux or with setsid. torchrun obeys this signal even under nohup."),
    Candidate("disk-full", (CRASH,), lambda onset: onset.error_says(Topic.DISK_FULL),
              "A disk or a quota is full.",
              "Free space, keep fewer checkpoints, or move caches and TMPDIR to a larger disk."),
    Candidate("checkpoint-not-written", (CRASH,), lambda onset: onset.error_says(Topic.UNWRITABLE),
              "A file could not be written. Its folder may be missing or read-only, or the disk full.",
              "Create a file in that folder by hand, and check `df -h` and the quota.", suspected=True),
    Candidate("weights-in-fp16", (CRASH,), lambda onset: onset.error_says(Topic.UNSCALE_FP16),
              "The trainable weights are in fp16, and the gradient scaler works only on fp32 ones.",
              "Load the model in fp32, or cast just the trainable weights (such as LoRA's) to it; or use bf16."),
    Candidate("flash-attention-gpu", (CRASH,), lambda onset: onset.error_says(Topic.FLASH_ATTENTION_GPU),
              "This build of flash attention does not support this GPU, or not at this head dimension.",
              "Turn flash attention off, upgrade it, or use a head dimension of 64 or less."),
    Candidate("backward-graph", (CRASH,), lambda onset: onset.error_says(Topic.BACKWARD_GRAPH),
              "This llama.cpp build has no backward pass for an operation in the model's graph.",
              "Update llama.cpp, whose source has mended this. Build 6191 also trains, with LLAMA_SET_ROWS=0."),
    Candidate("no-data", (CRASH,), lambda onset: onset.error_says(Topic.NO_DATA),
              "The data set is empty.",
              "Print its length. Check its path, its file pattern, and any filter that could drop every example."),
    Candidate("missing-module", (CRASH,), lambda onset: onset.error_says(Topic.MISSING_MODULE),
              "The Python that ran the job cannot find that module.",
              "Install it there, or check which environment and PYTHONPATH the job starts with."),
    Candidate("earlier-error", (CRASH,), _follows_an_error,
              "The stage that failed there may have been meant to write this file.",
              "Mend the first error, and have the script stop at it (set -e).", suspected=True),
    Candidate("missing-file", (CRASH,),
              lambda onset: onset.error_says(Topic.MISSING_FILE) and not _follows_an_error(onset),
              "A path that the job needs does not exist.",
              "Check it from the job's working directory, on the machine that ran it."),

    # It leaves several causes open.
    Candidate("index-out-of-range", (CRASH,), lambda onset: onset.error_says(Topic.DEVICE_ASSERT),
              "A device-side assert often means an index or a label beyond the size of its table.",
              "Run one batch on the CPU, or with CUDA_LAUNCH_BLOCKING=1, to see the true line.", suspected=True),
    Candidate("rank-still-busy", (CRASH,), _was_busy,
              "The timeout landed on a progress bar, so the other ranks may have been waiting for that work.",
              "Do that work before the launch, or raise the process group's timeout (ddp_timeout).", suspected=True),
    Candidate("ranks-out-of-step", (CRASH, HANG),
              lambda onset: onset.has_stepped and _waited_for_a_peer(onset),
              "Ranks may have been waiting for one that died, took another branch, or was busy saving or evaluating.",
              "Read the last lines of each rank's log, and look for the one that differs.", suspected=True),
    Candidate("ranks-never-met", (CRASH,),
              lambda onset: not onset.has_stepped and _waited_for_a_peer(onset),
              "A rank gave up waiting before any step was logged, so another may be slow, dead or unreachable.",
              "Read the other ranks' logs. If rank 0 prepares data first, raise the process group's timeout; else "
              "check MASTER_ADDR and the port.", suspected=True),
    Candidate("peer-to-peer", (CRASH, NEVER_STARTED),
              lambda onset: not onset.has_stepped and _waited_for_ranks(onset) and not _was_busy(onset),
              "GPUs that stall at their first collective may have peer-to-peer transfers blocked (ACS, IOMMU).",
              "Run with NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO.", suspected=True),
    Candidate("allocator-fault", (CRASH,),
              lambda onset: onset.run.format == "llama.cpp" and onset.error_says(Topic.BAD_MEMORY_ACCESS),
              "Old llama.cpp trainers fault when they free their allocators.",
              "Use another build. If the final save is in the log, its files are whole.", suspected=True),
    Candidate("after-training", (CRASH,),
              lambda onset: Tag.AFTER_FINISHING in onset.tags and not onset.was_ended_on_purpose,
              "The fault may lie only in what runs after that training.",
              "Check that the final checkpoint loads. If it does, run just the last stage again.", suspected=True),
    Candidate("counting-tokens", (NEVER_STARTED,), lambda onset: _stopped_at(onset, Topic.COUNTING_TOKENS),
              "Trainer goes silent just here when include_tokens_per_second is on: it first walks the whole data set.",
              "Turn that option off. If it was off, `py-spy dump --pid PID` shows where the job waits.",
              suspected=True),
    Candidate("outside-pause", (HANG,), lambda onset: Tag.WENT_ON in onset.tags,
              "The steps go on afterwards, so the job may have been suspended, resumed or starved of data.",
              "Look at the scheduler's and the storage's records for that time.", suspected=True),
)
# fmt: on
