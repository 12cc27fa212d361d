"""The nearest point of Ω₁ ∩ Ball₂(anchor, r), for v = (w, a, b).

Ω₁ = {‖w‖₁ ≤ R, |a| ≤ box, |b| ≤ box}, and the anchor lies within it.
"""

import numpy as np

from fsauc_dist.core.jit import Array, jit, jit_in_place


@jit_in_place
def _onto_omega(v: Array, R: float, box: float) -> None:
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
