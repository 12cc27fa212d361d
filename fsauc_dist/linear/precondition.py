"""The coordinates z = T·scale·(x − centre) in which FSAUC takes its steps.

T is symmetric, and whitens the dense terms. No row is multiplied by it: only each batch's gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.statistics import Sample

WHITEN_LIMIT = 256  # More dense terms have no whole covariance,
_DIRECTIONS = 96  # and are whitened along this many of their widest directions.


class Whitener(NamedTuple):
    """T = rest·I + basisᵀ·diag(gains)·basis."""

    basis: Array  # (directions, dense terms), orthonormal, float32
    gains: Array
    rest: float

    def times(self, x: Array, power: int = 1) -> Array:
        """T, or with a power of −1 its inverse, on the first terms of x."""
        d, x = self.basis.shape[1], x.copy()
        gains = (self.gains + self.rest) ** power - self.rest**power
        x[:d] = self.rest**power * x[:d] + (gains * (self.basis @ x[:d])) @ self.basis
        return x


@dataclass(frozen=True)
class Coordinates:
    centre: Array  # (dense terms,)
    scale: Array  # (all coordinates,)
    whitener: Whitener
    slots: Array  # See `Problem.slots`.
    variance: float  # of z's dense terms within a class: in all,
    widest: float  # and about the most along any direction

    @classmethod
    def build(
        cls, problem: Problem, samples: list[Sample], ridge: float, method: str
    ) -> "Coordinates":
        """`method` is whiten, scale, none or standardise, which leaves sparse terms in units."""
        d, unit = problem.dense_terms, problem.unit
        centre, scale = problem.centre, 1 / unit
        if method == "none":
            centre, scale = np.zeros(d), np.ones(len(unit))
        elif method != "standardise":
            # Halfway to equal variances: rare terms learn faster, but are not fitted to one row.
            second = problem.sparse_squares / 2 * scale[d:] ** 2
            scale[d:] *= (second + max(ridge, problem.default_ridge / 10)) ** -0.25
        spread = problem.variances[:, :d].mean(axis=0) * scale[:d] ** 2
        if method != "whiten" or not d:
            identity = Whitener(np.zeros((0, d), np.float32), np.zeros(0), 1.0)
            return cls(centre, scale, identity, problem.slots, spread.sum(), spread.sum())

        height = np.maximum(spread + ridge, 1e-8) ** -0.5
        scale[:d] *= height
        if problem.positive.dense.scatter.ndim == 2:
            hessian = problem.covariance / 2 + ridge * problem.penalty_of(d).toarray()
            values, vectors = np.linalg.eigh(hessian * height * height[:, None])
            basis, rest, widest = vectors.T, 1.0, 1.0
        else:
            rows = [_deviations(sample, scale[:d]) for sample in samples]
            basis, values, rest, widest = _widest_directions(rows, ridge * height**2)
        gains = np.maximum(values, 1e-8) ** -0.5 - rest**-0.5
        whitener = Whitener(np.ascontiguousarray(basis, np.float32), gains, rest**-0.5)
        # The ridge's part of each direction is not the rows'.
        ridged = ridge * height**2 @ ((values.clip(1e-8) ** -1 - 1 / rest) @ basis**2 + 1 / rest)
        variance = max(d - np.count_nonzero(values < 1e-8) - ridged, 1e-12)
        return cls(centre, scale, whitener, problem.slots, variance, widest)

    @cached_property
    def sparse_table(self) -> Array:
        """Each sparse term's coordinate beside its scale: one cache miss finds both."""
        d, live = len(self.centre), self.slots >= 0
        table = np.zeros(len(live), [("slot", "u4"), ("scale", "f4")])
        table["slot"][live], table["scale"][live] = self.slots[live] + d, self.scale[d:]
        return table

    def coefficients(self, v: Array) -> Array:
        """The same linear function, in the user's units."""
        return self.whitener.times(v) * self.scale

    def class_means(self, problem: Problem) -> Array:
        """(2, terms), in the new coordinates."""
        means, d = problem.means * self.scale, len(self.centre)
        for moved, mean in zip(means, problem.means, strict=True):
            moved[:d] = self.whitener.times((mean[:d] - self.centre) * self.scale[:d])
        return means

    def norm_bound(self, problem: Problem) -> float:
        """κ ≥ max ‖z‖₂, from each term's extremes."""
        d, classes = len(self.centre), problem.classes
        ends = [np.abs(end - self.centre) for m in classes for end in (m.dense.low, m.dense.high)]
        stretch = self.whitener.rest + self.whitener.gains.max(initial=0)
        reach = np.max(ends, axis=0) * self.scale[:d] * stretch
        sparse = np.sort((self.scale * problem.unit)[d:])[::-1]
        longest = max(m.sparse.longest_row for m in classes)
        return float(np.sqrt(np.sum(reach**2) + np.sum(sparse[:longest] ** 2))) or 1.0


def _deviations(sample: Sample, scale: Array) -> Array:
    dense = sample.thinned(2000).rows.dense
    return ((dense - dense.mean(axis=1, dtype=float)[:, None]) * scale[:, None]).astype(np.float32)


def _widest_directions(classes: list[Array], ridge: Array) -> tuple[Array, Array, float, float]:
    """Directions, the Hessian along each and along the rest, and the most left after whitening.

    Each term's own Hessian is 1. Directions look wider in the rows that chose them, so every
    fourth row is kept to measure them.
    """
    measuring = [np.arange(z.shape[1]) % 4 == 3 for z in classes]

    def pooled(masks: list[Array]) -> Array:
        pairs = zip(classes, masks, strict=True)
        return np.hstack([z[:, mask] / (2 * max(int(mask.sum()), 1)) ** 0.5 for z, mask in pairs])

    z, held = pooled([~mask for mask in measuring]), pooled(measuring)
    basis = np.random.default_rng(0).standard_normal((len(z), _DIRECTIONS), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(z @ (z.T @ basis)).Q
    scores = basis.T @ z
    basis = (basis @ np.linalg.eigh(scores @ scores.T).eigenvectors).T
    values = np.sum((basis @ held) ** 2, axis=1) + basis**2 @ ridge
    left = np.sum(held**2) + ridge.sum() - values.sum()
    rest = float(max(left / (len(z) - len(values)), 1e-4))
    values = np.maximum(values, rest)
    return basis, values, rest, 2 * float(np.median(values[:10])) / rest
