"""What the data, and not the training, did to the loss."""

from __future__ import annotations

import numpy as np

from loss_doctor.diagnose.causes.base import STALLS, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import counted, number
from loss_doctor.measure import LEAST_READINGS, pace
from loss_doctor.measure.chance import class_count
from loss_doctor.measure.epochs import epoch_starts, is_in_first_epoch
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.series import METRICS, Measured, Sign, measured
from loss_doctor.model.log import Fact
from loss_doctor.model.run import Role, TrainingKind, Trait
from loss_doctor.rules import BAD_METRIC, DIVERGENCE, FROZEN, LEVEL_SHIFT, NO_LEARNING, OVERFITTING, SPIKE
from loss_doctor.rules.base import Tag
from loss_doctor.stats.estimate import Certainty
from loss_doctor.stats.robust import SHORT_WINDOW, SIGNIFICANT

# Times the training loss. Dropout, a small evaluation set and a fall within the epoch make smaller gaps.
_WIDE_GAP, _GAP = 2.0, 1.25
_MUCH_OF_THE_START = 0.25  # of the first loss: near 0, a wide gap is still a small one
_CLEAR_FALL = 1.1  # times its final level, that the training loss had at the best evaluation
_TRAINED_BEFORE = 5.0  # times the first training loss
_WORTH_KEEPING = 0.01  # of a metric
_SOON = 15  # readings
_LEAST_IN_AN_EPOCH = 10  # readings; with fewer, many lie at its edge by chance
_OF_EVALUATION = (OVERFITTING, BAD_METRIC, NO_LEARNING, DIVERGENCE)


def _gap(c: OnsetContext, least: float) -> str | None:
    """The evaluation loss never came near what the training loss already was at the first evaluation."""
    training, evaluation = c.measured.training, c.measured.evaluation
    if not (training and evaluation and training.has_scale) or Trait.PERPLEXITY in evaluation.series.traits:
        return None
    # One before any training is the baseline.
    first = evaluation.series.count_before(int(training.series.row[0]))
    if first == len(evaluation) or c.symptom.curve is training:
        return None
    at, lowest = evaluation.moment(first), float(evaluation.values[first:].min())
    level = training.quoted_until(at.row)
    if lowest < max(least * max(level.value, training.level_until(at.row)), _MUCH_OF_THE_START * training.values[0]):
        return None
    return f"At {at} the training loss was already {level}, and {evaluation.name} never gets under {number(lowest)}"


def _gap_on_unseen_data(c: OnsetContext) -> str | None:
    """In the first epoch every training batch is new to the model, so nothing has been learned by heart."""
    evaluation, shown = c.measured.evaluation, _gap(c, _WIDE_GAP)
    if not (shown and evaluation) or c.measured.is_resumed or pace.too_good(c.measured):
        return None
    # An evaluation is a mean, so a few outliers can make it. The training loss would then have them too.
    since = c.finite.value[max(0, c.finite.count_before(int(evaluation.series.row[0])) - 1) :]
    if evaluation.values.min() < _WIDE_GAP * since.mean():
        return None
    # A model that begins far better on its training data was trained on it before.
    if evaluation.values.min() > _TRAINED_BEFORE * c.finite.value[0]:
        return None
    return shown if is_in_first_epoch(c.run, int(evaluation.series.row[0])) else None


def _nothing_was_seen_twice(c: OnsetContext) -> bool:
    return c.run.loss is not None and bool(is_in_first_epoch(c.run, int(c.run.loss.row[-1])))


def _may_be_other_data(c: OnsetContext) -> str | None:
    if c.rule is OVERFITTING and c.training_fell_since and _nothing_was_seen_twice(c):
        return "The run ends within its first epoch, so no example was seen twice"
    if c.rule is OVERFITTING and c.training_fell_since and not _followed_at_first(c):
        was_best_at_first = c.symptom.curve is not None and c.symptom.curve.height.argmin() == 0
        return _gap(c, _GAP) or ("The evaluation never improved on its first reading" if was_best_at_first else None)
    return _gap(c, _GAP)


def _followed_at_first(c: OnsetContext) -> bool:
    held_out = c.symptom.curve
    return held_out is not None and held_out.rise is not None and held_out.best_reading > 0


