"""Preconditioned L-BFGS, for a loss whose every evaluation is a reduction."""

from collections import deque
from collections.abc import Callable

import numpy as np

from fsauc_dist.core.jit import Array

_MEMORY = 8
_LONGEST = 2.0  # The most that any coordinate moves in a step


def descend(
    evaluate: Callable[[Array], tuple[float, Array]],
    point: Array,
    known: tuple[float, Array],
    preconditioner: Callable[[Array], Array],
    scale: float,
    evaluations: int,
    enough: float,
) -> tuple[Array, float]:
    """Return a lower point, and the scale that suited the preconditioner there.

    `evaluate` gives the loss and its gradient, which are `known` at the start. `preconditioner` is
    about the Hessian's inverse. It stops once two steps together gain less than `enough`.
    """
    (loss, gradient), gained, length = known, [np.inf, np.inf], 1.0
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    for _ in range(evaluations):
        if length == 1:
            direction = _direction(gradient, pairs, preconditioner, scale)
            direction *= min(_LONGEST / max(np.abs(direction).max(), 1e-30), 1)
        move = direction * length
        if not (slope := float(gradient @ move)) < 0:
            break
        trial, trial_gradient = evaluate(point + move)
        if not trial <= loss + slope / 100:
            length *= float(np.clip(-slope / (2 * (trial - loss - slope)), 0.1, 0.5))
            continue
        change = trial_gradient - gradient
        if (curvature_along := float(change @ move)) > 0:
            pairs.append((move, change, curvature_along))
            scale = curvature_along / float(change @ preconditioner(change))
        gained.append(loss - trial)
        point, loss, gradient, length = point + move, trial, trial_gradient, 1.0
        if sum(gained[-2:]) < enough:
            break
    return point, scale


def _direction(
    gradient: Array,
    pairs: deque[tuple[Array, Array, float]],
    preconditioner: Callable[[Array], Array],
    scale: float,
) -> Array:
    direction, parts = -gradient, []
    for move, change, curvature_along in reversed(pairs):
        parts.append(float(move @ direction) / curvature_along)
        direction -= parts[-1] * change
    direction = preconditioner(direction) * scale
    for (move, change, curvature_along), part in zip(pairs, reversed(parts), strict=True):
        direction += (part - float(change @ direction) / curvature_along) * move
    return direction
