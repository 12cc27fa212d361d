"""Losses that are sums over rows. G is the descent of a row's loss with its score, H its bend."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import expit

from fsauc_dist.core.jit import Array

BINS, BIN_WIDTH = 1024, 0.04
BIN_SCORES = (np.arange(BINS) - BINS // 2) * BIN_WIDTH


class Loss(Protocol):
    def __call__(self, scores: Array, positive: Array, weight: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, G and H."""


def logistic(scores: Array, positive: Array, weight: Array) -> tuple[Array, Array, Array]:
    sign = positive * np.float32(2) - np.float32(1)
    against = -sign * scores
    odds = np.exp(np.minimum(against, 30))
    right = 1 / (1 + odds)
    wrong = weight * odds * right
    return weight * (np.log1p(odds) + np.maximum(against - 30, 0)), sign * wrong, wrong * right


def score_bins(scores: Array, positive: Array) -> Array:
    """Places in a flat (2, BINS) array."""
    bins = (scores / np.float32(BIN_WIDTH) + np.float32(BINS // 2 + 0.5)).clip(0, BINS - 1)
    return bins.astype(np.intp) + BINS * positive


def histograms(scores: Array, positive: Array, weight: Array) -> Array:
    return np.bincount(score_bins(scores, positive), weight, 2 * BINS).reshape(2, BINS)


@dataclass(frozen=True)
class Pairwise:
    """ln(1 + e⁻ᶻ) over all pairs, where z is the positive row's score less the negative's.

    No pairs are formed. With the other class's scores held as they are in a histogram, a row's
    part of the loss depends on its own score alone.
    """

    table: Array  # (2 · BINS, 4): by class and bin, the score there and the loss, G and H

    @classmethod
    def of(cls, counts: Array, max_fpr: float | None = None) -> "Pairwise":
        """`counts` are the classes' `histograms`. The loss bends as much as the logistic one."""
        negative, positive = counts / counts.sum(axis=1, keepdims=True)
        counted = np.ones(BINS)
        if max_fpr:  # Against the top negatives alone, the loss is often least at w = 0.
            above = np.cumsum(negative[::-1])[::-1] - negative / 2
            counted = FLOOR + (1 - FLOOR) * expit((1 - above / max_fpr) * 4) / max_fpr
        z = np.arange(1 - BINS, BINS) * BIN_WIDTH
        descent = np.array(
            [
                -np.convolve(expit(z), positive, "valid") * counted,
                np.convolve(expit(-z), negative * counted, "valid"),
            ]
        )
        descent /= counts.sum(axis=1, keepdims=True)
        bend = -np.gradient(descent, BIN_WIDTH, axis=1)
        p = expit(BIN_SCORES)
        scale = counts.sum(axis=0) @ (p * (1 - p)) / np.sum(counts * bend)
        loss = (descent / 2 - np.cumsum(descent, axis=1)) * BIN_WIDTH
        loss -= loss.min(axis=1, keepdims=True)
        parts = np.array([[BIN_SCORES] * 2, loss * scale, descent * scale, bend.clip(0) * scale])
        return cls(np.ascontiguousarray(parts.reshape(4, -1).T, np.float32))

    def __call__(self, scores: Array, positive: Array, weight: Array) -> tuple[Array, Array, Array]:
        middle, loss, descent, bend = self.table.take(score_bins(scores, positive), axis=0).T
        beyond = scores - middle
        loss = loss - beyond * (descent - beyond * bend / 2)
        return weight * loss, weight * (descent - beyond * bend), weight * bend


FLOOR = 0.25
