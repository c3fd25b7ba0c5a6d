from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import counted, number
from loss_doctor.model.arrays import Floats
from loss_doctor.model.results import RuleTraits, Severity, Subject
from loss_doctor.model.run import Role, Series, Trait
from loss_doctor.rules.base import LEAST_STEPS, History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.signs.classes import as_share, ending, has_only_memorised, is_guessing, metric_of
from loss_doctor.signs.progress import evaluation_improved
from loss_doctor.stats.robust import block_medians, median, trailing

_MANUAL = """
The measure that the run is for went wrong, whatever the loss did. It goes by accuracy, or else by a score such as
Dice, F1 or mAP, or else by an error rate such as WER; on held-out data where the log has that.

- It never left chance: an accuracy of 1/k beside a loss of ln(k), a score of 0, or an error rate of 100%.
- It is at chance on held-out data, while the training set was learned by heart.
- It froze: one value from the first evaluations on, as when a model always gives the same answer.
- It collapsed: it lost most of its best value, and stayed down.

It is an error where the run is over, has enough evaluations, and its loss has stopped falling too. A score of
exactly 0 beside a loss that learned may be a placeholder, and is a warning.
"""
_NOTHING = 0.005  # of a score's range
_WORTH_KEEPING = 0.2  # a lower best is too near chance to have collapsed
_BLOCKS, _STAYS = 30, 3
_STILL_FALLING = 0.02  # of the loss, from the third quarter of the run to the last
_LEARNED = 0.7  # of the first loss
_NEARLY_PERFECT = 0.9  # a small evaluation set gives such a score again and again


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    run = history.run
    metric = next(filter(None, (metric_of(run, role) for role in (Role.ACCURACY, Role.SCORE, Role.ERROR_RATE))), None)
    if metric is None or run.kind.is_nonstationary:
        raise Skip("no accuracy or score in the log")
    if len(metric) < thresholds["least-evaluations"]:
        raise Skip(f"too few readings of {metric.name}")
    skill = 1 - as_share(metric).clip(0, 1) if metric.role is Role.ERROR_RATE else as_share(metric)
    size = max(1, len(skill) // _BLOCKS)
    levels, guessing = block_medians(skill, size), is_guessing(run)
    best, last, count = int(levels.argmax()), number(ending(metric.value)), counted(len(metric), "reading")
    down = trailing(levels < thresholds["kept-share"] * levels[best])
    hopeless = guessing or ending(skill) <= _NOTHING
    # Some trainers print a score of 0 where they computed none, so a loss that learned speaks against it.
    may_be_unset = not metric.value.any() and run.loss is not None and _has_learned(history)
    severity: Severity = "error" if hopeless and not may_be_unset and _is_settled(history) else "warning"
    guess = ", no better than a guess" if guessing else ""
    if levels[best] >= _WORTH_KEEPING and down >= _STAYS and best > 0:
        at = metric.moment((len(levels) - down) * size)
        top = number(median(metric.value[best * size : (best + 1) * size]))
        message = f"{metric.name} collapsed by {at}, from {top} to {last}{guess}"
        yield Symptom(severity, message, at, metric.name, tags=frozenset({"collapsed"}))
    elif hopeless and (guessing or skill.max() <= _NOTHING) and _has_levelled_off(history):
        yield Symptom(severity, f"{metric.name} ended at {last} after {count}{guess}", metric.moment(0), metric.name)
    elif not history.live and has_only_memorised(run, metric):
        message = f"{metric.name} ended at {last}, no better than a guess, though the training loss fell to next to 0"
        yield Symptom("warning", message, metric.moment(0), metric.name)
    # Beside a loss that improves, an accuracy that stands still does not fit the task, as in regression.
    elif _is_frozen(metric, skill) and _has_levelled_off(history) and not evaluation_improved(run):
        message = f"{metric.name} froze at {last}, for {trailing(skill == skill[-1]):,} of its {count}"
        yield Symptom("warning", message, metric.moment(0), metric.name)


def _is_frozen(metric: Series, skill: Floats) -> bool:
    return (
        0 < skill[-1] < _NEARLY_PERFECT
        and trailing(skill == skill[-1]) >= len(skill) - 1
        and Trait.HELD_OUT in metric.traits
    )


def _has_levelled_off(history: History) -> bool:
    """Early in a run that is learning, a score can stand at 0 for a long time."""
    if history.live or history.run.loss is None or len(values := history.finite.value) < _STAYS + 1:
        return False
    earlier = median(values[len(values) // 2 : -(len(values) // 4)])
    return bool(earlier - ending(values) < _STILL_FALLING * abs(earlier) or ending(values) >= values[0])


def _has_learned(history: History) -> bool:
    values = history.finite.value
    return bool(len(values) and ending(values) < _LEARNED * values[0]) or evaluation_improved(history.run)


def _is_settled(history: History) -> bool:
    return _has_levelled_off(history) and history.steps_taken >= LEAST_STEPS and not history.is_resumed


RULE = Rule(
    "bad-metric",
    "Accuracy, WER, Dice or the like never left chance, froze or collapsed",
    _MANUAL,
    _check,
    {
        "least-evaluations": Setting(6, "Readings of the metric needed to judge it."),
        "kept-share": Setting(0.4, "A metric that keeps less than this share of its best has collapsed."),
    },
    yields_to=("nan", "zero-loss", "frozen"),
    traits=RuleTraits(Subject.TREND, has_onset=False, checkpoint=None),
)
