"""Platt scaling: a logistic fit of the label on the score."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fsauc_dist.core.jit import Array

_LEAST_SLOPE = 1e-6  # Per spread of the scores. A slope of zero or less would undo the ranking.


def calibrate(
    scores: Array, positive: Array, weight: Array, *, more_rows: float = 0
) -> tuple[float, float]:
    """The positive slope and the intercept that turn scores into log-odds.

    `positive` may be probabilities, which then speak for `more_rows` as well.
    """
    weight = weight / weight.mean()
    middle = float(np.median(scores))
    spread = float(np.abs(scores - middle).mean()) or 1.0
    x = (scores - middle) / spread
    rate = float(weight @ positive) / len(weight)
    if rate > 0.999:  # A rate near 1 has lost its digits, and one near 0 has not.
        slope, intercept = calibrate(-scores, 1.0 - positive, weight, more_rows=more_rows)
        return slope, -intercept
    # Shrinking the labels towards their mean by one row's worth keeps the slope finite when
    # the classes are separable, and leaves the mean probability at the class rate.
    target = rate + (positive - rate) * (1 - 1 / (len(weight) + more_rows + 1))

    point = np.array([1.0, np.log(rate / (1 - rate))])
    loss, gradient, hessian = _derivatives(point, x, target, weight)
    for _ in range(50):
        step = np.linalg.solve(hessian + 1e-9 * np.eye(2), gradient)
        if point[0] - step[0] < _LEAST_SLOPE:
            step[0] = point[0] - _LEAST_SLOPE
            step[1] = (gradient[1] - hessian[0, 1] * step[0]) / (hessian[1, 1] + 1e-9)
        if abs(gradient @ step) < 1e-9 * loss:
            break
        while (trial := _derivatives(point - step, x, target, weight))[0] > loss:
            step /= 2
        point, (loss, gradient, hessian) = point - step, trial
    slope = float(point[0]) / spread
    return slope, float(point[1]) - slope * middle


def _derivatives(
    point: Array, x: Array, target: Array, weight: Array
) -> tuple[float, Array, Array]:
    z = point[0] * x + point[1]
    tail = np.exp(-np.abs(z))
    share = 1 / (1 + tail)
    loss = weight @ (np.maximum(z, 0) + np.log1p(tail) - target * z)
    error = weight * (np.where(z > 0, share, tail * share) - target)
    second = weight * tail * share**2
    mixed = second @ x
    hessian = np.array([[second @ x**2, mixed], [mixed, second.sum()]])
    return loss, np.array([error @ x, error.sum()]), hessian


def shift_to(scores: Array, weight: Array, rate: float) -> float:
    """The shift at which the mean probability is this rate."""
    low, high = logit(rate) - scores.max() - 1, logit(rate) - scores.min() + 1
    return brentq(lambda shift: weight @ (expit(scores + shift) - rate), low, high)
