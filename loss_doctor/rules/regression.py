from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from loss_doctor.display.wording import counted, distance, listed, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.measure import Measurements
from loss_doctor.model.diff import Diff
from loss_doctor.model.results import Comparison, RuleTraits, Subject
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role
from loss_doctor.rules.base import Notice, Result, Rule, Setting, Size, Skip, Symptom, Tag, Thresholds
from loss_doctor.stats.comparison import Gap, opening_of
from loss_doctor.stats.determinism import first_difference
from loss_doctor.stats.pairing import Pair, aims, by_reward, paired, unit_of

_MANUAL = """
Over the last quarter of the steps that it shares with the `--baseline` runs, the training or evaluation loss is
worse than theirs by more than the tolerance, noise and another seed together explain. An RL run is compared by its
reward. Runs are aligned by step, so formats, logging intervals and lengths may differ. A run that lags for a while
and catches up passes. Several baselines never allow more than the most lenient of them would by itself.

A tolerance of 0 is the determinism check: it names the first shared step at which the values differ, in either
direction, by more than the two logs' rounding.
"""
# A slow starter must have caught up by the last quarter, so by here it is well on its way.
_LIVE_SHARE = 2 / 3
_WHOLE = 0.9  # of the steps; logging intervals and early stopping account for the rest


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    if not measurements.whole.baselines:
        raise Skip("no --baseline given")
    run = measurements.run
    tolerance = thresholds["tolerance"]
    baselines = [Measurements(baseline).run for baseline in measurements.whole.baselines]
    uses_rewards = by_reward(run) and (run.loss is None or any(map(by_reward, baselines)))
    pairs, notices = _pairs(run, baselines, uses_rewards)
    diff = None if run.live else _diff(measurements.whole)
    if diff:
        yield diff
    if tolerance == 0:
        has_losses_too = uses_rewards and run.loss and all(baseline.loss for baseline in baselines)
        loss_pairs = _pairs(run, baselines, uses_rewards=False)[0] if has_losses_too else []
        yield from _first_differences([*pairs, *loss_pairs])
    else:
        opening = max(map(opening_of, pairs[0].theirs))
        gaps = [(pair, Gap(pair.ours, pair.theirs, tolerance, uses_rewards, opening)) for pair in pairs]
        for pair, gap in gaps:
            yield _comparison(pair, (gap.value, gap.baseline, gap.limit), (gap.first, gap.last), not gap.is_worse)
        _, training_gap = gaps[0]
        # The run's first stage may share its step numbers with the baseline's last.
        has_stages_left = any(len(baseline.stages) > len(run.stages) for baseline in baselines)
        is_early = training_gap.covered < _LIVE_SHARE or has_stages_left
        if worse := [(pair, gap) for pair, gap in gaps if gap.is_worse]:
            yield _regression(worse, is_early, diff)
    yield from map(Notice, (*_coverage_notices(pairs[0], baselines), *notices))


def _diff(run: Run) -> Diff | None:
    """Diffs the run against the baseline that starts most like it, with the others as seeds. Steps must be equal."""
    from loss_doctor.parity import closest, diff_of

    if (old := closest(run.baselines, run)) is None:
        return None
    return diff_of(old, run, [other for other in run.baselines if other is not old and closest([old], other)])


def _pairs(run: Run, baselines: Sequence[Run], uses_rewards: bool) -> tuple[list[Pair], list[str]]:
    """Pairs the run's series with the baselines'. If the evaluations cannot be compared, a notice says why."""
    training, evaluation = aims(run, uses_rewards)
    if not training:
        raise Skip("no training loss in the log")
    pairs = [paired(training, [(baseline.name, aims(baseline, uses_rewards)[0]) for baseline in baselines])]
    theirs = [(baseline.name, aims(baseline, uses_rewards)[1]) for baseline in baselines]
    if not evaluation:
        missed = [series[0].name for _, series in theirs if series and not run.live]
        return pairs, [f"The baseline's {name} was not compared: this run logs none." for name in missed[:1]]
    try:
        return [*pairs, paired(evaluation, theirs)], []
    except LossDoctorError as reason:
        return pairs, [f"{evaluation[0].name} was not compared: {reason}"]


def _comparison(pair: Pair, levels: tuple[float, float, float], steps: tuple[float, float], passed: bool) -> Comparison:
    end = min(float(points.step[-1]) for points in pair.theirs)
    first, last, end = (int(step) if step.is_integer() else step for step in (*steps, end))
    higher_is_better = pair.series.role is Role.REWARD
    curves = (pair.ours, *pair.theirs)
    return Comparison(
        pair.series.name,
        *levels,
        first,
        last,
        passed,
        higher_is_better,
        len(pair.theirs),
        end,
        unit_of(pair.series),
        curves,
    )


