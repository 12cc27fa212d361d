"""A category with too many levels to list: 2^bits cells, which levels share by their hashes."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.core.hashing import buckets
from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, is_missing, kind_of, without_dictionary
from fsauc_dist.data.matching import hash_text
from fsauc_dist.terms.axis import Axis, Form, Language, Marks, NotExportable, counted, mark


@dataclass(frozen=True)
class Hashed(Axis):
    bits: int
    lists: bool  # Whether a row may hold a list of tokens
    # What is hashed: the "value", whatever its spelling; the "text", if training had distinct codes
    # of one value; or, in version 1 models, the text with fractions written as a "double".
    spelling: str = "value"

    listed = False
    known = ()
    holds_missing = True

    @property
    def form(self) -> Form:
        return Form.BAG if self.lists else Form.POINT

    @property
    def size(self) -> int:
        return 2**self.bits

    def term_name(self, label: Any) -> str:
        return f"hashed[{label}]"

    def buckets(self, text: pa.Array) -> Array:
        """The cell of each level."""
        salt = np.uint64(zlib.crc32(self.column.encode()))
        return buckets(hash_text(text, self.spelling == "value"), salt, self.bits)

    def _cells(self, batch: Batch, marks: Marks) -> tuple[Array | None, Array]:
        indptr, values = batch.flat(self.column)
        mark(marks, self.column, "missing", is_missing(values), indptr)
        if self.spelling == "double" and kind_of(values.type) is Kind.NUMBER:
            values = _widened(values)
        return indptr, batch.map_text(self.column, values, self.buckets, self)

    def positions(self, batch: Batch, marks: Marks) -> Array:
        indptr, cells = self._cells(batch, marks)
        if indptr is not None:
            raise batch.error(
                self.column, "holds lists", "Give each row one value, as in training."
            )
        return cells

    def bags(self, batch: Batch, marks: Marks) -> sp.csr_array:
        return counted(*self._cells(batch, marks), self.size)

    def express(self, language: Language) -> Any:
        raise NotExportable("is hashed, having too many levels to list")


def _widened(numbers: pa.Array) -> pa.Array:
    numbers = without_dictionary(numbers)
    fractional = pa.types.is_floating(numbers.type) or getattr(numbers.type, "scale", 0)
    return numbers.cast(pa.float64()) if fractional else numbers
