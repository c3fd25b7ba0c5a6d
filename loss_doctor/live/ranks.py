"""Says where a hung job waits, and which of its ranks is not with the others."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePath

from loss_doctor.display.wording import listed
from loss_doctor.live.processes import Process
from loss_doctor.live.stacks import Frame, Stack

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
# Data loaders' workers, compilers and the like wait all the time.
_HELPER = re.compile(r"data/_utils/worker\.py|resource_tracker\.py|compile_worker|concurrent/futures/process")
_LAUNCHER = re.compile(r"distributed/(?:elastic|launcher)/|/(?:subprocess|popen_fork|launch|runner|spawn)\.py")
_COLLECTIVE = re.compile(r"distributed_c10d|deepspeed/comm|horovod|mpi4py|multihost_utils")
_LIBRARY = re.compile(r"(?:site|dist)-packages|/lib/python3|^<frozen")
# A report shows so many innermost frames, so many more in the user's own code, and so many different stacks.
_INNERMOST, _OWN_FRAMES, _MOST_STACKS = 2, 3, 4
_LAUNCHER_FRAMES = 3  # a launcher that waits for its workers shows that within so many innermost frames


def describe_stacks(stacks: Mapping[Process, Stack]) -> list[str]:
    """Returns a sentence for each different stack, with that of the rank which differs from the others first."""
    workers_in: dict[Stack, list[str]] = {}
    for name, stack in _workers(stacks).items():
        workers_in.setdefault(stack, []).append(name)
    if not workers_in:
        return []

    def usualness(stack: Stack) -> tuple[int, bool]:
        """Between stacks of equally many workers, one in a collective is only waiting for the other."""
        return len(workers_in[stack]), any(_COLLECTIVE.search(frame.file) for frame in stack)

    ordered = sorted(workers_in, key=usualness)
    oddest = ordered[0]
    if len(ordered) == 1:
        count = len(workers_in[oddest])
        who = "The job" if count == 1 else f"Each of {count} workers"
        return [f"{who} was in {_shown(oddest)}"]
    stands_out = usualness(oddest) < usualness(ordered[1])
    sentences = [_sentence(workers_in[stack], stack, stands_out and stack is oddest) for stack in ordered]
    return sentences if len(sentences) <= _MOST_STACKS else [*sentences[: _MOST_STACKS - 1], sentences[-1]]


def _sentence(names: list[str], stack: Stack, stands_out: bool) -> str:
    if len(names) == 1:
        who = names[0].capitalize()
        differs, was = "differs", "was"
    else:
        kind = names[0].split()[0]
        plural = {"rank": "Ranks", "process": "Processes"}[kind]
        who = f"{plural} {listed(name.removeprefix(f'{kind} ') for name in names)}"
        differs, was = "differ", "were"
    if stands_out:
        return f"{who} {differs} from the others, and {was} in {_shown(stack)}"
    return f"{who} {was} in {_shown(stack)}"


def _workers(stacks: Mapping[Process, Stack]) -> dict[str, Stack]:
    """Returns the stacks of the processes that train, by names such as "rank 2" or "process 4711"."""
    parents = {process.parent for process in stacks}
    workers = {
        process: stack
        for process, stack in stacks.items()
        if not any(_HELPER.search(frame.file) for frame in stack)
        and not (process.pid in parents and any(_LAUNCHER.search(frame.file) for frame in stack[:_LAUNCHER_FRAMES]))
    }
    ranks = {process: _rank_of(process) for process in workers}
    named: dict[str, Stack] = {}
    for process, stack in workers.items():
        children = {rank for child, rank in ranks.items() if child.parent == process.pid}
        rank = ranks[process]
        if rank is None and "1" in children and "0" not in ranks.values():
            rank = "0"  # Lightning's first process starts the others, and is given no rank itself
        if rank is None or f"rank {rank}" in named:
            named[f"process {process.pid}"] = stack
        else:
            named[f"rank {rank}"] = stack
    ranked = {name: stack for name, stack in named.items() if name.startswith("rank")}
    return dict(sorted(ranked.items(), key=lambda item: int(item[0].split()[1]))) if len(ranked) > 1 else named


def _rank_of(process: Process) -> str | None:
    environment = process.environment()
    return next((environment[name] for name in _RANK_VARIABLES if environment.get(name, "").isdecimal()), None)


def _shown(stack: Stack) -> str:
    """Returns a stack as text: its innermost frames, and the nearest in the user's own code."""
    own = [frame for frame in stack[_INNERMOST:] if not _LIBRARY.search(frame.file)]
    return ", from ".join(map(_shown_frame, (*stack[:_INNERMOST], *own[:_OWN_FRAMES])))


def _shown_frame(frame: Frame) -> str:
    return f"{frame.function} ({PurePath(frame.file).name}:{frame.line})"
