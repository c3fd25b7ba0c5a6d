from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number, times
from loss_doctor.model.run import Role
from loss_doctor.rules.base import LEAST_READINGS, History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.curve import FEW, Curve
from loss_doctor.stats.robust import best_split, median, trailing

_MANUAL = """
The loss is stuck at exactly zero, or fell about a thousandfold at once and stayed there. Masked labels do the
first, and labels that leak into the input do the second.

A loss that sinks smoothly until it prints as zero is a fit, not a fault. A GRPO loss is zero by construction,
so an RL run counts only if its gradient is zero too, or if its loss died away for good.
"""
_NEIGHBOURS = 20
_RL_PATIENCE = 4  # groups whose answers all score alike come in streaks
_CONVERGED = 0.01  # of the opening loss


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve, loss = history.curve(3), history.finite
    zeros = trailing(loss.value == 0)
    onset = len(loss) - zeros
    if zeros >= min(thresholds["least-readings"], len(loss)) and _is_fault(history, onset):
        at = loss.moment(onset)
        needed = thresholds["live-readings"] * (_RL_PATIENCE if history.is_reinforcement else 1) if history.live else 0
        message = f"Loss was exactly 0 from {at} on, for {counted(zeros, 'reading')}"
        yield Symptom("error" if zeros >= needed else "warning", message, at, loss.name, lasting=True)
    elif history.is_reinforcement and 2 * np.count_nonzero(loss.value == 0) > len(loss) and _has_gradients(history):
        message = "A loss of 0 is normal here: the advantages in each group cancel out, and gradients still flow"
        yield Symptom("info", message, loss.moment(0), loss.name)
    elif curve.positive and not history.run.kind.is_nonstationary:
        yield from _collapse(history, curve, thresholds)


def _has_gradients(history: History) -> bool:
    norm = history.run.first(Role.GRAD_NORM)
    return norm is not None and median(norm.value) > 0


def _is_fault(history: History, onset: int) -> bool:
    loss = history.finite
    if history.is_reinforcement:
        if (norm := history.run.first(Role.GRAD_NORM)) is not None:
            return trailing(norm.value == 0) >= min(_NEIGHBOURS, len(loss))
        return onset > 0 and len(loss) - onset >= max(_NEIGHBOURS, history.curve(1).quarter)
    before = np.abs(loss.value[max(0, onset - _NEIGHBOURS) : onset])
    converged = median(before[-FEW:]) <= _CONVERGED * abs(median(loss.value[: min(onset, FEW)]))
    often_zero = np.count_nonzero(before == 0) > 2
    return not (converged or often_zero)


def _collapse(history: History, curve: Curve, thresholds: Thresholds) -> Iterator[Symptom]:
    """The floor drops at once, from a level that had not converged, and the loss stays down."""
    fit, least = curve.fit, math.log(thresholds["fold"])
    for above in np.flatnonzero(curve.floor[:-2] - curve.floor[2:] >= least).tolist():
        below = above + 2
        high, low = curve.floor[above], curve.floor[below]
        if curve.floor[-1] > (high + low) / 2 or curve.value_of(high) < _CONVERGED * curve.start:
            continue
        start = int(fit.edges[above])
        onset = start + best_split(np.sign((high + low) / 2 - curve.height[start : fit.edges[below + 1]]))
        before, after = median(curve.values[max(0, onset - FEW) : onset]), median(curve.values[onset : onset + FEW])
        length = len(curve) - onset
        if onset > LEAST_READINGS and length >= thresholds["least-readings"] and before > thresholds["fold"] * after:
            at, size = history.finite.moment(onset), f" ({times(before / after)})" if after else ""
            message = f"Loss collapsed at {at}, from about {number(before)} to {number(after)}{size}, and stayed there"
            sure = not history.live or length >= thresholds["live-readings"]
            yield Symptom(
                "error" if sure else "warning",
                message,
                at,
                history.loss.name,
                lasting=True,
                tags=frozenset({"collapse"}),
            )
            return


RULE = Rule(
    "zero-loss",
    "The loss is stuck at exactly zero, or fell about a thousandfold at once",
    _MANUAL,
    _check,
    {
        "least-readings": Setting(5, "Zeros in a row at the end. One empty batch is no fault."),
        "fold": Setting(500, "Least sudden fall. It is set far above the drop of a new epoch or a lower rate."),
        "live-readings": Setting(50, "Readings needed to fail a run that is still going."),
    },
    yields_to=("nan",),
    on_rolled_back=True,
)
