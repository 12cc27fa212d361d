"""From whatever the user passes as data to a `Source`."""

import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist import storage
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.csv import CsvSource
from fsauc_dist.data.sources.files import list_files
from fsauc_dist.data.sources.memory import TableSource, attach, frame_to_table, matrix_to_table
from fsauc_dist.data.sources.parquet import ParquetSource
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError


def is_matrix(data: Any) -> bool:
    return isinstance(data, np.ndarray) or sp.issparse(data)


def in_memory(data: Any) -> bool:
    return is_matrix(data) or isinstance(data, pd.DataFrame | pa.Table | pa.RecordBatch)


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
        table = data.table
        for role, values in arrays.items():
            table = attach(table, f"__{role}__", values.compute() if is_dask(values) else values)
        data = TableSource(table, data.place, data.flaws)
    elif arrays and is_dask(data):
        from fsauc_dist.data.sources import dask_columns

        columns = {names[role]: values for role, values in arrays.items()}
        data = dask_columns.attach(data, _as_dask_frame(data), columns)
    elif arrays:
        raise FsaucError(f"For this data, {next(iter(arrays))} must be the name of a column.")
    return data, names


def open_memory(data: Any) -> TableSource:
    if is_matrix(data):
        return TableSource(matrix_to_table(data), "the matrix")
    if isinstance(data, pd.DataFrame):
        table, flaws = frame_to_table(data, "the DataFrame")
        return TableSource(table, "the DataFrame", flaws)
    return TableSource(pa.table(data), "the table")


def open_source(data: Any, session: Session, expected: Expected) -> Source:
    if isinstance(data, Source):
        return data
    if in_memory(data):
        return open_memory(data)
    if is_dask(data) and getattr(data, "ndim", 0) == 2:
        from fsauc_dist.data.sources.dask_frame import DaskSource

        return DaskSource(_as_dask_frame(data), session)
    if is_ray(data):
        from fsauc_dist.data.sources.ray_dataset import RaySource

        return RaySource(data)

    locations = list(data) if isinstance(data, list | tuple) else [data]
    if not locations or not all(isinstance(item, str | os.PathLike) for item in locations):
        raise FsaucError(
            f"Cannot use this {type(data).__name__} as data. Pass a DataFrame, an Arrow table, "
            "a Ray Dataset, a matrix, or the path of Parquet or CSV files."
        )
    others = f" and {len(locations) - 1:,} more" if len(locations) > 1 else ""
    place = storage.redact(os.fspath(locations[0])) + others
    files = list_files(locations, session.storage_options)
    if all(file.is_text for file in files):
        return CsvSource(files, place, session, list(expected.levels))
    return ParquetSource(files, place, session.engine)


def _as_dask_frame(data: Any) -> Any:
    if hasattr(data, "columns"):
        return data
    import dask.dataframe as dd

    return dd.from_dask_array(data, columns=[f"x{j}" for j in range(data.shape[1])])
