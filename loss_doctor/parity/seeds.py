"""Whether a run is further from the old one than another seed would be, in either direction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats
from loss_doctor.model.run import Role
from loss_doctor.parity.shared import Shared
from loss_doctor.stats.comparison import SEEDS_OF_A_GAIN, SEEDS_OF_A_LOSS
from loss_doctor.stats.robust import LARGEST, SHORT_WINDOW, median, noise, sample

_JUDGED = (Role.LOSS, Role.EVAL_LOSS, Role.REWARD, Role.GRAD_NORM)
# Standard deviations between seeds that are assumed, as shares of the level. A loss's grows with how far it fell.
_LEAST_OF_A_LOSS, _OF_A_GRADIENT_NORM = 0.005, 0.15
_WEIGHT_OF_THAT_GUESS = 2  # in runs
_BEYOND_CHANCE = 4.0  # standard deviations: more than is usual, since a few runs give only a rough one


class Apart(NamedTuple):
    """Means over the later half of the shared steps."""

    shared: Shared
    first_step: float
    old: float
    new: float
    distance: float  # from the old run and its seeds, in the series' units
    allowed: float  # that is still chance


def how_far_apart(shared: Shared, seeds: Sequence[Shared], first_value: float) -> Apart | None:
    """`seeds` pair the old run with each of its other seeds. Seeds differ most on the way, so the end counts."""
    is_finite = np.isfinite(shared.old) & np.isfinite(shared.new)
    if shared.role not in _JUDGED or not is_finite[len(shared) // 2 :].any():
        return None
    late = np.flatnonzero(is_finite)
    late = late[late >= len(shared) // 2]
    steps, old, new = shared.step[late], shared.old[late], shared.new[late]
    others = [np.interp(steps, one.step, one.new) for one in seeds if one.step[-1] >= steps[len(steps) // 2]]
    levels = np.array([_mean(values) for values in (old, *others) if np.isfinite(values).all()])
    centre, level = float(levels.mean()), _mean(new)
    scatter = noise(np.diff(old)) / math.sqrt(2) if len(old) >= 2 * SHORT_WINDOW else 0.0
    guess = math.hypot(_assumed_spread(shared.role, centre, first_value), scatter / math.sqrt(len(old)))
    squares = _WEIGHT_OF_THAT_GUESS * np.square(guess) + np.square(levels - centre).sum()
    deviation = math.sqrt(squares / (_WEIGHT_OF_THAT_GUESS + len(levels) - 1) * (1 + 1 / len(levels)))
    allowed = max(_BEYOND_CHANCE * deviation, float(median(shared.last_digit[late])) * abs(centre))
    # A positive level varies by a factor, however near 0 it is.
    distance = abs(math.log(level) - math.log(centre)) * centre if min(level, centre) > 0 else abs(level - centre)
    return Apart(shared, float(steps[0]), _mean(old), level, distance, allowed)


def _mean(values: Floats) -> float:
    """One spike is no lasting difference."""
    low, high = np.quantile(sample(values), (0.05, 0.95), method="nearest")
    return float(values.clip(max(low, -LARGEST), min(high, LARGEST)).mean())


def _assumed_spread(role: Role, level: float, first_value: float) -> float:
    if role is Role.GRAD_NORM:
        return _OF_A_GRADIENT_NORM * abs(level)
    if role is Role.REWARD or min(level, first_value) <= 0:
        return SEEDS_OF_A_GAIN * max(abs(level - first_value), abs(level))
    return level * (_LEAST_OF_A_LOSS + SEEDS_OF_A_LOSS * max(math.log(first_value) - math.log(level), 0) ** 2)
