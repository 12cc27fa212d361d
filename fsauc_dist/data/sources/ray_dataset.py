"""A Ray Dataset."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import ray

from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Partition, RowMapper, Source, table_batches
from fsauc_dist.data.sources.memory import TablePartition
from fsauc_dist.errors import FsaucError
from fsauc_dist.storage import redact

_PLACE = "the Ray Dataset"


class BlockPartition(Partition):
    def __init__(self, block: ray.ObjectRef, number: int) -> None:
        self._block, self.place = block, f"block {number} of {_PLACE}"

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        table = ray.get(self._block)
        if not len(table):  # An empty block may have no columns.
            return []
        return table_batches(_plain(table.select(columns)), rows, self.place)


class RaySource(Source):
    portable = False

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        head = dataset.limit(1000).iter_batches(batch_size=1000, batch_format="pyarrow")
        tables = list(head)
        if not tables:
            raise FsaucError(f"There are no rows in {_PLACE}. Check its filters.")
        types = {field.name: field.type for field in _plain(tables[0]).schema}
        # A column that begins with missing values has no type until its first value.
        if untyped := [name for name, dtype in types.items() if dtype == pa.null()]:
            with _computing():
                for table in self._select(untyped).iter_batches(
                    batch_size=None, batch_format="pyarrow"
                ):
                    types |= {f.name: f.type for f in _plain(table).schema if f.type != pa.null()}
                    if pa.null() not in types.values():
                        break
        super().__init__(_PLACE, pa.schema(types))

    def _select(self, columns: list[str]) -> Any:
        selected = self._dataset.select_columns(columns)
        selected.context.execution_options.preserve_order = True
        return selected

    def _partitions(self, columns: list[str]) -> list[Partition]:
        # Ray Data has no way to compute one block alone, so the blocks are made once and kept in
        # the object store, which spills them to disk.
        with _computing():
            blocks = self._select(columns).materialize().to_arrow_refs()
        parts: list[Partition] = [BlockPartition(block, k) for k, block in enumerate(blocks)]
        return parts or [TablePartition(self.schema.empty_table(), _PLACE)]

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: str) -> Any:
        def score(table: pa.Table) -> pa.Table:
            return pa.table({name: mapper(table_batches(_plain(table), rows, _PLACE))})

        self.require(columns)
        return self._select(columns).map_batches(score, batch_format="pyarrow", batch_size=None)


@contextmanager
def _computing() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise FsaucError(
            f"Cannot compute {_PLACE}. Check its functions, and that every block has the same "
            f"columns. Ray says: {redact(error).strip()[-600:]}"
        ) from None


def _plain(table: pa.Table) -> pa.Table:
    """Ray wraps lists of numbers in a tensor type of its own."""
    for k, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType):
            chunks = [chunk.storage for chunk in table[k].chunks]
            table = table.set_column(
                k, field.name, pa.chunked_array(chunks, field.type.storage_type)
            )
    return table
