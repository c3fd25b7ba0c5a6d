from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import number
from loss_doctor.measure import Measurements
from loss_doctor.measure.curve import FAR_FROM_BEST, Rise
from loss_doctor.measure.series import QuotedLevel, SeriesCurve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.series import Trait
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Skip, Symptom, Thresholds
from loss_doctor.stats.estimate import Certainty

_MANUAL = """
The model does better on its training data, and not on other data. Either the evaluation loss turned up, by more than
its noise, and the finding names the step of the best evaluation. Or it never followed: from the first evaluation
on, the training loss fell clearly, and the evaluation loss shared next to none of that fall.

Perplexity stands in where no evaluation loss is logged, or else a held-out metric that loses 8 points.
"""
_OF_ONE_BATCH = "This goes by the last value that each evaluation shows. If that is one batch's, its mean may differ."
_LEAST_EVALUATIONS = 3  # to fall and to turn
_LOST_POINTS = 0.08  # of a metric; good runs often give back a point or two
_CLEAR_FALL = 1.1  # times its final level, that the training loss had at the first evaluation
_FOLLOWED = 0.18  # of that fall on a log scale, or of its own level, by which the evaluation loss must fall too
_MOVED = 1.005  # times its last value, that an evaluation began at; one that moved less stood still
_NEGLIGIBLE = 0.002  # of its progress: near zero, a loss can multiply and have lost next to nothing


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    metric, training = measurements.metric, measurements.training
    held_out = measurements.evaluation or (metric if metric and metric.is_held_out else None)
    if held_out is None:
        raise Skip("no evaluation loss in the log")
    if held_out is measurements.loss:
        raise Skip("no training loss in the log")
    if len(held_out) < _LEAST_EVALUATIONS:
        raise Skip(f"fewer than {_LEAST_EVALUATIONS} evaluations")
    if not held_out.values.any():
        raise Skip(f"{held_out.name} is always 0, as a placeholder is")
    rise = held_out.rise
    if training and measurements.training_rose_with(held_out):
        yield NoFinding(f"{training.name} rose along with {held_out.name}")
    elif rise and _is_large(measurements, held_out, rise, thresholds):
        yield _turned_up(held_out, rise, training)
    elif training and held_out is measurements.evaluation and (gap := _never_followed(training, held_out)):
        yield gap
    else:
        yield NoFinding(f"{held_out.name} ends near its best, {number(held_out.best)}")


def _is_large(measurements: Measurements, held_out: SeriesCurve, rise: Rise, thresholds: Thresholds) -> bool:
    if held_out is measurements.metric:
        return held_out.share_correct(rise.best) - held_out.share_correct(rise.end) >= _LOST_POINTS
    if held_out.lost_share(rise, since=held_out.opening_index) < _NEGLIGIBLE:
        return False
    is_likely = rise.change.exceeds() >= Certainty.LIKELY
    return rise.change.ratio - 1 >= max(thresholds["least-rise"], 0 if is_likely else FAR_FROM_BEST)


def _turned_up(held_out: SeriesCurve, rise: Rise, training: SeriesCurve | None) -> Symptom | NoFinding:
    # Of readings that are equal as printed, the last is where the evaluation turned.
    best_index = len(held_out) - 1 - int(held_out.height[::-1].argmin())
    at, best = held_out.moment(best_index), held_out.values[best_index]
    end = held_out.quoted_since(max(rise.onset, best_index + 1))
    if min(held_out.ratio(level, best) for level in (end.value, held_out.values[-1])) <= 1:
        return NoFinding(f"{held_out.name} ends as well as it ever did")
    moved = "fell" if held_out.higher_is_better else "rose"
    was_best = "was best" if held_out.height.argmin() == best_index else "was last at its best"
    message = f"{held_out.name} {was_best} at {at}, then {moved} from {held_out.quoted(best_index)} to {end}"
    message += _meanwhile(training, held_out, best_index) if training else ""
    details = (_OF_ONE_BATCH,) if Trait.LAST_SHOWN in held_out.series.traits else ()
    return Symptom(
        Size.NOTABLE, message, at, held_out.name, certainty=rise.change.exceeds(), curve=held_out, details=details
    )


