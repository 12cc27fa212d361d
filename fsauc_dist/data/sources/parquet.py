"""A set of Parquet files as one table."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.data.columns import Batch, Kind, conflict, kind_of
from fsauc_dist.data.sources.arrow_types import decoded, widened
from fsauc_dist.data.sources.base import (
    PARTITION_BYTES,
    Expected,
    Names,
    Partition,
    RowMapper,
    Source,
    check_names,
    indexed,
)
from fsauc_dist.data.sources.declared import Declared
from fsauc_dist.data.sources.files import File, stamp_of_files
from fsauc_dist.data.sources.footer import Footer, read_footers
from fsauc_dist.data.sources.hive import Keys, hive_keys
from fsauc_dist.data.sources.memory import stored_index
from fsauc_dist.data.sources.names import folded, respelling
from fsauc_dist.data.sources.parquet_file import RowGroups
from fsauc_dist.data.sources.where import Filter, stamped
from fsauc_dist.engines.base import Engine, runs
from fsauc_dist.errors import FsaucError

_FILES_PER_TASK, _MOST_FOOTERS = 64, 512
_KEPT_FOOTER_BYTES = 2 * 2**20  # in all. More would cost the driver more than it saves the workers.


@dataclass
class CommonSchema:
    """The columns of some files, under the names that the data set as a whole gives them."""

    place: str  # the first of those files
    stored: dict[str, str]  # each column's name in the files
    types: dict[str, pa.DataType]  # of those columns, and of the Hive keys
    empty: set[str]  # those with no value
    files: int = 0
    absent: dict[str, pa.DataType] = field(default_factory=dict)  # to be filled with nulls

    @cached_property
    def renamed(self) -> dict[str, str]:
        return {name: own for name, own in self.stored.items() if name != own}


def unify(layouts: list[CommonSchema]) -> tuple[pa.Schema, dict[str, str]]:
    """All files' columns, and the conflicts, which matter only for the columns in use."""
    types: dict[str, pa.DataType] = {}
    first: dict[str, str] = {}  # where each column first has values
    flaws: dict[str, str] = {}
    for layout in layouts:
        for name, dtype in layout.types.items():
            if name in layout.empty or kind_of(dtype) is Kind.EMPTY:  # A writer guessed its type.
                if name not in types or kind_of(types[name]) is Kind.EMPTY:
                    types[name] = dtype
            elif name not in first:
                types[name], first[name] = dtype, layout.place
            elif dtype == types[name]:
                continue
            elif message := conflict(name, dtype, layout.place, types[name], first[name]):
                flaws.setdefault(name, message)
            elif (both := widened(types[name], dtype)) is not None:
                types[name] = both
            elif pa.types.is_temporal(dtype):
                flaws.setdefault(
                    name,
                    f"Column {name!r} is {dtype} in {layout.place} but {types[name]} in "
                    f"{first[name]}. Cast it, or pass exclude=[{name!r}].",
                )
    return pa.schema(types), flaws


