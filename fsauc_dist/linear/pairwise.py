"""Pairwise losses, mean φ(s₊ − s₋), from histograms of the scores. No pairs are formed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import expit

from fsauc_dist.core.jit import Array, jit_in_place, within
from fsauc_dist.core.roc import Roc, roc_in_memory
from fsauc_dist.core.rows import Rows
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.statistics import Sample

# One grid for all partitions, so that histograms merge by addition. Bins keep their width however
# heavy the tails; scores beyond ±819 of the middle count as if they were at the edge.
BIN_WIDTH = 0.05
BINS = 2**15


def logistic(z: Array) -> tuple[Array, Array]:
    """φ(z) = ln(1 + e⁻ᶻ) and its derivative."""
    return np.logaddexp(0, -z), -expit(-z)


def sigmoid(z: Array) -> tuple[Array, Array]:
    """φ(z) = 1/(1 + eᶻ), a smoothed 1 − AUC, and its derivative."""
    value = expit(-z)
    return value, value * (value - 1)


LOSSES = {"logistic": logistic, "sigmoid": sigmoid}


@dataclass(frozen=True)
class PairLoss:
    value: float
    slopes: Array  # (2, BINS): ∂loss/∂s per unit of a row's weight, by class and bin


def pair_loss(histograms: Array, loss: str, max_fpr: float | None = None) -> PairLoss:
    """The loss over all pairs or, with `max_fpr`, those with one of the top negatives.

    The logistic loss always takes all pairs: against the top negatives alone, it is often least
    at w = 0.
    """
    occupied = np.flatnonzero(histograms.any(axis=0))
    window = slice(occupied[0], occupied[-1] + 1)
    totals = histograms.sum(axis=1)
    negative, positive = histograms[:, window] / totals[:, None]
    counted = np.ones(len(negative))
    if max_fpr is not None and loss == "sigmoid":
        above = np.cumsum(negative[::-1])[::-1] - negative
        counted = np.clip((max_fpr - above) / np.maximum(negative, 1e-300), 0, 1) / max_fpr
    negative = negative * counted

    n = len(negative)
    phi, slope = LOSSES[loss](np.arange(1 - n, n) * BIN_WIDTH)
    slopes = np.zeros((2, BINS))
    slopes[0, window] = -_convolve(slope[::-1], positive) * counted / totals[0]
    slopes[1, window] = _convolve(slope, negative) / totals[1]
    return PairLoss(float(positive @ _convolve(phi, negative)), slopes)


def _convolve(kernel: Array, mass: Array) -> Array:
    """Σⱼ kernel[i − j]·mass[j] for each i, where the kernel runs from 1 − n to n − 1."""
    n, size = len(mass), next_fast_len(len(kernel), real=True)
    return irfft(rfft(kernel, size) * rfft(mass, size), size)[n - 1 : 2 * n - 1]


@jit_in_place
def _locate(score: float) -> tuple[int, float]:
    position = within(score / BIN_WIDTH + BINS // 2, BINS - 1.0)
    left = min(int(position), BINS - 2)
    return left, position - left


@jit_in_place
def add_scores(histograms: Array, scores: Array, positive: Array, weight: Array) -> None:
    """Share each row's weight between the two nearest bins of its class."""
    for i in range(len(scores)):
        left, share = _locate(scores[i])
        histograms[np.int64(positive[i]), left] += weight[i] * (1 - share)
        histograms[np.int64(positive[i]), left + 1] += weight[i] * share


@jit_in_place
def row_slopes(slopes: Array, scores: Array, positive: Array, weight: Array, out: Array) -> None:
    """∂loss/∂s for each row within the bins."""
    for i in range(len(scores)):
        if abs(scores[i]) < BIN_WIDTH * (BINS // 2 - 1):
            left, share = _locate(scores[i])
            k = np.int64(positive[i])
            out[i] = weight[i] * (slopes[k, left] * (1 - share) + slopes[k, left + 1] * share)


class Scored(NamedTuple):
    """Arrays by row."""

    scores: Array
    positive: Array
    weight: Array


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
        """(2, BINS): each class's weight by score."""
        histograms = np.zeros((2, BINS))
        add_scores(histograms, scores, self.positive, self.weight)
        return histograms

    def gradient(self, scores: Array, slopes: Array, centre: Array) -> Array:
        """∂loss/∂w = Σᵢ weightᵢ·slope(classᵢ, scoreᵢ)·(xᵢ − centre), (live terms,)."""
        row_slopes(slopes, scores, self.positive, self.weight, factors := np.zeros(len(scores)))
        return self.rows.weighted_sum(factors, centre)

    def take(self, index: Array) -> "Labelled":
        return Labelled(self.rows.take(index), self.positive[index], self.weight[index])

    @staticmethod
    def scored(parts: Sequence["Labelled"], score: CentredScore) -> Scored:
        return Scored(
            np.concatenate([score(part.rows) for part in parts]),
            np.concatenate([part.positive for part in parts]),
            np.concatenate([part.weight for part in parts]),
        )

    @staticmethod
    def roc(parts: Sequence["Labelled"], w: Array, problem: Problem, max_fpr: float | None) -> Roc:
        return roc_in_memory(*Labelled.scored(parts, CentredScore.of(w, problem)), max_fpr or 1.0)
