"""One `scan`: several paths, streams among them, and the baselines they share."""

from __future__ import annotations

import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.folders.side_logs import with_side_logs
from loss_doctor.inputs import STANDARD_INPUT, Input
from loss_doctor.model.results import Diagnosis, InputError, Outcome, with_notice
from loss_doctor.model.run import Run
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
    diagnoses = [one for outcome in outcomes for one in outcome.diagnoses]
    errors = [error for outcome in outcomes for error in outcome.errors]
    return Outcome(*_with_error_streams(diagnoses, errors, paths), settings.fail_on)


def _with_error_streams(
    diagnoses: list[Diagnosis], errors: list[InputError], paths: Sequence[str]
) -> tuple[tuple[Diagnosis, ...], tuple[InputError, ...]]:
    """`job.err` belongs to `job.out`, also where both were named as files."""
    for place, run in enumerate(diagnoses):
        file = Path(run.input)
        if not (run.loss and file.suffix in (".out", ".log") and (stream := file.with_suffix(".err")).is_file()):
            continue
        if sides := [one for one in diagnoses if Path(one.input) == stream and not one.loss]:
            diagnoses[place] = with_side_logs([run], sides, file.parent)[0]
        elif stream not in map(Path, paths) and stream.stat().st_size:
            diagnoses[place] = with_notice(run, masked(f"A crash may be in {stream}; scan both."))
    streams = {
        Path(run.input).with_suffix(".err")
        for run in diagnoses
        if run.loss and Path(run.input).suffix in (".out", ".log")
    }
    return (
        tuple(one for one in diagnoses if one.loss or Path(one.input) not in streams),
        tuple(error for error in errors if Path(error.input) not in streams or not Path(error.input).is_file()),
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