def _parted_after_following(c: OnsetContext) -> str | None:
    held_out = c.symptom.curve
    if held_out is None or not (_followed_at_first(c) and c.training_fell_since) or _nothing_was_seen_twice(c):
        return None
    training = c.measured.training
    if training is None or training.ratio(training.level_until(c.row), training.end) < _CLEAR_FALL:
        return None
    # A model that grows too sure of itself has a worse loss, and may yet be right more often.
    if c.run.guessed or _metric_kept_improving(c) or not (c.setup.is_language_model or _held_out_metric(c)):
        return None
    first, best = held_out.height[[0, held_out.best_reading]]
    if first - best < held_out.noise or _gap(c, _WIDE_GAP):
        return None
    return f"{held_out.name} improved at first, from {number(held_out.values[0])}, and only then turned"


def _held_out_metric(c: OnsetContext) -> Measured | None:
    return c.measured.metric if c.measured.metric and c.measured.metric.is_held_out else None


def _metric_kept_improving(c: OnsetContext) -> str | None:
    if (metric := _held_out_metric(c)) is None or metric is c.symptom.curve:
        return None
    then = metric.values[metric.reading_at(c.row)]
    end = metric.quoted_since(metric.reading_at(c.row))
    is_better = metric.skill(end.value) - metric.skill(then) >= _WORTH_KEEPING
    return f"{metric.name} was {number(then)} then, and is better at the end, {end}" if is_better else None


def _may_be_memorising(c: OnsetContext) -> bool:
    return c.training_fell_since and not _nothing_was_seen_twice(c)


def _is_of_training(c: OnsetContext) -> bool:
    """An evaluation is of the same data each time, so the data cannot make it jump."""
    return c.symptom.curve is not None and not c.symptom.curve.is_held_out


def _at_an_epochs_edge(c: OnsetContext) -> bool:
    loss = c.symptom.curve
    if loss is None or not (_is_of_training(c) and c.readings_away == 1):
        return False
    starts, onset = epoch_starts(c.run, loss.series), loss.reading_at(c.row)
    return bool(np.isin(starts, (onset, onset + 1)).any() and len(loss) >= _LEAST_IN_AN_EPOCH * (len(starts) + 1))


def _one_odd_batch(c: OnsetContext) -> str | None:
    """A bad update takes many steps to undo. Between sparse readings there is time for that."""
    at, end = c.symptom.at, c.symptom.end
    if not (at and end and _is_of_training(c) and c.readings_away == 1 and c.was_brief) or _at_an_epochs_edge(c):
        return None
    # In a run that breaks in the end, a spike may be the first sign of that.
    broke_later = (c.symptom.curve and c.symptom.curve.rise) or len(c.finite) < len(c.run.loss or ())
    if Trait.AVERAGE in c.finite.traits or broke_later:
        return None
    is_soon = at.unit == "step" and at.epoch == end.epoch and 0 < (end.step or 0) - (at.step or 0) <= SHORT_WINDOW
    return f"The loss had come down again by {end}, sooner than a bad update is undone" if is_soon else None


def _faded_soon(c: OnsetContext) -> str | None:
    away = c.readings_away
    if not (away and away <= _SOON and _is_of_training(c)) or c.is_far_above_start:
        return None
    return f"It was over in {counted(away, 'reading')}"


def _evaluation_held(c: OnsetContext) -> str | None:
    is_clear = c.symptom.certainty is Certainty.SURE and c.symptom.readings >= LEAST_READINGS
    return c.evaluation_held if is_clear and c.symptom.curve and c.symptom.curve.has_scale else None


def _inputs_say_nothing(c: OnsetContext) -> Sign | str | bool | None:
    if c.stands_still or c.run.kind is not TrainingKind.SUPERVISED or Tag.COLLAPSED in c.tags:
        return None
    if c.measured.loss and not c.measured.loss.closing:
        return None
    if c.measured.metric and has_improved(c.measured.metric) and not c.measured.chance and c.rule is not BAD_METRIC:
        return None
    if chance := c.measured.chance:
        level = f"chance level for {chance.classes:,} classes"
        if c.facts.get(Fact.VOCABULARY) == str(chance.classes):
            return f"The run ends at {level}"
        # The count is worked out from the last losses, and is worth naming only if the first loss agrees.
        is_confirmed = chance.classes == class_count(c.run)
        return f"The run ends at what would be {level}, if it has so many" if is_confirmed else True
    return pace.stalled_at_once(c.measured) or c.rule is not FROZEN


