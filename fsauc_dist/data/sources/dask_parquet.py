"""A Dask DataFrame that only reads Parquet, opened as its files, so that it skips pandas."""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.base import Expected, Names, Partition, RowMapper, Source
from fsauc_dist.data.sources.dask_frame import PLACE, DaskSource
from fsauc_dist.data.sources.files import File, natural, refuse_part_of_table, stamp_of
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.data.sources.parquet import ParquetSource
from fsauc_dist.data.sources.where import Condition, Filter, both
from fsauc_dist.engines.dask_private import ParquetRead, parquet_read
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, warn


def open_dask(
    frame: dd.DataFrame, session: Session, expected: Expected, where: Filter | None
) -> Source:
    computed = cache(partial(DaskSource, frame, session, expected, where))
    if (read := parquet_read(frame)) is None or not read.paths:
        return computed()
    try:
        if not read.listed:
            refuse_part_of_table(
                read.fs, posixpath.dirname(read.paths[0]), (), "The Dask DataFrame"
            )
    except FsaucError as error:
        warn(str(error))  # The frame is the user's own, and does have those rows.
    try:
        own = _dask_filter(read.filters)
    except FsaucError:  # Such as an Arrow expression, which only Dask can apply
        return computed()
    listed = storage.attempt("list", f"the files of {PLACE}", partial(_files, read))
    files = ParquetSource(listed, PLACE, session.engine, expected, both(own, where))
    spelled = respelling_one([str(name) for name in frame.columns], expected.names)
    dtypes = {spelled.get(str(name), str(name)): dtype for name, dtype in frame.dtypes.items()}
    if not set(files.schema.names).issuperset(dtypes):
        return computed()
    narrow = {f.name for f in files.schema if f.type in (pa.float16(), pa.float32())}
    if own and narrow.intersection(own.columns):  # To Dask's filters, a float32 is never 0.1.
        return computed()
    fields = [_as_in_frame(files.schema.field(name), dtype) for name, dtype in dtypes.items()]
    if read.whole:  # Dask sees only the first file's columns.
        seen = {*dtypes, *read.columns, *files.optional}
        fields += [f for f in files.schema if f.name in files.stored and f.name not in seen]
    source = _FilesOfFrame(files, pa.schema(fields), computed)
    if where:
        where.checked(source.schema, source.flaws, PLACE)
    return source


class _FilesOfFrame(Source):
    def __init__(self, files: Source, schema: pa.Schema, computed: Callable[[], Source]) -> None:
        super().__init__(PLACE, schema)
        self._files, self._computed = files, computed
        self.stamp, self.flaws, self.notes = files.stamp, files.flaws, files.notes

    def _partitions(self, columns: list[str]) -> list[Partition]:
        return self._files.partitions(columns)

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        """Through the frame, so that the result has its index and its partitions."""
        self.check(columns)
        return self._computed().map_rows(mapper, columns, rows, name)


def _as_in_frame(field: pa.Field, dtype: Any) -> pa.Field:
    if isinstance(dtype, pd.CategoricalDtype) and not pa.types.is_dictionary(field.type):
        return field.with_type(pa.dictionary(pa.int32(), field.type))
    return field


def _dask_filter(filters: Any) -> Filter | None:
    """To Dask, unlike pyarrow, a missing value is unequal to everything."""

    def translated(condition: Condition) -> Condition:
        if condition.operator not in ("!=", "not in"):
            return condition
        values = tuple(value for value in condition.values if not pd.isna(value))
        return replace(condition, operator="not in", values=values)

    given = Filter.parse(filters)
    return given and given.changed(translated)


def _files(read: ParquetRead) -> list[File]:
    # A cached listing would hide a file that has changed.
    fs, folders = read.fs, dict[str, list[str]]()
    if fs.async_impl:
        fs = type(fs)(*fs.storage_args, **fs.storage_options | {"use_listings_cache": False})
    for path in read.paths:
        folders.setdefault(posixpath.dirname(path), []).append(path)
    infos: dict[str, Any] = {}
    for folder, paths in folders.items():
        if len(paths) > 1 and fs.async_impl and "://" not in folder:  # One request for all
            infos |= {info["name"]: info for info in fs.ls(folder, detail=True)}
        infos |= {path: fs.info(path) for path in paths if path not in infos}
    paths = sorted(read.paths, key=natural)
    return [File(fs, path, infos[path]["size"], stamp_of(infos[path]), "") for path in paths]
