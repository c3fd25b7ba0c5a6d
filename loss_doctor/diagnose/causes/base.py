from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from loss_doctor.diagnose.onset_context import OnsetContext


class Candidate(NamedTuple):
    name: str
    rules: str
    when: Callable[[OnsetContext], object]  # what it returns fills the {} of the explanation and the advice
    explanation: str
    advice: str
    suspected: bool = False
    last_resort: bool = False  # shown only if nothing better fits
    whole_run: bool = False  # explains every finding that it leads, so those are one incident
