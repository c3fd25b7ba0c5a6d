"""A folder holds some runs twice, and some in parts. This makes each one run, before anything is judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import listed
from loss_doctor.model.log import TROUBLE
from loss_doctor.model.run import Run, Series
from loss_doctor.sources.base import Piece
from loss_doctor.sources.joining import with_side_log, with_twin
from loss_doctor.sources.layout import home_of, is_named, pattern_for

_LEAST_SHARED_READINGS = 3
# Consoles print three or four digits.
_RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT = 2e-3, 1e-4
_READINGS_IN_A_QUOTED_LOG = 10


class Placed(NamedTuple):
    run: Run
    places: Sequence[PurePath]  # of its logs


@dataclass
class _Group:
    run: Run
    places: list[PurePath]
    formats: set[str]  # one log of each can be its twin; two of one format are two runs, unless they are ranks
    kin: str = ""  # shared by the logs of one format that may be its ranks, or its checkpoints


def one_for_each_run(pieces: Sequence[tuple[Piece, Run]], is_folder: bool) -> list[Placed]:
    if len({piece.place for piece, _ in pieces}) < 2 and not is_folder:
        return [Placed(run, [piece.place]) for piece, run in pieces]
    documents = [Placed(run, [piece.place]) for piece, run in pieces if is_named(piece.place.name, "document")]
    logs = [(piece.place, run) for piece, run in pieces if not is_named(piece.place.name, "document")]
    # Beside a run whose loss has a name, a falling series may as well be a temperature.
    has_named_loss = any(run.loss and not run.guessed for _, run in logs)
    doubtful = [run for _, run in logs if run.guessed and has_named_loss]
    logs = [(place, replace(run, loss=None) if run.guessed and has_named_loss else run) for place, run in logs]
    logs = [(place, _as_rotated(run) if is_named(place.name, "rotated") else run) for place, run in logs]
    groups = _without_twins([(place, run) for place, run in logs if run.loss])
    runs = _with_side_logs(groups, [(place, run) for place, run in logs if not run.loss])
    runs.sort(key=lambda one: one.run.name)
    quoted = [one for one in documents if len(one.run.loss or ()) >= _READINGS_IN_A_QUOTED_LOG]
    if passed_over := [run.name for run in (*doubtful, *(one.run for one in quoted))]:
        notice = f"These may hold a loss too, and are judged when scanned alone: {listed(passed_over)}."
        runs = [one for one in runs if one.run.loss or one.run.name not in passed_over or _shows_trouble(one.run)]
        first = next((place for place, one in enumerate(runs) if one.run.loss), None)
        if first is None:
            return [*runs, *quoted]
        run, places = runs[first]
        runs[first] = Placed(replace(run, notices=(*run.notices, notice)), places)
    return runs


def _as_rotated(run: Run) -> Run:
    notice = "This looks like part of a rotated log. To judge the whole, pipe the parts, oldest first, to `scan -`."
    return replace(run, notices=(*run.notices, notice))


def _shows_trouble(run: Run) -> bool:
    return bool(run.events_of(*TROUBLE))


def _without_twins(logs: Sequence[tuple[PurePath, Run]]) -> list[_Group]:
    """Of logs that hold the same losses within one run's folder, the fullest leads."""
    groups: list[_Group] = []
    in_folder: dict[PurePath, list[_Group]] = {}
    at_or_below: dict[PurePath, list[_Group]] = {}
    by_job: dict[str, _Group] = {}
    for place, run in sorted(logs, key=lambda log: _fullness(log[1]), reverse=True):
        home, job = home_of(place), _job_of(place)
        near = [*at_or_below.get(home, ()), *(group for above in home.parents for group in in_folder.get(above, ()))]
        kind, kin = _format_of(place, run), _kin_of(place, run)
        # This sifts each pair of runs in a folder, so it must cost next to nothing.
        near = [group for group in near if kind not in group.formats or (kin and kin == group.kin)]
        twin = by_job.get(job) or next((group for group in near if _is_twin(group, kind, run)), None)
        if twin and place not in twin.places:
            twin.run = with_twin(twin.run, run, is_rank=is_named(place.as_posix(), "rank"))
            twin.places.append(place)
            twin.formats.add(kind)
            continue
        groups.append(_Group(run, [place], {kind}, kin))
        by_job |= {job: groups[-1]} if job else {}
        in_folder.setdefault(home, []).append(groups[-1])
        for folder in (home, *home.parents):
            at_or_below.setdefault(folder, []).append(groups[-1])
    return groups


