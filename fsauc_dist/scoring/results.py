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
_SEGMENTS_SHOWN = 10


def _plain(value: Any) -> Any:
    """JSON has no NaN, dates or decimals."""
    if isinstance(value, _Result):
        return value.to_dict()
    if isinstance(value, pd.DataFrame):
        columns = {"segment": value.index} if value.index.name is not None else {}
        return {k: [*map(_plain, v.tolist())] for k, v in (columns | dict(value.items())).items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str | tuple):
        return value
    return None if pd.isna(value) else str(value)


class _Result:
    def facts(self) -> Facts:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {f.name: _plain(getattr(self, f.name)) for f in fields(self)}  # type: ignore[arg-type]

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
    log_loss: float = math.nan  # Like all that needs a probability, NaN for a column's scores
    brier: float = math.nan
    segments: pd.DataFrame | None = None  # rows, positives, auc: by the values of `by`
    group_auc: float | None = None  # The mean by rows, of the segments that have both classes
    against: "Comparison | None" = None  # This model first, and the column's scores second

    @classmethod
    def of(cls, ranking: Ranking, max_fpr: float) -> "Evaluation":
        roc, p = ranking.roc, float(ranking.totals[1] / ranking.totals.sum())
        score, fpr, tpr, _, _, expected = roc.table.T
        fpr, tpr = fpr / fpr[-1], tpr / tpr[-1]
        depth = (1 - p) * fpr + p * tpr
        log_loss, brier = (math.nan, math.nan) if ranking.losses is None else ranking.losses
        expected = expected * (math.nan if ranking.losses is None else 1)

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
            log_loss=float(log_loss),
            brier=float(brier),
            segments=ranking.segments,
            group_auc=None if ranking.segments is None else _group_auc(ranking.segments),
        )

    def facts(self) -> Facts:
        low, high = self.auc_interval
        return [
            ("AUC", f"{self.auc:.4f} (95% interval {low:.4f} to {high:.4f})"),
            ("Partial AUC", f"{self.partial_auc:.4f} to a false-positive rate of {self.max_fpr:g}"),
            ("Average precision", f"{self.average_precision:.4f}"),
            ("KS", f"{self.ks:.4f}"),
            ("Lift by decile", " ".join(f"{lift:z.2f}" for lift in self.lift["lift"])),
            *self._probability_facts(),
            *self._against_facts(),
            *self._segment_facts(),
            ("Rows", f"{self.rows:,}, of which {self.positives:,} are positive"),
        ]

    def _probability_facts(self) -> Facts:
        if math.isnan(self.log_loss):
            return [("Positive rate", f"{self.positive_rate:.2%}")]
        return [
            ("Positive rate", f"{self.positive_rate:.2%} (predicted {self.mean_probability:.2%})"),
            ("Log loss", f"{self.log_loss:.4f}"),
            ("Brier score", f"{self.brier:.4f}"),
        ]

    def _against_facts(self) -> Facts:
        if self.against is None:
            return []
        _, (_, other), (_, difference), *_ = self.against.facts()
        return [("Other scores' AUC", other), ("Model less other", difference)]

    def _segment_facts(self) -> Facts:
        if self.segments is None:
            return []
        have = f"{self.segments['auc'].count():,} of {len(self.segments):,} segments"
        facts = [("Group AUC", f"{self.group_auc:.4f}, over the {have} that have both classes")]
        for value, rows, _, auc in self.segments.nlargest(_SEGMENTS_SHOWN, "rows").itertuples():
            shown = "one class" if math.isnan(auc) else f"{auc:.4f}"
            name = "(missing)" if pd.isna(value) else str(value)[:40]
            facts.append((f"  {name}", f"{shown} on {rows:,} rows"))
        return facts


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
            *self._group_facts(),
            self.first.facts()[-1],
        ]

    def _group_facts(self) -> Facts:
        one, other = self.first.group_auc, self.second.group_auc
        return [] if one is None else [("Group AUC", f"first {one:.4f}, second {other:.4f}")]


def _group_auc(segments: pd.DataFrame) -> float:
    auc, rows = segments[["auc", "rows"]].dropna().to_numpy().T
    return float(np.average(auc, weights=rows)) if len(auc) else math.nan


def _interval(value: float, variance: float, least: float) -> tuple[float, float]:
    margin = _Z95 * math.sqrt(variance)
    return max(value - margin, least), min(value + margin, 1.0)
