"""Other curves of the log that speak against what a rule saw. Each is the condition of a row in `limits.py`."""

from __future__ import annotations

import numpy as np

from loss_doctor.measure import LEAST_READINGS
from loss_doctor.measure.curve import Curve
from loss_doctor.measure.learning import assess_learning, has_improved
from loss_doctor.measure.series import SeriesCurve, curve_of
from loss_doctor.measure.terms import terms_that_held
from loss_doctor.model.series import Role, Trait
from loss_doctor.policy.base import ABOVE_UNTRAINED, EXPLOSION, FIRST_READINGS, Case
from loss_doctor.rules.base import Tag
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import trailing

_BEYOND_OVERFITTING = 10.0  # times the best evaluation: growing sure of wrong answers costs less
_FAR_ABOVE_START = 5.0  # times the first evaluation, for the same reason
_FAR_ABOVE_BEST = 2.5  # times the best evaluation, if the training loss stood still
_KEPT_FALLING = 1.1  # times its final level, that the training loss had at the best evaluation
_DRIFT = 1.25  # times its best, that one term may reach as the model trades it for another
_GOOD_SCORE = 0.7  # no constant answer gets an F1, a Dice or an mAP so high, unless most labels are alike
_FEW_POINTS = 0.03  # of a metric; a sound run ends so near its best reading
_MANY_POINTS = 0.1  # of a metric; its noise from one evaluation to the next is less
_LEAST_TERMS = 3  # two losses may be of two data sets
_LAST_EVALUATIONS = 2  # that a few unlucky answers can spoil; a loss that stays up for more has risen


def reward_improved(case: Case) -> bool:
    return case.measurements.reward_improved


def reward_improved_since_a_collapse(case: Case) -> bool:
    """A critic's loss vanishes whenever the returns are just what it expects."""
    reward = case.measurements.reward
    if reward is None or not case.measurements.is_reinforcement or Tag.COLLAPSED not in case.symptom.tags:
        return False
    since = reward.fall_from(reward.index_at(case.symptom.row), to_the_end=True)
    return case.measurements.reward_improved and since.exceeds(_KEPT_FALLING) is Certainty.SURE


def held_out_reward_improved(case: Case) -> bool:
    held_out = case.measurements.held_out_reward
    if held_out is None:
        return False
    return held_out.fall_from(held_out.index_at(case.symptom.row), to_the_end=True).exceeds() >= Certainty.LIKELY


