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
from loss_doctor.model.run import Role, Run, Series
from loss_doctor.rules.base import Tag

# Of a flood of spikes, only the worst get their lines quoted and their causes weighed.
_MOST_EXPLAINED = 20
_LONGEST_QUOTE = 400
_WORTH_MENTIONING_SECONDS = 60

# What the settings files around a run say. Only causes go by them, so a verdict is the same with or without.
FactsBeside = Callable[[], Mapping[Fact, str]]


def to_findings(
    observed: Sequence[Observation], roots: Sequence[int | None], measurements: Measurements, beside: FactsBeside
) -> list[Finding]:
    run = measurements.whole
    findings = [_located(one, root, run) for one, root in zip(observed, roots, strict=True)]
    leaders = [n for n, root in enumerate(roots) if root is None and findings[n].severity != "info"]
    leaders.sort(key=lambda n: (findings[n].severity != "error", -(findings[n].size or np.inf)))
    proofs = {n: _proof(observed[n], run) for n in leaders[:_MOST_EXPLAINED]}
    quotes = run.origin.quote([int(series.row[index]) for proof in proofs.values() for series, index in proof])
    facts = beside() if proofs else {}
    for n, proof in proofs.items():
        readings = [quotes.get(int(series.row[index])) or _as_numbers(run, series, index) for series, index in proof]
        finding = replace(findings[n], evidence=(*map(_evidence, readings), *findings[n].evidence))
        has_burst = any(root == n and Tag.BURST in one.symptom.tags for one, root in zip(observed, roots, strict=True))
        is_outlived = finding.traits.subject is Subject.JOB and finding.severity != "error"
        seen_in = (not is_outlived and observed[n].stage) or Measurements(run, run)
        findings[n] = _explained(finding, observed[n], seen_in, facts, has_burst)
    if not proofs:
        return findings
    return _with_retryable(_with_one_incident_for_each_mistake(findings, leaders, observed), observed, measurements)


def _with_retryable(
    findings: list[Finding], observed: Sequence[Observation], measurements: Measurements
) -> list[Finding]:
    """A symptom is as curable as what it follows from, unless the run had since been started again."""
    from loss_doctor.diagnose.retry import is_retryable

    def retryable(place: int) -> bool:
        root = findings[place].caused_by
        root = place if root is None or findings[root].severity != "error" else root
        first, last = findings[root].index or 0, findings[place].index or 0
        root = place if any(first < restart <= last for restart in measurements.whole.restarts) else root
        return is_retryable(observed[root], findings[root], measurements)

    return [replace(one, retryable=retryable(n)) if one.severity == "error" else one for n, one in enumerate(findings)]


def _with_one_incident_for_each_mistake(
    findings: list[Finding], leaders: Sequence[int], observed: Sequence[Observation]
) -> list[Finding]:
    from loss_doctor.diagnose.causes import WHOLE_RUN_CAUSES

    explained = [n for n in leaders if findings[n].causes and findings[n].causes[0].name in WHOLE_RUN_CAUSES]
    # Of equally grave findings, the one that states the mistake's own trace leads.
    first: dict[str, int] = {}
    led_by: dict[int | None, int] = {}
    for n in sorted(explained, key=lambda n: (findings[n].severity != "error", observed[n].symptom.sign is None)):
        led_by[n] = first.setdefault(findings[n].causes[0].name, n)
    return [
        replace(one, caused_by=led_by[n], causes=())
        if led_by.get(n, n) != n
        else replace(one, caused_by=led_by.get(one.caused_by, one.caused_by))
        for n, one in enumerate(findings)
    ]