def fill_gaps(
    layouts: list[CommonSchema], schema: pa.Schema, needed: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Set what each layout lacks. Return the errors and the warnings, by column."""
    types = dict(zip(schema.names, map(decoded, schema.types), strict=True))
    gaps: dict[str, list[CommonSchema]] = {}
    flaws: dict[str, str] = {}
    for layout in layouts:
        for name in (types.keys() - layout.types.keys()) | layout.empty:
            gaps.setdefault(name, []).append(layout)
            if name not in layout.types or decoded(layout.types[name]) != types[name]:
                layout.absent[name] = types[name]
            if name not in layout.types and name in needed:
                flaws.setdefault(
                    name,
                    f"The model needs column {name!r}, which is not in {layout.place}. "
                    "Add it there, or leave that file out.",
                )
    notes = {}
    for name, lacking in gaps.items():
        if len(lacking) < len(layouts):
            more = sum(layout.files for layout in lacking) - 1
            notes[name] = (
                f"is absent or empty in {lacking[0].place}{f' and {more:,} more' * bool(more)}, "
                "and counts as missing there. Check that it was not renamed or lost."
            )
    return flaws, notes


class _Entry(NamedTuple):
    file: File
    keys: Keys
    footer: Footer


@dataclass
class ParquetPartition(Partition):
    pieces: list[RowGroups]
    rows: int = 0  # before any filter

    def __post_init__(self) -> None:
        others = f" and the next {len(self.pieces) - 1} files" if len(self.pieces) > 1 else ""
        self.place = self.pieces[0].file.place + others if self.pieces else "no file"

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        for piece in self.pieces:
            yield from piece.batches(columns, rows)

    def files(self) -> list[str]:
        return [piece.file.key for piece in self.pieces if piece.where is None]

    def without(self, files: Collection[str]) -> Partition | None:
        kept = [piece for piece in self.pieces if piece.file.key not in files]
        return replace(self, pieces=kept) if kept else None

    def index(self, firsts: Mapping[str, int]) -> pd.Index:
        indexes = [piece.index(firsts.get(piece.file.path)) for piece in self.pieces]
        return indexes[0].append(indexes[1:]) if indexes else pd.RangeIndex(0)


class ParquetSource(Source):
    numbered = False  # Whether row numbers run on from file to file

    def __init__(
        self,
        files: list[File],
        place: str,
        engine: Engine,
        expected: Expected,
        where: Filter | None = None,
        keys: list[Keys] | None = None,
        declared: Declared | None = None,
    ) -> None:
        """`keys` replaces those in the paths. `declared` replaces the schema of the files."""
        self.stamp = stamped(stamp_of_files(files), where)
        above: set[str] = set()
        if keys is None:
            if not (files := [file for file in files if file.size]):
                raise FsaucError(
                    f"There are no rows in {place}: its files are empty. Check the path."
                )
            keys, above = hive_keys(files, expected)
        entries = _admitted(list(zip(files, keys, strict=True)), engine, where, declared)
        # A file with no rows often has columns of no type, so it has no say unless all are so.
        entries = [entry for entry in entries if entry.footer.groups] or entries[:1]
        layouts = _layouts(entries, expected, declared)
        distinct = list({id(layout): layout for layout in layouts}.values())
        schema, flaws = (declared.schema, {}) if declared else unify(distinct)
        super().__init__(place, schema)
        lacking, self.notes = fill_gaps(distinct, schema, () if declared else set(expected.needed))
        self.flaws = lacking | flaws
        self.stored = {name for layout in distinct for name in layout.stored}
        self.optional.update(dict.fromkeys(above - self.stored, ""))
        for own in {id(e.footer.schema): e.footer.schema for e in entries if not declared}.values():
            self.optional.update(stored_index(own))
        where = where and where.checked(schema, self.flaws, place).declared(schema)
        self._rows = {e.file.path: sum(group.rows for group in e.footer.groups) for e in entries}
        self._parts = list(_group(entries, layouts, where, declared)) or [ParquetPartition([])]

    def _partitions(self, columns: list[str]) -> list[Partition]:
        return list(self._parts)

    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        import dask.dataframe as dd

        firsts = {}
        if self.numbered or len(self._rows) == 1:
            starts = np.cumsum([0, *self._rows.values()]).tolist()
            firsts = dict(zip(self._rows, starts, strict=False))

        def score(partition: ParquetPartition) -> Any:
            return indexed(mapper(partition.batches(columns, rows)), partition.index(firsts), name)

        first = ParquetPartition(
            [replace(piece, where=None) for piece in self._parts[0].pieces[:1]]
        )
        meta = indexed(np.empty(0), first.index(firsts)[:0], name)
        return dd.from_map(score, self.partitions(columns), meta=meta, enforce_metadata=False)


def _admitted(
    listed: list[tuple[File, Keys]], engine: Engine, where: Filter | None, declared: Declared | None
) -> list[_Entry]:
    """The files whose keys the filter admits, or one file to give the schema. No other is read."""
    if where is None:
        return _with_footers(listed, engine, set(), declared)
    tested = set(map(folded, where.columns))
    chosen = [pair for pair in listed if where.admits(_known(pair[1], where))] or listed[:1]
    entries = _with_footers(chosen, engine, tested, declared)
    # A column in the files takes precedence over a key of its name, which then rules nothing out.
    if len(chosen) < len(listed) and not declared:
        for _, keys, footer in entries:
            if _known(keys, where).keys() & set(footer.schema.names):
                return _with_footers(listed, engine, tested, declared)
    return entries


def _known(constants: Keys, where: Filter) -> dict[str, pa.Array]:
    return {name: pa.repeat(constants[name], 1) for name in where.columns if name in constants}


def _with_footers(
    listed: list[tuple[File, Keys]], engine: Engine, tested: set[str], declared: Declared | None
) -> list[_Entry]:
    files, count = [file for file, _ in listed], len(listed)
    tasks = max(min(math.ceil(count / _FILES_PER_TASK), engine.workers), count // _MOST_FOOTERS)
    carried = min(_KEPT_FOOTER_BYTES // len(files), 2**16)
    calls = ((files[k.start : k.stop], tested, declared, carried) for k in runs(count, tasks))
    footers = (footer for part in engine.map(read_footers, calls) for footer in part)
    entries = []
    known: list[pa.Schema] = []
    for (file, keys), footer in zip(listed, footers, strict=True):
        # Equal schemas share one object, so that memory stays flat.
        same = next((s for s in known[-4:] if s.equals(footer.schema, declared is not None)), None)
        if same is None:
            known.append(same := footer.schema)
        keys = declared.defaults | keys if declared else keys
        entries.append(_Entry(file, keys, replace(footer, schema=same)))
    return entries


def _layouts(
    entries: list[_Entry], expected: Expected, declared: Declared | None
) -> list[CommonSchema]:
    """Each file's layout. Files that are alike share one."""
    headers = {id(entry.footer.schema): entry.footer.schema for entry in entries}
    in_paths = {name for entry in entries for name in entry.keys}
    wanted = [name for name in expected.names if name not in in_paths]
    spelled = respelling((schema.names for schema in headers.values()), wanted)
    found: dict[Any, CommonSchema] = {}
    layouts = []
    for file, keys, footer in entries:
        if (kind := (id(footer.schema), footer.empty, *keys)) not in found:
            check_names(footer.schema.names, file.place)
            fields = {spelled.get(f.name, f.name): f for f in footer.schema}
            fields = declared.columns_in(footer.schema) if declared else fields
            types = {name: f.type for name, f in fields.items()}
            for name, value in keys.items():  # A key is a category, as it is to Dask.
                types.setdefault(name, pa.dictionary(pa.int8(), value.type))
            stored = {name: f.name for name, f in fields.items()}
            empty = {name for name, own in stored.items() if own in footer.empty}
            found[kind] = CommonSchema(file.place, stored, types, empty)
        found[kind].files += 1
        layouts.append(found[kind])
    return layouts


def _group(
    entries: list[_Entry],
    layouts: list[CommonSchema],
    where: Filter | None,
    declared: Declared | None,
) -> Iterator[ParquetPartition]:
    """Consecutive row groups, up to the size of a partition. A larger one stands alone."""
    pieces: list[RowGroups] = []
    total = count = 0
    for (file, keys, footer), layout in zip(entries, layouts, strict=True):
        constants = {name: value for name, value in keys.items() if name not in layout.stored}
        constants |= {name: pa.scalar(None, dtype) for name, dtype in layout.absent.items()}
        for number, rows, size, bounds in footer.groups:
            if where:
                own = {n: bounds[s] for n in where.columns if (s := layout.stored.get(n)) in bounds}
                if not where.admits(own | _known(constants, where)):
                    continue
            new_file = not pieces or pieces[-1].file is not file
            full = total + size > PARTITION_BYTES or (new_file and len(pieces) == _FILES_PER_TASK)
            if pieces and full:
                yield ParquetPartition(pieces, count)
                pieces, total, count, new_file = [], 0, 0, True
            if new_file:
                reading = constants, layout.renamed, where, footer.content, declared
                pieces.append(RowGroups(file, [], *reading))
            pieces[-1].numbers.append(number)
            total, count = total + size, count + rows
    if pieces:
        yield ParquetPartition(pieces, count)
