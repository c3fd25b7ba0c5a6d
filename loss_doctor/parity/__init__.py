"""Grades whether two runs are the same training, and says where and how they begin to differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted, listed, share, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.diff import Diff, SeriesGap, SharedCurve
from loss_doctor.model.run import Run
from loss_doctor.parity.changes import as_reported
from loss_doctor.parity.grading import Grading, RunPair
from loss_doctor.parity.shared import SharedSeries, shared_series
from loss_doctor.stats.pairing import steps_of
from loss_doctor.stats.robust import median, sample

_OPENING_READINGS = 10  # that show how alike two runs start
_NEARLY_ALL = 0.9  # of a run's steps; logging intervals account for the rest


@np.errstate(all="ignore")  # logs hold any number at all
def diff_of(old: Run, new: Run, seeds: Sequence[Run] = (), rtol: float | None = None) -> Diff:
    """Grades two runs. `seeds` are other seeds of `old`. Raises LossDoctorError if they share no series or step."""
    pair = RunPair(old, new, seeds, rtol)
    grading = pair.grade()
    departure = grading.departure if pair.same_batches else None
    plotted = _series_to_plot(grading, pair.main)
    return Diff(
        grade=grading.grade,
        same_batches=pair.same_batches,
        first_step=_int_if_whole(departure.step) if departure else None,
        first_series=masked(departure.shared.name) if departure else None,
        settings=tuple(map(as_reported, pair.changed_settings)),
        summary=masked(f"{grading.summary}."),
        old=old.name,
        new=new.name,
        unit=pair.unit,
        shared_from=_int_if_whole(float(pair.main.step[0])),
        shared_to=_int_if_whole(float(pair.main.step[-1])),
        shape=grading.shape,
        points_to=grading.points_to,
        series=tuple(map(_series_gap, pair.series)),
        notes=tuple(map(masked, _notes(pair, grading))),
        curve=SharedCurve(masked(plotted.name), plotted.step, plotted.old, plotted.new, plotted.gap),
    )


def closest(candidates: Sequence[Run], new: Run) -> Run | None:
    """Returns the candidate that starts most like `new`, or None if none can be compared with it."""
    opening_gaps = {}
    for candidate in candidates:
        with suppress(LossDoctorError), np.errstate(all="ignore"):
            main = shared_series(candidate, new)[0]
            opening_gaps[candidate] = median(np.abs(main.gap[:_OPENING_READINGS]))
    return min(opening_gaps, key=lambda candidate: opening_gaps[candidate], default=None)


def _series_to_plot(grading: Grading, main: SharedSeries) -> SharedSeries:
    """Returns the series that decided the grade if it has a curve to draw, and else the main one."""
    deciding = grading.departure.shared if grading.departure else grading.series
    return deciding if deciding is not None and len(deciding) > 1 else main


def _notes(pair: RunPair, grading: Grading) -> Iterator[str]:
    """Yields what was assumed, and what could not be compared."""
    if grading.went_by_seeds and pair.seed_distances:
        allowed = listed(
            f"{share(measured.allowed / abs(measured.old or 1))} in {measured.shared.name}"
            for measured in pair.seed_distances
        )
        if pair.seed_series:
            yield f"Going by {counted(len(pair.seed_series), 'seed run')}, seeds may differ by {allowed}."
        else:
            yield f"With no --seed-run, seeds were assumed to differ by up to {allowed}."
    runs = {"old": pair.old, "new": pair.new}
    for which, run in runs.items():
        steps = steps_of(run.leading) if run.leading else pair.main.step
        second_step = steps[min(1, len(steps) - 1)]
        if np.ptp(pair.main.step) < _NEARLY_ALL * (steps[-1] - second_step):
            span = f"{step_label(steps[0])}-{step_label(steps[-1])}"
            yield f"The {which} run has {pair.unit}s {span}; only those that both have were compared."
    lacking = " or the ".join(which for which, run in runs.items() if not run.hyperparameters)
    if lacking:
        yield f"No settings were found for the {lacking} run. Print them, or save a config.json beside the log."
    ungraded = [shared.name for shared in pair.series if not shared.is_graded and shared.differs.any()]
    if ungraded and grading.grade == "identical":
        yield f"These differ, and were not counted as they may be timers: {listed(ungraded)}."
    if pair.main.is_averaged:
        yield "The run that logs more often was averaged over the other's intervals."


def _int_if_whole(step: float) -> float:
    return int(step) if step.is_integer() else step


def _series_gap(shared: SharedSeries) -> SeriesGap:
    gaps = np.where(shared.differs, np.abs(shared.gap), 0)
    return SeriesGap(masked(shared.name), len(shared), median(sample(gaps)), float(gaps.max()), shared.is_graded)
