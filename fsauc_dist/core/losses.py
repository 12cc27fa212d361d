"""The logistic loss. G is a row's negative gradient in its score, and H is its Hessian."""

import numpy as np

from fsauc_dist.core.jit import Array

BINS, BIN_WIDTH = 1024, 0.04
BIN_SCORES = (np.arange(BINS) - BINS // 2) * BIN_WIDTH


def logistic(scores: Array, positive: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Each row's loss, G and H."""
    sign = positive * np.float32(2) - np.float32(1)
    against = -sign * scores
    odds = np.exp(np.minimum(against, 30))
    total = 1 + odds
    right = 1 / total
    wrong = weight * odds * right
    # This is log1p(odds), which NumPy vectorises on few processors.
    losses = np.log(total) + (odds - (total - 1)) * right
    return weight * (losses + np.maximum(against - 30, 0)), sign * wrong, wrong * right


def histograms(scores: Array, positive: Array, weight: Array) -> Array:
    """(2, BINS): each class's weight near each of the `BIN_SCORES`."""
    bins = (scores / np.float32(BIN_WIDTH) + np.float32(BINS // 2 + 0.5)).clip(0, BINS - 1)
    return np.bincount(bins.astype(np.intp) + BINS * positive, weight, 2 * BINS).reshape(2, BINS)
