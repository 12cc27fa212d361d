"""The primal-dual steps of one stage, for dense and sparse terms together.

With s = wᵀz, a row's gradient is

              c         ∂w                  ∂a, ∂b        ∂α
    positive  2(1 − p)  c(s − a − 1 − α)z   −c(s − a), 0  −cs − 2p(1 − p)α
    negative  2p        c(s − b + 1 + α)z   0, −c(s − b)   cs − 2p(1 − p)α

The dense terms take one step for a batch, on the sum of its rows' gradients. The sparse terms, a,
b and α take one for each row. Batches of one row are the paper's steps.

Beside each value the kernel keeps its *lag*, Σ t·Δₜ over the steps t = 0, 1, …. The mean of T
iterates is then value − lag/T, and a step touches only the row's non-zeros.

Ω₁ = {‖w‖₁ ≤ R, |a| ≤ box, |b| ≤ box}, and the anchor lies within it.
"""

from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import (
    AHEAD,
    Array,
    jit,
    jit_in_place,
    plain_loops,
    prefetch,
    widest_vectors,
)
from fsauc_dist.linear.block import TILE, Block
from fsauc_dist.linear.precondition import Whitener
from fsauc_dist.training.archive import stored_as


class Stage(NamedTuple):
    step: float  # η
    ball: float  # r, for (w, a, b) about the stage's start
    dual_ball: float  # D, for α
    boost: float = 1.0  # The step of a, b and α over that of w
    batch: int = 1  # Rows for each step of the dense terms
    settling: int = 0  # The first rows, whose iterates are left out of the stage's mean


class Constants(NamedTuple):
    p: float
    R: float
    kappa: float
    ridge: Array  # Each scaled term's ridge gradient per unit of its weight
    largest_ridge: float  # The most of that along any direction of the dense terms
    # (links, 3): a term j that the smoothness penalty ties to j + 1, and the heights of both per
    # unit of their weights, times the root of that penalty's strength
    links: Array
    whitener: Whitener
    shortening: float  # What whitening does to a typical row's squared length
    period: int  # Rows between sweeps of the sparse terms, or 0 if there are none


@stored_as("Iterate")
class Iterate(NamedTuple):
    """The kernel changes these arrays in place."""

    point: Array  # (terms + 2, 2): each value of (w, a, b) beside its lag, in one cache line
    anchor: Array  # (w, a, b) at the start of the stage
    scalars: Array  # α, α at the start of the stage, Σ η since the last sweep


