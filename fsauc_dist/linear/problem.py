"""The pairwise square loss, in closed form from the two classes' moments.

    L(w) = E (1 − wᵀ(x₊ − x₋))² = wᵀSw + (1 − wᵀq)²        q = μ₊ − μ₋,  S = Σ₊ + Σ₋

Vectors here cover the dense terms and then the *live* sparse terms, those that occur in the
training rows. The others keep a coefficient of zero, and cost neither memory nor time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.linalg import eigh

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.linear.moments import Moments
from fsauc_dist.training.archive import stored_as

# How much more a difference between neighbouring knots is penalised than a knot's own height.
SMOOTHNESS = 8.0
FOLDS = 5


@stored_as("Problem")
@dataclass(frozen=True)
class Problem:
    negative: Moments
    positive: Moments
    numbers: int  # The first terms are measurements. The rest are counts, hats and indicators.
    sparse_terms: int
    chained: Array  # Terms that are spline knots with a next knot
    every_term: bool = False  # Whether all count as live, since these are only some of the rows

    @property
    def classes(self) -> tuple[Moments, Moments]:
        return self.negative, self.positive

    @property
    def p(self) -> float:
        """The positives' share of the rows. Weights count only within a class."""
        return self.positive.rows / self.rows

    def standing_for(self, counts: Array) -> "Problem":
        """The same means and variances, as an estimate for so many negative and positive rows."""
        negative, positive = map(Moments.scaled, self.classes, counts.tolist())
        return replace(self, negative=negative, positive=positive, every_term=True)

    @property
    def rows(self) -> int:
        return self.negative.rows + self.positive.rows

    @property
    def dense_terms(self) -> int:
        return len(self.positive.dense.mean)

    @property
    def default_ridge(self) -> float:
        return self.ridge_for(self.rare_rows)

    @property
    def rare_rows(self) -> float:
        return min(self.negative.effective_rows, self.positive.effective_rows)

    @property
    def weights(self) -> Array:
        return np.array([self.negative.weight, self.positive.weight])

    @property
    def mean(self) -> Array:
        """Each term's, over both classes."""
        return self.weights @ self.means / self.weights.sum()

    def ridge_for(self, rare_rows: float) -> float:
        """The default λ: 10 / rare rows, or 3 / rare rows with sparse terms, which are not scaled
        up.
        """
        return (3 if len(self.live) else 10) / rare_rows

    @property
    def nonzeros_per_row(self) -> float:
        return (self.negative.sparse.nonzeros + self.positive.sparse.nonzeros) / self.rows

    @property
    def has_closed_form(self) -> bool:
        return self.positive.dense.scatter.ndim == 2 and not len(self.live)

    @cached_property
    def live(self) -> Array:
        met = np.full(self.sparse_terms, self.every_term)
        met[self.negative.sparse.terms] = met[self.positive.sparse.terms] = True
        return np.flatnonzero(met).astype(np.int32)

    @cached_property
    def terms(self) -> Array:
        """Each coordinate's number among all of the encoding's terms."""
        return np.concatenate(
            [np.arange(self.dense_terms, dtype=np.int32), self.dense_terms + self.live]
        )

    @cached_property
    def slots(self) -> Array:
        """Each sparse term's place among the live ones, or −1."""
        slots = np.full(self.sparse_terms, -1, np.int32)
        slots[self.live] = np.arange(len(self.live))
        return slots

    @cached_property
    def means(self) -> Array:
        """(2, terms), negatives first, like the variances."""
        return self._by_term([m.dense.mean for m in self.classes], 0, self.weights)

    @cached_property
    def variances(self) -> Array:
        scatters, d = [m.dense.scatter / m.weight for m in self.classes], self.dense_terms
        dense = [np.diag(scatter) if scatter.ndim == 2 else scatter for scatter in scatters]
        variances = self._by_term(dense, 1, self.weights)
        variances[:, d:] -= self.means[:, d:] ** 2
        return variances.clip(0, out=variances)

    @cached_property
    def sparse_squares(self) -> Array:
        """E₊x² + E₋x², for each live term."""
        return self._by_term([0, 0], 1, self.weights)[:, self.dense_terms :].sum(axis=0)

    def _by_term(self, dense: list[Any], column: int, divisors: Array) -> Array:
        """(2, terms): these dense values, and then a column of `TermSums.sums` over a divisor."""
        found, d = np.zeros((2, len(self.terms))), self.dense_terms
        for k, sparse in enumerate(moments.sparse for moments in self.classes):
            found[k, :d] = dense[k]
            found[k, d:].put(self.slots.take(sparse.terms), sparse.sums[:, column] / divisors[k])
        return found

    @property
    def q(self) -> Array:
        """μ₊ − μ₋, (terms,), in the user's units."""
        return self.means[1] - self.means[0]

    @cached_property
    def centre(self) -> Array:
        """Midway between the class means, for the dense terms."""
        return self.means[:, : self.dense_terms].mean(axis=0)

    @cached_property
    def unit(self) -> Array:
        """What each term is divided by in standardised units, where the ridge applies."""
        dense = [np.maximum(m.dense.high, -m.dense.low) for m in self.classes]
        largest = self._by_term(dense, 2, np.ones(2))
        unit, k = np.maximum(*largest), self.numbers
        # Small values such as tf-idf keep their relative sizes, or rare terms would be inflated.
        unit[k:] = np.maximum(unit[k:], min(unit[k:].max(initial=0), 1))
        spread = np.sqrt(self.variances[:, :k].mean(axis=0))
        binary = (self.negative.dense.binary & self.positive.dense.binary)[:k]
        unit[:k] = np.where(binary, 1, np.where(spread > 0, spread, np.abs(self.q[:k])))
        return np.where(unit > 0, unit, 1.0)

    @cached_property
    def links(self) -> Array:
        """Coordinates j such that j and j + 1 are neighbouring knots."""
        terms = self.terms
        if not len(self.chained):
            return self.chained
        return np.flatnonzero(np.isin(terms[:-1], self.chained) & (np.diff(terms) == 1))

    @cached_property
    def penalty(self) -> sp.csr_array:
        """P, such that the ridge is λ·uᵀPu for standardised coefficients u = w·unit."""
        return self.penalty_of(len(self.unit))

    def penalty_of(self, terms: int) -> sp.csr_array:
        """That of the first so many terms."""
        identity, links = sp.eye_array(terms, format="csr"), self.links[self.links < terms - 1]
        differences = identity[links + 1] - identity[links]
        return sp.csr_array(identity + SMOOTHNESS * differences.T @ differences)

    @cached_property
    def covariance(self) -> Array:
        """S for the dense terms, in standardised units. Needs full moments."""
        unit = self.unit[: self.dense_terms]
        total = sum(m.dense.scatter / m.weight for m in self.classes)
        return total / unit / unit[:, None]

    def compact(self, rows: Rows) -> Rows:
        return compact(rows, self.slots, len(self.live))

    def objective(self, w: Array, ridge: float) -> float:
        """L(w) plus the ridge."""
        u = w * self.unit
        spread = u @ self.covariance @ u + ridge * u @ (self.penalty @ u)
        return float(spread + (1 - w @ self.q) ** 2)

    def minimiser(self, ridge: float) -> Array:
        """(S + qqᵀ + λP)⁻¹q, of least norm where collinear terms leave a choice."""
        q = self.q / self.unit
        hessian = self.covariance + np.outer(q, q) + ridge * self.penalty.toarray()
        if ridge > 1e-10 * np.trace(hessian):
            return np.linalg.solve(hessian, q) / self.unit
        return np.linalg.lstsq(hessian, q, rcond=1e-13)[0] / self.unit


