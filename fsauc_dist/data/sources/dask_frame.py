"""A Dask DataFrame, which may be filtered or computed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch, Kind, conflict, kind_of
from fsauc_dist.data.sources.base import Expected, Names, Partition, RowMapper, Source, indexed
from fsauc_dist.data.sources.dask_columns import unfused
from fsauc_dist.data.sources.memory import TablePartition, as_text, frame_source, frame_to_partition
from fsauc_dist.data.sources.names import folded
from fsauc_dist.data.sources.spool import spool_source
from fsauc_dist.data.sources.view import View
from fsauc_dist.data.sources.where import Filter, with_tested
from fsauc_dist.engines.dask import DaskEngine
from fsauc_dist.engines.dask_private import (
    DataNode,
    P2PBarrierTask,
    convert_legacy_graph,
    meta_of,
    raised_by_parquet_reader,
)
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError

PLACE = "the Dask DataFrame"


@dataclass(frozen=True)
class _Rules:
    """What every partition must hold. Dask takes its types from the first, and checks no other."""

    schema: pa.Schema
    categories: frozenset[str]
    view: View

    def conform(self, frame: pd.DataFrame, place: str) -> tuple[TablePartition, pd.Index]:
        table = self.view.renamed(frame_to_partition(frame, place).table)
        for field in self.schema:
            if (k := table.schema.get_field_index(field.name)) < 0:
                raise FsaucError(f"Column {field.name!r} is not in {place}. Add or exclude it.")
            column = table.column(k)
            if column.null_count == len(column):
                continue
            kinds = kind_of(field.type), kind_of(column.type)
            if kinds == (Kind.TEXT, Kind.NUMBER) and frame.dtypes.iloc[k] == "object":
                table = table.set_column(k, field.name, as_text(frame.iloc[:, k]))
            elif message := conflict(field.name, column.type, place, field.type, "its dtypes"):
                raise FsaucError(message)
            elif field.name in self.categories and _is_rounded(column):
                raise FsaucError(
                    f"Column {field.name!r} in {place} has codes above 2**53 that became floats, "
                    "which merges them. Read it with dtype_backend='numpy_nullable'."
                )
        table, index = self.view.filtered(table, frame.index)
        return TablePartition(table, place), index


def _is_rounded(column: pa.ChunkedArray) -> bool:
    """pandas turns integers with gaps into floats."""
    gaps = pa.types.is_float64(column.type) and column.null_count > 0
    return gaps and pc.max(pc.abs(column)).as_py() >= 2**53


def _conform(frame: pd.DataFrame, rules: _Rules, number: int) -> TablePartition:
    return rules.conform(frame, _place(number))[0]


class GraphPartition(Partition):
    """Computed within the task that uses it, so that no frame waits in memory or is sent."""

    computed = True

    def __init__(self, graph: dict[Any, Any], key: Any, rules: _Rules, number: int) -> None:
        self._graph, self._key, self._rules, self._number = graph, key, rules, number
        self.place = _place(number)

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        try:
            frame = dask.get(self._graph, self._key)
        except Exception as error:
            if not raised_by_parquet_reader(error):  # It is the user's own, and stays as it is.
                raise
            remedy = (
                "Check that its files are whole, agree on their columns, and are on storage that "
                "every worker shares."
            )
            raise storage.failure(error, "compute", self.place, remedy) from None
        return _conform(frame, self._rules, self._number).batches(columns, rows)


class DaskSource(Source):
    portable = False

    def __init__(
        self, frame: dd.DataFrame, session: Session, expected: Expected, where: Filter | None
    ) -> None:
        changed = {name: str(name) for name in frame.columns if not isinstance(name, str)}
        self._frame, self._session = frame.rename(columns=changed) if changed else frame, session
        empty = frame_source(meta_of(self._frame), PLACE)
        types = dict(zip(empty.schema.names, empty.schema.types, strict=True))
        # An object column may hold text, lists or decimals: only its values tell.
        objects = [name for name, dtype in self._frame.dtypes.items() if dtype == "object"]
        if expected.needed:  # Scoring reads no column that it has not named.
            used = set(map(folded, with_tested(expected.names, where)))
            objects = [name for name in objects if folded(name) in used]
        if objects:
            head = self._frame[objects].partitions[0].map_partitions(pd.DataFrame.head, 10_000)
            seen = frame_source(head.compute(), _place(0))
            empty.flaws.update(seen.flaws)
            empty.notes.update(seen.notes)
            for field in seen.schema:
                unknown = pa.types.is_null(field.type) and field.name not in seen.flaws
                types[field.name] = pa.string() if unknown else field.type
        super().__init__(PLACE, pa.schema(types))
        self.flaws, self.notes = empty.flaws, empty.notes
        self._categories = frozenset(expected.levels)
        self._view = View.onto(self, expected, where)

    def _partitions(self, columns: list[str]) -> list[Partition]:
        schema = pa.schema(map(self.schema.field, with_tested(columns, self._view.where)))
        rules = _Rules(schema, self._categories, self._view)
        with unfused():  # Fusing would change the model.
            frame = self._frame[self._view.stored(columns)].optimize()
            keys, graph = frame.__dask_keys__(), convert_legacy_graph(dict(frame.__dask_graph__()))
            if (graphs := _independent(graph, keys)) is not None:
                return [GraphPartition(graphs[k], key, rules, k) for k, key in enumerate(keys)]

            # After a shuffle or an aggregate, partitions share work that must be done just once.
            shared = dask.delayed(rules, traverse=False)
            parts = [dask.delayed(_conform)(d, shared, k) for k, d in enumerate(frame.to_delayed())]
            if isinstance(engine := self._session.engine, DaskEngine):
                return engine.client.compute(parts)  # Futures, which a task sees as partitions
            return spool_source(parts, columns, self._session, delayed=True).partitions(columns)

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        self.check(columns)
        # A model takes a column in whichever type it comes, so the frame's types bind nothing.
        names = with_tested(columns, self._view.where)
        rules = _Rules(pa.schema((n, pa.null()) for n in names), self._categories, self._view)

        def score(frame: pd.DataFrame) -> Any:
            partition, index = rules.conform(frame, PLACE)
            return indexed(mapper(partition.batches(columns, rows)), index, name)

        meta = indexed(np.empty(0), meta_of(self._frame).index, name)
        return self._frame[self._view.stored(columns)].map_partitions(score, meta=meta)


def _place(number: int) -> str:
    return f"partition {number} of {PLACE}"


def _independent(graph: dict[Any, Any], keys: list[Any]) -> list[dict[Any, Any]] | None:
    """The tasks behind each key, or None if they need the cluster or if two keys share any work.

    Shared work that ran once for each partition could give each other rows, if it is random.
    """
    claimed, graphs = set(), []
    for key in keys:
        tasks, stack = {}, [key]
        while stack:
            if (needed := stack.pop()) in tasks:
                continue
            task = graph.get(needed)
            # A persisted partition is a future: it is not in the graph, or stands for itself.
            if not callable(task) or needed in task.dependencies:
                return None
            if needed in claimed or isinstance(task, P2PBarrierTask):
                return None
            tasks[needed] = task
            stack.extend(task.dependencies)
        claimed |= {name for name, task in tasks.items() if not isinstance(task, DataNode)}
        graphs.append(tasks)
    return graphs
