"""Lists of numbers of one length: a cell for each element."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.vectors import Vectors
from fsauc_dist.terms.axis import Axis, Form, Marks, mark
from fsauc_dist.terms.number import filled


def _sized(axis: Axis, batch: Batch) -> Vectors:
    vectors = batch.vectors(axis.column)
    wrong = vectors.sizes[(vectors.sizes != axis.size) & ~vectors.absent]
    if len(wrong):
        problem = f"has a vector of length {wrong[0]:,}, not {axis.size:,}"
        raise batch.error(axis.column, problem, "Give every vector the length used in training.")
    return vectors


@dataclass(frozen=True)
class Vector(Axis):
    fills: list[float]

    measured = True
    form = Form.DENSE

    @property
    def size(self) -> int:
        return len(self.fills)

    def centre(self) -> Sequence[float]:
        return self.fills

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        parts = [
            filled(batch, [a.column] * a.size, _sized(a, batch).dense(a.size), a.fills, marks)
            for a in axes
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(frozen=True)
class SparseVector(Axis):
    """Mostly zero. A missing element counts as zero."""

    length: int

    listed = False
    form = Form.BAG

    @property
    def size(self) -> int:
        return self.length

    def bags(self, batch: Batch, marks: Marks) -> sp.csr_array:
        vectors = _sized(self, batch)
        mark(marks, self.column, "missing", vectors.gaps())
        matrix = vectors.csr(self.size)
        matrix.data = np.nan_to_num(matrix.data).astype(float, copy=False)
        return matrix
