"""What is caught by flagging a share of the rows, from a sweep down the sorted scores."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError

USUAL_SHARES = 0.0001, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2
_ROUNDING = 1e-13  # 0.07 of 100 rows is 7, although their product is a little more.


def checked_shares(given: Any) -> Array:
    try:
        shares = np.array(list(given) if isinstance(given, Iterable) else [given], float)
    except (TypeError, ValueError):
        shares = np.array([np.nan])
    if shares.ndim != 1 or not np.all((shares >= 0) & (shares <= 1)):
        raise FsaucError(f"Shares must be from 0 to 1, such as 0.005 for 0.5%, not {given!r}.")
    return shares


class Cutoffs:
    """A threshold is the highest score that flags at least the share, counting all rows at it."""

    def __init__(self, shares: Array, totals: Array, amount: float | None) -> None:
        """`totals` has each class's weight, and `amount` is that of all the positives."""
        self._shares, self._totals, self._amount = shares, totals, amount
        self._targets = np.where(shares < 1, shares * totals.sum() * (1 - _ROUNDING), np.inf)
        self._thresholds = np.where(shares > 0, -np.inf, np.inf)  # −∞ until it is reached
        self._sums = np.zeros((5, len(shares)))
        self._passed, self._last = 0.0, np.inf  # the weight so far, and its lowest score

    @property
    def done(self) -> bool:
        return bool(np.all(self._last < self._thresholds))

    def add(self, scored: Array) -> None:
        score, weight = scored["score"], scored["weight"]
        amount = np.zeros(len(scored)) if self._amount is None else scored["amount"]
        steps = np.ones(len(scored)), weight > 0, (-weight).clip(0), weight.clip(0), amount
        running = np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)])
        depth = self._passed + running[2, 1:] + running[3, 1:]
        reached = np.isneginf(self._thresholds) & (self._targets <= depth[-1])
        self._thresholds[reached] = score[np.searchsorted(depth, self._targets[reached])]
        self._sums += running[:, np.searchsorted(-score, -self._thresholds, "right")]
        self._passed, self._last = depth[-1], score[-1]

    def finish(self, probabilities: bool) -> pd.DataFrame:
        rows, positives, false, true, amount = self._sums
        thresholds = np.where(np.isneginf(self._thresholds), self._last, self._thresholds)
        total = self._totals.sum()
        precision = true / np.where(rows > 0, false + true, np.nan)
        columns = {
            "threshold": thresholds,
            "probability": expit(thresholds) if probabilities else np.nan,
            "rows": rows.astype(int),
            "positives": positives.astype(int),
            "flagged": np.minimum((false + true) / total, 1),
            "precision": precision,
            "recall": np.minimum(true / self._totals[1], 1),
            "fpr": np.minimum(false / self._totals[0], 1),
            "lift": precision * total / self._totals[1],
        }
        if self._amount is not None:
            columns |= {"amount_caught": amount, "amount_recall": amount / (self._amount or np.nan)}
        return pd.DataFrame(columns, pd.Index(self._shares, name="share"))
