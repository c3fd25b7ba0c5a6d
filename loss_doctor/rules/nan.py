from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.model.log import EventKind
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Role, Series, Trait
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.robust import stretches, trailing

_MANUAL = """
The first NaN or infinite loss. It is an error if it lasts to the end of the log, and a warning if the loss
came back or only the evaluation loss is affected. Every loss term counts.

Two trainers hide NaN. Hugging Face's prints a loss of exactly 0 while the gradient norm or the evaluation
loss is NaN. Megatron leaves the loss off the line, as it does a negative one, so there the gradient norm
must be NaN too.
"""
_STILL_LOGGED = 0.9  # a term whose last reading is before this share of the run belonged to an earlier stage
_LEAST_TO_LAST = 3  # where the last reading alone does not settle it


def _check(history: History, thresholds: Thresholds) -> list[Symptom]:
    omitted = list(_omitted(history, thresholds))
    if omitted and history.run.loss is None:
        return omitted
    found = [*omitted, *_in_series(history, history.loss, thresholds), *_shown_as_zero(history, thresholds)]
    found += _first_term(history, found, thresholds)
    return found or list(_in_evaluation(history))


def _first_term(history: History, found: list[Symptom], thresholds: Thresholds) -> list[Symptom]:
    """A term that went before the total is news. One that is NaN along with it is not."""
    known = {_place(symptom) for symptom in found}
    earliest = min((symptom.row for symptom in found if symptom.lasting), default=np.inf)
    terms = [symptom for term in history.run.with_role(Role.LOSS) for symptom in _in_term(history, term, thresholds)]
    news = [one for one in terms if one.row < earliest and _place(one) not in known and (one.lasting or not found)]
    return sorted(news, key=lambda symptom: (symptom.severity != "error", symptom.row))[:1]


def _place(symptom: Symptom) -> object:
    at = symptom.at
    return (at.epoch, at.step) if at and at.step is not None else symptom.row


def _in_evaluation(history: History) -> Iterator[Symptom]:
    for series in history.run.with_role(Role.EVAL_LOSS):
        # An untrained model's perplexity can overflow.
        broken = np.isnan(series.value) if Trait.PERPLEXITY in series.traits else ~np.isfinite(series.value)
        if broken.any():
            at, what = series.moment(int(broken.argmax())), _spelling(series, int(broken.argmax()))
            message = f"{series.name} was {what} at {at} ({broken.sum():,} of {len(series):,} evaluations)"
            yield Symptom("warning", message, at, series.name, tags=frozenset({"evaluation"}))
            return


def _in_series(history: History, series: Series, thresholds: Thresholds) -> Iterator[Symptom]:
    broken = ~np.isfinite(series.value)
    if not broken.any():
        return
    label, needed = "Loss" if series is history.loss else series.name, thresholds["live-readings"]
    starts, ends = stretches(broken)
    final, longest_recovered = trailing(broken), int((ends - starts)[ends < len(series)].max(initial=0))
    # NaN that comes and goes just before it stays is the same trouble.
    apart = np.flatnonzero(starts[1:] - ends[:-1] > thresholds["gap"])
    latest = int(apart[-1]) + 1 if len(apart) else 0
    since = broken[starts[latest] :]
    mostly = since.sum() > max(_LEAST_TO_LAST, len(since) / 2) and trailing(~since) < _LEAST_TO_LAST
    lasting = final > longest_recovered or bool(mostly)
    recovered = latest if lasting else len(starts)
    if recovered:
        at, count = series.moment(starts[0]), counted(int((ends - starts)[:recovered].sum()), "reading")
        message = f"{label} was {_spelling(series, starts[0])} at {at} and came back ({count} in all)"
        yield Symptom("warning", message, at, series.name, series.moment(ends[0]), tags=frozenset({"isolated"}))
    if lasting:
        onset = int(starts[recovered])
        at, what = series.moment(onset), _spelling(series, onset)
        outcome = "never came back" if final == len(series) - onset else "came back only briefly"
        message = f"{label} became {what} at {at} and {'has not come back' if history.live else outcome}"
        if broken.all() and not at.reading:  # a later stage has readings before it
            message = f"{label} was {what} from the first reading, at {at}"
        sure = not history.live or final >= max(needed, 2 * longest_recovered)
        yield Symptom("error" if sure else "warning", message, at, series.name, lasting=True)


