"""Groups the logs in a folder into runs, before anything is judged.

A run may be there twice: a duplicate is its loss as another logger or rank wrote it. It may also be there in parts: a
side log, such as its error stream, has no loss.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from loss_doctor.display.wording import listed
from loss_doctor.model.log import TROUBLE, Fact
from loss_doctor.model.run import Run
from loss_doctor.model.series import Series
from loss_doctor.sources.base import Piece
from loss_doctor.sources.joining import with_duplicate, with_side_log
from loss_doctor.sources.layout import home_of, is_named, pattern_for
from loss_doctor.sources.name_keys import NameKeys
from loss_doctor.sources.similarity import are_copies, follows_closely
from loss_doctor.stats.agreement import levels_agree

# A logger's record has the true steps, and leads unless the console has many times as many readings.
_EXACT_STEPS_WEIGHT = 2
_READINGS_IN_A_QUOTED_LOG = 10  # a document with fewer only mentions a loss, and is not worth a notice


class LocatedRun(NamedTuple):
    run: Run
    paths: Sequence[PurePath]  # of its logs


@dataclass
class _Group:
    """The logs that have been found to be one run, and that run as joined so far."""

    run: Run
    paths: list[PurePath]
    formats: set[str]  # one log of each can be a duplicate; two of one format are two runs, unless they are ranks
    rank_key: str = ""  # shared by the logs of one format that may be its ranks, or its checkpoints
    losses: list[Series] = field(default_factory=list)  # as each of its logs has it


def group_into_runs(pieces: Sequence[tuple[Piece, Run]], folder_name: str | None) -> list[LocatedRun]:
    """Joins the pieces that are one run. `folder_name` is None unless they were found in a folder."""
    if len({piece.path for piece, _ in pieces}) < 2 and folder_name is None:
        return [LocatedRun(run, [piece.path]) for piece, run in pieces]
    documents = [LocatedRun(run, [piece.path]) for piece, run in pieces if is_named(piece.path.name, "document")]
    logs = [(piece.path, run) for piece, run in pieces if not is_named(piece.path.name, "document")]
    guesses = []
    if any(run.loss and not run.guessed for _, run in logs):
        # Beside a run whose loss has a name, a falling series may as well be a temperature.
        guesses = [run for _, run in logs if run.guessed]
        logs = [(path, _without_its_loss(run) if run.guessed else run) for path, run in logs]
    logs = [(path, _as_rotated(run) if is_named(path.name, "rotated") else run) for path, run in logs]
    keys = NameKeys([(path, run.format) for path, run in logs], folder_name or "")
    groups = _join_duplicates([(path, run) for path, run in logs if run.loss], keys)
    runs = _join_side_logs(groups, [(path, run) for path, run in logs if not run.loss], keys)
    runs.sort(key=lambda located: located.run.name)
    return _mention_passed_over(runs, guesses, documents)


def _mention_passed_over(runs: list[LocatedRun], guesses: list[Run], documents: list[LocatedRun]) -> list[LocatedRun]:
    """Adds a notice of the guessed losses and the documents that quote a log, neither of which is judged.

    If no run has a loss, those documents are returned as runs instead.
    """
    quoting = [document for document in documents if len(document.run.loss or ()) >= _READINGS_IN_A_QUOTED_LOG]
    passed_over = [run.name for run in guesses] + [document.run.name for document in quoting]
    if not passed_over:
        return runs
    runs = [
        LocatedRun(run, paths) for run, paths in runs if run.loss or run.name not in passed_over or _shows_trouble(run)
    ]
    notice = f"These may hold a loss too, and are judged when scanned alone: {listed(passed_over)}."
    for index, (run, paths) in enumerate(runs):
        if run.loss:
            runs[index] = LocatedRun(replace(run, notices=(*run.notices, notice)), paths)
            return runs
    return [*runs, *quoting]


def _without_its_loss(run: Run) -> Run:
    return replace(run, loss=None, stages=(), restarts=run.restarts[:0], surviving=None)


def _as_rotated(run: Run) -> Run:
    notice = "This looks like part of a rotated log. To judge the whole, pipe the parts, oldest first, to `scan -`."
    return replace(run, notices=(*run.notices, notice))


def _shows_trouble(run: Run) -> bool:
    return bool(run.events_of(*TROUBLE))


def _join_duplicates(logs: Sequence[tuple[PurePath, Run]], keys: NameKeys) -> list[_Group]:
    """Groups the logs that have a loss by run. The fullest and most exact log of each group leads it."""
    groups: list[_Group] = []
    in_folder: dict[PurePath, list[_Group]] = {}
    at_or_below: dict[PurePath, list[_Group]] = {}
    by_key: dict[str, _Group] = {}
    for path, run in sorted(logs, key=lambda log: _fullness(log[1]), reverse=True):
        assert run.loss is not None
        home = home_of(path)
        job_key, folder_key = keys.job_key(path), keys.run_folder_key(path)
        log_format = _format_of(path, run)
        rank_key = _rank_key(path, run)
        group = _duplicate_by_name(by_key.get(job_key), by_key.get(folder_key), log_format, run.loss)
        if group is None:
            nearby = [*at_or_below.get(home, ()), *(other for up in home.parents for other in in_folder.get(up, ()))]
            group = _duplicate_by_values(nearby, log_format, rank_key, run)
        if group and path not in group.paths:
            group.run = with_duplicate(group.run, run, is_rank=is_named(path.as_posix(), "rank"))
            group.paths.append(path)
            group.formats.add(log_format)
            group.losses.append(run.loss)
        else:
            group = _Group(run, [path], {log_format}, rank_key, [run.loss])
            groups.append(group)
            in_folder.setdefault(home, []).append(group)
            for folder in (home, *home.parents):
                at_or_below.setdefault(folder, []).append(group)
        for key in filter(None, (job_key, folder_key)):
            by_key.setdefault(key, group)
    return groups


def _fullness(run: Run) -> tuple[bool, float, int, bool]:
    """A sort key: a loss that is not all zeros, then more readings, more kinds of series, and having steps."""
    assert run.loss is not None
    has_exact_steps = not run.printed and run.loss.step is not None
    return (
        bool(run.loss.value.any()),
        len(run.loss) * (_EXACT_STEPS_WEIGHT if has_exact_steps else 1),
        len({series.role for series in run.others}),
        run.loss.step is not None,
    )


def _duplicate_by_name(
    same_job: _Group | None, same_folder: _Group | None, log_format: str, loss: Series
) -> _Group | None:
    """Returns the group of a log's job or of its run folder, or None if the log can duplicate neither.

    Two loggers of one run may log different means. Two ranks must agree, unless one computes no loss.
    """
    if same_job and (
        log_format not in same_job.formats or not loss.value.any() or levels_agree(same_job.losses[0].value, loss.value)
    ):
        return same_job
    return same_folder if same_folder and log_format not in same_folder.formats else None


def _duplicate_by_values(nearby: Sequence[_Group], log_format: str, rank_key: str, run: Run) -> _Group | None:
    """Returns the first nearby group whose loss the run repeats, or None."""
    # This sifts each pair of runs in a folder, so it must cost next to nothing.
    possible = [
        group for group in nearby if log_format not in group.formats or (rank_key and rank_key == group.rank_key)
    ]
    return next((group for group in possible if _is_duplicate(group, log_format, run, len(nearby) == 1)), None)


def _format_of(path: PurePath, run: Run) -> str:
    """Returns the log's format, of which no run has two. wandb's copy of the console counts as one of its own."""
    return "wandb console" if path.parent.name == "files" and run.last_words else run.format


def _rank_key(path: PurePath, run: Run) -> str:
    """Returns a key shared by the logs that may be one run's ranks or checkpoints, or "" for any other log."""
    if run.format == "trainer-state":
        return home_of(path).as_posix()
    without_device = pattern_for("device").sub("*", path.as_posix())
    return without_device if without_device != path.as_posix() else ""


