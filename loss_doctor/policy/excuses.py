"""Harmless reasons for a curve's own shape. Each is the condition of a row in `limits.py`, which puts it in words."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.measure import LEAST_READINGS, running_mean
from loss_doctor.measure.curve import FAR_FROM_BEST, Fall
from loss_doctor.measure.cycles import length_group_period
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.phases import peak_is_a_phase, rise_is_a_phase
from loss_doctor.measure.schedule import LR_JUMP, is_warm_restart
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.log import Fact
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role
from loss_doctor.policy.base import ABOVE_UNTRAINED, EXPLOSION, FIRST_READINGS, Case
from loss_doctor.rules.base import Tag
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, median, rolling_median

_HARDER_TEXT = 2.0  # times the loss: about the gap between boilerplate and prose
_TRANSIENT_BEGINS, _TRANSIENT_ENDS = 0.01, 0.1  # of the run; a spike within these comes from the first updates
_STILL_FALLING = 0.02  # of the loss, from the third quarter of the run to the last
_BUMP = 1.5  # times the best level; a schedule or the order of batches explains no more
_LATELY, _OFTEN_AS_HIGH = 20, 0.3  # readings before a rise, and the share of them beside which it is nothing new
_LEAST_SWINGS = 3  # fewer may be the first signs of a blow-up
_FAR_LOWER = 10.0  # times; noise does not take a loss so far down and up again
_UNSEEN = 0.045  # of the run; before a first reading this late, a small model can converge
_FIRST_UPDATE = 0.1  # of the run; a loss that is first logged later says nothing of when updates began
_MANY_EPOCHS = 30  # a sound run's score has left 0 long before
_SHORT_RUN = 200  # steps; a warm-up can be that long


def is_lr_finder(case: Case) -> bool:
    return case.run.kind is TrainingKind.RATE_FINDER


def has_moving_objective(case: Case) -> bool:
    return case.run.kind.is_nonstationary


def drifts_with_its_objective(case: Case) -> bool:
    curve = case.symptom.curve
    if curve is None or Tag.NEGATIVE in case.symptom.tags or not has_moving_objective(case):
        return False
    usual = float(np.abs(curve.values[: curve.index_at(case.symptom.row)]).max(initial=0))
    if case.measurements.is_reinforcement:
        # A critic starts by expecting nothing, so its first losses can be as small as you like.
        usual = max(usual, 1)
    # A discriminator that is winning has a loss near 0, and one that guesses has under 1.
    return curve.end < EXPLOSION * usual or (case.run.kind is TrainingKind.ADVERSARIAL and curve.end < 1)


def _stays_below_untrained(case: Case) -> bool:
    curve = case.symptom.curve
    symptom = case.symptom
    if curve is None:
        return False
    onset = curve.index_at(symptom.row)
    return curve.ratio(float(curve.values[onset : onset + symptom.readings + 1].max()), curve.start) < ABOVE_UNTRAINED


def follows_a_warm_restart(case: Case) -> bool:
    return is_warm_restart(case.run, case.symptom.row) and _stays_below_untrained(case)


def is_the_bump_of_a_warm_restart(case: Case) -> bool:
    """Whether a warm restart explains the rise, and it is over or small. A run that ends far up is poor anyway."""
    rise = case.symptom.curve.rise if case.symptom.curve else None
    is_over = case.symptom.end is not None or rise is None or rise.change.ratio < _BUMP
    return is_over and follows_a_warm_restart(case)


def is_an_early_transient(case: Case) -> bool:
    """Whether a spike came and went with the first updates, which are a fresh optimizer's largest."""
    curve = case.symptom.curve
    end = case.symptom.end
    if curve is None or end is None:
        return False
    steps = curve.series.axis - curve.series.axis[0]
    onset = curve.index_at(case.symptom.row)
    recovery = curve.index_at(end.row)
    began_early = onset < FIRST_READINGS or steps[onset] <= min(_TRANSIENT_BEGINS * steps[-1], _SHORT_RUN)
    # A first reading alone is no level to come back to.
    return bool(onset == 1 or (began_early and steps[recovery] <= _TRANSIENT_ENDS * steps[-1]))


