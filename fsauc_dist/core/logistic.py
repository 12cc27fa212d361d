"""Logistic regression with a Gaussian prior on each term, for rows in memory.

The loss is summed over the rows, and a term with the ridge λ adds ½λ(w − centre)².
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from fsauc_dist.core.design import Design
from fsauc_dist.core.jit import Array, jit

RIDGES = 4.0 ** np.arange(8)  # at which a table's evidence is weighed


class Monotone(NamedTuple):
    """The terms of a curve that must not turn back, or one number's term that keeps its sign."""

    start: int
    stop: int
    sign: int


def made_monotone(w: Array, precision: Array, curves: Sequence[Monotone]) -> Array:
    """The nearest weights that keep to the constraints. Only their terms of `w` are changed."""
    for start, stop, sign in curves:
        if stop - start == 1:
            w[start] = max(w[start] * sign, 0) * sign
        else:
            own = slice(start, stop)
            w[own] = isotonic_regression(w[own], weights=precision[own], increasing=sign > 0).x
    return w


@dataclass(frozen=True)
class Fitted:
    w: Array
    intercept: float
    residual: Array  # weight·(y − p) by row
    variance: Array  # weight·p(1 − p) by row


@dataclass(frozen=True)
class Logistic:
    design: Design
    positive: Array
    weight: Array
    ridge: Array  # by term
    centre: Array | float = 0.0
    monotone: Sequence[Monotone] = ()

    def fit(self, w: Array, intercept: float, steps: int, free: Array | None = None) -> Fitted:
        """With a mask of `free` terms, the others and the intercept stay as they are."""
        everything = np.ones(len(w) + 1, bool)
        fitted = self._descend(
            w, intercept, steps, everything if free is None else np.r_[free, False]
        )
        if not self.monotone:
            return fitted
        # Each curve takes its nearest allowed shape, and the other terms make up for the change.
        precision = self.design.sums(fitted.variance, squared=True) + self.ridge
        for start, stop, _ in self.monotone:
            everything[start:stop] = False
        w = made_monotone(fitted.w, precision, self.monotone)
        return self._descend(w, fitted.intercept, steps // 2, everything)

    def _descend(self, w: Array, intercept: float, steps: int, free: Array) -> Fitted:
        """Conjugate gradients, scaled by the diagonal. Scores are linear along a line, so a search
        of it costs no product with the matrix. The last coordinate is the intercept."""
        design, n = self.design, len(self.design)
        point, ridge = np.r_[w, intercept], np.r_[self.ridge, 1e-9]
        centre = np.r_[np.broadcast_to(self.centre, len(w)), 0]
        scores, residual, variance = design.scores(w) + intercept, np.empty(n), np.empty(n)
        rows = self.positive, self.weight, residual, variance
        loss = _evaluate(scores, *rows)
        direction, scaled, before = np.zeros(len(point)), np.zeros(len(point)), np.inf
        for step in range(steps):
            if step in (0, 4):  # The curvature changes most in the first steps.
                metric = free / (np.r_[design.sums(variance, True), variance.sum()] + ridge)
                before = np.inf
            fall = np.r_[design.sums(residual), residual.sum()]
            before, slope, pull, stiffness = _turn(
                fall, point, centre, ridge, metric, scaled, direction, before
            )
            along = design.scores(direction[:-1]) + direction[-1]
            length = slope / max(variance @ along**2 + stiffness, 1e-300)
            if not length * slope > 1e-7 * loss:
                break
            for _ in range(30):
                trial = _evaluate(moved := scores + length * along, *rows)
                if trial + length * (pull + length * stiffness / 2) <= loss - length * slope / 8:
                    break
                length /= 3
            point += length * direction
            scores, loss = moved, trial
        return Fitted(point[:-1], float(point[-1]), residual, variance)


@jit
def _turn(
    fall: Array,
    point: Array,
    centre: Array,
    ridge: Array,
    metric: Array,
    scaled: Array,
    direction: Array,
    before: float,
) -> tuple[float, float, float, float]:
    """Polak and Ribière's next direction, in place. Return the gradient's squared length, the rate
    of descent, and the prior's first two derivatives along the direction."""
    length = overlap = uphill = 0.0
    for j in range(len(fall)):
        fall[j] -= ridge[j] * (point[j] - centre[j])
        overlap += fall[j] * scaled[j]
        scaled[j] = fall[j] * metric[j]
        length += fall[j] * scaled[j]
        uphill -= fall[j] * direction[j]
    memory = max((length - overlap) / max(before, 1e-300), 0.0)
    memory = memory if memory * uphill < length else 0.0
    pull = stiffness = 0.0
    for j in range(len(fall)):
        direction[j] = scaled[j] + memory * direction[j]
        pull += ridge[j] * (point[j] - centre[j]) * direction[j]
        stiffness += ridge[j] * direction[j] ** 2
    return length, length - memory * uphill, pull, stiffness


def _evaluate(
    scores: Array, positive: Array, weight: Array, residual: Array, variance: Array
) -> float:
    tail = np.exp(-np.abs(scores))  # NumPy's exp and log are vectorised, and numba's are not.
    return _derivatives(scores, tail, np.log1p(tail), positive, weight, residual, variance)


@jit
def _derivatives(
    scores: Array,
    tail: Array,
    logs: Array,
    positive: Array,
    weight: Array,
    residual: Array,
    variance: Array,
) -> float:
    loss = 0.0
    for i in range(len(scores)):
        p = (1.0 if scores[i] > 0 else tail[i]) / (1 + tail[i])
        loss += weight[i] * (max(scores[i], 0.0) + logs[i] - positive[i] * scores[i])
        residual[i], variance[i] = weight[i] * (positive[i] - p), weight[i] * p * (1 - p)
    return loss


def next_ridge(ridge: float, w: Array, curvature: Array) -> float:
    """MacKay's step towards the ridge of greatest evidence, held back a little by the last one."""
    determined = 0.8 * np.sum(curvature / (curvature + ridge))
    return float(np.clip((determined + 0.5) / (w @ w + 0.5 / ridge), 0.1, 1e5))


@jit
def evidence(gradient: Array, curvature: Array) -> Array:
    """½ Σ (G²/(H + λ) − ln(1 + H/λ)) at each of RIDGES: what a new table would add, in nats."""
    gain, product = np.zeros(len(RIDGES)), np.ones(len(RIDGES))
    for j in range(len(gradient)):
        if curvature[j] > 0:
            for k in range(len(RIDGES)):
                gain[k] += gradient[j] ** 2 / (curvature[j] + RIDGES[k])
                product[k] *= 1 + curvature[j] / RIDGES[k]
            if product[0] > 1e250:  # One logarithm serves many cells.
                gain -= np.log(product)
                product[:] = 1
    return (gain - np.log(product)) / 2
