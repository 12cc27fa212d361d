"""The kernels that score coded rows and sum them by cell, against a design matrix."""

import itertools
import math

import numpy as np
import pytest

from fsauc_dist.tables.lookup import CodedAxis, CodedTable, Lookup, locate, scatter

CODES = 40  # in each of six columns


def random_table(rng, discrete, smooth, sparse):
    axes = []
    for k, column in enumerate(rng.permutation(6)[: discrete + smooth]):
        size = int(rng.integers(2, 7))
        if k < discrete:
            positions = rng.integers(-1, size, CODES)
        else:
            positions = np.r_[0, size - 1, rng.uniform(0, size - 1, CODES - 2)]
            positions = positions if rng.random() < 0.7 else positions.round()
        axes.append(CodedAxis(int(column), positions.astype(np.float32), size, k >= discrete))
    slices, grid = (math.prod(a.size for a in part) for part in (axes[:discrete], axes[discrete:]))
    keys = np.flatnonzero(rng.random(slices) < 0.5) if sparse else None
    return CodedTable(axes, keys, grid * (len(keys) if sparse else slices))


def design(table, codes):
    """(rows, cells): each row's share of each cell, which is a product of hats."""
    shape, rows = [axis.size for axis in table.axes], codes.shape[1]
    shares = np.ones((math.prod(shape), rows))
    for k, cell in enumerate(itertools.product(*map(range, shape))):
        for axis, place in zip(table.axes, cell, strict=True):
            shares[k] *= (1 - np.abs(axis.positions[codes[axis.column]] - place)).clip(0)
    if table.keys is not None:
        grid = math.prod(axis.size for axis in table.axes if axis.smooth)
        shares = shares.reshape(-1, grid, rows)[table.keys].reshape(-1, rows)
    return shares.T


def located(tables, codes, w, first=0):
    lookup, rows = Lookup.of(tables), codes.shape[1] - first
    scores, index = np.ones(rows, np.float32), np.empty((len(tables), rows), np.uint32)
    shares = np.empty((2 * len(tables) + 1, rows), np.float32)
    weights = np.r_[np.zeros(lookup.sink), w].astype(np.float32)
    locate(codes, first, lookup, weights, scores, index, shares)
    return lookup, scores - 1, index, shares


@pytest.mark.parametrize(("seed", "rows", "first"), [(0, 1, 0), (1, 1300, 0), (2, 1100, 77)])
def test_lookups_and_their_transpose_equal_a_design_matrix(seed, rows, first):
    rng = np.random.default_rng(seed)
    tables = [
        random_table(rng, discrete, smooth, sparse)
        for discrete, smooth, sparse in itertools.product(range(6), range(3), [False, True])
        if 0 < discrete + smooth <= 5 and (discrete or not sparse)
    ]
    tables = [tables[k] for k in rng.permutation(len(tables))]
    codes = rng.integers(0, CODES, (6, rows)).astype(np.uint16)
    x = np.hstack([design(table, codes[:, first:]) for table in tables])
    w = rng.standard_normal(x.shape[1])
    lookup, scores, index, shares = located(tables, codes, w, first)
    np.testing.assert_allclose(scores, x @ w, atol=1e-4)

    values, lane = rng.standard_normal(len(x), np.float32), rng.integers(0, 3, len(x), np.uint8)
    sums = np.zeros((lookup.sink + len(w), 3), np.float32)
    scatter(lookup.hats, index, shares, values, lane, sums)
    by_lane = values[:, None] * (lane[:, None] == np.arange(3))
    np.testing.assert_allclose(sums[lookup.sink :], x.T @ by_lane, atol=2e-4)


@pytest.mark.parametrize("kept", [0, 1, 3, 30_000])
def test_a_sparse_table_of_many_levels_finds_its_own_slices_and_no_others(kept):
    rng, size = np.random.default_rng(kept), 4000
    positions = np.r_[np.arange(size), -1].astype(np.float32)
    codes = rng.integers(0, size + 1, (5, 60_000)).astype(np.uint16)
    codes[:, 0] = size  # No cell on any axis
    known = (codes < size).all(axis=0)
    combined = np.ravel_multi_index(codes.clip(max=size - 1), [size] * 5)
    keys = np.unique(combined[known][:kept])
    table = CodedTable([CodedAxis(k, positions, size, False) for k in range(5)], keys, len(keys))
    scores = located([table], codes, np.arange(1, len(keys) + 1))[1]
    expected = (np.searchsorted(keys, combined) + 1) * np.isin(combined, keys) * known
    np.testing.assert_array_equal(scores, expected)
