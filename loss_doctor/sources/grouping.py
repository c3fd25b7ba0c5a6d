"""A folder holds some runs twice, and some in parts. This makes each one run, before anything is judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from loss_doctor.display.wording import listed
from loss_doctor.model.log import TROUBLE, Fact
from loss_doctor.model.run import Run, Series
from loss_doctor.sources.base import Piece
from loss_doctor.sources.joining import with_side_log, with_twin
from loss_doctor.sources.layout import home_of, is_named, pattern_for
from loss_doctor.sources.likeness import are_copies, follows_closely
from loss_doctor.sources.ties import Ties
from loss_doctor.stats.agreement import levels_agree

# A logger's record has the true steps, and leads unless the console has many times as many readings.
_WORTH_OF_A_RECORD = 2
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
    losses: list[Series] = field(default_factory=list)  # as each of its logs has it


def one_for_each_run(pieces: Sequence[tuple[Piece, Run]], folder_name: str | None) -> list[Placed]:
    """`folder_name` is that of the folder which holds the pieces, if they were found in one."""
    if len({piece.place for piece, _ in pieces}) < 2 and folder_name is None:
        return [Placed(run, [piece.place]) for piece, run in pieces]
    documents = [Placed(run, [piece.place]) for piece, run in pieces if is_named(piece.place.name, "document")]
    logs = [(piece.place, run) for piece, run in pieces if not is_named(piece.place.name, "document")]
    # Beside a run whose loss has a name, a falling series may as well be a temperature.
    has_named_loss = any(run.loss and not run.guessed for _, run in logs)
    doubtful = [run for _, run in logs if run.guessed and has_named_loss]
    logs = [(place, _without_its_loss(run) if run.guessed and has_named_loss else run) for place, run in logs]
    logs = [(place, _as_rotated(run) if is_named(place.name, "rotated") else run) for place, run in logs]
    ties = Ties([(place, run.format) for place, run in logs], folder_name or "")
    groups = _without_twins([(place, run) for place, run in logs if run.loss], ties)
    runs = _with_side_logs(groups, [(place, run) for place, run in logs if not run.loss], ties)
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


def _without_its_loss(run: Run) -> Run:
    return replace(run, loss=None, stages=(), restarts=run.restarts[:0], surviving=None)


def _as_rotated(run: Run) -> Run:
    notice = "This looks like part of a rotated log. To judge the whole, pipe the parts, oldest first, to `scan -`."
    return replace(run, notices=(*run.notices, notice))


def _shows_trouble(run: Run) -> bool:
    return bool(run.events_of(*TROUBLE))


def _without_twins(logs: Sequence[tuple[PurePath, Run]], ties: Ties) -> list[_Group]:
    """Of logs that are one run, the fullest and most exact leads."""
    groups: list[_Group] = []
    in_folder: dict[PurePath, list[_Group]] = {}
    at_or_below: dict[PurePath, list[_Group]] = {}
    tied: dict[str, _Group] = {}
    for place, run in sorted(logs, key=lambda log: _fullness(log[1]), reverse=True):
        assert run.loss is not None
        home, job, run_folder = home_of(place), ties.job_of(place), ties.run_folder_of(place)
        kind, kin = _format_of(place, run), _kin_of(place, run)
        nearby = [*at_or_below.get(home, ()), *(one for above in home.parents for one in in_folder.get(above, ()))]
        # This sifts each pair of runs in a folder, so it must cost next to nothing.
        near = [group for group in nearby if kind not in group.formats or (kin and kin == group.kin)]
        twin = _tied_twin(tied.get(job), tied.get(run_folder), kind, run.loss)
        twin = twin or next((group for group in near if _is_twin(group, kind, run, is_only_one=len(nearby) == 1)), None)
        if twin and place not in twin.places:
            twin.run = with_twin(twin.run, run, is_rank=is_named(place.as_posix(), "rank"))
            twin.places.append(place)
            twin.formats.add(kind)
            twin.losses.append(run.loss)
        else:
            groups.append(twin := _Group(run, [place], {kind}, kin, [run.loss]))
            in_folder.setdefault(home, []).append(twin)
            for folder in (home, *home.parents):
                at_or_below.setdefault(folder, []).append(twin)
        for tie in filter(None, (job, run_folder)):
            tied.setdefault(tie, twin)
    return groups


def _fullness(run: Run) -> tuple[bool, float, int, bool]:
    assert run.loss is not None
    has_exact_steps = not run.printed and run.loss.step is not None
    return (
        bool(run.loss.value.any()),
        len(run.loss) * (_WORTH_OF_A_RECORD if has_exact_steps else 1),
        len({series.role for series in run.others}),
        run.loss.step is not None,
    )


def _tied_twin(same_job: _Group | None, same_folder: _Group | None, kind: str, loss: Series) -> _Group | None:
    """Two loggers of one run may log different means. Two ranks must agree, but for one that computes no loss."""
    if same_job and (
        kind not in same_job.formats or not loss.value.any() or levels_agree(same_job.losses[0].value, loss.value)
    ):
        return same_job
    return same_folder if same_folder and kind not in same_folder.formats else None


def _format_of(place: PurePath, run: Run) -> str:
    """What no run has two of. wandb's copy of the console is another thing than the console's own log."""
    return "wandb console" if place.parent.name == "files" and run.last_words else run.format


def _kin_of(place: PurePath, run: Run) -> str:
    if run.format == "trainer-state":
        return home_of(place).as_posix()
    without_device = pattern_for("device").sub("*", place.as_posix())
    return without_device if without_device != place.as_posix() else ""


def _is_twin(group: _Group, kind: str, run: Run, is_only_one: bool) -> bool:
    loss = run.loss
    assert loss is not None
    if kind in group.formats and not loss.value.any():  # a worker that computes no loss prints 0
        return True
    if any(are_copies(loss, other) for other in group.losses):
        return True
    return is_only_one and run.printed != group.run.printed and follows_closely(loss, group.losses[0])


def _with_side_logs(groups: list[_Group], side_logs: Sequence[tuple[PurePath, Run]], ties: Ties) -> list[Placed]:
    """Logs with no loss: a run that died early, or another stream of a run that has its own log."""

    def ties_of(place: PurePath) -> list[str]:
        stem = place.with_suffix("").as_posix() if place.name else ""
        return [tie for tie in (stem, ties.job_of(place), ties.run_folder_of(place)) if tie]

    tied = {tie: group for group in groups for place in group.places for tie in ties_of(place)}
    alone: list[_Group] = []
    # Of those that are one run, the first leads: a tracker's record with a curve, and else one that shows trouble.
    for place, side in sorted(
        side_logs, key=lambda log: (log[1].leading is None, not _shows_trouble(log[1]), log[1].printed)
    ):
        same_job = next((tied[tie] for tie in ties_of(place) if tie in tied and place not in tied[tie].places), None)
        owners = [same_job] if same_job else [group for group in groups if _may_own(group, place, side)]
        is_a_stream = side.last_words is not None and (same_job or not side.has_stepped or _shows_trouble(side))
        if len(owners) == 1 and (is_a_stream or (same_job and ties.run_folder_of(place))):
            owners[0].run = with_side_log(owners[0].run, side)
        elif _is_worth_a_word(side) or not (owners or (groups and is_named(place.name, "other-job"))):
            alone.append(_Group(side, [place], {side.format}))
            tied |= dict.fromkeys(ties_of(place), alone[-1])
    return [Placed(group.run, group.places) for group in (*groups, *alone)]


def _is_worth_a_word(side: Run) -> bool:
    return _shows_trouble(side) or side.has_stepped or Fact.MARKED_FAILED in side.facts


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
