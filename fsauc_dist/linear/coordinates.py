"""The change of coordinates z = Tᵀ(x − centre) in which FSAUC takes its steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from fsauc_dist.core.jit import Array
from fsauc_dist.linear.problem import Problem

WHITEN_LIMIT = 256


@dataclass(frozen=True)
class Coordinates:
    centre: Array  # (dense terms,)
    scale: Array  # (all coordinates,)
    whitener: Array | None  # (dense terms, dense terms), applied after the scale
    slots: Array | None  # See `Problem.slots`. With none, sparse terms stay as they are.

    @classmethod
    def build(cls, problem: Problem, ridge: float, method: str) -> "Coordinates":
        """`method` is whiten, scale, none or standardise, which leaves sparse terms in units."""
        d = problem.dense_terms
        if method == "none":
            return cls(np.zeros(d), np.ones(len(problem.unit)), None, problem.slots)
        scale = 1 / problem.unit
        if method != "standardise":
            # Halfway to equal variances: rare terms learn faster, but are not fitted to one row.
            second = (problem.variances + problem.means**2).mean(axis=0)[d:] * scale[d:] ** 2
            floor = max(ridge, problem.default_ridge / 10)
            scale[d:] *= (second + floor) ** -0.25
        whitener = None
        if method == "whiten" and d:
            values, vectors = eigh(problem.covariance / 2, problem.penalty[:d, :d].toarray())
            whitener = vectors / np.sqrt(np.maximum(values + ridge, 1e-8))
        return cls(problem.centre, scale, whitener, problem.slots)

    @cached_property
    def sparse_table(self) -> Array:
        """Each sparse term's slot, as bits, beside its scale: one cache miss finds both."""
        assert self.slots is not None
        table, live = np.zeros((len(self.slots), 2), np.float32), self.slots >= 0
        table.view(np.uint32)[live, 0] = self.slots[live]
        table[live, 1] = self.scale[len(self.centre) :]
        return table

    def forward(self, x: Array) -> Array:
        """Tᵀx: a difference of rows, in the new coordinates."""
        z = x * self.scale
        if self.whitener is not None:
            z[: len(self.centre)] = z[: len(self.centre)] @ self.whitener
        return z

    def of_sums(self, sums: Array) -> Array:
        """Rows of Σ weight·x over the dense terms and then Σ weight, in the new coordinates."""
        d, weight = len(self.centre), sums[:, -1:]
        z = (sums[:, :d] - weight * self.centre) * self.scale[:d]
        return np.hstack([z if self.whitener is None else z @ self.whitener, weight])

    def coefficients(self, v: Array) -> Array:
        """Tv: the same linear function, in the user's units."""
        w = v.copy()
        if self.whitener is not None:
            w[: len(self.centre)] = self.whitener @ w[: len(self.centre)]
        return w * self.scale

    def ridge_diagonal(self, problem: Problem) -> Array:
        """The penalty is Σ diagonalⱼ vⱼ², apart from the links between sparse knots."""
        diagonal = (self.scale * problem.unit) ** 2
        if self.whitener is not None:
            d = len(self.centre)  # The whitener diagonalises the penalty as well as S.
            diagonal[:d] = np.sum(self.whitener * (problem.penalty[:d, :d] @ self.whitener), axis=0)
        return diagonal

    def mean_squared_norm(self, problem: Problem) -> float:
        """E‖z‖²."""
        d, total = len(self.centre), 0.0
        for k, moments in enumerate((problem.negative, problem.positive)):
            offset = problem.means[k].copy()
            offset[:d] -= self.centre
            spread = problem.variances[k] * self.scale**2
            if self.whitener is not None:
                transform = self.scale[:d, None] * self.whitener
                spread[:d] = np.sum(transform * (moments.dense.scatter @ transform), axis=0)
                spread[:d] /= moments.weight
            share = problem.p if k else 1 - problem.p
            total += share * float(spread.sum() + np.sum(self.forward(offset) ** 2))
        return total

    def norm_bound(self, problem: Problem) -> float:
        """κ ≥ max ‖z‖₂, from each term's extremes."""
        d = len(self.centre)
        classes = problem.negative, problem.positive
        reach = (
            np.max(
                [[m.dense.high - self.centre, self.centre - m.dense.low] for m in classes],
                axis=(0, 1),
            )
            * self.scale[:d]
        )
        if self.whitener is not None:
            reach = reach @ np.abs(self.whitener)
        sparse = np.sort((self.scale * problem.unit)[d:])[::-1]
        longest = max(m.sparse.longest_row for m in classes)
        return float(np.sqrt(np.sum(reach**2) + np.sum(sparse[:longest] ** 2))) or 1.0
