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
_LOSS, _PRECISION, _ODDS, _AMOUNT = range(
    15, 19
)  # The odds are the negatives' weight over the rest.
_FLAGGED, _CAUGHT = 19, 21  # within the budget: by class the weight, and the amount
_SUMS = 22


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

    def finish(self, runs: Runs, probabilities: bool, share: float | None) -> pd.DataFrame:
        """A segment of one class has no AUC or KS. Each flags this `share` of its own weight."""
        self._sums = np.zeros((len(self._met), _SUMS))
        self._sums[:, _ODDS] = self._totals[:, 0] / self._totals[:, 1].clip(1e-200)
        amounts, budget = "amount" in (runs.dtype.names or ()), (share or 0.0) * (1 - 1e-9)
        for scored in runs.between(np.inf, -np.inf)[1]:
            segment, score, weight = (scored[n].copy() for n in ("segment", "score", "weight"))
            by_row = (
                expit(score),
                np.logaddexp(0, -np.sign(weight) * score),
                scored["amount"] if amounts else 0 * score,
            )
            _descend(segment, score, weight, np.array(by_row), budget, self._totals, self._sums)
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
            "log_loss": sums[_LOSS] / (weight if probabilities else np.nan),
            "average_precision": np.where(self._totals[:, 1] > 0, sums[_PRECISION], np.nan),
        }
        if share is not None:
            parts = {"precision": (sums[_FLAGGED + 1], sums[_FLAGGED] + sums[_FLAGGED + 1])}
            parts["recall"] = sums[_FLAGGED + 1], self._totals[:, 1]
            parts |= {"amount_recall": (sums[_CAUGHT], sums[_AMOUNT])} if amounts else {}
            columns |= {name: a / np.where(b, b, np.nan) for name, (a, b) in parts.items()}
        return pd.DataFrame({name: x[order] for name, x in columns.items()}, index, copy=False)


@jit
def _descend(
    segment: Array,
    score: Array,
    weight: Array,
    by_row: Array,
    budget: float,
    totals: Array,
    sums: Array,
) -> None:
    """`by_row` is (3, rows): the probability, the log loss and the amount."""
    for i in range(len(segment)):
        if i + AHEAD < len(segment):  # A million segments are far larger than the cache.
            coming = np.int64(segment[i + AHEAD])
            prefetch(totals, 2 * coming)
            for line in range(4):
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
        own[_PREDICTED] += abs(weight[i]) * by_row[0, i]
        own[_LOSS] += abs(weight[i]) * by_row[1, i]
        own[_AMOUNT] += by_row[2, i]
        negatives, positives = totals[segment[i], 0], totals[segment[i], 1]
        if own[_ABOVE] * negatives + own[_ABOVE + 1] * positives < budget * (negatives + positives):
            own[_FLAGGED + side] += abs(weight[i])
            own[_CAUGHT] += by_row[2, i]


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
    flagged = own[_ABOVE + 1] + own[_ODDS] * own[_ABOVE]
    own[_PRECISION] += own[_TIED + 1] * own[_ABOVE + 1] / max(flagged, 1e-300)
    own[_TIED : _TIED_SQUARES + 2] = 0.0
    own[_KS] = max(own[_KS], abs(own[_ABOVE + 1] - own[_ABOVE]))


@jit
def _settle_all(sums: Array) -> None:
    for k in range(len(sums)):
        _settle(sums[k])
