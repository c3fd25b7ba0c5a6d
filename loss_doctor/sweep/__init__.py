"""Compares the runs of a sweep: which is best, which stalled, and what the bad ones share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.ranking import Entry, Pattern, Ranking, Sweep
from loss_doctor.model.results import Diagnosis, Outcome, run_of
from loss_doctor.model.run import Run
from loss_doctor.sweep.differences import Difference, Gap, causes_among, differences
from loss_doctor.sweep.fairness import Field
from loss_doctor.sweep.measure import Measure, default_measure, named_measure, training_measure
from loss_doctor.sweep.patterns import find_patterns
from loss_doctor.sweep.stalls import stalled
from loss_doctor.sweep.tracks import Track


@np.errstate(all="ignore")  # logs hold any number at all
def compare(outcome: Outcome, by: str | None = None) -> Sweep:
    diagnoses = outcome.diagnoses
    if not diagnoses:
        return Sweep((), outcome.errors, outcome.fail_on)
    runs = [run_of(one).keeping(run_of(one).surviving) for one in diagnoses]
    sound = [one.verdict != "failed" for one in diagnoses]
    usual = default_measure(runs, sound)
    measure = usual if by is None else named_measure(runs, by)
    tracks, stalls = measure.tracks, _stalls(usual, diagnoses, runs)
    costs = [track.lowest if track else math.inf for track in tracks]
    order = sorted(range(len(runs)), key=lambda n: (not sound[n], costs[n]))

    settings = differences([run.hyperparameters for run in runs])
    causes, seeds = causes_among(settings), [setting for setting in settings if setting.is_seed]
    described = [n for n, run in enumerate(runs) if run.hyperparameters]
    bad = ~np.array(sound) | stalls
    patterns = find_patterns(causes, described, bad)

    running = {n: track for n in order if sound[n] and (track := tracks[n])}
    recipes = {n: tuple(setting.values[n] for setting in causes) for n in described if seeds and not bad[n]}
    field = Field(running, recipes) if running else None
    tied, short = (set(field.tied), set(field.short)) if field else (set(), set())
    notes = [*(field.notes() if field else ()), *measure.notes, *_on_missing_series(measure, sound)]
    if sound[order[0]] and any(one.traits.doubts_learning for one in diagnoses[order[0]].findings):
        notes.insert(0, "Even the first run did not clearly learn, so the order may say little.")
    notes += _on_settings(len(runs) - len(described), causes, patterns, bad[described].tolist())

    # A sweep that evaluates only at its end has no curves of that.
    drawn = measure if any(track and track.is_a_curve for track in tracks) else training_measure(runs)
    entries = (
        _entry(
            diagnoses[n],
            tracks[n],
            drawn.tracks[n],
            _own(settings, n),
            stalled=stalls[n],
            tied=n in tied,
            short=n in short,
        )
        for n in order
    )
    blamed = [name for pattern in patterns for name in pattern.settings]
    ranking = Ranking(
        by=measure.name,
        runs=tuple(entries),
        patterns=tuple(patterns),
        higher_is_better=measure.rising,
        smoothed=any(track and track.is_smoothed for track in tracks),
        unit=next((track.unit for n in order if (track := tracks[n])), "step"),
        notes=tuple(notes),
        _columns=tuple(dict.fromkeys(blamed + [setting.name for setting in causes + seeds])),
        _draws_training_loss=drawn is not measure,
    )
    return Sweep(diagnoses, outcome.errors, outcome.fail_on, ranking)


def _stalls(usual: Measure, diagnoses: Sequence[Diagnosis], runs: Sequence[Run]) -> list[bool]:
    """By how training went, whatever the runs are ranked by. Where evaluations are too few, its loss must tell."""
    found = stalled(usual.tracks, diagnoses, runs)
    untold = [
        n
        for n, track in enumerate(usual.tracks)
        if diagnoses[n].verdict != "failed" and not (track and track.is_a_curve)
    ]
    if untold and not usual.rising:
        by_loss = stalled(training_measure(runs).tracks, diagnoses, runs)
        for n in untold:
            found[n] = by_loss[n]
    return found


def _own(settings: Sequence[Difference], place: int) -> dict[str, Value]:
    return {name: value for name, values in settings if not isinstance(value := values[place], Gap)}


def _entry(
    diagnosis: Diagnosis, track: Track | None, drawn: Track | None, settings: dict[str, Value], **marks: bool
) -> Entry:
    steps = track.x if track and track.unit != "reading" else None
    return Entry(
        name=diagnosis.name,
        best=track.sign * track.lowest if track else None,
        best_step=float(steps[track.best]) if track and steps is not None else None,
        settings=settings,
        verdict=diagnosis.verdict,
        last_step=None if steps is None else float(steps[-1]),
        _diagnosis=diagnosis,
        _curve=(drawn.x, drawn.sign * drawn.cost) if drawn else (np.zeros(0), np.zeros(0)),
        **marks,
    )


def _on_missing_series(measure: Measure, sound: Sequence[bool]) -> list[str]:
    lacking = sum(is_sound and not track for is_sound, track in zip(sound, measure.tracks, strict=True))
    return [f"Not ranked, for lack of {measure.name}: {counted(lacking, 'run')}."] * bool(lacking and measure.name)


def _on_settings(lacking: int, causes: Sequence[Difference], patterns: Sequence[Pattern], bad: list[bool]) -> list[str]:
    if not bad:
        return ["No settings were found. Print them before training, or save a config.json in each run's folder."]
    notes = [f"No settings were found for {counted(lacking, 'run')}, which no pattern counts."] * bool(lacking)
    if causes and not patterns and 1 < sum(bad) < len(bad):
        notes.append("No setting separates the runs that failed or stalled by more than chance would.")
    return notes
