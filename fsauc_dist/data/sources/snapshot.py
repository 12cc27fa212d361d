"""The current files of a Delta or Iceberg table, read as Parquet by any engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.arrow_types import plain_type
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.files import File
from fsauc_dist.data.sources.footer import Declared
from fsauc_dist.data.sources.hive import Keys
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.data.sources.parquet import ParquetSource
from fsauc_dist.data.sources.where import Filter
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError


@dataclass(frozen=True)
class Snapshot:
    place: str
    version: str  # with the table's own id
    declared: Declared
    files: list[File]
    keys: list[Keys]  # each file's partition values

    def source(self, engine: Engine, expected: Expected, where: Filter | None) -> Source:
        old = self.declared
        spelled = respelling_one(old.schema.names, expected.names)
        new = {name: spelled.get(name, name) for name in old.schema.names}
        declared = Declared(
            pa.schema((new[field.name], plain_type(field.type)) for field in old.schema),
            {stored: new[name] for stored, name in old.by_name.items()},
            {number: new[name] for number, name in old.by_id.items()},
        )
        keys = [{new[name]: value for name, value in own.items()} for own in self.keys]
        source = ParquetSource(self.files, self.place, engine, expected, where, keys, declared)
        source.stamp = f"{self.version}:{source.stamp}"
        return source


@contextmanager
def reading(kind: str, place: str) -> Iterator[None]:
    try:
        yield
    except FsaucError:
        raise
    except Exception as error:  # Each library and store has exception classes of its own.
        raise FsaucError(
            f"Cannot read the {kind} table {place}: {storage.redact(error).strip()[:600]}. "
            "Check the path and storage_options, or export the table's rows as Parquet."
        ) from None
