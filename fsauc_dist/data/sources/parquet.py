"""A set of Parquet files as one table."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from fsauc_dist.data.columns import Batch, Kind, conflict, kind_of
from fsauc_dist.data.sources.base import PARTITION_BYTES, Partition, RowMapper, Source, check_names
from fsauc_dist.data.sources.files import File, hive_keys
from fsauc_dist.data.sources.memory import stored_index
from fsauc_dist.data.sources.parquet_file import Footer, RowGroups, read_footers
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError

_FILES_PER_TASK = 64


@dataclass
class ParquetPartition(Partition):
    pieces: list[RowGroups]

    def __post_init__(self) -> None:
        others = f" and the next {len(self.pieces) - 1} files" if len(self.pieces) > 1 else ""
        self.place = self.pieces[0].file.place + others if self.pieces else "no file"

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        for piece in self.pieces:
            yield from piece.batches(columns, rows)

    def index(self, alone: bool) -> pd.Index:
        first, *others = [piece.index(alone) for piece in self.pieces] or [pd.RangeIndex(0)]
        return first.append(others)


class ParquetSource(Source):
    def __init__(self, files: list[File], place: str, engine: Engine) -> None:
        self.stamp = stamp_of_files(files)
        files = [file for file in files if file.size]
        if not files:
            raise FsaucError(f"There are no rows in {place}: its files are empty. Check the path.")
        calls = ((files[k : k + _FILES_PER_TASK],) for k in range(0, len(files), _FILES_PER_TASK))
        keys, above = hive_keys(files)
        footers = []
        known: list[pa.Schema] = []
        for part in engine.map(read_footers, calls):
            for footer in part:  # Equal schemas share one object, so that memory stays flat.
                same = next((s for s in known[-4:] if s.equals(footer.schema)), None)
                if same is None:
                    known.append(same := footer.schema)
                footers.append(Footer(same, footer.groups))

        # A file with no rows often has columns of no type, so it has no say unless all are so.
        layouts: dict[Any, tuple[str, pa.Schema]] = {}
        entries = list(zip(files, footers, keys, strict=True))
        for file, footer, key in [entry for entry in entries if entry[1].groups] or entries[:1]:
            if (id(footer.schema), *key) not in layouts:
                layouts[id(footer.schema), *key] = file.place, _with_keys(footer.schema, key)
        schema, flaws = _unify(list(layouts.values()))
        super().__init__(place, schema)
        self.flaws.update(flaws)
        stored = {name for schema in known for name in schema.names}
        self.optional.update(dict.fromkeys(above - stored, ""))
        for schema in known:
            self.optional.update(stored_index(schema))
        self._parts = list(_group(entries)) or [ParquetPartition([])]

    def _partitions(self, columns: list[str]) -> list[Partition]:
        return list(self._parts)

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: str) -> Any:
        import dask.dataframe as dd

        alone = len({piece.file.path for part in self._parts for piece in part.pieces}) == 1

        def score(partition: Partition, stored: ParquetPartition) -> pd.Series:
            scores = mapper(partition.batches(columns, rows))
            return pd.Series(scores, stored.index(alone), name=name)

        first = ParquetPartition(self._parts[0].pieces[:1])
        meta = pd.Series([], first.index(alone)[:0], float, name)
        parts = self.partitions(columns)
        return dd.from_map(score, parts, self._parts, meta=meta, enforce_metadata=False)


def stamp_of_files(files: list[File]) -> str:
    text = "\n".join(f"{file.path}\t{file.stamp}" for file in files)
    return hashlib.sha256(text.encode()).hexdigest()


def _with_keys(schema: pa.Schema, keys: dict[str, pa.Scalar]) -> pa.Schema:
    """A key is a category, as it is to Dask. A column in the file takes precedence."""
    for name, value in keys.items():
        if name not in schema.names:
            schema = schema.append(pa.field(name, pa.dictionary(pa.int8(), value.type)))
    return schema


def _unify(layouts: list[tuple[str, pa.Schema]]) -> tuple[pa.Schema, dict[str, str]]:
    """All files' columns, and the conflicts, which matter only for the columns in use."""
    first: dict[str, tuple[pa.DataType, str]] = {}
    flaws: dict[str, str] = {}
    for place, schema in layouts:
        check_names(schema.names, place)
        for name, dtype in zip(schema.names, schema.types, strict=True):
            if name not in first or kind_of(first[name][0]) is Kind.EMPTY:
                first[name] = dtype, place
            elif message := conflict(name, dtype, place, *first[name]):
                flaws.setdefault(name, message)
            elif first[name][0] != dtype and pa.types.is_floating(dtype):
                first[name] = pa.float64(), place
    for place, schema in layouts:
        for name in first.keys() - set(schema.names):
            flaws.setdefault(
                name,
                f"Column {name!r} is in {first[name][1]} but not in {place}. "
                f"Add it there, or pass exclude=[{name!r}].",
            )
    return pa.schema({name: dtype for name, (dtype, _) in first.items()}), flaws


def _group(entries: list[tuple[File, Footer, dict[str, pa.Scalar]]]) -> Iterator[ParquetPartition]:
    """Consecutive row groups, up to the size of a partition. A larger one stands alone."""
    pieces: list[RowGroups] = []
    total = 0
    for file, footer, keys in entries:
        for number, _, size in footer.groups:
            new_file = not pieces or pieces[-1].file is not file
            full = total + size > PARTITION_BYTES or (new_file and len(pieces) == _FILES_PER_TASK)
            if pieces and full:
                yield ParquetPartition(pieces)
                pieces, total, new_file = [], 0, True
            if new_file:
                pieces.append(RowGroups(file, [], keys))
            pieces[-1].numbers.append(number)
            total += size
    if pieces:
        yield ParquetPartition(pieces)
