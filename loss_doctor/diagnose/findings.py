"""Turns a symptom into a finding: its place in the log, its proof, and what to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from loss_doctor.diagnose.judging import Observation
from loss_doctor.display.masking import masked
from loss_doctor.display.wording import duration, number
from loss_doctor.measure import Measurements
from loss_doctor.model.log import Fact, Quote
from loss_doctor.model.results import Evidence, Finding, Subject
from loss_doctor.model.run import Run
from loss_doctor.model.series import Role, Series
from loss_doctor.rules.base import Tag

# Of a flood of spikes, only the worst get their lines quoted and their causes weighed.
_MOST_EXPLAINED = 20
_LONGEST_QUOTE = 400  # characters
_WORTH_MENTIONING_SECONDS = 60  # that a job ran on after the onset

# What the settings files around a run say. Only causes go by them, so a verdict is the same with or without.
FactsBeside = Callable[[], Mapping[Fact, str]]


def to_findings(
    observed: Sequence[Observation], roots: Sequence[int | None], measurements: Measurements, beside: FactsBeside
) -> list[Finding]:
    """Makes a finding of each observation. `roots` holds the index of the one that leads its incident, or None."""
    run = measurements.whole
    led_to_error = {root for root, observation in zip(roots, observed, strict=True) if observation.severity == "error"}
    # An incident is as grave as its worst finding, so a reason for a lower rating would belie it.
    observed = [own._replace(why_no_higher="") if at in led_to_error else own for at, own in enumerate(observed)]
    findings = [_bare_finding(observation, root, run) for observation, root in zip(observed, roots, strict=True)]
    leaders = [index for index, root in enumerate(roots) if root is None and findings[index].severity != "info"]
    if not leaders:
        return findings
    leaders.sort(key=lambda index: (findings[index].severity != "error", -(findings[index].size or np.inf)))
    to_quote = {index: _readings_to_quote(observed[index], run) for index in leaders[:_MOST_EXPLAINED]}
    quotes = run.origin.quote([int(series.row[at]) for readings in to_quote.values() for series, at in readings])
    facts = beside()
    led_to_burst = {root for root, (_, symptom, *_) in zip(roots, observed, strict=True) if Tag.BURST in symptom.tags}
    for index, readings in to_quote.items():
        quoted = [quotes.get(int(series.row[at])) or _as_numbers(run, series, at) for series, at in readings]
        finding = replace(findings[index], evidence=(*map(_evidence, quoted), *findings[index].evidence))
        seen_in = observed[index].stage or observed[index].attempt
        is_outlived = finding.traits.subject is Subject.JOB and finding.severity != "error"
        if seen_in is None or is_outlived:  # it may lie among readings that a restart overtook
            seen_in = Measurements(run, run)
        findings[index] = _explained(finding, observed[index], seen_in, facts, has_burst=index in led_to_burst)
    findings = _with_one_incident_for_each_mistake(findings, leaders, observed)
    return _with_retryable(findings, observed, measurements)


def _with_retryable(
    findings: list[Finding], observed: Sequence[Observation], measurements: Measurements
) -> list[Finding]:
    """Marks each error as retryable or not. A symptom is as curable as its root, unless a restart lies between."""
    from loss_doctor.diagnose.retry import is_retryable

    def retryable(index: int) -> bool:
        root = findings[index].caused_by
        if root is None or findings[root].severity != "error":
            root = index
        first, last = findings[root].index or 0, findings[index].index or 0
        if any(first < restart <= last for restart in measurements.whole.restarts):
            root = index
        return is_retryable(observed[root], findings[root], measurements)

    return [
        replace(finding, retryable=retryable(index)) if finding.severity == "error" else finding
        for index, finding in enumerate(findings)
    ]


def _with_one_incident_for_each_mistake(
    findings: list[Finding], leaders: Sequence[int], observed: Sequence[Observation]
) -> list[Finding]:
    """Joins the incidents that share a cause which affects the whole run."""
    from loss_doctor.diagnose.causes import WHOLE_RUN_CAUSES

    first_causes = {index: findings[index].causes[0].name for index in leaders if findings[index].causes}
    explained = [index for index, cause in first_causes.items() if cause in WHOLE_RUN_CAUSES]
    # Of equally grave findings, the one that states the mistake's own trace leads.
    explained.sort(key=lambda index: (findings[index].severity != "error", observed[index].symptom.sign is None))
    leader_of_cause: dict[tuple[str, Measurements | None], int] = {}  # another fold or model has its own incidents
    led_by: dict[int | None, int] = {}
    for index in explained:
        led_by[index] = leader_of_cause.setdefault((first_causes[index], observed[index].stage), index)
    joined = []
    for index, finding in enumerate(findings):
        if led_by.get(index, index) != index:
            joined.append(replace(finding, caused_by=led_by[index], causes=()))
        else:
            joined.append(replace(finding, caused_by=led_by.get(finding.caused_by, finding.caused_by)))
    return joined


def _bare_finding(observation: Observation, root: int | None, run: Run) -> Finding:
    """The finding with its position in the log, and as yet without causes or quoted readings."""
    symptom = observation.symptom
    loss = run.loss
    at, end = symptom.at, symptom.end

    def index_of(row: int) -> int | None:
        return None if loss is None else max(0, loss.count_before(row + 1) - 1)

    line = file = None
    if symptom.events:
        line, file = symptom.events[0].line, symptom.events[0].file
    elif at:
        line = run.origin.line_of(at.row)
    quoted = [Quote(event.text, event.line) for event in symptom.events]
    reason = [f"It is not rated higher, because {observation.why_no_higher}."] if observation.why_no_higher else []
    return Finding(
        observation.rule.name,
        observation.severity,
        masked(symptom.message),
        symptom.series,
        index=index_of(at.row) if at else None,
        step=_int_if_whole(at.step) if at else None,
        epoch=_int_if_whole(at.epoch) if at else None,
        line=line,
        file=file or run.origin.file or None,
        recovered_index=index_of(end.row) if end else None,
        recovered_step=_int_if_whole(end.step) if end else None,
        caused_by=root,
        evidence=tuple(map(_evidence, quoted)),
        context=tuple(map(masked, (*symptom.details, *reason))),
        size=symptom.magnitude,
        traits=observation.rule.traits,
        place=_place_of(observation),
        is_left_behind=observation.rolled_back,
    )


def _place_of(observation: Observation) -> str:
    peak, part = observation.symptom.peak, observation.part
    attempt = "(before the counter went back)" if peak and observation.attempt and not part else ""
    return " ".join(filter(None, (peak and f"at {peak}", part and f"in {part}", attempt)))


def _int_if_whole(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def _evidence(quote: Quote) -> Evidence:
    text = masked(quote.text)
    return Evidence(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]} ...", quote.line)


def _readings_to_quote(observation: Observation, run: Run) -> list[tuple[Series, int]]:
    """The reading before the onset and that at it, or a trend's two ends. A peak is quoted too."""
    symptom = observation.symptom
    if symptom.at is None or symptom.events:
        return []
    for series in (run.loss, *run.others):
        if not series or (series.name != symptom.series and series.role is not Role.LOSS_OMITTED):
            continue
        onset = series.count_before(symptom.at.row)
        if onset >= len(series) or series.row[onset] != symptom.at.row:
            continue
        first, last = 0, len(series) - 1
        # The log may go on with another fold or model.
        if symptom.curve and symptom.curve.name == series.name:
            first, last = (series.count_before(int(row)) for row in symptom.curve.series.row[[0, -1]])
        elif observation.stage:
            stage = observation.stage.run
            own = next((other for other in (stage.loss, *stage.others) if other and other.name == series.name), series)
            first, last = (series.count_before(int(row)) for row in own.row[[0, -1]])
        indices = [onset, last] if observation.rule.traits.subject is Subject.TREND else [onset - 1, onset]
        if symptom.peak:
            indices.append(series.count_before(symptom.peak.row))
        return [(series, index) for index in dict.fromkeys(indices) if min(first, onset) <= index < len(series)]
    return []


