"""Reads two runs and grades whether they are the same training, for `lossdoctor diff` and `loss_doctor.diff`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from loss_doctor.display.wording import listed
from loss_doctor.errors import LossDoctorError, explained
from loss_doctor.model.diff import Diff
from loss_doctor.model.results import Diagnosis, DiffOutcome, InputError, Subject, run_of
from loss_doctor.parity import diff_of
from loss_doctor.pipeline import scan_paths
from loss_doctor.rules import incomplete, nan
from loss_doctor.settings import Settings
from loss_doctor.sources import shown


def diff_paths(
    old: str, new: str, settings: Settings, on_progress: Callable[[int, int], None] | None = None
) -> DiffOutcome:
    """Scans and grades two paths. Never raises on a bad input: that is an error in the outcome."""
    settings = replace(settings, baseline=())
    runs: list[Diagnosis] = []
    errors: list[InputError] = []
    for path in (old, new):
        scanned = scan_paths([path], settings, on_progress, hyperparameters=True)
        errors += scanned.errors
        if len(scanned.diagnoses) > 1:
            names = listed((diagnosis.name for diagnosis in scanned.diagnoses), 3)
            errors.append(InputError(shown(path), f"{shown(path)} holds several runs ({names}). Name one of them."))
        else:
            runs += scanned.diagnoses
    seeds: list[Diagnosis] = []
    for path in settings.seed_run:
        scanned = scan_paths([path], settings, on_progress)
        errors += scanned.errors
        seeds += scanned.diagnoses

    outcome = DiffOutcome(tuple(runs), tuple(errors), required=settings.require)
    if errors:
        return outcome
    try:
        with explained():
            return replace(outcome, diff=diff_runs(outcome.diagnoses[0], outcome.diagnoses[1], seeds, settings.rtol))
    except LossDoctorError as error:
        message = f"Cannot compare {shown(old)} and {shown(new)}: {error}"
        return replace(outcome, errors=(InputError(shown(new), message),))


def diff_runs(old: Diagnosis, new: Diagnosis, seeds: Sequence[Diagnosis], rtol: float | None) -> Diff:
    diff = diff_of(run_of(old), run_of(new), [run_of(seed) for seed in seeds], rtol)
    diff = replace(diff, old=old.name, new=new.name)
    # The steps that two runs share cannot show that one of them went no further.
    for which, run, other in (("new", new, old), ("old", old, new)):
        failure = _why_cut_short(run)
        if diff.grade != "different" and failure and not _why_cut_short(other):
            return replace(diff, grade="different", summary=f"Only the {which} run failed. {failure.rstrip('.')}.")
    return diff


def _why_cut_short(diagnosis: Diagnosis) -> str | None:
    """Returns the message of the error that ended a run early, such as a crash, a hang or NaN, or None."""
    for finding in diagnosis.findings:
        ends_the_run = finding.traits.subject is Subject.JOB or finding.rule in (nan.RULE.name, incomplete.RULE.name)
        if finding.severity == "error" and ends_the_run:
            return finding.message
    return None
