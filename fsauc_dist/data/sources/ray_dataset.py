"""A Ray Dataset."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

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
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.data.sources.where import Filter, with_tested
from fsauc_dist.engines.ray_private import detached
from fsauc_dist.errors import FsaucError
from fsauc_dist.storage import redact

_PLACE = "the Ray Dataset"


@dataclass(frozen=True)
class _Rules:
    spelled: dict[str, str]
    where: Filter | None

    def conform(self, table: pa.Table) -> pa.Table:
        table = _plain(table)
        if self.spelled:
            table = table.rename_columns([self.spelled.get(n, n) for n in table.schema.names])
        return table.filter(self.where.mask(table)) if self.where else table


class BlockPartition(Partition):
    def __init__(self, block: ray.ObjectRef, rules: _Rules, number: int) -> None:
        self._block, self._rules, self.place = block, rules, f"block {number} of {_PLACE}"

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        table = ray.get(self._block)
        if not len(table):  # An empty block may have no columns.
            return []
        return table_batches(self._rules.conform(table).select(columns), rows, self.place)


class RaySource(Source):
    portable = False

    def __init__(self, dataset: Any, expected: Expected, where: Filter | None) -> None:
        self._dataset = dataset = detached(dataset)
        dataset.context.execution_options.preserve_order = True
        head = dataset.limit(1000).iter_batches(batch_size=1000, batch_format="pyarrow")
        tables = list(head)
        if not tables:
            raise FsaucError(f"There are no rows in {_PLACE}. Check its filters.")
        types = {field.name: field.type for field in _plain(tables[0]).schema}
        # A column that begins with missing values has no type until its first value.
        if untyped := [name for name, dtype in types.items() if dtype == pa.null()]:
            with _computing():
                for table in dataset.select_columns(untyped).iter_batches(
                    batch_size=None, batch_format="pyarrow"
                ):
                    types |= {f.name: f.type for f in _plain(table).schema if f.type != pa.null()}
                    if pa.null() not in types.values():
                        break
        spelled = respelling_one(list(types), expected.names)
        super().__init__(_PLACE, pa.schema((spelled.get(n, n), t) for n, t in types.items()))
        self._rules = _Rules(spelled, where and where.checked(self.schema, {}, _PLACE))

    def _select(self, columns: list[str]) -> Any:
        own = {new: name for name, new in self._rules.spelled.items()}
        names = with_tested(columns, self._rules.where)
        return self._dataset.select_columns([own.get(name, name) for name in names])

    def _partitions(self, columns: list[str]) -> list[Partition]:
        # Ray Data has no way to compute one block alone, so the blocks are made once and kept in
        # the object store, which spills them to disk.
        with _computing():
            blocks = self._select(columns).materialize().to_arrow_refs()
        parts: list[Partition] = [BlockPartition(b, self._rules, k) for k, b in enumerate(blocks)]
        return parts or [TablePartition(self.schema.empty_table(), _PLACE)]

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        rules, names = self._rules, [name] if isinstance(name, str) else name

        def score(table: pa.Table) -> pa.Table:
            values = mapper(table_batches(rules.conform(table), rows, _PLACE))
            return pa.table(list(values.reshape(-1, len(names)).T), names)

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
    return without_views(table)
