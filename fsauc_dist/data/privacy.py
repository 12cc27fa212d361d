"""The one rule on what a model may store: no value that only one owner had.

An *owner* is a group or, with no groups, a row. A model that listed one owner's e-mail address
would give that owner's label away, and a knot at the largest salary would give the salary away.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.data.levels import MOST_COPIES, SHARED, LevelCounts, sole_owners
from fsauc_dist.data.reader import Chunk, Reader, row_hashes
from fsauc_dist.data.row_sample import column

_EQUAL_BY_CHANCE = 0.01  # Where two rows are equal more often than this, equal rows are no copies.
_LARGE_WEIGHT = 20


def storable_levels(
    name: str, counts: LevelCounts, sample: Sequence[Chunk], reader: Reader, counted: bool = False
) -> LevelCounts:
    """The counts of the levels or tokens that two owners had, and of missing, which is no one's.

    `sample` is of the training rows. With `counted` weights, a row stands for as many as it weighs.
    """
    table = counts.table
    rows, private = table["rows"].to_numpy(), table["owner"].to_numpy() != SHARED
    private &= table["level"].is_valid().to_numpy()
    if reader.group is None:
        private &= rows <= MOST_COPIES
        if (rows[private] > 1).any() and _equal_by_chance(sample, reader.features, name):
            private &= rows == 1
    for chunk in sample if counted else ():
        heavy = chunk[chunk.weight > 1].batch
        levels = heavy.text(name, heavy.flat(name)[1]).cast(pa.large_string())
        private &= ~pc.is_in(table["level"], levels).to_numpy()
    return replace(counts, table=table.filter(~private))


def _equal_by_chance(sample: Sequence[Chunk], features: list[str], name: str) -> bool:
    others = [other for other in features if other != name]
    hashes = np.concatenate([row_hashes(chunk.batch, others) for chunk in sample])
    shares = np.unique(hashes, return_counts=True)[1] / len(hashes)
    return bool(shares @ shares >= _EQUAL_BY_CHANCE)


def is_shared(rows: Array, owners: Array) -> bool:
    """Whether the rows under a mask belong to two owners or more."""
    return bool(rows.any() and np.ptp(owners[rows]))


def storable_points(points: Array, x: Array, owners: Array) -> Array:
    """Ascending values of a sample x, each rounded unless two owners have it.

    A point moves by at most a quarter of the way to its nearest neighbour, so the order stays.

    >>> x = np.array([0.25, 0.25, 41.37, 987654.32])
    >>> storable_points(x[1:], x, np.arange(4, dtype=np.uint64)).tolist()
    [0.25, 40.0, 1000000.0]
    """
    with np.errstate(over="ignore"):
        gaps = np.diff(points) if len(points) > 1 else np.abs(points)
    near = rounded(
        points, np.minimum(np.r_[gaps[:1], gaps], np.r_[gaps, gaps[-1:]])[: len(points)] / 2
    )
    moved = np.flatnonzero(near != points)
    places = pd.Index(points[moved]).get_indexer(x) if len(moved) else np.empty(0, int)
    rows = np.flatnonzero(places >= 0)
    shared = moved[sole_owners(places[rows], owners[rows] + np.uint64(1), len(moved)) == SHARED]
    near[shared] = points[shared]
    return near


def rounded(values: Array, reach: Array | float) -> Array:
    """Each value's nearest multiple of the largest power of ten that is at most its `reach`."""
    with np.errstate(all="ignore"):
        power = np.floor(np.log10(reach))
        # Dividing by a whole power of ten rounds correctly, and multiplying by 0.1 does not.
        up, down = 10 ** np.maximum(power, 0), 10 ** np.maximum(-power, 0)
        near = np.rint(values * down / up) * up / down + 0.0
    return np.where(np.isfinite(near), near, values)


def are_counts(sample: Sequence[Chunk], features: list[str]) -> bool:
    """Whether the weights are counts of rows, as GROUP BY gives them.

    Such rows have whole weights, one row at most for each class, and often one for both.
    """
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
    least = 0.8 if weight.min() > _LARGE_WEIGHT else 0.3
    return bool(once and rare @ rows.all(axis=1) > least * rare.sum())
