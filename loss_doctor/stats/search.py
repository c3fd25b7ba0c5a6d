"""Finds the cheapest way to cut a series. It knows nothing of what a piece is, only what each would cost."""

from __future__ import annotations

import numpy as np

from loss_doctor.model.arrays import Floats


def cheapest_cuts(costs: Floats, penalty: float) -> list[int]:
    """The edges, from 0 to n, of the pieces whose costs and penalties add up to least (optimal partitioning).

    `costs[last, first]` is the cost of one piece from point `first` to point `last`, both included.
    """
    count = len(costs)
    total, starts = np.zeros(count + 1), [0]
    for stop in range(1, count + 1):
        options = total[:stop] + costs[stop - 1, :stop]
        starts.append(int(options.argmin()))
        total[stop] = options[starts[-1]] + penalty
    edges = [count]
    while edges[-1]:
        edges.append(starts[edges[-1]])
    return edges[::-1]
