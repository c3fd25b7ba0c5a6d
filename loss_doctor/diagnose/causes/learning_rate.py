"""A learning rate that is too high or too low. Its size alone proves nothing, and nor does the curve's shape."""

from __future__ import annotations

from loss_doctor.diagnose.causes.base import RISES, STALLS, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import number
from loss_doctor.measure import evaluations, gradients, pace
from loss_doctor.measure.overshoot import overshoot
from loss_doctor.measure.schedule import lrs_around
from loss_doctor.measure.series import Sign
from loss_doctor.model.log import Topic
from loss_doctor.rules import (
    BAD_METRIC,
    BAD_PREFERENCE,
    CRASH,
    DIVERGENCE,
    FROZEN,
    GRAD_NORM,
    LEVEL_SHIFT,
    NAN,
    OVERFITTING,
    SCHEDULE,
    SPIKE,
)
from loss_doctor.rules.base import Tag

_BREAKS = (*RISES, NAN, GRAD_NORM, CRASH, BAD_METRIC, BAD_PREFERENCE, OVERFITTING)
_TRY_LOWER = "Run again at a tenth of the learning rate, with a warm-up. If the same happens, the cause lies elsewhere."
_TRY_HIGHER = (
    "Try a short run at three to ten times the learning rate, and keep it only if the evaluation improves faster."
)


def _got_worse(onset: OnsetContext) -> bool:
    """Whether the finding is one that large updates can bring about."""
    if onset.lr_is_near_zero or onset.tags & {Tag.ISOLATED, Tag.IN_EVALUATION, Tag.NEGATIVE} or onset.steady_evaluation:
        return False
    if onset.steady_terms:
        return False
    if onset.rule in (BAD_METRIC, BAD_PREFERENCE):
        return Tag.COLLAPSED in onset.tags
    if onset.rule is OVERFITTING:
        return not onset.training_fell_since
    if onset.rule is SPIKE:
        return not onset.was_brief
    return onset.readings_before > 0 and (onset.rule is not CRASH or onset.error_says(Topic.NAN))


def _lr_at_onset(onset: OnsetContext) -> float | None:
    before, _ = lrs_around(onset.run, onset.row)
    return float(before[-1]) if len(before) and onset.setup.logs_lr else onset.setup.peak_lr


def _peak_phrase(onset: OnsetContext, if_logged: str = "reaches") -> str:
    verb = if_logged if onset.setup.logs_lr else "is set to"
    return f"learning rate {verb} {number(onset.setup.peak_lr or 0)}"


def _broke_at_a_high_lr(onset: OnsetContext) -> str | None:
    """Evidence that the trouble came with a high learning rate. A NaN out of the blue has many other causes."""
    lr = _lr_at_onset(onset)
    is_nan = onset.rule in (NAN, CRASH) or Tag.NON_FINITE in onset.tags
    if not _got_worse(onset) or not onset.setup.lr_is_high or (is_nan and not onset.loss_had_risen):
        return None
    if onset.lr_is_climbing:
        return f"It began once the learning rate had climbed; its peak is {number(onset.setup.peak_lr or 0)}"
    is_known = onset.setup.logs_lr or onset.setup.optimizer is not None
    if is_known and onset.setup.is_high(lr) and onset.is_in_first_quarter:
        return f"It came early, and the {_peak_phrase(onset)}"
    return None


def _overshoot(onset: OnsetContext) -> str | None:
    sign = None if onset.weights_stand_still else overshoot(onset.measurements, anywhere=onset.is_far_above_start)
    return sign.text if sign else None


def _vanished_gradients(onset: OnsetContext) -> str | None:
    sign = gradients.gradients_vanished(onset.measurements)
    return sign.text if sign else None


def _killed_the_units(onset: OnsetContext) -> str | None:
    """Evidence that a high learning rate is why a run never learned, or stopped learning."""
    if not onset.setup.lr_is_high or onset.weights_stand_still:
        return None
    shown = _overshoot(onset) or _vanished_gradients(onset)
    return f"{shown}, and the {_peak_phrase(onset)}" if shown else None


