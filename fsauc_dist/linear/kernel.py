"""The primal-dual steps of one stage, a row at a time, for dense and sparse terms together.

With s = wᵀz, a row's gradient is

              c         ∂w                  ∂a, ∂b        ∂α
    positive  2(1 − p)  c(s − a − 1 − α)z   −c(s − a), 0  −cs − 2p(1 − p)α
    negative  2p        c(s − b + 1 + α)z   0, −c(s − b)   cs − 2p(1 − p)α

Over all rows, the part of ∂w in 1 + α has the mean −2p(1 − p)(1 + α)q. With `known_q` the kernel
uses that mean, which removes most of the noise.

Beside each value the kernel keeps its *lag*, Σ t·Δₜ over the steps t = 0, 1, …. The mean of T
iterates is then value − lag/T, and a step touches only the row's non-zeros.
"""

from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import Array, jit, prefetch
from fsauc_dist.linear.block import Block
from fsauc_dist.linear.projection import project
from fsauc_dist.linear.schedule import Stage


class Constants(NamedTuple):
    p: float
    R: float
    kappa: float
    ridge: Array  # Each coordinate's ridge gradient per unit of its value
    links: Array  # Sparse coordinates j that are tied to j + 1 by the smoothness penalty
    link_scale: Array  # (links, 2): the two ends' heights per unit of their values
    link_ridge: float
    known_q: bool  # Only where every term is dense
    q: Array
    period: int  # Rows between sweeps of the sparse terms, or 0 if there are none


class Iterate(NamedTuple):
    """The kernel changes these arrays in place."""

    head: Array  # (2, dense terms + 2): values and lags of the dense w, then a and b
    tail: Array  # (sparse terms, 2): a term's value and lag share a cache line
    anchor: Array  # (w, a, b) at the start of the stage
    scalars: Array  # α, α at the start of the stage, Σ η since the last sweep


