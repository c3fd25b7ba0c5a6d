"""Causes, as data. They come from public bug reports and from trainings with known mistakes.

A cause is likely only on evidence that tells it from the other causes of the same symptom, and then it stands alone.
Otherwise a finding gets at most two that are worth testing, or none.
"""

from __future__ import annotations

from loss_doctor.diagnose.causes import data, job, learning_rate, loop, memory, numerics, pairs, reinforcement, resume
from loss_doctor.diagnose.causes.base import Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.measure.series import Sign
from loss_doctor.model.results import Cause

_MOST_WORTH_TESTING = 2

# The more particular come first.
CANDIDATES: tuple[Candidate, ...] = tuple(
    candidate for module in (reinforcement, memory, job, pairs, loop, resume, numerics, learning_rate, data)
    for candidate in module.CANDIDATES
)  # fmt: skip
WHOLE_RUN_CAUSES = frozenset(candidate.name for candidate in CANDIDATES if candidate.whole_run)


def causes_of(onset: OnsetContext) -> tuple[Cause, ...]:
    worth_testing: dict[str, Cause] = {}
    for candidate in CANDIDATES:
        if onset.rule in candidate.rules and (evidence := candidate.evidence(onset)):
            cause = _as_told(candidate, evidence, onset)
            if not cause.suspected:
                return (cause,)
            worth_testing.setdefault(cause.name, cause)
    return tuple(worth_testing.values())[:_MOST_WORTH_TESTING]


def _as_told(candidate: Candidate, evidence: Sign | str | bool, onset: OnsetContext) -> Cause:
    """Evidence that is the finding itself is not said twice."""
    if isinstance(evidence, Sign):
        evidence = evidence == onset.symptom.sign or evidence.text
    explanation = f"{evidence}. {candidate.explanation}" if isinstance(evidence, str) else candidate.explanation
    advice = (onset.setup.is_language_model and candidate.for_language_models) or candidate.advice
    return Cause(candidate.name, explanation, advice, candidate.suspected)
