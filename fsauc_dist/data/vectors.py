"""Lists of numbers, as a batch gives them: dense and sparse rows in one form."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array


@dataclass(frozen=True)
class Vectors:
    indptr: Array
    indices: Array | None  # None if every vector is dense
    values: Array  # NaN where an element is missing
    sizes: Array
    absent: Array  # whether the whole vector is missing

    def gaps(self) -> Array:
        """Whether each row lacks anything."""
        gaps = self.absent.copy()
        missing = np.flatnonzero(np.isnan(self.values))
        gaps[np.searchsorted(self.indptr, missing, "right") - 1] = True
        return gaps

    def csr(self, size: int) -> sp.csr_array:
        indices = np.arange(len(self.values)) % size if self.indices is None else self.indices
        return sp.csr_array((self.values, indices, self.indptr), shape=(len(self.sizes), size))

    def dense(self, size: int) -> Array:
        """(size, rows), with NaN for what is missing."""
        if self.indices is None and not self.absent.any():
            return np.ascontiguousarray(self.values.reshape(-1, size).T)
        dense = self.csr(size).toarray(order="F").T
        dense[:, self.absent] = np.nan
        return dense
