"""Pairwise losses, mean φ(s₊ − s₋), from histograms of the scores. No pairs are formed."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import expit

from fsauc_dist.core.jit import Array, jit_in_place, within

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
