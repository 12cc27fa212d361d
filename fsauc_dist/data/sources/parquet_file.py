"""Reading one Parquet file in bounded memory, with errors that name it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.arrow_types import view_columns, without_views
from fsauc_dist.data.sources.base import BATCH_BYTES, LONG, bounded, text_columns
from fsauc_dist.data.sources.declared import Declared
from fsauc_dist.data.sources.files import File
from fsauc_dist.data.sources.footer import (
    INT96_UNIT,
    opened,
    parse_footer,
    read_footer,
)
from fsauc_dist.data.sources.hive import Keys
from fsauc_dist.data.sources.where import Filter, with_tested

_PREBUFFER_LIMIT = 128 * 2**20
_SMALL_BYTES = 64 * 2**20


@dataclass(frozen=True)
class RowGroups:
    file: File
    numbers: list[int]
    constants: Keys  # Hive keys, and a null for each column that the file lacks
    stored: dict[str, str]  # the file's name for a column, where that differs
    where: Filter | None
    footer: bytes | None
    declared: Declared | None

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for table in self._unfiltered(with_tested(columns, self.where), rows):
            if self.where:
                table = table.select(columns).filter(self.where.mask(table))
            if table.num_rows:
                yield Batch(table, self.file.place)

    def index(self, first: int | None) -> pd.Index:
        """The index that pandas and Dask give these rows, for assigning scores to their frame.

        `first` numbers the file's first row. Without it, row numbers would repeat between files,
        and Dask would pair the wrong rows. The file's name stands in, which Dask refuses to align.
        """
        with opened(self.file) as stream:
            metadata = self._footer(stream).metadata
            parquet = pq.ParquetFile(stream, metadata=metadata)
            stored = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            sizes = [metadata.row_group(k).num_rows for k in range(self.numbers[-1] + 1)]
            if len(stored) == 1 and stored[0] in parquet.schema_arrow.names:
                index = pd.Index(parquet.read_row_groups(self.numbers, stored)[0].to_pandas().array)
            elif first is None:
                index = pd.CategoricalIndex([self.file.place])
                index = index.repeat(sum(sizes[k] for k in self.numbers))
            else:
                starts = list(accumulate(sizes, initial=first))
                one, *others = (pd.RangeIndex(starts[k], starts[k + 1]) for k in self.numbers)
                span = stored[0] if stored and isinstance(stored[0], dict) else {}
                index = one.append(others) * span.get("step", 1) + span.get("start", 0)
        if self.where is None:
            return index
        tables = self._unfiltered(self.where.columns, 2**16)
        return index[np.concatenate([np.asarray(self.where.mask(table)) for table in tables])]

    def _footer(self, stream: pa.NativeFile) -> pq.ParquetFile:
        return parse_footer(self.footer or read_footer(stream, self.file.size))

    def _unfiltered(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        names = {self.stored.get(c, c): c for c in columns if c not in self.constants}
        constants = [name for name in columns if name in self.constants]
        views, texts = None, []
        with opened(self.file) as stream:
            for table in self._tables(stream, list(names), rows):
                if views is None:
                    views, texts = view_columns(table.schema), text_columns(table.schema)
                table = without_views(table, views)
                if self.stored and names:
                    table = table.rename_columns([names.get(n, n) for n in table.schema.names])
                table = self.declared.conformed(table) if self.declared else table
                for name in constants:
                    table = table.append_column(name, pa.repeat(self.constants[name], len(table)))
                for start in range(0, table.num_rows, rows):
                    yield from bounded(table.slice(start, rows), texts)

    def _tables(
        self, stream: pa.NativeFile, columns: list[str], rows: int
    ) -> Iterable[pa.RecordBatch]:
        footer = self._footer(stream)
        metadata, wanted, schema = footer.metadata, set(columns), footer.schema
        groups = [metadata.row_group(number) for number in self.numbers]
        leaves = [
            [group.column(k) for group in groups]
            for k in range(len(schema))
            if _is_within(schema.column(k).path, wanted)
        ]
        texts = {
            chunks[0].path_in_schema: chunks
            for chunks in leaves
            if chunks[0].physical_type == "BYTE_ARRAY" and chunks[0].path_in_schema in wanted
        }
        types = footer.schema_arrow if texts else pa.schema([])
        coded = [
            name
            for name, chunks in texts.items()
            if all(map(_is_coded, chunks)) or pa.types.is_dictionary(types.field(name).type)
        ]
        guarded = [n for n, chunks in texts.items() if all(map(_may_expand, chunks))]
        # Arrow gives an ordered category as codes unasked, and forgets its order if asked.
        asked = [
            n for n in (*coded, *guarded) if not getattr(types.field(n).type, "ordered", False)
        ]
        # An object store wants few requests, but pre-buffering holds all of the row groups.
        local = storage.is_local(self.file.fs)
        size = sum(chunk.total_compressed_size for chunks in leaves for chunk in chunks)
        parquet = pq.ParquetFile(
            stream,
            metadata=metadata,
            read_dictionary=asked,
            pre_buffer=size < _PREBUFFER_LIMIT and not local,
            buffer_size=max(2**16, min(2**18 if local else 2**23, 2**26 // max(len(leaves), 1))),
            coerce_int96_timestamp_unit=INT96_UNIT,
        )
        if columns and _fits_whole(leaves):
            parts = [
                parquet.read_row_groups(self.numbers, columns[k : k + 32], use_threads=False)
                for k in range(0, len(columns), 32)
            ]
            whole = pa.schema(field for part in parts for field in part.schema)
            tables = pa.table([c for p in parts for c in p.columns], schema=whole).to_batches()
        else:
            run = _run_length(leaves, [group.num_rows for group in groups], rows)
            tables = parquet.iter_batches(run, self.numbers, columns, use_threads=False)
            rows = min(rows, run)
        # The bounds of batches shape the model, so a mere precaution must not move them.
        return _regrouped(tables, rows) if guarded and not coded else tables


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


def _may_expand(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether a large dictionary is followed by mere codes, which may each stand for long text."""
    if not chunk.dictionary_page_offset or any("DELTA" in name for name in chunk.encodings):
        return False
    dictionary = chunk.data_page_offset - chunk.dictionary_page_offset
    # A page's header and statistics can outweigh the codes of a few rows.
    return chunk.total_compressed_size - dictionary < 4 * chunk.num_values + 2**10


def _run_length(leaves: list[list[pq.ColumnChunkMetaData]], lengths: list[int], rows: int) -> int:
    """Rows to decode at once. Long runs keep a dictionary in the cache: up to twice as fast."""
    width = 0.0
    for chunks in leaves:
        size = max(c.total_uncompressed_size / n for c, n in zip(chunks, lengths, strict=True))
        if size > LONG:  # Lists of numbers are allowed more: their width has already set `rows`.
            width += size if chunks[0].physical_type == "BYTE_ARRAY" else size / 4
    most = max(int(BATCH_BYTES / max(width, 1)), 1)
    return rows * max(min(2**16 // rows, 8, most // rows), 1) if most >= rows else most


def _regrouped(tables: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Undo the cuts that Arrow makes where one dictionary gives way to the next."""
    held: list[pa.RecordBatch] = []
    for table in tables:
        while table.num_rows:
            room = rows - sum(part.num_rows for part in held)
            held.append(table.slice(0, room))
            table = table.slice(held[-1].num_rows)
            if held[-1].num_rows == room:
                yield pa.concat_batches(held) if held[1:] else held[0]
                held = []
    if held:
        yield pa.concat_batches(held) if held[1:] else held[0]
