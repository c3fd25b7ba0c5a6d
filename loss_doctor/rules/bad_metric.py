from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import about, counted, number
from loss_doctor.measure import Measurements
from loss_doctor.measure.chance import MOST_CLASSES, class_count, is_a_guess, stated_classes
from loss_doctor.measure.learning import has_improved
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role, Trait
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Skip, Symptom, Tag, Thresholds, required
from loss_doctor.stats.estimate import Certainty

_MANUAL = """
The measure that the run is for went wrong, whatever the loss did. It goes by accuracy, or else by a score such as
Dice, F1 or mAP, or else by an error rate such as WER; on held-out data where the log has that.

- It collapsed: it lost most of its best value, and stayed down.
- It ends at chance level: an accuracy of 1/k beside a loss of ln(k) or more, a score of 0, or an error rate of 100%.
- A held-out accuracy never left the 1/k of a guess, though the training loss fell. This is a warning.
- A token accuracy never reached a tenth, as when only the frequencies of tokens are learned. This is a warning.
- It froze: one value from the first evaluations on, as when a model always gives the same answer. This is a warning.
"""
_NOTHING = 0.005  # of a score's range; no more than this is a score of 0
_WORTH_KEEPING = 0.1  # a lower best is too near chance level to have collapsed
_COMMONEST_TOKEN = 0.1  # of a text, that its commonest token can make up
_NEAR_CHANCE = 1.5  # times 1/k
_STAYS = 3  # readings, for which a metric must be down before its collapse is sure
_BACK = 0.95  # of the best level; a collapse keeps under half
_NEARLY_PERFECT = 0.9  # a small evaluation set gives such a score again and again


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    metric = required(measurements.metric, "accuracy or score")
    if measurements.run.kind is TrainingKind.PREFERENCE and Trait.PER_TOKEN in metric.series.traits:
        raise Skip("`bad-preference` judges the token accuracy of preference training")
    if len(metric) < thresholds["least-evaluations"]:
        raise Skip(f"too few readings of {metric.name}")
    unit = "%" if metric.series.value_unit == "%" else ""
    level, last = about(metric.late_median) + unit, number(metric.values[-1]) + unit
    count = counted(len(metric), "reading")
    is_at_chance = measurements.chance_level is not None and measurements.chance_level.by_accuracy
    remark = _remark_on_chance(measurements, metric)
    if collapse := _collapse(metric, is_at_chance, thresholds):
        yield collapse._replace(message=collapse.message + remark)
    elif is_at_chance or _scores_nothing(metric):
        message = f"{metric.name} ended at {last}{remark}, after {count}"
        if metric.share_correct(metric.values[-1]) > metric.share_correct(metric.late_median) + _WORTH_KEEPING:
            message = f"{metric.name} was {level} in the last quarter of its {count}, and ended at {last}"
        yield _throughout(metric, Size.RUINOUS, message)
    elif (classes := class_count(measurements.run)) and _never_beat_a_guess(metric, classes):
        guess = f"which would be near chance level for {classes:,} classes"
        message = f"{metric.name} was {metric.describe_quarters()}, {guess}"
        yield _throughout(metric, Size.NOTABLE, message)
    elif _knows_only_frequencies(metric):
        message = f"{metric.name} ended at {last}, which is no more than always giving the commonest token can score"
        yield _throughout(metric, Size.NOTABLE, message)
    elif _is_frozen(metric, measurements.evaluation):
        message = f"{metric.name} froze at {last}, for {metric.final_repeats:,} of its {count}"
        yield _throughout(metric, Size.NOTABLE, message)
    else:
        yield NoFinding(f"{metric.name} ends at {level}, above chance level, and its best was {number(metric.best)}")