def _fullness(run: Run) -> tuple[bool, int, int, bool]:
    assert run.loss is not None
    return (
        bool(run.loss.value.any()),
        len(run.loss),
        len({series.role for series in run.others}),
        run.loss.step is not None,
    )


def _job_of(place: PurePath) -> str:
    """Shared by the files that one job surely wrote: its ranks, or its two streams. Empty for other files."""
    without_rank = pattern_for("rank").sub("*", place.as_posix())
    if place.suffix in (".out", ".err"):
        return str(PurePath(without_rank).with_suffix(""))
    return without_rank if without_rank != place.as_posix() else ""


def _format_of(place: PurePath, run: Run) -> str:
    """What no run has two of. wandb's copy of the console is another thing than the console's own log."""
    return "wandb console" if place.parent.name == "files" and run.last_words else run.format


def _kin_of(place: PurePath, run: Run) -> str:
    if run.format == "trainer-state":
        return home_of(place).as_posix()
    without_device = pattern_for("device").sub("*", place.as_posix())
    return without_device if without_device != place.as_posix() else ""


def _is_twin(group: _Group, kind: str, run: Run) -> bool:
    assert run.loss is not None and group.run.loss is not None
    # A worker that computes no loss prints 0.
    return (kind in group.formats and not run.loss.value.any()) or _agree(run.loss, group.run.loss)


def _agree(a: Series, b: Series) -> bool:
    pairings = [(np.arange(min(len(a), len(b))),) * 2]
    if a.step is not None and b.step is not None and a.unit == b.unit and len(a) != len(b):
        pairings.append(np.intersect1d(a.axis, b.axis, return_indices=True)[1:])
    with np.errstate(all="ignore"):
        return any(
            len(ours) >= min(_LEAST_SHARED_READINGS, max(len(a), len(b)))
            and np.allclose(a.value[ours], b.value[theirs], _RELATIVE_AGREEMENT, _ABSOLUTE_AGREEMENT, equal_nan=True)
            for ours, theirs in pairings
        )


def _with_side_logs(groups: list[_Group], side_logs: Sequence[tuple[PurePath, Run]]) -> list[Placed]:
    """Logs with no loss: a run that died early, or another stream of a run that has its own log."""
    by_stem = {place.with_suffix(""): group for group in groups for place in group.places if place.name}
    by_stem |= {PurePath(_job_of(place)): group for group in groups for place in group.places if _job_of(place)}
    alone: list[_Group] = []
    for place, side in sorted(side_logs, key=lambda log: not _shows_trouble(log[1])):
        same_job = by_stem.get(place.with_suffix("")) or by_stem.get(PurePath(_job_of(place) or place))
        owners = [same_job] if same_job else [group for group in groups if _may_own(group, place, side)]
        if len(owners) == 1 and side.last_words and (same_job or not side.has_stepped or _shows_trouble(side)):
            owners[0].run = with_side_log(owners[0].run, side)
        elif _shows_trouble(side) or side.has_stepped or not (owners or (groups and is_named(place.name, "other-job"))):
            alone.append(_Group(side, [place], {side.format}))
            by_stem[place.with_suffix("")] = by_stem[PurePath(_job_of(place) or place)] = alone[-1]
    return [Placed(group.run, group.places) for group in (*groups, *alone)]


def _may_own(group: _Group, place: PurePath, side: Run) -> bool:
    run, owner = group.run, group.places[0]
    home, owner_home = home_of(place), home_of(owner)
    # A tracker's store keeps its runs some folders down.
    if home != owner_home and not (run.format.startswith("mlflow") and home in owner_home.parents):
        return False
    ours, theirs = (pattern_for("job-number").findall(one.name) for one in (place, owner))
    if not side.last_words or (ours and theirs and run.format != "tensorboard" and ours != theirs):
        return False
    if place.parent.name == "files":  # wandb's copy of the console
        return place.parent.parent in (one.parent for one in group.places) or "wandb" not in group.formats
    has_no_console = run.last_words is None or run.format == "jsonl"
    return has_no_console or is_named(place.name, "error-stream") or is_named(place.name, "device")
