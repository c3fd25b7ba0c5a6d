"""What else the log shows around an onset: the learning rate, the gradients, a resume."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from loss_doctor.display.wording import number
from loss_doctor.measure import LEAST_READINGS, Measurements, pace
from loss_doctor.measure.chance import stated_classes
from loss_doctor.measure.curve import FAR_FROM_BEST
from loss_doctor.measure.evaluations import frozen_evaluation
from loss_doctor.measure.gradients import all_zero
from loss_doctor.measure.schedule import LR_JUMP, announced_resume_rows, inferred_resume_rows, lrs_around
from loss_doctor.measure.setup import Setup, is_lr_multiplier
from loss_doctor.measure.terms import term_that_improved, terms_that_held
from loss_doctor.model.arrays import Floats
from loss_doctor.model.ending import STRAY_READINGS
from loss_doctor.model.log import Event, Topic
from loss_doctor.model.results import Subject
from loss_doctor.model.series import Moment, Role, Series
from loss_doctor.rules import NAN
from loss_doctor.rules.base import Rule, Symptom, Tag
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, median, quantile

_USUAL = 50  # readings that show what was usual before the last few
_RECENT = 5  # readings just before an onset, in which its cause would show
_FIRST_READINGS = 5  # of a run, in which no warm-up has got far
_GRADIENT_JUMP = 4.0  # times the usual norm; ordinary batches vary by less
_BEYOND_ANY_BATCH = 30.0  # times the first loss; a confident model on wrong labels reaches ten
_BRIEF = 3  # readings; a bad update takes longer to undo
_LEAST_ZEROS = 3  # readings; beside a finding, so few show that a series is 0
# A loss had risen if it reached this many times that quantile of the earlier readings.
_RISEN, _HIGH_BUT_USUAL = 2.0, 0.9
_FOLLOWED = 0.25  # of the training loss's rise, on a log scale; an evaluation that rose less held steady
_STEADY = math.log(1 + FAR_FROM_BEST)  # and none that rose by more did, however far the training loss went
_LOW_SHARE_OF_PEAK = 0.1  # a learning rate under this is still early in its warm-up
_LOW_IN_A_WARM_UP, _LOW_LR = 1e-5, 1e-7  # learning rates too small to do harm: early in a warm-up, and at any time
_LR_ROWS_AHEAD = 2  # the learning rate of a step may be logged on a row after its loss
_COMMON_CLASS_COUNTS = (2, 10, 100, 1000, 30_522, 32_000, 50_257, 128_256, 151_936)  # data sets, then vocabularies
_NEAR_CHANCE, _NEAR_KNOWN_CHANCE = 0.015, 0.05  # in nats; the second where the log gives the count


class OnsetContext:
    """A symptom with the run around it. Causes, checkpoints and advice all ask their questions of this."""

    def __init__(self, measurements: Measurements, rule: Rule, symptom: Symptom, setup: Setup | None = None) -> None:
        self.measurements = measurements
        self.run = measurements.run
        self.rule = rule
        self.traits = rule.traits
        self.symptom = symptom
        self.tags = symptom.tags
        self.row = symptom.row
        self.setup = setup or measurements.setup
        self.facts = self.setup.facts
        self.job_stopped = rule.traits.subject is Subject.JOB
        self.is_of_a_later_launch = Tag.LATER_LAUNCH in self.tags
        loss = None if self.is_of_a_later_launch else self.run.loss
        self.readings_before = loss.count_before(self.row) if loss else 0
        self.has_stepped = self.run.has_stepped and not self.is_of_a_later_launch

    @cached_property
    def finite_loss(self) -> Series:
        """The finite readings of the main loss. There are none in a run without one."""
        return self.run.loss.finite() if self.run.loss else Series("", Role.LOSS, np.zeros(0), np.zeros(0, np.int64))

    @property
    def is_early(self) -> bool:
        return self.readings_before <= LEAST_READINGS

    @cached_property
    def readings_to_recover(self) -> int | None:
        """How many readings lie between the onset and the recovery, or None if there was none."""
        end = self.symptom.end
        loss = self.run.loss
        if end and self.symptom.curve and self.symptom.curve.is_held_out:
            return self.symptom.readings
        return loss.count_before(end.row) - self.readings_before if end and loss else None

    @cached_property
    def is_far_above_start(self) -> bool:
        """Whether the loss went, between the onset and its recovery, higher than odd data could send it."""
        values = self.finite_loss.value
        if not len(values):
            return False
        end = self.finite_loss.count_before(self.symptom.end.row) + 1 if self.symptom.end else None
        during = values[self.finite_loss.count_before(self.row) : end]
        return bool(values[0] and during.max(initial=-np.inf) > _BEYOND_ANY_BATCH * abs(values[0]))

    @property
    def is_in_first_quarter(self) -> bool:
        series = self.symptom.curve.series if self.symptom.curve and self.symptom.curve.is_held_out else self.run.loss
        return series is not None and 4 * series.count_before(self.row) <= len(series)

    @property
    def was_brief(self) -> bool:
        """Whether the trouble was soon over, and the loss went no higher than odd data could send it."""
        return (
            self.readings_to_recover is not None and self.readings_to_recover <= _BRIEF and not self.is_far_above_start
        )

    @cached_property
    def loss_had_risen(self) -> bool:
        """Whether the last readings before the onset were far above what had been usual, or above the first."""
        # A job that stopped is dated at its last reading, which so came before the trouble.
        end_row = self.row + 1 if self.job_stopped else self.row
        values = self.finite_loss.value[: self.finite_loss.count_before(end_row)]
        recent = min(_RECENT, len(values) // 2)
        if not recent:
            return False
        usual = quantile(np.abs(values[-_USUAL:-recent]), _HIGH_BUT_USUAL)
        has_leapt = np.abs(values[-recent:]).max() > _RISEN * usual
        return bool(has_leapt or median(values[-recent:]) > _RISEN * np.abs(values[:recent]).max())

    @cached_property
    def training_fell_since(self) -> bool:
        loss = self.measurements.training
        if loss is None or loss.end >= loss.level_until(self.row):
            return False
        since = max(0, loss.series.count_before(self.row + 1) - 1)
        return loss.fall_from(since, to_the_end=True).exceeds() >= Certainty.POSSIBLE

    @cached_property
    def weights_stand_still(self) -> bool:
        """Whether the log shows that the weights hardly move."""
        zeros = (all_zero(self.run, role, _LEAST_ZEROS) for role in (Role.GRAD_NORM, Role.LEARNING_RATE))
        return bool(any(zeros) or frozen_evaluation(self.measurements) or pace.creeping_evaluation(self.measurements))

    def error_says(self, topic: Topic) -> bool:
        """Whether the error that the finding quotes is about this topic."""
        return any(topic in event.topics for event in self.symptom.events)

    @cached_property
    def errors(self) -> tuple[Event, ...]:
        """The error that the finding quotes, then what other ranks, the launcher and the scheduler said of it."""
        failure = self.measurements.ending.failure
        own = self.symptom.events
        return (*own, *failure.events) if failure and failure.culprit in own else own

    def any_error_says(self, *topics: Topic) -> bool:
        return any(not event.topics.isdisjoint(topics) for event in self.errors)

    @property
    def was_ended_on_purpose(self) -> bool:
        return self.error_says(Topic.CANCELLED) or self.any_error_says(Topic.TIME_LIMIT)

    @cached_property
    def last_good(self) -> Moment | None:
        """The last finite reading of the loss before the trouble."""
        if self.run.loss is None or self.symptom.at is None or self.is_of_a_later_launch:
            return None
        is_dated_at_a_good_reading = self.job_stopped and not self.symptom.end
        good = self.finite_loss.count_before(self.row + 1 if is_dated_at_a_good_reading else self.row)
        # A buffer lets the last readings out after the error that ended the job.
        if is_dated_at_a_good_reading and self.symptom.lasting and len(self.finite_loss) - good <= STRAY_READINGS:
            good = len(self.finite_loss)
        return self.finite_loss.moment(good - 1) if good else None

    @property
    def _lrs_so_far(self) -> Floats:
        """The learning rates up to and including that of the onset's step."""
        lr = self.run.first(Role.LEARNING_RATE)
        is_on_its_row = lr is not None and lr.count_before(self.row + 1) > lr.count_before(self.row)
        return lrs_around(self.run, self.row + (0 if is_on_its_row else _LR_ROWS_AHEAD))[0]

    @cached_property
    def lr_share_of_peak(self) -> float | None:
        """The learning rate at the onset, as a share of its peak. llama.cpp logs that share itself."""
        lr = self.run.first(Role.LEARNING_RATE)
        if lr is None or not len(self._lrs_so_far):
            return None
        peak = 1.0 if is_lr_multiplier(lr) else float(np.fmax.reduce(lr.value))
        return float(self._lrs_so_far[-1]) / peak if peak > 0 else 0.0

    @cached_property
    def lr_is_near_zero(self) -> bool:
        """Whether the trouble came in the first readings, with the learning rate still too small to do harm."""
        if self.readings_before > _FIRST_READINGS or self.lr_share_of_peak is None:
            return False
        is_warming_up = self.lr_share_of_peak <= _LOW_SHARE_OF_PEAK
        if not self.setup.logs_lr:
            return is_warming_up
        # A tenth of a peak that is far too high is no small learning rate.
        return bool(self._lrs_so_far.max() <= (_LOW_IN_A_WARM_UP if is_warming_up else _LOW_LR))

    @cached_property
    def lr_jump(self) -> tuple[float, float] | None:
        """The learning rate before and after a jump just before the onset, or None if it made none."""
        before = self._lrs_so_far
        if len(before) <= LEAST_READINGS:
            return None
        usual, now = float(before[-_USUAL:-_RECENT].max()), float(before[-_RECENT:].max())
        leap = len(before) - _RECENT + int((before[-_RECENT:] > LR_JUMP * usual).argmax())
        return (float(before[leap - 1]), now) if now > LR_JUMP * usual > 0 else None

    @cached_property
    def lr_is_climbing(self) -> bool:
        before, _ = lrs_around(self.run, self.row)
        return len(before) > 2 and bool(before[-1] >= before.max() and before[-1] > before[len(before) // 2])

    @cached_property
    def gradient_jump(self) -> str | None:
        """A sentence on the gradient norm's last usual reading and its highest, if it jumped just before the onset."""
        norm = self.run.first(Role.GRAD_NORM)
        end = norm.count_before(self.row + 1) if norm else 0
        if norm is None or end <= _RECENT + 2:
            return None
        earlier, recent = norm.value[max(0, end - _USUAL) : end - _RECENT], norm.value[end - _RECENT : end]
        earlier = earlier[np.isfinite(earlier)]
        # The norm may have been higher for long, and lower of late. The jump must stand out from both.
        lately = median(earlier[-_RECENT:])
        high = np.flatnonzero(np.isfinite(recent) & (recent > _GRADIENT_JUMP * max(lately, median(earlier))))
        if len(high) and lately > 0:
            first = end - _RECENT + int(high[0])
            usual = np.flatnonzero(np.isfinite(norm.value[:first]) & (norm.value[:first] > 0))[-1]
            highest = end - _RECENT + high[recent[high].argmax()]
            low, peak = (f"{number(norm.value[index])} at {norm.moment(index)}" for index in (usual, highest))
            return f"{norm.name} rose from {low} to {peak}"
        return None

    @property
    def gradient_name(self) -> str:
        """The log's own name for the gradient norm, which may be its square, or that of one layer."""
        norm = self.run.first(Role.GRAD_NORM)
        return norm.name if norm else ""

    @cached_property
    def just_resumed(self) -> bool:
        return self.follows_an_announced_resume or self._comes_soon_after(inferred_resume_rows(self.measurements.whole))

    @cached_property
    def follows_an_announced_resume(self) -> bool:
        return self._comes_soon_after(announced_resume_rows(self.measurements.whole))

    def _comes_soon_after(self, rows: list[int]) -> bool:
        loss = self.measurements.whole.loss
        if loss is None:
            return False
        since = loss.count_before(self.row) - np.array([loss.count_before(row) for row in rows])
        return bool(((since >= 0) & (since <= _RECENT)).any())

    @cached_property
    def steady_evaluation(self) -> str | None:
        """A sentence that shows that the evaluation held steady while the training loss was up, or None."""
        evaluation, loss = self.measurements.evaluation, self.measurements.training
        if not (evaluation and loss) or self.symptom.curve is not loss or self.symptom.end:
            return None
        split = evaluation.series.count_before(self.row)
        onset = loss.index_at(self.row)
        # The first evaluations fall so fast that they would hide any harm.
        if not (1 < split < len(evaluation) and onset):
            return None
        rose = median(loss.height[onset:][: 2 * SHORT_WINDOW]) - median(loss.height[:onset][-2 * SHORT_WINDOW :])
        rose = max(rose, loss.quarters[-1].value - loss.floor.min())
        if evaluation.height[split - 1 :].max() - evaluation.height[:split].min() > min(_FOLLOWED * rose, _STEADY):
            return None
        before, worst = number(evaluation.values[split - 1]), number(evaluation.values[split:].max())
        return f"{evaluation.name} rose far less, if at all: it was {before} before, and at most {worst} since"

    @cached_property
    def steady_terms(self) -> str | None:
        """A sentence that shows that the terms of the loss did not share its lasting rise, or None."""
        if self.symptom.end or not self.traits.lasting_rise:
            return None
        if terms := terms_that_held(self.measurements, self.symptom.curve, self.row):
            return f"It rose far more than its terms, such as {terms[0].name} and {terms[1].name}"
        return term_that_improved(self.measurements, self.symptom.curve, self.row)

    def classes_of(self, level: float | None) -> int | None:
        """The k for which a model that guesses has this loss, ln(k)."""
        if level is None:
            return None
        stated = stated_classes(self.facts)
        known = (stated,) if stated else ()
        for classes in known or _COMMON_CLASS_COUNTS:
            allowed = _NEAR_KNOWN_CHANCE if classes in known else _NEAR_CHANCE
            if abs(math.log(classes) - level) <= allowed:
                return classes
        return None

    def context(self, with_gradients: bool) -> list[str]:
        """Sentences on what came just before the onset."""
        if self.run.mixture:
            return []
        if self.job_stopped:
            return self._last_loss()
        notes = self._untrained_loss() if self.rule is NAN and self.symptom.lasting else []
        if with_gradients and self.gradient_jump and self.traits.subject is not Subject.GRADIENTS:
            notes.append(f"{self.gradient_jump}.")
        if self.lr_is_near_zero and self.readings_before and self.rule is NAN:
            share = self.lr_share_of_peak or 0
            lr = self._lrs_so_far[-1]
            low = number(lr) if self.setup.logs_lr else f"{share:.0%} of its peak"
            notes.append(f"The learning rate had only reached {low}, so it is unlikely to be too high.")
        return notes

    def _last_loss(self) -> list[str]:
        loss = self.finite_loss
        if self.last_good is None or any(self.run.is_of_another_cell(error, self.row) for error in self.symptom.events):
            return []
        value = float((loss.value if loss.logged is None else loss.logged)[loss.count_before(self.last_good.row)])
        is_below = any(self.last_good.row >= error.row for error in self.symptom.events)  # as a buffer lets it out
        where = "in the log" if is_below else "before it"
        logged = self.run.loss or loss
        since = logged.value[logged.count_before(self.last_good.row + 1) : logged.count_before(self.row + 1)]
        name = loss.name if np.isfinite(since).all() else f"finite {loss.name}"
        return [f"The last {name} {where} was {number(value)}, at {self.last_good}."]

    def _untrained_loss(self) -> list[str]:
        """A sentence if the only sound loss is at chance level, which shows that the forward pass worked."""
        if self.finite_loss.count_before(self.row) != 1:
            return []
        first = float(self.finite_loss.value[0])
        if (classes := self.classes_of(first)) is None:
            return []
        return [f"The first loss, {number(first)}, is chance level for {classes:,} classes, as it should be."]

    @property
    def first_loss_since(self) -> Moment | None:
        return self.run.loss.moment(self.readings_before) if self.run.loss else None

    def seconds_after(self) -> float | None:
        """How long the job ran on after the onset, if its times show that."""
        loss = self.run.loss
        if self.run.is_earlier_stage:  # whose last reading is not the job's
            return None
        if loss is None or loss.time is None or self.readings_before >= len(loss) - 1:
            return None
        if self.run.printed and loss.count_before(self.row + 1) == self.readings_before:
            return None  # the onset lies between two readings, and only those are timed
        gaps = np.diff(loss.time[self.readings_before :])
        # Times that go back are those of several bars, or of several launches.
        if (gaps < 0).any():
            return None
        return float(np.nan_to_num(gaps).clip(0).sum())
