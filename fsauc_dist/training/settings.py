"""Where every "auto" becomes a setting."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.coordinates import WHITEN_LIMIT
from fsauc_dist.core.cross_validation import FOLDS
from fsauc_dist.core.jit import Array
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.sample import Sample
from fsauc_dist.core.schedule import stage_count
from fsauc_dist.data.reader import POSITION_BITS
from fsauc_dist.data.selection import NO_VALUES, Selection
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.options import DECLARED, Options
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training.statistics import REFERENCE_ROWS, Measures
from fsauc_dist.training.table_start import TableStart

if TYPE_CHECKING:
    from fsauc_dist.training.pilot import LinearStart, Pilot

MOMENTS_LIMIT = 2048
BLOCK_BYTES = 64 * 2**20  # Rows are shuffled within a block.
SAMPLE_ROWS = 200_000  # on which tables are chosen
_DRIFT = 0.02  # The share of a term's variance that may lie between periods
_AUTO_STREAM_ROWS = 50_000_000
_TABLE_STAGES = 4


def wanted_rows(options: Options, update: object) -> int:
    """Of each class, in the pilot."""
    return 20_000 if options.uses_tables or update else 200


def sample_limits(options: Options, update: object, counts: Array) -> list[int]:
    """Each class has half of the sample, and whatever the other leaves. A linear model has none."""
    half = np.minimum(counts, SAMPLE_ROWS // 2)
    return (SAMPLE_ROWS - half[::-1]).tolist() if options.uses_tables or update else []


def max_levels(options: Options, update: object) -> int:
    if update:
        return 10**6  # Its columns stay listed.
    automatic = 1000 if options.terms == "linear" else 50_000
    return automatic if options.max_levels == "auto" else int(options.max_levels)


def hash_bits(options: Options, rows_per_pilot_row: float, values: int) -> int:
    """Only terms that occur cost time, so the table can be roomy. The table kernel's are larger."""
    roomy = max(math.ceil(math.log2(values * rows_per_pilot_row)) + 2, 18)
    automatic = min(roomy, 20 if options.uses_tables else 22)
    return automatic if options.hash_bits == "auto" else int(options.hash_bits)


def ridge(options: Options, start: "LinearStart") -> float:
    automatic = start.problem.default_ridge
    return automatic if options.l2 == "auto" else start.cv_ridge or float(options.l2)


def table_step(options: Options, start: TableStart) -> float:
    """The first stage's. Rows that the sample has fitted under the same loss add only noise."""
    unfitted = 1.0 if options.refine == 0 else 1 - start.sampled
    return 2 * max(unfitted, 0.05) if options.step_size == "auto" else float(options.step_size)


def may_solve_exactly(options: Options) -> bool:
    """Not if the user has asked for steps of their own."""
    return (options.radius, options.step_size, options.precondition) == ("auto",) * 3


def may_overfit(problem: Problem, splines: bool = True) -> bool:
    """Whether the rows that trained a linear model could be too easy for it.

    Without `splines`, their knots are not counted, since the penalty ties them together.
    """
    rare = min(problem.negative.effective_rows, problem.positive.effective_rows)
    terms = len(problem.unit) - (0 if splines else len(problem.chained))
    return rare >= 50 and terms > max(rare / 20, 50)


def rehearsals(problem: Problem) -> int:
    """Fits without a fifth of the rows, to calibrate on: more if that is few and each is quick."""
    rare = min(problem.negative.rows, problem.positive.rows)
    return min(math.ceil(5000 / rare), 5, math.ceil(200_000 / problem.rows))


def pilot_key(options: Options) -> tuple[Any, ...]:
    """Fits of one data set with the same key have the same pilot."""
    given = (str(getattr(options, name)) for name, option in DECLARED.items() if option.pilot)
    if options.uses_tables:
        return *given, options.l2, options.refine == 0
    return *given, options.l2 == "cv", options.refine == "auto", bool(options.moments_needed_by)


