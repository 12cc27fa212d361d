"""Some rows, coded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.tables.gains import FOLDS

# A row's weight in the loss, by its period: each fifth of the rows counts 1.4 times the one before.
RECENCY = np.append(1.4 ** np.arange(FOLDS) / np.mean(1.4 ** np.arange(FOLDS)), 1).astype("f4")
UNDATED = np.uint8(FOLDS)


@dataclass(frozen=True)
class Shard:
    codes: Array  # (binnings, rows)
    plain: Rows  # Terms that have no codes: straight lines, standardised, and lists and hashes
    positive: Array
    weight: Array  # float32, like the next
    offset: Array  # Added to the tables' sum
    fold: Array  # uint8, like the next
    period: Array
    score: Array | None = None  # In a draw, by the model that drew it

    def __len__(self) -> int:
        return len(self.weight)

    def __sizeof__(self) -> int:  # Dask spills by this.
        return self.codes.nbytes + self.plain.dense.nbytes + 12 * self.plain.sparse.nnz

    def take(self, index: Array) -> "Shard":
        """The rows at these ascending places, which may repeat."""
        taken = {
            name: own.take(index, axis=-1)
            for name, own in vars(self).items()
            if isinstance(own, np.ndarray)
        }
        plain = Rows(self.plain.dense.take(index, axis=1), _sparse_rows(self.plain, index))
        return replace(self, plain=plain, **taken)

    @staticmethod
    def concatenate(parts: Sequence["Shard"]) -> "Shard":
        if len(parts) == 1:
            return parts[0]
        joined: dict[str, Any] = {"plain": Rows.concatenate([part.plain for part in parts])}
        for name, first in vars(parts[0]).items():
            if isinstance(first, np.ndarray):
                joined[name] = np.concatenate([getattr(part, name) for part in parts], axis=-1)
        return Shard(**joined)


def _sparse_rows(rows: Rows, index: Array) -> Any:
    return rows.sparse[index] if rows.sparse.shape[1] else no_terms(len(index))
