"""Whether two runs are the same training. The JSON report's `diff` mirrors these types."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from loss_doctor.errors import one_of
from loss_doctor.model.arrays import Floats
from loss_doctor.model.hyperparameters import Value

Grade = Literal["identical", "rounding", "equivalent", "different"]
Shape = Literal["factor", "offset", "lag", "jump", "drift"]

GRADES: tuple[Grade, ...] = ("identical", "rounding", "equivalent", "different")  # best first


class SharedCurve(NamedTuple):
    """One series of both runs, at the steps that they share."""

    name: str
    step: Floats
    old: Floats
    new: Floats
    gap: Floats  # new less old, as a share of old


@dataclass(frozen=True)
class ChangedSetting:
    """A setting in which the runs differ. A value of None also stands for a setting that one run does not have."""

    name: str
    old: Value
    new: Value
    is_label: bool = False  # a name, a path or a time, which tells runs apart and changes no training


@dataclass(frozen=True)
class SeriesGap:
    name: str
    steps: int  # how many the two runs share
    typical_gap: float  # the median, as a share of the old value, without its sign
    largest_gap: float
    counts: bool  # whether it affects the grade; a series of unknown meaning may be a timer, and does not


@dataclass(frozen=True)
class Diff:
    grade: Grade
    same_batches: bool
    first_step: float | None  # where they first differ by more than rounding; None if they saw other batches
    first_series: str | None
    settings: tuple[ChangedSetting, ...]
    summary: str  # one sentence that says why it has its grade
    old: str  # the runs' names
    new: str
    unit: str  # of the steps: "step", "epoch" or "reading"
    shared_from: float
    shared_to: float
    shape: Shape | None = None
    points_to: str | None = None  # where to look, going by the first series and the shape
    series: tuple[SeriesGap, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed, and what could not be compared
    curve: SharedCurve | None = field(default=None, repr=False, compare=False)  # for plots

    def meets(self, grade: Grade) -> bool:
        """Whether the diff has this grade or a better one."""
        return GRADES.index(self.grade) <= GRADES.index(one_of(grade, GRADES, "grade"))