def _remark_on_chance(measurements: Measurements, metric: SeriesCurve) -> str:
    """Words that follow the last reading, if that is near chance level too."""
    chance = measurements.chance_level
    if chance is None or not chance.by_accuracy or chance.classes >= MOST_CLASSES:
        return ""
    # Among thousands of classes, a score of next to nothing can still be many times that of a guess.
    highest = max(map(metric.share_correct, (metric.late_median, metric.values[-1])))
    if highest * chance.classes > _NEAR_CHANCE or highest > 1 / chance.classes + _WORTH_KEEPING:
        return ""
    # Unless the log states the number of classes, chance level is only inferred from the loss.
    is_stated = chance.classes == stated_classes(measurements.run.facts)
    where = "below" if highest * chance.classes * _NEAR_CHANCE < 1 else "near"
    return f", {where} chance level" + ("" if is_stated else f" if there are about {chance.classes:,} classes")


def _scores_nothing(metric: SeriesCurve) -> bool:
    """By the mean too: scores of single examples are mostly 0 while the model gets a tenth of them right."""
    late_mean = float(metric.values[-metric.quarter_length :].mean())
    return max(map(metric.share_correct, (metric.late_median, late_mean))) <= _NOTHING


def _throughout(metric: SeriesCurve, size: Size, message: str) -> Symptom:
    """A symptom of the whole curve, with no onset of its own."""
    return Symptom(size, message, metric.moment(0), metric.name, curve=metric, readings=len(metric))


def _collapse(metric: SeriesCurve, is_at_chance: bool, thresholds: Thresholds) -> Symptom | None:
    rise = metric.rise
    if rise is None:
        return None
    best = metric.share_correct(rise.best)
    end = metric.share_correct(rise.end)
    # The last evaluation scores the final weights, which are sound if it is as good as any.
    if metric.height.argmin() == len(metric) - 1:
        return None
    if best < _WORTH_KEEPING:
        return None
    if end >= thresholds["kept-share"] * best and not (is_at_chance and best - end >= _WORTH_KEEPING):
        return None
    went = "collapsed" if metric.higher_is_better else "rose"
    before, last = metric.quoted_rise(rise)
    # A good last reading may be of reloaded weights, or a lucky one.
    is_back = metric.share_correct(metric.values[-1]) >= _BACK * best
    ending = f", though its very last reading is {metric.quoted(-1)}" if is_back else " in the end"
    return Symptom(
        Size.RUINOUS,
        f"{metric.name} {went} {metric.describe_leaving(before.value, last.value, rise.onset)} to {last}{ending}",
        metric.moment(rise.onset),
        metric.name,
        certainty=min(rise.change.exceeds(), Certainty.SURE if rise.length >= _STAYS else Certainty.LIKELY),
        curve=metric,
        readings=rise.length,
        tags=frozenset({Tag.COLLAPSED}),
    )


def _never_beat_a_guess(metric: SeriesCurve, classes: int) -> bool:
    """Whether a held-out accuracy stayed at chance level, as when the training set was learned by heart."""
    is_accuracy = metric.is_held_out and metric.series.role is Role.ACCURACY
    return is_accuracy and all(
        is_a_guess(metric.share_correct(level), classes) for level in (metric.early_median, metric.best)
    )


def _knows_only_frequencies(metric: SeriesCurve) -> bool:
    return Trait.PER_TOKEN in metric.series.traits and metric.share_correct(metric.best) < _COMMONEST_TOKEN


def _is_frozen(metric: SeriesCurve, evaluation: SeriesCurve | None) -> bool:
    """Whether a held-out metric stands still. Beside an evaluation loss that improves, it just misfits the task."""
    stands_still = metric.is_held_out and metric.final_repeats >= len(metric) - 1
    is_beside_the_point = evaluation is not None and has_improved(evaluation)
    return stands_still and metric.share_correct(metric.late_median) < _NEARLY_PERFECT and not is_beside_the_point


RULE = Rule(
    "bad-metric",
    "Accuracy, WER, Dice or the like never left chance level, froze or collapsed",
    _MANUAL,
    _check,
    {
        "least-evaluations": Setting(6, "Readings of the metric needed to judge it."),
        "kept-share": Setting(0.5, "A metric that keeps less than this share of its best has collapsed."),
    },
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
