"""Exact ranking metrics from one sweep down the sorted scores, in bounded memory.

A scored row is a record of its score and its weight, which is negated for the negative class.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from fsauc_dist.core.jit import Array

RECORD = np.dtype([("score", "f8"), ("weight", "f8")])
_RESOLUTION = 2**15


@dataclass(frozen=True)
class Roc:
    auc: float
    variance: float  # DeLong's, of the AUC
    partial_auc: float  # Standardised as McClish does: ½ for chance, 1 for a perfect ranking
    average_precision: float
    ks: float
    decile_recall: Array  # The share of positives in the top 10%, 20%, … of the weight
    # (points, 6), by descending score: the score; the false- and true-positive rates at and above
    # it; the same counting ties as half; and Σ weight·expit(score) as a share of the weight.
    # Exact points, so dense that the curve between them moves by under 1/_RESOLUTION.
    table: Array

    def placements(self, scores: Array, positive: Array) -> Array:
        """The share of the other class that each row ranks correctly against."""
        score, _, _, fpr, tpr, _ = self.table[::-1].T
        return np.where(positive, 1 - np.interp(scores, score, fpr), np.interp(scores, score, tpr))


def interval(value: Any, variance: Any, least: float = 0.0) -> tuple[Any, Any]:
    """At 95%, for one AUC or an array of them."""
    margin = ndtri(0.975) * np.sqrt(variance)
    return np.maximum(value - margin, least), np.minimum(value + margin, 1.0)


def records(
    scores: Array, positive: Array | bool, weight: Array, dtype: np.dtype = RECORD
) -> Array:
    """Any further fields of `dtype` are left to be filled."""
    out = np.empty(len(scores), dtype)
    out["score"], out["weight"] = scores, np.where(positive, weight, -weight)
    return out


def descending(scored: Array) -> Array:
    return scored.take(np.argsort(scored["score"])[::-1])


def class_weights(scored: Array) -> Array:
    weight = scored["weight"]
    return np.array([-weight[weight < 0].sum(), weight[weight > 0].sum()])


def roc_in_memory(scores: Array, positive: Array, weight: Array, max_fpr: float = 1.0) -> Roc:
    scored = descending(records(scores, positive, weight))
    return sweep([scored], class_weights(scored), max_fpr, np.zeros(3)).roc(max_fpr)


@dataclass(frozen=True)
class Sweep:
    """What one range of scores adds to the metrics. It merges with the range below it."""

    areas: Array  # under the ROC curve, under its part up to `max_fpr`, and under precision
    placements: Array  # Σ share²·(1, V, V²)
    ks: float
    recall: Array  # at each decile, as far as the range reaches
    tables: list[Array]

    def merge(self, other: "Sweep") -> "Sweep":
        sums = self.areas + other.areas, self.placements + other.placements
        recall = np.maximum(self.recall, other.recall)
        return Sweep(*sums, max(self.ks, other.ks), recall, self.tables + other.tables)

    def roc(self, max_fpr: float) -> Roc:
        (auc, partial, precision), chance = self.areas.tolist(), max_fpr**2 / 2
        auc, partial = min(auc, 1.0), (1 + (partial - chance) / (max_fpr - chance)) / 2
        variance = max(float(self.placements @ [auc**2, -2 * auc, 1]), 0.0)
        table = np.concatenate(self.tables)
        return Roc(auc, variance, partial, precision, float(self.ks), self.recall, table)


def sweep(chunks: Iterable[Array], totals: Array, max_fpr: float, above: Array) -> Sweep:
    """`chunks` hold a range's records by descending score, and `totals` are all `class_weights`.

    `above` has, for the records above the range, those two weights and Σ weight·expit(score).
    """
    p = totals[1] / totals.sum()
    deciles = np.arange(1, 11) / 10
    recall, table = np.zeros(10), []
    placement_sums = np.zeros(3)
    auc = partial = precision = ks = 0.0
    before = above / [*totals, totals.sum()]
    for score, negative, positive, negative2, positive2 in _tie_groups(chunks, totals):
        rows = (1 - p) * negative + p * positive
        fpr, tpr, expected = (
            start + np.concatenate([[0], np.cumsum(steps)])
            for start, steps in zip(before, (negative, positive, rows * expit(score)), strict=True)
        )
        before = np.array([fpr[-1], tpr[-1], expected[-1]])
        mid_fpr, mid_tpr = fpr[1:] - negative / 2, tpr[1:] - positive / 2
        depth = (1 - p) * fpr + p * tpr

        auc += negative @ mid_tpr
        for squares, placement in (negative2, mid_tpr), (positive2, 1 - mid_fpr):
            placement_sums += squares.sum(), squares @ placement, squares @ placement**2
        if fpr[0] < max_fpr:
            width = np.clip(max_fpr - fpr[:-1], 0, negative)
            partial += width @ (tpr[:-1] + positive * width / np.maximum(2 * negative, 1e-300))
        precision += positive @ (p * tpr[1:] / np.maximum(depth[1:], 1e-300))
        ks = max(ks, np.abs(tpr - fpr).max())
        reached = depth[0] < deciles
        recall[reached] = np.interp(deciles[reached], depth, tpr)

        # Keeping a crossing's neighbours stops a large tie from spreading when interpolated.
        crossing = np.flatnonzero(np.diff(np.floor((fpr + tpr) * _RESOLUTION)))
        near = np.concatenate([[0, len(score) - 1], crossing - 1, crossing, crossing + 1])
        kept = np.flatnonzero(np.bincount(near.clip(0, len(score) - 1)))
        columns = score, fpr[1:], tpr[1:], mid_fpr, mid_tpr, expected[1:]
        table.append(np.column_stack([column[kept] for column in columns]))

    return Sweep(np.array([auc, partial, precision]), placement_sums, ks, recall, table)


def _tie_groups(chunks: Iterable[Array], totals: Array) -> Iterator[Array]:
    """(5, distinct scores): the score, each class's share of its weight, and Σ share²."""
    held = np.empty((5, 0))  # A chunk's last score may go on in the next.
    for chunk in chunks:
        if not len(chunk):
            continue
        negative = np.maximum(-chunk["weight"], 0) / totals[0]
        positive = np.maximum(chunk["weight"], 0) / totals[1]
        fields = [chunk["score"], negative, positive, negative**2, positive**2]
        groups = np.concatenate([held, fields], axis=1)
        starts = np.flatnonzero(np.concatenate([[True], groups[0, 1:] != groups[0, :-1]]))
        if len(starts) < groups.shape[1]:
            groups = np.vstack([groups[0, starts], np.add.reduceat(groups[1:], starts, axis=1)])
        held = groups[:, -1:]
        if groups.shape[1] > 1:
            yield groups[:, :-1]
    if held.size:
        yield held
