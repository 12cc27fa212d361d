"""A Ray Dataset."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import ray

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.arrow_types import without_views
from fsauc_dist.data.sources.base import (
    Expected,
    Names,
    Partition,
    RowMapper,
    Source,
    table_batches,
)
from fsauc_dist.data.sources.memory import TablePartition
from fsauc_dist.data.sources.view import View
from fsauc_dist.data.sources.where import Filter
from fsauc_dist.engines.ray_private import detached, raised_by_projection, shuffles
from fsauc_dist.errors import FsaucError

_PLACE = "the Ray Dataset"


class BlockPartition(Partition):
    def __init__(self, block: ray.ObjectRef, view: View, number: int) -> None:
        self._block, self._view, self.place = block, view, f"block {number} of {_PLACE}"

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        table = ray.get(self._block)
        if not len(table):  # An empty block may have no columns.
            return []
        return _batches(table, self._view, columns, rows, self.place)


def _batches(
    block: pa.Table, view: View, columns: list[str], rows: int, place: str
) -> Iterable[Batch]:
    table, _ = view.filtered(view.renamed(_plain(block)))
    return table_batches(table.select(columns), rows, place)


class RaySource(Source):
    portable = False

    def __init__(self, dataset: Any, expected: Expected, where: Filter | None) -> None:
        dataset = detached(dataset)
        dataset.context.execution_options.preserve_order = True
        dataset.context.raise_original_map_exception = True  # The user's error keeps its type.
        # After a shuffle the first rows cost as much as all of them, so all are kept.
        self._dataset = dataset = dataset.materialize() if shuffles(dataset) else dataset
        types = {field.name: field.type for field in _plain(_example(dataset)).schema}
        # A column that begins with missing values has no type until its first value.
        if untyped := [name for name, dtype in types.items() if dtype == pa.null()]:
            with _selecting():
                for table in dataset.select_columns(untyped).iter_batches(
                    batch_size=None, batch_format="pyarrow"
                ):
                    types |= {f.name: f.type for f in _plain(table).schema if f.type != pa.null()}
                    if pa.null() not in types.values():
                        break
        super().__init__(_PLACE, pa.schema(types))
        self._view = View.onto(self, expected, where)

    def _partitions(self, columns: list[str]) -> list[Partition]:
        # Ray Data has no way to compute one block alone, so the blocks are made once and kept in
        # the object store, which spills them to disk.
        with _selecting():
            selected = self._dataset.select_columns(self._view.stored(columns))
            blocks = selected.materialize().to_arrow_refs()
        parts: list[Partition] = [BlockPartition(b, self._view, k) for k, b in enumerate(blocks)]
        return parts or [TablePartition(self.schema.empty_table(), _PLACE)]

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        view, names = self._view, [name] if isinstance(name, str) else name

        def score(table: pa.Table) -> pa.Table:
            values = mapper(_batches(table, view, columns, rows, _PLACE))
            return pa.table(list(values.reshape(-1, len(names)).T), names)

        self.require(columns)
        selected = self._dataset.select_columns(view.stored(columns))
        return selected.map_batches(score, batch_format="pyarrow", batch_size=None)


def _example(dataset: Any) -> pa.Table:
    """A table with its columns. Reading even a few rows takes a second, unless Ray knows them."""
    known = getattr(dataset.schema(fetch_if_missing=False), "base_schema", None)
    if isinstance(known, pa.Schema) and known.names:
        return known.empty_table()
    for table in dataset.limit(1000).iter_batches(batch_size=1000, batch_format="pyarrow"):
        return table
    raise FsaucError(f"There are no rows in {_PLACE}. Check its filters.")


@contextmanager
def _selecting() -> Iterator[None]:
    """Our choice of columns fails on a block that lacks one. Any other error is the user's own."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if not raised_by_projection(error):
            raise
        remedy = "Check that every block has the same columns."
        raise storage.failure(error.cause, "read", _PLACE, remedy) from None


def _plain(table: pa.Table) -> pa.Table:
    """Ray wraps lists of numbers in a tensor type of its own."""
    for k, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType):
            chunks = [chunk.storage for chunk in table[k].chunks]
            table = table.set_column(
                k, field.name, pa.chunked_array(chunks, field.type.storage_type)
            )
    return without_views(table)
