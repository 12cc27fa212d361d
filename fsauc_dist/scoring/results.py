"""What an evaluation returns."""

import math
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc, interval
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.summary import Facts, as_html, as_text
from fsauc_dist.scoring.grouping import segment_name
from fsauc_dist.scoring.ranking import USUAL_SHARES, Ranked, Ranking, checked_shares

_CURVE_STEPS, _MOST_BANDS = 500, 1000
_DEPTHS = np.array([0.01, *np.arange(1, 20) / 20])
_TOP_DEPTHS = np.array([0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005])
_LEAST_ROWS = 200  # above one of those, or the rate observed there is mostly noise
_SEGMENTS_SHOWN, _PERIODS_SHOWN = 10, 36
_SHARES_SHOWN = 0.001, 0.01, 0.05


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


def _plain(value: Any) -> Any:
    """JSON has no NaN, dates or decimals."""
    if isinstance(value, pd.DataFrame):
        return {name: _plain(column.tolist()) for name, column in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str):
        return value
    return None if pd.isna(value) else str(value)


class _Result:
    segments: pd.DataFrame | None

    def facts(self, shares: Any = None) -> Facts:
        raise NotImplementedError

    def to_dict(self, shares: Any = None) -> dict[str, Any]:
        """Plain values, for JSON, with the cut-offs at these shares or at the usual ones."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}  # type: ignore[arg-type]
        found = {
            name: value.to_dict(shares) if isinstance(value, _Result) else _plain(value)
            for name, value in values.items()
        }
        if self.segments is not None:
            found["segments"] = {"segment": _plain(self.segments.index.tolist())} | found[
                "segments"
            ]
        return found

    def summary(self, shares: Any = None) -> str:
        return as_text(self.facts(shares))

    def __repr__(self) -> str:
        return self.summary()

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
    calibration: pd.DataFrame  # predicted, observed, share: by twentieths, and finer at the top
    log_loss: float = math.nan  # Like all that needs a probability, NaN for a column's scores
    brier: float = math.nan
    segments: pd.DataFrame | None = None  # by the values of `by`
    group_auc: float | None = None  # The mean by rows, of the segments that have both classes
    against: "Comparison | None" = None  # This model first, and the column's scores second
    every: str | None = None  # the length of any periods among the segments
    _ranking: Ranking = field(kw_only=True, repr=False)

    @classmethod
    def of(cls, ranked: Ranked, max_fpr: float, every: str | None) -> "Evaluation":
        roc, weights, segments = ranked.ranking.roc, ranked.ranking.weights, ranked.segments
        rows, positives = map(int, ranked.ranking.runs.total[:2])
        rate = float(weights[1] / weights.sum())
        if_known = 1 if ranked.ranking.probabilities else math.nan
        log_loss, brier = (if_known * ranked.tally.losses / weights.sum()).tolist()
        curves = Curves.of(roc, rate, if_known)
        return cls(
            auc=roc.auc,
            auc_interval=_interval(roc.auc, roc.variance, 0.0),
            partial_auc=roc.partial_auc,
            max_fpr=max_fpr,
            average_precision=roc.average_precision,
            ks=roc.ks,
            rows=rows,
            positives=positives,
            positive_rate=rate,
            mean_probability=float(curves.predicted[-1]),
            lift=lift_by_decile(roc),
            roc_curve=curves.thinned("threshold", "fpr", "tpr"),
            pr_curve=curves.thinned("threshold", "recall", "precision"),
            calibration=curves.calibration(rows),
            log_loss=log_loss,
            brier=brier,
            segments=segments,
            group_auc=None if segments is None else _group_auc(segments),
            every=every,
            _ranking=ranked.ranking,
        )

    @property
    def gini(self) -> float:
        return 2 * self.auc - 1

    @property
    def entropy(self) -> float:
        """The log loss of giving every row the class rate."""
        return float(entr([self.positive_rate, 1 - self.positive_rate]).sum())

    @property
    def normalized_entropy(self) -> float:
        return self.log_loss / self.entropy

    def cutoffs(self, shares: Any = None, *, thresholds: Any = None) -> pd.DataFrame:
        """What is caught by flagging each share of the rows, from the highest score down.

        The `threshold` is the highest score that flags at least that share. Rows that tie with it
        are all flagged. The sorted scores are kept for this, so the data is not read again.
        In place of shares, `thresholds` are log-odds or, for a card, points.
        """
        if thresholds is not None:
            given = np.ravel(pd.to_numeric(np.ravel(thresholds), "coerce"))
            scale = self._ranking.scale
            if shares is not None or np.isnan(given).any():
                raise FsaucError("Give either shares, or thresholds that are numbers.")
            return self._ranking.cutoffs((given - scale.shift) / scale.slope).set_index(given)
        shares = checked_shares(USUAL_SHARES if shares is None else shares)
        table = self._ranking.cutoffs(np.array([*map(self._ranking.threshold, shares)]))
        return table.set_index(pd.Index(shares, name="share"))

    def bands(self, width: float | None = None) -> pd.DataFrame:
        """See `Scorecard.bands`."""
        scale, runs = self._ranking.scale, self._ranking.runs
        width = scale.settings.get("pdo", 1.0) if width is None else width
        ends = np.sort(scale.from_log_odds(self._ranking.roc.table[[0, -1], 0]))
        if not isinstance(width, Real) or not np.ptp(ends) / _MOST_BANDS < float(width) < math.inf:
            raise FsaucError(f"width must give 1 to {_MOST_BANDS:,} bands, and is {width!r}.")
        edges = np.arange(ends[0] // width, ends[1] // width + 2) * width
        scores = np.nextafter((edges[1:-1] - scale.shift) / scale.slope, np.inf)
        below = np.array([0 * runs.total, *(runs.sums(x).sum(axis=0) for x in scores), runs.total])
        (rows, positives, good, bad, expected, _) = np.diff(below, axis=0).T
        above = (runs.total - below[:-1]).T
        weight, approved = np.where(rows, good + bad, np.nan), above[2] + above[3]
        columns = {
            "low": edges[:-1],
            "high": edges[1:],
            "rows": rows.astype(int),
            "positives": positives.astype(int),
            "predicted": expected / weight,
            "observed": bad / weight,
            "approved": approved / approved[0],
            "bad_rate": above[3] / approved,
        }
        return pd.DataFrame(columns)

    def to_dict(self, shares: Any = None) -> dict[str, Any]:
        cutoffs = _plain(self.cutoffs(shares).reset_index())
        return super().to_dict(shares) | {
            "gini": self.gini,
            "normalized_entropy": _plain(self.normalized_entropy),
            "cutoffs": cutoffs,
        }

    @property
    def auc_text(self) -> str:
        return "{:.4f} (95% interval {:.4f} to {:.4f})".format(self.auc, *self.auc_interval)

    def facts(self, shares: Any = None) -> Facts:
        return [
            ("AUC", self.auc_text),
            ("Partial AUC", f"{self.partial_auc:.4f} to a false-positive rate of {self.max_fpr:g}"),
            ("Average precision", f"{self.average_precision:.4f}"),
            ("Gini", f"{self.gini:.4f}"),
            ("KS", f"{self.ks:.4f}"),
            ("Lift by decile", " ".join(f"{lift:z.2f}" for lift in self.lift["lift"])),
            *self.cutoff_facts(_SHARES_SHOWN if shares is None else shares),
            *self._probability_facts(),
            *self._against_facts(),
            *self._segment_facts(),
            ("Rows", f"{self.rows:,}, of which {self.positives:,} are positive"),
        ]

    def cutoff_facts(self, shares: Any) -> Facts:
        facts = []
        for cut in self.cutoffs(shares).itertuples():
            caught = f"precision {cut.precision:.1%}, recall {cut.recall:.1%}, lift {cut.lift:.3g}"
            if hasattr(cut, "amount_caught"):
                caught += f", amount {cut.amount_caught:,.0f} ({cut.amount_recall:.1%})"
            flagged = f"{cut.rows:,} rows from a score of {cut.threshold:.6g}"
            if hasattr(cut, "points"):
                flagged = f"{cut.rows:,} rows up to {cut.points:.6g} points"
            facts.append((f"Top {100 * cut.Index:g}%", f"{flagged}: {caught}"))
        return facts

    def _probability_facts(self) -> Facts:
        if math.isnan(self.log_loss):
            return [("Positive rate", f"{self.positive_rate:.2%}")]
        return [
            ("Positive rate", f"{self.positive_rate:.2%} (predicted {self.mean_probability:.2%})"),
            ("Log loss", f"{self.log_loss:.4f} (normalized entropy {self.normalized_entropy:.4f})"),
            ("Brier score", f"{self.brier:.4f}"),
        ]

    def _against_facts(self) -> Facts:
        if self.against is None:
            return []
        other, difference = self.against.second.auc_text, self.against.difference_text
        return [("Other scores' AUC", other), ("Model less other", difference)]

    def _segment_facts(self) -> Facts:
        if self.segments is None:
            return []
        have = f"{self.segments['auc'].count():,} of {len(self.segments):,} segments"
        facts = [("Group AUC", f"{self.group_auc:.4f}, over the {have} that have both classes")]
        for name, own in shown_segments(self.segments, self.every, _SEGMENTS_SHOWN):
            auc = f"{own.auc:.4f} ({own.auc_low:.3f} to {own.auc_high:.3f})"
            predicted = f" (predicted {own.predicted:.2%})" * (own.predicted >= 0)
            rows = f"{own.rows:,} rows, {own.observed:.2%} positive{predicted}"
            rows += f", recall {own.recall:.1%}" if getattr(own, "recall", -1) >= 0 else ""
            facts.append((f"  {name[:40]}", f"{auc if own.auc >= 0 else 'one class'} on {rows}"))
        return facts


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(_Result):
    """Two models on the same rows."""

    difference: float  # the first's AUC less the second's
    difference_interval: tuple[float, float]  # DeLong's paired one, at 95%
    normalized_entropy_difference: float
    normalized_entropy_interval: tuple[float, float]  # of that difference, paired, at 95%
    first: Evaluation
    second: Evaluation
    segments: pd.DataFrame | None = None  # rows, positives, each model's AUC, and the difference

    @classmethod
    def of(
        cls, first: Evaluation, second: Evaluation, variance: float, loss_variance: float
    ) -> "Comparison":
        difference, segments = first.auc - second.auc, None
        if first.segments is not None and second.segments is not None:
            one, other = first.segments["auc"].to_numpy(), second.segments["auc"].to_numpy()
            segments = first.segments[["rows", "positives"]]
            segments = segments.assign(first=one, second=other, difference=one - other)
        change = first.normalized_entropy - second.normalized_entropy
        margin = 1.959964 * math.sqrt(loss_variance) / first.entropy
        ends = _interval(difference, variance, -1.0), (change - margin, change + margin)
        return cls(difference, ends[0], change, ends[1], first, second, segments)

    @property
    def difference_text(self) -> str:
        return _with_interval(self.difference, *self.difference_interval)

    def facts(self, shares: Any = None) -> Facts:
        entropy = _with_interval(
            self.normalized_entropy_difference, *self.normalized_entropy_interval
        )
        sides = {"first": self.first, "second": self.second}
        return [
            ("First model's AUC", self.first.auc_text),
            ("Second model's AUC", self.second.auc_text),
            ("First less second", self.difference_text),
            *[("Normalized entropy", f"first less second {entropy}")] * ("nan" not in entropy),
            *(
                (f"{name}, {side}", caught)
                for side, result in sides.items()
                for name, caught in result.cutoff_facts([] if shares is None else shares)
            ),
            *self._group_facts(),
            self.first.facts([])[-1],
        ]

    def _group_facts(self) -> Facts:
        if self.segments is None:
            return []
        one, other = self.first.group_auc, self.second.group_auc
        facts = [("Group AUC", f"first {one:.4f}, second {other:.4f}")]
        for name, own in shown_segments(self.segments, self.first.every, _SEGMENTS_SHOWN):
            aucs = f"first {own.first:.4f}, second {own.second:.4f}"
            shown = aucs if own.first >= 0 else "one class"
            facts.append((f"  {name[:40]}", f"{shown} on {own.rows:,} rows"))
        return facts


_with_interval = "{:+.4f} (95% interval {:+.4f} to {:+.4f})".format


def shown_segments(segments: pd.DataFrame, every: str | None, most: int) -> list[tuple[str, Any]]:
    """The names and rows of the largest segments, or of the last few dozen periods."""
    chosen = segments.tail(max(most, _PERIODS_SHOWN)) if every else segments.nlargest(most, "rows")
    return [(segment_name(own.Index, every), own) for own in chosen.itertuples()]


def _group_auc(segments: pd.DataFrame) -> float:
    auc, rows = segments[["auc", "rows"]].dropna().to_numpy().T
    return float(np.average(auc, weights=rows)) if len(auc) else math.nan


def _interval(value: float, variance: float, least: float) -> tuple[float, float]:
    low, high = interval(value, variance, least)
    return float(low), float(high)
