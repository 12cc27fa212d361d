"""What the training rows say of each step by itself, as credit modellers tabulate it."""

import numpy as np

from fsauc_dist.core.jit import Array


def evidence(
    rows: Array, positives: Array, all_rows: float, all_positives: float
) -> tuple[dict[str, Array], float]:
    """Each step's `positives`, `rate` and `woe`, and their information value.

    The weight of evidence is ln(share of negatives / share of positives). A step that lacks a class
    counts half a row more of each. The rows that are in no step count as one more.

    >>> columns, iv = evidence(np.array([50.0, 50, 0]), np.array([10.0, 30, 0]), 100, 40)
    >>> columns["woe"].round(3).tolist(), round(iv, 3)
    ([0.981, -0.811, 0.0], 0.747)
    """
    counts = np.array([rows - positives, positives])
    totals = np.array([[all_rows - all_positives], [all_positives]])
    rest = totals - counts.sum(axis=1, keepdims=True)
    counts = np.maximum(np.hstack([counts, rest * (rest > 0.25)]), 0)
    met = counts.any(axis=0)
    smoothed = (counts + 0.5 * ~counts.all(axis=0)) / totals
    woe = np.where(met, np.log(smoothed[0] / smoothed[1]), 0.0)
    rate = np.divide(positives, rows, out=np.full(len(rows), np.nan), where=rows > 0)
    columns = {"positives": positives, "rate": rate, "woe": woe[:-1]}
    return columns, float((smoothed[0] - smoothed[1]) @ woe)
