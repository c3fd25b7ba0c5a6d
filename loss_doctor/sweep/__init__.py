"""Compares the runs of a sweep: which is best, which stalled, and what the bad ones share."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.model.ranking import Entry, Pattern, Ranking, Sweep
from loss_doctor.model.results import Diagnosis, Outcome
from loss_doctor.sweep.differences import Difference, Gap, causes_among, differences
from loss_doctor.sweep.fairness import Field
from loss_doctor.sweep.measure import Measure, default_measure, named_measure
from loss_doctor.sweep.patterns import find_patterns
from loss_doctor.sweep.stalls import stalled
from loss_doctor.sweep.tracks import Track


@np.errstate(all="ignore")  # logs hold any number at all
def compare(outcome: Outcome, by: str | None = None) -> Sweep:
    diagnoses = outcome.diagnoses
    if not diagnoses:
        return Sweep((), outcome.errors, outcome.fail_on)
    runs = [one._run.keeping(one._run.surviving) for one in diagnoses]
    sound = [one.verdict != "failed" for one in diagnoses]
    # Stalls are judged by how training went, whatever the runs are ranked by.
    usual = default_measure(runs, sound)
    measure = usual if by is None else named_measure(runs, by)
    stalls, tracks = stalled(usual.tracks, diagnoses, runs), measure.tracks
    costs = [track.lowest if track else math.inf for track in tracks]
    order = sorted(range(len(runs)), key=lambda n: (not sound[n], costs[n]))

    settings = differences([run.hyperparameters for run in runs])
    causes = causes_among(settings)
    seeds = [setting for setting in settings if setting.is_seed]
    described = [n for n, run in enumerate(runs) if run.hyperparameters]
    bad = ~np.array(sound) | stalls
    patterns = find_patterns(causes, described, bad)

    running = {n: track for n in order if not bad[n] and (track := tracks[n])}
    field = Field(running, _recipes(causes, described if seeds else [], len(runs))) if running else None
    tied, short = (set(field.tied), set(field.short)) if field else (set(), set())
    entries = (
        _entry(diagnoses[n], tracks[n], settings, n, stalled=stalls[n], tied=n in tied, short=n in short) for n in order
    )
    notes = [*(field.notes() if field else ()), *measure.notes, *_on_missing_series(measure, sound)]
    notes += _on_settings(len(runs) - len(described), causes, patterns, bad[described].tolist())
    leader = next((track for n in order if (track := tracks[n])), None)
    columns = dict.fromkeys(
        (*(name for one in patterns for name in one.settings), *(one.name for one in causes + seeds))
    )
    ranking = Ranking(
        measure.name,
        tuple(entries),
        tuple(patterns),
        measure.rising,
        any(track and track.is_smoothed for track in tracks),
        leader.unit if leader else "step",
        tuple(notes),
        tuple(columns),
    )
    return Sweep(diagnoses, outcome.errors, outcome.fail_on, ranking)


def _recipes(causes: Sequence[Difference], described: Sequence[int], count: int) -> list[Hashable | None]:
    known = {n: tuple(setting.values[n] for setting in causes) for n in described}
    return [known.get(n) for n in range(count)]


def _entry(
    diagnosis: Diagnosis, track: Track | None, settings: Sequence[Difference], place: int, **marks: bool
) -> Entry:
    own = {name: value for name, values in settings if not isinstance(value := values[place], Gap)}
    x, values = (track.x, track.sign * track.cost) if track else (np.zeros(0), np.zeros(0))
    has_steps = track and track.unit != "reading"
    return Entry(
        name=diagnosis.name,
        best=float(values[track.best]) if track else None,
        best_step=float(x[track.best]) if track and has_steps else None,
        settings=own,
        verdict=diagnosis.verdict,
        last_step=float(x[-1]) if has_steps else None,
        _diagnosis=diagnosis,
        _curve=(x, values),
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
