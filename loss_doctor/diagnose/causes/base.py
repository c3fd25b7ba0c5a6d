from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.measure.series import Sign
from loss_doctor.rules import (
    BAD_METRIC,
    BAD_PREFERENCE,
    DATA_ORDER,
    DIVERGENCE,
    FROZEN,
    GRAD_NORM,
    IMPLAUSIBLE_LOSS,
    LEVEL_SHIFT,
    NO_LEARNING,
    OVERFITTING,
    SPIKE,
)
from loss_doctor.rules.base import Rule

STALLS = (NO_LEARNING, FROZEN, BAD_METRIC)
RISES = (DIVERGENCE, LEVEL_SHIFT, SPIKE)
ANY_CURVE = (*STALLS, *RISES, GRAD_NORM, OVERFITTING, IMPLAUSIBLE_LOSS, DATA_ORDER, BAD_PREFERENCE)


class Candidate(NamedTuple):
    """A cause, and the test for its evidence, which returns None or False where the log has none."""

    name: str
    rules: tuple[Rule, ...]  # whose findings it can explain
    # What the log shows, as a sentence without its full stop. True where the finding's own quotes show it.
    evidence: Callable[[OnsetContext], Sign | str | bool | None]
    explanation: str  # follows the evidence
    advice: str  # of a suspected cause, the test that settles it
    for_language_models: str = ""  # advice in its place, where that differs
    suspected: bool = False  # the evidence would also fit another cause
    leads: bool = False  # among the suspected, as its evidence is the most particular
    whole_run: bool = False  # explains every finding that it leads, so those are one incident
