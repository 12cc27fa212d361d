"""Weights that are counts of rows, as GROUP BY gives them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fsauc_dist.data.reader import Chunk, row_hashes
from fsauc_dist.data.row_sample import column

_LARGE = 20


def are_counts(sample: Sequence[Chunk], features: list[str]) -> bool:
    """Grouped rows have whole weights, a row at most for each class, and often one for both."""
    weight, positive = column(sample, "weight"), column(sample, "positive")
    if not (np.array_equal(weight, np.round(weight)) and 1 < weight.max() < 2**53):
        return False
    pattern, patterns = pd.factorize(
        np.concatenate([row_hashes(c.batch, features) for c in sample])
    )
    rows, weights = (
        np.bincount(2 * pattern + positive, own, 2 * len(patterns)).reshape(-1, 2)
        for own in (None, weight)
    )
    rare = weights[:, weights.sum(axis=0).argmin()]
    once = np.count_nonzero(rows) > 0.9 * len(weight)
    # If no count were small, hardly any would be zero. Otherwise these are a survey's weights.
    least = 0.8 if weight.min() > _LARGE else 0.3
    return bool(once and rare @ rows.all(axis=1) > least * rare.sum())


def heavy_levels(sample: Sequence[Chunk], name: str) -> set[str | None]:
    """Those of the rows that count for more than one."""
    found = (c.batch.text(name, c.batch.table[name].filter(c.weight > 1)) for c in sample)
    return {level for levels in found for level in levels.unique().to_pylist()}
