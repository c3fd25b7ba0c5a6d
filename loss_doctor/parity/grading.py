"""Decides the grade. On the same batches a gap must look like rounding, and on others like that between two seeds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loss_doctor.display.wording import about, counted, distance, listed, share, step_label
from loss_doctor.errors import LossDoctorError
from loss_doctor.model.diff import Grade, Shape
from loss_doctor.model.log import EventKind
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role
from loss_doctor.parity import batches, changes, rounding, shapes
from loss_doctor.parity.rounding import Departure, Reason
from loss_doctor.parity.seeds import SeedDistance, seed_distance
from loss_doctor.parity.shared import SharedSeries, shared_series
from loss_doctor.stats.pairing import steps_of, unit_of

# Chaos takes runs as far apart as seeds, and in an unstable run seeds are this many times further than we assume.
_UNSTABLE_SLACK = 3.0
_READINGS_AFTER_RESUME = 5  # within which a departure is put down to the resume
_LATE_START_READINGS = 10  # of the old run; a new one that lacks more at its start was resumed
_PLACE_IN_THE_DATA = "The place in the data: a resume that lost it, batches that are skipped, or how steps are counted."


class Grading(NamedTuple):
    """A grade, and the reasons for it."""

    grade: Grade
    summary: str
    departure: Departure | None = None
    shape: Shape | None = None
    points_to: str | None = None
    went_by_seeds: bool = False
    series: SharedSeries | None = None  # that decided the grade, where there is no departure


class RunPair:
    """An old and a new run, without the readings that restarts rolled back."""

    def __init__(self, old: Run, new: Run, seeds: Sequence[Run], rtol: float | None) -> None:
        self._new_with_restarts = new
        self._rtol = rtol
        self.old, self.new, *self._seeds = (run.keeping(run.surviving) for run in (old, new, *seeds))
        self.series = shared_series(self.old, self.new)
        self.main = self.series[0]
        self.unit = unit_of(self.main.new_series)
        self._graded = [shared for shared in self.series if shared.is_graded]
        self._is_identical = not any(shared.differs.any() for shared in self._graded)
        self.changed_settings = changes.changed_settings(old, new)

    @cached_property
    def same_batches(self) -> bool:
        return self._is_identical or batches.have_same_batches(self._graded)

    def grade(self) -> Grading:
        if self._is_identical:
            names = listed((shared.name for shared in self._graded), 4)
            return Grading("identical", f"Every shared reading is equal, in {names}")
        if self._rtol is not None:
            departures = [rounding.first_beyond(shared, self._rtol, Reason.BEYOND_RTOL) for shared in self._graded]
            departure = rounding.earliest(departures)
            if departure is None:
                return Grading("rounding", f"No gap is larger than the {share(self._rtol)} that --rtol allows")
            if self.same_batches:
                return self._different_from(departure)
        return self._grade_same_batches() if self.same_batches else self._grade_other_batches()

    def _grade_same_batches(self) -> Grading:
        is_16_bit = changes.uses_16_bits(self.old, self.new, self.changed_settings)
        departure = rounding.first_departure(self._graded, is_16_bit)
        if departure is None and any(map(changes.changes_the_method, self.changed_settings)):
            departure = rounding.first_beyond_float32(self._graded, Reason.SETTING)
        if departure is None:
            return self._grade_gap_like_rounding()
        # Another seed may give other initial weights or other dropout masks, on batches in a fixed order.
        causes = [setting for setting in self.changed_settings if not setting.is_label]
        only_seeds_changed = bool(causes) and all(setting.is_seed for setting in causes)
        if only_seeds_changed and departure.reading == 0 and departure.shared is self.main:
            return self._grade_other_batches()
        return self._different_from(departure)

    def _grade_gap_like_rounding(self) -> Grading:
        """Grades a gap that begins like rounding. Unless it began in float32's last bits, it must also end small."""
        slack = 1 if self.seed_series else _UNSTABLE_SLACK
        if not rounding.began_as_float32_rounding(self._graded):
            too_far = self._further_than_seeds(slack)
            if too_far:
                return too_far
        largest = f"{self.main.name} differs by {share(float(np.abs(self.main.gap).max()))} at most"
        return Grading("rounding", f"The gap starts as small as rounding makes it, with no steady sign; {largest}")

    def _grade_other_batches(self) -> Grading:
        allowed = self._rtol or rounding.FLOAT32_GAP
        graded = self._graded
        departures = [rounding.first_beyond(shared, allowed) for shared in graded if shared.role is Role.LEARNING_RATE]
        departures += [rounding.first_not_finite(shared) for shared in graded if shared.role is not Role.GRAD_NORM]
        if departure := rounding.earliest(departures):
            return self._different_from(departure)
        if different := self._shifted_batches() or self._resumed_on_other_batches() or self._further_than_seeds():
            return different
        seen = "The runs differ in their seed" if self.same_batches else "The runs saw other batches"
        return Grading("equivalent", f"{seen}, and end no further apart than two seeds do", went_by_seeds=True)

    def _different_from(self, departure: Departure) -> Grading:
        shape, text, points_to = shapes.describe(departure, self.unit, self._was_resumed_at(departure.step))
        return Grading("different", text, departure, shape, points_to)

    def _was_resumed_at(self, step: float) -> bool:
        loss, whole = self.new.loss, self._new_with_restarts
        if loss is None or whole.loss is None:
            return False
        rows = [*whole.loss.row[whole.restarts].tolist(), *(event.row for event in whole.events_of(EventKind.RESUME))]
        resumes = [loss.count_before(row) for row in rows]
        if self._new_begins_later:
            resumes.append(0)
        reading = int(steps_of(loss).searchsorted(step))
        return any(0 <= reading - resume <= _READINGS_AFTER_RESUME for resume in resumes)

    @property
    def _new_begins_later(self) -> bool:
        old = self.old.leading
        return old is not None and int(steps_of(old).searchsorted(self.main.step[0])) > _LATE_START_READINGS

    def _shifted_batches(self) -> Grading | None:
        """Returns "different" if the new run sees the old one's batches at other steps."""
        old, new = self.old.loss, self.new.loss
        if not (old and new):
            return None
        shift = batches.batch_shift(old.value, new.value)
        if shift is None:
            return None
        lag = float(steps_of(new)[max(-shift, 0)] - steps_of(old)[max(shift, 0)])
        if not lag:
            return None
        when = f"{counted(round(abs(lag)), self.unit)} {'later' if lag > 0 else 'earlier'}"
        summary = f"The new run sees the old one's batches, {when}"
        return Grading("different", summary, shape="lag", points_to=_PLACE_IN_THE_DATA)

    def _resumed_on_other_batches(self) -> Grading | None:
        """Returns "different" if the new run resumes with the same seed, which should give it the same batches."""
        has_settings = bool(self.old.hyperparameters and self.new.hyperparameters)
        has_same_seed = has_settings and not any(setting.is_seed for setting in self.changed_settings)
        if self.same_batches or not self._new_begins_later or not has_same_seed:
            return None
        start = f"{self.unit} {step_label(self.main.step[0])}"
        summary = f"The new run takes up at {start} with the same seed, and sees other batches"
        return Grading("different", summary, shape="jump", points_to=_PLACE_IN_THE_DATA)

    def _further_than_seeds(self, slack: float = 1) -> Grading | None:
        """Returns "different" if a series ends further off than `slack` times what seeds would differ by."""
        far = next((measured for measured in self.seed_distances if measured.distance > slack * measured.allowed), None)
        if far is None:
            return None
        side = "higher" if far.new > far.old else "lower"
        levels = f"{about(far.new)} against {about(far.old)} from {self.unit} {step_label(far.first_step)} on"
        summary = f"{far.shared.name} is {distance(far.new, far.old)} {side}, which is more than seeds differ: {levels}"
        advice = None if self.same_batches else "Run both with one seed and one order of data, to find where they part."
        return Grading("different", summary, points_to=advice, went_by_seeds=True, series=far.shared)

    @cached_property
    def seed_series(self) -> list[list[SharedSeries]]:
        """For each seed run, the series that it shares with the old run."""
        per_seed = []
        for seed in self._seeds:
            try:
                series = shared_series(self.old, seed)
            except LossDoctorError as error:
                raise LossDoctorError(f"{seed.name} cannot serve as a seed run: {error}") from error
            is_copy = not series[0].differs.any() or np.array_equal(series[0].new, self.main.new)
            if not is_copy:  # a copy of either run shows nothing of chance
                per_seed.append(series)
        return per_seed

    @cached_property
    def seed_distances(self) -> list[SeedDistance]:
        """How far apart the runs end in each of their chief series, beside how far seeds would."""
        # The loss and the gradients of an RL run say little, and vary widely.
        only_reward = self.new.kind is TrainingKind.REINFORCEMENT and self.new.first(Role.REWARD) is not None
        chief = {self.main.new_series, *map(self.new.first, (Role.EVAL_LOSS, Role.REWARD, Role.GRAD_NORM))}
        first_loss = self.old.loss.value[0] if self.old.loss else np.nan
        distances = []
        for shared in self._graded:
            is_reward = shared.role is Role.REWARD
            if shared.new_series not in chief or (only_reward and not is_reward):
                continue
            seeds = [other for series in self.seed_series for other in series if other.old_series is shared.old_series]
            first_value = shared.old[0] if is_reward else np.fmax(first_loss, shared.old[0])
            distances.append(seed_distance(shared, seeds, float(np.nan_to_num(first_value))))
        return list(filter(None, distances))
