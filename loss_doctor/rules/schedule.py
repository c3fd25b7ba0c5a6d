from __future__ import annotations

from collections.abc import Iterator

from loss_doctor.display.wording import number
from loss_doctor.measure import Measurements
from loss_doctor.measure.overshoot import overshoot
from loss_doctor.measure.schedule import lr_ran_out, restarted_at_resume, restarted_mid_decay
from loss_doctor.measure.series import Sign
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import TrainingKind
from loss_doctor.model.series import Role
from loss_doctor.rules.base import Rule, Symptom, Tag, Thresholds, required

_MANUAL = """
The learning rate reached 0 with a fifth of the run or more still to go, or its schedule began again at a resume.

Where the log shows no resume, a schedule must break off once in the middle of its decay, and the evaluation loss
must rise with that. Any other is taken for a warm restart.

It also warns of a learning rate far above what its optimizer usually takes, if the loss shot up in the first quarter
of the run and ends above two thirds of its first value.
"""
_LITTLE_LEARNED = 2 / 3  # of the first loss; a run that ends lower got over its start
_NEXT_EVALUATIONS = 5  # in which the harm of a restarted schedule shows


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Symptom]:
    required(measurements.run.first(Role.LEARNING_RATE), "learning rate")
    if sign := lr_ran_out(measurements.run):
        yield Symptom.from_sign(sign, Tag.RAN_OUT)
    if sign := restarted_at_resume(measurements.run, measurements.whole) or _harmful_restart(measurements):
        yield Symptom.from_sign(sign, Tag.STARTED_OVER)
    if (sign := _wrecked_at_once(measurements)) and measurements.setup.peak_lr:
        lr = f"a learning rate that reaches {number(measurements.setup.peak_lr)}"
        yield Symptom.from_sign(sign, Tag.TOO_HIGH)._replace(message=f"{sign.text}, with {lr}, and learned little")


def _harmful_restart(measurements: Measurements) -> Sign | None:
    """Returns the sign of a schedule that restarted in mid-decay, if the evaluation loss then rose."""
    sign = restarted_mid_decay(measurements.run)
    evaluation = measurements.evaluation
    if sign is None or evaluation is None:
        return None
    split = evaluation.series.count_before(sign.at.row)
    if not 0 < split < len(evaluation):
        return None
    return sign if evaluation.values[split:][:_NEXT_EVALUATIONS].max() > evaluation.values[split - 1] else None


def _wrecked_at_once(measurements: Measurements) -> Sign | None:
    """Returns a sign if the loss shot up early under a high learning rate, and then learned little."""
    loss = measurements.training
    if loss is None or not measurements.setup.lr_is_high or measurements.run.kind is not TrainingKind.SUPERVISED:
        return None
    return overshoot(measurements) if loss.late_median > _LITTLE_LEARNED * loss.values[0] else None


RULE = Rule(
    "schedule",
    "The learning rate ran out early, began its schedule again, or wrecked the start of the run",
    _MANUAL,
    _check,
    traits=RuleTraits(checkpoint=None),
)
