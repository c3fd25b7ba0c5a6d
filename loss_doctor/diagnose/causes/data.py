"""What the data, and not the training, did to the loss."""

from __future__ import annotations

import math

import numpy as np

from loss_doctor.diagnose.causes.base import STALLS, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import number
from loss_doctor.measure import LEAST_READINGS, pace
from loss_doctor.measure.chance import class_count, stated_classes
from loss_doctor.measure.curve import FAR_FROM_BEST
from loss_doctor.measure.epochs import epoch_starts, is_in_first_epoch
from loss_doctor.measure.evaluations import frozen_evaluation, other_metric_moved
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.schedule import rose_again_after
from loss_doctor.measure.series import METRICS, SeriesCurve, Sign, curve_of
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Moment, Role, Trait
from loss_doctor.rules import BAD_METRIC, DIVERGENCE, FROZEN, LEVEL_SHIFT, NO_LEARNING, OVERFITTING, SPIKE
from loss_doctor.rules.base import Tag
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SIGNIFICANT

# Times the training loss. Dropout, a small evaluation set and a fall within the epoch make smaller gaps.
_WIDE_GAP, _GAP = 2.0, 1.25
_NOTHING_TO_LOSE = 0.05  # of a score's range; a model that never did better had fitted nothing
_NEAR_CHANCE = 0.1  # nats
_MUCH_OF_THE_START = 0.25  # of the first loss: near 0, a wide gap is still a small one
_CLEAR_FALL = 1.1  # times its final level, that the training loss had at the best evaluation
_TRAINED_BEFORE = 5.0  # times the first training loss; an evaluation so much higher shows earlier training
_LEAST_BEFORE_EVALUATION = 2  # readings of the training loss, to show where it began and where it got to
_ORDERS_APART = 1.0  # of noise, on a log scale
_METRIC_GAIN = 0.01  # of a metric's range; less is noise
_SOON = 15  # readings within which the effect of a few odd batches fades
_TOO_SOON_FOR_AN_UPDATE = 5  # steps; a bad update takes longer to undo
_LEAST_READINGS = 5  # of another series, for its improvement to count
_LEAST_IN_AN_EPOCH = 10  # readings; with fewer, many lie at its edge by chance
_EVALUATION_RULES = (OVERFITTING, BAD_METRIC, NO_LEARNING, DIVERGENCE)


def _evaluation_gap(onset: OnsetContext, least_ratio: float) -> str | None:
    """Evidence that the evaluation loss never came near what the training loss was at the first evaluation."""
    training, evaluation = onset.measurements.training, onset.measurements.evaluation
    if not (training and evaluation and training.has_scale) or Trait.PERPLEXITY in evaluation.series.traits:
        return None
    if not _measure_the_same(training, evaluation):
        return None
    # An evaluation before any training is the baseline.
    first = evaluation.series.count_before(int(training.series.row[0]))
    if first == len(evaluation) or onset.symptom.curve is training or len(training) < _LEAST_BEFORE_EVALUATION:
        return None
    at = evaluation.moment(first)
    best = first + int(evaluation.values[first:].argmin())
    level = training.quoted_until(training.row_beside(evaluation.series, first))
    training_level = max(level.value, training.level_until(at.row))
    # An evaluation is a mean. Where batches differ by orders of magnitude, theirs lies far above their median.
    if training.noise > _ORDERS_APART:
        training_level = max(training_level, training.values[: training.index_at(at.row) + 1].mean())
    if evaluation.values[best] < max(least_ratio * training_level, _MUCH_OF_THE_START * training.values[0]):
        return None
    later = "" if best == first else f" at {evaluation.moment(best)}"
    stays = f"was {evaluation.quoted(best)}{later}"
    return f"By {at} the training loss was already {level}, and {evaluation.name} {stays}"


