"""Values that are far from a number's others."""

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows

FAR = 10  # times the range of the middle 96% of the values


def near_bounds(values: Array) -> Array:
    """(2, terms): the least and greatest value that is not far from a term's others."""
    low, high = np.quantile(values, [0.02, 0.98], axis=1) if len(values) else np.empty((2, 0))
    reach = np.where(high > low, FAR * (high - low), np.inf)
    return np.array([low - reach, high + reach])


def clipped(rows: Rows, bounds: Array) -> Rows:
    """The `bounds` are of the first dense terms."""
    if not (k := bounds.shape[1]):
        return rows
    dense = rows.dense.copy()
    dense[:k] = dense[:k].clip(bounds[0, :, None], bounds[1, :, None])
    return Rows(dense, rows.sparse)