def _located(one: Observation, root: int | None, run: Run) -> Finding:
    symptom, loss = one.symptom, run.loss
    at, end = symptom.at, symptom.end

    def index_of(row: int) -> int | None:
        return None if loss is None else max(0, loss.count_before(row + 1) - 1)

    line = symptom.events[0].line if symptom.events else run.origin.line_of(at.row) if at else None
    quoted = [Quote(event.text, event.line) for event in symptom.events]
    return Finding(
        one.rule.name,
        one.severity,
        masked(symptom.message),
        symptom.series,
        index=index_of(at.row) if at else None,
        step=_whole(at.step) if at else None,
        epoch=_whole(at.epoch) if at else None,
        line=line,
        file=(symptom.events[0].file if symptom.events else None) or run.origin.file or None,
        recovered_index=index_of(end.row) if end else None,
        recovered_step=_whole(end.step) if end else None,
        caused_by=root,
        evidence=tuple(map(_evidence, quoted)),
        context=tuple(map(masked, symptom.details)),
        size=symptom.magnitude,
        traits=one.rule.traits,
    )


def _whole(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def _evidence(quote: Quote) -> Evidence:
    text = masked(quote.text)
    return Evidence(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]} ...", quote.line)


def _proof(one: Observation, run: Run) -> list[tuple[Series, int]]:
    """The reading before the onset and that at it, or a trend's two ends. A peak is quoted too."""
    at, peak, curve = one.symptom.at, one.symptom.peak, one.symptom.curve
    if at is None or one.symptom.events:
        return []
    for series in (run.loss, *run.others):
        if series and (series.name == one.symptom.series or series.role is Role.LOSS_OMITTED):
            index = series.count_before(at.row)
            if index < len(series) and series.row[index] == at.row:
                # The log may go on with another fold or model.
                last = (
                    series.count_before(int(curve.series.row[-1]))
                    if curve and curve.name == series.name
                    else len(series) - 1
                )
                places = [index, last] if one.rule.traits.subject is Subject.TREND else [index - 1, index]
                places += [series.count_before(peak.row)] if peak else []
                return [(series, place) for place in dict.fromkeys(places) if 0 <= place < len(series)]
    return []


def _as_numbers(run: Run, series: Series, index: int) -> Quote:
    at = series.moment(index)
    parts = [f"{series.name} {number(series.value[index])}"]
    for other in filter(None, map(run.first, (Role.GRAD_NORM, Role.LEARNING_RATE) if series is run.loss else ())):
        near = other.count_before(at.row)
        for place in (place for place in (near, near - 1) if 0 <= place < len(other)):
            if other.moment(place).step == at.step:
                parts.append(f"{other.name} {number(other.value[place])}")
                break
    return Quote(f"{at}: {', '.join(parts)}", run.origin.line_of(at.row))


def _explained(
    finding: Finding, one: Observation, measurements: Measurements, facts: Mapping[Fact, str], has_burst: bool
) -> Finding:
    # Loaded here, since a healthy run has no use for them.
    from loss_doctor.diagnose.causes import causes_of
    from loss_doctor.diagnose.checkpoints import Checkpoints, checkpoints_around
    from loss_doctor.diagnose.next_step import next_step
    from loss_doctor.diagnose.onset_context import OnsetContext
    from loss_doctor.measure.setup import Setup

    around, traits = OnsetContext(measurements, one.rule, one.symptom, Setup(measurements.run, facts)), one.rule.traits
    causes = causes_of(around)
    context = [] if traits.subject is Subject.TREND else around.context(with_gradients=not has_burst)
    needs_checkpoint = traits.checkpoint == "keep" or (traits.checkpoint and finding.severity == "error")
    saved = checkpoints_around(around) if needs_checkpoint else Checkpoints()
    if saved.good and saved.is_close:
        context.append(f"{masked(saved.good)} was saved only shortly before the onset, so the trouble may come back.")
    seconds = around.seconds_after() if one.symptom.lasting and traits.subject is not Subject.JOB else None
    if seconds and seconds >= _WORTH_MENTIONING_SECONDS:
        context.append(f"The last reading came {duration(seconds)} after the onset.")
    return replace(
        finding,
        last_good_step=_whole(around.last_good.step) if around.last_good else None,
        context=(*finding.context, *context),
        causes=tuple(replace(cause, explanation=masked(cause.explanation)) for cause in causes),
        next_step=None if causes else next_step(around),
        checkpoint=saved.good and masked(saved.good),
        unsafe_checkpoints=tuple(map(masked, saved.unsafe)),
        lost_checkpoint=saved.lost and masked(saved.lost),
        seconds_after=seconds,
    )
