"""How far the rows are from independent, and how many streams they can feed."""

import math

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.sample import Sample
from fsauc_dist.data.reader import POSITION_BITS
from fsauc_dist.errors import warn

UNEVEN = 0.2  # Above this relative spread of the rare class's rate, each class gets a cursor.
_DRIFT = 0.02  # The share of a term's variance that may lie between periods
_AUTO_STREAM_ROWS = 50_000_000


def is_drifting(sample: Sample, partitions: int) -> bool:
    """Whether any term's mean differs between periods of the data, by analysis of variance."""
    sample = sample.thinned(8000)
    n, partition = len(sample), sample.position >> np.uint64(POSITION_BITS)
    # A period is a partition or, where those are few, a part of one.
    period = np.arange(n) * 16 // n
    if partitions >= 16:
        period = np.unique(partition, return_inverse=True)[1]
    member = sp.csr_array((np.ones(n), (period, np.arange(n))))
    sizes = np.maximum(member.sum(axis=1), 1)

    dense, sparse = sample.rows.dense, sample.rows.sparse
    common, column = np.unique(sparse.indices, return_inverse=True)
    sparse = sp.csr_array((sparse.data, column, sparse.indptr), shape=(n, len(common)))
    sparse = sparse[:, np.flatnonzero(np.bincount(column) > n / 100)]
    dense = (dense - dense.mean(axis=1, dtype=float)[:, None]).T
    sums = np.hstack([member @ dense, (member @ sparse).toarray()])
    squares = np.concatenate([np.sum(dense**2, axis=0), sparse.power(2).sum(axis=0)])
    grand = sums.sum(axis=0) ** 2 / n
    between, total = np.sum(sums**2 / sizes[:, None], axis=0) - grand, squares - grand
    by_chance = 3 * len(sizes) / n
    return bool(np.any((between > (_DRIFT + by_chance) * total) & (total > 1e-9 * squares)))


def choose_streams(asked: int | str, rows: int, rare: int, stages: int) -> int:
    """`rows` and `rare` count all passes. The choice never depends on the cluster."""
    if asked == "auto":
        streams = min(rows // _AUTO_STREAM_ROWS, rare // (5000 * stages), 64)
        return streams if streams >= 4 else 1
    streams = min(int(asked), max(rows // stages, 1))
    if streams > 1 and rare < 300 * stages * streams:
        warn(
            f"streams={asked} leaves each stream about {math.ceil(rare / stages / streams):,} rows "
            f"of the rare class in a stage, which may lower the AUC. Lower it to "
            f"{max(rare // (300 * stages), 1)}."
        )
    return streams
