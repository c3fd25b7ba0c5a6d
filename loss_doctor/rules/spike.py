from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import change, counted
from loss_doctor.model.log import Fact, Role
from loss_doctor.model.run import Series
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.spikes import Spike, find_spikes

_MANUAL = """
The loss jumped and came back. A jump is measured from the readings just before it, against the noise nearby
and against the run's own heavy tail, so that diffusion and batch-1 losses stay quiet. A single high reading
may be just a hard batch, and must be higher to count.

Jumps at a warm restart, or where a running mean starts over, are left out.
"""
_LEAST_READINGS = 8
_QUICK = 5  # readings to the peak; what is slower and has not come back is a climb
_RECENT = 50  # a jump that has not come back is left to the level rules once it is this old


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    curve = history.curve(_LEAST_READINGS)
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses swing by nature")
    series = history.finite
    if (peaks := history.run.first(Role.PEAK)) and len(peaks := peaks.finite()) == len(series):
        curve = Curve(peaks.value)
    opening = abs(curve.value_of(float(curve.trend[0])))
    for spike in find_spikes(curve, thresholds["least-ratio"], thresholds["least-sigmas"]):
        length = (len(curve) if spike.end is None else spike.end) - spike.onset
        ratio = spike.peak / spike.before if spike.before > 0 else None
        too_small = spike.peak - spike.before < thresholds["least-share-of-start"] * opening
        hard_batch = length == 1 and ratio is not None and ratio < thresholds["least-ratio-alone"]
        at = series.moment(spike.onset)
        if (
            too_small
            or hard_batch
            or (spike.end is None and (length > _RECENT or spike.peak_at - spike.onset > _QUICK))
            or _is_expected(history, series, spike, curve)
        ):
            continue
        end = None if spike.end is None else series.moment(spike.end)
        outcome = f"was back after {counted(length, 'reading')}" if end else "had not come back when the log ended"
        message = f"Loss spiked at {at}, from {change(spike.before, spike.peak)}, and {outcome}"
        yield Symptom(
            "warning", message, at, series.name, end, size=ratio, tags=frozenset({"one reading"} if length == 1 else ())
        )


def _is_expected(history: History, series: Series, spike: Spike, curve: Curve) -> bool:
    if spike.peak > 2 * abs(curve.start):
        return False
    if spike.onset == 1 and (history.is_resumed or spike.end is None):  # the first reading was the odd one
        return True
    if Fact.RUNNING_MEAN in history.run.facts and series.step is not None and series.epoch is not None:
        return bool(series.step[spike.onset] <= max(3, 0.25 * np.nanmax(series.step[: spike.onset + 10_000])))
    return history.is_warm_restart(int(series.row[spike.onset]))


RULE = Rule(
    "spike",
    "The loss jumped and came back",
    _MANUAL,
    _check,
    {
        "least-sigmas": Setting(7, "Least height in units of the noise nearby, as in OLMo 2's spike score."),
        "least-ratio": Setting(1.4, "Least peak over the level before. Smaller bumps are common in healthy runs."),
        "least-ratio-alone": Setting(2, "The same, for a spike of one reading."),
        "least-share-of-start": Setting(
            0.1, "Least height as a share of the opening loss, to pass over noise near zero."
        ),
    },
    yields_to=("divergence",),
    on_rolled_back=True,
)
