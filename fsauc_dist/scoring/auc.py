"""The exact AUC of any model's scores."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from fsauc_dist.data.census import count_labels
from fsauc_dist.data.labels import Label, Labels
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.memory import TableSource, attach
from fsauc_dist.data.sources.open import is_dask, is_ray, open_source
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.scoring.ranking import GivenScores, Recipe, rank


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
    data = _as_table(columns)
    if engine == "auto" and not is_dask(data):
        engine = "local"
    with open_session(engine) as session:
        source = open_source(data, session, Expected())
        scan = Scan(session.engine, list(enumerate(source.partitions(reader.columns))))
        met: dict[str, Label] = {}
        for counts in count_labels(scan, reader):
            if len(met := counts.met | met) > 1:
                break
        reader = replace(reader, labels=Labels.choose(reader.label, met, None, source.place))
        return rank(scan, source.place, reader, Recipe(GivenScores("y_score")), 1.0).roc.auc


def _as_table(columns: dict[str, Any]) -> Any:
    """A Dask DataFrame if every column is lazy, and otherwise a table in memory."""
    if lazy := [name for name, values in columns.items() if is_dask(values)]:
        from fsauc_dist.data.sources import dask_columns

        if len(lazy) == len(columns):
            return dask_columns.side_by_side(columns)
        dask_columns.check_same_order(*columns.values())
        columns = columns | {name: columns[name].compute() for name in lazy}
    table = pa.table({"": pa.nulls(len(columns["y_true"]))})
    for name, column in columns.items():
        table = attach(table, name, column)
    return TableSource(table, "the arguments")
