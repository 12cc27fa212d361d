from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse as sp
from scipy.optimize import approx_fprime

from fsauc_dist.linear import statistics
from fsauc_dist.linear.moments import Moments
from tests.helpers import as_rows, moments_of, problem_of


@given(st.integers(0, 1000), st.integers(1, 9))
def test_merged_moments_match_numpy(seed, pieces):
    rng = np.random.default_rng(seed)
    x, weight = rng.standard_normal((60, 3)) * [1, 10, 0.1], rng.random(60) + 0.1
    parts = [moments_of(x[i], weight[i]) for i in np.array_split(np.arange(60), pieces)]
    dense = reduce(Moments.merge, parts).dense
    np.testing.assert_allclose(dense.mean, np.average(x, 0, weight), atol=1e-12)
    expected = np.cov(x.T, aweights=weight, ddof=0)
    np.testing.assert_allclose(dense.scatter / dense.weight, expected, atol=1e-11)
    np.testing.assert_array_equal([dense.low, dense.high], [x.min(0), x.max(0)])


def test_a_huge_mean_costs_no_accuracy():
    x = np.random.default_rng(0).standard_normal((10_000, 2))
    merged = reduce(Moments.merge, map(moments_of, np.array_split(x + 1e9, 7)))
    np.testing.assert_allclose(merged.dense.scatter / 10_000, np.cov(x.T, ddof=0), atol=1e-6)


@given(st.integers(0, 1000))
def test_sparse_sums_match_numpy(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((30, 40)) * (rng.random((30, 40)) < 0.05)
    sums = reduce(Moments.merge, (moments_of(p, sparse=True) for p in np.split(x, 3))).sparse
    expected = np.column_stack([x.sum(0), (x**2).sum(0), np.abs(x).max(0)])
    np.testing.assert_array_equal(sums.terms, np.flatnonzero(x.any(axis=0)))
    np.testing.assert_allclose(sums.sums, expected[sums.terms], atol=1e-12)


def test_closed_form_loss_matches_all_pairs():
    rng = np.random.default_rng(0)
    x, y, w = rng.lognormal(size=(200, 4)), rng.random(200) < 0.3, rng.standard_normal(4)
    margins = (x[y] @ w)[:, None] - x[~y] @ w
    assert problem_of(x, y).objective(w, 0) == pytest.approx(np.mean((1 - margins) ** 2), rel=1e-12)


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_minimiser_is_stationary_even_with_collinear_terms(ridge):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((300, 3)), rng.random(300) < 0.3
    problem = problem_of(np.column_stack([x + y[:, None], x[:, 0] + y]), y)
    gradient = approx_fprime(problem.minimiser(ridge), problem.objective, 1e-7, ridge)
    assert np.abs(gradient).max() < 1e-5


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_a_sample_is_the_lowest_priorities_however_it_is_merged(monkeypatch, limit):
    monkeypatch.setattr(statistics, limit, {"MAX_ROWS": 50, "MAX_BYTES": 50 * 8}[limit])
    priority, position = np.random.default_rng(0).random(1000), np.arange(1000)
    whole = statistics.Sample(as_rows(priority[:, None]), priority, position, position, priority)
    for pieces in 1, 3, 40:
        parts = (statistics.Reservoir((whole.take(i),)) for i in np.array_split(position, pieces))
        merged = reduce(statistics.Reservoir.merge, parts).finish()
        np.testing.assert_array_equal(merged.position, np.sort(np.argsort(priority)[:50]))
        assert sp.issparse(merged.rows.sparse) and len(merged.rows) == 50