def _spelling(series: Series, index: int) -> str:
    return "NaN" if np.isnan(series.value[index]) else "infinite"


def _in_term(history: History, term: Series, thresholds: Thresholds) -> Iterator[Symptom]:
    """An average stays NaN after one bad batch, and an unused term is NaN all along. Neither harms the total."""
    if Trait.STAND_IN in term.traits or np.isfinite(term.value).all():
        return
    broken = ~np.isfinite(term.value)
    if broken.all() and len(term) < len(history.loss) / 2:
        yield from _announced(history, term)
        return
    harmless = Trait.AVERAGE in term.traits or trailing(broken) < _LEAST_TO_LAST
    harmless |= bool(broken.all()) and Trait.TOTAL in history.loss.traits
    harmless |= history.loss.count_before(int(term.row[-1])) < _STILL_LOGGED * (len(history.loss) - 1)
    for symptom in _in_series(history, term, thresholds):
        yield symptom._replace(severity="warning", lasting=False) if harmless else symptom


def _announced(history: History, mentions: Series) -> Iterator[Symptom]:
    """Some scripts print the loss outside their usual line only to say that it is NaN, then skip the batch or stop."""
    at, last = mentions.moment(0), mentions.moment(-1)
    if last.row > history.loss.row[-1] and any(
        event.row > last.row for event in history.run.events_of(EventKind.FATAL)
    ):
        yield Symptom("error", f"Loss became {_spelling(mentions, -1)} after {last}", last, mentions.name, lasting=True)
    elif at.row < history.loss.row[-1]:
        message = (
            f"The log reports a loss that was {_spelling(mentions, 0)} {counted(len(mentions), 'time')}, from {at}"
        )
        yield Symptom("warning", message, at, mentions.name, at, tags=frozenset({"isolated"}))


def _shown_as_zero(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    loss = history.loss
    zeros = trailing(loss.value == 0)
    if not zeros or history.is_reinforcement:
        return
    onset = len(loss) - zeros
    for witness in (*history.run.with_role(Role.GRAD_NORM), *history.run.with_role(Role.EVAL_LOSS)):
        if (broken := trailing(np.isnan(witness.value))) and witness.row[-1] >= loss.row[onset]:
            if witness.role is Role.GRAD_NORM:
                first = len(witness) - broken
                onset = max(
                    onset - 2, min(onset, int(np.searchsorted(loss.row, witness.row[first], side="right")) - 1), 0
                )
            at = loss.moment(onset)
            message = f"Loss became NaN at {at}; the trainer prints it as 0, but {witness.name} is NaN"
            sure = not history.live or len(loss) - onset >= thresholds["live-readings"]
            yield Symptom(
                "error" if sure else "warning", message, at, loss.name, lasting=True, tags=frozenset({"hidden"})
            )
            return


def _omitted(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    """Skipped steps have no loss either, but say that they were skipped."""
    run = history.run
    omitted, norm, skipped = map(run.first, (Role.LOSS_OMITTED, Role.GRAD_NORM, Role.SKIPPED))
    if omitted is None:
        return
    rows = omitted.row[omitted.row > (run.loss.row[-1] if run.loss else -1)]
    if skipped is not None:
        rows = rows[~np.isin(rows, skipped.row[skipped.value > 0])]
    # A negative loss is left off too, so the gradient must agree.
    if norm is not None and not np.isfinite(norm.value[np.isin(norm.row, rows)]).all():
        at = omitted.moment(omitted.count_before(int(rows[0])))
        sure = len(rows) >= (thresholds["live-readings"] if history.live else 2)
        message = f"Loss became NaN at {at}: from there the trainer leaves it off the line"
        yield Symptom(
            "error" if sure else "warning",
            message,
            at,
            run.loss.name if run.loss else None,
            lasting=True,
        )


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
    traits=RuleTraits(precursor=True, recurs=True),
)
