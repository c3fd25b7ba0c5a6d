"""From two PATHs to their grade, for `lossdoctor diff` and for Python alike."""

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
    """Never raises on a bad input: that is an error in the outcome."""
    own = replace(settings, baseline=())
    runs: list[Diagnosis] = []
    seeds: list[Diagnosis] = []
    errors: list[InputError] = []
    for place, path in enumerate((old, new, *settings.seed_run)):
        is_seed = place > 1
        outcome = scan_paths([path], own, on_progress, hyperparameters=not is_seed)
        errors += outcome.errors
        (seeds if is_seed else runs).extend(outcome.diagnoses if is_seed or len(outcome.diagnoses) == 1 else ())
        if not is_seed and len(outcome.diagnoses) > 1:
            names = listed((one.name for one in outcome.diagnoses), 3)
            errors.append(InputError(shown(path), f"{shown(path)} holds several runs ({names}). Name one of them."))
    outcome = DiffOutcome(tuple(runs), tuple(errors), required=settings.require)
    if errors:
        return outcome
    try:
        with explained():
            return replace(outcome, diff=diff_runs(outcome.diagnoses[0], outcome.diagnoses[1], seeds, settings.rtol))
    except LossDoctorError as error:
        return replace(
            outcome, errors=(InputError(shown(new), f"Cannot compare {shown(old)} and {shown(new)}: {error}"),)
        )


def diff_runs(old: Diagnosis, new: Diagnosis, seeds: Sequence[Diagnosis], rtol: float | None) -> Diff:
    found = diff_of(run_of(old), run_of(new), [run_of(seed) for seed in seeds], rtol)
    found = replace(found, old=old.name, new=new.name)
    # The steps that two runs share cannot show that one of them went no further.
    for which, ended, other in (("new", new, old), ("old", old, new)):
        if found.grade != "different" and (failure := _cut_short(ended)) and not _cut_short(other):
            return replace(found, grade="different", summary=f"Only the {which} run failed. {failure.rstrip('.')}.")
    return found


def _cut_short(diagnosis: Diagnosis) -> str | None:
    errors = (finding for finding in diagnosis.findings if finding.severity == "error")
    endings = (nan.RULE.name, incomplete.RULE.name)
    return next((one.message for one in errors if one.traits.subject is Subject.JOB or one.rule in endings), None)
