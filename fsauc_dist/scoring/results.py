"""What an evaluation returns."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist.model.summary import Facts, as_html, as_text
from fsauc_dist.scoring.ranking import Ranking

_Z95 = 1.959963984540054
_CURVE_STEPS = 500


class _Result:
    def facts(self) -> Facts:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""

        def plain(value: Any) -> Any:
            if isinstance(value, pd.DataFrame):
                return value.to_dict("list")
            return value.to_dict() if isinstance(value, _Result) else value

        return {f.name: plain(getattr(self, f.name)) for f in fields(self)}  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return as_text(self.facts())

    def _repr_html_(self) -> str:
        return as_html(self.facts(), type(self).__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(_Result):
    """Every number is exact. The curves are thinned to a few hundred exact points."""

    auc: float
    auc_interval: tuple[float, float]  # DeLong's, at 95%
    partial_auc: float  # up to `max_fpr`, standardised so that chance is ½, as in scikit-learn
    max_fpr: float
    average_precision: float
    ks: float
    rows: int
    positives: int
    positive_rate: float  # weighted
    mean_probability: float
    lift: pd.DataFrame  # decile, lift, cumulative_lift, recall
    roc_curve: pd.DataFrame  # threshold, fpr, tpr
    pr_curve: pd.DataFrame  # threshold, recall, precision
    calibration: pd.DataFrame  # predicted, observed, share: by about a twentieth of the rows

    @classmethod
    def of(cls, ranking: Ranking, max_fpr: float) -> "Evaluation":
        roc, p = ranking.roc, float(ranking.totals[1] / ranking.totals.sum())
        score, fpr, tpr, _, _, expected = roc.table.T
        fpr, tpr = fpr / fpr[-1], tpr / tpr[-1]
        depth = (1 - p) * fpr + p * tpr

        def first_reaching(values: np.ndarray, steps: int) -> np.ndarray:
            at = np.searchsorted(values, np.arange(1, steps) / steps)
            return np.unique([*at.clip(max=len(values) - 1), len(values) - 1])

        kept = np.union1d([0], first_reaching((fpr + tpr) / 2, _CURVE_STEPS))
        edges = first_reaching(depth, 20)
        share, predicted, observed = (
            np.diff(x[edges], prepend=0) for x in (depth, expected, p * tpr)
        )
        deciles, recall = np.arange(1, 11), roc.decile_recall
        return cls(
            auc=roc.auc,
            auc_interval=_interval(roc.auc, roc.variance, 0.0),
            partial_auc=roc.partial_auc,
            max_fpr=max_fpr,
            average_precision=roc.average_precision,
            ks=roc.ks,
            rows=ranking.rows,
            positives=ranking.positives,
            positive_rate=p,
            mean_probability=float(expected[-1]),
            lift=pd.DataFrame(
                {
                    "decile": deciles,
                    "lift": 10 * np.diff(recall, prepend=0),
                    "cumulative_lift": 10 * recall / deciles,
                    "recall": recall,
                }
            ),
            roc_curve=pd.DataFrame({"threshold": score[kept], "fpr": fpr[kept], "tpr": tpr[kept]}),
            pr_curve=pd.DataFrame(
                {
                    "threshold": score[kept],
                    "recall": tpr[kept],
                    "precision": (p * tpr / depth)[kept],
                }
            ),
            calibration=pd.DataFrame(
                {"predicted": predicted / share, "observed": observed / share, "share": share}
            ),
        )

    def facts(self) -> Facts:
        low, high = self.auc_interval
        return [
            ("AUC", f"{self.auc:.4f} (95% interval {low:.4f} to {high:.4f})"),
            ("Partial AUC", f"{self.partial_auc:.4f} to a false-positive rate of {self.max_fpr:g}"),
            ("Average precision", f"{self.average_precision:.4f}"),
            ("KS", f"{self.ks:.4f}"),
            ("Lift by decile", " ".join(f"{lift:.2f}" for lift in self.lift["lift"])),
            ("Positive rate", f"{self.positive_rate:.2%} (predicted {self.mean_probability:.2%})"),
            ("Rows", f"{self.rows:,}, of which {self.positives:,} are positive"),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(_Result):
    """Two models on the same rows."""

    difference: float  # the first's AUC less the second's
    difference_interval: tuple[float, float]  # DeLong's paired one, at 95%
    first: Evaluation
    second: Evaluation

    @classmethod
    def of(cls, first: Evaluation, second: Evaluation, variance: float) -> "Comparison":
        difference = first.auc - second.auc
        return cls(difference, _interval(difference, variance, -1.0), first, second)

    def facts(self) -> Facts:
        low, high = self.difference_interval
        return [
            ("First model's AUC", self.first.facts()[0][1]),
            ("Second model's AUC", self.second.facts()[0][1]),
            (
                "First less second",
                f"{self.difference:+.4f} (95% interval {low:+.4f} to {high:+.4f})",
            ),
            self.first.facts()[-1],
        ]


def _interval(value: float, variance: float, least: float) -> tuple[float, float]:
    margin = _Z95 * math.sqrt(variance)
    return max(value - margin, least), min(value + margin, 1.0)
