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

_MOST_WORTH_TESTING = 2  # a longer list of guesses helps nobody

# The more particular causes come first.
_MODULES = (reinforcement, memory, job, pairs, loop, resume, numerics, learning_rate, data)
CANDIDATES: tuple[Candidate, ...] = tuple(
    sorted((candidate for module in _MODULES for candidate in module.CANDIDATES), key=lambda one: not one.leads)
)
WHOLE_RUN_CAUSES = frozenset(candidate.name for candidate in CANDIDATES if candidate.whole_run)


def causes_of(onset: OnsetContext) -> tuple[Cause, ...]:
    """Returns the first likely cause by itself, or else the first few that are worth testing."""
    worth_testing: dict[str, Cause] = {}
    # A shape proves nothing about a curve that is only guessed to be the loss.
    is_a_guess = (
        onset.run.guessed and onset.symptom.curve is not None and onset.symptom.curve is onset.measurements.loss
    )
    for candidate in CANDIDATES:
        if (
            onset.rule in candidate.rules
            and (candidate.suspected or not is_a_guess)
            and (evidence := candidate.evidence(onset))
        ):
            cause = _to_cause(candidate, evidence, onset)
            if not cause.suspected:
                return (cause,)
            worth_testing.setdefault(cause.name, cause)
    return tuple(worth_testing.values())[:_MOST_WORTH_TESTING]


def _to_cause(candidate: Candidate, evidence: Sign | str | bool, onset: OnsetContext) -> Cause:
    explanation = candidate.explanation
    if isinstance(evidence, str):
        explanation = f"{evidence}. {explanation}"
    elif isinstance(evidence, Sign) and evidence != onset.symptom.sign:  # the finding's own sign is not said twice
        explanation = f"{evidence.text}. {explanation}"
    advice = candidate.advice
    if candidate.for_language_models and onset.setup.is_language_model:
        advice = candidate.for_language_models
    return Cause(candidate.name, explanation, advice, candidate.suspected)
