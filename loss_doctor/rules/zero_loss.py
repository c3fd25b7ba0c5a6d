from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import about, times
from loss_doctor.measure import LEAST_READINGS, Measurements
from loss_doctor.measure.series import SeriesCurve
from loss_doctor.model.series import Role
from loss_doctor.rules.base import NoFinding, Result, Rule, Setting, Size, Symptom, Tag, Thresholds, main_loss
from loss_doctor.stats.robust import SHORT_WINDOW, best_split, median, trailing

_MANUAL = """
The loss is stuck at exactly zero, or fell about a thousandfold at once and stayed there. Masked labels do the
first, and labels that leak into the input do the second.

A loss that sinks smoothly until it prints as zero is a fit, not a fault. A GRPO loss is zero by construction,
so an RL run counts only if its gradient is zero too, or if its loss died away for good.
"""
_LEAST_READINGS = 3  # even so few zeros are a fault, if the log has nothing else
_NEIGHBOURS = 20  # readings around the onset, which show whether zeros are usual in this run
_CONVERGED = 0.01  # of the opening loss; from there, a loss may round to 0
_STILL_LARGE = 20.0  # more than any guess loses; a loss that falls only to there has shed a badly scaled start
_STRAY_ZEROS = 2  # among the neighbours; a loss that was 0 more often is often so


def _check(measurements: Measurements, thresholds: Thresholds) -> Iterator[Result]:
    loss = main_loss(measurements, _LEAST_READINGS)
    norm = measurements.grad_norm
    zeros = loss.final_repeats if loss.values[-1] == 0 else 0
    onset = len(loss) - zeros
    if zeros >= min(thresholds["least-readings"], len(loss)) and _is_fault(measurements, loss, onset):
        at = loss.moment(onset)
        since = f"from {at} on, for {loss.series.count_of(zeros)}"
        yield Symptom(
            Size.RUINOUS,
            f"{loss.label} was exactly 0 {since}",
            at,
            loss.name,
            curve=loss,
            readings=zeros,
            lasting=True,
            hedged_message=f"{loss.label} was logged as 0 {since}",
        )
    elif measurements.is_reinforcement and norm and norm.late_median > 0 and np.mean(loss.values == 0) > 0.5:
        message = "A loss of 0 is normal here: the advantages in each group cancel out, and gradients still flow"
        yield Symptom(Size.HARMLESS, message, loss.moment(0), loss.name)
    else:
        yield _collapse(loss, thresholds) or NoFinding(f"{loss.name} neither dropped to 0 nor collapsed at once")


def _is_fault(measurements: Measurements, loss: SeriesCurve, onset: int) -> bool:
    """Whether the zeros from this index on are a fault, and not convergence or the nature of the loss."""
    if measurements.is_reinforcement:
        if (norm := measurements.run.first(Role.GRAD_NORM)) is not None:
            return trailing(norm.value == 0) >= min(_NEIGHBOURS, len(loss))
        return onset > 0 and len(loss) - onset >= max(_NEIGHBOURS, loss.quarter_length)
    before = np.abs(loss.values[max(0, onset - _NEIGHBOURS) : onset])
    converged = onset > 1 and before[-1] <= _CONVERGED * abs(loss.values[0])
    often_zero = np.count_nonzero(before == 0) > _STRAY_ZEROS
    return not (converged or often_zero)


def _collapse(loss: SeriesCurve, thresholds: Thresholds) -> Symptom | None:
    """Finds a floor that drops at once, from a level that had not converged, and stays down."""
    edges, floor = loss.fit.edges, loss.floor
    for above in np.flatnonzero(floor[:-2] - floor[2:] >= math.log(thresholds["fold"])).tolist():
        middle = (floor[above] + floor[above + 2]) / 2
        start = int(edges[above])
        if floor[-1] > middle or loss.value_of(floor[above]) < _CONVERGED * loss.start:
            continue
        onset = start + best_split(np.sign(middle - loss.height[start : edges[above + 3]]))
        before = median(loss.values[max(0, onset - SHORT_WINDOW) : onset])
        after = median(loss.values[onset : onset + SHORT_WINDOW])
        count = len(loss) - onset
        if after > _STILL_LARGE:
            continue
        if onset > LEAST_READINGS and count >= thresholds["least-readings"] and before > thresholds["fold"] * after:
            at = loss.moment(onset)
            fold = f" ({times(before / after)})" if after else ""
            outcome = "stayed low" if loss.height[onset:].max() < floor[above] else "ended low"
            message = f"{loss.label} collapsed at {at}, from {about(before)} to {about(after)}{fold}, and {outcome}"
            tags = frozenset({Tag.COLLAPSED})
            return Symptom(Size.RUINOUS, message, at, loss.name, curve=loss, readings=count, lasting=True, tags=tags)
    return None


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
    on_rolled_back=True,
)
