"""Keys that say what the other values of a record are: its run, its phase, its metric."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.model.log import Event, EventKind, Log, Role
from loss_doctor.readers.base import ReadOptions
from loss_doctor.vocabulary import EVAL_WORDS, TRAIN_WORDS, words_of

RUN_KEYS = ("run_id", "run_name", "run")
PHASE_KEYS = ("split", "mode", "phase", "stage", "subset", "type", "event", "kind")
# In a long table, the column that names what "value" holds.
NAME_KEYS = ("tag", "metric", "series", "key", "name", "metric_name")


def in_phase(name: str, phase: str, options: ReadOptions) -> tuple[str, Role]:
    """The name and role of a value in a record of this phase, where a plain "loss" may be a validation loss."""
    role = options.role(name)
    if role is Role.LOSS and set(words_of(phase)) & EVAL_WORDS and not set(words_of(name)) & TRAIN_WORDS:
        name = f"{phase} {name}"
        return name, Role.LOSS if options.is_chosen(name) else Role.EVAL_LOSS
    return name, role


def is_summary(keys: Iterable[str]) -> bool:
    """Hugging Face closes a run with its mean loss, beside the time it took. That is no reading."""
    return any(key.endswith("train_runtime") for key in keys)


def without_summary(log: Log) -> Log:
    """Turns that closing record into the end of the run, for readers that see columns and not records."""
    ends = [int(row) for column in log.columns if is_summary([column.name]) for row in column.row]
    if not ends:
        return log
    columns = [
        column.select(np.zeros(0, np.int64))
        if column.name.endswith("train_loss") and len(column.row) <= len(ends)
        else column
        for column in log.columns
    ]
    closing = [Event(EventKind.FINISH, "train_runtime", row) for row in ends]
    return replace(
        log, columns=tuple(columns), events=tuple(sorted((*log.events, *closing), key=lambda event: event.row))
    )


def scalar_role(name: str, options: ReadOptions) -> Role:
    """Where each record has its own step and time, a tag named like a counter is only one more scalar."""
    role = options.role(name)
    return Role.OTHER if role in (Role.STEP, Role.EPOCH, Role.TIME, Role.RANK) else role


def downloaded_tag(file: Path) -> str:
    """TensorBoard's downloads call their column "Value". Only the file's name may say what it is."""
    tag = re.search(r"-tag-(.+?)\.(?:csv|json)", file.name)
    return tag[1] if tag else "loss"
