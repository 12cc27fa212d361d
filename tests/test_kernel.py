"""The compiled kernel against a slow NumPy twin, and the twin against the saddle function."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, brentq, minimize

from fsauc_dist.linear import kernel
from fsauc_dist.linear import solver as schedule
from fsauc_dist.linear.block import RUN, TILE, BlockBuilder
from fsauc_dist.linear.kernel import project
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.solver import Solver
from tests.helpers import as_rows, problem_of, samples_of


def saddle(point, x, positive, p):
    *w, a, b, alpha = point
    s = x @ w
    if positive:
        return (1 - p) * ((s - a) ** 2 - 2 * (1 + alpha) * s) - p * (1 - p) * alpha**2
    return p * ((s - b) ** 2 + 2 * (1 + alpha) * s) - p * (1 - p) * alpha**2


def gradient(v, alpha, x, positive, p):
    s, (a, b) = v[:-2] @ x, v[-2:]
    if positive:
        c = 2 * (1 - p)
        return (
            c,
            np.r_[c * (s - a - 1 - alpha) * x, -c * (s - a), 0],
            -c * s - 2 * p * (1 - p) * alpha,
        )
    c = 2 * p
    return c, np.r_[c * (s - b + 1 + alpha) * x, 0, -c * (s - b)], c * s - 2 * p * (1 - p) * alpha


def slow_projection(u, anchor, r, R, box):
    def onto_omega(v):
        size = np.sort(np.abs(v[:-2]))[::-1]
        cut = max(((np.cumsum(size) - R) / np.arange(1, len(size) + 1)).max(), 0)
        return np.r_[np.sign(v[:-2]) * np.maximum(np.abs(v[:-2]) - cut, 0), v[-2:].clip(-box, box)]

    def excess(share):
        return np.linalg.norm(onto_omega(u + share * (anchor - u)) - anchor) - r

    share = brentq(excess, 0, 1, xtol=1e-15) if excess(0) > 0 else 0
    return onto_omega(u + share * (anchor - u))


def slow_fsauc(solver, block):
    """On rows that are whitened one by one."""
    fixed = solver.constants
    p, R, kappa, d = fixed.p, fixed.R, fixed.kappa, block.dense.shape[1]
    T, scaled = np.array([*map(fixed.whitener.times, np.eye(d))]), dense_rows(block).astype(float)
    z, y, mean, results, row = scaled @ T, block.positive, np.zeros(d + 2), [], 0
    for (step, r, D, boost, batch, settling), quota in zip(
        solver.stages, solver.quotas, strict=True
    ):
        v, iterates, stop = mean.copy(), [], min(row + quota, len(y))
        alpha = first_alpha = -mean[:-2] @ solver.q
        low, high = max(-2 * R * kappa, first_alpha - D), min(2 * R * kappa, first_alpha + D)
        while row < stop:
            rows = range(row, min(row + batch, stop, (row // TILE + 1) * TILE))
            change, hessian, total, scalars = np.zeros(d), np.zeros((d, d)), 0.0, []
            for i in rows:
                c, dv, dalpha = gradient(v, alpha, z[i], y[i], p)
                eta, norm2 = step * float(block.weight[i]), fixed.shortening * scaled[i] @ scaled[i]
                eta /= max(1, eta * c * max(norm2, 1))
                scalar_eta = min(boost * eta, 1 / c)
                change -= eta * dv[:-2]
                hessian += eta * c * np.outer(z[i], z[i])
                v[-2:] -= scalar_eta * dv[-2:]
                alpha, total = np.clip(alpha + scalar_eta * dalpha, low, high), total + eta
                scalars.append(v[-2:].copy())
            change -= total * T @ (fixed.ridge * (T @ v[:-2]))
            v[:-2] += change / max(1, change @ hessian @ change / (change @ change + 1e-300))
            v = slow_projection(v, mean, r, R, R * kappa)
            iterates += [np.r_[v[:-2], ab] for ab in [*scalars[:-1], v[-2:]]]
            row = rows.stop
        mean = np.mean(iterates[settling:], axis=0)
        results.append(mean[:-2])
    return results


def dense_rows(block):
    return np.concatenate(block.dense.transpose(0, 2, 1))[: len(block.positive)]


def set_up(method="none", sparse=False, ridge=0.0, run=RUN, copies=1, **options):
    rng = np.random.default_rng(0)
    y = rng.random(1500) < 0.3
    x = (rng.standard_normal((1500, 7)) + 0.5 * y[:, None]) * (rng.random((1500, 7)) < 0.5)
    x[:, 1] += x[:, 0] * (not sparse and method != "none")
    x, y = (array.repeat(copies, axis=0)[:1500] for array in (x, y))
    problem = problem_of(x, y, sparse)
    coordinates = Coordinates.build(problem, [], ridge, method)
    builder = BlockBuilder(1500, run, rng, coordinates)
    for part in slice(0, 100), slice(100, 1500):
        builder.add(as_rows(x[part], sparse), y[part], (rng.random(1500) * 2)[part])
    options = {"step_size": 0.05} | options
    return Solver.build(problem, coordinates, ridge=ridge, **options), builder.finish()


def stage_means(solver, block):
    state, ended = solver.advance(solver.start(), [(block, 0, len(block.positive))])
    return [solver.following(x).iterate.anchor[:-2] for x in [*ended, solver.result(state)]]


def changed(solver, shrink=1, **changes):
    stages = [
        stage._replace(ball=stage.ball * shrink, dual_ball=stage.dual_ball * shrink**2, **changes)
        for stage in solver.stages
    ]
    return replace(solver, stages=stages)


@pytest.mark.parametrize("positive", [True, False])
def test_gradients_match_finite_differences(positive):
    point, x = np.random.default_rng(1).standard_normal(7), np.random.default_rng(2).random(4)
    _, dv, dalpha = gradient(point[:-1], point[-1], x, positive, 0.2)
    expected = approx_fprime(point, saddle, 1e-7, x, positive, 0.2)
    np.testing.assert_allclose(np.r_[dv, dalpha], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"step_size": 0.002}, {}),
        ({"method": "whiten", "ridge": 0.1}, {}),
        ({"method": "scale", "step_size": 5.0}, {"batch": 3}),
        ({"method": "whiten", "copies": 32}, {"batch": 40}),
        ({"radius": 0.2, "ridge": 0.05}, {"batch": 16}),
        ({"radius": 0.1}, {"shrink": 0.02, "batch": 1}),
        ({"radius": 2.0, "step_size": "paper"}, {}),
        ({"method": "whiten", "step_size": "auto"}, {}),
    ],
    ids=["free", "whitened", "capped", "alike", "L1 binds", "all bind", "paper", "default"],
)
def test_kernel_matches_its_slow_twin(options, changes):
    solver, block = set_up(**options)
    solver = changed(solver, **changes)
    assert options.get("step_size") != "paper" or {s.batch for s in solver.stages} == {1}
    expected = slow_fsauc(solver, block)
    assert len(expected) == 3
    np.testing.assert_allclose(stage_means(solver, block), expected, atol=1e-8)


def test_sparse_terms_take_the_steps_of_dense_ones_in_batches_of_one():
    dense, sparse = (set_up(sparse=sparse) for sparse in (False, True))
    expected = stage_means(changed(dense[0], batch=1), dense[1])
    np.testing.assert_allclose(stage_means(*sparse), expected, atol=1e-10)


@pytest.mark.parametrize("run", [1, RUN])
def test_a_block_shuffles_whole_rows_and_loses_none(run):
    x = np.arange(1001.0)[:, None] + np.arange(40)
    y, rng = x[:, 0] % 3 == 0, np.random.default_rng(0)
    builder = BlockBuilder(1001, run, rng, Coordinates.build(problem_of(x, y), [], 0.0, "none"))
    for part in np.split(np.arange(1001), [5, 70, 500]):
        builder.add(as_rows(x[part]), y[part], x[part, 0])
    block = builder.finish()
    order = block.weight.astype(int)
    assert sorted(order) == list(range(1001)) and np.ptp(order[:TILE]) > 600
    np.testing.assert_array_equal(dense_rows(block), x[order])
    np.testing.assert_array_equal(block.positive, y[order])


@pytest.mark.parametrize(("columns", "condition"), [(40, 1.001), (400, 4)])
def test_whitening_evens_out_correlated_columns(columns, condition):
    rng = np.random.default_rng(0)
    loadings, y = rng.standard_normal((10, columns)), rng.random(4000) < 0.5
    x = rng.standard_normal((4000, columns)) + rng.standard_normal((4000, 10)) @ loadings
    coordinates = Coordinates.build(
        problem_of(x, y, full=columns < 256), samples_of(x, y), 0.0, "whiten"
    )
    z = x @ np.array([*map(coordinates.coefficients, np.eye(columns))]).T
    spectrum = np.linalg.eigvalsh(sum(np.cov(z[y == k].T, ddof=0) for k in (0, 1)) / 2)
    assert spectrum[-1] / np.median(spectrum) < condition  # Scaling alone leaves over 40.
    assert coordinates.variance == pytest.approx(spectrum.sum(), rel=0.05)
    v = rng.standard_normal(columns)
    np.testing.assert_allclose(
        coordinates.whitener.times(coordinates.whitener.times(v), -1), v, atol=1e-4
    )


def test_sparse_terms_respect_the_radius():
    assert np.abs(stage_means(*set_up(sparse=True, radius=0.1))[-1]).sum() == pytest.approx(0.1)


@given(st.integers(0, 10_000))
@pytest.mark.slow
def test_projection_matches_a_general_solver_when_both_sets_bind(seed):
    rng, d = np.random.default_rng(seed), 5
    anchor = np.r_[rng.dirichlet(np.ones(d)) * rng.choice([-0.97, 0.97], d), 0.1, -0.1]
    u = anchor + np.sign(anchor) * (0.5 + rng.random(d + 2))
    found = project(u, anchor, 0.15, 1.0, 0.2)
    assert np.abs(found[:d]).sum() == pytest.approx(1.0)
    assert np.linalg.norm(found - anchor) == pytest.approx(0.15)

    def point(parts):  # w as the difference of two non-negative vectors
        return np.r_[parts[:d] - parts[d : 2 * d], parts[-2:]]

    general = minimize(
        lambda parts: np.sum((point(parts) - u) ** 2),
        np.r_[anchor[:d].clip(0), (-anchor[:d]).clip(0), anchor[-2:]],
        method="SLSQP",
        bounds=[(0, None)] * 2 * d + [(-0.2, 0.2)] * 2,
        constraints=[
            {"type": "ineq", "fun": lambda parts: 1 - parts[: 2 * d].sum()},
            {"type": "ineq", "fun": lambda parts: 0.15**2 - np.sum((point(parts) - anchor) ** 2)},
        ],
        options={"ftol": 1e-11, "maxiter": 500},
    )
    assume(general.success)
    np.testing.assert_allclose(found, point(general.x), atol=1e-4)


def test_schedule_follows_the_paper():
    n0, R, k, p, ell = 10_000, 2.0, 1.5, 0.3, math.log(120)
    first, second = schedule.stage_schedule(2, n0, p, R, k, None)
    r0, xi = 2 * R * math.sqrt(1 + 2 * k * k), p - math.sqrt(2 * ell / n0)
    G = 2 * k * (4 * k * R + 11 * R + 1)
    root = 2 + math.sqrt(2 * ell)
    beta = 1 + 8 * k * k + 32 * k * k * (1 + 2 * k) ** 2 * root**2 / xi
    D = 2**1.5 * k * r0 / 2 + 2**2.5 * k * root * (1 + 2 * k) * R / math.sqrt(xi * n0)
    assert first[:3] == pytest.approx(
        (math.sqrt((1 + 8 * k * k) / 3 / n0) * r0 / G, r0, 2**1.5 * k * r0)
    )
    assert second[:3] == pytest.approx((math.sqrt(beta / 3 / n0) * r0 / 2 / G, r0 / 2, D))
    assert schedule.stage_schedule(2, n0, 0.001, R, k, None)[1].dual_ball == math.inf


def test_the_sparse_ridge_matches_its_slow_twin():
    """Each sweep is an implicit step: on every term's own ridge, then on each link in turn."""
    solver, _ = set_up(sparse=True, ridge=0.3)
    rng, links, eta, age = np.random.default_rng(3), np.array([0, 1, 4]), 0.7, 11.0
    ridge, ends = solver.constants.ridge, rng.random((3, 2)) + 0.5
    before = rng.standard_normal((7, 2))
    w = np.linalg.solve(np.eye(7) + eta * np.diag(ridge), before[:, 0])
    for j, (left, right) in zip(links, ends, strict=True):
        step = left * np.eye(7)[j] - right * np.eye(7)[j + 1]
        w = np.linalg.solve(np.eye(7) + eta * np.outer(step, step), w)
    tail = before.copy()
    kernel._apply_ridge(tail, 0, eta, age, ridge, np.c_[links, ends])
    np.testing.assert_allclose(tail.T, [w, before[:, 1] + age * (w - before[:, 0])], atol=1e-12)