def _as_numbers(run: Run, series: Series, index: int) -> Quote:
    """Words a reading whose line cannot be quoted. A loss gets the gradient norm and learning rate of its step."""
    at = series.moment(index)
    parts = [f"{series.name} {number(series.value[index])}"]
    roles = (Role.GRAD_NORM, Role.LEARNING_RATE) if series is run.loss else ()
    for other in filter(None, map(run.first, roles)):
        next_index = other.count_before(at.row)
        for near in (next_index, next_index - 1):
            if 0 <= near < len(other) and other.moment(near).step == at.step:
                parts.append(f"{other.name} {number(other.value[near])}")
                break
    return Quote(f"{at}: {', '.join(parts)}", run.origin.line_of(at.row))


def _explained(
    finding: Finding, observation: Observation, measurements: Measurements, facts: Mapping[Fact, str], has_burst: bool
) -> Finding:
    """The finding with its causes, context and checkpoints."""
    # Loaded here, since a healthy run has no use for them.
    from loss_doctor.diagnose.causes import causes_of
    from loss_doctor.diagnose.checkpoints import Checkpoints, checkpoints_around
    from loss_doctor.diagnose.next_step import next_step
    from loss_doctor.diagnose.onset_context import OnsetContext
    from loss_doctor.measure.setup import Setup

    onset = OnsetContext(measurements, observation.rule, observation.symptom, Setup(measurements.run, facts))
    traits = observation.rule.traits
    causes = causes_of(onset)
    context = [] if traits.subject is Subject.TREND else onset.context(with_gradients=not has_burst)
    # Where a score went on improving, the best loss does not say which weights to keep.
    may_keep = traits.checkpoint == "keep" and all(cause.name != "overconfident" for cause in causes)
    needs_checkpoint = may_keep or (traits.checkpoint and finding.severity == "error")
    # What was saved since an earlier fold or model is another model's.
    saved = checkpoints_around(onset) if needs_checkpoint and not observation.rolled_back else Checkpoints()
    if saved.good and saved.is_close:
        context.append(f"{masked(saved.good)} was saved only shortly before the onset, so the trouble may come back.")
    if saved.passed_over:
        context.append(f"Not offered, since it was saved only shortly before the onset: {masked(saved.passed_over)}.")
    # The last reading of an overtaken attempt is not the job's.
    ran_on = observation.symptom.lasting and traits.subject is not Subject.JOB and not observation.attempt
    seconds = onset.seconds_after() if ran_on else None
    has_a_sure_onset = observation.symptom.curve is None or Tag.ABRUPT in observation.symptom.tags
    if seconds and seconds >= _WORTH_MENTIONING_SECONDS and has_a_sure_onset:
        context.append(f"From {onset.first_loss_since} to its last loss, the job ran for about {duration(seconds)}.")
    return replace(
        finding,
        last_good_step=_int_if_whole(onset.last_good.step) if onset.last_good else None,
        context=(*finding.context, *context),
        causes=tuple(replace(cause, explanation=masked(cause.explanation)) for cause in causes),
        next_step=None if causes else next_step(onset),
        checkpoint=saved.good and masked(saved.good),
        unsafe_checkpoints=tuple(map(masked, saved.unsafe)),
        lost_checkpoint=saved.lost and masked(saved.lost),
        seconds_after=seconds,
    )
