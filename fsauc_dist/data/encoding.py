"""The whole mapping from a table's columns to a model's terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.features import (
    DenseFeature,
    Entries,
    Feature,
    Gaps,
    Hashed,
    Numbers,
    SparseFeature,
    SparseVector,
    Splines,
)

MAX_TERMS = 2**24  # for each hash table or sparse vector


@dataclass(frozen=True)
class Encoding:
    dense: list[DenseFeature]  # with `Gaps` last
    sparse: list[SparseFeature]
    entries: float = 0.0  # Sparse non-zeros in a typical row, for sizing batches

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(c for f in (*self.dense, *self.sparse) for c in f.columns))

    @cached_property
    def dense_terms(self) -> int:
        return sum(feature.size for feature in self.dense)

    @cached_property
    def sparse_terms(self) -> int:
        return sum(feature.size for feature in self.sparse)

    @property
    def terms(self) -> int:
        return self.dense_terms + self.sparse_terms

    @property
    def measurements(self) -> int:
        """How many of the first terms are numbers with a scale of their own."""
        return sum(feature.size for feature in self.dense if not isinstance(feature, Gaps))

    @property
    def width(self) -> float:
        """Values in a typical row."""
        return self.dense_terms + self.entries

    def spans(self) -> Iterator[tuple[Feature, slice]]:
        """Each feature, and its terms."""
        start = 0
        features: list[Feature] = [*self.dense, *self.sparse]
        for feature in features:
            yield feature, slice(start, start + feature.size)
            start += feature.size

    def chained(self) -> Array:
        """The terms that are spline knots with a next knot."""
        chains = [span.start + f.chained() for f, span in self.spans() if isinstance(f, Splines)]
        return np.concatenate([np.empty(0, np.int64), *chains])

    def describe(self, w: Array) -> tuple[list[str], Array]:
        """Names and numbers of the terms, without the zeros of unlisted features."""
        names: list[str] = []
        terms = []
        for feature, span in self.spans():
            if isinstance(feature, Hashed | SparseVector):
                used = np.flatnonzero(w[span])
                owner = "hashed" if isinstance(feature, Hashed) else feature.column
                names += [f"{owner}[{k}]" for k in used]
            else:
                used = np.arange(feature.size)
                names += feature.names()
            terms.append(span.start + used)
        return names, np.concatenate(terms)

    def with_fills(self, means: Array) -> "Encoding":
        """Give the means to numbers that had no gaps in training, for gaps met in scoring."""
        dense = [
            replace(f, fills=means[span].tolist()) if isinstance(f, Numbers) and not f.fills else f
            for f, (_, span) in zip(self.dense, self.spans(), strict=False)
        ]
        return replace(self, dense=dense)

    def encode(self, batch: Batch) -> Rows:
        parts = [feature.values(batch) for feature in self.dense]
        parts = parts or [np.empty((0, len(batch)), np.float32)]
        dense = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Rows(dense, self._sparse(batch) if self.sparse else no_terms(len(batch)))

    def _sparse(self, batch: Batch) -> sp.csr_array:
        n, shape = len(batch), (len(batch), self.sparse_terms)
        pieces: list[tuple[Entries, int]] = [
            (entries, span.start - self.dense_terms)
            for feature, span in self.spans()
            if isinstance(feature, SparseFeature)
            for entries in feature.entries(batch)
        ]
        if len(pieces) == 1 and pieces[0][0].indptr is not None:
            starts, indices, values = pieces[0][0]
            return sp.csr_array((values, indices, np.asarray(starts, np.int32)), shape=shape)

        single = [(entries, first) for entries, first in pieces if entries.indptr is None]
        ragged = [(entries, first) for entries, first in pieces if entries.indptr is not None]
        indptr = np.arange(n + 1, dtype=np.int32) * np.int32(len(single))
        for entries, _ in ragged:
            indptr += np.asarray(entries.indptr, np.int32)
        indices, values = np.empty(indptr[-1], np.int32), np.ones(indptr[-1])
        cursor = indptr[:-1].copy()
        if single:
            stacked = np.array([entries.indices for entries, _ in single], np.int32)
            _append_columns(stacked, np.array([first for _, first in single]), cursor, indices)
            for k, (entries, _) in enumerate(single):
                if entries.values is not None:
                    values[indptr[:-1] + k] = entries.values
        for (starts, terms, amounts), first in ragged:
            assert starts is not None and amounts is not None
            piece = starts.astype(np.int32), terms.astype(np.int32, copy=False), amounts
            _append_rows(*piece, first, cursor, indices, values)
        return sp.csr_array((values, indices, indptr), shape=shape)


@jit
def _append_columns(terms: Array, firsts: Array, cursor: Array, indices: Array) -> None:
    for i in range(len(cursor)):
        target = indices[cursor[i] :]
        for k in range(len(terms)):
            target[k] = firsts[k] + terms[k, i]
        cursor[i] += len(terms)


@jit
def _append_rows(
    starts: Array,
    terms: Array,
    amounts: Array,
    first: int,
    cursor: Array,
    indices: Array,
    values: Array,
) -> None:
    for i in range(len(cursor)):
        for k in range(starts[i], starts[i + 1]):
            indices[cursor[i]], values[cursor[i]] = first + terms[k], amounts[k]
            cursor[i] += 1


def batch_rows(width: float) -> int:
    """Rows in a batch: enough to hide Python's overhead, and few enough to stay near the cache.

    A power of two would put every column's row i in the same cache set.
    """
    return int(np.clip(1e6 / max(width, 1), min(4000, 8e6 / max(width, 1) + 1), 32_400))
