"""Logs that show trouble and no loss: a run that died early, or the error stream of a run that has its own log."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loss_doctor.folders.layout import home_of
from loss_doctor.folders.twins import RANK
from loss_doctor.model.log import EventKind
from loss_doctor.model.results import Diagnosis, with_notice

_ERROR_STREAM = re.compile(r"(?i)stderr|(?:^|[._-])err(?:ors?)?\b|\.e\d+$|^output\.log$")
# These load a model and take no step by design.
_OTHER_JOB = re.compile(r"(?i)eval|test|infer|predict|generat|prep|convert|export|merge|serv|setup|install")
_JOB_NUMBER = re.compile(r"\d{3,}")
_NEAR_THE_END = 60  # lines
# These hold only if no step was taken, which a separate stream cannot know.
_CAUSES_AT_THE_START = ("gpu-memory", "peer-to-peer")


def with_side_logs(runs: Sequence[Diagnosis], side_logs: Sequence[Diagnosis], root: Path) -> list[Diagnosis]:
    joined = list(runs)
    by_stem = {_file(run).with_suffix(""): place for place, run in enumerate(runs)}
    by_home: dict[Path, list[int]] = {}
    for place, run in enumerate(runs):
        by_home.setdefault(home_of(_file(run), root), []).append(place)
    for side in side_logs:
        file = _file(side)
        same_stem = by_stem.get(file.with_suffix(""))
        beside = by_home.get(home_of(file, root), [])
        owners = [place for place in beside if _may_own(runs[place], side)] if same_stem is None else [same_stem]
        if any(finding.rule == "never-started" for finding in side.findings):
            joined += [] if owners or (runs and _OTHER_JOB.search(file.name)) else [side]
        elif len(owners) == 1:
            joined[owners[0]] = _with_crash(joined[owners[0]], side)
        else:
            by_stem[file.with_suffix("")] = len(joined)
            joined.append(side)
    return joined


def _file(diagnosis: Diagnosis) -> Path:
    return Path(diagnosis._run.origin.file)


def _may_own(run: Diagnosis, side: Diagnosis) -> bool:
    file = _file(side)
    ours, theirs = (_JOB_NUMBER.findall(path.name) for path in (file, _file(run)))
    if side.format != "text" or (ours and theirs and run.format != "tensorboard" and ours != theirs):
        return False
    if file.parent.name == "files":  # wandb's copy of the console
        return _file(run).parent == file.parent.parent or run.format != "wandb"
    has_no_console = run._run.last_words is None or run.format == "jsonl"
    return bool(has_no_console or _ERROR_STREAM.search(file.name) or RANK.search(file.name))


def _with_crash(run: Diagnosis, side: Diagnosis) -> Diagnosis:
    """A separate stream does not show whether training went on, so only an error at its very end counts."""
    crash = next((one for one in side.findings if one.rule == "crash" and one.severity == "error"), None)
    if crash is None or run._run.finished or any(one.rule == "crash" for one in run.findings):
        return run
    last_trouble = max(event.line or 0 for event in side._run.events if event.kind is not EventKind.SETUP)
    if side._run.last_words and (side._run.last_words.line or 0) - last_trouble > _NEAR_THE_END:
        return with_notice(run, f"{side.name} holds an error on line {crash.line}, and goes on.")
    causes = tuple(cause for cause in crash.causes if cause.name not in _CAUSES_AT_THE_START)
    crash = replace(crash, message=crash.message.replace(" before its first step", ""), causes=causes, caused_by=None)
    return replace(run, findings=(*run.findings, crash))