def _is_duplicate(group: _Group, log_format: str, run: Run, is_only_group_nearby: bool) -> bool:
    loss = run.loss
    assert loss is not None
    if log_format in group.formats and not loss.value.any():  # a worker that computes no loss prints 0
        return True
    if any(are_copies(loss, other) for other in group.losses):
        return True
    return is_only_group_nearby and run.printed != group.run.printed and follows_closely(loss, group.losses[0])


def _join_side_logs(
    groups: list[_Group], side_logs: Sequence[tuple[PurePath, Run]], keys: NameKeys
) -> list[LocatedRun]:
    """Returns all runs. A log with no loss is another stream of one of `groups`, or a run that died early."""

    def keys_of(path: PurePath) -> list[str]:
        stem = path.with_suffix("").as_posix() if path.name else ""
        return [key for key in (stem, keys.job_key(path), keys.run_folder_key(path)) if key]

    by_key = {key: group for group in groups for path in group.paths for key in keys_of(path)}
    alone: list[_Group] = []
    for path, side in sorted(side_logs, key=lambda log: _side_log_order(log[1])):
        same_job = next((by_key[key] for key in keys_of(path) if key in by_key and path not in by_key[key].paths), None)
        owners = [same_job] if same_job else [group for group in groups if _may_own(group, path, side)]
        is_a_stream = side.last_words is not None and (same_job or not side.has_stepped or _shows_trouble(side))
        if len(owners) == 1 and (is_a_stream or (same_job and keys.run_folder_key(path))):
            owners[0].run = with_side_log(owners[0].run, side)
        elif _is_worth_reporting(side) or not (owners or (groups and is_named(path.name, "other-job"))):
            alone.append(_Group(side, [path], {side.format}))
            by_key |= dict.fromkeys(keys_of(path), alone[-1])
    return [LocatedRun(group.run, group.paths) for group in (*groups, *alone)]


def _side_log_order(side: Run) -> tuple[bool, bool, bool]:
    """A sort key. The first of a run's side logs leads it: a tracker's record with a curve, else one with trouble."""
    return side.leading is None, not _shows_trouble(side), side.printed


def _is_worth_reporting(side: Run) -> bool:
    return _shows_trouble(side) or side.has_stepped or Fact.MARKED_FAILED in side.facts


def _may_own(group: _Group, path: PurePath, side: Run) -> bool:
    """Whether the side log at `path` may be a console stream of the group's run, going by where both lie."""
    run, run_path = group.run, group.paths[0]
    home, run_home = home_of(path), home_of(run_path)
    # A tracker's store keeps its runs some folders down.
    if home != run_home and not (run.format.startswith("mlflow") and home in run_home.parents):
        return False
    side_numbers, run_numbers = (pattern_for("job-number").findall(file.name) for file in (path, run_path))
    is_of_another_job = side_numbers and run_numbers and run.format != "tensorboard" and side_numbers != run_numbers
    if not side.last_words or is_of_another_job:
        return False
    if path.parent.name == "files":  # wandb's copy of the console
        return path.parent.parent in (file.parent for file in group.paths) or "wandb" not in group.formats
    has_no_console = run.last_words is None or run.format == "jsonl"
    return has_no_console or is_named(path.name, "error-stream") or is_named(path.name, "device")
