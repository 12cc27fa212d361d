"""How far new rows have moved from a model's training data."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import FsaucError, suggestion
from fsauc_dist.model.distributions import DAY_ROWS, Bins, bin_names
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.parts import unlike
from fsauc_dist.model.scorer import LONGEST_BURST, Oddities, Shares
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.bin_counts import (
    BUCKETS,
    CHANGES,
    DAYS,
    SCORES,
    STRETCHES,
    Binner,
    Counts,
    Key,
    cycle_of,
)
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.opened import ScoredData, listed, scoring_engine
from fsauc_dist.storage import Location, StorageOptions
from fsauc_dist.terms.axis import Axis

PSI_LIMIT = 0.2
SCORE = "score"
_ODDITIES = "missing", "unseen"
_CHANCE = 1e-4  # that sampling alone adds more to a PSI than is allowed for
_TOP = 0.015  # A number's top is any share of its highest values that is smaller than this.
_LEAST_COLLAPSE = 0.1  # of the rows, in a level that was rare
_LEAST_FLOOD = 0.025  # of the rows, at the top of a column. One robot's session can be less.


def drift(
    model: Served | Location,
    data: Any,
    *,
    by: Any = None,
    every: str | None = None,
    bins: bool = False,
    reference: Any = None,
    exclude: Any = None,
    psi: float = PSI_LIMIT,
    engine: Any = "auto",
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
    where: Any = None,
) -> pd.DataFrame:
    """Compare each column, and the score, with the training data. No label is needed.

    `psi` is the population stability index. `missing` and `unseen` are shares of the rows, beside
    those that the training data led the model to expect. `reason` says why a row is `flagged`, and
    `moved` names the bins that gained and lost most. `bins=True` gives a row for each bin instead.
    A card's bins are its own steps, whose `points` add up to the shift in their table's mean.
    `by` and `every` are as in `evaluate`, and repeat the table for each segment.
    `reference` is data to compare with in place of training's, `exclude` names columns to leave
    out, and `psi` is the limit.
    """
    served = as_served(model, storage_options)
    access = {"storage_options": storage_options, "csv_options": csv_options, "scratch": scratch}
    found = Drift.measure(
        served if bins else served.model,
        data,
        by,
        every,
        reference,
        exclude,
        psi,
        engine,
        where=where,
        **access,
    )
    return found.by_bin() if bins else found.by_column()


@dataclass(frozen=True)
class Drift:
    binner: Binner
    counts: Counts
    reference: Counts | None = None
    excluded: Collection[str] = ()
    limit: float = PSI_LIMIT

    @classmethod
    def of_batches(cls, model: Model, batches: list[Batch]) -> "Drift":
        binner = Binner.of(model, None, batches[0].table.schema.names)
        return cls(binner, binner.total(batches))

    @classmethod
    def measure(
        cls,
        model: Served,
        data: Any,
        by: Any,
        every: str | None,
        reference: Any = None,
        exclude: Any = None,
        limit: float = PSI_LIMIT,
        engine: Any = "auto",
        **access: Any,
    ) -> "Drift":
        """`access` is the rest of what opens a session."""
        if not model.model.distributions:
            raise FsaucError(
                "This model has no training distributions to compare with, as it was first saved "
                "in version 1 of the format. Train it again to measure drift."
            )
        if not isinstance(limit, Real) or not float(limit) > 0:
            raise FsaucError(f"psi must be a number above 0, not {limit!r}.")
        with open_session(scoring_engine(data, engine), **access) as session:
            binner, counts = _counted(model, data, session, by, every, listed(exclude))
            other = (
                None
                if reference is None
                else _counted(model, reference, replace(session, where=None))[1]
            )
        return cls(binner, counts, other, listed(exclude), limit)

    def pooled(self) -> "Drift":
        values, ends = self.counts.values.sum(axis=0), np.fmax.reduce(self.counts.ends)
        return replace(self, counts=Counts(values[None], ends[None]))

    def _counts(self, key: Key) -> Array:
        return self.counts.values[:, self.binner.spans[key]]

    def _expected(self, key: Key) -> Array:
        """(segments, bins): the earlier rows, with their weekdays mixed like the segment's."""
        bins, days = self.binner.bins[key], self._counts(DAYS)
        if self.reference:
            return self.reference.values[:, self.binner.spans[key]].repeat(len(days), axis=0)
        if not (self.binner.clock and "by_day" in bins):
            return np.tile(bins["counts"], (len(days), 1))
        by_day = np.array(bins["by_day"], float)
        by_day[by_day.sum(axis=1) < DAY_ROWS] = bins["counts"]
        mix, rows = days / days.sum(axis=1, keepdims=True), by_day.sum(axis=1)
        return (mix / rows) @ by_day / (mix**2 @ (1 / rows))[:, None]

    @cached_property
    def _usual(self) -> Shares:
        usual, spans = self.binner.scorer.usual, self.binner.spans
        if not self.reference:
            return usual
        counts = self.reference.values[0]
        return {key: counts[spans[key]].sum() / counts[spans[DAYS]].sum() for key in usual}

    def by_column(self) -> pd.DataFrame:
        every = *self.binner.scorer.encoding.columns, None
        shifts = {c: list[_Shift]() for c in every if _row_name(c) not in self.excluded}
        for shift in self._shifts():
            shifts.setdefault(shift.column, []).append(shift)
        lines = [self._lines(column, own) for column, own in shifts.items()]
        columns = {name: np.column_stack([own[name] for own in lines]) for name in lines[0]}
        return self._frame(columns, {"column": [*map(_row_name, shifts)]})

    def by_bin(self) -> pd.DataFrame:
        parts, axes, names = [], [], []
        for shift in self._shifts():
            points = (shift.shares - shift.expected) * shift.bins.get("points", np.nan)
            used = np.flatnonzero((shift.then + shift.counts).any(axis=0))
            rows = shift.counts if self.binner.weight else shift.counts.astype(int)
            by_bin = rows, shift.shares, shift.expected, shift.psi, points
            parts.append([x[:, used] for x in by_bin])
            axes += [_row_name(shift.name)] * len(used)
            names += [shift.names[k] for k in used]
        titles = ("rows", "share", "expected", "psi", "points")[: 4 + bool(self.binner.steps)]
        columns = zip(titles, zip(*parts, strict=True), strict=False)
        return self._frame({k: np.hstack(x) for k, x in columns}, {"column": axes, "bin": names})

    def _shifts(self) -> Iterator["_Shift"]:
        """The score's is last."""
        axes: dict[Key, Any] = {(a.column, "bins", a.name): a for a in self.binner.gauges.axes}
        if self.reference or not self.binner.bins[SCORES].get("outdated"):
            axes[SCORES] = None
        for key, axis in axes.items():
            if {_row_name(axis and axis.column), axis and axis.name}.isdisjoint(self.excluded):
                then, now = self._expected(key), self._counts(key)
                if cycle := cycle_of(axis):  # Rows from a part of a cycle say nothing of its shape.
                    ends = self.counts.ends[:, self.binner.timestamps.index(axis.column)]
                    then = np.where(ends.sum(axis=1, keepdims=True) < 0.9 * cycle, now, then)
                more = (self._counts((*key, what)) for what in (CHANGES, STRETCHES, BUCKETS))
                yield _Shift(axis, self.binner.bins[key], then, now, *more)

    def _lines(self, column: str | None, shifts: list["_Shift"]) -> dict[str, Any]:
        """A value for each segment. A timestamp has a shift for each of its cycles."""
        rows, usual = self._counts(DAYS).sum(axis=1), self._usual
        reasons: list[list[str]] = [[] for _ in rows]
        shares, expected = {}, {}
        for what in _ODDITIES:
            key: Any = column, what
            counts = self._counts(key)[:, 0] if column else np.zeros_like(rows)
            shares[what], then = counts / rows, usual.get(key, 0.0)
            expected[f"expected_{what}"] = np.full(len(rows), then)
            for k in np.flatnonzero(shares[what] > then).tolist():
                if Oddities(rows[k], Counter({key: counts[k]})).excessive(usual):
                    reasons[k].append(f"{shares[what][k]:.0%} {what}, against {then:.0%} expected")
        psi, moved = np.full(len(rows), np.nan), [list[str]() for _ in rows]
        if not (column or shifts):
            moved = [["the model has changed too much to compare: pass reference"] for _ in rows]
        for shift in shifts:
            psi = np.fmax(psi, shift.psi.sum(axis=1))
            for k, reason, bins in shift.findings(self.limit):
                reasons[k] += [reason] * bool(reason)
                moved[k].append(bins if shift.name == column else f"{shift.name} {bins}")
        return {"psi": psi, **shares, **expected} | {
            "flagged": [*map(bool, reasons)],
            "reason": np.array(["; ".join(dict.fromkeys(own)) for own in reasons], object),
            "moved": np.array(["; ".join(own) for own in moved], object),
        }

    def _frame(self, columns: dict[str, Array], lines: dict[str, list[str]]) -> pd.DataFrame:
        """`columns` are (segments, lines), and `lines` has the index's levels that name those."""
        levels = [pd.Index(values, name=name) for name, values in lines.items()]
        order, size = np.zeros(1, int), len(levels[0])
        if self.counts.grouping:
            index, order = self.counts.grouping.ordered(self.counts.segments)
            outer = [index.get_level_values(k).repeat(size) for k in range(index.nlevels)]
            levels = [
                *(level.rename(unlike(level.name, lines)) for level in outer),
                *(level[np.tile(np.arange(size), len(index))] for level in levels),
            ]
        index = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
        return pd.DataFrame({name: x[order].ravel() for name, x in columns.items()}, index)


