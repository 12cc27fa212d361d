"""The files of one version of a Delta or Iceberg table, read as Parquet by any engine."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.arrow_types import plain_type
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.declared import Declared
from fsauc_dist.data.sources.files import File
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
    flaws: dict[str, str] = field(default_factory=dict)  # Columns that cannot be read, and why

    def source(self, engine: Engine, expected: Expected, where: Filter | None) -> Source:
        old = self.declared
        spelled = respelling_one(old.schema.names, expected.names)
        new = {name: spelled.get(name, name) for name in old.schema.names}
        declared = replace(
            old,
            schema=pa.schema(
                own.with_name(new[own.name]).with_type(plain_type(own.type)) for own in old.schema
            ),
            defaults={new[name]: value for name, value in old.defaults.items()},
            unstored=frozenset(new[name] for name in old.unstored),
        )
        keys = [{new[name]: value for name, value in own.items()} for own in self.keys]
        source = ParquetSource(self.files, self.place, engine, expected, where, keys, declared)
        source.stamp = f"{self.version}:{source.stamp}"
        source.flaws |= {new[name]: flaw for name, flaw in self.flaws.items()}
        return source


def parse_version(suffix: str, place: str) -> int | datetime:
    """What follows the @ in a table's path: a number, or a time, by default in UTC."""
    if number := re.fullmatch(r"[vV]?(-?[0-9]+)", suffix):
        return int(number[1])
    try:
        time = datetime.fromisoformat(suffix)
    except ValueError:
        raise FsaucError(
            f"{suffix!r} is no version of the table {place}. After the @, write a version or a "
            "snapshot's id, as in @v3, or a time, as in @2024-06-01T12:00."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def reading(kind: str, place: str) -> AbstractContextManager[None]:
    remedy = "Check the path and storage_options, or export the table's rows as Parquet."
    return storage.naming(f"read the {kind} table", place, remedy)
