from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted
from loss_doctor.measure import Measurements
from loss_doctor.model.log import EventKind, Fact
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.rules.base import Rule, Setting, Size, Skip, Symptom, Tag, Thresholds
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import stretches, trailing

_MANUAL = """
The first NaN or infinite loss. It is an error if it lasts to the end of the log, and a warning if the loss
came back. Every loss term counts, and so does the evaluation loss.

Two trainers hide NaN. Hugging Face's prints a loss of exactly 0 while the gradient norm or the evaluation
loss is NaN. Megatron leaves the loss off the line, as it does a negative one, so there the gradient norm
must be NaN too.
"""
_STILL_LOGGED = 0.9  # a term whose last reading is before this share of the run belonged to an earlier stage
_LEAST_TO_LAST = 3  # NaN readings in a row that count as lasting, where the last alone does not settle it
_LAST_ROUND = 5  # values; where series are interleaved, so many hold the last of each
_MOST_LAG = 2  # readings by which a NaN gradient may come before the first loss of 0
_UNHIDE = "With logging_nan_inf_filter=False, Trainer prints the true loss."


def _check(measurements: Measurements, thresholds: Thresholds) -> list[Symptom]:
    run = measurements.run
    symptoms = list(_omitted_from_line(measurements.run))
    if run.loss is not None and run.mixture and np.isfinite(run.loss.value[-_LAST_ROUND:]).any():
        symptoms += _among_other_series(run.loss)
    elif run.loss is not None:
        symptoms += [*_in_series(run.loss, "Loss", thresholds), *_shown_as_zero(run, run.loss)]
        symptoms += _first_broken_term(run, run.loss, symptoms, thresholds)
    elif not symptoms and not run.with_role(Role.EVAL_LOSS):
        raise Skip("no training loss in the log")
    return symptoms or list(_in_evaluation(run))


def _among_other_series(loss: Series) -> Iterator[Symptom]:
    """Reports NaN in a loss that mixes several series, where a finite value after it shows no recovery."""
    broken = np.flatnonzero(~np.isfinite(loss.value))
    if len(broken):
        message = f"{loss.name} is not finite in {len(broken):,} of its {len(loss):,} values"
        yield Symptom(Size.NOTABLE, message, loss.moment(broken[0]), loss.name)


def _first_broken_term(run: Run, loss: Series, found: list[Symptom], thresholds: Thresholds) -> list[Symptom]:
    """Returns at most one symptom, of a term of the loss that broke before the total and not along with it."""
    known = {_step_of(symptom) for symptom in found}
    # What follows the last loss of a stage may be the first line of the next.
    end = loss.row[-1] + 1 if run.is_earlier_stage else np.inf
    earliest = min((symptom.row for symptom in found if symptom.lasting), default=end)
    terms = [symptom for term in run.with_role(Role.LOSS) for symptom in _in_term(run, loss, term, thresholds)]
    earlier = [
        symptom
        for symptom in terms
        if symptom.row < earliest and _step_of(symptom) not in known and (symptom.lasting or not found)
    ]
    return sorted(earlier, key=lambda symptom: (symptom.size is not Size.RUINOUS, symptom.row))[:1]


def _step_of(symptom: Symptom) -> object:
    """A key that is equal for symptoms at the same step."""
    at = symptom.at
    return (at.epoch, at.step) if at and at.step is not None else symptom.row


def _in_all(series: Series, count: str) -> str:
    """Words for the count of the values that are not finite, which need not all be like the first."""
    are_mixed = np.isnan(series.value).any() and np.isinf(series.value).any()
    return f"{count} in all{', NaN or infinite' if are_mixed else ''}"


def _in_evaluation(run: Run) -> Iterator[Symptom]:
    for series in run.with_role(Role.EVAL_LOSS):
        # An untrained model's perplexity can overflow.
        broken = np.isnan(series.value) if Trait.PERPLEXITY in series.traits else ~np.isfinite(series.value)
        if broken.any():
            first = int(broken.argmax())
            at, what = series.moment(first), _nan_or_infinite(series, first)
            in_all = _in_all(series, counted(int(broken.sum()), "evaluation"))
            message = f"{series.name} was {what} at {at} ({in_all}{'' if broken[-1] else '; the last is finite'})"
            count = trailing(broken)
            size = Size.RUINOUS if count >= min(_LEAST_TO_LAST, len(series)) else Size.NOTABLE
            yield Symptom(size, message, at, series.name, readings=count, tags=frozenset({Tag.IN_EVALUATION}))
            return