def is_the_bump_of_a_warm_up(case: Case) -> bool:
    """Whether a modest rise began as the learning rate first climbed, has turned since, and cost the score nothing."""
    curve, metric, lr = case.symptom.curve, case.measurements.metric, case.run.first(Role.LEARNING_RATE)
    if curve is None or metric is None or lr is None or not metric.is_held_out or not _stays_below_untrained(case):
        return False
    peak = int(np.nan_to_num(lr.value).argmax())
    if not (lr.value[peak] > LR_JUMP * lr.value[0] and case.symptom.row <= lr.row[peak]):
        return False
    has_turned = curve.fall_from(curve.index_at(int(lr.row[peak])), to_the_end=True).exceeds() >= Certainty.LIKELY
    is_nearly_back = curve.ratio(curve.end, curve.quoted_until(case.symptom.row - 1).value) < _BUMP
    return bool(has_turned and is_nearly_back and metric.rise is None and has_improved(metric))


def may_be_harder_text(case: Case) -> bool:
    is_mild = (case.symptom.magnitude or math.inf) < _HARDER_TEXT
    return Fact.UNSHUFFLED in case.run.facts and is_mild and case.symptom.end is not None


def _running_mean(case: Case) -> SeriesCurve | None:
    """The symptom's curve, if that is the mean of each epoch so far."""
    curve = case.symptom.curve
    if curve is None or curve is not case.measurements.training or Fact.RUNNING_MEAN not in case.run.facts:
        return None
    return curve if curve.has_scale and curve.series.unit == "step" and curve.series.step is not None else None


def is_within_batch_noise(case: Case) -> bool:
    if (curve := _running_mean(case)) is None:
        return False
    onset = curve.index_at(case.symptom.row)
    top = curve.index_at(case.symptom.peak.row) if case.symptom.peak else onset
    is_young = any(running_mean.is_young(curve, index) for index in (onset, top))
    is_young = is_young and case.symptom.end is not None and _stays_below_untrained(case)
    return is_young or running_mean.is_within_batch_noise(curve, onset, onset + max(case.symptom.readings, 1))


def epoch_ends_no_higher(case: Case) -> bool:
    curve = _running_mean(case)
    return curve is not None and running_mean.ends_like_an_earlier_epoch(curve, curve.index_at(case.symptom.row))


def is_one_bad_batch_in_a_mean(case: Case) -> bool:
    curve = _running_mean(case)
    return curve is not None and running_mean.is_one_bad_batch(curve, curve.index_at(case.symptom.row))


def is_only_a_setback(case: Case) -> bool:
    return Tag.SETBACK in case.symptom.tags


def came_before_any_update(case: Case) -> bool:
    """Whether a reward fell well before the first loss. The first episodes to end are the shortest, and no sample."""
    reward, loss = case.symptom.curve, case.run.loss
    if reward is None or loss is None or case.symptom.at is None or loss.step is None:
        return False
    return bool((case.symptom.at.step or math.inf) < loss.step[0] <= _FIRST_UPDATE * (reward.moment(-1).step or 0))


def is_still_recovering(case: Case) -> bool:
    """Whether an evaluation is well on its way back from a peak, as after a warm-up. Overfitting only gets worse."""
    curve = case.symptom.curve
    if curve is None:
        return False
    *middle, last = curve.quarters[1:]
    if max(Fall(quarter.minus(last)).exceeds() for quarter in middle) < Certainty.LIKELY:
        return False
    best = int(curve.height.argmin())
    hump = float(rolling_median(curve.height[best:], SHORT_WINDOW).max()) - curve.height[best]
    return bool(hump > math.log1p(FAR_FROM_BEST) and last.value < curve.height[best] + hump / 2)


def has_come_back_from_as_high(case: Case) -> bool:
    """Whether a brief rise at the end is no higher than a spike that the loss got over."""
    curve = case.symptom.curve
    if curve is None or curve.rise is None or curve.is_held_out or not curve.has_scale:
        return False
    before, end = curve.values[: curve.rise.onset], curve.rise.end
    spikes = np.flatnonzero((np.minimum.accumulate(before) * _FAR_LOWER < end) & (before >= end))
    came_back = bool(len(spikes)) and before[spikes[0] :].min() * _FAR_LOWER < end
    return came_back and case.symptom.readings < LEAST_READINGS and _stays_below_untrained(case)


def was_often_as_high(case: Case) -> bool:
    """Whether the readings before a rise keep swinging to the level that it ends at, and those after it back."""
    curve = case.symptom.curve
    if curve is None or curve.rise is None or Tag.EXPLODED in case.symptom.tags:
        return False
    onset = curve.rise.onset
    lately = curve.lead_up(onset, _LATELY)
    if len(lately) < LEAST_READINGS:
        return False
    latest = curve.values[onset:][-_LATELY:]
    is_as_high = lately >= max(curve.rise.end, median(latest))
    # A curve that was still falling is as high too, but only at first.
    swings_up = np.count_nonzero(is_as_high[1:] & ~is_as_high[:-1])
    still_swings = latest.min() <= median(lately[~is_as_high])
    return bool(is_as_high.mean() >= _OFTEN_AS_HIGH and swings_up >= _LEAST_SWINGS and still_swings)


