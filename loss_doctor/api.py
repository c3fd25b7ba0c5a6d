"""The Python API."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.errors import LossDoctorError
from loss_doctor.model.arrays import Floats
from loss_doctor.model.log import RECORD_STEP, Column, Log, Origin
from loss_doctor.model.results import Diagnosis, Finding, Outcome
from loss_doctor.pipeline import Pipeline, scan_paths
from loss_doctor.settings import Settings, load_settings
from loss_doctor.sources.base import MemorySource

__all__ = ["Diagnosis", "Finding", "check", "scan"]

PathLike = str | os.PathLike[str]


def scan(
    path: PathLike,
    *,
    loss: str | None = None,
    pattern: str | None = None,
    input_format: str | None = None,
    ignore: Iterable[str] = (),
    baseline: PathLike | Iterable[PathLike] = (),
    tolerance: float | None = None,
    config: PathLike | None = None,
) -> list[Diagnosis]:
    """Diagnose each run in a file or folder. The options are those of `lossdoctor scan`.

    Raises LossDoctorError if nothing there can be judged, and warns of each file that cannot be if others can.
    """
    baselines = [baseline] if isinstance(baseline, str | os.PathLike) else baseline
    settings = _settings(config, ignore).updated(
        loss=loss,
        pattern=pattern,
        input_format=input_format,
        baseline=[os.fspath(one) for one in baselines],
        tolerance=tolerance,
    )
    return _diagnoses(scan_paths([os.fspath(path)], settings))


def check(
    losses: Iterable[float],
    steps: Iterable[float] | None = None,
    *,
    ignore: Iterable[str] = (),
    config: PathLike | None = None,
) -> Diagnosis:
    """Diagnose a finished curve. Without `steps`, findings have an `index` and no `step`."""
    values = _numbers(losses, "losses")
    rows = np.arange(len(values))
    columns = [Column("loss", rows, values)]
    if steps is not None:
        labels = _numbers(steps, "steps")
        if len(labels) != len(values) or not np.isfinite(labels).all():
            raise LossDoctorError(f"steps must be {len(values)} finite numbers, one for each loss.")
        columns.append(Column(RECORD_STEP, rows, labels))
    source = MemorySource("losses", Log("python", Origin(""), tuple(columns)))
    # The caller's word settles which is the loss, however it behaves.
    return _diagnoses(Pipeline(source, replace(_settings(config, ignore), loss="loss")).diagnose())[0]


def _diagnoses(outcome: Outcome) -> list[Diagnosis]:
    if not outcome.diagnoses:
        raise LossDoctorError(" ".join(error.message for error in outcome.errors))
    for error in outcome.errors:
        warnings.warn(error.message, stacklevel=3)
    return list(outcome.diagnoses)


def _settings(config: PathLike | None, ignore: Iterable[str]) -> Settings:
    settings = Settings() if config is None else load_settings(Path(config))
    return settings.updated(ignore=[ignore] if isinstance(ignore, str) else list(ignore))


def _numbers(values: Iterable[float], name: str) -> Floats:
    if isinstance(values, Mapping | set | str):
        raise LossDoctorError(f"{name} must be a sequence. For a dict, call check(losses.values(), losses.keys()).")
    try:
        # float() takes tensors too, and refuses None, which numpy would turn into NaN.
        array = (
            values.astype(np.float64)
            if isinstance(values, np.ndarray) and values.dtype != object
            else np.array([float(value) for value in values])
        )
    except (TypeError, ValueError) as error:
        raise LossDoctorError(f"{name} must be a sequence of numbers ({error}).") from error
    if array.ndim != 1 or not len(array):
        raise LossDoctorError(f"{name} must be a flat sequence of one or more numbers.")
    return array
