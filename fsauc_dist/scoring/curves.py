"""An evaluation's curves, as small tables of exact points."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc

_CURVE_STEPS = 500
_DEPTHS = np.array([0.01, *np.arange(1, 20) / 20])
_TOP_DEPTHS = np.array([0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005])
_LEAST_ROWS = 200  # above one of those, or the rate observed there is mostly noise


@dataclass(frozen=True)
class Curves:
    """By descending score. The last three are shares of all the weight, at and above the score."""

    threshold: Array
    fpr: Array
    tpr: Array
    depth: Array
    observed: Array
    predicted: Array

    @classmethod
    def of(cls, roc: Roc, rate: float, if_known: float) -> "Curves":
        """`if_known` is 1, or NaN for scores that are not log-odds."""
        score, fpr, tpr, _, _, predicted = roc.table.T
        fpr, tpr = fpr / fpr[-1], tpr / tpr[-1]
        return cls(score, fpr, tpr, (1 - rate) * fpr + rate * tpr, rate * tpr, if_known * predicted)

    @property
    def recall(self) -> Array:
        return self.tpr

    @property
    def precision(self) -> Array:
        return self.observed / self.depth

    def thinned(self, *names: str) -> pd.DataFrame:
        steps = np.arange(_CURVE_STEPS) / _CURVE_STEPS
        kept = _first_reaching((self.fpr + self.tpr) / 2, steps)
        return pd.DataFrame({name: getattr(self, name)[kept] for name in names})

    def calibration(self, rows: int) -> pd.DataFrame:
        depths = np.r_[_TOP_DEPTHS[rows * _TOP_DEPTHS >= _LEAST_ROWS], _DEPTHS]
        edges = _first_reaching(self.depth, depths * (1 - 1e-9))
        share, predicted, observed = (
            np.diff(x[edges], prepend=0) for x in (self.depth, self.predicted, self.observed)
        )
        return pd.DataFrame(
            {"predicted": predicted / share, "observed": observed / share, "share": share}
        )


def lift_by_decile(roc: Roc) -> pd.DataFrame:
    deciles, recall = np.arange(1, 11), roc.decile_recall
    lifts = {"lift": 10 * np.diff(recall, prepend=0), "cumulative_lift": 10 * recall / deciles}
    return pd.DataFrame({"decile": deciles, **lifts, "recall": recall})


def _first_reaching(values: Array, targets: Array) -> Array:
    """And the last."""
    last = len(values) - 1
    return np.unique([*np.searchsorted(values, targets).clip(max=last), last])
