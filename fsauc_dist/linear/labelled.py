"""Rows with their classes and weights, over the live terms: what refinement evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc, roc_in_memory
from fsauc_dist.core.rows import Rows
from fsauc_dist.linear.pairwise import BINS, add_scores, row_slopes
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.sample import Sample


@dataclass(frozen=True)
class CentredScore:
    """A linear function, shifted so that the two classes' mean scores straddle zero."""

    w: Array
    centre: Array
    offset: float

    @classmethod
    def of(cls, w: Array, problem: Problem) -> "CentredScore":
        d = problem.dense_terms
        return cls(w, problem.centre, float((problem.means[:, d:] @ w[d:]).mean()))

    def __call__(self, rows: Rows) -> Array:
        return rows.scores(self.w, self.centre) - self.offset

    @property
    def intercept(self) -> float:
        return -self.offset - float(self.centre @ self.w[: len(self.centre)])


@dataclass(frozen=True)
class Labelled:
    rows: Rows
    positive: Array
    weight: Array

    @classmethod
    def standing_for_all(cls, samples: Sequence[Sample], problem: Problem) -> list["Labelled"]:
        """Each class's sample, weighted to stand for all of its rows."""
        return [
            cls(
                problem.compact(s.rows),
                np.full(len(s), bool(k)),
                s.weight * (total / s.weight.sum()),
            )
            for k, (s, total) in enumerate(zip(samples, problem.weights, strict=True))
        ]

    def histograms(self, scores: Array) -> Array:
        histograms = np.zeros((2, BINS))
        add_scores(histograms, scores, self.positive, self.weight)
        return histograms

    def gradient(self, scores: Array, slopes: Array, centre: Array) -> Array:
        row_slopes(slopes, scores, self.positive, self.weight, factors := np.zeros(len(scores)))
        return self.rows.weighted_sum(factors, centre)

    def take(self, index: Array) -> "Labelled":
        return Labelled(self.rows.take(index), self.positive[index], self.weight[index])

    @staticmethod
    def scored(parts: Sequence["Labelled"], score: CentredScore) -> tuple[Array, Array, Array]:
        """The scores, classes and weights of all the parts."""
        return (
            np.concatenate([score(part.rows) for part in parts]),
            np.concatenate([part.positive for part in parts]),
            np.concatenate([part.weight for part in parts]),
        )

    @staticmethod
    def roc(parts: Sequence["Labelled"], w: Array, problem: Problem, max_fpr: float | None) -> Roc:
        return roc_in_memory(*Labelled.scored(parts, CentredScore.of(w, problem)), max_fpr or 1.0)
