"""Finds the cheapest way to cut a series. It knows nothing of what a piece is, only what each would cost."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats


def cheapest_cuts(costs: Floats, penalty: float) -> list[int]:
    """Returns the edges, from 0 to n, of the pieces whose costs and penalties add up to least (optimal partitioning).

    `costs[last, first]` is the cost of one piece from point `first` to point `last`, both included.
    Where `first` is the later, any number will do.
    """
    count = len(costs)
    pieces = np.where(np.tri(count, dtype=np.bool_), costs + penalty, np.inf)
    # The least cost of all that comes before each point, and of the whole. Each round allows one more piece.
    before = np.append(0.0, pieces[:, 0])
    indices = np.arange(count)
    while True:
        options = pieces + before[:-1]
        starts = options.argmin(axis=1)
        least = options[indices, starts]
        if not (least < before[1:]).any():
            break
        before[1:] = least
    edges = [count]
    while edges[-1]:
        edges.append(starts.item(edges[-1] - 1))
    return edges[::-1]
