"""The reading of a diff that all reports share."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import counted, listed, share, step_label
from loss_doctor.model.diff import ChangedSetting, Diff
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports.figure import Figure, Line

TITLES = ("Series", "Readings", "Typical gap", "Largest gap")
NO_PROOF = "Agreement shows that little changed. It is no proof that either run is correct."
_MOST_SETTINGS, _MOST_SERIES = 20, 12


def overview(diff: Diff) -> str:
    batches = "the same batches" if diff.same_batches else "other batches"
    return f"{diff.unit}s {step_label(diff.shared_from)}-{step_label(diff.shared_to)}, {batches}"


def gate(outcome: DiffOutcome) -> str:
    passes = outcome.diff is not None and outcome.diff.meets(outcome.required)
    return f"This {'meets' if passes else 'is below'} the required grade, {outcome.required}."


def rows(diff: Diff) -> list[tuple[str, ...]]:
    counting = [one for one in diff.series if one.counts][:_MOST_SERIES]
    return [(one.name, f"{one.steps:,}", _gap(one.typical_gap), _gap(one.largest_gap)) for one in counting]


def _gap(gap: float) -> str:
    return "none" if not gap else share(gap) if np.isfinite(gap) else "not finite"


def changes(diff: Diff) -> list[str]:
    """One line for each setting that can change a training, and one for all the others."""
    causes = [one for one in diff.settings if not one.is_label]
    lines = [_change(one) for one in causes[:_MOST_SETTINGS]]
    if rest := causes[_MOST_SETTINGS:]:
        lines.append(f"and {counted(len(rest), 'more setting')}; --format json has them all")
    labels = [one for one in diff.settings if one.is_label]
    # A path that only one run has, such as a checkpoint to resume from, is news.
    lines += [_change(one) for one in labels if None in (one.old, one.new)][:_MOST_SETTINGS]
    if others := [one.name for one in labels if None not in (one.old, one.new)]:
        lines.append(f"names, paths or times: {listed(others)}")
    return lines


def _change(setting: ChangedSetting) -> str:
    return f"{setting.name}: {_shown(setting.old)} -> {_shown(setting.new)}"


def _shown(value: Value) -> str:
    return "not set" if value is None else str(value)


def remarks(outcome: DiffOutcome) -> list[str]:
    """What was assumed, and what is wrong with either run by itself."""
    diff = outcome.diff
    assert diff is not None
    runs = zip(("old", "new"), outcome.diagnoses, strict=True)
    failed = [f"The {which} run failed by itself: {one.summary}" for which, one in runs if one.verdict == "failed"]
    notices = [f"{one.name}: {notice}" for one in outcome.diagnoses for notice in one.notices]
    is_told = diff.summary.startswith("Only the")
    return [*([] if is_told else failed), *diff.notes, *notices, *([] if diff.grade == "different" else [NO_PROOF])]


def figures(diff: Diff) -> list[Figure]:
    """Both curves, and then their gap if they have one."""
    curve = diff.curve
    if curve is None:
        return []
    onsets = [] if diff.first_step is None else [diff.first_step]
    lines = [Line(f"{curve.name}, new", curve.step, curve.new), Line(f"{curve.name}, old", curve.step, curve.old, True)]
    both = Figure(lines, diff.unit, "value", onsets=onsets)
    if diff.grade == "identical" or not curve.gap.any():
        return [both]
    return [
        both,
        Figure([Line("new less old, in % of old", curve.step, 100 * curve.gap)], diff.unit, "gap in %", True, onsets),
    ]


def plain_text(outcome: DiffOutcome) -> str:
    """For reports that have no layout of their own."""
    diff = outcome.diff
    assert diff is not None
    lines = [f"{diff.grade}: {diff.summary}", f"{diff.new} against {diff.old}: {overview(diff)}. {gate(outcome)}"]
    lines += [f"Look at: {diff.points_to}"] if diff.points_to else []
    lines += [f"Changed: {line}" for line in changes(diff)]
    return "\n".join((*lines, *remarks(outcome)))
