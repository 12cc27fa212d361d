"""Reading one Parquet file in bounded memory, with errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.files import File, stamp_of
from fsauc_dist.errors import FsaucError, PassingError, PathNotFound, StorageError

_PREBUFFER_LIMIT = 128 * 2**20
_SMALL_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    groups: list[tuple[int, int, int]]  # each row group with rows: its number, rows and bytes


def read_footers(files: list[File]) -> list[Footer]:
    footers: list[Footer] = []
    for file in files:
        with _opened(file) as stream:
            parquet = pq.ParquetFile(stream)
            metadata, schema = parquet.metadata, parquet.schema_arrow
        if footers and schema.equals(footers[-1].schema, check_metadata=False):
            schema = footers[-1].schema  # One object is pickled once.
        sizes = []
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            if group.num_rows:  # Dictionaries make rows look smaller than they are once decoded.
                size = max(group.total_byte_size, 4 * group.num_rows * group.num_columns)
                sizes.append((number, group.num_rows, size))
        footers.append(Footer(schema, sizes))
    return footers


@dataclass(frozen=True)
class RowGroups:
    file: File
    numbers: list[int]
    keys: dict[str, pa.Scalar]

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        with _opened(self.file) as stream:
            for table in self._tables(stream, columns, rows):
                for name in self.keys.keys() & set(columns) - set(table.schema.names):
                    table = table.append_column(name, pa.repeat(self.keys[name], table.num_rows))
                for start in range(0, table.num_rows, rows):
                    yield Batch(table.slice(start, rows), self.file.place)
        _check_unchanged(self.file)

    def index(self, alone: bool) -> pd.Index:
        """The index that pandas and Dask give these rows, for assigning scores to their frame.

        Row numbers repeat if the file is not `alone`, and Dask would then pair the wrong rows.
        The file's name stands in for them, which Dask refuses to align.
        """
        with _opened(self.file) as stream:
            parquet = pq.ParquetFile(stream)
            stored = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            if len(stored) == 1 and stored[0] in parquet.schema_arrow.names:
                return pd.Index(parquet.read_row_groups(self.numbers, stored)[0].to_pandas().array)
            sizes = [parquet.metadata.row_group(k).num_rows for k in range(self.numbers[-1] + 1)]
        rows = pd.RangeIndex(sum(sizes[: self.numbers[0]]), sum(sizes))
        if not alone:
            return pd.CategoricalIndex([self.file.place]).repeat(len(rows))
        span = stored[0] if stored and isinstance(stored[0], dict) else {"start": 0, "step": 1}
        return rows * span["step"] + span["start"]

    def _tables(
        self, stream: pa.NativeFile, columns: list[str], rows: int
    ) -> Iterator[pa.RecordBatch]:
        metadata = pq.read_metadata(stream)
        wanted, schema = set(columns), metadata.schema
        groups = [metadata.row_group(number) for number in self.numbers]
        leaves = [
            [group.column(k) for group in groups]
            for k in range(len(schema))
            if _is_within(schema.column(k).path, wanted)
        ]
        coded = [
            chunks[0].path_in_schema
            for chunks in leaves
            if chunks[0].path_in_schema in wanted and all(map(_is_coded, chunks))
        ]
        # An object store wants few requests, but pre-buffering holds all of the row groups.
        local = storage.is_local(self.file.fs)
        size = sum(chunk.total_compressed_size for chunks in leaves for chunk in chunks)
        parquet = pq.ParquetFile(
            stream,
            metadata=metadata,
            read_dictionary=coded,
            pre_buffer=size < _PREBUFFER_LIMIT and not local,
            buffer_size=max(2**16, min(2**18 if local else 2**23, 2**26 // max(len(leaves), 1))),
        )
        present = set(parquet.schema_arrow.names)
        stored = [name for name in columns if name in present]

        if stored and _fits_whole(leaves):
            parts = [
                parquet.read_row_groups(self.numbers, stored[k : k + 32], use_threads=False)
                for k in range(0, len(stored), 32)
            ]
            whole = pa.schema(field for part in parts for field in part.schema)
            yield from pa.table([c for p in parts for c in p.columns], schema=whole).to_batches()
        else:  # Long runs of one column keep its dictionary in the cache: up to twice as fast.
            run = rows * max(min(2**16 // rows, 8), 1)
            yield from parquet.iter_batches(run, self.numbers, stored, use_threads=False)


def _fits_whole(leaves: list[list[pq.ColumnChunkMetaData]]) -> bool:
    """Whether to read a few columns whole, then the next few, which is faster than streaming.

    A stream holds every column's dictionary at least twice. Where dictionaries are most of the
    data, as in a wide table with short row groups, that also takes more memory.
    """
    decoded = sum(max(c.total_uncompressed_size, 4 * c.num_values) for cs in leaves for c in cs)
    firsts = (chunks[0] for chunks in leaves if chunks[0].dictionary_page_offset)
    dictionaries = sum(chunk.data_page_offset - chunk.dictionary_page_offset for chunk in firsts)
    return decoded <= _SMALL_BYTES + 2 * dictionaries


def _is_within(leaf: str, columns: set[str]) -> bool:
    return leaf in columns or leaf.split(".")[0] in columns


def _is_coded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether text is stored as dictionary codes, which are much faster to keep than to expand.

    Plain text takes four bytes a value for its length alone. Arrow cannot keep delta encodings.
    """
    return (
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.total_uncompressed_size < 4 * chunk.num_values
        and not any("DELTA" in encoding for encoding in chunk.encodings)
    )


def _check_unchanged(file: File) -> None:
    try:
        info = file.fs.info(file.path)
    except FileNotFoundError:
        raise PathNotFound(
            f"A worker cannot see {file.place}. If the file is still there, put the data (or, for "
            "CSV, `scratch`) on storage that every worker shares, under the same path."
        ) from None
    except Exception as error:
        raise _read_error(file, error) from None
    if stamp_of(info) != file.stamp:
        raise FsaucError(
            f"{file.place} changed while it was being used. "
            "Wait until the data is fully written, then start again."
        )


@contextmanager
def _opened(file: File) -> Iterator[pa.NativeFile]:
    _check_unchanged(file)
    try:
        if storage.is_local(file.fs):
            stream = pa.OSFile(file.path)
        else:
            stream = file.fs.open(file.path, "rb", cache_type="none")
        with stream:
            yield stream
    except Exception as error:
        _check_unchanged(file)
        raise _read_error(file, error) from None


def _read_error(file: File, error: Exception) -> FsaucError:
    detail = storage.redact(error).strip().rstrip(".")
    unparsed = type(error) is OSError and error.errno is None and storage.is_local(file.fs)
    if unparsed or isinstance(error, pa.ArrowException):
        return FsaucError(
            f"{file.place} is not a Parquet file, or is damaged or cut short ({detail}). "
            "Write it again, or leave it out. A text file must be named .csv or .tsv."
        )
    kind = StorageError if isinstance(error, PermissionError) else PassingError
    return kind(f"Cannot read {file.place}: {detail}. Check the storage and storage_options.")
