"""Where every "auto" becomes a setting."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.data.census import Census
from fsauc_dist.data.reader import POSITION_BITS
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.selection import NO_REPEATS, NO_VALUES, PRIVATE, Selection
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.linear import statistics
from fsauc_dist.linear.block import RUN
from fsauc_dist.linear.precondition import WHITEN_LIMIT
from fsauc_dist.linear.problem import FOLDS, Problem
from fsauc_dist.linear.solver import stage_count
from fsauc_dist.linear.statistics import REFERENCE_ROWS, Measures, Sample
from fsauc_dist.options import Options
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training.run import Run

MOMENTS_LIMIT = 2048
BLOCK_BYTES = 64 * 2**20  # Rows are shuffled within a block.
_DRIFT = 0.02  # The share of a term's variance that may lie between periods
_PASS_VALUES = 100_000_000  # Data with more gets one pass.
_ROWS_A_TERM = 12  # in a stream. It copies and sweeps every term in each stage.


def row_sample(limit: int, rows: float) -> RowSample:
    """An empty sample, at a rate that fills it from about so many rows."""
    return RowSample(limit, min(1.1 * limit / max(rows, 1), 1.0))


def max_levels(options: Options) -> int:
    return 1000 if options.max_levels == "auto" else int(options.max_levels)


def hash_bits(options: Options, rows_per_pilot_row: float, values: int) -> int:
    """Only terms that occur cost time, so the table can be roomy."""
    roomy = max(math.ceil(math.log2(values * rows_per_pilot_row)) + 2, 18)
    return min(roomy, 22) if options.hash_bits == "auto" else int(options.hash_bits)


def empty_columns(selection: Selection) -> list[str]:
    return [name for name in selection.columns if selection.left_out.get(name) == NO_VALUES]


def unreadable(selection: Selection) -> dict[str, str]:
    """The columns that are left out, but for ids, which deserve their warning."""
    return {
        name: why for name, why in selection.left_out.items() if why not in (NO_REPEATS, PRIVATE)
    }


def may_solve_exactly(options: Options) -> bool:
    """Not if the user has asked for steps of their own."""
    return (options.radius, options.step_size, options.precondition) == ("auto",) * 3


def may_overfit(problem: Problem, splines: bool = True) -> bool:
    """Whether the rows that trained a linear model could be too easy for it.

    Without `splines`, their knots are not counted, since the penalty ties them together.
    """
    rare = problem.rare_rows
    terms = len(problem.unit) - (0 if splines else len(problem.chained))
    return rare >= 50 and terms > max(rare / 20, 50)


def refits(problem: Problem) -> int:
    """Fits without a fifth of the rows, to calibrate on: more if that is few and each is quick."""
    rare = min(problem.negative.rows, problem.positive.rows)
    return min(math.ceil(5000 / rare), 5, math.ceil(200_000 / problem.rows))


def check_width(terms: int, options: Options) -> None:
    if options.moments_needed_by and terms > MOMENTS_LIMIT:
        raise FsaucError(
            f"{options.moments_needed_by} needs second moments of every pair of terms. This data "
            f"has at least {terms:,} terms, which take {16 * terms**2 / 1e6:,.0f} MB a task, "
            f"and the limit is {MOMENTS_LIMIT:,} terms. Leave that option out: by default, "
            "solver='fsauc' needs only each term's variance."
        )


def choose_measures(run: Run, encoding: Encoding, counts: Array) -> Measures:
    options, columns = run.options, run.dataset.selection.columns
    holdout = run.dataset.reader.holdout
    rate = min(1.05 * min(REFERENCE_ROWS, 2e6 / len(encoding.columns)) / counts.sum(), 1.0)
    limit = min(statistics.MAX_ROWS, int(statistics.MAX_BYTES / (4 * encoding.width + 1)))
    held_out = [row_sample(limit, rows * holdout / (1 - holdout)) for rows in counts]
    check_width(encoding.terms, options)
    # Splines stay sparse, or the time for a row would grow with the square of the knots.
    narrow = encoding.terms <= WHITEN_LIMIT and not len(encoding.chained())
    all_dense = narrow or bool(options.moments_needed_by)
    full = all_dense or encoding.dense_terms <= WHITEN_LIMIT
    # Calibration alone needs a much smaller sample than refinement does.
    share = 1 if options.refine == "auto" else 0.2
    folds = FOLDS if options.l2 == "cv" else 1
    return Measures(encoding, columns, all_dense, full, folds, share, rate, held_out)


@dataclass(frozen=True)
class Schedule:
    """It follows from the rows alone, never from the cluster."""

    passes: int
    stages: int
    streams: int
    row_bytes: float
    block_rows: int

    @staticmethod
    def of(options: Options, counts: Array, dense: int, nonzeros: float, terms: int) -> "Schedule":
        """`counts` is (partitions, 2). A row has so many `dense` values and sparse `nonzeros`."""
        rows, rare = int(counts.sum()), int(counts.sum(axis=0).min())
        passes = min(
            20, math.ceil(1e6 / rows), math.ceil(_PASS_VALUES / rows / (dense + nonzeros + 1))
        )
        passes = passes if options.passes == "auto" else int(options.passes)
        stages = stage_count(rows * passes) if options.stages == "auto" else int(options.stages)
        row_bytes = 4 * dense + 8 * nonzeros + 13
        block_rows, stages = max(int(BLOCK_BYTES / row_bytes), 1), min(stages, rows * passes)
        # With two windows for each stream in a stage, none is cut, held or read again.
        windows = min(int(counts.any(axis=1).sum()), math.ceil(rows / block_rows)) * passes
        most = min(windows // (2 * stages), rows * passes // (_ROWS_A_TERM * terms + 1))
        streams = _choose_streams(options.streams, rows * passes, rare * passes, stages, most)
        return Schedule(passes, stages, streams, row_bytes, block_rows)


@dataclass(frozen=True)
class Settings(Schedule):
    l1_radius: float | None
    precondition: str
    run: int
    uneven: bool  # Whether each class has a cursor
    drifting: bool  # Whether partitions are dealt in shares,
    one_read: bool  # and then only those that are held in memory


def resolve(
    options: Options, census: Census, problem: Problem, samples: list[Sample], measured: bool
) -> Settings:
    rows, rare = int(census.counts.sum()), int(census.counts.sum(axis=0).min())
    radius = None if options.radius == "auto" else float(options.radius)
    method, paper = options.precondition, options.step_size == "paper"
    if radius and method != "none":
        method = "standardise"
    elif method == "auto":
        method = "scale" if paper and problem.positive.dense.scatter.ndim == 1 else "whiten"
    width = problem.dense_terms, problem.nonzeros_per_row
    chosen = Schedule.of(options, census.counts, *width, len(problem.unit))
    # Runs are quicker to shuffle than rows, but would bunch a few rare rows that are sorted.
    runs = not paper and (rare >= 2000 or (rows * (sum(width) + 1) > 5e7 and not census.uneven))
    partitions = int(census.counts.any(axis=1).sum())
    coarse = partitions * chosen.passes < 8 * chosen.stages and rows > chosen.block_rows
    return Settings(
        **vars(chosen),
        l1_radius=radius,
        precondition=method,
        run=RUN if runs else 1,
        uneven=census.uneven,
        drifting=coarse and any(_is_drifting(part, partitions) for part in samples),
        # The moments can put right what the order of the rows does to narrow data.
        one_read=problem.has_closed_form and may_solve_exactly(options) and not measured,
    )


def _is_drifting(rows: Sample, partitions: int) -> bool:
    """Whether any term's mean differs between periods of the data, by analysis of variance."""
    rows = rows.thinned(8000)
    n, partition = len(rows), rows.position >> np.uint64(POSITION_BITS)
    # A period is a partition or, where those are few, a part of one.
    period = np.arange(n) * 16 // n
    if partitions >= 16:
        period = np.unique(partition, return_inverse=True)[1]
    member = sp.csr_array((np.ones(n), (period, np.arange(n))))
    sizes = np.maximum(member.sum(axis=1), 1)

    dense, sparse = rows.rows.dense, rows.rows.sparse
    common, column = np.unique(sparse.indices, return_inverse=True)
    sparse = sp.csr_array((sparse.data, column, sparse.indptr), shape=(n, len(common)))
    sparse = sparse[:, np.flatnonzero(np.bincount(column) > n / 100)]
    dense = (dense - dense.mean(axis=1, dtype=float)[:, None]).T
    sums = np.hstack([member @ dense, (member @ sparse).toarray()])
    squares = np.concatenate([np.sum(dense**2, axis=0), sparse.power(2).sum(axis=0)])
    grand = sums.sum(axis=0) ** 2 / n
    between, total = np.sum(sums**2 / sizes[:, None], axis=0) - grand, squares - grand
    by_chance = 3 * (len(sizes) + np.log1p(len(total))) / n
    return bool(np.any((between > (_DRIFT + by_chance) * total) & (total > 1e-9 * squares)))


def _choose_streams(asked: int | str, rows: int, rare: int, stages: int, most: int) -> int:
    """`rows` and `rare` count all passes. The choice never depends on the cluster."""
    if asked == "auto":
        streams = min(most, rare // (5000 * stages), 64)
        return 2 ** int(math.log2(streams)) if streams >= 4 else 1
    streams = min(int(asked), max(rows // stages, 1))
    if streams > 1 and rare < 300 * stages * streams:
        warn(
            f"streams={asked} leaves each stream about {math.ceil(rare / stages / streams):,} rows "
            f"of the rare class in a stage, which may lower the AUC. Lower it to "
            f"{max(rare // (300 * stages), 1)}."
        )
    return streams
