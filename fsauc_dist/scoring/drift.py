"""How far new rows have moved from a model's training data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import chdtri

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.distributions import Bins, Gauges, bin_names, bin_of
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.parts import unlike
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.grouping import Grouping
from fsauc_dist.scoring.opened import ScoredData, scoring_engine
from fsauc_dist.storage import Location, StorageOptions
from fsauc_dist.terms.axis import Marks

ROWS, SCORES = ("rows",), ("scores",)
Key = tuple[str, ...]  # One of those; or a column, "missing" or "unseen"; or column, "bins", axis
PSI_LIMIT = 0.2
SCORE = "score"
_ODDITIES = "missing", "unseen"
_CHANCE = 1e-4  # that sampling alone adds more to a PSI than is allowed for


@dataclass(frozen=True)
class Counts:
    """Without a grouping, all the rows are one segment."""

    values: Array  # (segments, all the bins)
    grouping: Grouping | None = None
    segments: pa.Table | None = None

    def merge(self, other: "Counts") -> "Counts":
        if self.grouping is None:
            return Counts(self.values + other.values)
        segments, places = self.grouping.number([self.segments, other.segments])
        values = np.pad(self.values, [(0, len(segments) - len(self.values)), (0, 0)])
        values[places[len(self.values) :]] += other.values
        return Counts(values, self.grouping, segments)


@dataclass(frozen=True)
class Binner:
    """As much as a worker needs."""

    scorer: Scorer
    stored: dict[str, Any]  # the training data's distributions
    grouping: Grouping | None
    batch_rows: int

    @property
    def columns(self) -> list[str]:
        keys = self.grouping.columns if self.grouping else []
        return list(dict.fromkeys([*self.scorer.encoding.columns, *keys]))

    @cached_property
    def gauges(self) -> Gauges:
        return Gauges(self.scorer.encoding)

    @cached_property
    def bins(self) -> dict[Key, Bins]:
        columns = self.stored["columns"]
        return {SCORES: self.stored["score"]} | {
            (a.column, "bins", a.name): columns[a.column]["bins"][a.name] for a in self.gauges.axes
        }

    @cached_property
    def spans(self) -> dict[Key, slice]:
        """Where each key's counts are, among all the bins."""
        widths = {key: len(bins["counts"]) for key, bins in self.bins.items()} | {ROWS: 1}
        widths |= {(c, w): 1 for c in self.scorer.encoding.columns for w in ("missing", "unseen")}
        stops = zip(widths.items(), accumulate(widths.values()), strict=True)
        return {key: slice(stop - width, stop) for (key, width), stop in stops}

    def count(self, partition: Partition) -> Counts:
        found = map(self._count, partition.batches(self.columns, self.batch_rows))
        return reduce(Counts.merge, found, self._zeros([])[0])

    def _zeros(self, batches: list[Batch]) -> tuple[Counts, Array]:
        """With a place for each segment of the batches, and each row's place."""
        segments, places = None, np.zeros(sum(map(len, batches)), int)
        if self.grouping:
            segments, places = self.grouping.number([*map(self.grouping.read, batches)])
        shape = 1 if segments is None else len(segments), max(s.stop for s in self.spans.values())
        return Counts(np.zeros(shape, int), self.grouping, segments), places

    def _count(self, batch: Batch) -> Counts:
        counts, places = self._zeros([batch])

        def add(key: Key, segments: Array, bins: Array | int = 0) -> None:
            own = counts.values[:, self.spans[key]]
            own += np.bincount(segments * own.shape[1] + bins, minlength=own.size).reshape(
                own.shape
            )

        marks: Marks = {}
        scores = self.scorer.scores(self.scorer.encoding.encode(batch, marks))
        add(ROWS, places)
        add(SCORES, places, bin_of(self.bins[SCORES], scores))
        for oddity, rows in (marks | self.scorer.unseen_hashes(batch)).items():
            add(oddity, places[rows])
        for axis, values in self.gauges.read(batch):
            key = axis.column, "bins", axis.name
            add(key, places, bin_of(self.bins[key], values))
        return counts


