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
from loss_doctor.model.run import Run
from loss_doctor.model.series import Moment, Series
from loss_doctor.rules.base import Tag

_NAMED_STEP = re.compile(r"(?i)(?:checkpoint|ckpt|step|iter(?:ation)?)[-_ =:]{0,9}(\d{1,12})\b|@ (\d{1,12}) updates")

_LINES_AFTER_SAVE = 5  # an error that comes sooner after "saving" interrupted the save


class Checkpoints(NamedTuple):
    good: str | None = None
    is_close: bool = False  # the good one was saved within the usual margin of the onset
    lost: str | None = None  # where no good one is left: the last that was deleted or overwritten
    passed_over: str | None = None  # a later one than the good one, from within the usual margin of the onset
    unsafe: tuple[str, ...] = ()  # saved from the onset on


class _Save(NamedTuple):
    step: float
    path: str
    event: Event
    is_gone: bool = False

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    def label(self, unit: str) -> str:
        where = (
            f"on line {self.event.line:,}"
            if self.event.line
            else f"{'near' if self.event.step is None else 'at'} {unit} {step_label(self.step)}"
        )
        return self.path or f"the checkpoint saved {where}"


def checkpoints_around(onset: OnsetContext) -> Checkpoints:
    at = onset.symptom.at
    loss = onset.run.loss
    if at is None or loss is None:
        return Checkpoints()
    saves = _complete_saves(onset, loss)
    step = _step_at(at, loss, onset.readings_before)
    if onset.traits.checkpoint == "keep" and (held_out := onset.symptom.curve):
        # An evaluation that never followed is dated at its first reading, which need not be its best.
        best = held_out.moment(int(held_out.height.argmin()))
        step = max(step, _step_at(best, loss, loss.count_before(best.row + 1) - 1))
    newest_first = (
        sorted(saves, key=lambda save: (-save.step, -(save.event.line or 0))) if onset.readings_before else []
    )
    if onset.traits.checkpoint == "keep" and not onset.run.printed and len(loss) > loss.axis[-1] - loss.axis[0]:
        # A tracker's steps count its records. Which of two neighbours a line of the console belongs to is not known.
        newest_first = [save for save in newest_first if save.event.step is not None or save.event.row < 0]
    if onset.job_stopped or onset.traits.checkpoint == "keep":
        # What was saved above an error was saved in time, whatever the number in its name counts.
        error_row = onset.symptom.events[0].row if onset.job_stopped and onset.symptom.events else -1
        in_time = (save for save in newest_first if save.step <= step or loss.row[0] < save.event.row <= error_row)
        return _newest([save for save in in_time if save.step > 0], loss)
    # The loss of a step comes from the weights of the step before, so only a later good reading vouches for a save.
    last_good = float(loss.axis[max(0, onset.readings_before - 1)])
    limit = step - safe_margin(step, loss.unit)
    safe = [save for save in newest_first if 0 < save.step <= limit]
    close = [save for save in newest_first if limit < save.step < last_good]
    chosen = _newest([*safe, *close], loss)
    during = (save for save in saves if save.step >= step and _was_saved_during(save, onset))
    during = (save for save in during if not (save.is_gone and save.path))  # with no path, none is known to be gone
    # The log and the disk may spell one path in two ways.
    unsafe = {save.name or save.label(loss.unit): save for save in sorted(during, key=lambda save: save.step)}
    is_close = bool(chosen.good) and all(save.is_gone for save in safe)
    return chosen._replace(
        is_close=is_close,
        passed_over=None if is_close else _newest(close, loss).good,
        unsafe=tuple(save.label(loss.unit) for save in unsafe.values()),
    )


def _step_at(at: Moment, loss: Series, index: int) -> float:
    """The step of the loss's reading at `index`, or the moment's own if that is later and counts the whole run."""
    step = float(loss.axis[min(max(index, 0), len(loss) - 1)])
    return max(step, at.step or 0) if loss.epoch is None else step


def _complete_saves(onset: OnsetContext, loss: Series) -> list[_Save]:
    """The saves, less any that the job died writing or could not load. Those that have since gone are marked."""
    saves = _without_abandoned(_saves(onset.run, loss), onset)
    if onset.job_stopped and saves and _died_saving(onset, loss, saves[-1].event):
        saves = [save for save in saves if save.step < saves[-1].step]
    gone = {*_overwritten(saves), *_removed(saves, onset.run), *_missing_from_disk(saves)}
    if onset.job_stopped and (unreadable := _failed_to_load(onset, loss)):
        saves = [save for save in saves if not (save.name and re.search(rf"{re.escape(save.name)}(?!\w)", unreadable))]
    return [save._replace(is_gone=save in gone) for save in saves]


