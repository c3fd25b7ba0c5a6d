from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.measure import Measurements
from loss_doctor.measure.evaluations import frozen_evaluation
from loss_doctor.measure.gradients import all_zero
from loss_doctor.measure.learning import LEAST_FALL, LEAST_GAIN, assess_learning, has_improved
from loss_doctor.measure.pace import creeping_evaluation, stalled_at_once
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Skip, Symptom, Tag, Thresholds
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SIGNIFICANT

_MANUAL = """
The model never got better. That is a claim, and needs evidence: the interval for the fall of the training or
evaluation loss leaves no room for a real one, and no other loss or metric improved. A classifier that drops at once to
the ln(k) of a guess, and no further, has not learned either. A gradient norm or learning rate of 0 throughout, or
evaluations that are all equal, settle it however noisy the loss is.

It is a warning if the evaluation loss only creeps down at an even pace, if it stands still after the first steps, or
if a reward only sank. A run that is too noisy to tell is `inconclusive`.
"""
_PREFERENCE_SHARE = 0.25  # of the least fall: a preference loss starts at ln(2), and good runs barely leave it
_LARGE_FALL = 0.3  # a loss that seems to have fallen so far leaves room for doubt, however noisy it is
_HARDLY = 0.01  # of the first evaluation; even a short run that works gains more
_SANK = 0.25  # of the reward that the run began with; a smaller fall is drift
_LEAST_READINGS = 5  # fewer show nothing of a curve's level


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    curve = next(iter(measurements.progress_curves), measurements.loss)
    if curve is None:
        raise Skip("no training loss in the log")
    if len(curve) < _LEAST_READINGS:
        raise Skip(f"fewer than {_LEAST_READINGS} finite readings")
    least_fall = thresholds["least-fall"]
    if measurements.run.kind is TrainingKind.PREFERENCE:
        least_fall *= _PREFERENCE_SHARE
    improved, flat = assess_learning(measurements, least_fall)
    if stall := _no_updates(measurements, curve, bool(improved)):
        yield stall
    elif measurements.reward:
        yield _sinking(measurements.reward)
    elif measurements.steps < thresholds["least-steps"] and (crawl := _hardly_moved(measurements, curve)):
        yield crawl
    elif not improved and (flat_losses := [loss for loss in flat if loss in measurements.losses]):
        yield _flat_symptom(measurements, curve, flat_losses)
    elif sign := creeping_evaluation(measurements) or stalled_at_once(measurements):
        yield Symptom.from_sign(sign)._replace(curve=curve, readings=len(curve), level=curve.late_median)
    elif improved:
        yield NoFinding(f"{improved[0].name} improved by {improved[0].fall.share.value:.1%}")
    else:
        yield NoFinding(f"{curve.name} is too noisy to show that it did not fall")


def _no_updates(measurements: Measurements, curve: SeriesCurve, seems_improved: bool) -> Symptom | None:
    """Finds proof that the weights stood still, so that any drift of the loss comes from the data."""
    zeros = [sign for role in (Role.GRAD_NORM, Role.LEARNING_RATE) if (sign := all_zero(measurements.run, role))]
    evaluation = measurements.evaluation
    frozen = frozen_evaluation(measurements)
    if zeros and (not seems_improved or measurements.is_reinforcement):
        proof, name = zeros[0], zeros[0].series
    elif frozen and evaluation and evaluation.final_repeats == len(evaluation):
        proof, name = frozen, curve.name
    else:
        return None
    return Symptom(
        Size.RUINOUS,
        f"Nothing was learned: {proof.text}",
        curve.moment(0),
        name,
        certainty=Certainty.LIKELY if seems_improved and not zeros else Certainty.SURE,
        curve=curve,
        readings=len(curve),
        level=curve.late_median,
        tags=frozenset({Tag.NO_UPDATES}),
        hedged_message=proof.text,
        sign=proof,
        may_be_superseded=not measurements.is_reinforcement,
    )


def _hardly_moved(measurements: Measurements, curve: SeriesCurve) -> Symptom | None:
    """Finds an evaluation loss that crept down by next to nothing, which even a short run can show."""
    sign = creeping_evaluation(measurements)
    evaluation = measurements.evaluation
    if not (sign and evaluation) or evaluation.values[-1] < (1 - _HARDLY) * evaluation.values[0]:
        return None
    return Symptom.from_sign(sign, Tag.NO_UPDATES)._replace(curve=curve, readings=len(curve), level=curve.late_median)


def _flat_symptom(measurements: Measurements, curve: SeriesCurve, flat: list[SeriesCurve]) -> Symptom:
    levels = curve.describe_quarters()
    gain = curve.ratio(curve.early_median, curve.late_median) - 1
    outcome = "hardly improved" if 0 < gain < LEAST_GAIN else "made no clear gain"
    if curve.ratio(curve.values[0], curve.late_median) > 1 + max(LEAST_GAIN, SIGNIFICANT * curve.noise):
        outcome += " after its first readings"
    elif gain <= 0 and curve.height[-1] >= curve.height[0]:
        outcome = "ended no better than it began"
    others = "".join(f"; {loss.name} made no clear gain either" for loss in flat if loss is not curve)
    return Symptom(
        Size.RUINOUS,
        f"{curve.label} {outcome}: {levels}{others}",
        curve.moment(0),
        curve.name,
        certainty=_certainty_of_flatness(measurements),
        curve=curve,
        readings=len(curve),
        level=curve.late_median,
        hedged_message=f"{curve.label} did not clearly improve: {levels}",
    )


def _certainty_of_flatness(measurements: Measurements) -> Certainty:
    if measurements.chance_level is None:
        may_have_fallen = any(curve.fall.share.value > _LARGE_FALL for curve in measurements.losses)
        return Certainty.LIKELY if may_have_fallen else Certainty.SURE
    # A language model can learn and end near ln(10) by coincidence.
    may_be_coincidence = not measurements.chance_level.is_confirmed and any(map(has_improved, measurements.losses))
    return Certainty.POSSIBLE if may_be_coincidence else Certainty.SURE


def _sinking(reward: SeriesCurve) -> Symptom | NoFinding:
    rise = reward.rise
    if rise is None or reward.lost_share(rise) < 1 / _SANK or reward.start - rise.end < _SANK * abs(reward.start):
        return NoFinding(f"{reward.name} did not sink far below its start")
    first, last = reward.quoted(0), reward.quoted_since(rise.onset)
    if last.value >= first.value:
        return NoFinding(f"the fit of {reward.name} sinks, but its readings end no lower than they began")
    message = f"{reward.name} ended worse than it began: it sank from {first} to {last}"
    if reward.values[-1] >= first.value:
        message = f"{reward.name} sank from {first} to {last}, though its very last reading is {reward.quoted(-1)}"
    at = reward.moment(0)
    certainty = rise.change.exceeds()
    return Symptom(Size.NOTABLE, message, at, reward.name, certainty=certainty, curve=reward, readings=len(reward))


RULE = Rule(
    "no-learning",
    "The model never improved",
    _MANUAL,
    _check,
    {
        "least-fall": Setting(LEAST_FALL, "The fall from the start that counts as learning. A quarter of it for DPO."),
        "least-readings": Setting(10, "Readings needed to call a flat run broken."),
        "least-steps": Setting(
            200, "Steps needed for the same, since a warm-up can be that long. An epoch counts as 20."
        ),
    },
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None, doubts_learning=True, vital_for="loss"),
)