def _may_be_too_high(onset: OnsetContext) -> str | bool | None:
    if not _got_worse(onset):
        return None
    if onset.setup.lr_is_high:
        return f"The {_peak_phrase(onset)}"
    if onset.lr_is_climbing:
        return "It began with the learning rate at its highest so far"
    if onset.rule in (NAN, CRASH):
        return "The loss had been unusually large shortly before it" if onset.loss_had_risen else None
    if onset.gradient_jump and onset.rule is not GRAD_NORM:
        return f"{onset.gradient_name} had leapt by then"
    if onset.is_far_above_start:
        return "The loss went far above its first value"
    if onset.symptom.curve and onset.symptom.curve.is_held_out and onset.training_fell_since:
        return None
    if Tag.GRADUAL in onset.tags:
        if onset.measurements.training is None:
            return None
        return True
    return (onset.is_early and onset.is_in_first_quarter) or onset.rule not in (LEVEL_SHIFT, OVERFITTING)


def _may_have_stalled_it(onset: OnsetContext) -> str | None:
    if onset.setup.lr_is_low or (onset.weights_stand_still and not onset.setup.lr_is_high):
        return None
    if overshot := _overshoot(onset):
        return overshot
    return f"The {_peak_phrase(onset)}" if onset.setup.lr_is_high else _vanished_gradients(onset)


def _slow_progress(onset: OnsetContext) -> Sign | None:
    return pace.creeping_evaluation(onset.measurements) or evaluations.other_metric_moved(onset.measurements)


def _too_slow(onset: OnsetContext) -> str | None:
    sign = _slow_progress(onset)
    if sign is None or not onset.setup.lr_is_low:
        return None
    lr = _peak_phrase(onset, "is at most")
    return f"The {lr}" if sign == onset.symptom.sign else f"{sign.text}, and the {lr}"


def _may_be_too_slow(onset: OnsetContext) -> Sign | str | None:
    if Tag.COLLAPSED in onset.tags or onset.setup.lr_is_high or (onset.rule is FROZEN and not onset.setup.lr_is_low):
        return None
    # Small updates cannot make a curve worse. And a policy's usual learning rate would be low for any other training.
    has_worsened = onset.symptom.curve is not None and onset.symptom.curve.rise is not None
    if onset.measurements.is_reinforcement and has_worsened:
        return None
    if onset.setup.lr_is_low:
        return f"The {_peak_phrase(onset, 'is at most')}"
    return pace.creeping_evaluation(onset.measurements)


def _jumped(onset: OnsetContext) -> str | None:
    jump = onset.lr_jump
    return f"The learning rate had just gone from {number(jump[0])} to {number(jump[1])}" if jump else None


# fmt: off
CANDIDATES = (
    Candidate("rate-jumped", (*RISES, NAN, GRAD_NORM), _jumped,
              "The weights could not take so sudden a change.",
              "Check the scheduler around this step, and that a resume restored its state."),
    Candidate("rate-too-high", _BREAKS, _broke_at_a_high_lr,
              "That learning rate is too high for this model.",
              "Run again at a tenth of it, with a warm-up and with gradient clipping.", whole_run=True),
    Candidate("rate-too-high", (SCHEDULE,), lambda onset: Tag.TOO_HIGH in onset.tags,
              "That learning rate is too high for this model.",
              "Run again at a tenth of it, with a warm-up and with gradient clipping.", whole_run=True),
    Candidate("rate-too-high", STALLS, _killed_the_units,
              "That learning rate is too high: large steps saturate or switch off the units.",
              "Run again at a tenth of it, with a warm-up.", whole_run=True),
    Candidate("rate-too-low", STALLS, _too_slow,
              "The updates work, and are too small to get far.", _TRY_HIGHER, whole_run=True),

    Candidate("weights-replaced", (DIVERGENCE,), lambda onset: onset.readings_before <= 2 and onset.lr_is_near_zero,
              "The learning rate was still too small to do this, so the loaded weights may have been replaced.",
              "Compare a few weights before and after the first step.", suspected=True),
    Candidate("rate-too-high", _BREAKS, _may_be_too_high,
              "The updates may be too large for this model and batch size.", _TRY_LOWER, suspected=True),
    Candidate("rate-too-high", STALLS, _may_have_stalled_it,
              "Steps that are too large can saturate or switch off the units.", _TRY_LOWER, suspected=True),
    Candidate("rate-too-low", STALLS, _may_be_too_slow,
              "The updates may be too small to get far.", _TRY_HIGHER, suspected=True, whole_run=True),
)
# fmt: on