def _measure_the_same(training: SeriesCurve, evaluation: SeriesCurve) -> bool:
    """False of two different terms, such as `train/box_loss` and `val/cls_loss`."""
    if any(Trait.TOTAL in curve.series.traits or "/" not in curve.name for curve in (training, evaluation)):
        return True
    return training.name.rpartition("/")[2] == evaluation.name.rpartition("/")[2]


def _gap_on_unseen_data(onset: OnsetContext) -> str | None:
    """Evidence of a wide gap within the first epoch, when nothing can have been learned by heart."""
    evaluation = onset.measurements.evaluation
    shown = _evaluation_gap(onset, _WIDE_GAP)
    if not (shown and evaluation) or onset.measurements.is_resumed or pace.too_good_to_be_true(onset.measurements):
        return None
    # A training loss that never fell may be as bad as the evaluation, and only scaled differently.
    training = onset.measurements.training
    if training is None or training.ratio(training.start, training.best) < _CLEAR_FALL:
        return None
    # An evaluation is a mean, so a few outliers can make it. The training loss would then have them too.
    first_row = int(evaluation.series.row[0])
    since = onset.finite_loss.value[max(0, onset.finite_loss.count_before(first_row) - 1) :]
    if evaluation.values.min() < _WIDE_GAP * since.mean():
        return None
    # The mean of a whole first epoch does not show that the model began untrained.
    if onset.finite_loss.count_before(first_row + 1) < _LEAST_BEFORE_EVALUATION:
        return None
    # A model that begins far better on its training data was trained on it before.
    if evaluation.values.min() > _TRAINED_BEFORE * onset.finite_loss.value[0]:
        return None
    return shown if is_in_first_epoch(onset.run, first_row) else None


def _nothing_was_seen_twice(onset: OnsetContext) -> bool:
    return onset.run.loss is not None and bool(is_in_first_epoch(onset.run, int(onset.run.loss.row[-1])))


def _may_be_other_data(onset: OnsetContext) -> str | None:
    is_overfitting = onset.rule is OVERFITTING and onset.training_fell_since
    if is_overfitting and _nothing_was_seen_twice(onset):
        return "The run ends within its first epoch, so no example was seen twice"
    if gap := _evaluation_gap(onset, _GAP):
        return gap
    curve = onset.symptom.curve
    if is_overfitting and not _followed_at_first(onset) and curve is not None and curve.height.argmin() == 0:
        return f"{curve.name} never improved on its reading at {curve.moment(0)}"
    return None


def _followed_at_first(onset: OnsetContext) -> bool:
    held_out = onset.symptom.curve
    return held_out is not None and held_out.rise is not None and held_out.best_index > 0


def _parted_after_following(onset: OnsetContext) -> str | None:
    """Evidence that the evaluation improved along with the training loss at first, and only then turned."""
    held_out = onset.symptom.curve
    if (
        held_out is None
        or not (_followed_at_first(onset) and onset.training_fell_since)
        or _nothing_was_seen_twice(onset)
    ):
        return None
    if held_out.index_at(onset.row) == len(held_out) - 2:  # one worse evaluation may be a bump
        return None
    training = onset.measurements.training
    if training is None or training.ratio(training.level_until(onset.row), training.end) < _CLEAR_FALL:
        return None
    # What was learned by heart scores better than what was not.
    if held_out is onset.measurements.evaluation and held_out.ratio(held_out.end, training.end) < _CLEAR_FALL:
        return None
    # A model that grows too sure of itself has a worse loss, and may yet be right more often.
    if (
        onset.run.guessed
        or _metric_kept_improving(onset, least_gain=0)
        or not (onset.setup.is_language_model or _held_out_metric(onset))
    ):
        return None
    # One term of the loss may rise while the model gets no worse.
    metric = _held_out_metric(onset)
    got_worse = metric is not None and metric.rise is not None and metric.rise.change.exceeds() >= Certainty.LIKELY
    if Trait.TOTAL not in held_out.series.traits and metric and not got_worse:
        return None
    if metric and metric is not held_out and metric.share_correct(metric.best) < _NOTHING_TO_LOSE:
        return None
    first, best = held_out.height[[0, held_out.best_index]]
    if first - best < held_out.noise or _evaluation_gap(onset, _WIDE_GAP):
        return None
    # The best reading may be one lucky dip in an evaluation that never turned.
    if held_out.ratio(held_out.late_median, held_out.quoted_around(onset.row).value) <= 1:
        return None
    turn = max(held_out.index_at(onset.row), held_out.best_index)
    if rose_again_after(onset.run, int(held_out.series.row[turn])):  # that shakes the evaluation too
        return None
    gain = f"from {held_out.quoted(0)} to {held_out.quoted(turn)}"
    return f"{held_out.name} had improved {gain} before it turned"


