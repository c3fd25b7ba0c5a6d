from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from loss_doctor.display.wording import change, counted, number
from loss_doctor.model.log import Fact
from loss_doctor.model.results import RuleTraits
from loss_doctor.model.run import Role
from loss_doctor.rules.base import History, Rule, Setting, Skip, Symptom, Thresholds
from loss_doctor.signs.means import is_within_batch_noise
from loss_doctor.stats.curve import FEW, Curve
from loss_doctor.stats.peaks import Peak, find_peaks
from loss_doctor.stats.robust import resolution

_MANUAL = """
The loss rose and came back, in one reading or in a long hump. A rise is measured from the level around it,
against the noise nearby and against the run's own heavy tail, so that diffusion and batch-1 losses stay quiet.
A single high reading may be just a hard batch, and must be higher to count.

Jumps at a warm restart, or where a running mean starts over, are left out.
"""
_YOUNG_MEAN = 0.2  # of an epoch, in which a running mean is still noisy
# So many brief, low spikes are the tail of the data's own noise.
_HABIT, _SLIGHT_LENGTH, _SLIGHT_RATIO = 10, 2, 3.0
_NEVER_SMALL = 20.0  # times the level before, however near zero that was
_ROUNDING = 1.5  # units of the last digit: 0.00024 and 0.00026 print as 0.0002 and 0.0003
_OPENING = 0.01  # the share of the run after which its level is read, since the first readings can be huge


def _check(history: History, thresholds: Thresholds) -> Iterator[Symptom]:
    history.curve()
    if history.run.kind.is_nonstationary:
        raise Skip("GAN and RL losses swing by nature")
    series, curve, skipped = history.finite, history.settled, history.warm_up
    if (highs := history.run.first(Role.PEAK)) and len(highs := highs.finite()) == len(series):
        curve = Curve(highs.value[skipped:])
    opening = abs(curve.value_of(curve.floor[curve.fit.bin_of(int(_OPENING * len(curve)))]))
    peaks = list(find_peaks(curve, thresholds["least-ratio"], thresholds["least-sigmas"]))
    if sum(map(_is_slight, peaks)) >= _HABIT:
        peaks = [peak for peak in peaks if not _is_slight(peak)]
    rounding = _ROUNDING * resolution(curve.values) if peaks else 0
    for peak in peaks:
        ratio = peak.value / peak.base if peak.base > 0 else None
        too_small = peak.value - peak.base < thresholds["least-share-of-start"] * opening
        too_small &= ratio is None or ratio < _NEVER_SMALL
        too_small |= peak.value - peak.base <= rounding
        hard_batch = peak.length == 1 and ratio is not None and ratio < thresholds["least-ratio-alone"]
        if too_small or hard_batch or _is_expected(history, peak):
            continue
        at, end = series.moment(skipped + peak.onset), series.moment(skipped + peak.end) if peak.end else None
        fully = peak.base - peak.before <= (thresholds["least-ratio"] - 1) * abs(peak.before)
        back = "was back" if fully else f"came down to {number(peak.base)}"
        outcome = f"{back} after {counted(peak.length, 'reading')}" if end else "had not come back when the log ended"
        message = f"Loss spiked at {at}, from {change(peak.before, peak.value)}, and {outcome}"
        yield Symptom("warning", message, at, series.name, end, size=ratio)


def _is_slight(peak: Peak) -> bool:
    return peak.length <= _SLIGHT_LENGTH and 0 < peak.value < _SLIGHT_RATIO * peak.base


def _is_expected(history: History, peak: Peak) -> bool:
    series, onset = history.finite, history.warm_up + peak.onset
    if is_within_batch_noise(history.run, series, onset, onset + peak.length):
        return True
    if peak.value > 2 * abs(history.settled.start):
        return False
    if Fact.RUNNING_MEAN in history.run.facts and series.step is not None and series.epoch is not None:
        return bool(series.step[onset] <= max(FEW, _YOUNG_MEAN * np.nanmax(series.step)))
    return history.is_warm_restart(int(series.row[onset]))


RULE = Rule(
    "spike",
    "The loss jumped and came back",
    _MANUAL,
    _check,
    {
        "least-sigmas": Setting(7, "Least height in units of the noise nearby, as in OLMo 2's spike score."),
        "least-ratio": Setting(1.3, "Least peak over the level before. Smaller bumps are common in healthy runs."),
        "least-ratio-alone": Setting(2, "The same, for a spike of one reading."),
        "least-share-of-start": Setting(
            0.1, "Least height as a share of the opening loss, to pass over noise near zero."
        ),
    },
    yields_to=("divergence",),
    on_rolled_back=True,
    traits=RuleTraits(precursor=True, part_of=("level-shift", "divergence"), recurs=True, brief=True),
)
