from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.measure import Measurements
from loss_doctor.model.log import EventKind, Fact
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Role, Run, Series, TrainingKind, Trait
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Tag, Thresholds
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, stretches, trailing

_MANUAL = """
The first NaN or infinite loss. It is an error if it lasts to the end of the log, and a warning if the loss
came back. Every loss term counts, and so does the evaluation loss.

Two trainers hide NaN. Hugging Face's prints a loss of exactly 0 while the gradient norm or the evaluation
loss is NaN. Megatron leaves the loss off the line, as it does a negative one, so there the gradient norm
must be NaN too.
"""
_STILL_LOGGED = 0.9  # a term whose last reading is before this share of the run belonged to an earlier stage
_LEAST_TO_LAST = 3  # where the last reading alone does not settle it
_UNHIDE = "With logging_nan_inf_filter=False, Trainer prints the true loss."


def _check(measurements: Measurements, thresholds: Thresholds) -> list[Symptom]:
    run, found = measurements.run, list(_omitted(measurements.run))
    if run.loss is not None and run.mixture and np.isfinite(run.loss.value[-SHORT_WINDOW:]).any():
        found += _among_other_series(run.loss)
    elif run.loss is not None:
        found += [*_in_series(run.loss, "Loss", thresholds), *_shown_as_zero(run, run.loss)]
        found += _first_term(run, run.loss, found, thresholds)
    elif not found and not run.with_role(Role.EVAL_LOSS):
        raise Skip("no training loss in the log")
    return found or list(_in_evaluation(run))


def _among_other_series(loss: Series) -> Iterator[Symptom]:
    """The next value belongs to another series, so a finite one shows no recovery."""
    if len(broken := np.flatnonzero(~np.isfinite(loss.value))):
        message = f"{loss.name} is not finite in {len(broken):,} of its {len(loss):,} values"
        yield Symptom(Size.NOTABLE, message, loss.moment(broken[0]), loss.name)


def _first_term(run: Run, loss: Series, found: list[Symptom], thresholds: Thresholds) -> list[Symptom]:
    """A term that went before the total is news. One that is NaN along with it is not."""
    known = {_place(symptom) for symptom in found}
    earliest = min((symptom.row for symptom in found if symptom.lasting), default=np.inf)
    terms = [symptom for term in run.with_role(Role.LOSS) for symptom in _in_term(run, loss, term, thresholds)]
    news = [one for one in terms if one.row < earliest and _place(one) not in known and (one.lasting or not found)]
    return sorted(news, key=lambda symptom: (symptom.size is not Size.RUINOUS, symptom.row))[:1]


def _place(symptom: Symptom) -> object:
    at = symptom.at
    return (at.epoch, at.step) if at and at.step is not None else symptom.row


def _in_evaluation(run: Run) -> Iterator[Symptom]:
    for series in run.with_role(Role.EVAL_LOSS):
        # An untrained model's perplexity can overflow.
        broken = np.isnan(series.value) if Trait.PERPLEXITY in series.traits else ~np.isfinite(series.value)
        if broken.any():
            at, what = series.moment(int(broken.argmax())), _spelling(series, int(broken.argmax()))
            message = f"{series.name} was {what} at {at} ({broken.sum():,} of {len(series):,} evaluations)"
            count = trailing(broken)
            size = Size.RUINOUS if count >= min(_LEAST_TO_LAST, len(series)) else Size.NOTABLE
            yield Symptom(size, message, at, series.name, readings=count, tags=frozenset({Tag.IN_EVALUATION}))
            return


def _in_series(series: Series, label: str, thresholds: Thresholds) -> Iterator[Symptom]:
    broken = ~np.isfinite(series.value)
    if not broken.any():
        return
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
        again = "at its last reading too" if final and not lasting else f"finite again at {series.moment(ends[0])}"
        message = f"{label} was {_spelling(series, starts[0])} at {at}, and {again} ({count} in all)"
        yield Symptom(Size.NOTABLE, message, at, series.name, series.moment(ends[0]), tags=frozenset({Tag.ISOLATED}))
    if lasting:
        onset = int(starts[recovered])
        at, what = series.moment(onset), _spelling(series, onset)
        outcome = (
            "never came back"
            if final == len(series) - onset
            else f"was so in {since.sum():,} of {len(since):,} readings from there"
        )
        message = f"{label} became {what} at {at} and {outcome}"
        if broken.all() and not at.reading:  # a later stage has readings before it
            message = f"{label} was {what} from the first reading, at {at}"
        hedged_message = f"{label} became {what} at {at} and has not come back"
        # It has lasted only for as long as it is more than twice any earlier stretch.
        has_lasted = final if final >= 2 * longest_recovered else 0
        yield Symptom(
            Size.RUINOUS, message, at, series.name, readings=has_lasted, lasting=True, hedged_message=hedged_message
        )


