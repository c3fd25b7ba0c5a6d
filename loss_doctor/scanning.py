"""One `scan`: several paths, streams among them, and the baselines they share."""

from __future__ import annotations

import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.inputs import STANDARD_INPUT, Input
from loss_doctor.masking import masked
from loss_doctor.model import Run
from loss_doctor.results import Diagnosis, InputError, Outcome
from loss_doctor.settings import Settings


@contextmanager
def as_file(given: str) -> Iterator[Path]:
    """Standard input and pipes are copied to a file first, since lines are read again to be quoted."""
    try:
        is_stream = given == STANDARD_INPUT or stat.S_ISFIFO(Path(given).stat().st_mode)
    except (OSError, ValueError):
        is_stream = False
    if not is_stream:
        yield Path(given)
        return
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="lossdoctor-") as folder:
        copy = Path(folder, "input")
        is_standard = given == STANDARD_INPUT
        name = sys.stdin.fileno() if is_standard else given
        with open(name, "rb", closefd=not is_standard) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy


def scan_paths(
    paths: Sequence[str], settings: Settings, on_progress: Callable[[int, int], None] | None = None
) -> Outcome:
    baselines = load_baselines(settings)
    outcomes = []
    for given in paths:
        try:
            with explained(), as_file(given) as path:
                outcomes.append(Input(given, path, settings, baselines, on_progress).scan())
        except LossDoctorError as error:
            outcomes.append(Outcome(errors=(InputError(given, masked(f"{given}: {error}")),)))
    return Outcome(
        tuple(one for outcome in outcomes for one in outcome.diagnoses),
        tuple(error for outcome in outcomes for error in outcome.errors),
        settings.fail_on,
    )


def load_baselines(settings: Settings) -> tuple[Run, ...]:
    own = replace(settings, baseline=())
    runs: list[Run] = []
    for given in settings.baseline:
        outcome = scan_paths([given], own)
        if outcome.errors:  # it may be in another format, to which the run's overrides do not apply
            outcome = scan_paths([given], replace(own, pattern=None, input_format=None, loss=None))
        if outcome.errors:
            raise LossDoctorError(f"Cannot use the baseline {outcome.errors[0].message}")
        runs += map(_sound_run, outcome.diagnoses)
    return tuple(runs)


def _sound_run(baseline: Diagnosis) -> Run:
    faults = [finding.message for finding in baseline.findings if finding.severity == "error"]
    loss = baseline._run.loss
    if faults or loss is None or not np.isfinite(loss.value).any():
        raise LossDoctorError(f"The baseline {baseline.name} is itself broken: {[*faults, 'it has no loss'][0]}.")
    return baseline._run
