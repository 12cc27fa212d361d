"""What every input becomes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.errors import FsaucError, listing, suggestion

PARTITION_BYTES = 32 * 2**20  # Small files and row groups are read together up to this size.

RowMapper = Callable[[Iterable[Batch]], Array]


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the columns before the data is opened."""

    needed: Sequence[str] = ()  # A model's own, which every file must have
    named: Sequence[str] = ()  # Any others that the user named, such as the label
    levels: Mapping[str, Collection[str | None]] = field(default_factory=dict)  # of categories
    kept: Sequence[str] = ()  # To be copied to an output


class Partition(ABC):
    """One task's share of the rows. It is pickled to whichever worker reads it."""

    place: str
    computed = False  # Whether reading runs the user's code, which may not repeat itself

    @abstractmethod
    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        """These columns, in batches of at most so many rows, none of them empty."""


class Source(ABC):
    place: str
    schema: pa.Schema
    optional: dict[str, str]  # Columns used only if named, with any reason to show
    flaws: dict[str, str]  # Columns that cannot be read, with the message
    stamp: str | None = None  # Identifies the data, where that needs no read
    portable = True  # Whether any process can read the partitions, without their first cluster

    def __init__(self, place: str, schema: pa.Schema) -> None:
        check_names(schema.names, place)
        self.place, self.schema, self.optional, self.flaws = place, schema, {}, {}

    def partitions(self, columns: list[str]) -> list[Partition]:
        """At least one partition, from which these columns can be read."""
        self.require(columns)
        for name in columns:
            if name in self.flaws:
                raise FsaucError(self.flaws[name])
        return self._partitions(columns)

    @abstractmethod
    def _partitions(self, columns: list[str]) -> list[Partition]: ...

    @abstractmethod
    def map_rows(self, mapper: RowMapper, columns: list[str], rows: int, name: str) -> Any:
        """A number for each row, in the form that suits this input: an array, or lazily."""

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
    for start in range(0, table.num_rows, rows):
        pieces = table.slice(start, rows).to_batches()
        yield Batch(pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces), place)


def one_column(values: Any) -> Any:
    """A DataFrame of one column as a Series, and anything else as it is."""
    single = getattr(values, "ndim", 0) == 2 and len(getattr(values, "columns", ())) == 1
    return values[values.columns[0]] if single else values
