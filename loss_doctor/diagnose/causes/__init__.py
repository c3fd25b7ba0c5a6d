"""Likely causes, as data. Each shows only on its evidence, and the best supported are listed first.

They come from public bug reports and from trainings with known mistakes. `suspected` marks those that were never
confirmed there, or that the log cannot tell from another.
"""

from __future__ import annotations

from loss_doctor.diagnose.causes import job, mistakes, signals, weights
from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.model.results import Cause

_MOST_SHOWN = 3

CANDIDATES: tuple[Candidate, ...] = (*signals.CANDIDATES, *job.CANDIDATES, *mistakes.CANDIDATES, *weights.CANDIDATES)
OF_THE_WHOLE_RUN = frozenset(candidate.name for candidate in CANDIDATES if candidate.whole_run)


def likely_causes(onset: OnsetContext) -> tuple[Cause, ...]:
    fitting: dict[str, tuple[Candidate, object]] = {}
    for candidate in CANDIDATES:
        applies = candidate.name not in fitting and onset.rule in candidate.rules.split()
        if applies and (evidence := candidate.when(onset)):
            fitting[candidate.name] = (candidate, evidence)
    pairs = list(fitting.values())
    chosen = [pair for pair in pairs if not pair[0].last_resort][:_MOST_SHOWN] or pairs[:1]
    # A mistake that the log proves leaves no room for guesses.
    if chosen and chosen[0][0].whole_run and not chosen[0][0].suspected:
        chosen = [pair for pair in chosen if pair[0].whole_run and not pair[0].suspected]
    return tuple(
        Cause(one.name, _filled(one.explanation, evidence, onset), one.advice.format(evidence), one.suspected)
        for one, evidence in chosen
    )


def _filled(explanation: str, evidence: object, onset: OnsetContext) -> str:
    """Evidence that the finding's own message gives is not said twice."""
    is_told = isinstance(evidence, str) and evidence in onset.symptom.message
    return (explanation.removeprefix("{0}. ") if is_told else explanation).format(evidence)
