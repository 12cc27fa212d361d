"""Opening a listed Parquet file, and reading what it says of itself."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.spec import AbstractBufferedFile

from fsauc_dist import storage
from fsauc_dist.data.sources.arrow_types import decoded, plain_type, view_columns
from fsauc_dist.data.sources.declared import Declared
from fsauc_dist.data.sources.files import File, stamp_of
from fsauc_dist.data.sources.names import folded
from fsauc_dist.errors import FsaucError, PathNotFound

INT96_UNIT = "us"  # In nanoseconds, dates after 2262 would wrap round.


def check_unchanged(file: File) -> None:
    with storage.naming("read", file.place):
        info = storage.describe(file.fs, file.path)
    if info is None:
        raise PathNotFound(
            f"A worker cannot see {file.place}. If the file is still there, put the data (or, for "
            "CSV, `scratch`) on storage that every worker shares, under the same path."
            + " If the table was vacuumed, this version is gone: choose a later one."
            * (not file.stamp)
        )
    # Some stores quote an ETag in a file's details and not in a listing.
    if file.stamp and stamp_of(info).replace('"', "") != file.stamp.replace('"', ""):
        raise FsaucError(
            f"{file.place} changed while it was being used. "
            "Wait until the data is fully written, then start again."
        )


@contextmanager
def opened(file: File) -> Iterator[pa.NativeFile]:
    """A remote file is checked only after it has been read, which saves a request."""
    local = storage.is_local(file.fs)
    # A file system's own `open` would first ask for the details that the listing gave.
    remote = partial(AbstractBufferedFile, file.fs, file.path, size=file.size, cache_type="none")
    try:
        if local:
            check_unchanged(file)
        with pa.OSFile(file.path) if local else remote() as stream:
            yield stream
    except Exception as error:
        check_unchanged(file)
        unparsed = local and type(error) is OSError and error.errno is None
        if unparsed or isinstance(error, pa.ArrowException):
            detail = storage.redact(error).strip().rstrip(".")
            raise FsaucError(
                f"{file.place} is not a Parquet file, or is damaged or cut short ({detail}). "
                "Write it again, or leave it out. A text file must be named .csv or .tsv."
            ) from None
        raise storage.failure(error, "read", file.place) from None
    check_unchanged(file)


class Group(NamedTuple):
    number: int
    rows: int
    size: int
    bounds: dict[str, pa.Array]  # the least and greatest value of the columns to be filtered on


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    groups: list[Group]  # those with rows
    empty: frozenset[str]  # columns with no value in any row
    content: bytes | None


def read_footer(stream: pa.NativeFile, size: int) -> bytes:
    """Arrow would begin with the last 64 KB, which is much of a small file."""
    guess = min(max(size // 100, 8), 2**16, size)
    stream.seek(size - guess)
    tail = stream.read(guess)
    length = min(int.from_bytes(tail[-8:-4], "little") + 8, size) if tail[-4:] == b"PAR1" else 8
    if length > guess:
        stream.seek(size - length)
        tail = stream.read(length - guess) + tail
    return b"PAR1" + tail[-length:]


def parse_footer(content: bytes) -> pq.ParquetFile:
    """A file that has its metadata and schema, but no rows to read."""
    return pq.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit=INT96_UNIT)


def read_footers(
    files: list[File], tested: Collection[str], declared: Declared | None, carried_bytes: int
) -> list[Footer]:
    """`tested` has the folded names of the columns that a filter tests.

    A footer of up to `carried_bytes` will travel with its partition, and is not read again.
    """
    footers: list[Footer] = []
    for file in files:
        with opened(file) as stream:
            content = read_footer(stream, file.size)
            parquet = parse_footer(content)
            metadata, schema = parquet.metadata, parquet.schema_arrow
        for k in view_columns(schema):
            schema = schema.set(k, schema.field(k).with_type(plain_type(schema.field(k).type)))
        if footers and schema.equals(footers[-1].schema, check_metadata=declared is not None):
            schema = footers[-1].schema  # One object is pickled once.
        leaves = {parquet.schema.column(k).path: k for k in range(metadata.num_columns)}
        flat = [f for f in schema if f.name in leaves and not f.type.num_fields]
        columns = {f.name: f for f in flat} if tested else {}
        if declared and tested:
            columns = declared.columns_in(pa.schema(flat))
        bounded = [(f, leaves[f.name]) for name, f in columns.items() if folded(name) in tested]
        groups, empty = [], [f.name for f in flat]
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            if group.num_rows:  # Dictionaries make rows look smaller than they are once decoded.
                size = max(group.total_byte_size, 4 * group.num_rows * group.num_columns)
                groups.append(Group(number, group.num_rows, size, _bounds(group, bounded)))
                empty = [name for name in empty if _is_empty(group.column(leaves[name]))]
        empty += [f.name for f in flat if pa.types.is_null(f.type)]
        carried = content if len(content) <= carried_bytes else None
        footers.append(Footer(schema, groups, frozenset(empty), carried))
    return footers


def _is_empty(chunk: pq.ColumnChunkMetaData) -> bool:
    statistics = chunk.statistics
    return statistics is not None and statistics.null_count == chunk.num_values


def _bounds(group: pq.RowGroupMetaData, leaves: list[tuple[pa.Field, int]]) -> dict[str, pa.Array]:
    bounds = {}
    for stored, k in leaves:
        known = group.column(k).statistics
        # Bounds only save reading, so those that Arrow cannot convert are done without.
        with suppress(pa.ArrowException, ValueError, OverflowError):
            if known is not None and known.has_min_max and known.min <= known.max:
                bounds[stored.name] = pa.array([known.min, known.max], decoded(stored.type))
    return bounds