def _spelling(series: Series, index: int) -> str:
    return "NaN" if np.isnan(series.value[index]) else "infinite"


def _in_term(run: Run, loss: Series, term: Series, thresholds: Thresholds) -> Iterator[Symptom]:
    """An average stays NaN after one bad batch, and an unused term is NaN all along. Neither harms the total."""
    if Trait.STAND_IN in term.traits or np.isfinite(term.value).all():
        return
    broken = ~np.isfinite(term.value)
    if broken.all() and len(term) < len(loss) / 2:
        yield from _announced(run, loss, term)
        return
    harmless = Trait.AVERAGE in term.traits or trailing(broken) < _LEAST_TO_LAST
    harmless |= bool(broken.all()) and Trait.TOTAL in loss.traits
    harmless |= loss.count_before(int(term.row[-1])) < _STILL_LOGGED * (len(loss) - 1)
    for symptom in _in_series(term, term.name, thresholds):
        yield symptom._replace(size=Size.NOTABLE, lasting=False) if harmless else symptom


def _announced(run: Run, loss: Series, mentions: Series) -> Iterator[Symptom]:
    """Some scripts print the loss outside their usual line only to say that it is NaN, then skip the batch or stop."""
    at, last = mentions.moment(0), mentions.moment(-1)
    if last.row > loss.row[-1] and any(event.row > last.row for event in run.events_of(EventKind.FATAL)):
        message = f"Loss became {_spelling(mentions, -1)} after {last}"
        yield Symptom(Size.RUINOUS, message, last, mentions.name, readings=len(mentions), lasting=True)
    elif at.row < loss.row[-1]:
        message = (
            f"The log reports a loss that was {_spelling(mentions, 0)} {counted(len(mentions), 'time')}, from {at}"
        )
        yield Symptom(Size.NOTABLE, message, at, mentions.name, at, tags=frozenset({Tag.ISOLATED}))


def _shown_as_zero(run: Run, loss: Series) -> Iterator[Symptom]:
    zeros = trailing(loss.value == 0)
    if not zeros or run.kind is TrainingKind.REINFORCEMENT:
        return
    onset = len(loss) - zeros
    for witness in (*run.with_role(Role.GRAD_NORM), *run.with_role(Role.EVAL_LOSS)):
        if (broken := trailing(np.isnan(witness.value))) and witness.row[-1] >= loss.row[onset]:
            if witness.role is Role.GRAD_NORM:
                first = len(witness) - broken
                onset = max(
                    onset - 2, min(onset, int(np.searchsorted(loss.row, witness.row[first], side="right")) - 1), 0
                )
            at = loss.moment(onset)
            message = f"Loss became NaN at {at}; the trainer prints it as 0, but {witness.name} is NaN"
            yield Symptom(
                Size.RUINOUS,
                message,
                at,
                loss.name,
                readings=len(loss) - onset,
                lasting=True,
                details=(_UNHIDE,) if Fact.TRANSFORMERS in run.facts else (),
                tags=frozenset({Tag.HIDDEN}),
            )
            return


def _omitted(run: Run) -> Iterator[Symptom]:
    """Skipped steps have no loss either, but say that they were skipped."""
    omitted, norm, skipped = map(run.first, (Role.LOSS_OMITTED, Role.GRAD_NORM, Role.SKIPPED))
    if omitted is None:
        return
    rows = omitted.row[omitted.row > (run.loss.row[-1] if run.loss else -1)]
    if skipped is not None:
        rows = rows[~np.isin(rows, skipped.row[skipped.value > 0])]
    # A negative loss is left off too, so the gradient must agree.
    if norm is not None and not np.isfinite(norm.value[np.isin(norm.row, rows)]).all():
        at = omitted.moment(omitted.count_before(int(rows[0])))
        message = f"Loss became NaN at {at}: from there the trainer leaves it off the line"
        yield Symptom(
            Size.RUINOUS,
            message,
            at,
            run.loss.name if run.loss else None,
            certainty=Certainty.SURE if len(rows) > 1 else Certainty.LIKELY,
            readings=len(rows),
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
    traits=RuleTraits(precursor=True, recurs=True, vital_for="loss"),
)
