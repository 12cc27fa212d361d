"""Tables, frames and matrices that are already in memory."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.arrow_types import without_views
from fsauc_dist.data.sources.base import (
    PARTITION_BYTES,
    Expected,
    Names,
    Partition,
    RowMapper,
    Source,
    check_names,
    indexed,
    table_batches,
)
from fsauc_dist.data.sources.view import View
from fsauc_dist.data.sources.where import Filter
from fsauc_dist.errors import FsaucError

SPARSE_COLUMN = "x"
_SCALARS = (str, int, float, Decimal, np.integer, np.floating, np.bool_)
_UNCONVERTIBLE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)


class TablePartition(Partition):
    def __init__(self, table: pa.Table, place: str) -> None:
        self.table, self.place = table, place

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        return table_batches(self.table.select(columns), rows, self.place)

    def __sizeof__(self) -> int:
        return self.table.nbytes  # Dask spills by this.

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice would copy the whole table that it is a slice of.
        return TablePartition, (self.table.take(np.arange(self.table.num_rows)), self.place)


class TableSource(Source):
    def __init__(self, table: pa.Table, place: str, flaws: Mapping[str, str] | None = None) -> None:
        super().__init__(place, table.schema)
        self.table = table
        self.index = pd.RangeIndex(table.num_rows)  # or a DataFrame's own
        self.flaws.update(flaws or {})
        self.optional.update(stored_index(table.schema))

    def as_asked(self, expected: Expected, where: Filter | None) -> "TableSource":
        source = copy(self)
        source.notes = dict(self.notes)  # Each is removed once it has been given.
        view = View.onto(source, expected, where)
        source.table, source.index = view.filtered(view.renamed(self.table), self.index)
        return source

    def _partitions(self, columns: list[str]) -> list[Partition]:
        table = self.table.select(columns)
        rows = max(PARTITION_BYTES // (4 * max(self.table.num_columns, 1)), 1)
        starts = range(0, max(table.num_rows, 1), rows)
        return [TablePartition(table.slice(start, rows), self.place) for start in starts]

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        values = mapper(b for part in self.partitions(columns) for b in part.batches(columns, rows))
        return values if isinstance(name, str) else indexed(values, self.index, name)


def stored_index(schema: pa.Schema) -> dict[str, str]:
    if b"pandas" not in (schema.metadata or {}):
        return {}
    index = schema.pandas_metadata.get("index_columns", [])
    return {name: "it is a stored pandas index" for name in index if isinstance(name, str)}


def frame_source(frame: pd.DataFrame, place: str) -> TableSource:
    """A column that Arrow cannot hold is empty, and has a flaw."""
    names = [str(name) for name in frame.columns]
    check_names(names, place)
    arrays, flaws, notes = [], {}, {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex):  # From pd.cut
            column = column.cat.rename_categories(str)
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except _UNCONVERTIBLE as error:
            if all(isinstance(value, _SCALARS) for value in column.dropna()):
                arrays.append(as_text(column))
                notes[name] = (
                    f"in {place} has values of mixed types, so all are read as text. "
                    "If they are quantities, convert them with pandas.to_numeric."
                )
                continue
            arrays.append(pa.nulls(len(frame)))
            flaws[name] = (
                f"Column {name!r} in {place} has mixed or unusable values ({error.args[0]}). "
                "Cast it to one type."
            )
    source = TableSource(without_views(pa.Table.from_arrays(arrays, names)), place, flaws)
    source.notes, source.index = notes, frame.index
    return source


def as_text(column: pd.Series) -> pa.Array:
    """0, 0.0 and '0' are one level, and so are True and 'true', as in a column of one type."""

    def spelled(value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return str(value).lower()
        whole = isinstance(value, float | np.floating) and value.is_integer()
        return str(int(value) if whole else value)

    pairs = zip(column, column.isna(), strict=True)
    return pa.array([None if absent else spelled(v) for v, absent in pairs], pa.large_string())


def frame_to_partition(frame: pd.DataFrame, place: str) -> TablePartition:
    source = frame_source(frame, place)
    if source.flaws:
        raise FsaucError(next(iter(source.flaws.values())))
    return TablePartition(source.table, place)


def matrix_to_table(matrix: Any) -> pa.Table:
    """An array's columns are x0, x1, …. A sparse matrix is one vector column, as in Spark."""
    if matrix.ndim != 2:
        raise FsaucError(f"The data has shape {matrix.shape}. Pass a matrix with a row a record.")
    if not sp.issparse(matrix):
        return frame_to_partition(pd.DataFrame(matrix).add_prefix("x"), "the array").table
    csr = sp.csr_array(matrix)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    n, starts = csr.shape[0], csr.indptr.astype(np.int64)
    fields = {
        "type": pa.array(np.zeros(n, np.int8)),
        "size": pa.array(np.full(n, csr.shape[1])),
        "indices": pa.LargeListArray.from_arrays(starts, csr.indices),
        "values": pa.LargeListArray.from_arrays(starts, csr.data),
    }
    return pa.table({SPARSE_COLUMN: pa.StructArray.from_arrays([*fields.values()], [*fields])})


def attach(table: pa.Table, name: str, values: Any) -> pa.Table:
    """Add labels or weights that were given as an array. They are matched by position."""
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.asarray(values)[:, 0]
    if np.ndim(values) != 1 or len(values) != table.num_rows:
        raise FsaucError(
            f"The {name.strip('_')} has shape {np.shape(values)}, but the data has "
            f"{table.num_rows:,} rows. Pass one value for each row."
        )
    column = frame_to_partition(pd.Series(values).to_frame(name), "the array").table[0]
    return table.append_column(name, column)


@dataclass
class HeldPartition(Partition):
    held: list[Batch]
    place: str
    whole: bool  # Or only the first rows

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for batch in self.held:
            table = batch.table.select(columns)
            for start in range(0, len(batch), rows):
                yield replace(batch, table=table.slice(start, rows))

    def __sizeof__(self) -> int:
        return sum(batch.table.nbytes for batch in self.held)  # Dask spills by this.