def drift(
    model: Served | Location,
    data: Any,
    *,
    by: Any = None,
    every: str | None = None,
    bins: bool = False,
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
    `by` and `every` are as in `evaluate`, and repeat the table for each segment.
    """
    model = as_served(model, storage_options).model
    access = {"storage_options": storage_options, "csv_options": csv_options, "scratch": scratch}
    found = Drift.measure(model, data, by, every, engine, where=where, **access)
    return found.by_bin() if bins else found.by_column()


@dataclass(frozen=True)
class Drift:
    binner: Binner
    counts: Counts

    @classmethod
    def measure(
        cls,
        model: Model,
        data: Any,
        by: Any,
        every: str | None,
        engine: Any = "auto",
        **access: Any,
    ) -> "Drift":
        """`access` is the rest of what opens a session."""
        if not model.distributions:
            raise FsaucError(
                "This model has no training distributions to compare with, as it was first saved "
                "in version 1 of the format. Train it again to measure drift."
            )
        with open_session(scoring_engine(data, engine), **access) as session:
            opened = ScoredData.open([model], data, session, by)
            grouping = Grouping.of(opened.source, opened.by, every, session.engine)
            binner = Binner(model.scorer, model.distributions, grouping, model.encoding.batch_rows)
            partitions, shared = (
                opened.source.partitions(binner.columns),
                session.engine.share(binner),
            )
            leaves = (session.engine.submit(Binner.count, shared, part) for part in partitions)
            counts = session.engine.merged(leaves, len(partitions))
        if not counts.values.any():
            place = opened.source.place
            raise FsaucError(f"There are no rows in {place}. Check the path and any filter.")
        return cls(binner, counts)

    def pooled(self) -> "Drift":
        return replace(self, counts=Counts(self.counts.values.sum(axis=0, keepdims=True)))

    def _counts(self, key: Key) -> Array:
        return self.counts.values[:, self.binner.spans[key]]

    def by_column(self) -> pd.DataFrame:
        shifts: dict[str | None, list[_Shift]] = {
            c: [] for c in self.binner.scorer.encoding.columns
        }
        for shift in self._shifts():
            shifts.setdefault(shift.column, []).append(shift)
        lines = [self._lines(column, own) for column, own in shifts.items()]
        columns = {name: np.column_stack([own[name] for own in lines]) for name in lines[0]}
        return self._frame(columns, {"column": [*map(_row_name, shifts)]})

    def by_bin(self) -> pd.DataFrame:
        parts, axes, names = [], [], []
        for shift in self._shifts():
            used = np.flatnonzero(shift.expected + shift.counts.sum(axis=0))
            expected = np.broadcast_to(shift.expected, shift.counts.shape)
            parts.append([x[:, used] for x in (shift.counts, shift.shares, expected, shift.psi)])
            axes += [_row_name(shift.name)] * len(used)
            names += [shift.names[k] for k in used]
        columns = zip(("rows", "share", "expected", "psi"), zip(*parts, strict=True), strict=True)
        return self._frame({k: np.hstack(x) for k, x in columns}, {"column": axes, "bin": names})

    def _shifts(self) -> Iterator["_Shift"]:
        """The score's is last."""

        def shift(key: Key, axis: Any) -> _Shift:
            bins, column, name = self.binner.bins[key], axis and axis.column, axis and axis.name
            return _Shift(column, name, bins, bin_names(bins, axis), self._counts(key))

        yield from (shift((a.column, "bins", a.name), a) for a in self.binner.gauges.axes)
        yield shift(SCORES, None)

    def _lines(self, column: str | None, shifts: list["_Shift"]) -> dict[str, Any]:
        """A value for each segment. A timestamp has a shift for each of its cycles."""
        rows, usual = self._counts(ROWS)[:, 0], self.binner.scorer.usual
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
        psi, moved = np.zeros(len(rows)), [list[str]() for _ in rows]
        for shift in shifts:
            psi = np.maximum(psi, shift.psi.sum(axis=1))
            for k, reason, bins in shift.findings():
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


def _row_name(column: str | None) -> str:
    return SCORE if column is None else unlike(column, [SCORE])


@dataclass(frozen=True)
class _Shift:
    """Some bins, in training and in each segment."""

    column: str | None  # None for the score, like the next
    name: str | None  # the axis's
    bins: Bins
    names: list[str]
    counts: Array  # (segments, bins)

    @cached_property
    def _then(self) -> Array:
        return np.array(self.bins["counts"], float)

    @cached_property
    def expected(self) -> Array:
        return self._then / self._then.sum()

    @cached_property
    def shares(self) -> Array:
        return self.counts / self.counts.sum(axis=1, keepdims=True)

    @cached_property
    def psi(self) -> Array:
        return psi_by_bin(self._then, self.counts)[0]

    def findings(self) -> Iterator[tuple[int, str, str]]:
        """Each segment that has moved by even half the limit, any reason to flag it, and how."""
        excess = psi_by_bin(self._then, self.counts)[1]
        # In a number that is mostly zero or missing, even a new unit moves too few rows to show.
        common, rarer = int(self._then.argmax()), np.zeros(len(excess), bool)
        then, now = (np.delete(x, [common, -1], axis=-1) for x in (self._then, self.counts))
        if "edges" in self.bins and self.expected[common] > 0.5 and then.any():
            present = now.any(axis=1)
            rarer[present] = psi_by_bin(then, now[present])[1] > PSI_LIMIT
        for k in np.flatnonzero(rarer | (excess > PSI_LIMIT / 2)).tolist():
            reason = "its less common values have moved" * bool(rarer[k])
            reason = "its distribution has moved" if excess[k] > PSI_LIMIT else reason
            signed = self.psi[k] * np.sign(self.shares[k] - self.expected)
            moves = (
                f"{self.names[j]}: {self.expected[j]:.1%} to {self.shares[k, j]:.1%}"
                for j in (signed.argmax(), signed.argmin())
            )
            yield k, reason, "; ".join(moves)


def psi_by_bin(then: Array, now: Array) -> tuple[Array, Array]:
    """Each bin's (p − q) ln(p/q), and by how much their sum passes what sampling explains."""
    counts = np.array(np.broadcast_arrays(then, now), float)  # (2, segments, bins)
    used, totals = counts.any(axis=0), counts.sum(axis=2, keepdims=True)
    # An empty bin counts as half a row, but never as more than the other side has.
    shares = counts / totals
    p, q = np.where(counts > 0, shares, np.minimum(0.5 / totals, shares[::-1])) + ~used
    psi = (p - q) * np.log(p / q)
    noise = chdtri(np.maximum(used.sum(axis=1) - 1, 1), _CHANCE) * (1 / totals).sum(axis=(0, 2))
    return psi, psi.sum(axis=1) - noise