def _coverage_notices(pair: Pair, baselines: Sequence[Run]) -> Iterator[str]:
    ours = pair.ours.step
    unit = unit_of(pair.series)
    start, end = max(points.step[0] for points in pair.theirs), min(points.step[-1] for points in pair.theirs)
    first, last = max(start, ours[0]), min(end, ours[-1])
    if last - first < _WHOLE * (end - start):
        covered, whole = f"{step_label(first)}-{step_label(last)}", f"{step_label(start)}-{step_label(end)}"
        yield f"It covers only part of the baseline: {unit}s {covered} of {whole}."
    if last - ours[0] < _WHOLE * (ours[-1] - ours[0]):
        yield f"The baseline ends at {unit} {step_label(end)} of {step_label(ours[-1])}; the rest was not compared."
    used = {points.run for points in pair.theirs}
    if unused := [baseline.name for baseline in baselines if baseline.name not in used]:
        yield f"Baselines left out, as copies of another or as not covering these {unit}s: {listed(unused)}."


def _regression(worse: Sequence[tuple[Pair, Gap]], is_early: bool, diff: Diff | None) -> Symptom:
    """The symptom of the series that parted from the baseline first."""
    onsets = [(pair.series.moment(gap.onset()), pair, gap) for pair, gap in worse]
    at, pair, gap = min(onsets, key=lambda onset: onset[0].row)
    tags = {Tag.EARLY} if is_early else set()
    if not any(gap.is_hopeless for _, gap in worse):
        tags.add(Tag.MAY_CATCH_UP)
    baselines = "the baseline" if len(pair.theirs) == 1 else counted(len(pair.theirs), "baseline")
    parting = f"the curves part at {at}"
    # On the same batches, the first step that differs shows long before the noise lets the curves part.
    if diff and diff.first_step is not None and pair.series.step is not None:
        at = pair.series.moment(min(int(pair.ours.step.searchsorted(diff.first_step)), len(pair.series) - 1))
        parting = f"{diff.first_series} first differs at {diff.unit} {step_label(diff.first_step)}"
    message = f"{_label(pair)} is {distance(gap.value, gap.baseline)} worse than {baselines}; {parting}"
    share = abs(gap.value / gap.baseline - 1) if gap.baseline else None
    return Symptom(Size.RUINOUS, message, at, pair.series.name, magnitude=share, tags=frozenset(tags))


def _label(pair: Pair) -> str:
    return "Loss" if pair.series.role is Role.LOSS else pair.series.name


def _first_differences(pairs: Sequence[Pair]) -> Iterator[Result]:
    """The determinism check: compares each pair exactly, and reports the earliest difference."""
    symptoms = []
    for pair in pairs:
        shared = np.flatnonzero(np.all([np.isin(pair.ours.step, points.step) for points in pair.theirs], axis=0))
        if not len(shared):
            reason = f"its {pair.series.name} shares no step with the baseline's, so --tolerance 0 cannot compare it."
            if pair is pairs[0]:
                raise LossDoctorError(reason)
            yield Notice(reason[0].upper() + reason[1:])
            continue
        differences = sorted(found for points in pair.theirs if (found := first_difference(pair.ours, points)))
        index, theirs = differences[0] if differences else (int(shared[-1]), float(pair.ours.value[shared[-1]]))
        value = float(pair.ours.value[index])
        steps = pair.ours.step[[min(shared[0], index), index]].tolist()
        yield _comparison(pair, (value, theirs, theirs), tuple(steps), not differences)
        if differences:
            at = pair.series.moment(index)
            message = f"{_label(pair)} first differs from the baseline at {at}: {value:.9g} against {theirs:.9g}"
            symptoms.append(Symptom(Size.RUINOUS, message, at, pair.series.name, tags=frozenset({Tag.DETERMINISM})))
    yield from sorted(symptoms, key=lambda symptom: symptom.row)[:1]


RULE = Rule(
    "regression",
    "The loss, evaluation loss or reward is worse than the baseline's by more than noise and tolerance",
    _MANUAL,
    _check,
    {
        "tolerance": Setting(
            0.03, "Allowed excess as a share of the baseline, on top of what chance explains. `--tolerance` sets it."
        )
    },
    traits=RuleTraits(Subject.TREND, precursor=True, checkpoint=None, against_baseline=True),
    spans_stages=True,
)
