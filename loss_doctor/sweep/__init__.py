"""Compares the runs of a sweep: which is best, which stalled, and what the bad ones share.

Throughout this package a run is known by its index in the outcome's diagnoses. A bad run failed or stalled.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.ranking import Entry, Pattern, Ranking, Sweep
from loss_doctor.model.results import Diagnosis, Outcome, run_of
from loss_doctor.model.run import Run
from loss_doctor.sweep.caveats import Caveats, caveats_of
from loss_doctor.sweep.curves import RankedCurve
from loss_doctor.sweep.differences import Missing, VariedSetting, causes_among, differences
from loss_doctor.sweep.metric import Metric, default_metric, named_metric, training_loss_metric
from loss_doctor.sweep.patterns import find_patterns
from loss_doctor.sweep.stalls import stalled


@np.errstate(all="ignore")  # logs hold any number at all
def compare(outcome: Outcome, by: str | None = None) -> Sweep:
    """Ranks the outcome's runs by the series named `by`, or else by the default metric."""
    diagnoses = outcome.diagnoses
    if not diagnoses:
        return Sweep((), outcome.errors, outcome.fail_on)
    runs = [run.keeping(run.surviving) for run in map(run_of, diagnoses)]
    failed = [diagnosis.verdict == "failed" for diagnosis in diagnoses]
    default = default_metric(runs, failed)
    metric = default if by is None else named_metric(runs, by)
    curves = metric.curves
    costs = [curve.lowest_cost if curve else math.inf for curve in curves]
    best_first = sorted(range(len(runs)), key=lambda index: (failed[index], costs[index]))

    settings = differences([run.hyperparameters for run in runs])
    causes = causes_among(settings)
    seeds = [setting for setting in settings if setting.is_seed]
    with_settings = [index for index, run in enumerate(runs) if run.hyperparameters]
    stalls = _stalls(default, diagnoses, runs)
    bad = np.array(failed) | stalls
    patterns = find_patterns(causes, with_settings, bad)

    ranked_curves = {index: curve for index in best_first if (curve := curves[index]) and not failed[index]}
    seeded_runs = [index for index in with_settings if not bad[index]] if seeds else []
    configs = {index: tuple(setting.values[index] for setting in causes) for index in seeded_runs}
    caveats = caveats_of(ranked_curves, configs)
    notes = [
        *_notes_on_winner(diagnoses[best_first[0]]),
        *caveats.notes,
        *metric.notes,
        *_notes_on_missing_series(metric, failed),
        *_notes_on_settings(len(runs) - len(with_settings), causes, patterns, bad[with_settings].tolist()),
    ]

    # A sweep that evaluates only at its end has no evaluation curves to draw.
    drawn = metric if any(curve and curve.has_enough_points for curve in curves) else training_loss_metric(runs)
    entries = (
        _entry(index, diagnoses[index], curves[index], drawn.curves[index], settings, stalls[index], caveats)
        for index in best_first
    )
    blamed = [name for pattern in patterns for name in pattern.settings]
    ranking = Ranking(
        by=metric.name,
        runs=tuple(entries),
        patterns=tuple(patterns),
        higher_is_better=metric.higher_is_better,
        smoothed=any(curve and curve.is_smoothed for curve in curves),
        unit=next((curve.unit for index in best_first if (curve := curves[index])), "step"),
        notes=tuple(notes),
        columns=tuple(dict.fromkeys(blamed + [setting.name for setting in causes + seeds])),
        draws_training_loss=drawn is not metric,
    )
    return Sweep(diagnoses, outcome.errors, outcome.fail_on, ranking)


def _stalls(default: Metric, diagnoses: Sequence[Diagnosis], runs: Sequence[Run]) -> list[bool]:
    """Returns whether each run stalled, going by the default metric whatever the runs are ranked by.

    A run with too few evaluations is judged by its training loss.
    """
    stalls = stalled(default.curves, diagnoses, runs)
    too_few_points = [
        index
        for index, curve in enumerate(default.curves)
        if diagnoses[index].verdict != "failed" and not (curve and curve.has_enough_points)
    ]
    if too_few_points and not default.higher_is_better:
        by_training_loss = stalled(training_loss_metric(runs).curves, diagnoses, runs)
        for index in too_few_points:
            stalls[index] = by_training_loss[index]
    return stalls


def _settings_of_run(settings: Sequence[VariedSetting], index: int) -> dict[str, Value]:
    own = ((name, values[index]) for name, values in settings)
    return {name: value for name, value in own if not isinstance(value, Missing)}


def _entry(
    index: int,
    diagnosis: Diagnosis,
    curve: RankedCurve | None,
    drawn: RankedCurve | None,
    settings: Sequence[VariedSetting],
    is_stalled: bool,
    caveats: Caveats,
) -> Entry:
    best_step = last_step = None
    if curve and curve.unit != "reading":
        best_step, last_step = float(curve.x[curve.best_index]), float(curve.x[-1])
    return Entry(
        name=diagnosis.name,
        best=curve.sign * curve.lowest_cost if curve else None,
        best_step=best_step,
        settings=_settings_of_run(settings, index),
        verdict=diagnosis.verdict,
        stalled=is_stalled,
        tied=index in caveats.tied,
        short=index in caveats.short,
        last_step=last_step,
        diagnosis=diagnosis,
        curve=(drawn.x, drawn.sign * drawn.cost) if drawn else (np.zeros(0), np.zeros(0)),
    )


def _notes_on_winner(winner: Diagnosis) -> list[str]:
    if winner.verdict != "failed" and any(finding.traits.doubts_learning for finding in winner.findings):
        return ["Even the first run did not clearly learn, so the order may say little."]
    return []


def _notes_on_missing_series(metric: Metric, failed: Sequence[bool]) -> list[str]:
    lacking = sum(not has_failed and not curve for has_failed, curve in zip(failed, metric.curves, strict=True))
    if lacking and metric.name:
        return [f"Not ranked, for lack of {metric.name}: {counted(lacking, 'run')}."]
    return []


def _notes_on_settings(
    lacking: int, causes: Sequence[VariedSetting], patterns: Sequence[Pattern], bad: list[bool]
) -> list[str]:
    """`lacking` counts the runs without settings, and `bad` has a flag for each of the others."""
    if not bad:
        return ["No settings were found. Print them before training, or save a config.json in each run's folder."]
    notes = []
    if lacking:
        notes.append(f"No settings were found for {counted(lacking, 'run')}, which no pattern counts.")
    if causes and not patterns and 1 < sum(bad) < len(bad):
        notes.append("No setting separates the runs that failed or stalled by more than chance would.")
    return notes
