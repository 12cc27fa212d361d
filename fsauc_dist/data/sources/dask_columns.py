"""Putting separate Dask columns side by side, without mixing up their rows."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import sparse as sp

from fsauc_dist.data.sources.base import one_column
from fsauc_dist.data.sources.memory import SPARSE_COLUMN, matrix_to_table
from fsauc_dist.engines.dask_private import blocks_are_sparse
from fsauc_dist.errors import FsaucError


def unfused() -> Any:
    """Dask would otherwise fuse partitions by the share of the file's columns that is read."""
    return dask.config.set({"optimization.tune.active": False})


def _lowered(column: Any) -> Any:
    return column.optimize() if isinstance(column, dd.DataFrame | dd.Series) else column


def check_same_order(*columns: Any) -> None:
    """Each run of a shuffle may order the rows anew, so all columns must come from the same run."""

    def shuffles(column: Any) -> frozenset[str]:
        keys = _lowered(column).__dask_graph__() if dask.is_dask_collection(column) else ()
        names = (key[0] if isinstance(key, tuple) else key for key in keys)
        return frozenset(n for n in names if str(n).startswith(("zpartd-", "shuffle-barrier-")))

    if len(set(map(shuffles, columns))) > 1:
        raise FsaucError(
            "These columns are computed apart, after a merge, sort or shuffle, so their rows may "
            "not line up. Pass Series of one DataFrame, or call persist() on it first."
        )


def as_frame(data: Any, needed: Sequence[str] = ()) -> dd.DataFrame:
    """An array's columns are x0, x1, …, or one sparse vector, unless a model needs the other."""
    if not isinstance(data, da.Array):
        return data
    if not (list(needed) == [SPARSE_COLUMN] if needed else blocks_are_sparse(data)):
        if blocks_are_sparse(data):
            data = data.map_blocks(lambda block: block.toarray(), meta=np.empty((0, 0), data.dtype))
        return dd.from_dask_array(data, columns=[f"x{j}" for j in range(data.shape[1])])
    name, graph = f"fsauc-sparse-{uuid.uuid4().hex}", dict(data.__dask_graph__())
    known, count = not np.isnan(data.shape[0]), data.numblocks[0]
    starts = np.cumsum([0, *data.chunks[0]]).tolist() if known else [0] * count
    for k, blocks in enumerate(data.__dask_keys__()):
        graph[name, k] = (partial(_sparse_frame, starts[k]), *blocks)
    meta = _sparse_frame(0, sp.csr_array((0, 1), dtype=data.dtype))
    divisions = (*starts[:-1], starts[-1] - 1) if known else (None,) * (count + 1)
    return dd.from_graph(graph, meta, divisions, [(name, k) for k in range(count)], "fsauc-sparse")


def _sparse_frame(start: int, *blocks: Any) -> pd.DataFrame:
    vectors = matrix_to_table(sp.hstack(list(map(sp.csr_array, blocks)), "csr"))[0]
    index = pd.RangeIndex(start, start + len(vectors))
    return pd.DataFrame({SPARSE_COLUMN: pd.arrays.ArrowExtensionArray(vectors)}, index)


def attach(data: Any, columns: dict[str, Any]) -> dd.DataFrame:
    """The data as a DataFrame with more columns, matched by index or, in an array, by position."""
    frame = as_frame(data := _with_lengths(data) if isinstance(data, da.Array) else data)
    for name, given in columns.items():
        role, values = name.strip("_"), one_column(given)
        if isinstance(data, da.Array) or not isinstance(values, dd.Series):
            check_same_order(data, values)
        try:
            if isinstance(data, da.Array):
                values = _with_lengths(values).reshape(-1).rechunk(data.chunks[:1])
            elif not dask.is_dask_collection(values):
                raise ValueError("it is not a Dask collection")
            frame = frame.assign(**{name: values})
        except ValueError as error:
            raise FsaucError(
                f"Cannot match the {role} to the data's rows ({error}). Pass a column of the same "
                "Dask DataFrame, or for a Dask array, one value for each row."
            ) from None
    return frame


def _with_lengths(values: Any) -> da.Array:
    """Arrays from one frame may be cut into blocks differently, so rows are paired by counting."""
    array = values.to_dask_array() if isinstance(values, dd.Series) else da.asarray(values)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def side_by_side(columns: dict[str, Any]) -> dd.DataFrame:
    """Join by position. Dask's own joins go by the index, which may repeat or be unknown."""
    if any(values.ndim != 1 for values in columns.values()):
        raise FsaucError("Labels, scores and weights must each be one column.")
    arrays = [values for values in columns.values() if isinstance(values, da.Array)]
    meta = pd.DataFrame({name: pd.Series(dtype=values.dtype) for name, values in columns.items()})
    with unfused():
        if arrays:
            check_same_order(*columns.values())
        if len(arrays) == len(columns) and all(a.shape[0] == arrays[0].shape[0] for a in arrays):
            columns = {name: values.rechunk(arrays[0].chunks) for name, values in columns.items()}
        counts = {name: _lowered(values).npartitions for name, values in columns.items()}
        if len(set(counts.values())) > 1:
            shown = ", ".join(f"{name} {count}" for name, count in counts.items())
            raise FsaucError(
                f"The partition counts differ: {shown}. Pass Series of one DataFrame, or call "
                "persist() on it first."
            )
        join = partial(_join, list(columns))
        if not arrays:  # As one expression, the Series share any shuffle.
            return dd.map_partitions(join, *columns.values(), meta=meta, enforce_metadata=False)
        pieces = [list(values.to_delayed()) for values in columns.values()]
    graph: dict[Any, Any] = {}
    for parts in pieces:  # Each part carries its whole column's graph.
        graph.update(parts[0].__dask_graph__())
    keys = [(f"fsauc-join-{uuid.uuid4().hex}", k) for k in range(len(pieces[0]))]
    for key, *parts in zip(keys, *pieces, strict=True):
        graph[key] = (join, *(part.key for part in parts))
    return dd.from_graph(graph, meta, (None,) * (len(keys) + 1), keys, "fsauc-join")


def _join(names: list[str], *parts: Any) -> pd.DataFrame:
    if len(set(map(len, parts))) > 1:
        raise FsaucError(
            f"Partitions of {', '.join(names)} differ in length. Take them from one DataFrame."
        )
    return pd.DataFrame({n: getattr(p, "array", p) for n, p in zip(names, parts, strict=True)})
