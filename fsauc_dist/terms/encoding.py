"""The whole mapping from columns to a model's terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.layout import Bags, Layout, Located
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.data.columns import Batch
from fsauc_dist.packing import pack, unpack
from fsauc_dist.terms.axis import Axis, Form, Marks
from fsauc_dist.terms.table import Table

MAX_TERMS = 2**24  # for each table
MAX_MODEL_TERMS = 2**27


@dataclass(frozen=True)
class Encoding:
    tables: list[Table]  # The dense ones come first, and of those the measured ones.
    nonzeros: float = 0.0  # Sparse ones in a typical row, for sizing batches
    refused: Sequence[
        tuple[Axis, list[int]]
    ] = ()  # A card's cells that no row may be in. Never stored.

    def __getstate__(self) -> dict[str, Any]:
        return {"tables": self.tables, "nonzeros": self.nonzeros, "refused": self.refused}

    @cached_property
    def axes(self) -> list[Axis]:
        return list({id(axis): axis for table in self.tables for axis in table.axes}.values())

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for axis in self.axes for column in axis.columns))

    @cached_property
    def dense(self) -> list[Table]:
        return [table for table in self.tables if table.form is Form.DENSE]

    @property
    def sparse(self) -> list[Table]:
        return self.tables[len(self.dense) :]

    @cached_property
    def dense_terms(self) -> int:
        return sum(table.size for table in self.dense)

    @cached_property
    def terms(self) -> int:
        return sum(table.size for table in self.tables if not table.shared)

    @property
    def sparse_terms(self) -> int:
        return self.terms - self.dense_terms

    @property
    def measurements(self) -> int:
        """How many of the first terms are numbers with a scale of their own."""
        return sum(table.size for table in self.dense if table.axes[0].measured)

    @property
    def width(self) -> float:
        """Values in a typical row."""
        return self.dense_terms + self.nonzeros

    @property
    def batch_rows(self) -> int:
        return batch_rows(self.width)

    def spans(self) -> Iterator[tuple[Table, slice]]:
        """Each table, and its terms."""
        stop = 0
        for table in self.tables:
            stop += 0 if table.shared else table.size
            yield table, slice(stop - table.size, stop)

    def owner(self, term: int) -> str:
        return next(table.name for table, span in self.spans() if term < span.stop)

    @cached_property
    def without_missing(self) -> frozenset[str]:
        """The columns in which a missing value has no term."""
        return frozenset(self.columns).difference(
            *(a.columns for a in self.axes if a.holds_missing)
        )

    def typed(self, kinds: Mapping[str, str]) -> "Encoding":
        """With a `Selection`'s kinds of number, without which SQL cannot read those columns."""
        axes = {id(a): a.typed(kinds[a.column]) if a.column in kinds else a for a in self.axes}
        tables = [replace(t, axes=tuple(axes[id(axis)] for axis in t.axes)) for t in self.tables]
        return Encoding(tables, self.nonzeros)

    def chained(self) -> Array:
        """The terms that are tied to the next by the penalty on a curve's steps."""
        chains = [span.start + t.axes[0].chained() for t, span in self.spans() if len(t.axes) == 1]
        return np.concatenate([np.empty(0, np.int64), *chains])

    def describe(self, w: Array) -> tuple[list[str], Array]:
        """Names and numbers of the terms, without the zeros of crosses and unlisted tables."""
        names: list[str] = []
        terms = []
        for table, span in self.spans():
            if not table.shared:
                whole = table.listed and len(table.axes) == 1
                used = np.arange(table.size) if whole else np.flatnonzero(w[span])
                names += table.term_names(used)
                terms.append(span.start + used)
        return names, np.concatenate(terms)

    def to_dict(self) -> dict[str, Any]:
        place = {id(axis): k for k, axis in enumerate(self.axes)}
        tables = [
            {
                "axes": [place[id(axis)] for axis in table.axes],
                "shared": table.shared,
                "keys": None if table.kept is None else pack(table.kept, "<i8"),
            }
            for table in self.tables
        ]
        axes = [axis.to_dict() for axis in self.axes]
        return {"axes": axes, "tables": tables, "nonzeros": self.nonzeros}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Encoding":
        axes = [Axis.from_dict(axis) for axis in stored["axes"]]
        tables = [
            Table(
                tuple(axes[k] for k in t["axes"]),
                t["shared"],
                t["keys"] and unpack(t["keys"], "<i8", MAX_TERMS).tobytes(),
            )
            for t in stored["tables"]
        ]
        return cls(tables, stored["nonzeros"])

    def encode(self, batch: Batch, marks: Marks | None = None) -> Rows:
        marks = {} if marks is None else marks
        for axis, cells in self.refused:
            if np.isin(axis.positions(batch, {}), cells).any():
                remedy = "The card has unseen='error': correct the row, or choose another policy."
                raise batch.error(
                    axis.column, "has a missing or unlisted value, where training had none", remedy
                )
        dense = self._dense(batch, marks)
        if not self.sparse_terms:
            return Rows(dense, no_terms(len(batch)))
        positions = self._positions(batch, marks)
        bags = self._bags(batch, marks)
        return Located(dense, positions, self.layout, bags, self.sparse_terms)

    def _dense(self, batch: Batch, marks: Marks) -> Array:
        parts = [kind.values(axes, batch, marks) for kind, axes in self._dense_runs]
        parts = parts or [np.empty((0, len(batch)), np.float32)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @cached_property
    def _dense_runs(self) -> list[tuple[type[Axis], list[Axis]]]:
        return [(kind, [*run]) for kind, run in groupby((t.axes[0] for t in self.dense), type)]

    @cached_property
    def _sparse_starts(self) -> list[tuple[Table, int]]:
        starts = [(table, span.start - self.dense_terms) for table, span in self.spans()]
        return starts[len(self.dense) :]

    @cached_property
    def _points(self) -> list[tuple[Table, int]]:
        points = [
            pair for pair in self._sparse_starts if pair[0].form is Form.POINT and pair[0].size
        ]
        return sorted(points, key=lambda pair: len(pair[0].smooth))

    @cached_property
    def layout(self) -> Layout:
        """A row's positions are one for each smooth axis, then each table's slice."""
        smooth = [axis for axis in self.axes if axis.smooth]
        place, slices = {id(axis): k for k, axis in enumerate(smooth)}, len(smooth)
        tables = []
        for table, start in self._points:
            points = [(place[id(axis)], axis.size) for axis in table.smooth]
            tables.append((start, slices if table.discrete else -1, points))
            slices += bool(table.discrete)
        return Layout.of(tables)

    def _positions(self, batch: Batch, marks: Marks) -> Array:
        """(the `layout`'s positions, rows)"""
        found = {id(a): a.positions(batch, marks) for a in self.axes if a.form is Form.POINT}
        parts = [found[id(axis)] for axis in self.axes if axis.smooth]
        parts += [table.slices(table.keys_of(found)) for table, _ in self._points if table.discrete]
        dtype = float if self.layout.smooth.any() else np.int32
        return np.array(parts, dtype).reshape(len(parts), len(batch))

    def _bags(self, batch: Batch, marks: Marks) -> Bags:
        bags = (pair for pair in self._sparse_starts if pair[0].form is Form.BAG)
        return [(table.axes[0].bags(batch, marks), start) for table, start in bags]


def batch_rows(width: float) -> int:
    """Rows in a batch: enough to hide Python's overhead, and few enough to stay near the cache.

    A power of two would put every column's row i in the same cache set.
    """
    return int(
        np.clip(
            1e6 / max(width, 1),
            min(4000, 8e6 / max(width, 1) + 1),
            32_400 if width < 40 else 16_200,
        )
    )
