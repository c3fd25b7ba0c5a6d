"""Compares a curve with reference curves, aligned by step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.robust import SIGNIFICANT, best_split, noise, resolution

_MOST_WINDOWS, _LEAST_READINGS_A_WINDOW = 40, 3
_FINAL_SHARE, _TRIMMED = 0.25, 0.1
_SEED_CONFIDENCE = 0.95
# Near zero a share of the baseline is no measure, so a twentieth of its whole fall stands in.
_SHARE_OF_FALL = 0.05


class Points(NamedTuple):
    step: Floats  # ascending
    value: Floats

    def within(self, low: float, high: float) -> slice:
        return slice(int(np.searchsorted(self.step, low)), int(np.searchsorted(self.step, high, side="right")))


class Excess(NamedTuple):
    onset: int
    share: float
    allowed: float
    ours: float
    theirs: float


def lasting_excess(points: Points, references: Sequence[Points], tolerance: float) -> Excess | None:
    """How much worse the curve is over the last quarter of the shared steps, if by more than is allowed."""
    low, high = max(c.step[0] for c in (points, *references)), min(c.step[-1] for c in (points, *references))
    shared = points.within(low, high)
    step, ours = points.step[shared], points.value[shared]
    if not len(step):
        return None
    theirs = np.array([_at_steps(reference, step) for reference in references])
    expected = theirs.mean(axis=0)
    level = _smoothed(expected)
    scale = np.maximum(np.abs(level), max(_SHARE_OF_FALL * float(np.ptp(level)), np.finfo(float).tiny))
    excess = (ours - expected) / scale
    final = slice(-max(1, int(_FINAL_SHARE * len(step))), None)
    fewest = max(1, min(len(c.step[c.within(step[final][0], high)]) for c in (points, *references)))
    scatter = math.hypot(
        noise(ours[len(step) // 2 :]), max(noise(r.value[r.within((low + high) / 2, high)]) for r in references)
    )
    error = scatter / float(scale[final].mean()) / math.sqrt(fewest)
    allowed = tolerance + SIGNIFICANT * error + _seed_margin((theirs[:, final] / scale[final]).mean(axis=1))
    # The mean of what is left after trimming, so that one spike is not a regression.
    ordered, trim = np.sort(excess[final]), int(_TRIMMED * len(excess[final]))
    share = float(ordered[trim : len(ordered) - trim].mean())
    if share <= allowed:
        return None
    reach = 2 * share + SIGNIFICANT * noise(excess)
    onset = best_split(np.clip(excess - share / 2, -reach, reach))
    last = slice(-max(1, len(step) // _MOST_WINDOWS), None)
    return Excess(shared.start + onset, share, allowed, float(ours[last].mean()), float(expected[last].mean()))


def _at_steps(reference: Points, steps: Floats) -> Floats:
    """A reference that was logged more often is averaged around each step, so that none of it goes unused."""
    crowding = len(reference.step[reference.within(steps[0], steps[-1])]) // len(steps)
    values = _moving_mean(reference.value, crowding) if crowding > 1 else reference.value
    return np.asarray(np.interp(steps, reference.step, values))


def _smoothed(values: Floats) -> Floats:
    return _moving_mean(values, max(_LEAST_READINGS_A_WINDOW, len(values) // _MOST_WINDOWS))


def _moving_mean(values: Floats, size: int) -> Floats:
    places = np.arange(len(values))
    reach = np.minimum(size // 2, np.minimum(places, places[::-1]))
    sums = np.append(0, np.cumsum(values))
    return np.asarray((sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1))


def _seed_margin(levels: Floats) -> float:
    """How far above the baselines' mean one more seed may land. Two baselines give only their own distance."""
    if len(levels) < 2:
        return 0.0
    from scipy.special import stdtrit

    return float(
        stdtrit(max(len(levels) - 1, 2), _SEED_CONFIDENCE) * levels.std(ddof=1) * math.sqrt(1 + 1 / len(levels))
    )


def first_difference(points: Points, reference: Points) -> tuple[int, float] | None:
    """The first shared step with another value: its index in `points`, and the reference's value."""
    _, ours, theirs = np.intersect1d(points.step, reference.step, return_indices=True)
    rounding = _rounding(points.value)[ours] + _rounding(reference.value)[theirs]
    same_precision = np.array_equal(_rounding(points.value[ours]), _rounding(reference.value[theirs]))
    differs = np.abs(points.value[ours] - reference.value[theirs]) > (0 if same_precision else rounding * 0.501)
    if not differs.any():
        return None
    first = int(differs.argmax())
    return int(ours[first]), float(reference.value[theirs[first]])


def _rounding(values: Floats) -> Floats:
    """The unit of each value's last digit: fixed decimals, significant digits or float32, whichever was used."""
    single = np.finfo(np.float32)
    magnitude = 10.0 ** np.floor(np.log10(np.maximum(np.abs(values), single.tiny)))
    unit = np.maximum(resolution(values), resolution(values / magnitude) * magnitude)
    is_float32 = np.array_equal(values.clip(single.min, single.max).astype(np.float32), values)
    return np.asarray(np.maximum(unit, 2 * single.eps * np.abs(values).max() * is_float32))