def _without_abandoned(saves: list[_Save], onset: OnsetContext) -> list[_Save]:
    """Drops each logged save after which, and before the onset, the job was started again from an earlier step."""
    whole = onset.measurements.whole
    if whole.loss is None:
        return saves
    restarts = whole.restarts[whole.loss.row[whole.restarts] <= onset.row]
    rows, steps = whole.loss.row[restarts], whole.loss.axis[restarts]
    return [save for save in saves if save.event.row < 0 or not ((rows >= save.event.row) & (steps < save.step)).any()]


def _newest(newest_first: list[_Save], loss: Series) -> Checkpoints:
    """Offers the newest save that still exists, or else names the newest that was lost."""
    if good := next((save for save in newest_first if not save.is_gone), None):
        return Checkpoints(good.label(loss.unit))
    return Checkpoints(lost=next((save.path for save in newest_first if save.path), None))


def _was_saved_during(save: _Save, onset: OnsetContext) -> bool:
    """Whether a save was made while the trouble lasted. Another attempt may have got to the same steps unharmed."""
    row = save.event.row
    end = onset.symptom.end
    if row < 0:  # found on disk
        return end is None
    return onset.row <= row and (end is None or row <= end.row)


def _saves(run: Run, loss: Series) -> list[_Save]:
    """The checkpoints that the log reports, and those that were found on disk, which have a negative row."""
    events = [event for event in run.events_of(EventKind.CHECKPOINT) if may_hold_weights(path_in(event))]
    if not are_steps([_step_of(event, loss) for event in events if event.row < 0], float(loss.axis[-1])):
        events = [event for event in events if event.row >= 0]
    return [_Save(_step_of(event, loss), path_in(event), event) for event in events]


def _overwritten(saves: list[_Save]) -> list[_Save]:
    last_steps = {save.path: save.step for save in sorted(saves, key=lambda save: save.step)}
    return [save for save in saves if last_steps[save.path] > save.step and not _is_numbered(save)]


def _is_numbered(save: _Save) -> bool:
    """Whether each save gets a file of its own. A folder may be named once, with the step beside it."""
    is_a_file = PurePath(save.path).suffix[1:].isalpha() or save.path.endswith(".h5")  # "qwen2.5-7b" is a folder
    return bool(_NAMED_STEP.search(save.path if is_a_file else save.event.text))


def _removed(saves: list[_Save], run: Run) -> list[_Save]:
    rows = {PurePath(path_in(event)): event.row for event in run.events_of(EventKind.CHECKPOINT_REMOVED)}
    return [save for save in saves if rows.get(PurePath(save.path), -math.inf) >= save.event.row]


def _missing_from_disk(saves: list[_Save]) -> list[_Save]:
    """The reported saves that are not on disk, although others of the same series were found there."""
    found = {save.name for save in saves if save.event.row < 0}
    listed = {series_of(save.path) for save in saves if save.event.row >= 0 and save.name in found}
    return [save for save in saves if series_of(save.path) in listed and save.name not in found]


def _died_saving(onset: OnsetContext, loss: Series, save: Event) -> bool:
    if save.row <= loss.row[-1] or not onset.symptom.events:
        return False
    if Tag.AFTER_FINISHING in onset.tags and "save" not in onset.symptom.events[-1].text:
        return False
    is_soon = (onset.symptom.events[0].line or 0) - (save.line or 0) < _LINES_AFTER_SAVE
    is_about_a_file = onset.any_error_says(Topic.UNWRITABLE, Topic.DISK_FULL, Topic.MISSING_FILE)
    return "saved" not in save.text.lower() and (is_soon or is_about_a_file)


def _failed_to_load(onset: OnsetContext, loss: Series) -> str:
    """The words with which the job was resumed, if it then died of a file that it could not read."""
    resumes = [event for event in onset.run.events_of(EventKind.RELAUNCH, EventKind.RESUME) if event.row > loss.row[-1]]
    return resumes[-1].text if resumes and onset.error_says(Topic.UNREADABLE) else ""


def _step_of(event: Event, loss: Series) -> float:
    """The step of a checkpoint: the one that its line names, or else the last one logged before it."""
    if event.step is not None:
        return event.step
    before = loss.count_before(event.row)
    reached = float(loss.axis[before - 1]) if before else 0.0
    match = _NAMED_STEP.search(event.text) if loss.epoch is None and loss.unit == "step" else None
    if match is None:
        return reached
    named = float(match[1] or match[2])
    # A number far below the step just logged is an epoch's.
    return named if 2 * named >= reached else reached
