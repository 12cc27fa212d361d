"""The best way to join neighbouring codes into a few runs, by dynamic programming."""

import numpy as np

from fsauc_dist.core.jit import Array, jit


@jit
def best_runs(sums: Array, costs: Array, most: int, least_rows: float, ridge: float) -> Array:
    """By code, whether a run starts there. The runs have the most Σ (½ G²/(H + ridge) − cost).

    `sums` are cumulative G, H and rows, from zero, and `costs` are of starting at each code.
    """
    g, h, rows, count = sums[0], sums[1], sums[2], len(costs)
    best, began = np.full((most + 1, count + 1), -np.inf), np.zeros((most + 1, count + 1), np.int64)
    best[0, 0], gains, chosen = 0.0, np.empty(count), 1
    for stop in range(1, count + 1):
        starts = 0
        while starts < stop and rows[stop] - rows[starts] >= least_rows:
            starts += 1
        for start in range(starts):
            gains[start] = (g[stop] - g[start]) ** 2 / (2 * (h[stop] - h[start] + ridge)) - costs[
                start
            ]
        for runs in range(1, most + 1):
            for start in range(starts):
                if best[runs - 1, start] + gains[start] > best[runs, stop]:
                    best[runs, stop] = best[runs - 1, start] + gains[start]
                    began[runs, stop] = start
    for runs in range(2, most + 1):
        chosen = runs if best[runs, count] > best[chosen, count] else chosen
    first, stop = np.zeros(count, np.bool_), count
    for runs in range(chosen, 0, -1):
        stop = began[runs, stop]
        first[stop] = True
    return first