def check_width(terms: int, options: Options) -> None:
    if options.moments_needed_by and terms > MOMENTS_LIMIT:
        raise FsaucError(
            f"{options.moments_needed_by} needs second moments of every pair of terms. This data "
            f"has at least {terms:,} terms, which take {16 * terms**2 / 1e6:,.0f} MB a task, "
            f"and the limit is {MOMENTS_LIMIT:,} terms. Leave that option out: by default, "
            "solver='fsauc' needs only each term's variance."
        )


def choose_measures(
    options: Options,
    encoding: Encoding,
    selection: Selection,
    counts: Array,
    complete: bool,
    located: bool,
) -> Measures:
    """`located` rows are for the table kernel. `complete` says that the pilot saw every row."""
    rate = min(1.05 * min(REFERENCE_ROWS, 2e6 / len(encoding.columns)) / counts.sum(), 1.0)
    empty = [
        n for n in selection.columns if selection.left_out.get(n) == NO_VALUES and not complete
    ]
    if located:
        return Measures(encoding, folds=0, reference_rate=rate, empty=empty, complete=complete)
    check_width(encoding.terms, options)
    # Splines stay sparse, or the time for a row would grow with the square of the knots.
    narrow = encoding.terms <= WHITEN_LIMIT and not len(encoding.chained())
    all_dense = narrow or bool(options.moments_needed_by)
    full = all_dense or encoding.dense_terms <= WHITEN_LIMIT
    # Calibration alone needs a much smaller sample than refinement does.
    share = 1 if options.refine == "auto" else 0.2
    return Measures(
        encoding, all_dense, full, FOLDS if options.l2 == "cv" else 1, share, rate, empty, complete
    )


@dataclass(frozen=True)
class Settings:
    l1_radius: float | None
    precondition: str
    passes: int
    stages: int
    streams: int
    row_bytes: float
    block_rows: int
    uneven: bool  # Whether each class has a cursor
    drifting: bool  # Whether partitions are dealt in shares,
    one_read: bool  # and then only those that are held in memory


def resolve(options: Options, pilot: "Pilot", in_memory: bool) -> Settings:
    """`in_memory` says that the pilot holds every row, so that passes cost no reads."""
    counts, encoding, start = pilot.census.counts, pilot.measures.encoding, pilot.start
    rows, rare = int(counts.sum()), int(counts.sum(axis=0).min())
    radius, method = (
        None if options.radius == "auto" else float(options.radius),
        options.precondition,
    )
    if isinstance(start, TableStart):
        passes = 2 if in_memory and rows > SAMPLE_ROWS else 1
        row_bytes = 4 * (encoding.dense_terms + len(encoding.axes) + len(encoding.tables)) + 13.0
        row_bytes += 8 * max(encoding.nonzeros - encoding.layout.width, 0)
    else:
        passes = min(20, math.ceil(1e6 / rows))
        row_bytes = 4 * start.problem.dense_terms + 8 * start.problem.nonzeros_per_row + 13
        if radius and method != "none":
            method = "standardise"
        elif method == "auto":
            method = "whiten" if start.problem.positive.dense.scatter.ndim == 2 else "scale"
    passes = passes if options.passes == "auto" else int(options.passes)
    block_rows, partitions = max(int(BLOCK_BYTES / row_bytes), 1), int(counts.any(axis=1).sum())
    stages = (
        min(_TABLE_STAGES, rows) if isinstance(start, TableStart) else stage_count(rows * passes)
    )
    drifting, one_read = partitions * passes < 8 * stages and rows > block_rows, True
    if not isinstance(start, TableStart):
        drifting = drifting and any(_is_drifting(sample, partitions) for sample in start.samples)
        # The moments can put right what the order of the rows does to narrow data.
        one_read = (
            start.problem.has_closed_form and may_solve_exactly(options) and pilot.reference is None
        )
    streams = _choose_streams(options.streams, rows * passes, rare * passes, stages)
    order = pilot.census.uneven, drifting, one_read
    return Settings(radius, method, passes, stages, streams, row_bytes, block_rows, *order)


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