def _counted(
    served: Served,
    data: Any,
    session: Session,
    by: Any = None,
    every: str | None = None,
    exclude: Collection[str] = (),
) -> tuple[Binner, Counts]:
    model = served.model
    opened, engine = ScoredData.open([model], data, session, by), session.engine
    grouping = Grouping.of(opened.source, opened.by, every, engine)
    names = opened.source.schema.names
    known = [*names, SCORE, *(axis.name for axis in model.encoding.axes)]
    for name in sorted({*exclude} - {*known}):
        raise FsaucError(f"exclude names {name!r}, which is no column.{suggestion(name, known)}")
    binner = Binner.of(served, grouping, names)
    partitions, shared = opened.source.partitions(binner.columns), engine.share(binner)
    leaves = (engine.submit(Binner.count, shared, part) for part in partitions)
    if not (counts := engine.merged(leaves, len(partitions))).values.any():
        place = opened.source.place
        raise FsaucError(f"There are no rows in {place}. Check the path and any filter.")
    return binner, counts


def _row_name(column: str | None) -> str:
    return SCORE if column is None else unlike(column, [SCORE])


@dataclass(frozen=True)
class _Shift:
    """Some bins, in training and in each segment."""

    axis: Axis | None  # None for the score
    bins: Bins
    then: Array  # (segments, bins), like the next
    counts: Array
    changes: Array  # See `CHANGES`, `STRETCHES` and `BUCKETS`.
    stretches: Array
    buckets: Array

    @property
    def column(self) -> str | None:
        return self.axis.column if self.axis else None

    @property
    def name(self) -> str | None:
        return self.axis.name if self.axis else None

    @cached_property
    def names(self) -> list[str]:
        return bin_names(self.bins, self.axis)

    @cached_property
    def expected(self) -> Array:
        return self.then / self.then.sum(axis=1, keepdims=True)

    @cached_property
    def shares(self) -> Array:
        return self.counts / self.counts.sum(axis=1, keepdims=True)

    @cached_property
    def psi(self) -> Array:
        return psi_by_bin(self.then, self.counts)[0]

    @cached_property
    def sessions(self) -> Array:
        """How many rows count as one, by the χ² between stretches over its degrees of freedom.

        Sessions raise it in every bin, so this is its median over the rows. A fault in a part of
        the day raises it in few. It is 1 if no sessions could explain it, as in sorted rows.
        """
        shares, stretches = self.shares.clip(1e-12), (self.stretches[:, -1:] - 1).clip(1)
        by_bin = (self.stretches[:, :-1] / shares - self.counts) / (1 - shares + 1e-6) / stretches
        usual = np.quantile(by_bin, 0.5, axis=1, weights=shares, method="inverted_cdf")
        return np.where(usual > 2 * LONGEST_BURST, 1, usual.clip(1, LONGEST_BURST))

    @cached_property
    def burst(self) -> Array:
        """That or, if more, how much less often they change bins than independent rows do."""
        changes = self.changes[:, 0]
        independent = (self.counts.sum(axis=1) - 1) * (1 - (self.shares**2).sum(axis=1))
        return np.clip(independent / (changes + 3 * changes**0.5 + 1), self.sessions, LONGEST_BURST)

    def collapsed(self) -> Array:
        """Whether one of the levels that have no bin holds far more rows than any of them did."""
        rows, limit = self.counts.sum(axis=1), max(3 * self.bins.get("largest", 1), _LEAST_COLLAPSE)
        margin = 3 * np.sqrt(limit * rows * LONGEST_BURST)
        return self.buckets.max(axis=1, initial=0) > limit * rows + margin

    def flooded(self) -> Array:
        """Whether a number's top has twice its share, beyond three standard errors a side."""
        then, now = (np.cumsum(x[:, -2:0:-1], axis=1) for x in (self.then, self.counts))
        pooled = np.cumsum(self.bins["counts"][-2:0:-1]) / sum(self.bins["counts"])
        rows, earlier = (x.sum(axis=1, keepdims=True) for x in (self.counts, self.then))
        usual = np.maximum(then / earlier, pooled)
        known = np.where(then / earlier > 1.5 * pooled, earlier, sum(self.bins["counts"]))
        limit = np.maximum(
            2 * (usual + 3 * np.sqrt((usual + 3 / known) / known)), _LEAST_FLOOD * bool(self.axis)
        )
        margin = 3 * np.sqrt(limit * rows * self.burst[:, None]) + 5
        return ((now > limit * rows + margin) & (pooled < _TOP)).any(axis=1)

    def findings(self, limit: float) -> Iterator[tuple[int, str, str]]:
        """Each segment that has moved by even half the limit, any reason to flag it, and how."""
        excess = psi_by_bin(self.then, self.counts, self.burst, self.sessions)[1]
        rarer, flooded = np.zeros((2, len(excess)), bool)
        if "edges" in self.bins and not cycle_of(self.axis):
            # In a number that is mostly zero or missing, a new unit moves too few rows to show.
            common, flooded = int(self.expected.mean(axis=0).argmax()), self.flooded()
            then, now = (np.delete(x, [common, -1], axis=1) for x in (self.then, self.counts))
            some = (self.expected[:, common] > 0.5) & then.any(axis=1) & now.any(axis=1)
            rarer[some] = psi_by_bin(then[some], now[some], self.burst[some])[1] > limit
        collapsed = self.collapsed()
        for k in np.flatnonzero(rarer | flooded | collapsed | (excess > limit / 2)).tolist():
            reason = "its highest values have become far more common" * bool(flooded[k])
            reason = "one of its rare levels has become very common" if collapsed[k] else reason
            reason = "its less common values have moved" if rarer[k] else reason
            reason = "its distribution has moved" if excess[k] > limit else reason
            signed = self.psi[k] * np.sign(self.shares[k] - self.expected[k])
            moves = (
                f"{self.names[j]}: {self.expected[k, j]:.1%} to {self.shares[k, j]:.1%}"
                for j in (signed.argmax(), signed.argmin())
            )
            yield k, reason, "; ".join(moves) if signed.any() else ""


def psi_by_bin(
    then: Array, now: Array, burst: Array | float = 1, session: Array | float = 1
) -> tuple[Array, Array]:
    """Each bin's (p − q) ln(p/q), and by how much their sum passes what sampling explains."""
    counts = np.array(np.broadcast_arrays(then, now), float)  # (2, segments, bins)
    used, totals = counts.any(axis=0), counts.sum(axis=2, keepdims=True)
    # An empty bin counts as half a row, or session, but never as more than the other side has.
    shares, halves = counts / totals, 0.5 / totals
    halves[1, :, 0] *= session
    p, q = np.where(counts > 0, shares, np.minimum(halves, shares[::-1])) + ~used
    psi = (p - q) * np.log(p / q)
    noise = chdtri(np.maximum(used.sum(axis=1) - 1, 1), _CHANCE) * (
        1 / totals[0, :, 0] + burst / totals[1, :, 0]
    )
    return psi, psi.sum(axis=1) - noise
