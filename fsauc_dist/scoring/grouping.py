"""Which segment each row is in: by the values of some columns, or by the periods of their times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import DAY, Batch, Kind, is_missing, kind_of, without_dictionary
from fsauc_dist.data.sources.arrow_types import decoded
from fsauc_dist.data.sources.base import Partition, Source
from fsauc_dist.data.zones import Zone
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError, listing

PERIODS = {
    "day": "{0:%Y-%m-%d}",
    "week": "{0:%Y-%m-%d}",
    "month": "{0:%Y-%m}",
    "quarter": "{0.year} Q{0.quarter}",
    "year": "{0.year}",
}
_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class _Values:
    name: str
    column: str  # which holds the values as they were written
    dtype: pa.DataType

    @classmethod
    def of(cls, source: Source, name: str) -> "_Values":
        column = source.copies.get(name, name)
        dtype = _type_of(source, column)
        if pa.types.is_nested(getattr(dtype, "storage_type", dtype)):
            raise FsaucError(
                f"Column {name!r} in {source.place} is {dtype}, which cannot name segments. "
                "Use a column with one value a row."
            )
        if kind_of(dtype) is Kind.EMPTY or dtype in (pa.string(), pa.string_view()):
            dtype = pa.large_string()
        return cls(name, column, pa.float32() if pa.types.is_float16(dtype) else dtype)

    def read(self, batch: Batch) -> pa.Array:
        try:
            values = without_dictionary(batch.table[self.column]).cast(self.dtype)
        except pa.ArrowException as error:
            problem = f"does not fit the type {self.dtype} that it has elsewhere ({error})"
            raise batch.error(self.name, problem, "Give it one type in every file.") from None
        if pa.types.is_floating(self.dtype):  # NaN is missing, and −0 is 0.
            plain = values.to_numpy(zero_copy_only=False) + 0.0
            return pa.array(plain, self.dtype, mask=is_missing(values))
        return values


@dataclass(frozen=True)
class _Periods:
    """The first day of each row's period, by the clock of the place where it happened."""

    name: str
    column: str
    every: str
    zone: Zone | None
    dtype = pa.timestamp("s")

    @classmethod
    def of(cls, source: Source, name: str, every: str) -> "_Periods":
        zone = getattr(_type_of(source, name), "tz", None)  # Only a CSV's text keeps its offsets.
        return cls(
            name, source.copies.get(name, name) if zone else name, every, zone and Zone(zone)
        )

    def read(self, batch: Batch) -> pa.Array:
        times = without_dictionary(batch.table[self.column])
        if kind_of(times.type) is not Kind.TIME:
            text = batch.text(self.name, times)
            times = self._days(batch, pc.if_else(is_missing(batch.table[self.name]), None, text))
        else:
            days = batch.seconds(self.column, self.zone) // DAY
            times = pa.array(days, from_pandas=True).cast(pa.int32())
        return pc.floor_temporal(times.cast(pa.date32()), unit=self.every).cast(self.dtype)

    def _days(self, batch: Batch, text: pa.Array) -> pa.Array:
        """ISO text begins with its local date, whatever offset follows."""
        dates = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(text), 0, 10).dictionary_encode()
        written = dates.dictionary.to_pandas()
        days = pd.to_datetime(written, format="ISO8601", errors="coerce")
        if len(bad := written[days.isna() & (written != "")]):
            problem = f"has {bad.iloc[0]!r}, which is not a date such as 2024-05-31"
            raise batch.error(self.name, problem, "Convert the column to timestamps.")
        return pa.array(days).take(dates.indices)


@dataclass(frozen=True)
class Grouping:
    """A segment is named by a row of a table that has a column for each key."""

    keys: Sequence[_Values | _Periods]

    @classmethod
    def of(cls, source: Source, by: list[str], every: Any, engine: Engine) -> "Grouping | None":
        """`every` cuts each of the columns that holds times."""
        if every is not None and every not in [*PERIODS]:
            raise FsaucError(f"every must be one of {listing(PERIODS)}, not {every!r}.")
        if every and not by:
            raise FsaucError(f"To split the rows by {every}, pass by= to name a column of times.")
        timed = [name for name in by if every and _holds_times(source, name, engine, len(by) == 1)]
        if every and not timed:
            raise FsaucError(
                f"Splitting by {every} needs timestamps, dates or text such as 2024-05-31, and "
                f"{source.place} has none in {listing(by)}. Convert it, or leave every out."
            )
        keys = [_Periods.of(source, n, every) if n in timed else _Values.of(source, n) for n in by]
        return cls(keys) if keys else None

    @property
    def columns(self) -> list[str]:
        return [column for key in self.keys for column in (key.name, key.column)]

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema([(key.name, key.dtype) for key in self.keys])

    def read(self, batch: Batch) -> pa.Table:
        return pa.table([key.read(batch) for key in self.keys], schema=self._schema)

    def number(self, parts: Sequence[pa.Table]) -> tuple[pa.Table, Array]:
        """The distinct segments in the order met, and each row's place among them."""
        table = pa.concat_tables([self._schema.empty_table(), *parts])
        first, *others = _plain_columns(table)
        places, size = _numbered(first)
        for own, count in map(_numbered, others):
            places, size = _numbered(pa.array(places * np.int64(count) + own))
        examples = np.empty(size, np.int64)
        examples[places] = np.arange(len(places))
        return table.take(examples), places

    def ordered(self, segments: pa.Table) -> tuple[pd.Index, Array]:
        """An ascending index, with missing values last, and each entry's place in `segments`."""
        plain = {str(k): column for k, column in enumerate(_plain_columns(segments))}
        order = pc.sort_indices(pa.table(plain), [(name, "ascending") for name in plain])
        levels = [
            pd.Index(column.take(order).to_pandas(integer_object_nulls=True), name=key.name)
            for key, column in zip(self.keys, segments.columns, strict=True)
        ]
        return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0], order.to_numpy()


def segment_name(value: Any, every: str | None) -> str:
    """
    >>> segment_name((pd.Timestamp("2024-04-01"), "north", None), "quarter")
    '2024 Q2, north, (missing)'
    """
    if isinstance(value, tuple):
        return ", ".join(segment_name(part, every) for part in value)
    if pd.isna(value):
        return "(missing)"
    if every and isinstance(value, pd.Timestamp):
        return PERIODS[every].format(value)
    return str(value) or "(empty)"


def _plain_columns(table: pa.Table) -> list[pa.Array]:
    """Arrow hashes and sorts an extension type, such as a pandas period, only as it is stored."""
    arrays = (column.combine_chunks() for column in table.columns)
    return [getattr(values, "storage", values) for values in arrays]


def _numbered(values: pa.Array) -> tuple[Array, int]:
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def _type_of(source: Source, column: str) -> pa.DataType:
    return decoded(source.schema.field(column).type)


def _holds_times(source: Source, name: str, engine: Engine, alone: bool) -> bool:
    """Beside other columns, text is judged by its first value."""
    kind = kind_of(_type_of(source, name))
    if alone or kind is not Kind.TEXT:
        return kind in (Kind.TIME, Kind.TEXT, Kind.EMPTY)
    firsts = (engine.result(engine.submit(_first_text, p, name)) for p in source.partitions([name]))
    return bool(_DATE.match(next(filter(None, firsts), "")))


def _first_text(partition: Partition, name: str) -> str:
    for batch in partition.batches([name], 4096):
        for text in batch.text(name, batch.table[name]).drop_null().to_pylist():
            if text.strip():
                return text
    return ""
