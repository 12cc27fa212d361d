"""Exact metrics for each segment, from the same sorted scores as the overall ones.

Going down the scores, a segment needs only a few running sums. So memory grows with the segments,
and not with their rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from fsauc_dist.core.jit import AHEAD, Array, jit, prefetch
from fsauc_dist.core.roc import interval
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.sorting import Runs, SortedRun

# A name that is given a class has the negatives' sum, and then the positives'.
_SCORE, _ROWS, _POSITIVES, _PREDICTED, _AUC, _KS = range(6)
_ABOVE, _TIED, _TIED_SQUARES = 6, 8, 10  # by class: Σ share above and at the score, and Σ share²
_DELONG = 12  # Σ share²·(1, V, V²), where V is the share of the other class ranked correctly
_SUMS = 15


class Segments:
    """Numbers the segments as they are met, and then takes their records by descending score."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping, self._met = grouping, grouping.number([])[0]
        self._totals = np.zeros((0, 2))  # each class's weight

    def numbered(self, runs: Iterable[tuple[SortedRun, pa.Table]]) -> Iterator[SortedRun]:
        """Each run arrives numbered among its own segments, and leaves numbered among them all.

        Runs wait until they have enough rows to repay hashing all the segments.
        """
        waiting = []
        for pair in runs:
            waiting.append(pair)
            if sum(len(run) for run, _ in waiting) >= len(self._met):
                yield from self._renumbered(waiting)
                waiting = []
        yield from self._renumbered(waiting)

    def _renumbered(self, waiting: list[tuple[SortedRun, pa.Table]]) -> Iterator[SortedRun]:
        start = len(self._met)
        self._met, numbers = self._grouping.number([self._met, *(own for _, own in waiting)])
        self._totals = np.pad(self._totals, [(0, len(self._met) - start), (0, 0)])
        for run, distinct in waiting:
            scored = np.array(run.place)  # A copy, since Ray's arrays are read-only
            scored["segment"], weight = numbers[start:][scored["segment"]], scored["weight"]
            np.add.at(self._totals.reshape(-1), 2 * scored["segment"] + (weight > 0), abs(weight))
            start += len(distinct)
            yield replace(run, place=scored)

    def finish(self, runs: Runs, probabilities: bool) -> pd.DataFrame:
        """A segment of one class has no AUC or KS."""
        self._sums = np.zeros((len(self._met), _SUMS))
        for scored in runs.between(np.inf, -np.inf)[1]:
            segment, score, weight = (scored[n].copy() for n in ("segment", "score", "weight"))
            _descend(segment, score, weight, expit(score), self._totals, self._sums)
        _settle_all(self._sums)
        index, order = self._grouping.ordered(self._met)
        sums, weight = self._sums.T, self._totals.sum(axis=1)
        ranked = np.where(self._totals.all(axis=1), 1.0, np.nan)
        auc = ranked * sums[_AUC].clip(0, 1)
        variance = auc**2 * sums[_DELONG] - 2 * auc * sums[_DELONG + 1] + sums[_DELONG + 2]
        low, high = interval(auc, variance.clip(0))
        columns = {
            "rows": sums[_ROWS].astype(int),
            "positives": sums[_POSITIVES].astype(int),
            "auc": auc,
            "auc_low": low,
            "auc_high": high,
            "ks": ranked * sums[_KS].clip(0, 1),
            "predicted": sums[_PREDICTED] / (weight if probabilities else np.nan),
            "observed": self._totals[:, 1] / weight,
        }
        return pd.DataFrame({name: x[order] for name, x in columns.items()}, index, copy=False)


@jit
def _descend(
    segment: Array, score: Array, weight: Array, probability: Array, totals: Array, sums: Array
) -> None:
    for i in range(len(segment)):
        if i + AHEAD < len(segment):  # A million segments are far larger than the cache.
            coming = np.int64(segment[i + AHEAD])
            prefetch(totals, 2 * coming)
            for line in range(3):
                prefetch(sums, _SUMS * coming + 7 * line)
        own, side = sums[segment[i]], int(weight[i] > 0)
        if score[i] != own[_SCORE]:
            _settle(own)
            own[_SCORE] = score[i]
        share = abs(weight[i]) / totals[segment[i], side]
        own[_TIED + side] += share
        own[_TIED_SQUARES + side] += share * share
        own[_ROWS] += 1
        own[_POSITIVES] += side
        own[_PREDICTED] += abs(weight[i]) * probability[i]


@jit
def _settle(own: Array) -> None:
    """Ends a run of tied scores, in which each pair counts half."""
    for side in range(2):
        others_above = own[_ABOVE + 1 - side] + own[_TIED + 1 - side] / 2
        placement = 1 - others_above if side else others_above
        own[_AUC] += (1 - side) * own[_TIED + side] * placement
        own[_DELONG] += own[_TIED_SQUARES + side]
        own[_DELONG + 1] += own[_TIED_SQUARES + side] * placement
        own[_DELONG + 2] += own[_TIED_SQUARES + side] * placement * placement
    for side in range(2):
        own[_ABOVE + side] += own[_TIED + side]
        own[_TIED + side] = own[_TIED_SQUARES + side] = 0.0
    own[_KS] = max(own[_KS], abs(own[_ABOVE + 1] - own[_ABOVE]))


@jit
def _settle_all(sums: Array) -> None:
    for k in range(len(sums)):
        _settle(sums[k])
