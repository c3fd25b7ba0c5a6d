"""A learning rate that is too high or too low. Its size alone proves nothing, and nor does the curve's shape."""

from __future__ import annotations

from loss_doctor.diagnose.causes.base import RISES, STALLS, Candidate
from loss_doctor.diagnose.onset_context import OnsetContext
from loss_doctor.display.wording import number
from loss_doctor.measure import gradients, pace
from loss_doctor.measure.overshoot import overshoot
from loss_doctor.measure.schedule import rate_around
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
_LOWER = "Run again at a tenth of the learning rate, with a warm-up. If the same happens, the cause lies elsewhere."
_RAISE = "Try a short run at three to ten times the learning rate, and keep it only if the evaluation improves faster."


def _got_worse(c: OnsetContext) -> bool:
    """Whether the finding is one that large updates can bring about."""
    if c.rate_is_near_zero or c.tags & {Tag.ISOLATED, Tag.IN_EVALUATION} or c.evaluation_held:
        return False
    if c.rule in (BAD_METRIC, BAD_PREFERENCE):
        return Tag.COLLAPSED in c.tags
    if c.rule is OVERFITTING:
        return not c.training_fell_since
    if c.rule is SPIKE:
        return not c.was_brief
    return c.readings_before > 0 and (c.rule is not CRASH or c.says(Topic.NAN))


def _rate_at_onset(c: OnsetContext) -> float | None:
    before, _ = rate_around(c.run, c.row)
    return float(before[-1]) if len(before) and c.setup.logs_its_rate else c.setup.peak_rate


def _peak(c: OnsetContext) -> str:
    return f"learning rate {'reaches' if c.setup.logs_its_rate else 'is set to'} {number(c.setup.peak_rate or 0)}"


def _broke_at_a_high_rate(c: OnsetContext) -> str | None:
    """A NaN out of the blue has many causes, at any learning rate."""
    rate, is_nan = _rate_at_onset(c), c.rule in (NAN, CRASH) or Tag.NON_FINITE in c.tags
    if not _got_worse(c) or not c.setup.rate_is_high or (is_nan and not c.loss_had_risen):
        return None
    if c.rate_is_climbing:
        return f"It began as the learning rate climbed towards {number(c.setup.peak_rate or 0)}"
    is_known = c.setup.logs_its_rate or c.setup.optimizer is not None
    return (
        f"It came early, and the {_peak(c)}" if is_known and c.setup.is_high(rate) and c.is_in_first_quarter else None
    )


def _overshoot(c: OnsetContext) -> str | None:
    sign = None if c.stands_still else overshoot(c.measured, anywhere=c.is_far_above_start)
    return sign.text if sign else None


def _killed_the_units(c: OnsetContext) -> str | None:
    """For a run that never learned, or no longer does."""
    if not c.setup.rate_is_high or c.stands_still:
        return None
    died = gradients.died_away(c.measured)
    shown = _overshoot(c) or (died and died.text)
    return f"{shown}, and the {_peak(c)}" if shown else None


def _may_be_too_high(c: OnsetContext) -> str | bool | None:
    if not _got_worse(c):
        return None
    if c.setup.rate_is_high:
        return f"The {_peak(c)}"
    if c.rate_is_climbing:
        return "It began as the learning rate climbed"
    if c.rule in (NAN, CRASH):
        return "The loss had been rising before it" if c.loss_had_risen else None
    if c.gradient_jump and c.rule is not GRAD_NORM:
        return f"The gradient norm rose to {number(c.gradient_jump[1])} with it"
    if c.is_far_above_start:
        return "The loss went far above its first value"
    if Tag.GRADUAL in c.tags:
        return "The loss rose over many steps" if c.measured.training else None
    return "It came early" if c.is_early and c.is_in_first_quarter else c.rule not in (LEVEL_SHIFT, OVERFITTING)


def _may_have_stalled_it(c: OnsetContext) -> str | None:
    if c.setup.rate_is_low or (c.stands_still and not c.setup.rate_is_high):
        return None
    died = gradients.died_away(c.measured)
    return _overshoot(c) or (f"The {_peak(c)}" if c.setup.rate_is_high else died and died.text)


def _too_slow(c: OnsetContext) -> str | None:
    sign = pace.creeping(c.measured) or pace.still_moving(c.measured)
    if sign is None or not c.setup.rate_is_low:
        return None
    rate = f"learning rate is at most {number(c.setup.peak_rate or 0)}"
    return f"The {rate}" if sign == c.symptom.sign else f"{sign.text}, and the {rate}"


def _may_be_too_slow(c: OnsetContext) -> str | bool | None:
    if Tag.COLLAPSED in c.tags or c.setup.rate_is_high or (c.rule is FROZEN and not c.setup.rate_is_low):
        return None
    if c.setup.rate_is_low:
        return f"The learning rate is at most {number(c.setup.peak_rate or 0)}"
    sign = pace.creeping(c.measured) or pace.still_moving(c.measured)
    return sign and (sign == c.symptom.sign or sign.text)


def _jumped(c: OnsetContext) -> str | None:
    jump = c.rate_jump
    return f"The learning rate had just gone from {number(jump[0])} to {number(jump[1])}" if jump else None


# fmt: off
CANDIDATES = (
    Candidate("rate-jumped", (*RISES, NAN, GRAD_NORM), _jumped,
              "The weights could not take so sudden a change.",
              "Check the scheduler around this step, and that a resume restored its state."),
    Candidate("rate-too-high", _BREAKS, _broke_at_a_high_rate,
              "That learning rate is too high for this model.",
              "Run again at a tenth of it, with a warm-up and with gradient clipping.", whole_run=True),
    Candidate("rate-too-high", (SCHEDULE,), lambda c: Tag.TOO_HIGH in c.tags,
              "That learning rate is too high for this model.",
              "Run again at a tenth of it, with a warm-up and with gradient clipping.", whole_run=True),
    Candidate("rate-too-high", STALLS, _killed_the_units,
              "That learning rate is too high: large steps saturate or switch off the units.",
              "Run again at a tenth of it, with a warm-up.", whole_run=True),
    Candidate("rate-too-low", STALLS, _too_slow,
              "The updates work, and are too small to get far.", _RAISE, whole_run=True),

    Candidate("weights-replaced", (DIVERGENCE,), lambda c: c.readings_before <= 2 and c.rate_is_near_zero,
              "The learning rate was still too small to do this, so the loaded weights may have been replaced.",
              "Compare a few weights before and after the first step.", suspected=True),
    Candidate("rate-too-high", _BREAKS, _may_be_too_high,
              "The updates may be too large for this model and batch size.", _LOWER, suspected=True),
    Candidate("rate-too-high", STALLS, _may_have_stalled_it,
              "Steps that are too large can saturate or switch off the units.", _LOWER, suspected=True),
    Candidate("rate-too-low", STALLS, _may_be_too_slow,
              "The updates may be too small to get far.", _RAISE, suspected=True, whole_run=True),
)
# fmt: on
