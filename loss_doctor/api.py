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
from loss_doctor.model.diff import Diff
from loss_doctor.model.log import RECORD_STEP, Column, Log, Origin, is_made_up
from loss_doctor.model.results import Diagnosis, Finding, Outcome
from loss_doctor.pipeline import Pipeline, scan_paths
from loss_doctor.settings import Settings, load_settings
from loss_doctor.sources.base import MemorySource

__all__ = ["Diagnosis", "Diff", "Finding", "check", "diff", "scan"]

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def scan(
    path: PathLike,
    *,
    loss: str | None = None,
    pattern: str | None = None,
    input_format: str | None = None,
    ignore: Iterable[str] = (),
    baseline: Paths = (),
    tolerance: float | None = None,
    config: PathLike | None = None,
) -> list[Diagnosis]:
    """Diagnose each run in a file or folder. The options are those of `lossdoctor scan`.

    Raises LossDoctorError if nothing there can be judged, and warns of each file that cannot be if others can.
    """
    settings = settings_from(config, ignore).updated(
        loss=loss, pattern=pattern, input_format=input_format, baseline=paths_in(baseline), tolerance=tolerance
    )
    return _diagnoses_or_raise(scan_paths([os.fspath(path)], settings))


def check(
    losses: Iterable[float],
    steps: Iterable[float] | None = None,
    *,
    series: Mapping[str, Iterable[float | None]] | None = None,
    ignore: Iterable[str] = (),
    config: PathLike | None = None,
) -> Diagnosis:
    """Diagnose a finished curve. Without `steps`, findings have an `index` and no `step`.

    `series` holds what else was logged, such as "val_loss": each as long as `losses`, with None where it was not.
    """
    values = _float_array(losses, "losses")
    rows = np.arange(len(values))
    columns = [Column("loss", rows, values)]
    if steps is not None:
        step_values = _float_array(steps, "steps")
        if len(step_values) != len(values) or not np.isfinite(step_values).all():
            raise LossDoctorError(f"steps must be {len(values)} finite numbers, one for each loss.")
        columns.append(Column(RECORD_STEP, rows, step_values))
    if series is not None:
        if not hasattr(series, "items"):
            raise LossDoctorError('series must map names to values, as in {"val_loss": [...]}.')
        extra_columns = [_extra_column(name, cells, len(values)) for name, cells in series.items()]
        columns += [column for column in extra_columns if len(column)]
    source = MemorySource("losses", Log("python", Origin(""), tuple(columns)))
    # The caller has said which series is the loss, so it is not guessed from how the series behave.
    settings = replace(settings_from(config, ignore), loss="loss")
    return _diagnoses_or_raise(Pipeline(source, settings).diagnose())[0]


def diff(
    old: PathLike | Diagnosis,
    new: PathLike | Diagnosis,
    *,
    seed_runs: Iterable[PathLike | Diagnosis] = (),
    rtol: float | None = None,
    config: PathLike | None = None,
) -> Diff:
    """Grade whether two runs are the same training, as `lossdoctor diff` does. Each is a PATH, or from `check`.

    In a test: `assert diff(old, new).meets("rounding")`. Raises LossDoctorError if they cannot be compared.
    """
    from loss_doctor.diffing import diff_runs

    settings = replace(settings_from(config, ()).updated(rtol=rtol), baseline=())

    def runs_in(given: PathLike | Diagnosis) -> list[Diagnosis]:
        if isinstance(given, Diagnosis):
            return [given]
        if not isinstance(given, str | os.PathLike):
            raise LossDoctorError("A run is a path or a diagnosis. For a list of losses, pass check(losses).")
        return _diagnoses_or_raise(scan_paths([os.fspath(given)], settings, hyperparameters=True))

    old_runs, new_runs = runs_in(old), runs_in(new)
    for given, runs in ((old, old_runs), (new, new_runs)):
        if len(runs) > 1:
            raise LossDoctorError(f"{given} holds several runs. Name one of them.")
    given_seeds = [seed_runs] if isinstance(seed_runs, str | os.PathLike | Diagnosis) else list(seed_runs)
    seeds = [run for seed in given_seeds or settings.seed_run for run in runs_in(seed)]
    return diff_runs(old_runs[0], new_runs[0], seeds, settings.rtol)


def _diagnoses_or_raise(outcome: Outcome) -> list[Diagnosis]:
    """Returns the outcome's diagnoses and warns of its errors. Raises the errors if there is no diagnosis."""
    if not outcome.diagnoses:
        raise LossDoctorError(" ".join(error.message for error in outcome.errors))
    for error in outcome.errors:
        warnings.warn(error.message, stacklevel=3)
    return list(outcome.diagnoses)


def settings_from(config: PathLike | None, ignore: Iterable[str]) -> Settings:
    settings = Settings() if config is None else load_settings(Path(config))
    return settings.updated(ignore=[ignore] if isinstance(ignore, str) else list(ignore))


def paths_in(paths: Paths) -> list[str]:
    """Returns one path, or several, as a list of strings."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _extra_column(name: str, cells: Iterable[float | None], length: int) -> Column:
    """Returns one of the `series` given to `check` as a column, without its gaps."""
    if not isinstance(name, str) or name == "loss" or is_made_up(name):
        raise LossDoctorError(f"A series cannot be named {name!r}.")
    is_sequence = isinstance(cells, Iterable) and not isinstance(cells, Mapping | set | str)
    cells = list(cells) if is_sequence else []
    if len(cells) != length:
        raise LossDoctorError(f"series[{name!r}] must be {length} values, one for each loss, with None for a gap.")
    rows = np.flatnonzero([cell is not None for cell in cells])
    values = _float_array([0 if cell is None else cell for cell in cells], f"series[{name!r}]")
    return Column(name, rows, values[rows])


def _float_array(values: Iterable[float], name: str) -> Floats:
    if isinstance(values, Mapping | set | str):
        raise LossDoctorError(f"{name} must be a sequence. For a dict, call check(losses.values(), losses.keys()).")
    try:
        if isinstance(values, np.ndarray) and values.dtype != object:
            array = values.astype(np.float64)
        else:
            # float() takes tensors too, and refuses None, which numpy would turn into NaN.
            array = np.array([float(value) for value in values])
    except (TypeError, ValueError) as error:
        raise LossDoctorError(f"{name} must be a sequence of numbers ({error}).") from error
    if array.ndim != 1 or not len(array):
        raise LossDoctorError(f"{name} must be a flat sequence of one or more numbers.")
    return array
