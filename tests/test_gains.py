"""The kernels that choose crosses and steps, against brute force."""

import itertools

import numpy as np
import pytest

from fsauc_dist.core.descent import descend
from fsauc_dist.tables import gains
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.runs import best_runs


def random_rows(rng, count):
    """G, H and the fold. G is small enough that no Newton step is cut short."""
    h = rng.uniform(0.05, 0.25, count)
    g = h * rng.uniform(-1, 1.8, count)
    return np.column_stack([g, h, rng.integers(0, FOLDS, count)]).astype(np.float32)


def gain_of(cell, rows, ridge):
    """Each fold's fall in the quadratic loss, by weights from the other folds. −1 is no cell."""
    (g, h, fold), total, size = rows.T.astype(float), 0.0, cell.max() + 2
    for own in (fold == f for f in range(FOLDS)):
        w = np.bincount(cell + 1, g * ~own, size) / (np.bincount(cell + 1, h * ~own, size) + ridge)
        moves = w[cell + 1] * (cell >= 0) * own
        total += g @ moves - h @ moves**2 / 2
    return total


def members(order, bounds):
    return sorted(sorted(order[a:b].tolist()) for a, b in itertools.pairwise(bounds))


@pytest.mark.parametrize(("seed", "sizes"), [(0, [3, 4, 2]), (1, [60, 40, 3]), (2, [900, 2, 900])])
def test_a_chain_of_splits_gains_what_each_fold_gains_from_the_others(seed, sizes):
    rng, count, ridges = np.random.default_rng(seed), 5000, np.array([0.3, 4, 50], np.float32)
    rows, cell = random_rows(rng, count), np.zeros(count, int)
    order, bounds = np.arange(count, dtype=np.uint32), np.array([0, count])
    for size in sizes:
        cells = np.r_[-1, np.arange(2 * size) % size].astype(np.int32)
        codes = rng.integers(0, len(cells), count).astype(np.uint16)
        cell = np.where((cell < 0) | (cells[codes] < 0), -1, cell * size + cells[codes])
        cell = np.unique(np.r_[-1, cell], return_inverse=True)[1][1:] - 1
        ordered = rows[order]
        found = gains.gains_of_split(order, bounds, codes, cells, ordered, ridges)
        expected = [gain_of(cell, rows, ridge) for ridge in ridges]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)

        order, bounds = gains.split(order, bounds, codes, cells)
        shared = np.flatnonzero(np.bincount(cell[cell >= 0]) > 1)
        assert members(order, bounds) == sorted(np.flatnonzero(cell == k).tolist() for k in shared)


def test_a_cell_whose_rows_share_a_fold_gains_nothing():
    codes = np.arange(3000, dtype=np.uint16) % 100
    rows, order = random_rows(np.random.default_rng(0), 3000), np.arange(3000, dtype=np.uint32)
    where = order, np.array([0, 3000]), codes, np.arange(100, dtype=np.int32)
    assert gains.gains_of_split(*where, rows, np.ones(1, np.float32)) > 10
    rows[:, 2] = codes % FOLDS
    assert gains.gains_of_split(*where, rows, np.ones(1, np.float32)) == pytest.approx(0, abs=1e-3)


def test_a_full_newton_step_leaves_each_cell_no_gradient():
    rng = np.random.default_rng(0)
    rows, order = random_rows(rng, 500), rng.permutation(500)[:400].astype(np.uint32)
    before, bounds = rows.copy(), np.array([0, 2, 150, 400])
    gains.step(order, bounds, ordered := rows[order], rows, 0.0, 1.0)
    np.testing.assert_array_equal(ordered, rows[order])
    np.testing.assert_allclose(np.add.reduceat(ordered[:, 0], bounds[:-1]), 0, atol=1e-4)
    np.testing.assert_array_equal(np.delete(rows, order, 0), np.delete(before, order, 0))


@pytest.mark.parametrize("seed", range(4))
def test_the_best_runs_are_the_best_of_all_cuts(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        count, most = int(rng.integers(1, 9)), int(rng.integers(1, 6))
        rows = rng.integers(0, 9, count) + np.eye(count)[0]
        along = np.array([rng.normal(0, 2, count) * rows**0.5, rows / 4, rows])
        costs = np.r_[1.0, rng.choice([0, 0.5, 4, np.inf], count - 1)]
        least = rng.uniform(0.1, rows.sum() / rng.integers(1, 6) + 0.1)
        least, worths = min(least, float(rows.sum())), {}
        for cuts in itertools.product([False, True], repeat=count - 1):
            starts = np.flatnonzero([True, *cuts])
            g, h, own = np.add.reduceat(along, starts, axis=1)
            if len(starts) <= most and own.min() >= least:
                worths[True, *cuts] = np.sum(g**2 / (2 * (h + 3))) - costs[starts].sum()
        found = best_runs(np.cumsum(np.pad(along, [(0, 0), (1, 0)]), 1), costs, most, least, 3.0)
        assert worths[tuple(found)] == pytest.approx(max(worths.values()))


def test_descent_finds_the_bottom_of_a_narrow_bowl_far_away():
    rng = np.random.default_rng(0)
    axes, bottom = np.linalg.qr(rng.standard_normal((12, 12)))[0], rng.normal(0, 6, 12)
    bend = axes * np.geomspace(1, 300, 12) @ axes.T

    def evaluate(point):
        return (point - bottom) @ bend @ (point - bottom) / 2, bend @ (point - bottom)

    start = np.zeros(12)
    found, _ = descend(evaluate, start, evaluate(start), lambda g: g.copy(), 1.0, 200, 1e-12)
    np.testing.assert_allclose(found, bottom, atol=1e-4)
