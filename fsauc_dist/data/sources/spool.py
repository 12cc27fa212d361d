"""Writing partitions as Parquet, for data that cannot be read where it is."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from fsauc_dist import storage
from fsauc_dist.data.sources.base import Expected, Partition
from fsauc_dist.data.sources.files import list_files
from fsauc_dist.data.sources.parquet import ParquetSource
from fsauc_dist.data.sources.where import Filter
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError


def write_tables(fs: AbstractFileSystem, path: str, tables: Iterable[pa.RecordBatch]) -> int:
    """Write batches of one schema, and count the rows. No batches make no file.

    Only the writing is blamed on the path: an error in making a batch stays as it is.
    """
    remedy = f"{storage.CHECK_ROOM} All workers must share it (for temporary files, scratch)."
    writing, rows, writer = partial(storage.naming, "write", path, remedy), 0, None
    with ExitStack() as stack:
        for table in tables:
            with writing():
                if writer is None:
                    stream = stack.enter_context(fs.open(path, "wb"))
                    writer = stack.enter_context(pq.ParquetWriter(stream, table.schema))
                writer.write_batch(table)
            rows += table.num_rows
        with writing():
            stack.close()
    return rows


def _write(partition: Partition, columns: list[str], fs: AbstractFileSystem, path: str) -> int:
    return write_tables(fs, path, (batch.table for batch in partition.batches(columns, 2**17)))


def spool_source(
    parts: list[Any], columns: list[str], session: Session, delayed: bool = False
) -> ParquetSource:
    """A temporary Parquet copy of partitions, or of Dask's delayed partitions."""
    folder = session.temporary_folder()
    fs, path = storage.resolve(folder, session.storage_options)
    calls = [(part, columns, fs, f"{path}/part-{k}.parquet") for k, part in enumerate(parts)]
    if delayed:
        import dask

        written = dask.compute(*(dask.delayed(_write)(*call) for call in calls))
    else:
        written = list(session.engine.map(_write, calls))
    if not sum(written):
        raise FsaucError("There are no rows in the data. Check its filters.")
    files = list_files([folder], session.storage_options)
    return ParquetSource(files, "the data", session.engine, Expected(), keys=[{} for _ in files])


def spool_polars(
    frame: Any, session: Session, expected: Expected, where: Filter | None
) -> ParquetSource:
    """A temporary Parquet copy of a LazyFrame, which Polars computes once, as a stream."""
    import polars as pl

    place, target = "the Polars LazyFrame", storage.join(session.temporary_folder(), "data.parquet")
    fs, path = storage.resolve(target, session.storage_options)

    def write() -> None:
        with fs.open(path, "wb") as stream:
            frame.sink_parquet(stream, row_group_size=2**17)

    try:
        storage.retried(write)
    except (pl.exceptions.PolarsError, OSError) as error:
        remedy = "Check its query, and the free space."
        raise storage.failure(error, "compute", f"{place} into a temporary file", remedy) from None
    file = replace(list_files([target], session.storage_options)[0], original=place)
    source = ParquetSource([file], place, session.engine, expected, where, keys=[{}])
    source.stamp = None  # The copy's name says nothing of its rows.
    return source