def compact(rows: Rows, slots: Array, live: int) -> Rows:
    """Rows renumbered to the live terms. Non-zeros of other terms become zeros."""
    matrix = rows.sparse
    if not live:
        return Rows(rows.dense, no_terms(len(rows)))
    indices = slots.take(matrix.indices)
    csr = np.where(indices < 0, 0, matrix.data), np.maximum(indices, 0), matrix.indptr
    return Rows(rows.dense, sp.csr_array(csr, shape=(len(rows), live)))


def choose_ridge(problem: Problem, folds: Sequence[tuple[Moments, Moments]]) -> float:
    """The ridge whose solutions best separate the classes of the fold left out.

    Separation is wᵀq / √(wᵀSw), which fixes the AUC of Gaussian scores. Unlike the square loss
    it ignores the length of w, which a ridge shrinks without changing the ranking.
    """
    ridges = problem.default_ridge * np.logspace(-3, 4, 29)
    unit, penalty = problem.unit, problem.penalty.toarray()

    def standardised(negative: Moments, positive: Moments) -> tuple[np.ndarray, np.ndarray]:
        part = replace(problem, negative=negative, positive=positive)
        ratio = part.unit / unit
        return part.covariance * np.outer(ratio, ratio), part.q / unit

    separation = np.zeros(len(ridges))
    for k, held in enumerate(folds):
        rest = zip(*(fold for j, fold in enumerate(folds) if j != k), strict=True)
        covariance, q = standardised(*(reduce(Moments.merge, one_class) for one_class in rest))
        # qqᵀ in the Hessian changes only the length of the minimiser, so it is left out.
        values, vectors = eigh(covariance, penalty)
        path = vectors @ ((vectors.T @ q)[:, None] / (np.maximum(values, 0)[:, None] + ridges))
        covariance, q = standardised(*held)
        variance = np.sum(path * (covariance @ path), axis=0)
        separation += q @ path / np.sqrt(np.maximum(variance, 1e-300))
    return float(ridges[np.argmax(separation)])
