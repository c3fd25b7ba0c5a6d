"""Finds jumps that stand out from a curve's own noise, heavy tail included."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.stats.curve import Curve
from loss_doctor.stats.robust import MAD_TO_SIGMA, block_medians, median, noise, rolling_median, row_medians

# The baseline is the median of the three blocks before a reading's own, so it excludes the reading under test.
_SHORT_RUN, _SHORT_BLOCK, _LONG_BLOCK = 400, 2, 8
_NOISE_BLOCK = 64
# One jump in a hundred is the run's ordinary tail. A spike is twice that.
_TAIL_SHARE, _LEAST_TAIL_RANK, _BEYOND_TAIL = 0.01, 6, 2.0
_TAIL_SAMPLE = 200_000
_RECOVERED_SHARE = 0.15  # of the spike's height
_MOST_SPIKES = 2000


class Spike(NamedTuple):
    onset: int
    peak_at: int
    end: int | None  # the first reading that is back, if any is
    before: float
    peak: float


def find_spikes(curve: Curve, least_ratio: float, least_sigmas: float) -> Iterator[Spike]:
    height = curve.height
    block = _SHORT_BLOCK if len(curve) < _SHORT_RUN else _LONG_BLOCK
    base = _baselines(height, block)
    # Where the loss is not positive, its typical size stands in for "times".
    least_lift = math.log(least_ratio) if curve.positive else (least_ratio - 1) * abs(median(curve.trend))
    whole = len(height) // block * block
    lifted = np.append(
        (height[:whole].reshape(-1, block) > (base + least_lift)[: whole // block, None]).ravel(),
        height[whole:] > base[-1] + least_lift,
    )
    candidates = np.flatnonzero(lifted)
    if not len(candidates):
        return
    scatter = _local_noise(curve)
    sigmas = max(least_sigmas, _BEYOND_TAIL * _tail(height, scatter))
    local = scatter[np.minimum(candidates // _NOISE_BLOCK, len(scatter) - 1)]
    standing = height[candidates] - base[candidates // block] > sigmas * local
    candidates, local = candidates[standing], local[standing]
    place = free_from = 0
    for _ in range(_MOST_SPIKES):
        if place >= len(candidates):
            return
        spike = _trace(
            curve, int(candidates[place]), float(base[candidates[place] // block]), float(local[place]), free_from
        )
        yield spike
        free_from = spike.onset + 4 * block + curve.window if spike.end is None else spike.end
        place = max(place + 1, int(np.searchsorted(candidates, free_from)))


def _baselines(height: Floats, block: int) -> Floats:
    """One for each block, the unfinished last one included."""
    medians = block_medians(height, block)
    padded = np.concatenate((np.full(3, height[0]), medians))
    first, second, third = padded[:-2], padded[1:-1], padded[2:]
    return np.asarray(np.clip(third, np.minimum(first, second), np.maximum(first, second)))  # their median


def _local_noise(curve: Curve) -> Floats:
    """One for each noise block. Differences four apart see through the smoothing that many trainers apply."""
    overall = noise(curve.height)
    if len(curve) < 4 * _NOISE_BLOCK:
        return np.array([overall])
    differences = curve.height[4:] - curve.height[:-4]
    blocks = np.abs(differences[: len(differences) // _NOISE_BLOCK * _NOISE_BLOCK]).reshape(-1, _NOISE_BLOCK)
    scatter = MAD_TO_SIGMA * row_medians(blocks) / math.sqrt(2)
    return np.maximum(rolling_median(np.pad(scatter, 2, mode="reflect"), 5), overall / 2)


def _tail(height: Floats, scatter: Floats) -> float:
    at = np.arange(1, len(height), max(1, len(height) // _TAIL_SAMPLE))
    local = scatter[np.minimum(at // _NOISE_BLOCK, len(scatter) - 1)]
    jumps = np.divide(height[at] - height[at - 1], local * math.sqrt(2), out=np.zeros(len(at)), where=local > 0)
    rank = max(_LEAST_TAIL_RANK, int(_TAIL_SHARE * len(jumps)))
    return float(np.sort(jumps)[-rank]) if len(jumps) > 10 * _LEAST_TAIL_RANK else 0.0


def _trace(curve: Curve, at: int, base: float, scatter: float, free_from: int) -> Spike:
    height, reach, end = curve.height, 64, None
    while end is None:
        ahead = height[at : at + reach]
        back = ahead <= base + np.maximum(2 * scatter, _RECOVERED_SHARE * (np.maximum.accumulate(ahead) - base))
        end = at + int(back.argmax()) if back.any() else None
        if at + reach >= len(height):
            break
        reach *= 8
    peak_at = at + int(height[at:end].argmax()) if end != at else at
    raised = base + max(3 * scatter, (height[at] - base) / 10)
    onset = at
    while onset > max(free_from, 1, at - 32) and raised < height[onset - 1] and height[onset - 2] < height[onset]:
        onset -= 1
    return Spike(onset, peak_at, end, curve.value_of(base), float(curve.values[peak_at]))