def _held_out_metric(onset: OnsetContext) -> SeriesCurve | None:
    metric = onset.measurements.metric
    return metric if metric and metric.is_held_out else None


def _metric_kept_improving(onset: OnsetContext, least_gain: float = _METRIC_GAIN) -> str | None:
    """Evidence that any held-out metric ends better than it was at the onset. There may be one for each data set."""
    if onset.symptom.curve is onset.measurements.metric:
        return None
    held_out = onset.measurements.held_out_metrics
    return next(filter(None, (_gain_since_onset(metric, onset, least_gain) for metric in held_out)), None)


def _gain_since_onset(metric: SeriesCurve, onset: OnsetContext, least_gain: float) -> str | None:
    nearest = metric.index_beside(onset.symptom.at or Moment(onset.row))
    then, end = metric.values[nearest], metric.quoted_since(nearest)
    is_better = metric.share_correct(end.value) - metric.share_correct(then) > least_gain
    return f"{metric.name} went from {number(then)} at {metric.moment(nearest)} to {end}" if is_better else None


def _may_be_memorising(onset: OnsetContext) -> bool:
    return onset.training_fell_since and not _nothing_was_seen_twice(onset)


def _is_of_training(onset: OnsetContext) -> bool:
    """Whether the symptom is in a training curve. An evaluation's data never changes, so cannot make it jump."""
    return onset.symptom.curve is not None and not onset.symptom.curve.is_held_out


def _at_an_epochs_edge(onset: OnsetContext) -> bool:
    loss = onset.symptom.curve
    if loss is None or not (_is_of_training(onset) and onset.readings_to_recover == 1):
        return False
    starts = epoch_starts(onset.run, loss.series)
    index = loss.index_at(onset.row)
    return bool(np.isin(starts, (index, index + 1)).any() and len(loss) >= _LEAST_IN_AN_EPOCH * (len(starts) + 1))


def _one_odd_batch(onset: OnsetContext) -> str | None:
    """Evidence that a spike was over sooner than a bad update is undone. Sparse readings cannot show that."""
    at, end = onset.symptom.at, onset.symptom.end
    is_one_reading = _is_of_training(onset) and onset.readings_to_recover == 1 and onset.was_brief
    if not (at and end and is_one_reading) or _at_an_epochs_edge(onset):
        return None
    # In a run that breaks in the end, a spike may be the first sign of that.
    broke_later = (onset.symptom.curve and onset.symptom.curve.rise) or len(onset.finite_loss) < len(
        onset.run.loss or ()
    )
    if Trait.AVERAGE in onset.finite_loss.traits or broke_later:
        return None
    # A run that is evaluated at nearly every step counts epochs, each of which has the same data.
    if 2 * len(onset.measurements.evaluation or ()) > len(onset.finite_loss):
        return None
    steps = (end.step or 0) - (at.step or 0)
    is_soon = at.unit == "step" and at.epoch == end.epoch and 0 < steps <= _TOO_SOON_FOR_AN_UPDATE
    return f"The loss had come down again by {end}, sooner than a bad update is undone" if is_soon else None


