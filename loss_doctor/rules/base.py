"""What a rule is and returns. It states a size and how sure it is, and `policy/` turns that into a severity."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.series import SeriesCurve, Sign
from loss_doctor.model.diff import Diff
from loss_doctor.model.log import Event
from loss_doctor.model.results import Comparison, RuleTraits
from loss_doctor.model.series import Moment
from loss_doctor.stats.estimate import Certainty

T = TypeVar("T")


class Size(Enum):
    """What a symptom means for the run, if the rule is right."""

    HARMLESS = auto()
    NOTABLE = auto()  # the model is usable, but its owner would want to know
    RUINOUS = auto()  # nobody would use the final weights, or there are none


class Tag(Enum):
    """What a rule saw, for the policy and the causes to go by."""

    ABRUPT = auto()
    GRADUAL = auto()
    EXPLODED = auto()  # it is a hundred times its start or more
    COLLAPSED = auto()  # a loss fell to nothing, or a metric lost most of its best
    SETBACK = auto()  # a reward lost much of its gain, but too little for a collapse
    ISOLATED = auto()  # a NaN that went away
    IN_EVALUATION = auto()
    HIDDEN = auto()  # a NaN that the trainer prints as 0
    NON_FINITE = auto()
    BURST = auto()  # of the gradient norm
    NEGATIVE = auto()  # a loss that should not be
    HUGE = auto()  # a loss far above chance level
    NO_UPDATES = auto()  # the gradient or the learning rate was 0 throughout
    RAN_OUT = auto()  # the learning rate reached 0 early
    STARTED_OVER = auto()  # the schedule began again
    TOO_HIGH = auto()  # a learning rate
    WENT_ON = auto()  # after a pause
    NEVER_WENT_ON = auto()
    AFTER_FINISHING = auto()
    LATER_LAUNCH = auto()  # the readings before it are another launch's, or so far off that they may be
    MAY_BE_RELAUNCHED = auto()  # a launcher or scheduler reported the death
    RECORDED = auto()  # `lossdoctor run` stopped the job, and wrote that into its log
    STANDS_IN = auto()  # a recorded stop, in place of a failure that the log itself may not show
    DETERMINISM = auto()  # the run had to match its baseline exactly
    EARLY = auto()  # the run has not yet covered most of its baseline
    MAY_CATCH_UP = auto()


class Symptom(NamedTuple):
    """What a rule saw. It becomes a finding if the policy gives it a severity."""

    size: Size
    message: str
    at: Moment | None = None  # where it began
    series: str | None = None
    end: Moment | None = None  # where it recovered
    certainty: Certainty = Certainty.SURE
    curve: SeriesCurve | None = None  # the curve that shows it
    readings: int = 0  # how many it has lasted for
    lasting: bool = False  # to the end of the log, so that later trouble follows from it
    events: tuple[Event, ...] = ()  # lines that prove it
    details: tuple[str, ...] = ()  # numbers that prove it
    magnitude: float | None = None  # ranks the symptoms of one rule
    level: float | None = None  # the value that the loss is stuck at
    tags: frozenset[Tag] = frozenset()
    hedged_message: str = ""  # used if the policy lowers the severity, where `message` would claim too much
    may_be_superseded: bool = True  # by the rules in `YIELDS_TO`; False where it adds to what they say
    peak: Moment | None = None  # a reading to quote beside that of the onset
    sign: Sign | None = None  # the sign that the message states

    @property
    def row(self) -> int:
        return self.at.row if self.at else 0

    @classmethod
    def from_sign(cls, sign: Sign, *tags: Tag) -> Symptom:
        return cls(Size.NOTABLE, sign.text, sign.at, sign.series, tags=frozenset(tags), sign=sign)


class Notice(NamedTuple):
    """What a reader should know about how far a rule could judge."""

    text: str


class NoFinding(NamedTuple):
    """Why a rule has nothing to report, for `export --explain`."""

    reason: str


Result = Symptom | Comparison | Diff | Notice | NoFinding


class Skip(Exception):
    """The rule cannot run on this log, for the reason given."""


def required(found: T | None, name: str) -> T:
    """Returns what was found, or skips the rule because the log has no such series."""
    if found is None:
        raise Skip(f"no {name} in the log")
    return found


def main_loss(measurements: Measurements, least_readings: float = LEAST_READINGS) -> SeriesCurve:
    """Returns the main loss, or skips the rule if there is none or it is too short."""
    required(measurements.run.loss, "training loss")
    if measurements.loss is None or len(measurements.loss) < least_readings:
        raise Skip(f"fewer than {max(least_readings, 1):.0f} finite readings")
    return measurements.loss


def judged_losses(measurements: Measurements, least_readings: int) -> list[SeriesCurve]:
    """Returns the losses that are long enough to judge. Two evaluations will do: each is a mean over fixed data."""
    curves = [curve for curve in measurements.losses if len(curve) >= (2 if curve.is_held_out else least_readings)]
    return curves or [main_loss(measurements, least_readings)]


class Setting(NamedTuple):
    """A threshold that users can change."""

    default: float
    meaning: str

    @property
    def least(self) -> float:
        """The lowest value allowed. Counts and ratios are at least 1; shares may be 0."""
        return 1 if self.default > 1 else 0


Thresholds = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    summary: str
    manual: str
    check: Callable[[Measurements, Thresholds], Iterable[Result]]
    settings: Mapping[str, Setting] = field(default_factory=dict)
    on_rolled_back: bool = False  # also judges readings that a restart overtook
    spans_stages: bool = False  # judges the job as a whole, not each fold or stage by itself
    only_notes: bool = False  # all its findings are info
    traits: RuleTraits = field(default_factory=RuleTraits)