def evaluation_is_at_its_best(case: Case) -> bool:
    """Whether the evaluation ends at its best despite the rise, so that the model is sound."""
    curve = case.symptom.curve
    evaluation = case.measurements.evaluation
    if curve is None or evaluation is None or curve is evaluation or Tag.EXPLODED in case.symptom.tags:
        return False
    midway = curve.moment(len(curve) - 1 - case.symptom.readings // 2).row
    # One head or term may stand still while the model breaks.
    for other in filter(None, map(curve_of, case.run.with_role(Role.EVAL_LOSS))):
        if other.ratio(other.values[-1], other.level_until(case.symptom.row - 1)) > _FAR_ABOVE_START:
            return False
    before = evaluation.values[: evaluation.series.count_before(case.symptom.row + 1)]
    return bool(before.any() and evaluation.series.row[-1] > midway and evaluation.values[-1] <= before.min())


def is_brief_beside_a_sound_evaluation(case: Case) -> bool:
    return case.symptom.readings < LEAST_READINGS and evaluation_is_at_its_best(case)


def metric_improved_since(case: Case) -> bool:
    """Whether a score went on improving while the loss rose, as when it is summed over batches that grow."""
    curve, evaluation = case.symptom.curve, case.measurements.evaluation
    if curve is None or curve.rise is None or curve.rise.change.ratio > EXPLOSION or (evaluation and evaluation.rise):
        return False
    sound = filter(_ends_at_its_best, case.measurements.metrics)
    falls = (metric.fall_from(metric.index_at(case.symptom.row), to_the_end=True) for metric in sound)
    return not curve.is_held_out and any(fall.exceeds(_KEPT_FALLING) is Certainty.SURE for fall in falls)


def held_out_score_is_at_its_best(case: Case) -> bool:
    """Whether a score on the same data belies a brief rise of the evaluation loss. A few answers can make that."""
    curve, metric = case.symptom.curve, case.measurements.metric
    if curve is None or metric is None or not (curve.is_held_out and metric.is_held_out):
        return False
    is_brief = case.symptom.readings <= _LAST_EVALUATIONS and Tag.EXPLODED not in case.symptom.tags
    is_as_recent = metric.series.row[-1] >= curve.series.row[-1]
    return bool(is_brief and is_as_recent and _ends_at_its_best(metric) and has_improved(metric))


def _ends_at_its_best(metric: SeriesCurve) -> bool:
    best, last = (metric.share_correct(value) for value in metric.values[[int(metric.height.argmin()), -1]])
    return best - last <= _FEW_POINTS


def a_term_joined_in(case: Case) -> bool:
    """Whether a term that was 0 until a rise is at once large enough to be all of it, as a new penalty can be."""
    curve, row = case.symptom.curve, case.symptom.row
    if curve is None or curve is not case.measurements.training or Tag.EXPLODED in case.symptom.tags:
        return False
    risen = curve.end - curve.quoted_until(row - 1).value
    parts = (np.split(term.value, [term.count_before(row)]) for term in case.run.with_role(Role.LOSS))
    return any(len(before) and not before.any() and len(after) and after[0] >= risen for before, after in parts)


def rose_without_its_terms(case: Case) -> bool:
    return bool(terms_that_held(case.measurements, case.symptom.curve, case.symptom.row))


def may_be_overfitting(case: Case) -> bool:
    """Whether an evaluation loss rose no further than it does when a model grows sure of its training data."""
    curve = case.symptom.curve
    training = case.measurements.training
    if curve is None or curve.rise is None or not curve.is_held_out:
        return False
    ratio = max(curve.rise.change.ratio, curve.ratio(curve.values[-1], curve.best))
    growth = curve.ratio(curve.end, curve.start)
    if training is None or growth > _FAR_ABOVE_START:
        return growth < ABOVE_UNTRAINED
    since = training.index_at(curve.moment(curve.best_index).row)
    kept_falling = training.fall_from(since, to_the_end=True).exceeds(_KEPT_FALLING) >= Certainty.LIKELY
    return ratio < (_BEYOND_OVERFITTING if kept_falling else _FAR_ABOVE_BEST)


def is_overfitting(case: Case) -> bool:
    """Whether the `overfitting` rule reports this rise."""
    return case.measurements.training is not None and may_be_overfitting(case) and len(case.symptom.curve or ()) > 2


def training_loss_fell_since(case: Case) -> bool:
    loss = case.measurements.training
    since = loss.values[loss.index_at(case.symptom.row) :] if loss else np.zeros(0)
    if Tag.NON_FINITE not in case.symptom.tags or len(since) < LEAST_READINGS or not since.all():
        return False
    return Curve(since).fall.exceeds() >= Certainty.LIKELY


def is_only_in_evaluation(case: Case) -> bool:
    return Tag.IN_EVALUATION in case.symptom.tags and case.measurements.training is not None


def another_evaluation_improved(case: Case) -> bool:
    """Whether another term of the evaluation loss fell, as a detector's class loss does beside a flat box loss."""
    if case.run.loss is None or Trait.TOTAL in case.run.loss.traits:  # a total that is flat has the last word
        return False
    others = case.run.with_role(Role.EVAL_LOSS)[1:]
    terms = (curve_of(series, LEAST_READINGS) for series in others if Trait.TOTAL not in series.traits)
    return not case.shows_no_updates and any(term and has_improved(term) for term in terms)


def one_term_is_flat_beside_a_good_score(case: Case) -> bool:
    """Whether a model scores well, as a pretrained detector does whose box loss has little left to lose."""
    loss, metric = case.run.loss, case.measurements.metric
    if loss is None or metric is None or case.shows_no_updates or Trait.TOTAL in loss.traits:
        return False
    is_a_live_score = metric.series.role is Role.SCORE and metric.final_repeats < len(metric) // 2
    is_good = is_a_live_score and metric.share_correct(metric.late_median) >= _GOOD_SCORE
    return is_good and bool(case.run.with_role(Role.LOSS))


def mean_of_each_epoch_improved(case: Case) -> bool:
    """Whether a few single batches hide a fall that the means of all of them show. Lightning logs both."""
    loss = case.run.loss
    if loss is None or case.measurements.chance_level or case.shows_no_updates:
        return False
    name = loss.name.removesuffix("_step") + "_epoch"
    # The first epoch's mean holds the untrained model's losses.
    later = (means.select(np.arange(1, len(means))) for means in case.run.with_role(Role.LOSS) if means.name == name)
    curve = curve_of(next(later, None), FIRST_READINGS)
    return curve is not None and curve.fall.exceeds(_KEPT_FALLING) >= Certainty.LIKELY


def nothing_was_learned(case: Case) -> bool:
    """Whether the training loss is flat too, which `no-learning` tells. A model that fits nothing does not overfit."""
    improved, flat = assess_learning(case.measurements)
    return not improved and case.measurements.training in flat and not case.measurements.is_resumed


def held_out_score_is_perfect(case: Case) -> bool:
    return case.measurements.scores_perfectly


def turned_with_a_nan(case: Case) -> bool:
    """Whether the training loss was lost for good by the first evaluation after the best."""
    curve, loss = case.symptom.curve, case.run.loss
    if curve is None or loss is None or not (lost := trailing(~np.isfinite(loss.value))):
        return False
    return bool(loss.row[-lost] <= curve.series.row[curve.index_at(case.symptom.row + 1)])


def evaluation_had_little_to_gain(case: Case) -> bool:
    """Whether an evaluation loss that never turned up may be at its floor, as it is under label smoothing."""
    curve = case.symptom.curve
    scores = case.measurements.held_out_metrics
    return curve is not None and curve.rise is None and bool(scores) and all(map(_was_brought_near_perfect, scores))


def _was_brought_near_perfect(score: SeriesCurve) -> bool:
    """A high score that never moved may only be the share of the commonest class."""
    first_error, last_error = (1 - score.share_correct(value) for value in (score.values[0], score.late_median))
    return last_error <= min(_FEW_POINTS, first_error / 2)


def score_overrules_one_term(case: Case) -> bool:
    """Whether the measure that the run is for went on improving, while a term of the evaluation loss turned."""
    curve, metric = case.symptom.curve, case.measurements.metric
    if curve is None or metric is None or metric is curve or not metric.is_held_out:
        return False
    is_one_term = Trait.TOTAL not in curve.series.traits and len(case.run.with_role(Role.EVAL_LOSS)) > 1
    if not is_one_term or curve.ratio(curve.end, curve.best) > _FAR_ABOVE_BEST:
        return False
    gain = metric.fall_from(metric.index_at(case.symptom.row), to_the_end=True)
    is_a_drift = curve.ratio(curve.end, curve.best) < _DRIFT and has_improved(metric)
    has_gained = gain.exceeds(_KEPT_FALLING) >= Certainty.LIKELY
    return (_ends_at_its_best(metric) and (is_a_drift or has_gained)) or _is_far_better_since(metric, case.symptom.row)


def _is_far_better_since(metric: SeriesCurve, row: int) -> bool:
    """Whether a score ends far above all that it had reached by a row, and near its best level."""
    by_then = metric.values[int(metric.height[: metric.index_at(row) + 1].argmin())]
    then, best, end = map(metric.share_correct, (by_then, metric.best, metric.quoted_since(1).value))
    return end > max(then + _MANY_POINTS, best - _MANY_POINTS / 2)


def other_terms_improved(case: Case) -> bool:
    """Whether the terms of an evaluation loss together end near their best, and below where they were at the one's."""
    curve = case.symptom.curve
    terms = [term.finite() for term in case.run.with_role(Role.EVAL_LOSS)]
    if curve is None or len(terms) < _LEAST_TERMS or any(Trait.TOTAL in term.traits for term in terms):
        return False
    if not all(np.array_equal(term.row, curve.series.row) for term in terms):  # as those of several data sets
        return False
    values, best = np.array([term.value for term in terms]), curve.index_at(case.symptom.row)
    # A large term can hide a small one in their sum, and a small one a large one in their geometric mean.
    totals = values.sum(axis=0), values.prod(axis=0) ** (1 / len(terms))
    ends = ((total[-_LAST_EVALUATIONS:].max(), total[: best + 1].min(), total.min()) for total in totals)
    return all(0 < end * _KEPT_FALLING < by_then and end < _KEPT_FALLING * lowest for end, by_then, lowest in ends)


def gets_every_answer_right(case: Case) -> bool:
    return case.measurements.scores_perfectly and not case.shows_no_updates


def metric_may_be_unset(case: Case) -> bool:
    """Whether a score of 0 may be a placeholder, which some trainers print where they computed none."""
    metric = case.symptom.curve
    return metric is not None and not metric.values.any() and any(map(has_improved, case.measurements.losses))


def other_terms_are_alive(case: Case) -> bool:
    """Whether a loss that was always 0 stands beside others that are not, as a term for a later stage does."""
    is_zero_throughout = case.symptom.readings == len(case.symptom.curve or ())
    return is_zero_throughout and any(term.finite().value.any() for term in case.run.with_role(Role.LOSS))


def zero_may_be_rounded(case: Case) -> bool:
    """Whether a printed 0.0000 stands beside a perfect training accuracy, and an evaluation loss that still changes."""
    evaluation = case.measurements.evaluation
    on_training_data = (series for series in case.run.with_role(Role.ACCURACY) if Trait.HELD_OUT not in series.traits)
    accuracy = curve_of(next(on_training_data, None))
    norm = case.measurements.grad_norm
    has_no_gradient = norm is not None and norm.late_median == 0
    if not case.run.printed or has_no_gradient or evaluation is None or accuracy is None:
        return False
    return accuracy.share_correct(accuracy.late_median) == 1 and evaluation.final_repeats == 1 < len(evaluation)