def _faded_soon(onset: OnsetContext) -> bool:
    return 0 < (onset.readings_to_recover or 0) <= _SOON and _is_of_training(onset) and not onset.is_far_above_start


def _only_training_rose(onset: OnsetContext) -> str | None:
    is_clear = onset.symptom.certainty is Certainty.SURE and onset.symptom.readings >= LEAST_READINGS
    curve = onset.symptom.curve
    if curve is None or not (is_clear and curve.has_scale and Tag.ABRUPT in onset.tags):
        return None
    if not np.diff(curve.series.axis).all():  # readings that share a step may be a running mean, which wanders
        return None
    # A change of the data shows at once, and far beyond the noise.
    before, after = (curve.quoted_before(curve.index_at(onset.row) + ahead).value for ahead in (0, LEAST_READINGS))
    is_plain = curve.ratio(after, before) > max(_CLEAR_FALL, math.exp(SIGNIFICANT * curve.noise))
    return onset.steady_evaluation if is_plain else None


def _may_be_a_step_in_the_data(onset: OnsetContext) -> bool:
    is_a_step = Tag.ABRUPT in onset.tags and _is_of_training(onset) and not onset.is_far_above_start
    return is_a_step and not _only_training_rose(onset)  # which says the same, with evidence


def _inputs_say_nothing(onset: OnsetContext) -> Sign | str | bool | None:
    if onset.weights_stand_still or onset.run.kind is not TrainingKind.SUPERVISED or Tag.COLLAPSED in onset.tags:
        return None
    loss, metric = onset.measurements.loss, onset.measurements.metric
    if loss and not loss.late_median:
        return None
    training = onset.measurements.training
    if training and training.has_scale and training.late_median < _MUCH_OF_THE_START * training.early_median:
        return None  # it has learned far more than an average
    chance = onset.measurements.chance_level
    if metric and has_improved(metric) and not chance and onset.rule is not BAD_METRIC:
        return None
    if chance:
        level = f"chance level for {chance.classes:,} classes"
        if stated_classes(onset.facts) == chance.classes:
            return f"This training ends at {level}"
        # The count is worked out from the last losses, and is worth naming only if the first loss agrees.
        is_confirmed = chance.classes == class_count(onset.run) and loss and _ends_near_chance(loss, chance.classes)
        return f"This training ends near what would be {level}, if it has so many" if is_confirmed else True
    return pace.stalled_at_once(onset.measurements) or onset.rule is not FROZEN


def _ends_near_chance(loss: SeriesCurve, classes: int) -> bool:
    return abs(loss.quoted_since(1).value - math.log(classes)) < _NEAR_CHANCE


def _never_moved(onset: OnsetContext) -> Sign | str | None:
    loss = onset.measurements.loss
    if other_metric_moved(onset.measurements):
        return None
    if sign := frozen_evaluation(onset.measurements):
        return sign
    if loss is None or Tag.COLLAPSED in onset.tags:
        return None
    others = (curve_of(series) for series in onset.run.others if series.role in (Role.LOSS, *METRICS))
    if any(other and len(other) >= _LEAST_READINGS and has_improved(other) for other in others):
        return None
    if onset.rule is FROZEN:
        return "Equal readings need equal outputs"
    has_moved = abs(loss.height[0] - loss.quarters[-1].value) > min(SIGNIFICANT * loss.noise, FAR_FROM_BEST)
    evaluation = onset.measurements.evaluation
    if has_moved or loss.rise or (evaluation and evaluation.final_repeats == 1):
        return None
    return "The level of the loss has hardly moved"


