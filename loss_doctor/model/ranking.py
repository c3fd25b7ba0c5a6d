"""The runs of a sweep, compared. The JSON report's `ranking` mirrors these types."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from loss_doctor.model.arrays import Floats
from loss_doctor.model.hyperparameters import Value
from loss_doctor.model.results import Diagnosis, Outcome, Verdict


@dataclass(frozen=True)
class Entry:
    """One run's line in a ranking."""

    name: str
    best: float | None  # None where the run has no finite reading of the series
    best_step: float | None
    settings: Mapping[str, Value]  # only the settings that differ between runs
    verdict: Verdict
    stalled: bool  # far short of its siblings, and not catching up
    tied: bool  # the first run's lead over it is within noise
    short: bool  # it ended well before the longest runs
    last_step: float | None
    diagnosis: Diagnosis = field(repr=False, compare=False)
    curve: tuple[Floats, Floats] = field(repr=False, compare=False)  # steps and values, for plots


@dataclass(frozen=True)
class Pattern:
    """What sets the runs that failed or stalled apart."""

    setting: str
    message: str
    settings: tuple[str, ...]  # both names, where the pattern is about a pair of settings
    runs: int
    bad_runs: int
    other_runs: int
    other_bad_runs: int
    p_value: float  # an upper bound on the chance of any pattern as strong, among all that were tried


@dataclass(frozen=True)
class Ranking:
    by: str | None = None
    runs: tuple[Entry, ...] = ()  # best first
    patterns: tuple[Pattern, ...] = ()  # strongest first
    higher_is_better: bool = False
    smoothed: bool = False
    unit: str = "step"  # or "epoch", or "reading"
    notes: tuple[str, ...] = ()  # how far the order can be trusted, and why there is no pattern
    columns: tuple[str, ...] = field(default=(), repr=False)  # the settings worth showing, the most telling first
    draws_training_loss: bool = field(default=False, repr=False)  # in place of a series with too few readings


@dataclass(frozen=True)
class Sweep(Outcome):
    ranking: Ranking = field(default_factory=Ranking)
    view = "ranking"
