"""The sentences, table and figures that all reports of a diff share."""

from __future__ import annotations

import numpy as np

from loss_doctor.display.wording import counted, listed, share, step_label
from loss_doctor.model.diff import ChangedSetting, Diff
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.results import DiffOutcome
from loss_doctor.reports.figure import Figure, Line

TITLES = ("Series", "Readings", "Typical gap", "Largest gap")
_NO_PROOF = "Agreement shows that little changed. It is no proof that either run is correct."
_MOST_SETTINGS, _MOST_SERIES = 20, 12  # the JSON report has them all


def overview(diff: Diff) -> str:
    batches = "the same batches" if diff.same_batches else "other batches"
    return f"{diff.unit}s {step_label(diff.shared_from)}-{step_label(diff.shared_to)}, {batches}"


def gate_sentence(outcome: DiffOutcome) -> str:
    passes = outcome.diff is not None and outcome.diff.meets(outcome.required)
    return f"This {'meets' if passes else 'is below'} the required grade, {outcome.required}."


def gap_rows(diff: Diff) -> list[tuple[str, ...]]:
    """Returns a row of cells under `TITLES` for each series that counts towards the grade."""
    graded = [series for series in diff.series if series.counts][:_MOST_SERIES]
    return [(series.name, f"{series.steps:,}", _gap(series.typical_gap), _gap(series.largest_gap)) for series in graded]


def _gap(gap: float) -> str:
    if not gap:
        return "none"
    return share(gap) if np.isfinite(gap) else "not finite"


def changes(diff: Diff) -> list[str]:
    """Returns a line for each changed setting that can change a training, and one for all the others."""
    causes = [setting for setting in diff.settings if not setting.is_label]
    lines = [_change(setting) for setting in causes[:_MOST_SETTINGS]]
    if rest := causes[_MOST_SETTINGS:]:
        lines.append(f"and {counted(len(rest), 'more setting')}; --format json has them all")
    labels = [setting for setting in diff.settings if setting.is_label]
    # A path that only one run has, such as a checkpoint to resume from, is worth a line of its own.
    lines += [_change(label) for label in labels if None in (label.old, label.new)][:_MOST_SETTINGS]
    if others := [label.name for label in labels if None not in (label.old, label.new)]:
        lines.append(f"names, paths or times: {listed(others)}")
    return lines


def _change(setting: ChangedSetting) -> str:
    return f"{setting.name}: {_shown(setting.old)} -> {_shown(setting.new)}"


def _shown(value: Value) -> str:
    return "not set" if value is None else str(value)


def remarks(outcome: DiffOutcome) -> list[str]:
    """Returns sentences on what is wrong with either run by itself, and on what was assumed."""
    diff = outcome.diff
    assert diff is not None
    lines = []
    summary_tells_of_failure = diff.summary.startswith("Only the")
    for which, run in zip(("old", "new"), outcome.diagnoses, strict=True):
        if run.verdict == "failed" and not summary_tells_of_failure:
            lines.append(f"The {which} run failed by itself: {run.summary}")
    lines += diff.notes
    lines += [f"{run.name}: {notice}" for run in outcome.diagnoses for notice in run.notices]
    if diff.grade != "different":
        lines.append(_NO_PROOF)
    return lines


def figures(diff: Diff) -> list[Figure]:
    """Returns a figure of both curves, and then one of their gap if they have one."""
    curve = diff.curve
    if curve is None:
        return []
    onsets = [] if diff.first_step is None else [diff.first_step]
    new = Line(f"{curve.name}, new", curve.step, curve.new)
    old = Line(f"{curve.name}, old", curve.step, curve.old, muted=True)
    both = Figure([new, old], diff.unit, "value", onsets=onsets)
    if diff.grade == "identical" or not curve.gap.any():
        return [both]
    gap = Line("new less old, in % of old", curve.step, 100 * curve.gap)
    # A gap is drawn as a reward is: on a linear scale, and by its means.
    return [both, Figure([gap], diff.unit, "gap in %", higher_is_better=True, onsets=onsets)]


def plain_text(outcome: DiffOutcome) -> str:
    """Returns a diff as lines of text, for reports that have no layout of their own."""
    diff = outcome.diff
    assert diff is not None
    lines = [
        f"{diff.grade}: {diff.summary}",
        f"{diff.new} against {diff.old}: {overview(diff)}. {gate_sentence(outcome)}",
    ]
    if diff.points_to:
        lines.append(f"Look at: {diff.points_to}")
    lines += [f"Changed: {line}" for line in changes(diff)]
    return "\n".join((*lines, *remarks(outcome)))
