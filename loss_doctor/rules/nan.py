from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor import vocabulary
from loss_doctor.model import Role, Series
from loss_doctor.rules.base import Case, Limits, Rule, Setting, Skip, Symptom
from loss_doctor.stats.robust import stretches, trailing
from loss_doctor.wording import counted

_MANUAL = """
The first NaN or infinite loss. It is an error if it lasts to the end of the log, and a warning if the loss
came back or only the evaluation loss is affected. Every loss term counts.

Two trainers hide NaN. Hugging Face's prints a loss of exactly 0 while the gradient norm or the evaluation
loss is NaN. Megatron leaves the loss off the line.
"""
_LEAST_IN_A_TERM = 3
_MOSTLY_BROKEN = 0.8


def _check(case: Case, limits: Limits) -> Iterator[Symptom]:
    omitted = list(_omitted(case, limits))
    yield from omitted
    if case.run.loss is None:
        if not omitted:
            raise Skip("no training loss in the log")
        return
    found = [*_in_series(case, case.loss, limits), *_shown_as_zero(case, limits)]
    yield from found
    earliest = min((symptom.at.row for symptom in found if symptom.at and symptom.lasting), default=np.inf)
    terms = [symptom for term in case.run.with_role(Role.LOSS) for symptom in _in_term(case, term, limits)]
    terms = [symptom for symptom in terms if symptom.at and symptom.at.row < earliest]
    # A term that went first is news. One that is NaN along with the total is not.
    known = {symptom.at.row for symptom in found if symptom.at}
    worst_first = sorted(terms, key=lambda symptom: (symptom.severity != "error", symptom.at))
    yield from [s for s in worst_first if s.at and s.at.row not in known and (s.lasting or not found)][:1]
    for series in case.run.with_role(Role.EVAL_LOSS) if not (found or terms) else ():
        if (broken := np.isnan(series.value) if vocabulary.is_perplexity(series.name) else ~np.isfinite(series.value)).any():
            at = series.moment(int(broken.argmax()))
            message = f"{series.name} was not finite at {at} ({broken.sum():,} of {len(series):,} evaluations), but the training loss was"
            yield Symptom("warning", message, at, series.name, tags=frozenset({"evaluation"}))
            return


def _in_series(case: Case, series: Series, limits: Limits) -> Iterator[Symptom]:
    broken = ~np.isfinite(series.value)
    if not broken.any():
        return
    label = "Loss" if series is case.loss else series.name
    starts, ends = stretches(broken)
    final, longest_recovered = trailing(broken), int((ends - starts)[ends < len(series)].max(initial=0))
    recent = broken[-int(2 * limits["live-readings"]) :]
    lasting = final > longest_recovered or (len(recent) >= limits["live-readings"] and recent.mean() >= _MOSTLY_BROKEN)
    recovered = len(starts)
    if lasting:
        # NaN that comes and goes just before it stays is the same trouble.
        apart = np.flatnonzero(starts[1:] - ends[:-1] > limits["gap"])
        recovered = int(apart[-1]) + 1 if len(apart) else 0
    if recovered:
        at, end = series.moment(starts[0]), series.moment(min(ends[0], len(series) - 1))
        count = counted(int((ends - starts)[:recovered].sum()), "reading")
        message = f"{label} was {_spelling(series, starts[0])} at {at} and came back ({count} in all)"
        yield Symptom("warning", message, at, series.name, end, tags=frozenset({"isolated"}))
    if lasting:
        onset = int(starts[recovered])
        at, what = series.moment(onset), _spelling(series, onset)
        sure = not case.live or broken[onset:].sum() >= limits["live-readings"] and final >= min(limits["live-readings"], 2 * longest_recovered + 1)
        outcome = "has not come back yet" if case.live else "never came back" if final == len(series) - onset else "came back only briefly"
        message = f"{label} was {what} from the first reading, at {at}" if broken.all() else f"{label} became {what} at {at} and {outcome}"
        yield Symptom("error" if sure else "warning", message, at, series.name, lasting=True)


def _spelling(series: Series, index: int) -> str:
    return "NaN" if np.isnan(series.value[index]) else "infinite"


def _in_term(case: Case, term: Series, limits: Limits) -> Iterator[Symptom]:
    """An average stays NaN after one bad batch, and an unused term is NaN all along. Neither harms the total."""
    if vocabulary.is_stand_in(term.name) or np.isfinite(term.value).all():
        return
    broken = ~np.isfinite(term.value)
    harmless = vocabulary.is_average(term.name) or trailing(broken) < _LEAST_IN_A_TERM
    harmless |= bool(broken.all()) and vocabulary.is_whole_loss(case.loss.name)
    harmless |= case.loss.count_before(int(term.row[-1])) < 0.9 * (len(case.loss) - 1)
    for symptom in _in_series(case, term, limits):
        yield symptom._replace(severity="warning", lasting=False) if harmless else symptom


def _shown_as_zero(case: Case, limits: Limits) -> Iterator[Symptom]:
    loss = case.loss
    zeros = trailing(loss.value == 0)
    if not zeros or case.is_reinforcement:
        return
    onset = len(loss) - zeros
    for witness in (*case.run.with_role(Role.GRAD_NORM), *case.run.with_role(Role.EVAL_LOSS)):
        if (broken := trailing(np.isnan(witness.value))) and witness.row[-1] >= loss.row[onset]:
            if witness.role is Role.GRAD_NORM:
                first = len(witness) - broken
                onset = max(onset - 2, min(onset, int(np.searchsorted(loss.row, witness.row[first], side="right")) - 1), 0)
            at = loss.moment(onset)
            message = f"Loss became NaN at {at}; the trainer prints it as 0, but {witness.name} is NaN"
            sure = not case.live or len(loss) - onset >= limits["live-readings"]
            yield Symptom("error" if sure else "warning", message, at, loss.name, lasting=True, tags=frozenset({"hidden"}))
            return


def _omitted(case: Case, limits: Limits) -> Iterator[Symptom]:
    """Skipped steps have no loss either, but say that they were skipped."""
    run = case.run
    omitted, norm, skipped = map(run.first, (Role.LOSS_OMITTED, Role.GRAD_NORM, Role.SKIPPED))
    if omitted is None:
        return
    rows = omitted.row[omitted.row > (run.loss.row[-1] if run.loss else -1)]
    if skipped is not None:
        rows = rows[~np.isin(rows, skipped.row[skipped.value > 0])]
    if len(rows) and (run.loss or (norm is not None and np.isnan(norm.value[np.isin(norm.row, rows)]).any())):
        at = omitted.moment(omitted.count_before(int(rows[0])))
        sure = len(rows) >= (limits["live-readings"] if case.live else 2)
        message = f"Loss became NaN at {at}: from there the trainer leaves it off the line"
        yield Symptom("error" if sure else "warning", message, at, run.loss.name if run.loss else None, lasting=True, tags=frozenset({"omitted"}))


RULE = Rule(
    "nan",
    "The loss became NaN or infinite",
    _MANUAL,
    _check,
    {
        "gap": Setting(20, "Finite readings that may lie between NaNs of one incident."),
        "live-readings": Setting(10, "NaN readings needed to fail a run that is still going, since a few can pass."),
    },
    on_rolled_back=True,
)