@jit
def run_rows(
    block: Block, start: int, stop: int, t: int, iterate: Iterate, stage: Stage, fixed: Constants
) -> None:
    """Step through block[start:stop]. The stage has already seen t rows."""
    dense, indices, values, order, starts, stops, positive, weights = block[:8]
    head, tail, _, scalars = iterate
    d = dense.shape[1]
    w, lag, ridge, p = head[0], head[1], fixed.ridge, fixed.p
    alpha, owed = scalars[0], scalars[2]
    alpha_low = max(-2 * fixed.R * fixed.kappa, scalars[1] - stage.dual_ball)
    alpha_high = min(2 * fixed.R * fixed.kappa, scalars[1] + stage.dual_ball)
    largest_ridge = ridge[:d].max() if d else 0.0
    next_sweep = (t // fixed.period + 1) * fixed.period if fixed.period else -1
    final, lead = np.uint64(len(order) - 1), np.uint64(4 + 512 // (d + 32))
    # A coming row is asked for in two halves, as a long burst of requests stalls the core.
    half, span = d // 32 * 16, d + 15 if d else 0
    sampled, known = (0.0, 2 * p * (1 - p)) if fixed.known_q else (1.0, 0.0)
    q, q_length = fixed.q, np.sqrt(np.sum(fixed.q * fixed.q))
    # For each class: its sign, c, 1/c and the place of its mean score, a or b.
    as_positive = 1.0, 2 * (1 - p), 0.5 / (1 - p), np.uint64(d)
    as_negative = -1.0, 2 * p, 0.5 / p, np.uint64(d + 1)
    slack = reach = 0.0

    # Unsigned indices spare numba's checks for negative ones: a tenth of a narrow row's time.
    for i in range(np.uint64(start), np.uint64(stop)):
        far, near = min(i + lead, final), min(i + np.uint64(2), final)
        coming = np.int64(order[far]) * d
        for j in range(0, half, 16):
            prefetch(dense, coming + j)
        first = last = np.uint64(0)
        if len(indices):
            first, last = np.uint64(starts[i]), np.uint64(stops[i])
            for j in range(np.int64(starts[far]), np.int64(stops[far]) + 15, 16):
                prefetch(indices, j)
                prefetch(values, j)
            for k in range(np.uint64(starts[near]), np.uint64(stops[near])):
                prefetch(tail, 2 * np.int64(indices[k]))

        z = dense[order[i]]
        s = norm2 = 0.0
        for j in range(d):
            s += w[j] * z[j]
            norm2 += np.float64(z[j]) * z[j]
        for k in range(first, last):
            s += tail[indices[k], 0] * values[k]
            norm2 += np.float64(values[k]) * values[k]

        sign, c, limit, own = as_positive if positive[i] else as_negative
        # The cap keeps a long or heavy row from overshooting. In a and b a row has length 1.
        eta, curvature = stage.step * weights[i], c * max(norm2, 1.0)
        if eta * curvature > 1:
            eta = 1 / curvature
        scalar_eta = min(eta * stage.boost, limit)
        pull = scalar_eta * c * (s - w[own])
        move = eta * c * (sampled * sign * (1 + alpha) - s + w[own])
        drift = eta * known * (1 + alpha)
        alpha -= scalar_eta * (sign * c * s + 2 * p * (1 - p) * alpha)
        alpha = min(max(alpha, alpha_low), alpha_high)

        for j in range(half, span, 16):
            prefetch(dense, coming + j)
        age = np.float64(t)
        shrink = min(eta, 1 / largest_ridge)
        for j in range(d):
            change = move * z[j] - shrink * ridge[j] * w[j]
            if fixed.known_q:
                change += drift * q[j]
            w[j] += change
            lag[j] += age * change
        for k in range(first, last):
            change = move * values[k]
            tail[indices[k], 0] += change
            tail[indices[k], 1] += age * change
        w[own] += pull
        lag[own] += age * pull
        t += 1

        if fixed.period:
            owed += eta
            if t == next_sweep:
                _apply_ridge(tail, d, owed, age, fixed)
                _constrain(iterate, age, stage, fixed)
                owed, next_sweep = 0.0, t + fixed.period
        else:
            # No constraint can bind until the steps' lengths add up to the slack.
            slack -= abs(move) * np.sqrt(norm2) + abs(drift) * q_length
            slack -= abs(pull) + shrink * largest_ridge * reach
            if slack <= 0:
                slack, reach = _constrain(iterate, age, stage, fixed)
    scalars[0], scalars[2] = alpha, owed


@jit
def _apply_ridge(tail: Array, d: int, eta: float, age: float, fixed: Constants) -> None:
    """The penalty that the sparse terms owe, as an implicit step, which cannot overshoot."""
    ridge = fixed.ridge[d:]
    for j in range(len(tail)):
        change = tail[j, 0] / (1 + eta * ridge[j]) - tail[j, 0]
        tail[j, 0] += change
        tail[j, 1] += age * change
    rate = eta * fixed.link_ridge
    for k in range(len(fixed.links)):
        j, left, right = fixed.links[k], fixed.link_scale[k, 0], fixed.link_scale[k, 1]
        force = rate * (left * tail[j, 0] - right * tail[j + 1, 0])
        force /= 1 + rate * (left * left + right * right)
        tail[j, 0] -= force * left
        tail[j, 1] -= age * force * left
        tail[j + 1, 0] += force * right
        tail[j + 1, 1] += age * force * right


@jit
def _constrain(iterate: Iterate, age: float, stage: Stage, fixed: Constants) -> tuple[float, float]:
    """Project if needed. Return how far v can move freely, and a bound on ‖w‖₂ until it has."""
    head, tail, anchor, _ = iterate
    d, terms = head.shape[1] - 2, len(anchor) - 2
    a, b, box = head[0, d], head[0, d + 1], fixed.R * fixed.kappa
    l1, distance = 0.0, (a - anchor[terms]) ** 2 + (b - anchor[terms + 1]) ** 2
    for j in range(d):
        l1 += abs(head[0, j])
        distance += (head[0, j] - anchor[j]) ** 2
    for j in range(len(tail)):
        l1 += abs(tail[j, 0])
        distance += (tail[j, 0] - anchor[d + j]) ** 2
    slack = min(
        (fixed.R - l1) / np.sqrt(terms), stage.ball - np.sqrt(distance), box - max(abs(a), abs(b))
    )
    if slack >= 0:
        return slack, l1 + slack

    v = np.empty(terms + 2)
    for j in range(d + 2):
        v[j if j < d else j + len(tail)] = head[0, j]
    for j in range(len(tail)):
        v[d + j] = tail[j, 0]
    v = project(v, anchor, stage.ball, fixed.R, box)
    for j in range(d + 2):
        value = v[j if j < d else j + len(tail)]
        head[1, j] += age * (value - head[0, j])
        head[0, j] = value
    for j in range(len(tail)):
        tail[j, 1] += age * (v[d + j] - tail[j, 0])
        tail[j, 0] = v[d + j]
    return 0.0, fixed.R


@jit
def block_scores(block: Block, start: int, stop: int, v: Array) -> Array:
    """The scores of block[start:stop] under v = (w, a, b), less the negatives' mean b."""
    scores, d = np.full(stop - start, -v[-1]), block.dense.shape[1]
    for i in range(start, stop):
        for j in range(d):
            scores[i - start] += v[j] * block.dense[block.order[i], j]
        for k in range(block.starts[i], block.stops[i]):
            scores[i - start] += v[d + block.indices[k]] * block.values[k]
    return scores
