"""Whether any of many groups holds more of the marked items than chance would give the luckiest of them.

Each group has Fisher's one-sided p-value, times a cost for the number of groups like it that were tried. The lowest
product is tested by shuffling the marks (Westfall and Young), which allows for groups that overlap.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loss_doctor.model.arrays import Floats, Ints, Mask

_SHUFFLES, _SHUFFLES_AT_ONCE = 1000, 50
_TIE = 1e-9  # scores this close differ only by rounding


class Groups(NamedTuple):
    """Groups of items. Each holds the items that lie in two of `sets`, which may be the same one."""

    sets: Mask  # a row for each set, a column for each item
    first: Ints
    second: Ints
    log_cost: Floats  # the inverses of the costs add up to 1 at most

    def members(self, which: Mask | slice = slice(None)) -> Mask:
        return self.sets[self.first[which]] & self.sets[self.second[which]]


class Association:
    def __init__(self, marked: Mask) -> None:
        self.marked = marked

    def scores(self, members: Mask) -> Floats:
        """The logarithm of each row's p-value."""
        sizes, size_index = np.unique(members.sum(axis=1), return_inverse=True)
        return np.asarray(self._log_tails(sizes)[size_index, members[:, self.marked].sum(axis=1)])

    def p_value(self, groups: Groups, score: float, level: float) -> float:
        """The chance of so low a score in any group. Past `level` it is only known to be past it."""
        if score < math.log(level):  # Bonferroni's bound settles it
            return math.exp(score)
        members = groups.members()
        sizes, size_index = np.unique(members.sum(axis=1), return_inverse=True)
        tails = self._log_tails(sizes)[size_index]
        needed = (tails + groups.log_cost[:, None] > score + _TIE).sum(axis=1)
        able = needed <= np.minimum(sizes[size_index], self.marked.sum())
        rows, needed = members[able].astype(np.float32), needed[able].astype(np.float32)
        rng = np.random.default_rng(0)  # the same runs always get the same answer
        as_strong = 1  # the real marks count as one shuffle
        batch = np.tile(self.marked.astype(np.float32), (_SHUFFLES_AT_ONCE, 1))
        for _ in range(_SHUFFLES // _SHUFFLES_AT_ONCE):
            as_strong += int((rng.permuted(batch, axis=1) @ rows.T >= needed).any(axis=1).sum())
            if as_strong > level * (_SHUFFLES + 1):
                break
        return as_strong / (_SHUFFLES + 1)

    def _log_tails(self, sizes: Ints) -> Floats:
        """For a group of each size, Fisher's exact test: the chance of at least 0, 1, 2, ... marked members."""
        # Imported here: it takes a second to load, and only a sweep with bad runs and settings needs it.
        from scipy.stats import hypergeom

        total, marked = len(self.marked), int(self.marked.sum())
        exactly = hypergeom.logpmf(np.arange(marked + 1), total, marked, sizes[:, None])
        return np.asarray(np.logaddexp.accumulate(exactly[:, ::-1], axis=1)[:, ::-1])