def _in_series(series: Series, label: str, thresholds: Thresholds) -> Iterator[Symptom]:
    """Yields a symptom for the NaNs that the series recovered from, and one for those that lasted."""
    broken = ~np.isfinite(series.value)
    if not broken.any():
        return
    starts, ends = stretches(broken)
    at_the_end = trailing(broken)
    longest_recovered = int((ends - starts)[ends < len(series)].max(initial=0))
    # NaN that comes and goes just before it stays is the same trouble.
    apart = np.flatnonzero(starts[1:] - ends[:-1] > thresholds["gap"])
    latest = int(apart[-1]) + 1 if len(apart) else 0
    since = broken[starts[latest] :]
    mostly = since.sum() > max(_LEAST_TO_LAST, len(since) / 2) and trailing(~since) < _LEAST_TO_LAST
    lasting = at_the_end > longest_recovered or bool(mostly)
    recovered = latest if lasting else len(starts)
    if recovered:
        at = series.moment(starts[0])
        count = counted(int((ends - starts)[:recovered].sum()), "reading")
        end = series.moment(ends[0])
        again = "at its last reading too" if at_the_end and not lasting else f"finite again at {end}"
        message = f"{label} was {_nan_or_infinite(series, starts[0])} at {at}, and {again} ({_in_all(series, count)})"
        if at.step is not None and (at.epoch, at.step) == (end.epoch, end.step):  # so nothing came back
            message = (
                f"{series.name} is {_nan_or_infinite(series, starts[0])} in {count}, the first among several at {at}"
            )
        yield Symptom(Size.NOTABLE, message, at, series.name, end, tags=frozenset({Tag.ISOLATED}))
    if lasting:
        onset = int(starts[recovered])
        at, what = series.moment(onset), _nan_or_infinite(series, onset)
        if what != "NaN" and np.isnan(series.value[onset:]).any():
            what = "infinite, then NaN,"
        outcome = (
            "never came back"
            if at_the_end == len(series) - onset
            else f"was so in {since.sum():,} of {len(since):,} readings from there"
        )
        became = f"{label} became {what} {series.at_or_by(onset)}"
        message = f"{became} and {outcome}"
        if broken.all():  # a later stage or launch has readings before it
            message = f"{label} was {what} from {f'{at} on' if at.reading else f'the first reading, at {at}'}"
        hedged = f"{became} and has not come back"
        # It has lasted only for as long as it is more than twice any earlier stretch.
        has_lasted = at_the_end if at_the_end >= 2 * longest_recovered else 0
        yield Symptom(Size.RUINOUS, message, at, series.name, readings=has_lasted, lasting=True, hedged_message=hedged)


def _nan_or_infinite(series: Series, index: int) -> str:
    return "NaN" if np.isnan(series.value[index]) else "infinite"


def _in_term(run: Run, loss: Series, term: Series, thresholds: Thresholds) -> Iterator[Symptom]:
    """The symptoms of one term of the loss.

    An average stays NaN after one bad batch, and an unused term is NaN all along. Neither harms the total.
    """
    if Trait.STAND_IN in term.traits or np.isfinite(term.value).all():
        return
    broken = ~np.isfinite(term.value)
    if broken.all() and len(term) < len(loss) / 2:
        yield from _announced_nan(run, loss, term)
        return
    is_unused = bool(broken.all()) and Trait.TOTAL in loss.traits
    is_of_an_earlier_stage = loss.count_before(int(term.row[-1])) < _STILL_LOGGED * (len(loss) - 1)
    harmless = Trait.AVERAGE in term.traits or trailing(broken) < _LEAST_TO_LAST or is_unused or is_of_an_earlier_stage
    for symptom in _in_series(term, term.name, thresholds):
        yield symptom._replace(size=Size.NOTABLE, lasting=False) if harmless else symptom


def _announced_nan(run: Run, loss: Series, mentions: Series) -> Iterator[Symptom]:
    """Judges lines that give the loss only to say that it is NaN, after which a script skips the batch or stops."""
    at = mentions.moment(0)
    last = mentions.moment(-1)
    is_fatal = any(event.row > last.row for event in run.events_of(EventKind.FATAL))
    has_stopped = is_fatal or _is_the_last_word(run, mentions)
    if last.row > loss.row[-1] and has_stopped:
        message = f"Loss became {_nan_or_infinite(mentions, -1)} {last.since()}"
        yield Symptom(Size.RUINOUS, message, last, mentions.name, readings=len(mentions), lasting=True)
    elif at.row < loss.row[-1]:
        count = counted(len(mentions), "time")
        message = f"The log reports a loss that was {_nan_or_infinite(mentions, 0)} {count}, from {at}"
        yield Symptom(Size.NOTABLE, message, at, mentions.name, at, tags=frozenset({Tag.ISOLATED}))


def _is_the_last_word(run: Run, mentions: Series) -> bool:
    """Whether a finished log ends in a line such as "Loss is NaN". A generated sample may hold those words too."""
    words = run.last_words
    if run.live or words is None or words.line != run.origin.line_of(int(mentions.row[-1])):
        return False
    return words.text.startswith(mentions.name)


def _shown_as_zero(run: Run, loss: Series) -> Iterator[Symptom]:
    """Finds a NaN loss that the trainer prints as 0, which a NaN gradient norm or evaluation loss gives away."""
    zeros = trailing(loss.value == 0)
    if not zeros or run.kind is TrainingKind.REINFORCEMENT:
        return
    onset = len(loss) - zeros
    if np.count_nonzero(loss.value[:onset] == 0) > max(_LEAST_TO_LAST, onset / 2):  # 0 is then a placeholder
        return
    for witness in (*run.with_role(Role.GRAD_NORM), *run.with_role(Role.EVAL_LOSS)):
        nan_count = trailing(np.isnan(witness.value))
        if not nan_count or witness.row[-1] < loss.row[onset]:
            continue
        if witness.role is Role.GRAD_NORM:
            at_first_nan = int(np.searchsorted(loss.row, witness.row[-nan_count], side="right")) - 1
            onset = max(onset - _MOST_LAG, min(onset, at_first_nan), 0)
        at, first_zero = loss.moment(onset), loss.moment(len(loss) - zeros)
        message = f"Loss became NaN {loss.at_or_by(onset)}; the trainer prints it as 0, but {witness.name} is NaN"
        if first_zero != at:
            message = f"{witness.name} stayed NaN from {at} on. From {first_zero} the trainer prints a NaN loss as 0"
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


def _omitted_from_line(run: Run) -> Iterator[Symptom]:
    """Finds a NaN loss that the trainer leaves off its line. Skipped steps have no loss either, but say so."""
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
