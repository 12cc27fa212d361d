"""The exact AUC of any model's scores."""

from typing import Any

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.sources.memory import TableSource, attach
from fsauc_dist.data.sources.open import is_dask, is_ray, open_source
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
    if any(map(is_ray, columns.values())):
        raise FsaucError("Ray Datasets cannot be matched by position. Use fsauc_dist.evaluate.")
    if any(map(is_dask, columns.values())):
        from fsauc_dist.data.sources import dask_columns
    if all(map(is_dask, columns.values())):
        data: Any = dask_columns.side_by_side(columns)
    else:
        if any(map(is_dask, columns.values())):
            dask_columns.check_same_order(*columns.values())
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
