"""Whether a run is further from the old one than another seed would be, in either direction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.series import Role
from loss_doctor.parity.shared import SharedSeries
from loss_doctor.stats.comparison import SEED_SPREAD_OF_A_GAIN, SEED_SPREAD_OF_A_LOSS
from loss_doctor.stats.robust import LARGEST, median, noise, sample

_JUDGED_ROLES = (Role.LOSS, Role.EVAL_LOSS, Role.REWARD, Role.GRAD_NORM)
# Standard deviations between seeds that are assumed, as shares of the level. A loss's grows with how far it fell.
_LEAST_LOSS_SPREAD, _GRAD_NORM_SPREAD = 0.005, 0.15
_WEIGHT_OF_ASSUMPTION = 2  # the assumed spread counts as much as this many seed runs
_ALLOWED_SIGMAS = 4.0  # standard deviations: more than is usual, since a few runs give only a rough one
_LEAST_FOR_NOISE = 10  # readings; fewer do not show their noise


class SeedDistance(NamedTuple):
    """How far apart two runs end in one series. `old` and `new` are means over the later half of the shared steps."""

    shared: SharedSeries
    first_step: float
    old: float
    new: float
    distance: float  # from the old run and its seeds, in the series' units
    allowed: float  # the largest distance that is still chance


def seed_distance(shared: SharedSeries, seeds: Sequence[SharedSeries], first_value: float) -> SeedDistance | None:
    """Returns how far the new run ends from the old one and its seeds, or None if this series cannot tell.

    `seeds` pair the old run with each of its other seeds. Seeds differ most on the way, so only the end counts.
    """
    is_finite = np.isfinite(shared.old) & np.isfinite(shared.new)
    if shared.role not in _JUDGED_ROLES or not is_finite[len(shared) // 2 :].any():
        return None
    late = np.flatnonzero(is_finite)
    late = late[late >= len(shared) // 2]
    steps, old, new = shared.step[late], shared.old[late], shared.new[late]
    middle_step = steps[len(steps) // 2]
    seed_values = [np.interp(steps, seed.step, seed.new) for seed in seeds if seed.step[-1] >= middle_step]
    old_levels = np.array([_clipped_mean(values) for values in (old, *seed_values) if np.isfinite(values).all()])
    centre = float(old_levels.mean())
    new_level = _clipped_mean(new)

    reading_noise = noise(np.diff(old)) / math.sqrt(2) if len(old) >= _LEAST_FOR_NOISE else 0.0
    assumed = math.hypot(_assumed_spread(shared.role, centre, first_value), reading_noise / math.sqrt(len(old)))
    squares = _WEIGHT_OF_ASSUMPTION * np.square(assumed) + np.square(old_levels - centre).sum()
    variance = squares / (_WEIGHT_OF_ASSUMPTION + len(old_levels) - 1)
    sigma = math.sqrt(variance * (1 + 1 / len(old_levels)))  # the centre is itself uncertain
    allowed = max(_ALLOWED_SIGMAS * sigma, float(median(shared.last_digit[late])) * abs(centre))
    if min(new_level, centre) > 0:  # a positive level varies by a factor, however near 0 it is
        distance = abs(math.log(new_level) - math.log(centre)) * centre
    else:
        distance = abs(new_level - centre)
    return SeedDistance(shared, float(steps[0]), _clipped_mean(old), new_level, distance, allowed)


def _clipped_mean(values: Floats) -> float:
    """Returns the mean with the outer 5% on each side clipped, since one spike is no lasting difference."""
    low, high = np.quantile(sample(values), (0.05, 0.95), method="nearest")
    return float(values.clip(max(low, -LARGEST), min(high, LARGEST)).mean())


def _assumed_spread(role: Role, level: float, first_value: float) -> float:
    """Returns the standard deviation between seeds that is assumed before any seed run is seen."""
    if role is Role.GRAD_NORM:
        return _GRAD_NORM_SPREAD * abs(level)
    if role is Role.REWARD or min(level, first_value) <= 0:
        return SEED_SPREAD_OF_A_GAIN * max(abs(level - first_value), abs(level))
    e_folds_fallen = max(math.log(first_value) - math.log(level), 0)
    return level * (_LEAST_LOSS_SPREAD + SEED_SPREAD_OF_A_LOSS * e_folds_fallen**2)
