"""The diagnosis of a run. These types are public, and the JSON report mirrors them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import ClassVar, Literal, NamedTuple

from loss_doctor.display.masking import masked
from loss_doctor.model.arrays import Floats
from loss_doctor.model.diff import Diff, Grade
from loss_doctor.model.run import Run

Severity = Literal["info", "warning", "error"]
Verdict = Literal["healthy", "warning", "failed"]
Status = Literal["healthy", "inconclusive", "incomplete", "warning", "failed"]

# Rules whose name is shown in place of "healthy". If both have a finding, the first is shown.
DOUBTS: tuple[Status, ...] = ("incomplete", "inconclusive")
IGNORED = "ignored"  # the reason for skipping a rule that the user muted
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")
VERDICTS: tuple[Verdict, ...] = ("healthy", "warning", "failed")


@dataclass(frozen=True)
class Evidence:
    """A line of the log, or numbers from it."""

    text: str
    line: int | None = None


@dataclass(frozen=True)
class Cause:
    """A likely cause. A `suspected` one is only worth testing: what the log shows would also fit another."""

    name: str
    explanation: str
    advice: str
    suspected: bool = False


class Subject(Enum):
    """What a rule's findings are about."""

    LOSS = auto()  # something that happened to the loss at one point
    GRADIENTS = auto()  # these lead an incident only if the loss shows nothing
    JOB = auto()  # the process stopped, and the weights were sound until then
    TREND = auto()  # a long stretch, shown by its two ends


@dataclass(frozen=True)
class RuleTraits:
    """How a rule's findings are joined, explained and shown. Each rule states its own."""

    subject: Subject = Subject.LOSS
    stands_alone: bool = False  # neither follows from other trouble nor causes it
    precursor: bool = False  # belongs to lasting trouble that begins before it is over
    lasting_rise: bool = False  # the loss went up and stayed, so a brief peak after the onset adds nothing
    against_baseline: bool = False  # is shown beside the baselines' curves
    doubts_learning: bool = False  # the run did not clearly learn
    # The kind of run whose pass means little if this rule was skipped. Other rules need what most logs lack.
    vital_for: Literal["loss", "reward"] | None = None
    recurs: bool = False  # another finding elsewhere in the run is another incident
    brief: bool = False  # best plotted close up
    has_onset: bool = True
    of_the_log: bool = False  # says which readings there are, which bears on every other finding
    reassures: bool = False  # is left out beside an alarm about a curve
    checkpoint: Literal["resume", "keep"] | None = "resume"  # what a checkpoint from before the onset is good for


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    series: str | None = None
    index: int | None = None  # of the onset, among the readings of the main loss
    step: float | None = None
    epoch: float | None = None  # only where steps start again each epoch
    line: int | None = None
    file: str | None = None
    last_good_step: float | None = None
    recovered_index: int | None = None
    recovered_step: float | None = None
    caused_by: int | None = None  # the index in `Diagnosis.findings` of the finding that this is a symptom of
    evidence: tuple[Evidence, ...] = ()
    context: tuple[str, ...] = ()  # details, such as what came just before
    causes: tuple[Cause, ...] = ()
    checkpoint: str | None = None
    retryable: bool | None = None  # of an error: whether starting again from `checkpoint` can help
    seconds_after: float | None = None  # how long the job ran on after the onset
    size: float | None = None  # ranks findings of one rule: for a spike, its peak over the level before it
    next_step: str | None = None  # where the log shows no cause: what to log or to try
    unsafe_checkpoints: tuple[str, ...] = ()  # saved from the onset on
    lost_checkpoint: str | None = None  # where `checkpoint` is None: the good one that was deleted or overwritten
    traits: RuleTraits = field(default=RuleTraits(), repr=False, compare=False)
    # For reports: words such as "at step 300", where those tell it from like findings. Otherwise "".
    place: str = field(default="", repr=False, compare=False)
    # For reports: it is in an earlier fold, model or attempt, which the run has gone on from.
    is_left_behind: bool = field(default=False, repr=False, compare=False)


@dataclass(frozen=True)
class LossSummary:
    name: str
    points: int
    first: float
    last: float
    first_step: float | None = None
    last_step: float | None = None


@dataclass(frozen=True)
class Skipped:
    """A rule that could not run."""

    rule: str
    reason: str
    traits: RuleTraits = field(default=RuleTraits(), repr=False, compare=False)


class Points(NamedTuple):
    """A run's finite readings of one series, laid out by step."""

    step: Floats  # ascending
    value: Floats
    run: str = ""

    def within(self, first: float, last: float) -> slice:
        return slice(int(self.step.searchsorted(first)), int(self.step.searchsorted(last, side="right")))