@jit_in_place
def run_rows(
    block: Block,
    start: int,
    stop: int,
    t: int,
    iterate: Iterate,
    stage: Stage,
    fixed: Constants,
    scores: Array,
    room: Array,
) -> tuple[int, float]:
    """Step through block[start:stop], noting each row's score. The stage has seen t rows.

    Returns the next row, and −1 or, if the point must first be projected, its last step's age.
    `room` has the dense terms' weights, T·w, and six more vectors to work in.
    """
    plain_loops()
    dense, indices, values, starts, stops, positive, weights = block
    point, scalars, p, d = iterate.point, iterate.scalars, fixed.p, dense.shape[1]
    alpha, w, norms, moves, hessians = scalars[0], room[0], room[1], room[2], room[3]
    alpha_low = max(-2 * fixed.R * fixed.kappa, scalars[1] - stage.dual_ball)
    alpha_high = min(2 * fixed.R * fixed.kappa, scalars[1] + stage.dual_ball)
    # For each class: its sign, c, 1/c and the place of its mean score, a or b.
    as_positive = 1.0, 2 * (1 - p), 0.5 / (1 - p), np.uint64(len(point) - 2)
    as_negative = -1.0, 2 * p, 0.5 / p, np.uint64(len(point) - 1)
    final = np.uint64(max(len(indices) - 1, 0))

    while start < stop:
        z, low = dense[start // TILE], start % TILE
        n = min(stage.batch, TILE - low, stop - start)
        s, before, total = scores[start:], t, 0.0
        _combine(z, w, low, n, s, norms)
        # Unsigned indices spare numba's checks for negative ones.
        for i in range(np.uint64(n)):
            row, score, norm2 = np.uint64(start) + i, s[i], norms[i] * fixed.shortening
            first = last = np.uint64(0)
            if len(starts):
                first, last = np.uint64(starts[row]), np.uint64(stops[row])
            for k in range(first, last):
                prefetch(point, 2 * np.int64(indices[min(k + np.uint64(AHEAD), final)]))
                score += point[indices[k], 0] * values[k]
                norm2 += np.float64(values[k]) * values[k]

            sign, c, limit, mean_at = as_positive if positive[row] else as_negative
            # The cap keeps a long or heavy row from overshooting. In a and b a row has length 1.
            eta, hessian = stage.step * weights[row], c * max(norm2, 1.0)
            if eta * hessian > 1:
                eta = 1 / hessian
            scalar_eta, age = min(eta * stage.boost, limit), float(max(t - stage.settling, 0))
            mean_move = scalar_eta * c * (score - point[mean_at, 0])
            move = eta * c * (sign * (1 + alpha) - score + point[mean_at, 0])
            alpha -= scalar_eta * (sign * c * score + 2 * p * (1 - p) * alpha)
            alpha = min(max(alpha, alpha_low), alpha_high)
            point[mean_at, 0] += mean_move
            point[mean_at, 1] += age * mean_move
            for k in range(first, last):
                point[indices[k], 0] += move * values[k]
                point[indices[k], 1] += age * move * values[k]
            s[i], moves[i], hessians[i] = score, move, eta * c
            total += eta
            t += 1

        start, age, scalars[0] = start + n, float(max(before - stage.settling, 0)), alpha
        if d:
            eta = min(total, 1 / fixed.largest_ridge)
            _step_dense(z, low, n, eta, age, point, fixed.ridge, fixed.links, fixed.whitener, room)
        scalars[2] += total
        if not fixed.period or t // fixed.period > before // fixed.period:
            _apply_ridge(point, d, scalars[2], age, fixed.ridge, fixed.links)
            scalars[2] = 0.0
            if _is_outside(point, iterate.anchor, stage.ball, fixed.R, fixed.R * fixed.kappa):
                return start, age
    return start, -1.0


@jit_in_place
def _step_dense(
    z: Array,
    low: int,
    n: int,
    eta: float,
    age: float,
    point: Array,
    ridge: Array,
    links: Array,
    whitener: Whitener,
    room: Array,
) -> None:
    """One step of the dense terms on a batch's summed gradient g: v −= T·g, where w = T·v.

    z is a tile, (dense terms, TILE), whose rows `low` to `low + n` are the batch, and `eta` is the
    sum of their step sizes. `room` has w, and by row −η·∂loss/∂s and η·∂²loss/∂s².
    """
    plain_loops()
    d, w, direction, moves, hessians = len(z), room[0], room[1], room[2], room[3]
    change, along, spare = room[4], room[5], room[6]
    _dots(z, moves, low, n, direction)
    for j in range(d):
        direction[j] -= eta * ridge[j] * w[j]
    for k in range(len(links)):
        j, left, right = int(links[k, 0]), links[k, 1], links[k, 2]
        if j < d:
            tension = eta * (left * w[j] - right * w[j + 1])
            direction[j] -= tension * left
            direction[j + 1] += tension * right
    _whiten(whitener, direction, change, along, spare)
    _whiten(whitener, change, direction, along, spare)

    # Rows that are alike could overshoot together, so the step stops at the batch's own minimum.
    _combine(z, direction, low, n, along, spare)
    length = hessian = 0.0
    for j in range(d):
        length += change[j] * change[j]
    for i in range(n):
        hessian += hessians[i] * along[i] * along[i]
    share = length / hessian if hessian > length else 1.0
    for j in range(d):
        w[j] += share * direction[j]
        point[j, 0] += share * change[j]
        point[j, 1] += age * share * change[j]


@jit_in_place
def _dots(matrix: Array, x: Array, low: int, n: int, out: Array) -> None:
    """out = matrix[:, low:low + n]·x."""
    widest_vectors()
    for j in range(np.uint64(len(matrix))):
        total = 0.0
        for i in range(np.uint64(n)):
            total += matrix[j, np.uint64(low) + i] * x[i]
        out[j] = total


@jit_in_place
def _combine(matrix: Array, x: Array, low: int, n: int, out: Array, squares: Array) -> None:
    """out = x·matrix[:, low:low + n], and each of those columns' sum of squares."""
    widest_vectors()
    for i in range(np.uint64(n)):
        out[i] = squares[i] = 0.0
    for j in range(np.uint64(len(matrix))):
        factor = x[j]
        for i in range(np.uint64(n)):
            value = np.float64(matrix[j, np.uint64(low) + i])
            out[i] += factor * value
            squares[i] += value * value


@jit_in_place
def _whiten(whitener: Whitener, x: Array, out: Array, spare: Array, unused: Array) -> None:
    """out = T·x. `spare` and `unused` are room to work in."""
    plain_loops()
    basis, gains, rest = whitener
    k, d = basis.shape
    _dots(basis, x, 0, d, spare)
    for j in range(k):
        spare[j] *= gains[j]
    _combine(basis, spare, 0, d, out, unused)
    for j in range(d):
        out[j] += rest * x[j]


@jit_in_place
def _apply_ridge(point: Array, d: int, eta: float, age: float, ridge: Array, links: Array) -> None:
    """The penalty that the sparse terms owe, as an implicit step, which cannot overshoot."""
    plain_loops()
    for j in range(d, len(ridge)):
        change = point[j, 0] / (1 + eta * ridge[j]) - point[j, 0]
        point[j, 0] += change
        point[j, 1] += age * change
    for k in range(len(links)):
        j, left, right = int(links[k, 0]), links[k, 1], links[k, 2]
        if j >= d:
            tension = eta * (left * point[j, 0] - right * point[j + 1, 0])
            tension /= 1 + eta * (left * left + right * right)
            point[j, 0] -= tension * left
            point[j, 1] -= age * tension * left
            point[j + 1, 0] += tension * right
            point[j + 1, 1] += age * tension * right


@jit_in_place
def _is_outside(point: Array, anchor: Array, ball: float, R: float, box: float) -> bool:
    """Whether (w, a, b) has left Ω₁, or the ball about the stage's start."""
    plain_loops()
    a, b, l1, distance = abs(point[-2, 0]), abs(point[-1, 0]), 0.0, 0.0
    for j in range(np.uint64(len(point))):
        l1 += abs(point[j, 0])
        distance += (point[j, 0] - anchor[j]) ** 2
    return l1 - a - b > R or distance > ball * ball or max(a, b) > box


@jit_in_place
def _onto_omega(v: Array, R: float, box: float) -> None:
    """Project v = (w, a, b) onto Ω₁, in place."""
    d = len(v) - 2
    for j in range(d, d + 2):
        v[j] = min(max(v[j], -box), box)
    # Michelot's iteration: the threshold rises to the one that leaves an L1 norm of R.
    threshold, kept = 0.0, d + 1
    while True:
        total, count = 0.0, 0
        for j in range(d):
            if abs(v[j]) > threshold:
                total += abs(v[j])
                count += 1
        if count >= kept or total <= R:
            break
        threshold, kept = (total - R) / count, count
    for j in range(d):
        v[j] = np.sign(v[j]) * max(abs(v[j]) - threshold, 0.0)


@jit_in_place
def _blend(u: Array, anchor: Array, share: float, R: float, box: float, out: Array) -> float:
    """Project a point between u and the anchor onto Ω₁; return its distance from the anchor."""
    for j in range(len(u)):
        out[j] = u[j] + share * (anchor[j] - u[j])
    _onto_omega(out, R, box)
    square = 0.0
    for j in range(len(u)):
        square += (out[j] - anchor[j]) ** 2
    return np.sqrt(square)


@jit
def project(u: Array, anchor: Array, r: float, R: float, box: float) -> Array:
    """By the KKT conditions, the answer is Ω₁'s projection of a blend of u and the anchor."""
    out = np.empty(len(u))
    if _blend(u, anchor, 0.0, R, box, out) <= r:
        return out
    # The blend that reaches the ball is enough, and is the answer unless Ω₁ binds too.
    low, high = 0.0, 1 - r / _blend(u, anchor, 0.0, np.inf, np.inf, out)
    if _blend(u, anchor, high, R, box, out) >= r * (1 - 1e-12):
        return out
    for _ in range(45):
        middle = (low + high) / 2
        if _blend(u, anchor, middle, R, box, out) > r:
            low = middle
        else:
            high = middle
    _blend(u, anchor, high, R, box, out)
    return out
