"""From whatever the user passes as data to a `Source`."""

import os
import posixpath
import sys
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist import storage
from fsauc_dist.data.sources.arrow_types import without_views
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.delta import delta_at, delta_snapshot
from fsauc_dist.data.sources.files import ICEBERG_METADATA, list_files, refusal, table_format
from fsauc_dist.data.sources.memory import TableSource, attach, frame_source, matrix_to_table
from fsauc_dist.data.sources.parquet import ParquetSource
from fsauc_dist.data.sources.snapshot import Snapshot
from fsauc_dist.data.sources.spool import spool_polars
from fsauc_dist.data.sources.where import Filter
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, require


def is_matrix(data: Any) -> bool:
    return isinstance(data, np.ndarray) or sp.issparse(data)


def in_memory(data: Any) -> bool:
    tabular = isinstance(data, pd.DataFrame | pa.Table | pa.RecordBatch)
    return tabular or is_matrix(data) or _is(data, "polars", "DataFrame")


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def is_ray(data: Any) -> bool:
    return type(data).__module__.startswith("ray.data")


def engine_for(data: Any, engine: Any) -> Any:
    """A Ray Dataset's blocks are out of a Dask worker's reach."""
    if not is_ray(data):
        return engine
    if engine not in ("auto", "ray", "local"):
        raise FsaucError("A Ray Dataset cannot be read by Dask workers. Pass engine='ray'.")
    if not __import__("ray").is_initialized():
        raise FsaucError("The Ray Dataset's cluster is not running. Call ray.init() first.")
    return "ray" if engine == "auto" else engine


def with_columns(data: Any, **given: Any) -> tuple[Any, dict[str, Any]]:
    """Turn labels and weights given as arrays into columns. Return the data and their names."""
    arrays = {role: v for role, v in given.items() if not isinstance(v, str | int | None)}
    names: dict[str, Any] = {
        role: None if value is None else str(value) for role, value in given.items()
    }
    names |= {role: f"__{role}__" for role in arrays}
    if arrays and in_memory(data):
        data = open_memory(data)
        for role, values in arrays.items():
            values = values.compute() if is_dask(values) else values
            data.table = attach(data.table, names[role], values)
        data.schema = data.table.schema
    elif arrays and is_dask(data):
        from fsauc_dist.data.sources import dask_columns

        columns = {names[role]: values for role, values in arrays.items()}
        data = dask_columns.attach(data, columns)
    elif arrays:
        raise FsaucError(f"For this data, {next(iter(arrays))} must be the name of a column.")
    return data, names


def open_memory(data: Any) -> TableSource:
    if is_matrix(data):
        return TableSource(matrix_to_table(data), "the matrix")
    if isinstance(data, pd.DataFrame):
        return frame_source(data, "the DataFrame")
    if _is(data, "polars", "DataFrame"):
        return TableSource(without_views(data.to_arrow()), "the Polars DataFrame")
    return TableSource(without_views(pa.table(data)), "the table")


def open_source(data: Any, session: Session | None, expected: Expected) -> Source:
    """Data in memory needs a session only for its filter."""
    where = Filter.parse(session.where) if session else None
    if isinstance(data, TableSource):
        return data.as_asked(expected, where)
    if isinstance(data, Source):
        return data
    if in_memory(data):
        return open_memory(data).as_asked(expected, where)
    assert session is not None
    if is_dask(data) and getattr(data, "ndim", 0) == 2:
        from fsauc_dist.data.sources.dask_columns import as_frame
        from fsauc_dist.data.sources.dask_parquet import open_dask

        return open_dask(as_frame(data, expected.needed), session, expected, where)
    if is_ray(data):
        from fsauc_dist.data.sources.ray_dataset import RaySource

        return RaySource(data, expected, where)
    if _is(data, "polars", "LazyFrame"):
        return spool_polars(data, session, expected, where)
    if snapshot := storage.retried(lambda: _snapshot(data, session.storage_options)):
        return snapshot.source(session.engine, expected, where)

    locations = list(data) if isinstance(data, list | tuple) else [data]
    if not locations or not all(isinstance(item, str | os.PathLike) for item in locations):
        raise FsaucError(
            f"Cannot use this {type(data).__name__} as data. Pass a DataFrame, an Arrow table, "
            "a Ray Dataset, a matrix, a Delta or Iceberg table, or the path of Parquet or CSV."
        )
    others = f" and {len(locations) - 1:,} more" if len(locations) > 1 else ""
    place = storage.redact(os.fspath(locations[0])) + others
    files = list_files(locations, session.storage_options)
    if all(file.is_text for file in files):
        require("csv", "Reading CSV", "duckdb")
        from fsauc_dist.data.sources.csv import CsvSource

        return CsvSource(files, place, session, expected, where)
    return ParquetSource(files, place, session.engine, expected, where)


def _snapshot(data: Any, options: storage.StorageOptions) -> Snapshot | None:
    """The files, if the data is a table, or the path of one with perhaps an @ and a version."""
    if _is(data, "deltalake", "DeltaTable"):
        return delta_snapshot(data, options)
    if _is(data, "pyiceberg.table", "Table"):
        from fsauc_dist.data.sources.iceberg import iceberg_snapshot

        return iceberg_snapshot(data, options, None)
    if isinstance(data, list | tuple) and len(data) == 1:
        data = data[0]
    if not isinstance(data, str | os.PathLike):
        return None
    fs, path = storage.resolve(data, options)
    url, suffix = path if storage.is_local(fs) else os.fspath(data).rstrip("/"), None
    with storage.naming("list", url):
        if "@" in posixpath.basename(path) and not fs.exists(path):
            url, _, suffix = url.rpartition("@")
            path = path.rpartition("@")[0].rstrip("/")
        kind = "Iceberg" if ICEBERG_METADATA.search(path) else table_format(fs, path)
    if kind == "Hudi":
        raise refusal(kind, storage.redact(url), path)
    if kind == "Iceberg":
        require("iceberg", "Reading an Iceberg table", "pyiceberg")
        from fsauc_dist.data.sources.iceberg import iceberg_at

        return iceberg_at(url, options, suffix)
    return delta_at(url, options, suffix) if kind else None


def _is(data: Any, module: str, name: str) -> bool:
    """An optional library that has not been imported has no instances."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))
