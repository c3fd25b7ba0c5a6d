"""Reasons, to be seen in a log itself, why it may be silent while its job goes on."""

from __future__ import annotations

import os
from pathlib import PurePath

from loss_doctor.model.log import Fact
from loss_doctor.model.run import Live, Run
from loss_doctor.sources.layout import is_named

_BLOCK_BYTES = 4096  # C's stdio fills whole blocks when it does not write to a terminal


def why_unseen(run: Run, live: Live) -> str:
    """Returns why the run's log may not show the progress that its job makes, or ""."""
    if Fact.SILENT_BAR in run.facts and not run.has_stepped and not live.job_alive:
        return "Lightning's bar prints nothing until the end unless it is on a terminal"
    try:
        size = os.stat(run.origin.file).st_size if run.origin.file else 0  # noqa: PTH116 - for each run, each second
    except OSError:
        return "" if live.job_alive else "its log has been moved or removed"
    return "its log is written in blocks, so lines may be held back" if is_in_blocks(size) else ""


def is_in_blocks(size: int) -> bool:
    """Whether output of this size looks buffered: it is a whole number of blocks."""
    return size > 0 and size % _BLOCK_BYTES == 0


def is_rotated(run: Run) -> bool:
    return is_named(PurePath(run.origin.file).name, "rotated")
