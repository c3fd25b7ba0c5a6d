"""Finds the cheapest way to cut a series. It knows nothing of what a piece is, only what each would cost."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats


def cheapest_cuts(costs: Floats, penalty: float) -> list[int]:
    """The edges, from 0 to n, of the pieces whose costs and penalties add up to least (optimal partitioning).

    `costs[last, first]` is the cost of one piece from point `first` to point `last`, both included.
    Where `first` is the later, any number will do.
    """
    count = len(costs)
    before, starts = np.full(count, np.inf), [0]  # the least cost of all that comes before each point
    least = 0.0
    for last, pieces in enumerate(costs):
        before[last] = least
        options = before + pieces
        starts.append(int(options.argmin()))
        least = options.item(starts[-1]) + penalty
    edges = [count]
    while edges[-1]:
        edges.append(starts[edges[-1]])
    return edges[::-1]
