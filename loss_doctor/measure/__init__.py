"""Everything that is measured about a run. Each measurement is made once, when a rule or a cause first asks for it."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from loss_doctor.measure.chance import ChanceLevel, find_chance_level, second_softmax
from loss_doctor.measure.collapse import collapse_of
from loss_doctor.measure.phases import cycle_of
from loss_doctor.measure.repetitions import second_repetition
from loss_doctor.measure.series import METRICS, SeriesCurve, Sign, curve_of
from loss_doctor.measure.setup import Setup
from loss_doctor.model.ending import Ending, ending_of
from loss_doctor.model.log import EventKind
from loss_doctor.model.run import Run, TrainingKind
from loss_doctor.model.series import Role, Series, Trait
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import median, sample

LEAST_READINGS = 10  # that show both a level and its noise
# Where a log does not count steps, an epoch and a printed line are taken for at least this many.
_STEPS_PER_EPOCH = 20
_STEPS_PER_READING = 4
_RESUMED_EPOCH = 0.5  # a log that counts fractions of an epoch, and begins later than this, was resumed
_RESUMED_INTERVALS = 5  # logging intervals; a fresh run prints its first reading sooner
FRESH_START = 0.8  # of the very first loss: an attempt that starts lower began from trained weights
_SAME_RATIO = math.log(1.5)  # noise and a moment's learning change a ratio of two readings by less
_LEAST_INTERVAL = 5  # steps; dividing by fewer could be mistaken for noise
_LEAST_CLIMB = 5  # readings; a loss that peaks sooner was wrecked, and not warming up
# A metric that leaps past 1 by this factor, this many times, is two different numbers under one name.
_LEAP_RATIO = 5
_LEAST_LEAPS = 5
_LOSS_AT_ONE_PERCENT = 4.0  # nats; beside such a loss, a score of "1.00" is a percentage


class Measurements:
    """The curves of a run, and what they show together.

    `whole` is the run as logged, and `run` is that without the readings which a restart overtook.
    """

    def __init__(self, whole: Run, run: Run | None = None) -> None:
        self.whole = whole
        self.run = whole.keeping(whole.surviving) if run is None else run

    @cached_property
    def ending(self) -> Ending:
        return ending_of(self.whole)

    @cached_property
    def setup(self) -> Setup:
        return Setup(self.run, {})

    @cached_property
    def loss(self) -> SeriesCurve | None:
        """The main loss, without an opening climb. In a log with no training loss, it may be an evaluation loss."""
        loss = curve_of(self.run.loss)
        if loss is None:
            return None
        skipped = _warm_up_length(loss)
        return SeriesCurve(loss.series.select(np.arange(skipped, len(loss)))) if skipped else loss

    @property
    def training(self) -> SeriesCurve | None:
        """The main loss, unless that is an evaluation loss."""
        return self.loss if self.loss and not self.loss.is_held_out else None

    @cached_property
    def evaluation(self) -> SeriesCurve | None:
        if self.loss and self.loss.is_held_out:
            return self.loss
        return curve_of(self.run.first(Role.EVAL_LOSS))

    @cached_property
    def metrics(self) -> list[SeriesCurve]:
        """The accuracies, then the scores and the error rates. Those on held-out data lead, but for a single test."""
        logged = [series.finite() for role in METRICS for series in self.run.with_role(role)]
        curves = (SeriesCurve(series) for series in logged if _is_valid_metric(series))
        return sorted(curves, key=lambda curve: (len(curve) == 1, not curve.is_held_out))

    @property
    def held_out_metrics(self) -> list[SeriesCurve]:
        return [metric for metric in self.metrics if metric.is_held_out]

    @property
    def metric(self) -> SeriesCurve | None:
        return next(iter(self.metrics), None)

    @cached_property
    def reward(self) -> SeriesCurve | None:
        return curve_of(self.run.first(Role.REWARD)) if self.is_reinforcement else None

    @cached_property
    def held_out_reward(self) -> SeriesCurve | None:
        rewards = self.run.with_role(Role.REWARD)
        return curve_of(next((series for series in rewards if Trait.HELD_OUT in series.traits), None))

    @cached_property
    def grad_norm(self) -> SeriesCurve | None:
        return curve_of(self.run.first(Role.GRAD_NORM))

    @property
    def losses(self) -> list[SeriesCurve]:
        return [curve for curve in (self.training, self.evaluation) if curve]

    @property
    def progress_curves(self) -> list[SeriesCurve]:
        """The curves that can show whether the model got better, the one that leads the run first."""
        if self.is_reinforcement:
            return [curve for curve in (self.reward, self.metric) if curve]
        # An opponent that improves raises the loss of a model that improves.
        if self.run.kind is TrainingKind.ADVERSARIAL:  # whose accuracy in training is the discriminator's
            scores = (
                metric for metric in self.metrics if metric.is_held_out or metric.series.role is not Role.ACCURACY
            )
            return list(scores)[:1]
        return [*self.losses, self.metric] if self.metric else self.losses

    def training_rose_with(self, held_out: SeriesCurve) -> bool:
        """Whether the training loss rose too, since the best evaluation and at least half as far on a log scale.

        The model then got worse on all data, which is not overfitting.
        """
        training = self.training
        rise = held_out.rise
        if training is None or rise is None:
            return False
        level_at_best = training.level_until(held_out.moment(held_out.best_index).row)
        is_sure = training.rise is not None and training.rise.change.exceeds() >= rise.change.exceeds()
        return is_sure and training.ratio(training.end, level_at_best) > math.sqrt(rise.change.ratio)

    @cached_property
    def cycle(self) -> int | None:
        """The readings in each epoch of the training loss, or in each repeat of a pattern."""
        return cycle_of(self.run, self.training) if self.training else None

    @cached_property
    def second_repetition(self) -> int | None:
        """The row at which a second training begins, where several of one length seem to share the count of steps."""
        return second_repetition(self.run, self.training, LEAST_READINGS) if self.training else None

    @cached_property
    def softmax_twice(self) -> Sign | None:
        return second_softmax(self.run, self.loss, self.evaluation, self.metric)

    @cached_property
    def chance_level(self) -> ChanceLevel | None:
        """The chance level at which the run ends, or None if it beats a guess or the log cannot tell."""
        return find_chance_level(self.run, self.training, self.evaluation, self.metric)

    @property
    def scores_perfectly(self) -> bool:
        """Whether a held-out score ends at 100%, so that a loss which stands still may be at its floor."""
        metric, loss = self.metric, self.loss
        if metric is None or loss is None or not metric.is_held_out:
            return False
        return metric.share_correct(metric.late_median) == 1 and loss.late_median < _LOSS_AT_ONE_PERCENT

    @property
    def is_reinforcement(self) -> bool:
        return self.run.kind is TrainingKind.REINFORCEMENT

    @property
    def reward_improved(self) -> bool:
        """Whether the reward ends clearly above where it began, and has not collapsed."""
        reward = self.reward
        return reward is not None and reward.net_fall.exceeds() >= Certainty.LIKELY and not collapse_of(reward)

    @cached_property
    def steps(self) -> float:
        """How many steps were taken at least, whatever the log counts and however seldom it prints."""
        logged = [curve.series for curve in self.progress_curves or self.losses]
        if not logged:
            return 0
        counted = max(float(series.axis[-1] - series.axis[0]) + 1 for series in logged)
        evaluations = max((len(curve) for curve in self.progress_curves if curve.is_held_out), default=0)
        # Few evaluate after every step, so such a count is one of epochs, unless the log's own epoch stands still.
        is_within_an_epoch = self.run.epochs is not None and not np.ptp(self.run.epochs.value)
        if logged[0].unit == "epoch" or (evaluations >= counted - 1 and not is_within_an_epoch):
            return max(counted * _STEPS_PER_EPOCH, len(logged[0]))
        return counted * _STEPS_PER_READING if logged[0].step is None else counted

    @cached_property
    def is_resumed(self) -> bool:
        """Whether the log begins with a model that was already trained."""
        loss, logged = self.run.loss, self.whole.loss
        if loss is None or logged is None:
            return False
        if self.run.begins_trained or any(event.row <= loss.row[0] for event in self.run.events_of(EventKind.RESUME)):
            return True
        if loss.row[0] != logged.row[0]:
            return bool(abs(loss.value[0]) < FRESH_START * abs(logged.value[0]))
        if loss.epoch is not None and loss.epoch[0] > 1:
            return True
        if loss.step is None or len(loss) < 2:
            return False
        # A log that begins several logging intervals in was resumed, or is the tail of a longer one.
        interval = median(np.diff(loss.axis[:LEAST_READINGS])) or float(loss.axis[-1] - loss.axis[0]) / len(loss)
        fresh_start = _RESUMED_EPOCH if loss.step[0] % 1 else 1
        return bool(loss.step[0] > max(_RESUMED_INTERVALS * interval, fresh_start))


def _warm_up_length(loss: SeriesCurve) -> int:
    """How many opening readings say nothing of the level, because the loss climbs before it learns."""
    if len(loss) < _LEAST_CLIMB or not loss.has_scale or loss.values[0] == 0:
        return 0
    # Trainers divide a sum by their logging interval, though the first sum may hold only one step.
    interval = loss.series.axis[2] - loss.series.axis[1]
    if interval >= _LEAST_INTERVAL and abs(math.log(interval) - (loss.height[1] - loss.height[0])) < _SAME_RATIO:
        return 1
    if loss.rise is None or loss.rise.onset > 2:
        return 0
    # Detectors climb for a while, as does a mean over a window that is not yet full. A wreck differs: it comes at
    # once, and the loss does not go on learning after it.
    first_quarter = loss.fit.level[: loss.fit.bin_of(loss.quarter_length) + 1]
    peak = int(loss.fit.edges[first_quarter.argmax()])
    fell_since = loss.quarters[0].value - loss.quarters[-1].value > _SAME_RATIO
    return peak if peak >= _LEAST_CLIMB and fell_since and loss.late_fall.exceeds() >= Certainty.LIKELY else 0


def _is_valid_metric(metric: Series) -> bool:
    """Whether the values are in a metric's range, and not two different numbers printed under one name."""
    values = sample(metric.value)
    if not len(values) or values.min() < 0 or (metric.value.max() > 100 and metric.role is not Role.ERROR_RATE):
        return False
    if metric.value_unit == "%":  # each value says what it is
        return True
    leaps = values[1:] > np.maximum(1, _LEAP_RATIO * values[:-1])
    return int(np.count_nonzero(leaps)) < _LEAST_LEAPS
