"""Grades whether two runs are the same training, and says where and how they part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import about, counted, distance, listed, share, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.diff import Diff, Grade, SeriesGap, Shape, SharedCurve
from loss_doctor.model.log import EventKind
from loss_doctor.model.run import Role, Run, TrainingKind
from loss_doctor.parity import batches, changes, rounding, shapes
from loss_doctor.parity.rounding import Departure, Reason
from loss_doctor.parity.seeds import Apart, how_far_apart
from loss_doctor.parity.shared import Shared, shared_series
from loss_doctor.stats.pairing import steps_of, unit_of
from loss_doctor.stats.robust import SHORT_WINDOW, median, sample

_UNSTABLE = 3.0  # times the assumed gap between seeds
_WHOLE = 0.9  # of a run's steps; logging intervals account for the rest
_PLACE_IN_THE_DATA = "The place in the data: a resume that lost it, batches that are skipped, or how steps are counted."


class _Ruling(NamedTuple):
    grade: Grade
    summary: str
    departure: Departure | None = None
    shape: Shape | None = None
    points_to: str | None = None
    went_by_seeds: bool = False
    shown: Shared | None = None  # the series to draw, if it is not the main one


@np.errstate(all="ignore")  # logs hold any number at all
def diff_of(old: Run, new: Run, seeds: Sequence[Run] = (), rtol: float | None = None) -> Diff:
    """`seeds` are other runs of the old one. Raises LossDoctorError if the two share no series or no step."""
    pair = _Pair(old, new, seeds, rtol)
    ruling, main = pair.ruling(), pair.main
    departure = ruling.departure if pair.same_batches else None
    shown = ruling.shown or (ruling.departure.shared if ruling.departure else main)
    shown = shown if len(shown) > 1 else main
    return Diff(
        ruling.grade,
        pair.same_batches,
        _plain(departure.step) if departure else None,
        masked(departure.shared.name) if departure else None,
        tuple(map(changes.as_reported, pair.settings)),
        masked(f"{ruling.summary}."),
        old.name,
        new.name,
        pair.unit,
        _plain(float(main.step[0])),
        _plain(float(main.step[-1])),
        ruling.shape,
        ruling.points_to,
        tuple(map(_gap_of, pair.series)),
        tuple(map(masked, pair.notes(ruling))),
        SharedCurve(masked(shown.name), shown.step, shown.old, shown.new, shown.gap),
    )


def closest(candidates: Sequence[Run], new: Run) -> Run | None:
    """Of several seeds, the one that starts most like this run."""
    gaps = []
    for candidate in candidates:
        with suppress(LossDoctorError), np.errstate(all="ignore"):
            gaps.append((median(np.abs(shared_series(candidate, new)[0].gap[: 2 * SHORT_WINDOW])), candidate))
    return min(gaps, key=lambda gap: gap[0], default=(0, None))[1]


class _Pair:
    def __init__(self, old: Run, new: Run, seeds: Sequence[Run], rtol: float | None) -> None:
        self.whole_new, self.rtol = new, rtol
        self.old, self.new, *self.seeds = (run.keeping(run.surviving) for run in (old, new, *seeds))
        self.series = shared_series(self.old, self.new)
        self.main, self.unit = self.series[0], unit_of(self.series[0].series)
        self.counting = [one for one in self.series if one.counts]
        self.settings = changes.changed_settings(old, new)

    @cached_property
    def same_batches(self) -> bool:
        return not any(one.differs.any() for one in self.counting) or batches.have_same_batches(self.counting)

    def ruling(self) -> _Ruling:
        if not any(one.differs.any() for one in self.counting):
            return _Ruling("identical", f"Every shared reading is equal, in {self._names}")
        if self.rtol is not None:
            beyond = rounding.first_of([rounding.beyond(one, self.rtol, Reason.BEYOND_RTOL) for one in self.counting])
            if beyond is None:
                return _Ruling("rounding", f"No gap is larger than the {share(self.rtol)} that --rtol allows")
            return self._parted(beyond) if self.same_batches else self._of_other_batches()
        return self._of_same_batches() if self.same_batches else self._of_other_batches()

    @property
    def _names(self) -> str:
        return listed((one.name for one in self.counting), 4)

    def _of_same_batches(self) -> _Ruling:
        departure = rounding.first_departure(self.counting, changes.uses_16_bits(self.old, self.new, self.settings))
        if departure is None and any(map(changes.changes_the_method, self.settings)):
            departure = rounding.first_sign(self.counting, Reason.SETTING)
        if departure is None:
            # Chaos takes runs as far apart as seeds, and in an unstable run those are further than we would assume.
            slack = 1 if self._of_seeds else _UNSTABLE
            if not rounding.began_as_float32_rounding(self.counting) and (beyond := self._beyond_seeds(slack)):
                return beyond
            largest = f"{self.main.name} differs by {share(float(np.abs(self.main.gap).max()))} at most"
            return _Ruling("rounding", f"The gap starts as small as rounding makes it, with no steady sign; {largest}")
        # Other initial weights or other dropout masks, on batches in a fixed order.
        causes = [one for one in self.settings if not one.is_label]
        if causes and all(one.is_seed for one in causes) and departure.at == 0 and departure.shared is self.main:
            return self._of_other_batches()
        return self._parted(departure)

    def _parted(self, departure: Departure) -> _Ruling:
        parting = shapes.described(departure, self.unit, self._was_resumed_at(departure.step))
        return _Ruling("different", parting.text, departure, parting.shape, parting.points_to)

    def _was_resumed_at(self, step: float) -> bool:
        loss, whole = self.new.loss, self.whole_new
        if loss is None or whole.loss is None:
            return False
        rows = [*whole.loss.row[whole.restarts].tolist(), *(event.row for event in whole.events_of(EventKind.RESUME))]
        resumes = [loss.count_before(row) for row in rows] + ([0] if self._begins_later else [])
        return any(0 <= int(steps_of(loss).searchsorted(step)) - resume <= SHORT_WINDOW for resume in resumes)

    @property
    def _begins_later(self) -> bool:
        theirs = self.old.leading
        return theirs is not None and int(steps_of(theirs).searchsorted(self.main.step[0])) > 2 * SHORT_WINDOW

    def _of_other_batches(self) -> _Ruling:
        rates = (
            rounding.beyond(one, self.rtol or rounding.FLOAT32)
            for one in self.counting
            if one.role is Role.LEARNING_RATE
        )
        broken = (rounding.beyond(one, np.finfo(float).max) for one in self.counting if one.role is not Role.GRAD_NORM)
        if departure := rounding.first_of([*rates, *broken]):
            return self._parted(departure)
        if ruling := self._replay() or self._lost_its_place() or self._beyond_seeds():
            return ruling
        seen = "The runs differ in their seed" if self.same_batches else "The runs saw other batches"
        return _Ruling("equivalent", f"{seen}, and end no further apart than two seeds do", went_by_seeds=True)

    def _replay(self) -> _Ruling | None:
        theirs, ours = self.old.loss, self.new.loss
        if not (theirs and ours) or (start := batches.replayed_from(theirs.value, ours.value)) is None:
            return None
        lag = float(steps_of(ours)[max(-start, 0)] - steps_of(theirs)[max(start, 0)])
        if not lag:
            return None
        when = f"{counted(round(abs(lag)), self.unit)} {'later' if lag > 0 else 'earlier'}"
        return _Ruling(
            "different", f"The new run sees the old one's batches, {when}", shape="lag", points_to=_PLACE_IN_THE_DATA
        )

    def _lost_its_place(self) -> _Ruling | None:
        """With the same seed, a sound resume goes on with the same batches."""
        has_settings = bool(self.old.hyperparameters and self.new.hyperparameters)
        if self.same_batches or not (self._begins_later and has_settings) or any(one.is_seed for one in self.settings):
            return None
        start = f"{self.unit} {step_label(self.main.step[0])}"
        summary = f"The new run takes up at {start} with the same seed, and sees other batches"
        return _Ruling("different", summary, shape="jump", points_to=_PLACE_IN_THE_DATA)

    def _beyond_seeds(self, slack: float = 1) -> _Ruling | None:
        far = next((one for one in self._distances if one.distance > slack * one.allowed), None)
        if far is None:
            return None
        side, since = "higher" if far.new > far.old else "lower", f"{self.unit} {step_label(far.first_step)}"
        levels = f"{about(far.new)} against {about(far.old)} from {since} on"
        summary = f"{far.shared.name} is {distance(far.new, far.old)} {side}, which is more than seeds differ: {levels}"
        look = None if self.same_batches else "Run both with one seed and one order of data, to find where they part."
        return _Ruling("different", summary, points_to=look, went_by_seeds=True, shown=far.shared)

    @cached_property
    def _of_seeds(self) -> list[list[Shared]]:
        """A copy of either run shows nothing of chance."""
        found = []
        for seed in self.seeds:
            try:
                series = shared_series(self.old, seed)
            except LossDoctorError as error:
                raise LossDoctorError(f"{seed.name} cannot serve as a seed run: {error}") from error
            if series[0].differs.any() and not np.array_equal(series[0].new, self.main.new):
                found.append(series)
        return found

    @cached_property
    def _distances(self) -> list[Apart]:
        """The loss and the gradients of an RL run say little, and vary widely."""
        is_policy = self.new.kind is TrainingKind.REINFORCEMENT and self.new.first(Role.REWARD) is not None
        leads = {self.main.series, *map(self.new.first, (Role.EVAL_LOSS, Role.REWARD, Role.GRAD_NORM))}
        judged = [one for one in self.counting if one.series in leads and (one.role is Role.REWARD or not is_policy)]
        opening = self.old.loss.value[0] if self.old.loss else np.nan
        found = (
            how_far_apart(
                one,
                [other for series in self._of_seeds for other in series if other.source is one.source],
                float(np.nan_to_num(np.fmax(opening, one.old[0]) if one.role is not Role.REWARD else one.old[0])),
            )
            for one in judged
        )
        return list(filter(None, found))

    def notes(self, ruling: _Ruling) -> Iterator[str]:
        if ruling.went_by_seeds and self._distances:
            allowed = listed(
                f"{share(one.allowed / abs(one.old or 1))} in {one.shared.name}" for one in self._distances
            )
            if self._of_seeds:
                yield f"Going by {counted(len(self._of_seeds), 'seed run')}, seeds may differ by {allowed}."
            else:
                yield f"With no --seed-run, seeds were assumed to differ by up to {allowed}."
        for run, which in ((self.old, "old"), (self.new, "new")):
            steps = steps_of(run.leading) if run.leading else self.main.step
            if np.ptp(self.main.step) < _WHOLE * (steps[-1] - steps[min(1, len(steps) - 1)]):
                span = f"{step_label(steps[0])}-{step_label(steps[-1])}"
                yield f"The {which} run has {self.unit}s {span}; only those that both have were compared."
        if lacking := [which for run, which in ((self.old, "old"), (self.new, "new")) if not run.hyperparameters]:
            runs = " or the ".join(lacking)
            yield f"No settings were found for the {runs} run. Print them, or save a config.json beside the log."
        unknown = [one.name for one in self.series if not one.counts and one.differs.any()]
        if unknown and ruling.grade == "identical":
            yield f"These differ, and were not counted as they may be timers: {listed(unknown)}."
        if self.main.is_averaged:
            yield "The run that logs more often was averaged over the other's intervals."


def _plain(step: float) -> float:
    return int(step) if step.is_integer() else step


def _gap_of(shared: Shared) -> SeriesGap:
    gaps = np.where(shared.differs, np.abs(shared.gap), 0)
    return SeriesGap(masked(shared.name), len(shared), median(sample(gaps)), float(gaps.max()), shared.counts)
