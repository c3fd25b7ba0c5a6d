from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Role, Series
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Thresholds, required

_MANUAL = """
Logged GPU use stays low, so the job mostly waits for something else, such as its data. Of several GPUs the busiest
is judged, since the job may have been given only some of them. Use must be low with and without the first tenth.
"""
_START_UP = 0.1  # of the readings, in which a job still loads and compiles


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    required(measurements.run.first(Role.GPU_USE), "GPU use")
    logged = [series.finite() for series in measurements.run.with_role(Role.GPU_USE)]
    gpus = [series for series in logged if len(series) >= LEAST_READINGS]
    if not gpus:
        raise Skip(f"fewer than {LEAST_READINGS} readings of GPU use")
    busiest = max(gpus, key=lambda series: _shares(series).mean())
    shares = _shares(busiest)
    if max(shares.mean(), shares[int(_START_UP * len(shares)) :].mean()) < thresholds["least-use"]:
        which = "The busiest GPU" if len(gpus) > 1 else "The GPU"
        yield Symptom(
            Size.HARMLESS,
            f"{which} was in use {shares.mean():.0%} of the time ({busiest.name})",
            series=busiest.name,
            details=("It may be waiting for data. Try more loader workers, larger batches, or fewer .item() calls.",),
        )


def _shares(series: Series) -> Floats:
    """The readings as shares from 0 to 1."""
    is_percent = series.value_unit == "%" or series.value.max() > 1
    return np.asarray(series.value.clip(0, 100) / (100 if is_percent else 1))


RULE = Rule(
    "idle-gpu",
    "Logged GPU use stays low",
    _MANUAL,
    _check,
    {"least-use": Setting(0.3, "Mean share of the time in use, below which a GPU counts as idle.")},
    spans_stages=True,
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, checkpoint=None),
)
