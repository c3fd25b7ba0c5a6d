from __future__ import annotations

from collections.abc import Iterator, Sequence

from loss_doctor.display.wording import about, counted
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.learning import LEAST_GAIN, assess_learning
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits, Subject
from loss_doctor.model.run import TrainingKind, TroubleKind
from loss_doctor.model.series import Role
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Thresholds

_MANUAL = """
HEALTHY is a claim: the run learned, ended at or near its best, and left nothing unexplained. This rule speaks where
the log cannot back that claim, and says what to log.

- No loss, metric or reward improved by more than its noise. The loss of a GAN or an RL run does not count.
- No loss fell by a tenth, and the accuracy ends under 25%.
- The loss was picked by its behaviour and not by its name. `--loss NAME` settles that.
- Several series share the loss's name, or each value is the result of another fold.
- Another rule saw trouble that is possible but not likely, such as a rise in the last readings.

Reports say INCONCLUSIVE in place of HEALTHY. `--require-finished` makes it an error once the run is over.
"""
_MOSTLY_WRONG = 0.25  # an accuracy that guessing can reach, among as few as four classes


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    run = measurements.run
    curve = next(iter(measurements.progress_curves), measurements.loss)
    if curve is None:
        if run.loss is None and run.leading:
            message = f"No training loss was found, and the values of {run.leading.name} cannot be judged as a score"
            yield Symptom(Size.HARMLESS, message, run.leading.moment(-1), details=("Name the loss with --loss NAME.",))
        return
    improved = assess_learning(measurements, least_gain=thresholds["least-gain"]).improved
    if run.mixture:
        message = run.mixture
        advice = "Log the training loss of each step under a name of its own, or describe its lines with --pattern."
    elif run.kind is TrainingKind.RATE_FINDER:
        message = "The log holds only a learning-rate finder, whose loss explodes on purpose"
        advice = "Scan the run that follows it."
    elif not improved or max(map(len, measurements.progress_curves)) < thresholds["least-readings"]:
        message, advice = _why_unclear(measurements, curve)
    elif (metric := measurements.metric) and _has_barely_learned(metric, measurements.losses):
        message = f"{curve.label} improved only a little, and {metric.name} ends at {about(metric.late_median)}"
        advice = "Compare that with chance level, or run for longer."
    elif any(trouble_sign.kind is not TroubleKind.TRACEBACK for trouble_sign in run.trouble_signs):
        message = f"{curve.name} improved, but the log also holds a NaN or a huge value, and its loss was not found"
        advice = "Name the loss with --loss NAME, or describe its lines with --pattern."
    elif run.guessed and curve is measurements.training:
        message = f"{curve.name} was judged as the loss, but that is a guess"
        advice = "Confirm it, or name another, with --loss NAME."
    else:
        yield NoFinding(f"{improved[0].name} shows that the run learned")
        return
    yield Symptom(Size.HARMLESS, message, curve.moment(-1), details=(advice,))


def _has_barely_learned(metric: SeriesCurve, losses: Sequence[SeriesCurve]) -> bool:
    is_low = metric.series.role is Role.ACCURACY and metric.share_correct(metric.late_median) < _MOSTLY_WRONG
    if not (is_low and losses):
        return False
    return all(loss.has_scale and loss.late_median > (1 - LEAST_GAIN) * loss.values[0] for loss in losses)


def _why_unclear(measurements: Measurements, curve: SeriesCurve) -> tuple[str, str]:
    """Returns a message that says what the log lacks, and advice on what would settle it."""
    if measurements.is_reinforcement and measurements.reward is None:
        message = "No reward was found in the log, and the loss of an RL run does not show whether it learns"
        return message, "Log the mean reward or the episode return."
    if not measurements.progress_curves:
        return "The losses of a GAN do not show whether it learns", "Judge it by its samples, or log a score for them."
    if len(curve) < LEAST_READINGS:
        message = f"Only {counted(len(curve), 'reading')} of {curve.name}: too little to tell a good run from a bad one"
        if Fact.SILENT_BAR in measurements.run.facts:
            return (
                message,
                "Lightning's bar shows only its last frame when piped. Scan or --follow its logger's folder.",
            )
        return message, f"Log more often, or run for longer: most checks need {LEAST_READINGS} readings."
    message = f"{curve.label} did not clearly improve: {curve.describe_quarters()}"
    if measurements.is_resumed:
        return message, "A resumed run may have converged. Scan it together with its earlier log."
    if measurements.reward:
        return message, "Log the mean reward on a fixed set of tasks, or run for longer."
    if measurements.evaluation is None:
        return message, "Log the loss on a fixed evaluation set, from before the first step on."
    return message, "Evaluate before the first step too, and run for longer."


RULE = Rule(
    "inconclusive",
    "Nothing is plainly wrong, but the log does not show that the run is healthy",
    _MANUAL,
    _check,
    {
        "least-readings": Setting(4, "Fewer readings than this show no trend, however they fall."),
        "least-gain": Setting(LEAST_GAIN, "Least fall, as a share, where all of it rests on the first reading."),
    },
    only_notes=True,
    traits=RuleTraits(Subject.TREND, stands_alone=True, has_onset=False, checkpoint=None, doubts_learning=True),
)