def _never_moved(c: OnsetContext) -> Sign | str | None:
    loss = c.measured.loss
    if (sign := pace.same_evaluations(c.measured)) or loss is None or Tag.COLLAPSED in c.tags:
        return sign
    others = (measured(series) for series in c.run.others if series.role in (Role.LOSS, *METRICS))
    if any(other and len(other) >= SHORT_WINDOW and has_improved(other) for other in others):
        return None
    if c.rule is FROZEN:
        return "Equal readings need equal outputs"
    has_moved = abs(loss.height[0] - loss.quarters[-1].value) > SIGNIFICANT * loss.noise
    evaluation = c.measured.evaluation
    return (
        None
        if has_moved or (evaluation and evaluation.repeats == 1)
        else "The loss ends within noise of its first reading"
    )


# fmt: off
CANDIDATES = (
    Candidate("eval-data-mismatch", _OF_EVALUATION, _gap_on_unseen_data,
              "No example had been seen twice by then, so the evaluation data is prepared or scored differently.",
              "Evaluate on a few training batches, through the evaluation's own code. Compare the normalisation, the "
              "labels and the loss of the two.",
              "Evaluate on a few training examples, through the evaluation's own code. Compare the template, the "
              "tokenizer and the label mask of the two.", whole_run=True),
    Candidate("memorising", (OVERFITTING,), _parted_after_following,
              "The model is fitting its training set at the cost of other data.",
              "Use the weights from the best evaluation; stop earlier, add data or regularise."),
    Candidate("data-changed", (LEVEL_SHIFT, DIVERGENCE), _evaluation_held,
              "What the training loss measures has changed: the data, its augmentation or the weight of a term.",
              "Look at what the data loader serves from this step, and at anything that is scheduled there."),
    Candidate("hard-batch", (SPIKE,), _one_odd_batch,
              "The data of that step was unusual.",
              "Look at its batches for corrupt or mislabelled samples."),

    Candidate("overconfident", (OVERFITTING,), _metric_kept_improving,
              "The model may only be growing too sure of its wrong answers.",
              "Choose the checkpoint by the measure that you care for. Label smoothing would calm the loss.",
              suspected=True),
    Candidate("eval-data-mismatch", _OF_EVALUATION, _may_be_other_data,
              "The evaluation data may differ from the training data, or be prepared differently.",
              "Evaluate on a few training examples, through the evaluation's own code. If they score badly too, "
              "that code is at fault.", suspected=True, whole_run=True),
    Candidate("memorising", (OVERFITTING,), _may_be_memorising,
              "The model may be learning its training set by heart.",
              "Compare the weights from the best evaluation with the last, by the measure that you care for. If those "
              "are better, stop earlier, add data or regularise.",
              suspected=True),
    Candidate("only-held-out", (LEVEL_SHIFT, DIVERGENCE),
              lambda c: Tag.GRADUAL in c.tags and c.measured.training is None,
              "This loss is an evaluation's, and such a loss creeps up when the model overfits.",
              "Keep the checkpoint from before the rise, and log the training loss too.", suspected=True),
    Candidate("epoch-edge", (SPIKE,), lambda c: _at_an_epochs_edge(c) and "It lies at the edge of an epoch",
              "A short last batch or an unfinished accumulation can distort the logged loss there.",
              "Set drop_last, and see whether it goes.", suspected=True),
    Candidate("hard-batch", (SPIKE,), _faded_soon,
              "A few unusual batches can do that.",
              "Run these steps again with another shuffle. If the spike moves, look at its batches; if it stays, lower "
              "the learning rate.", suspected=True),
    Candidate("step-in-data", (LEVEL_SHIFT, DIVERGENCE),
              lambda c: Tag.ABRUPT in c.tags and _is_of_training(c) and not c.is_far_above_start,
              "A sudden step can mark a change of the data, of its augmentation or of the loss's terms.",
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
