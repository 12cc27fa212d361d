"""Where every "auto" becomes a setting."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.coordinates import WHITEN_LIMIT
from fsauc_dist.core.cross_validation import FOLDS
from fsauc_dist.core.sample import Sample
from fsauc_dist.core.schedule import stage_count
from fsauc_dist.data.reader import POSITION_BITS
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.options import DECLARED, Options
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training.statistics import Measures

if TYPE_CHECKING:
    from fsauc_dist.training.pilot import Pilot

MOMENTS_LIMIT = 2048
BLOCK_BYTES = 64 * 2**20  # Rows are shuffled within a block.
_UNEVEN = 0.2  # Above this relative spread of the rare class's rate, each class gets a cursor.
_DRIFT = 0.02  # The share of a term's variance that may lie between periods
_AUTO_STREAM_ROWS = 50_000_000


def pilot_key(options: Options) -> tuple[Any, ...]:
    """Fits of one data set with the same key have the same pilot."""
    given = (str(getattr(options, name)) for name, option in DECLARED.items() if option.pilot)
    return *given, options.l2 == "cv", options.refine == "auto", bool(options.moments_needed_by)


def check_width(terms: int, options: Options) -> None:
    if options.moments_needed_by and terms > MOMENTS_LIMIT:
        raise FsaucError(
            f"{options.moments_needed_by} needs second moments of every pair of terms. This data "
            f"has at least {terms:,} terms, which take {16 * terms**2 / 1e6:,.0f} MB a task, "
            f"and the limit is {MOMENTS_LIMIT:,} terms. Leave that option out: by default, "
            "solver='fsauc' needs only each term's variance."
        )


def choose_measures(options: Options, encoding: Encoding) -> Measures:
    check_width(encoding.terms, options)
    # Splines stay sparse, or the time for a row would grow with the square of the knots.
    narrow = encoding.terms <= WHITEN_LIMIT and not len(encoding.chained())
    all_dense = narrow or bool(options.moments_needed_by)
    full = all_dense or encoding.dense_terms <= WHITEN_LIMIT
    # Calibration alone needs a much smaller sample than refinement does.
    share = 1 if options.refine == "auto" else 0.2
    return Measures(encoding, all_dense, full, FOLDS if options.l2 == "cv" else 1, share)


@dataclass(frozen=True)
class Settings:
    ridge: float
    l1_radius: float | None
    precondition: str
    passes: int
    stages: int
    streams: int
    row_bytes: float
    block_rows: int
    uneven: bool
    drifting: bool


def resolve(options: Options, pilot: "Pilot") -> Settings:
    problem, counts = pilot.problem, pilot.census.counts
    ridge = problem.default_ridge if options.l2 == "auto" else pilot.cv_ridge or float(options.l2)
    radius = None if options.radius == "auto" else float(options.radius)
    method = options.precondition
    if radius and method != "none":
        method = "standardise"
    elif method == "auto":
        method = "whiten" if problem.positive.dense.scatter.ndim == 2 else "scale"

    rows, rare = int(counts.sum()), int(counts.sum(axis=0).min())
    passes = min(20, math.ceil(1e6 / rows)) if options.passes == "auto" else int(options.passes)
    stages = stage_count(rows * passes)
    streams = _choose_streams(options.streams, rows * passes, rare * passes, stages)
    row_bytes = 4 * problem.dense_terms + 8 * problem.nonzeros_per_row + 13
    block_rows = max(int(BLOCK_BYTES / row_bytes), 1)
    partitions = int(counts.any(axis=1).sum())
    few = partitions * passes < 8 * stages and rows > block_rows
    drifting = few and any(_is_drifting(sample, partitions) for sample in pilot.samples)
    order = pilot.census.unevenness > _UNEVEN, drifting
    return Settings(ridge, radius, method, passes, stages, streams, row_bytes, block_rows, *order)


def _is_drifting(sample: Sample, partitions: int) -> bool:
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


def _choose_streams(asked: int | str, rows: int, rare: int, stages: int) -> int:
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
