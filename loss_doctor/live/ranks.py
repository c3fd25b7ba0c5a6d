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
_INNERMOST, _OWN_FRAMES, _MOST_PLACES = 2, 3, 4


def whereabouts(stacks: Mapping[Process, Stack]) -> list[str]:
    """One sentence for each place, that of the rank which differs first."""
    at: dict[Stack, list[str]] = {}
    for name, stack in _workers(stacks).items():
        at.setdefault(stack, []).append(name)
    if not at:
        return []

    def is_usual(stack: Stack) -> tuple[int, bool]:
        return len(at[stack]), any(_COLLECTIVE.search(frame.file) for frame in stack)

    places = sorted(at, key=is_usual)
    if len(places) == 1:
        names = at[places[0]]
        return [f"{'The job' if len(names) == 1 else f'Each of {len(names)} workers'} was in {_shown(places[0])}"]
    stands_out = is_usual(places[0]) < is_usual(places[1])
    sentences = [_sentence(at[stack], stack, stands_out and stack is places[0]) for stack in places]
    return sentences if len(sentences) <= _MOST_PLACES else [*sentences[: _MOST_PLACES - 1], sentences[-1]]


def _sentence(names: list[str], stack: Stack, stands_out: bool) -> str:
    is_one, (kind, _) = len(names) == 1, names[0].split()
    kinds = {"rank": "Ranks", "process": "Processes"}[kind]
    who = names[0].capitalize() if is_one else f"{kinds} {listed(name.removeprefix(f'{kind} ') for name in names)}"
    differs = f" {'differs' if is_one else 'differ'} from the others, and" * stands_out
    return f"{who}{differs} {'was' if is_one else 'were'} in {_shown(stack)}"


def _workers(stacks: Mapping[Process, Stack]) -> dict[str, Stack]:
    """The processes that train, by the names that their user knows."""
    parents = {process.parent for process in stacks}
    workers = {
        process: stack
        for process, stack in stacks.items()
        if not any(_HELPER.search(frame.file) for frame in stack)
        and not (process.pid in parents and any(_LAUNCHER.search(frame.file) for frame in stack[:_OWN_FRAMES]))
    }
    ranks = {process: _rank_of(process) for process in workers}
    named: dict[str, Stack] = {}
    for process, stack in workers.items():
        children = {rank for child, rank in ranks.items() if child.parent == process.pid}
        # Lightning's first process starts the others, and is given no rank itself.
        rank = "0" if ranks[process] is None and "1" in children and "0" not in ranks.values() else ranks[process]
        name = f"rank {rank}"
        named[name if rank is not None and name not in named else f"process {process.pid}"] = stack
    ranked = {name: stack for name, stack in named.items() if name.startswith("rank")}
    return dict(sorted(ranked.items(), key=lambda item: int(item[0].split()[1]))) if len(ranked) > 1 else named


def _rank_of(process: Process) -> str | None:
    environment = process.environment()
    return next((environment[name] for name in _RANK_VARIABLES if environment.get(name, "").isdecimal()), None)


def _shown(stack: Stack) -> str:
    """The innermost frames, and the nearest in the user's own code."""
    own = [frame for frame in stack[_INNERMOST:] if not _LIBRARY.search(frame.file)]
    return ", from ".join(map(_place, (*stack[:_INNERMOST], *own[:_OWN_FRAMES])))


def _place(frame: Frame) -> str:
    return f"{frame.function} ({PurePath(frame.file).name}:{frame.line})"
