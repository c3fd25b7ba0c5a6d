"""Why a log was not judged. That is a claim too, so it says what there was to see."""

from __future__ import annotations

import shlex

from loss_doctor.display.wording import counted, listed
from loss_doctor.model.ending import JobOutcome, ending_of
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Run, TroubleKind, TroubleSign

_MOST_CANDIDATES = 12  # names that fit in one message
_LONGEST_QUOTE = 200  # characters
_PATTERN = r"--pattern 'it (?P<step>\d+) J (?P<loss>\S+)'"


def why_refused(run: Run, chosen_loss: str | None) -> str:
    names = listed(run.candidates, _MOST_CANDIDATES)
    if chosen_loss:
        return f"it has no series named {chosen_loss!r}. It has: {names or 'none'}."
    if seen := signs_of_trouble(run):
        reason = f"no training loss found, but {'; and '.join(seen)}"
    elif run.finished:
        reason = "the run finished, but logged no training loss"
    else:
        reason = "no training loss found, and no sign of trouble"
    broken = [
        trouble_sign.quote.text for trouble_sign in run.trouble_signs if trouble_sign.kind is TroubleKind.BROKEN_SERIES
    ]
    if likeliest := next(iter((*broken, *run.candidates)), None):
        option = f"--loss{'=' if likeliest.startswith('-') else ' '}{shlex.quote(likeliest)}"
        advice = f"If {likeliest} is the loss, add {option}; or describe its lines with {_PATTERN}"
        return f"{reason}. Numbers seen: {names}. {advice}."
    return f"{reason}. If it prints a loss, describe those lines with {_PATTERN}, or set --input-format."


def signs_of_trouble(run: Run) -> list[str]:
    """Clauses on what looks wrong in a log whose loss was not found."""
    signs = [_describe(trouble_sign) for trouble_sign in run.trouble_signs]
    ending = ending_of(run)
    if ending.outcome is JobOutcome.INTERRUPTED:
        signs = [
            _describe(trouble_sign)
            for trouble_sign in run.trouble_signs
            if trouble_sign.kind is not TroubleKind.TRACEBACK
        ]
        signs.append("the job was interrupted, as by Ctrl-C")
    elif ending.failure and not signs:
        signs.append(f"it ends with {ending.failure.culprit.text[:_LONGEST_QUOTE]!r}")
    return [*signs, "its tracker marks it as failed"] if Fact.MARKED_FAILED in run.facts else signs


def _describe(trouble_sign: TroubleSign) -> str:
    sight, times, quote = trouble_sign
    if sight is TroubleKind.BROKEN_SERIES:
        return f"{quote.text} runs to NaN or past 1e30"
    where = f"{'first ' if times > 1 else ''}on line {quote.line or 0:,}"
    if sight is TroubleKind.TRACEBACK:
        return f"it holds {counted(times, 'traceback')}, {where}"
    return f"a loss stands beside NaN or infinity {counted(times, 'time')}, {where}: {quote.text!r}"
