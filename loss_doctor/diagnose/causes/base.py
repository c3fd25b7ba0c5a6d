from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.measure.series import Sign

STALLS = "no-learning frozen bad-metric"
RISES = "divergence level-shift spike"
ANY_CURVE = f"{STALLS} {RISES} grad-norm overfitting implausible-loss data-order bad-preference"


class Candidate(NamedTuple):
    """A cause, and the evidence on which it is named."""

    name: str
    rules: str
    # What the log shows, as a sentence without its full stop. True where the finding's own quotes show it.
    evidence: Callable[[OnsetContext], Sign | str | bool | None]
    explanation: str  # follows the evidence
    advice: str  # of a suspected cause, the test that settles it
    for_language_models: str = ""  # advice in its place, where that differs
    suspected: bool = False  # the evidence would also fit another cause
    whole_run: bool = False  # explains every finding that it leads, so those are one incident
