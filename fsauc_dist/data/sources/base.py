"""What every input becomes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, kind_of
from fsauc_dist.errors import FsaucError, listing, suggestion, warn

BATCH_BYTES = 64 * 2**20
LONG = 256  # Bytes a row. A count of rows is bound enough for a column of shorter text.
_FIXED = {pa.int32().id, pa.int64().id, pa.float32().id, pa.float64().id}
PARTITION_BYTES = 32 * 2**20  # Small files and row groups are read together up to this size.
RowMapper = Callable[[Iterable[Batch]], Array]
Names = str | list[str]  # of a mapper's one result, or of the columns of its matrix


def text_columns(schema: pa.Schema) -> list[int]:
    return [
        k
        for k, dtype in enumerate(schema.types)
        if dtype.id not in _FIXED and kind_of(dtype) in (Kind.TEXT, Kind.TOKENS)
    ]


def bounded(table: Any, columns: list[int]) -> Iterator[Any]:
    """Slices of a table or batch, whose long text in these columns fits `BATCH_BYTES` decoded."""
    rows = table.num_rows
    sizes = (_decoded_bytes(table.column(k)) for k in columns)
    if rows > 1 and sum(size for size in sizes if size > LONG * rows) > BATCH_BYTES:
        yield from bounded(table.slice(0, rows // 2), columns)
        yield from bounded(table.slice(rows // 2), columns)
    else:
        yield table


def _decoded_bytes(array: Any) -> int:
    if isinstance(array, pa.ChunkedArray):
        return sum(map(_decoded_bytes, array.chunks))
    if not pa.types.is_dictionary(array.type):
        return array.nbytes
    lengths = pc.binary_length(array.dictionary)
    if (pc.max(lengths).as_py() or 0) <= LONG:
        return 0
    return pc.sum(lengths.take(array.indices)).as_py() or 0


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the columns before the data is opened."""

    needed: Sequence[str] = ()  # A model's own, which every file must have
    named: Sequence[str] = ()  # Any others that the user named, such as the label
    levels: Mapping[str, Collection[str | None]] = field(default_factory=dict)  # of categories
    kept: Sequence[str] = ()  # To be copied to an output

    @property
    def names(self) -> list[str]:
        return [*self.needed, *self.named, *self.levels, *self.kept]


class Partition(ABC):
    """One task's share of the rows. It is pickled to whichever worker reads it."""

    place: str
    computed = False  # Whether reading runs the user's code, which may not repeat itself

    @abstractmethod
    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        """These columns, in batches of at most so many rows, none of them empty."""

    def files(self) -> list[str]:
        """For each of its parts, its file's `key`."""
        return []

    def without(self, files: Collection[str]) -> "Partition | None":
        """Without the rows of these `files`, if any are left."""
        return self


class Source(ABC):
    place: str
    schema: pa.Schema
    optional: dict[str, str]  # Columns used only if named, with any reason to show
    flaws: dict[str, str]  # Columns that cannot be read, with the message
    notes: dict[str, str]  # By column, the end of a warning to give if it is read
    copies: dict[str, str]  # By kept column, another that holds it as it was written
    stamp: str | None = None  # Identifies the data, where that needs no read
    portable = True  # Whether any process can read the partitions, without their first cluster

    def __init__(self, place: str, schema: pa.Schema) -> None:
        check_names(schema.names, place)
        self.place, self.schema, self.optional, self.flaws = place, schema, {}, {}
        self.notes, self.copies = {}, {}

    def partitions(self, columns: list[str]) -> list[Partition]:
        """At least one partition, from which these columns can be read."""
        self.check(columns)
        return self._partitions(columns)

    def check(self, columns: list[str]) -> None:
        """Stop if these columns cannot be read. Give each one's warning, once."""
        self.require(columns)
        for name in columns:
            if name in self.flaws:
                raise FsaucError(self.flaws[name])
        noted: dict[str, list[str]] = {}
        for name in columns if self.notes else ():
            if name in self.notes:
                noted.setdefault(self.notes.pop(name), []).append(name)
        for note, names in noted.items():
            warn(f"{'Each of the columns' if names[1:] else 'Column'} {listing(names)} {note}")

    @abstractmethod
    def _partitions(self, columns: list[str]) -> list[Partition]: ...

    @abstractmethod
    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: Names) -> Any:
        """Numbers for each row, in the form that suits this input: in memory, or lazily."""

    def check_text(self, columns: list[str]) -> None:  # noqa: B027
        """Stop if these text columns look like numbers that were misread."""

    def require(self, columns: Sequence[str], purpose: str = "") -> None:
        names = set(self.schema.names)
        for name in columns:
            if name not in names:
                use = f" for {purpose}" if purpose else ""
                hint = suggestion(name, self.schema.names) or f" {self.listing()}"
                raise FsaucError(f"There is no column {name!r}{use} in {self.place}.{hint}")

    def listing(self) -> str:
        return f"Its columns are {listing(self.schema.names, 20)}."


def check_names(names: Sequence[str], place: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise FsaucError(
            f"More than one column of {place} is called {listing(repeated)}. Rename one."
        )


def table_batches(table: pa.Table, rows: int, place: str) -> Iterable[Batch]:
    """Batches whose bounds do not depend on how the table happens to be chunked."""
    texts = text_columns(table.schema) if table.num_rows > 1 else []
    for start in range(0, table.num_rows, rows):
        for part in bounded(table.slice(start, rows), texts):
            pieces = part.to_batches()
            yield Batch(pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces), place)


def indexed(values: Array, index: pd.Index, name: Names) -> pd.Series | pd.DataFrame:
    """A mapper's result, on the rows of its input."""
    if isinstance(name, str):
        return pd.Series(values, index, name=name)
    return pd.DataFrame(values.reshape(len(index), len(name)), index, name)


def one_column(values: Any) -> Any:
    """A DataFrame of one column as a Series, and anything else as it is."""
    single = getattr(values, "ndim", 0) == 2 and len(getattr(values, "columns", ())) == 1
    return values[values.columns[0]] if single else values
