"""A Ray Dataset."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import ray

from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Partition, Scorer, Source, table_batches
from fsauc_dist.data.sources.memory import TablePartition
from fsauc_dist.errors import FsaucError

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
        super().__init__(_PLACE, _plain(tables[0]).schema)

    def _select(self, columns: list[str]) -> Any:
        selected = self._dataset.select_columns(columns)
        selected.context.execution_options.preserve_order = True
        return selected

    def _partitions(self, columns: list[str]) -> list[Partition]:
        # Ray Data has no way to compute one block alone, so the blocks are made once and kept in
        # the object store, which spills them to disk.
        blocks = self._select(columns).materialize().to_arrow_refs()
        parts: list[Partition] = [BlockPartition(block, k) for k, block in enumerate(blocks)]
        return parts or [TablePartition(self.schema.empty_table(), _PLACE)]

    def map_rows(self, scorer: Scorer, columns: list[str], rows: int, name: str) -> Any:
        def score(table: pa.Table) -> pa.Table:
            return pa.table({name: scorer(table_batches(_plain(table), rows, _PLACE))})

        self.require(columns)
        return self._select(columns).map_batches(score, batch_format="pyarrow", batch_size=None)


def _plain(table: pa.Table) -> pa.Table:
    """Ray wraps lists of numbers in a tensor type of its own."""
    for k, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType):
            chunks = [chunk.storage for chunk in table[k].chunks]
            table = table.set_column(
                k, field.name, pa.chunked_array(chunks, field.type.storage_type)
            )
    return table
