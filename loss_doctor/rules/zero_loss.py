from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import counted, number, times
from loss_doctor.model.log import Role
from loss_doctor.rules.base import History, Rule, Setting, Symptom, Thresholds
from loss_doctor.stats.robust import median, quantile, trailing

_MANUAL = """
The loss is stuck at exactly zero, or fell about a thousandfold at once and stayed there. Masked labels do the
first, and labels that leak into the input do the second.

A loss that sinks smoothly until it prints as zero is a fit, not a fault. A GRPO loss is zero by construction,
so an RL run counts only if its gradient is zero too, or if its loss died away for good.
"""
_NEIGHBOURS = 10
_CONVERGED = 0.01  # of the opening loss
_RL_SHARE_OF_RUN = 0.2


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve, loss = history.curve(3), history.finite
    zeros = trailing(loss.value == 0)
    onset = len(loss) - zeros
    if zeros >= min(thresholds["least-readings"], len(loss)) and _is_fault(history, onset):
        at = loss.moment(onset)
        needed = thresholds["live-readings"] * (4 if history.is_reinforcement else 1) if history.live else 0
        message = f"Loss was exactly 0 from {at} on, for {counted(zeros, 'reading')}"
        yield Symptom("error" if zeros >= needed else "warning", message, at, loss.name, lasting=True)
    elif curve.positive and not history.run.kind.is_nonstationary:
        yield from _collapse(history, thresholds)


def _is_fault(history: History, onset: int) -> bool:
    loss = history.finite
    if history.is_reinforcement:
        if (norm := history.run.first(Role.GRAD_NORM)) is not None:
            during = norm.value[norm.count_before(int(loss.row[onset])) :]
            return (
                len(during) > 0
                and not during[-2 * _NEIGHBOURS :].any()
                and len(during) >= min(2 * _NEIGHBOURS, len(loss))
            )
        return onset > 0 and len(loss) - onset >= max(2 * _NEIGHBOURS, _RL_SHARE_OF_RUN * len(loss))
    if not onset:
        return True
    before = np.abs(loss.value[max(0, onset - 3) : onset])
    often_zero = (loss.value[max(0, onset - 5 * _NEIGHBOURS) : onset] == 0).mean() > 0.1
    return not often_zero and median(before) > _CONVERGED * abs(median(loss.value[:3]))


def _collapse(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve, loss = history.curve(3), history.finite
    values, fold = curve.values, thresholds["fold"]
    if values.min() * fold > values.max():
        return
    drops = np.flatnonzero(values[2:] * fold < values[:-2]) + 2
    for at in drops[(drops >= _NEIGHBOURS) & (drops <= len(values) - thresholds["least-readings"])][:100].tolist():
        before, after = values[max(0, at - 1 - 2 * _NEIGHBOURS) : at - 1], values[at : at + 2 * _NEIGHBOURS]
        high, low = median(before), median(after)
        clean = quantile(before, 0.1) > fold / 10 * quantile(after, 0.9) and high > fold * low
        was_usual = _CONVERGED * curve.start < high < 2 * curve.start  # and not the top of a spike
        if clean and was_usual and quantile(values[at:], 0.9) < high / 50:
            moment = loss.moment(at - 1 if values[at - 1] < high / 10 else at)
            sure = not history.live or len(values) - at >= thresholds["live-readings"]
            size = f" ({times(high / low)})" if low else ""
            message = f"Loss collapsed at {moment}, from {number(high)} to {number(low)}{size}, and stayed there"
            yield Symptom(
                "error" if sure else "warning", message, moment, loss.name, lasting=True, tags=frozenset({"collapse"})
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
