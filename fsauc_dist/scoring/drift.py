"""How far new rows have moved from a model's training data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from fsauc_dist.core.jit import Array
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.distributions import Bins, Gauges, count
from fsauc_dist.model.labelled import scoring_engine
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.model.purify import unlike
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.storage import Location, StorageOptions
from fsauc_dist.terms.axis import Marks

PSI_LIMIT = 0.2
SCORE = "score"
_ODDITIES = "missing", "unseen"
_CHANCE = 1e-4  # that sampling alone adds more to a PSI than is allowed for


def drift(
    model: Model | Location,
    data: Any,
    *,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> pd.DataFrame:
    """Compare each column, and the score, with the training data. No label is needed.

    `psi` is the population stability index. `missing` and `unseen` are shares of the rows, beside
    those that the training data led the model to expect. `reason` says why a row is `flagged`.
    """
    model = as_model(model, storage_options)
    if not (stored := model.distributions):
        raise FsaucError(
            "This model has no training distributions to compare with, as it was first saved in "
            "version 1 of the format. Train it again to measure drift."
        )
    engine = scoring_engine(data, engine)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        source = model.open(data, session)
        partitions = source.partitions(model.encoding.columns)
        shared = session.engine.share((model.scorer, stored, model.batch_rows))
        found = session.engine.reduce(_count, ((shared, part) for part in partitions))
    if not (rows := found.oddities.rows):
        raise FsaucError(f"There are no rows in {source.place}. Check the path and any filter.")

    excessive = found.oddities.excessive(model.scorer.usual)
    lines = {}
    for column in model.encoding.columns:
        then = stored["columns"][column]
        shifts = [_shift(b, found.counts[column, k]) for k, b in then["bins"].items()]
        shares = {what: found.oddities.counts[column, what] / rows for what in _ODDITIES}
        reasons = [
            f"{shares[what]:.0%} {what}, against {then[what]:.0%} expected"
            for what in _ODDITIES
            if (column, what) in excessive
        ]
        usual = {f"expected_{what}": then[what] for what in _ODDITIES}
        lines[unlike(column, [SCORE])] = _line(shifts, shares | usual, reasons)
    nothing = dict.fromkeys(shares | usual, 0.0)
    lines[SCORE] = _line([_shift(stored["score"], found.counts[None])], nothing, [])
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("column")


def _line(
    shifts: list[tuple[float, str]], shares: dict[str, float], reasons: list[str]
) -> dict[str, Any]:
    """A timestamp has a shift for each of its cycles."""
    reasons = [*reasons, *dict.fromkeys(reason for _, reason in shifts if reason)]
    psi = max(psi for psi, _ in shifts)
    return {"psi": psi, **shares, "flagged": bool(reasons), "reason": "; ".join(reasons)}


def _shift(bins: Bins, now: Array) -> tuple[float, str]:
    """The PSI, and any reason to flag it."""
    counts = np.array([bins["counts"], now], float)
    psi, large = _psi(counts)
    if large:
        return psi, "its distribution has moved"
    # In a number that is mostly zero or missing, even a new unit moves too few rows to show above.
    common = counts[0].argmax()
    rest = np.delete(counts, [common, -1], axis=1)
    mostly_one = "edges" in bins and counts[0, common] > counts[0].sum() / 2
    if mostly_one and rest.any(axis=1).all() and _psi(rest)[1]:
        return psi, "its less common values have moved"
    return psi, ""


def _psi(counts: Array) -> tuple[float, bool]:
    """Σ (p − q) ln(p/q), and whether it passes the limit by more than sampling explains."""
    counts = counts[:, counts.any(axis=0)]
    totals = counts.sum(axis=1, keepdims=True)
    # An empty bin counts as half a row, but never as more than the other side has.
    shares = counts / totals
    p, q = np.where(counts > 0, shares, np.minimum(0.5 / totals, shares[::-1]))
    psi = float((p - q) @ np.log(p / q))
    noise = chdtri(max(len(p) - 1, 1), _CHANCE) * (1 / totals).sum()
    return psi, bool(psi > PSI_LIMIT + noise)


@dataclass
class _Counts:
    oddities: Oddities
    counts: dict[Any, Array]  # by column and axis name. The score's are under None.

    def add(self, key: Any, counts: Array) -> None:
        self.counts[key] = self.counts.get(key, 0) + counts

    def merge(self, other: "_Counts") -> "_Counts":
        total = _Counts(self.oddities.merge(other.oddities), dict(self.counts))
        for key, counts in other.counts.items():
            total.add(key, counts)
        return total


def _count(context: tuple[Scorer, dict[str, Any], int], partition: Partition) -> _Counts:
    scorer, stored, batch_rows = context
    total, gauges = _Counts(Oddities(), {}), Gauges(scorer.encoding)
    for batch in partition.batches(scorer.encoding.columns, batch_rows):
        marks: Marks = {}
        total.add(None, count(stored["score"], scorer.scores(scorer.encoding.encode(batch, marks))))
        total.oddities.add(len(batch), marks | scorer.unseen_hashes(batch))
        for axis, values in gauges.read(batch):
            bins = stored["columns"][axis.column]["bins"][axis.name]
            total.add((axis.column, axis.name), count(bins, values))
    return total
