"""What was measured about a run, and what each rule and the policy made of it, for `export --explain`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.diagnose.earlier_parts import stages_of
from loss_doctor.diagnose.judging import judge
from loss_doctor.display.wording import counted, number, step_label, times
from loss_doctor.errors import LossDoctorError
from loss_doctor.measure import Measurements
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import Explanation
from loss_doctor.model.run import Run
from loss_doctor.policy.base import Level
from loss_doctor.rules import RULES
from loss_doctor.rules.base import NoFinding, Rule, Skip
from loss_doctor.settings import Settings
from loss_doctor.stats.estimate import Interval

_MOST_LINES_PER_RULE = 3  # the rest are only counted


@np.errstate(all="ignore")
def explanation_of(run: Run, settings: Settings) -> Explanation:
    """Describes the measurements and rulings of a run, or of its last stage if it has several."""
    whole = Measurements(run)
    measurements = stages_of(run)[-1] if run.stages else whole
    curves = filter(None, (measurements.training, measurements.evaluation, measurements.metric, measurements.reward))
    facts = {curve.name: list(_described(curve)) for curve in curves}
    if facts:
        facts["the run"] = [f"took at least {step_label(measurements.steps)} steps"]
        if measurements.is_resumed:
            facts["the run"].append("was resumed")
        if measurements.chance_level:
            facts["the run"].append(f"ends at chance level for {measurements.chance_level.classes:,} classes")
    ending = whole.ending
    facts["the ending"] = [
        ending.outcome.name.lower().replace("_", " "),
        f"progress: {ending.progress}",
        f"last attempt's error: {ending.error}",
        f"closing: {ending.closing}",
    ]
    rulings = {rule.name: _ruling(rule, whole if rule.spans_stages else measurements, settings) for rule in RULES}
    return Explanation(facts, rulings)


def _described(curve: SeriesCurve) -> Iterator[str]:
    for name, bin_index in (("start", 0), ("best", curve.best_bin), ("end", -1)):
        yield f"{name} {_with_bounds(curve.interval(curve.fit.fitted(bin_index)))}"
    if curve.has_scale:
        gain, lowest, highest = curve.fall.share
        yield f"improved by {gain:.1%} ({lowest:.1%} to {highest:.1%}), with noise of {curve.noise:.1%}"
    if rise := curve.rise:
        certainty = rise.change.exceeds().name.lower()
        yield f"got worse from {curve.moment(rise.onset)}, to {times(rise.change.ratio)} its best level ({certainty})"
    if curve.final_repeats > 1:
        yield f"ends with {counted(curve.final_repeats, 'equal reading')}"


def _with_bounds(interval: Interval) -> str:
    return f"{number(interval.value)} ({number(interval.low)} to {number(interval.high)})"


def _ruling(rule: Rule, measurements: Measurements, settings: Settings) -> list[str]:
    try:
        judgement = judge(rule, measurements, settings)
    except (Skip, LossDoctorError) as refusal:
        return [f"not checked: {refusal}"]
    lines = [f"{observation.severity}: {observation.symptom.message}" for observation in judgement.observed]
    for symptom, ruling in judgement.withheld:
        outcome = "in doubt" if ruling.level is Level.DOUBT else "silent"
        lines.append(f"{outcome}, because {ruling.reason}: {symptom.message}")
    lines += [f"silent: {result.reason}" for result in judgement.others if isinstance(result, NoFinding)]
    if len(lines) > _MOST_LINES_PER_RULE:
        return [*lines[:_MOST_LINES_PER_RULE], f"and {len(lines) - _MOST_LINES_PER_RULE:,} more"]
    return lines or ["silent: the log has no sign of it"]
