"""A folder holds some runs twice, and some in parts. This reports each once, and whole."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from loss_doctor.folders.side_logs import with_side_logs
from loss_doctor.folders.twins import without_twins
from loss_doctor.model.results import Diagnosis


def once_each(diagnoses: Sequence[Diagnosis], root: Path) -> list[Diagnosis]:
    side_logs = [one for one in diagnoses if not one.loss and one.verdict != "healthy"]
    return sorted(with_side_logs(without_twins(diagnoses, root), side_logs, root), key=lambda one: one.name)
