"""Cutting a batch by its bytes, where its rows hold long text."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.data.columns import Kind, kind_of

BATCH_BYTES = 64 * 2**20
LONG = 256  # Bytes a row. A count of rows is bound enough for a column of shorter text.

_FIXED = {pa.int32().id, pa.int64().id, pa.float32().id, pa.float64().id}


def text_columns(schema: pa.Schema) -> list[int]:
    return [
        k
        for k, dtype in enumerate(schema.types)
        if dtype.id not in _FIXED and kind_of(dtype) in (Kind.TEXT, Kind.TOKENS)
    ]


def bounded(table: Any, columns: list[int]) -> Iterator[Any]:
    """Slices of a table or batch, whose long text in these columns fits `BATCH_BYTES` decoded."""
    rows = table.num_rows
    sizes = (_decoded_bytes(table.column(k)) for k in columns)
    if rows > 1 and sum(size for size in sizes if size > LONG * rows) > BATCH_BYTES:
        yield from bounded(table.slice(0, rows // 2), columns)
        yield from bounded(table.slice(rows // 2), columns)
    else:
        yield table


def _decoded_bytes(array: Any) -> int:
    if isinstance(array, pa.ChunkedArray):
        return sum(map(_decoded_bytes, array.chunks))
    if not pa.types.is_dictionary(array.type):
        return array.nbytes
    lengths = pc.binary_length(array.dictionary)
    if (pc.max(lengths).as_py() or 0) <= LONG:
        return 0
    return pc.sum(lengths.take(array.indices)).as_py() or 0