def comes_with_each_cycle(case: Case) -> bool:
    curve = case.symptom.curve
    if curve is None or curve is not case.measurements.training or not (period := case.measurements.cycle):
        return False
    return rise_is_a_phase(curve, period, curve.index_at(case.symptom.row))


def peaks_with_each_cycle(case: Case) -> bool:
    """Whether a hump is part of each epoch's pattern. A single reading that recurs points at a fault in one batch."""
    curve, peak = case.symptom.curve, case.symptom.peak
    if curve is None or peak is None or curve is not case.measurements.training or case.symptom.readings == 1:
        return False
    period = case.measurements.cycle
    return period is not None and peak_is_a_phase(
        curve, period, curve.index_at(case.symptom.row), curve.index_at(peak.row)
    )


def is_a_tooth_of_length_groups(case: Case) -> bool:
    """Whether the rise is one tooth of the sawtooth: over within a period, and not much higher than the others."""
    curve = case.symptom.curve
    if (
        curve is None
        or curve is not case.measurements.training
        or not (period := length_group_period(case.measurements))
    ):
        return False
    onset = curve.index_at(case.symptom.row)
    others = np.delete(curve.values, slice(onset, onset + period))
    top = float(curve.values[onset : onset + period].max())
    return case.symptom.readings <= period and top <= _BUMP * float(others.max())


def may_be_a_lucky_start(case: Case) -> bool:
    """Whether the rise is only from a few easy first batches, which shows in later ones that are nearly as easy."""
    curve = case.symptom.curve
    if curve is None or (rise := curve.rise) is None or rise.onset >= FIRST_READINGS or len(curve) < LEAST_READINGS:
        return False
    luckiest = float(curve.values[len(curve) // 2 :].min())
    return curve.ratio(luckiest, rise.best) < math.sqrt(rise.change.ratio)


def may_be_maximised(case: Case) -> bool:
    """Whether a negative loss only ever rose towards 0, as a log-likelihood does."""
    curve = case.symptom.curve
    return curve is not None and curve.end < 0 and not has_improved(curve) and case.symptom.readings > len(curve) / 2


def is_resumed(case: Case) -> bool:
    return case.measurements.is_resumed and Tag.COLLAPSED not in case.symptom.tags


def waits_for_its_learning_rate(case: Case) -> bool:
    """Whether a preference loss may be frozen at ln(2) only until the warm-up lifts the learning rate."""
    lr = case.run.first(Role.LEARNING_RATE)
    is_rising = lr is None or lr.value[-1] > lr.value[0]
    is_brief = case.symptom.readings < 2 * case.thresholds["least-readings"]
    return case.run.kind is TrainingKind.PREFERENCE and is_rising and is_brief


def is_diffusion(case: Case) -> bool:
    return case.run.kind is TrainingKind.DIFFUSION and not case.shows_no_updates


def is_too_short_to_learn(case: Case) -> bool:
    has_few_readings = case.symptom.readings < case.thresholds["least-readings"]
    is_short = has_few_readings or case.measurements.steps < case.thresholds["least-steps"]
    return is_short and not case.shows_no_updates


def may_have_learned_unseen(case: Case) -> bool:
    """Whether the model may have converged before its first reading. Only chance level shows that it did not."""
    curve = case.symptom.curve
    if curve is None or curve.series.unit != "step" or case.measurements.chance_level or case.shows_no_updates:
        return False
    first, last = curve.series.axis[[0, -1]]
    return bool(first > max(LEAST_READINGS, _UNSEEN * last))


def metric_has_had_few_epochs(case: Case) -> bool:
    curve = case.symptom.curve
    is_long = curve is not None and curve.series.unit == "epoch" and len(curve) >= _MANY_EPOCHS
    return not is_long and metric_may_yet_rise(case)


def metric_may_yet_rise(case: Case) -> bool:
    """Whether the run is short or still learning, so that its score may stand at 0 for a while yet."""
    loss = case.measurements.loss
    if Tag.COLLAPSED in case.symptom.tags:
        return False
    is_falling = (
        loss is not None and loss.late_fall.share.low > _STILL_FALLING and case.measurements.chance_level is None
    )
    return is_falling or case.measurements.steps < _SHORT_RUN