@dataclass(frozen=True)
class Comparison:
    """One series against the baselines. Its levels are means from `first_step` to `last_step`."""

    series: str
    value: float
    baseline: float
    limit: float  # the worst value that passes
    first_step: float
    last_step: float
    passed: bool
    higher_is_better: bool
    baselines: int  # how many were used
    baseline_last_step: float
    unit: str  # of the steps: "step", "epoch" or "reading"
    _curves: tuple[Points, ...] = field(repr=False, compare=False)  # for plots: the run's, then each baseline's


@dataclass(frozen=True)
class Diagnosis:
    input: str
    name: str
    format: str
    loss: LossSummary | None
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]
    notices: tuple[str, ...]
    _run: Run = field(repr=False, compare=False)  # for plots
    comparison: tuple[Comparison, ...] = ()
    summary: str = ""  # one sentence that says why the run has its status
    diff: Diff | None = None  # from the baseline that it is closest to

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[max((SEVERITIES.index(finding.severity) for finding in self.findings), default=0)]

    @property
    def status(self) -> Status:
        """The word that people are shown: the verdict, unless a healthy run is incomplete or inconclusive."""
        rules = {finding.rule for finding in self.findings} if self.verdict == "healthy" else set()
        return next((doubt for doubt in DOUBTS if doubt in rules), self.verdict)


def run_of(diagnosis: Diagnosis) -> Run:
    """Returns the run behind a diagnosis. A function, since any attribute of a `Diagnosis` would be public for good."""
    return diagnosis._run


def curves_of(comparison: Comparison) -> tuple[Points, ...]:
    """Returns the compared curves: the run's, then each baseline's."""
    return comparison._curves


class Explanation(NamedTuple):
    """How a run was judged, in lines of text."""

    measured: Mapping[str, Sequence[str]]  # by series
    rulings: Mapping[str, Sequence[str]]  # by rule


def with_notice(diagnosis: Diagnosis, notice: str) -> Diagnosis:
    return replace(diagnosis, notices=(*diagnosis.notices, notice))


def _with_distinct_names(diagnoses: tuple[Diagnosis, ...]) -> tuple[Diagnosis, ...]:
    """Tells runs of the same name apart by their input, or else by a number."""
    inputs: dict[str, set[str]] = {}
    for diagnosis in diagnoses:
        inputs.setdefault(diagnosis.name, set()).add(diagnosis.input)
    names = numbered(
        f"{diagnosis.name} ({masked(diagnosis.input)})" if len(inputs[diagnosis.name]) > 1 else diagnosis.name
        for diagnosis in diagnoses
    )
    return tuple(
        diagnosis if name == diagnosis.name else replace(diagnosis, name=name)
        for diagnosis, name in zip(diagnoses, names, strict=True)
    )


def numbered(names: Iterable[str]) -> list[str]:
    """Makes names distinct by adding "(2)", "(3)" and so on to repeats. A name's first use stays as it is."""
    given = list(names)
    taken = set(given)
    uses = Counter[str]()
    result = []
    for name in given:
        uses[name] += 1
        while uses[name] > 1 and f"{name} ({uses[name]})" in taken:
            uses[name] += 1
        result.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return result


@dataclass(frozen=True)
class InputError:
    input: str
    message: str


@dataclass(frozen=True)
class Outcome:
    """All that one command found."""

    diagnoses: tuple[Diagnosis, ...] = ()
    errors: tuple[InputError, ...] = ()
    fail_on: str = "error"
    view: ClassVar[str | None] = None  # the package of `reports` that shows it, if the usual ones do not

    def __post_init__(self) -> None:
        object.__setattr__(self, "diagnoses", _with_distinct_names(self.diagnoses))

    def fails(self, diagnosis: Diagnosis) -> bool:
        return diagnosis.verdict in {"error": ("failed",), "warning": ("warning", "failed"), "never": ()}[self.fail_on]

    @property
    def exit_status(self) -> int:
        if any(map(self.fails, self.diagnoses)):
            return 1
        return 2 if self.errors else 0


@dataclass(frozen=True)
class DiffOutcome(Outcome):
    """The old run, the new one, and their grade. Only the grade decides the exit status."""

    diff: Diff | None = None
    required: Grade = "equivalent"
    view = "diff"

    @property
    def exit_status(self) -> int:
        if self.diff is None:
            return 2
        return 0 if self.diff.meets(self.required) else 1
