"""Runs the rules on a run, joins their symptoms into incidents, and explains each."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from loss_doctor.diagnose.earlier_parts import rolled_back_trouble, stages_of, trouble_in_earlier_stages
from loss_doctor.diagnose.findings import FactsBeside, to_findings
from loss_doctor.diagnose.incidents import find_roots, without_restatements
from loss_doctor.diagnose.judging import Judgement, Observation, judge, severity_of
from loss_doctor.diagnose.summary import summary_of
from loss_doctor.display.masking import masked
from loss_doctor.errors import LossDoctorError
from loss_doctor.measure import Measurements
from loss_doctor.model.diff import Diff
from loss_doctor.model.results import Comparison, Diagnosis, LossSummary, Skipped
from loss_doctor.model.run import Run
from loss_doctor.rules import CRASH, INCONCLUSIVE, RULES
from loss_doctor.rules.base import Notice, Rule, Skip, Symptom
from loss_doctor.settings import Settings


@np.errstate(all="ignore")  # overflow on the way to a verdict needs no warning
def diagnose(run: Run, settings: Settings, given_as: str, beside: FactsBeside = dict) -> Diagnosis:
    whole = Measurements(run)
    *earlier_stages, last_stage = stages_of(run) or [whole]
    judgements: list[Judgement] = []
    skipped, refusals = [], []
    for rule in RULES:
        try:
            judgements.append(judge(rule, whole if rule.spans_stages else last_stage, settings))
        except Skip as reason:
            skipped.append(_skipped(rule, str(reason)))
        except LossDoctorError as refusal:
            skipped.append(_skipped(rule, str(refusal)))
            refusals.append(refusal)
    observed = [_naming_its_part(observation, run) for judgement in judgements for observation in judgement.observed]
    observed = without_restatements([*observed, *rolled_back_trouble(last_stage.whole, settings)])
    observed += trouble_in_earlier_stages(earlier_stages, settings, is_live=run.live is not None)
    observed = _with_doubt(observed, [doubt for judgement in judgements for doubt in judgement.doubts], settings)
    # A live run may yet become fit to judge, and a failed one has its verdict anyway.
    if refusals and not run.live and all(observation.severity != "error" for observation in observed):
        raise refusals[0]
    observed, roots = _in_log_order(observed, find_roots(observed, run.loss))
    findings = to_findings(observed, roots, whole, beside)
    results = [result for judgement in judgements for result in judgement.others]
    notices = [result.text for result in results if isinstance(result, Notice)]
    comparisons = [result for result in results if isinstance(result, Comparison)]
    return Diagnosis(
        given_as,
        run.name,
        run.format,
        _loss_summary(run),
        tuple(findings),
        tuple(skipped),
        tuple(map(masked, (*run.notices, *notices))),
        run,
        tuple(replace(comparison, series=masked(comparison.series)) for comparison in comparisons),
        masked(summary_of(findings, last_stage, _is_a_later_part(last_stage, run))),
        next((result for result in results if isinstance(result, Diff)), None),
    )


def _in_log_order(observed: list[Observation], roots: list[int | None]) -> tuple[list[Observation], list[int | None]]:
    """Sorts by row, with a crash after what shares its row, and renumbers the roots to match."""
    order = sorted(range(len(observed)), key=lambda index: (observed[index].symptom.row, observed[index].rule is CRASH))
    new_index: dict[int | None, int] = {old: new for new, old in enumerate(order)}
    return [observed[old] for old in order], [new_index.get(roots[old]) for old in order]


@lru_cache(maxsize=256)  # the runs of a sweep skip the same rules for the same reasons
def _skipped(rule: Rule, reason: str) -> Skipped:
    return Skipped(rule.name, masked(reason.rstrip(".")), rule.traits)


def _is_a_later_part(judged: Measurements, run: Run) -> bool:
    """Whether the curves were judged without the log's first readings, which a restart or a new stage left behind."""
    return judged.run.loss is not None and run.loss is not None and bool(judged.run.loss.row[0] > run.loss.row[0])


def _naming_its_part(observation: Observation, run: Run) -> Observation:
    """Adds to a statement about a whole curve which curve that is, where the log holds several."""
    rule = observation.rule
    is_of_a_whole_curve = not rule.traits.has_onset and not rule.spans_stages and not rule.traits.reassures
    if is_of_a_whole_curve and observation.stage and _is_a_later_part(observation.stage, run):
        return observation.reworded(f"{observation.symptom.message} (in the last part of the log)")
    return observation


def _with_doubt(observed: list[Observation], doubts: list[Symptom], settings: Settings) -> list[Observation]:
    """Drops `inconclusive` from a failed run, and adds it to a run with no alarm if any trouble is left in doubt."""
    rule = INCONCLUSIVE
    others = [observation for observation in observed if observation.rule is not rule]
    if any(observation.severity == "error" and not observation.rule.only_notes for observation in others):
        return others
    is_explained = len(others) < len(observed) or any(observation.severity == "warning" for observation in others)
    if not doubts or is_explained or rule.name in settings.ignore:
        return observed
    return [*observed, Observation(rule, doubts[0], severity_of(rule, "info", settings))]


def _loss_summary(run: Run) -> LossSummary | None:
    loss = run.loss
    if loss is None:
        return None
    first, last = loss.moment(0).step, loss.moment(-1).step
    values = loss.value if loss.logged is None else loss.logged
    return LossSummary(masked(loss.name), len(loss), float(values[0]), float(values[-1]), first, last)
