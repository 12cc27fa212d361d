"""The exact AUC of any model's scores."""

import uuid
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.sources.memory import TableSource, attach
from fsauc_dist.data.sources.open import is_dask, open_source
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.scoring.ranking import rank


def roc_auc_score(
    y_true: Any, y_score: Any, sample_weight: Any = None, *, engine: Any = "auto"
) -> float:
    """The exact area under the ROC curve, with ties counting half, in bounded memory.

    The arguments are columns of equal length, matched by position: all in memory, or Dask Series
    or arrays with the same partitions. The positive class is the larger number, or true or yes.

    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    columns = {"y_true": y_true, "y_score": y_score, "sample_weight": sample_weight}
    columns = {name: values for name, values in columns.items() if values is not None}
    reader = Reader(["y_score"], "y_true", None if sample_weight is None else "sample_weight")
    if all(map(is_dask, columns.values())):
        data = _side_by_side(columns)
    else:
        values = {name: v.compute() if is_dask(v) else v for name, v in columns.items()}
        table = pa.table({"": pa.nulls(len(values["y_true"]))})
        for name, column in values.items():
            table = attach(table, name, column)
        data = TableSource(table, "the arguments")
        engine = "local" if engine == "auto" else engine
    with open_session(engine) as session:
        source = open_source(data, session)
        partitions = source.partitions(reader.columns)
        return rank(partitions, source.place, reader, _given, None, 1.0, session.engine).roc.auc


def _given(batch: Batch) -> Array:
    scores = batch.numbers(["y_score"])[0]
    if np.isnan(scores).any():
        raise batch.error("y_score", "has missing values", "Give every row a score.")
    return scores


def _side_by_side(columns: dict[str, Any]) -> Any:
    """Join by position. Dask's own joins go by the index, which may repeat or be unknown."""
    import dask
    import dask.dataframe as dd

    if any(values.ndim != 1 for values in columns.values()):
        raise FsaucError("Labels, scores and weights must each be one column.")
    arrays = [values for values in columns.values() if hasattr(values, "chunks")]
    if len(arrays) == len(columns) and all(a.shape[0] == arrays[0].shape[0] for a in arrays):
        columns = {name: values.rechunk(arrays[0].chunks) for name, values in columns.items()}
    # Dask would otherwise fuse each column's partitions in its own way.
    with dask.config.set({"optimization.tune.active": False}):
        pieces = [list(values.to_delayed()) for values in columns.values()]
    if len(set(map(len, pieces))) > 1:
        counts = ", ".join(f"{name} {len(p)}" for name, p in zip(columns, pieces, strict=True))
        raise FsaucError(f"The partition counts differ: {counts}. Take them from one DataFrame.")
    graph: dict[Any, Any] = {}
    for parts in pieces:  # Each part carries its whole column's graph.
        graph.update(parts[0].__dask_graph__())
    keys = [(f"fsauc-join-{uuid.uuid4().hex}", k) for k in range(len(pieces[0]))]
    for key, *parts in zip(keys, *pieces, strict=True):
        graph[key] = (partial(_join, list(columns)), [part.key for part in parts])
    meta = pd.DataFrame({name: pd.Series(dtype=values.dtype) for name, values in columns.items()})
    return dd.from_graph(graph, meta, (None,) * (len(keys) + 1), keys, "fsauc-join")


def _join(names: list[str], parts: list[Any]) -> pd.DataFrame:
    if len(set(map(len, parts))) > 1:
        raise FsaucError(
            f"Partitions of {', '.join(names)} differ in length. Take them from one DataFrame."
        )
    return pd.DataFrame({n: getattr(p, "array", p) for n, p in zip(names, parts, strict=True)})
