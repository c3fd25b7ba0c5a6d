"""A folder holds some runs twice, and some in parts. This reports each once, and whole."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.model import Event, EventKind, Run
from loss_doctor.results import VERDICTS, Diagnosis

# Folders that loggers make inside a run's own.
_LOGGER_FOLDER = re.compile(
    r"(?i)(?:tb|tb_?logs?|tensorboard\w*|logs?|runs|events|wandb|files|mlruns|lightning_logs|csv|vis_data|metrics|checkpoints?"
    r"|checkpoint-\d+|version_\d+|(?:offline-)?run-\d{8}_\d{6}-\w+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*|\d{8}[-_]\d{4,6}|[0-9a-f]{32})"
)
_RANK = re.compile(r"(?i)(rank|worker|node|gpu|workerlog)[-_.]?\d+")
_ERROR_STREAM = re.compile(r"(?i)stderr|(?:^|[._-])err(?:ors?)?\b|\.e\d+$|^output\.log$")
_CHECKPOINT = re.compile(
    r"(?i)(?:checkpoint|ckpt|global_step|iter|step|model)[-_=]?0*(\d{1,12})(?:\.(?:pt|pth|ckpt|gguf|safetensors))?$"
)
# These load a model and take no step by design.
_OTHER_JOB = re.compile(r"(?i)eval|test|infer|predict|generat|prep|convert|export|merge|serv|setup|install")
_LEAST_SHARED_READINGS = 3
_AGREEMENT = 2e-3  # consoles print three or four digits
_NEAR_THE_END = 60  # lines


def home_of(run: Run, root: Path) -> Path:
    """The run's own folder: the one that holds its loggers' folders."""
    folder = Path(run.origin.file).parent
    while folder != root and folder.is_relative_to(root) and _LOGGER_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return folder


def saved_checkpoints(file: Path) -> tuple[Event, ...]:
    """Checkpoints that lie beside a log. They belong to no row of it."""
    folder = file.parent
    for _ in range(3):
        try:
            entries = [
                entry for place in (folder, folder / "checkpoints") if place.is_dir() for entry in place.iterdir()
            ]
        except OSError:
            break
        found = [(entry, _CHECKPOINT.search(entry.name)) for entry in entries]
        # Checkpoints beside several logs could be any run's.
        alone = sum(entry.suffix == file.suffix for entry in entries) <= 1 or "tfevents" in file.name
        if any(match for _, match in found) and alone:
            return tuple(
                Event(EventKind.CHECKPOINT, str(entry), -1, step=float(match[1])) for entry, match in found if match
            )
        if not (_LOGGER_FOLDER.fullmatch(folder.name) and folder != folder.parent):
            break
        folder = folder.parent
    return ()


def once_each(diagnoses: Sequence[Diagnosis], root: Path) -> list[Diagnosis]:
    """Of the logs of one run, keeps the one that shows most, and gives it the crash from a separate error stream."""
    with_loss = sorted((one for one in diagnoses if one.loss), key=_informativeness, reverse=True)
    kept: list[Diagnosis] = []
    formats: list[set[str]] = []
    by_kind: dict[tuple[str, str], list[int]] = {}
    for one in with_loss:
        kind = (
            one.format,
            _RANK.sub("", one._run.origin.file) if _RANK.search(Path(one._run.origin.file).name) else "",
        )
        rivals = [
            n
            for (other, ranks), places in by_kind.items()
            if other != kind[0] or (ranks and ranks == kind[1])
            for n in places
        ]
        twin = next(
            (n for n in rivals if (kind[1] or one.format not in formats[n]) and _is_twin(kept[n]._run, one._run, root)),
            None,
        )
        if twin is None:
            by_kind.setdefault(kind, []).append(len(kept))
            kept.append(one)
            formats.append({one.format})
        else:
            formats[twin].add(one.format)
            kept[twin] = replace(kept[twin], notices=(*kept[twin].notices, f"The same run is also in {one.name}."))
    for one in (one for one in diagnoses if not one.loss and one.verdict != "healthy"):
        if with_loss and _OTHER_JOB.search(Path(one._run.origin.file).name) and _never_started(one):
            continue
        owner = _owner(one, kept, root)
        if owner is None:
            kept.append(one)
        else:
            kept[owner] = _with_crash(kept[owner], one)
    return sorted(kept, key=lambda one: one.name)


def _never_started(one: Diagnosis) -> bool:
    return any(finding.rule == "never-started" for finding in one.findings)


def _informativeness(one: Diagnosis) -> tuple[int, int, int]:
    return VERDICTS.index(one.verdict), one.loss.points if one.loss else 0, -len(one.skipped)


def _is_twin(a: Run, b: Run, root: Path) -> bool:
    if a.loss is None or b.loss is None:
        return False
    if (
        a.loss.step is not None
        and b.loss.step is not None
        and a.loss.unit == b.loss.unit
        and len(a.loss) != len(b.loss)
    ):
        _, ours, theirs = np.intersect1d(a.loss.axis, b.loss.axis, return_indices=True)
    else:
        ours = theirs = np.arange(min(len(a.loss), len(b.loss)))
    if len(ours) < min(_LEAST_SHARED_READINGS, max(len(a.loss), len(b.loss))):
        return False
    if not np.allclose(a.loss.value[ours], b.loss.value[theirs], rtol=_AGREEMENT, atol=1e-4, equal_nan=True):
        return False
    homes = home_of(a, root), home_of(b, root)
    return homes[0].is_relative_to(homes[1]) or homes[1].is_relative_to(homes[0])


def _owner(part: Diagnosis, runs: Sequence[Diagnosis], root: Path) -> int | None:
    """The run that a log with no loss belongs to: the one of the same name, or the only one in its folder."""
    file = Path(part._run.origin.file)
    if part.format == "wandb":
        return None
    named = [n for n, one in enumerate(runs) if Path(one._run.origin.file).with_suffix("") == file.with_suffix("")]
    beside = [n for n, one in enumerate(runs) if one.loss and home_of(one._run, root) == home_of(part._run, root)]
    companion = (
        _ERROR_STREAM.search(file.name)
        or _RANK.search(file.name)
        or (len(beside) == 1 and runs[beside[0]]._run.last_words is None)
    )
    if len(beside) > 1 and file.name == "output.log":
        beside = [n for n in beside if Path(runs[n]._run.origin.file).parent == file.parent.parent]
    owners = named or (beside if companion else [])
    return owners[0] if len(owners) == 1 or (owners and _never_started(part)) else None


def _with_crash(run: Diagnosis, part: Diagnosis) -> Diagnosis:
    """A separate stream does not show whether training went on, so only an error at its very end counts."""
    words = part._run.last_words
    last_trouble = max((event.line or 0 for event in part._run.events if event.kind is not EventKind.SETUP), default=0)
    at_the_end = words is not None and (words.line or 0) - last_trouble <= _NEAR_THE_END
    crashes = [finding for finding in part.findings if finding.rule == "crash" and finding.severity == "error"]
    if not crashes or not at_the_end or any(finding.rule == "crash" for finding in run.findings) or run._run.finished:
        return run
    message = crashes[0].message.replace(" before its first step", "")
    causes = tuple(cause for cause in crashes[0].causes if cause.name not in ("gpu-memory", "peer-to-peer"))
    return replace(run, findings=(*run.findings, replace(crashes[0], message=message, causes=causes, caused_by=None)))
