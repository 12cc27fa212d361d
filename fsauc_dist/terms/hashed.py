"""A category with too many levels to list: 2^bits cells, which levels share by their hashes."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.core.hashing import buckets
from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, hash_text
from fsauc_dist.terms.axis import Axis, Form, Language, Marks, NotExportable, counted


@dataclass(frozen=True)
class Hashed(Axis):
    bits: int
    lists: bool  # Whether a row may hold a list of tokens

    listed = False
    known = ()

    @property
    def form(self) -> Form:
        return Form.BAG if self.lists else Form.POINT

    @property
    def size(self) -> int:
        return 2**self.bits

    def term_name(self, label: Any) -> str:
        return f"hashed[{label}]"

    def _cells(self, batch: Batch, values: pa.Array) -> Array:
        salt = np.uint64(zlib.crc32(self.column.encode()))
        return batch.map_text(self.column, values, lambda x: buckets(hash_text(x), salt, self.bits))

    def positions(self, batch: Batch, marks: Marks) -> Array:
        return self._cells(batch, batch.table[self.column])

    def bags(self, batch: Batch, marks: Marks) -> sp.csr_array:
        indptr, flat = batch.flat(self.column)
        return counted(indptr, self._cells(batch, flat), self.size)

    def express(self, language: Language) -> Any:
        raise NotExportable("is hashed, having too many levels to list")