# fmt: off
CANDIDATES = (
    Candidate("eval-data-mismatch", _EVALUATION_RULES, _gap_on_unseen_data,
              "No example had been seen twice at the first evaluation, so the evaluation data is prepared or scored "
              "differently.",
              "Evaluate on a few training batches, through the evaluation's own code. Compare the normalisation, the "
              "labels and the loss of the two.",
              "Evaluate on a few training examples, through the evaluation's own code. Compare the template, the "
              "tokenizer and the label mask of the two.", whole_run=True),
    Candidate("memorising", (OVERFITTING,), _parted_after_following,
              "The model is fitting its training set at the cost of other data.",
              "Use the weights from the best evaluation; stop earlier, add data or regularise."),

    # Reloaded weights and an unstable model leave the same traces as these two, so neither is ever likely.
    Candidate("data-changed", (LEVEL_SHIFT, DIVERGENCE), _only_training_rose,
              "What the training loss measures may have changed: the data, its augmentation or the weight of a term.",
              "Look at what the data loader serves from this step, and at anything that is scheduled there.",
              suspected=True, leads=True),
    Candidate("hard-batch", (SPIKE,), _one_odd_batch,
              "The data of that step may be unusual.",
              "Look at its batches for corrupt or mislabelled samples.", suspected=True, leads=True),
    Candidate("term-reweighted", (LEVEL_SHIFT, DIVERGENCE), lambda onset: onset.steady_terms,
              "The weight of a term may be growing on a schedule, or one term may be rising by itself.",
              "Plot each term and its weight. If a weight is warming up, judge the run by the terms.", suspected=True),
    Candidate("overconfident", (OVERFITTING,), _metric_kept_improving,
              "The model may only be growing too sure of its wrong answers.",
              "Choose the checkpoint by the measure that you care for. Label smoothing would calm the loss.",
              suspected=True),
    Candidate("eval-data-mismatch", _EVALUATION_RULES, _may_be_other_data,
              "The evaluation data may differ from the training data, or be prepared differently.",
              "Evaluate on a few training examples, through the evaluation's own code. If they score badly too, "
              "that code is at fault.", suspected=True, whole_run=True),
    Candidate("memorising", (OVERFITTING,), _may_be_memorising,
              "The model may be learning its training set by heart.",
              "Compare the weights from the best evaluation with the last, by the measure that you care for. If those "
              "are better, stop earlier, add data or regularise.",
              suspected=True),
    Candidate("only-held-out", (LEVEL_SHIFT, DIVERGENCE),
              lambda onset: Tag.GRADUAL in onset.tags and onset.measurements.training is None,
              "This loss is an evaluation's, and such a loss creeps up when the model overfits.",
              "Keep the checkpoint from before the rise, and log the training loss too.", suspected=True),
    Candidate("epoch-edge", (SPIKE,),
              lambda onset: "It lies at the edge of an epoch" if _at_an_epochs_edge(onset) else None,
              "A short last batch or an unfinished accumulation can distort the logged loss there.",
              "Set drop_last, and see whether it goes.", suspected=True),
    Candidate("hard-batch", (SPIKE,), _faded_soon,
              "A few unusual batches can make a brief spike.",
              "Run these steps again with another shuffle. If the spike moves, look at its batches; if it stays, lower "
              "the learning rate.", suspected=True),
    Candidate("step-in-data", (LEVEL_SHIFT, DIVERGENCE),
              _may_be_a_step_in_the_data,
              "A change of the data, of its augmentation or of the loss's terms can raise a loss.",
              "Evaluate on fixed data just before and after this step. If that holds steady, the model is sound.",
              suspected=True),
    Candidate("labels-wrong", STALLS, _inputs_say_nothing,
              "Targets that do not line up with their inputs leave nothing to learn but their average.",
              "Look at a few inputs beside their targets, after shuffling and batching, and check that the model can "
              "fit one batch.", suspected=True, whole_run=True),
    Candidate("weights-not-updated", STALLS, _never_moved,
              "The weights may not be changing, or the output may no longer depend on them.",
              "Compare a few weights before and after a step. If they differ, print the outputs for two inputs.",
              suspected=True),
)
# fmt: on
