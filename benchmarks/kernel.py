"""The kernel alone, in nanoseconds a row, on synthetic rows in memory.

The kernel takes the rows in shuffled order, as in training. scikit-learn takes them in order.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp
from sklearn.linear_model import SGDClassifier

from benchmarks.measure import print_row, timed
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.linear.block import RUN, BlockBuilder
from fsauc_dist.linear.moments import MomentsBuilder
from fsauc_dist.linear.precondition import WHITEN_LIMIT, Coordinates
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.settings import BLOCK_BYTES
from fsauc_dist.linear.solver import Solver
from fsauc_dist.linear.statistics import Sample


def nanoseconds(functions: list[Any], rows: int) -> np.ndarray:
    """Medians over rounds that run each function in turn, so that all meet the same noise."""
    rounds = [[timed(function)[0] for function in functions] for _ in range(16)]
    return np.median(rounds[1:], axis=0) / rows * 1e9


def kernel(rows: Rows, y: np.ndarray) -> Any:
    ones, classes = np.ones(len(y)), []
    samples = [
        Sample(rows, *[np.linspace(0, 1, len(y))] * 4).take(np.flatnonzero(y == k)) for k in (0, 1)
    ]
    for k in 0, 1:
        builder = MomentsBuilder(rows.sparse.shape[1], full=len(rows.dense) <= WHITEN_LIMIT)
        builder.add(rows, np.flatnonzero(y == k), ones)
        classes.append(builder.finish())
    problem = Problem(*classes, len(rows.dense), rows.sparse.shape[1], np.empty(0, int))
    ridge = problem.default_ridge
    pre = Coordinates.build(problem, samples, ridge, "whiten")
    solver = Solver.build(problem, pre, ridge=ridge)
    block = BlockBuilder(len(y), RUN, np.random.default_rng(0), pre)
    block.add(rows, y, ones)
    return partial(solver.advance, solver.start(), [(block.finish(), 0, len(y))])


def main() -> None:
    rng = np.random.default_rng(0)
    print_row("Columns", "Kernel", "Averaged `SGDClassifier`", "Ratio", header=True)
    for d in 28, 100, 1000:
        n = BLOCK_BYTES // (4 * d)
        y = rng.random(n) < 0.1
        x = rng.standard_normal((n, d), np.float32) + (y[:, None] / np.sqrt(d)).astype(np.float32)
        run = kernel(Rows(np.ascontiguousarray(x.T), no_terms(n)), y)
        peer = SGDClassifier("log_loss", average=True, shuffle=False)
        ours, theirs = nanoseconds([run, partial(peer.partial_fit, x, y, classes=[0, 1])], n)
        print_row(d, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}")

    n, runs = 2_000_000, []
    for bits in 16, 22:
        size = 2**bits // 26
        levels = (size ** rng.random((n, 26))).astype(np.int32) - 1 + size * np.arange(26)
        indices = rng.permutation(2**bits).astype(np.int32)[levels.ravel()]
        csr = np.ones(26 * n), indices, np.arange(n + 1, dtype=np.int32) * 26
        rows = Rows(np.empty((0, n), np.float32), sp.csr_array(csr, shape=(n, 2**bits)))
        runs.append(kernel(rows, rng.random(n) < 0.05))
    few, many = nanoseconds(runs, n)
    print(
        f"26 Zipf non-zeros a row: {few:.0f} at 2^16 terms, {many:.0f} at 2^22 (×{many / few:.1f})"
    )


if __name__ == "__main__":
    main()
