"""A Dask DataFrame, which may be filtered or computed."""

from collections.abc import Iterable
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask._task_spec import convert_legacy_graph
from distributed.shuffle._core import P2PBarrierTask

from fsauc_dist.data.columns import Batch, conflict
from fsauc_dist.data.sources.base import Partition, RowMapper, Source
from fsauc_dist.data.sources.dask_columns import unfused
from fsauc_dist.data.sources.memory import TablePartition, frame_to_partition, frame_to_table
from fsauc_dist.data.sources.staging import stage_source
from fsauc_dist.engines.dask import DaskEngine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, PassingError
from fsauc_dist.storage import redact

_PLACE = "the Dask DataFrame"


class GraphPartition(Partition):
    """Computed within the task that uses it, so that no frame waits in memory or is sent."""

    computed = True

    def __init__(self, graph: dict[Any, Any], key: Any, schema: pa.Schema, number: int) -> None:
        self._graph, self._key, self._schema, self._number = graph, key, schema, number
        self.place = _place(number)

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        try:
            frame = dask.get(self._graph, self._key)
        except (OSError, pa.ArrowException) as error:
            lasting = isinstance(error, FileNotFoundError | PermissionError | pa.ArrowException)
            raise (FsaucError if lasting else PassingError)(
                f"Cannot compute {self.place}: {redact(error)}. Check that its files are whole, "
                "agree on their columns, and are on storage that every worker shares."
            ) from None
        return _conform(frame, self._schema, self._number).batches(columns, rows)


class DaskSource(Source):
    portable = False

    def __init__(self, frame: dd.DataFrame, session: Session) -> None:
        self._frame, self._session = (
            frame.rename(columns=str) if _unnamed(frame) else frame,
            session,
        )
        table, flaws = frame_to_table(self._frame._meta_nonempty, _PLACE)
        types = dict(zip(table.schema.names, table.schema.types, strict=True))
        # An object column may hold text, lists or decimals: only its values tell.
        if objects := [name for name, dtype in self._frame.dtypes.items() if dtype == "object"]:
            head = self._frame[objects].partitions[0].map_partitions(pd.DataFrame.head, 10_000)
            seen, seen_flaws = frame_to_table(head.compute(), _place(0))
            flaws = {k: v for k, v in flaws.items() if k not in objects} | seen_flaws
            for field in seen.schema:
                unknown = pa.types.is_null(field.type) and field.name not in flaws
                types[field.name] = pa.string() if unknown else field.type
        super().__init__(_PLACE, pa.schema(types))
        self.flaws.update(flaws)

    def _partitions(self, columns: list[str]) -> list[Partition]:
        schema = pa.schema(self.schema.field(name) for name in columns)
        with unfused():  # Fusing would change the model.
            frame = self._frame[columns].optimize()
            keys, graph = frame.__dask_keys__(), convert_legacy_graph(dict(frame.__dask_graph__()))
            if (graphs := _independent(graph, keys)) is not None:
                return [GraphPartition(graphs[k], key, schema, k) for k, key in enumerate(keys)]

            # After a shuffle or an aggregate, partitions share work that must be done just once.
            parts = [dask.delayed(_conform)(d, schema, k) for k, d in enumerate(frame.to_delayed())]
            if isinstance(engine := self._session.engine, DaskEngine):
                return engine.client.compute(parts)  # Futures, which a task sees as partitions
            return stage_source(parts, columns, self._session, delayed=True).partitions(columns)

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: str) -> Any:
        def score(frame: pd.DataFrame) -> pd.Series:
            batches = frame_to_partition(frame, _PLACE).batches(columns, rows)
            return pd.Series(mapper(batches), frame.index, name=name)

        self.require(columns)
        meta = pd.Series(index=self._frame._meta.index, name=name, dtype=float)
        return self._frame[columns].map_partitions(score, meta=meta)


def _unnamed(frame: dd.DataFrame) -> bool:
    return not all(isinstance(name, str) for name in frame.columns)


def _place(number: int) -> str:
    return f"partition {number} of {_PLACE}"


def _conform(frame: pd.DataFrame, schema: pa.Schema, number: int) -> TablePartition:
    """Dask takes its types from the first file, and does not check the others."""
    partition = frame_to_partition(frame, _place(number))
    for field in schema:
        if field.name not in partition.table.schema.names:
            raise FsaucError(
                f"Column {field.name!r} is not in {partition.place}. Add or exclude it."
            )
        column = partition.table[field.name]
        if column.null_count < len(column) and (
            message := conflict(field.name, column.type, partition.place, field.type, "its dtypes")
        ):
            raise FsaucError(message)
    return partition


def _independent(graph: dict[Any, Any], keys: list[Any]) -> list[dict[Any, Any]] | None:
    """The tasks behind each key, unless they need the cluster or overlap much."""
    budget, graphs = 4 * len(graph), []
    for key in keys:
        own, stack = {}, [key]
        while stack:
            if (needed := stack.pop()) in own:
                continue
            task = graph.get(needed)
            budget -= 1
            # A persisted partition is a future: it is not in the graph, or stands for itself.
            if budget < 0 or not callable(task) or isinstance(task, P2PBarrierTask):
                return None
            if needed in task.dependencies:
                return None
            own[needed] = task
            stack.extend(task.dependencies)
        graphs.append(own)
    return graphs