def _training_levels(training: SeriesCurve, held_out: SeriesCurve, index: int) -> tuple[QuotedLevel, QuotedLevel]:
    """The training loss at this evaluation, and at the last."""
    then, end = (training.row_beside(held_out.series, own) for own in (index, -1))
    return training.quoted_around(then), training.quoted_until(end)


def _meanwhile(training: SeriesCurve, held_out: SeriesCurve, index: int) -> str:
    """A clause on how far the training loss fell from this evaluation to the last, or "" if it did not."""
    then, end = _training_levels(training, held_out, index)
    has_fallen = training.ratio(then.value, end.value) > 1 + training.noise / 2
    name = "the training loss" if Trait.TOTAL in training.series.traits else training.name
    return f" while {name} fell from {then} to {end}" if has_fallen else ""


def _is_level_with_training(training: SeriesCurve, held_out: SeriesCurve) -> bool:
    """Whether the evaluation loss improved, and ends about as low as the training loss."""
    end = held_out.quoted_since(1).value
    has_fallen = held_out.rise is None and held_out.ratio(held_out.values[0], end) > _MOVED
    return has_fallen and _ends_level(training, held_out)


def _ends_level(training: SeriesCurve, held_out: SeriesCurve) -> bool:
    return training.ratio(held_out.quoted_since(1).value, training.quoted_since(1).value) <= _CLEAR_FALL


def _never_followed(training: SeriesCurve, held_out: SeriesCurve) -> Symptom | None:
    """Finds an evaluation loss that shared next to none of the training loss's fall."""
    at = held_out.moment(0)
    since = training.index_at(at.row)
    fall = training.fall_from(since, to_the_end=True)
    # An evaluation that turned up by less than `least-rise` is credited with its best level.
    has_turned = held_out.rise is not None and held_out.rise.change.exceeds() is Certainty.SURE
    followed = held_out.height[0] - (held_out.floor.min() if has_turned else held_out.quarters[-1].value)
    has_fallen = training.ratio(training.level_at(since), training.late_median) > _CLEAR_FALL
    if not has_fallen or fall.exceeds(_CLEAR_FALL) < Certainty.LIKELY:
        return None
    if followed >= _FOLLOWED * min(fall.estimate.value, 1):
        return None
    # The readings that are quoted must show the gap too.
    quoted_fall = training.ratio(*(level.value for level in _training_levels(training, held_out, 0)))
    if held_out.ratio(held_out.values[0], held_out.quoted_since(1).value) > max(1, quoted_fall) ** 0.5:
        return None
    # An evaluation that began ahead, as it does beside the mean of a first epoch, has had less to gain.
    if Trait.PERPLEXITY not in held_out.series.traits and _is_level_with_training(training, held_out):
        return None
    first, last = str(held_out.quoted(0)), held_out.quoted_since(1)
    moved = f"it stayed at {first}" if first == str(last) else f"it went from {first} to {last}"
    if held_out.ratio(min(held_out.values[0], last.value), held_out.values.min()) > _CLEAR_FALL:
        best = int(held_out.values.argmin())
        moved += f" (by way of {held_out.quoted(best)} at {held_out.moment(best)})"
    # The mean of a first epoch is far above the level at which that epoch ends, so its fall shows no gap.
    fell_later = since > 0 or training.ratio(training.values[1], training.late_median) > _CLEAR_FALL
    if not fell_later and _ends_level(training, held_out):
        message = f"{held_out.name} did not clearly improve: {moved}"
        return Symptom(Size.NOTABLE, message, at, held_out.name, certainty=Certainty.POSSIBLE, curve=held_out)
    verb = "lagged far behind" if held_out.ratio(held_out.values[0], last.value) > 1 else "did not follow"
    message = f"{held_out.name} {verb}: {moved}{_meanwhile(training, held_out, 0)}"
    return Symptom(Size.NOTABLE, message, at, held_out.name, curve=held_out)


RULE = Rule(
    "overfitting",
    "The evaluation turned up, or never followed the training loss",
    _MANUAL,
    _check,
    {"least-rise": Setting(0.05, "Least rise over the best evaluation. Good runs often drift up a little at the end.")},
    traits=RuleTraits(Subject.TREND, stands_alone=True, checkpoint="keep"),
)
