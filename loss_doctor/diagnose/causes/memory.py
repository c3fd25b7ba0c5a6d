"""Why memory grew, or ran out."""

from __future__ import annotations

from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.measure.gpu_memory import GpuMemory, gpu_memory_in
from loss_doctor.model.log import Fact, Topic
from loss_doctor.rules import CRASH, MEMORY_LEAK
from loss_doctor.rules.memory_leak import find_leak

# What others must hold of the GPU, as a share and in bytes. CUDA's own context and NCCL's buffers take less.
_OTHERS_SHARE, _OTHERS_BYTES = 0.25, 2 * 2**30
_FRAGMENTED_SHARE = 0.15  # of the GPU, held and unused; a sound job wastes less
_FIRST_STEPS = 2  # the optimizer's state is made in the first, and is in full use from the second


def _leak(onset: OnsetContext) -> str | bool | None:
    if onset.rule is not CRASH:
        return not onset.measurements.is_reinforcement
    if onset.is_of_a_later_launch or not any(map(onset.error_says, (Topic.GPU_MEMORY, Topic.HOST_MEMORY))):
        return None
    # The host's memory does not fill the GPU, nor the GPU's the host.
    elsewhere = ("rss", "cpu", "host", "proc.memory") if onset.error_says(Topic.GPU_MEMORY) else ("gpu", "cuda", "vram")
    leak = find_leak(
        onset.measurements, among=lambda series: not any(word in series.name.lower() for word in elsewhere)
    )
    return str(leak) if leak else None


def _gpu_memory(onset: OnsetContext) -> GpuMemory | None:
    return gpu_memory_in(onset.errors) if onset.error_says(Topic.GPU_MEMORY) else None


def _held_by_others(onset: OnsetContext) -> str | None:
    if (gpu := _gpu_memory(onset)) is None or gpu.taken_by_others < max(
        _OTHERS_SHARE * gpu.capacity.size, _OTHERS_BYTES
    ):
        return None
    return f"Its own tensors took {gpu.allocated.text} of {gpu.capacity.text}, yet only {gpu.free.text} was free"


def _one_tensor(onset: OnsetContext) -> str | None:
    if (gpu := _gpu_memory(onset)) is None or gpu.wanted.size < gpu.capacity.size:
        return None
    return f"It asked for {gpu.wanted.text} at once, on a GPU of {gpu.capacity.text}"


def _fragmented(onset: OnsetContext) -> str | None:
    if (gpu := _gpu_memory(onset)) is None or gpu.unused < max(gpu.wanted.size, _FRAGMENTED_SHARE * gpu.capacity.size):
        return None
    return f"PyTorch held more unused memory than the {gpu.wanted.text} that it asked for"


def _was_under_way(onset: OnsetContext) -> bool:
    """Whether the job had got past its first steps, and so had once fitted."""
    at = onset.symptom.at
    if at is None or onset.is_of_a_later_launch:
        return False
    return onset.readings_before > _FIRST_STEPS or at.unit != "step" or (at.step or 0) > _FIRST_STEPS


def _filled_at_once(onset: OnsetContext) -> str | None:
    if (gpu := _gpu_memory(onset)) is None or _was_under_way(onset) or (onset.has_stepped and onset.symptom.at is None):
        return None
    if gpu.wanted.size < gpu.unused + gpu.free.size:  # it may have fitted, had the free memory been in one piece
        return None
    return f"Its own tensors took {gpu.allocated.text} of {gpu.capacity.text}, and it asked for {gpu.wanted.text} more"


def _ran_out_evaluating(onset: OnsetContext) -> bool:
    was_evaluating = onset.any_error_says(Topic.IN_EVALUATION) or Fact.DIED_EVALUATING in onset.facts
    return was_evaluating and onset.error_says(Topic.GPU_MEMORY)


# fmt: off
CANDIDATES = (
    Candidate("gpu-shared", (CRASH,), _held_by_others,
              "Something else holds much of that GPU: another process, or another library in this one.",
              "Look at `nvidia-smi`. Free that GPU, or pick another with CUDA_VISIBLE_DEVICES."),
    Candidate("memory-leak", (MEMORY_LEAK, CRASH), _leak,
              "Something keeps piling up, such as a tensor with its graph, a list of outputs or a cache.",
              "Store loss.item() or tensor.detach().cpu(), not tensors, and bound any cache or buffer."),
    Candidate("memory-leak", (MEMORY_LEAK,), lambda onset: onset.measurements.is_reinforcement,
              "Something may be kept from step to step, though a buffer or a cache that is filling looks the same.",
              "See whether it levels off once those are full. If not, look for rollouts or tensors that are kept.",
              suspected=True),
    Candidate("huge-tensor", (CRASH,), _one_tensor,
              "One tensor is larger than the whole GPU.",
              "Print the shapes at the line that failed, and split that operation or shrink its input."),
    Candidate("gpu-fragmented", (CRASH,), _fragmented,
              "That memory is split into pieces that are too small.",
              "Set PYTORCH_ALLOC_CONF=expandable_segments:True (PYTORCH_CUDA_ALLOC_CONF in older PyTorch), or lower "
              "the batch size a little."),
    Candidate("gpu-memory", (CRASH,), _filled_at_once,
              "The job as set up does not fit on this GPU.",
              "Lower the batch size and accumulate gradients, or turn on gradient checkpointing.",
              "Lower the batch size or the sequence length, or turn on gradient checkpointing."),
    Candidate("evaluation-memory", (CRASH,),
              _ran_out_evaluating,
              "A traceback passes through the evaluation, which may have larger batches or keep its predictions.",
              "Lower the evaluation batch size, run it under no_grad(), and move predictions to the CPU as they come.",
              suspected=True),
    Candidate("gpu-memory-later", (CRASH,), lambda onset: onset.error_says(Topic.GPU_MEMORY) and _was_under_way(onset),
              "If earlier batches did fit, a larger batch may have come, or memory may grow from step to step.",
              "Log torch.cuda.memory_allocated() at each step. If it is level, cap the size of the inputs; if it "
              "grows, look for tensors that are kept.", suspected=True),
    Candidate("gpu-memory", (CRASH,), lambda onset: onset.error_says(Topic.GPU_MEMORY) and not _was_under_way(onset),
              "The job may be too large for the memory that it had on this GPU.",
              "Look at `nvidia-smi` before the start. If the GPU is free, halve the batch size.", suspected=True),
    Candidate("shared-memory", (CRASH,), lambda onset: onset.error_says(Topic.SHARED_MEMORY),
              "Shared memory ran out, which a data loader's workers use to hand over batches.",
              "Enlarge /dev/shm (Docker: --shm-size), or use fewer workers."),
    Candidate("host-memory", (CRASH,),
              lambda onset: onset.any_error_says(Topic.MEMORY_LIMIT) and not onset.error_says(Topic.GPU_MEMORY),
              "The log says that the host's memory ran out, which is not the GPU's.",
              "Ask for more RAM, hold less data in memory, or use fewer data loader workers."),
    Candidate("host-memory", (CRASH,),
              lambda onset: onset.error_says(Topic.HOST_MEMORY) and not onset.was_ended_on_purpose,
              "The job was killed from outside. The kernel does that when the host's memory runs out.",
              "Look for `Out of memory` in `dmesg -T` or the scheduler's record. If it is there, ask for more RAM or "
              "use fewer data loader workers.", suspected=True),
)
# fmt: on
