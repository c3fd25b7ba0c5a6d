"""Which checkpoint to go back to after a failure, and which ones hold its damage."""

from __future__ import annotations

import math
import re
from pathlib import PurePath
from typing import NamedTuple

from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import step_label
from loss_doctor.model.checkpoints import are_steps, may_hold_weights, path_in, safe_margin, series_of
from loss_doctor.model.log import Event, EventKind, Topic
from loss_doctor.model.run import Run, Series
from loss_doctor.rules.base import Tag
from loss_doctor.stats.robust import SHORT_WINDOW

_NAMED_STEP = re.compile(r"(?i)(?:checkpoint|ckpt|step|iter(?:ation)?)[-_ =:]{0,9}(\d{1,12})\b|@ (\d{1,12}) updates")


class Checkpoints(NamedTuple):
    good: str | None = None
    is_close: bool = False  # the good one was saved within the usual margin of the onset
    lost: str | None = None  # where no good one is left: the last that was deleted or overwritten
    unsafe: tuple[str, ...] = ()


class _Save(NamedTuple):
    step: float
    path: str
    event: Event
    is_gone: bool = False

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    def label(self, unit: str) -> str:
        place = f"on line {self.event.line:,}" if self.event.line else f"at {unit} {step_label(self.step)}"
        return self.path or f"the checkpoint saved {place}"


def checkpoints_around(onset: OnsetContext) -> Checkpoints:
    at, loss = onset.symptom.at, onset.run.loss
    if at is None or loss is None:
        return Checkpoints()
    saves = _saves(onset.run, loss)
    if onset.job_stopped and saves and _died_saving(onset, loss, saves[-1].event):
        saves = [save for save in saves if save.step < saves[-1].step]
    gone = {*_overwritten(saves), *_removed(saves, onset.run), *_missing_from_disk(saves)}
    if onset.job_stopped and (unreadable := _failed_to_load(onset, loss)):
        saves = [save for save in saves if not (save.name and re.search(rf"{re.escape(save.name)}(?!\w)", unreadable))]
    saves = [save._replace(is_gone=save in gone) for save in saves]
    step = float(loss.axis[min(onset.readings_before, len(loss) - 1)])
    step = max(step, at.step or 0) if loss.epoch is None else step
    newest_first = sorted(saves, key=lambda save: -save.step) if onset.readings_before else []
    if onset.job_stopped or onset.traits.checkpoint == "keep":
        return _newest([save for save in newest_first if 0 < save.step <= step], loss)
    # The loss of a step comes from the weights of the step before, so only a later good reading vouches for a save.
    last_good = float(loss.axis[max(0, onset.readings_before - 1)])
    limit = step - safe_margin(step, loss.unit)
    safe = [save for save in newest_first if 0 < save.step <= limit]
    close = [save for save in newest_first if limit < save.step < last_good]
    chosen = _newest([*safe, *close], loss)
    during = (save for save in saves if save.step >= step and not save.is_gone and _is_during(save, onset))
    # The log and the disk may spell one path in two ways.
    unsafe = {save.name or save.label(loss.unit): save for save in sorted(during, key=lambda save: save.step)}
    return chosen._replace(
        is_close=bool(chosen.good) and all(save.is_gone for save in safe),
        unsafe=tuple(save.label(loss.unit) for save in unsafe.values()),
    )


def _newest(newest_first: list[_Save], loss: Series) -> Checkpoints:
    if good := next((save for save in newest_first if not save.is_gone), None):
        return Checkpoints(good.label(loss.unit))
    return Checkpoints(lost=next((save.path for save in newest_first if save.path), None))


def _is_during(save: _Save, onset: OnsetContext) -> bool:
    """An earlier attempt may have got to the same steps unharmed, and a later one past them."""
    row, end = save.event.row, onset.symptom.end
    return end is None if row < 0 else onset.row <= row and (end is None or row <= end.row)


def _saves(run: Run, loss: Series) -> list[_Save]:
    """Those that the log reports, and those that were found on disk, which have no row."""
    events = [event for event in run.events_of(EventKind.CHECKPOINT) if may_hold_weights(path_in(event))]
    if not are_steps([_step_of(event, loss) for event in events if event.row < 0], float(loss.axis[-1])):
        events = [event for event in events if event.row >= 0]
    return [_Save(_step_of(event, loss), path_in(event), event) for event in events]


def _overwritten(saves: list[_Save]) -> list[_Save]:
    last_steps = {save.path: save.step for save in sorted(saves, key=lambda save: save.step)}
    return [save for save in saves if last_steps[save.path] > save.step and not _NAMED_STEP.search(save.event.text)]


def _removed(saves: list[_Save], run: Run) -> list[_Save]:
    rows = {PurePath(path_in(event)): event.row for event in run.events_of(EventKind.CHECKPOINT_REMOVED)}
    return [save for save in saves if rows.get(PurePath(save.path), -math.inf) >= save.event.row]


def _missing_from_disk(saves: list[_Save]) -> list[_Save]:
    """If some of a series that the log reports were found on disk, the rest of that series would have been too."""
    found = {save.name for save in saves if save.event.row < 0}
    listed = {series_of(save.path) for save in saves if save.event.row >= 0 and save.name in found}
    return [save for save in saves if series_of(save.path) in listed and save.name not in found]


def _died_saving(onset: OnsetContext, loss: Series, save: Event) -> bool:
    if Tag.AFTER_FINISHING in onset.tags or save.row <= loss.row[-1] or not onset.symptom.events:
        return False
    return "saved" not in save.text.lower() and (onset.symptom.events[0].line or 0) - (save.line or 0) < SHORT_WINDOW


def _failed_to_load(onset: OnsetContext, loss: Series) -> str:
    """The words with which the job was resumed, if it then died of a file that it could not read."""
    resumes = [one for one in onset.run.events_of(EventKind.RELAUNCH, EventKind.RESUME) if one.row > loss.row[-1]]
    return resumes[-1].text if resumes and onset.error_says(Topic.UNREADABLE) else ""


def _step_of(event: Event, loss: Series) -> float:
    if event.step is not None:
        return event.step
    before = loss.count_before(event.row)
    reached = float(loss.axis[before - 1]) if before else 0.0
    match = _NAMED_STEP.search(event.text) if loss.epoch is None and loss.unit == "step" else None
    # A number far below the step just logged is an epoch's.
    return named if match and 2 * (named := float(match[1] or match[2])) >= reached else reached
