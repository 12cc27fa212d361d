"""The columns that `predict` copies from its input, each in one type for all of its files."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.arrow_types import decoded, with_leaves
from fsauc_dist.data.sources.base import Source


class NeedsNanoseconds(Exception):
    def __init__(self, column: str) -> None:
        self.column = column


@dataclass(frozen=True)
class Kept:
    """Spark refuses nanosecond timestamps, so a column has them only once a value needs them."""

    types: dict[str, pa.DataType]  # as in the source, by name in the output
    columns: list[str]  # the source's column for each
    fine: frozenset[str] = frozenset()  # those found to need nanoseconds

    @classmethod
    def of(cls, source: Source, names: Sequence[str]) -> "Kept":
        source.require(names, "keep")
        columns = [source.copies.get(name, name) for name in names]
        # Each partition has a dictionary of its own, so the values are what is kept.
        types = [decoded(source.schema.field(column).type) for column in columns]
        return cls(dict(zip(names, types, strict=True)), columns)

    @property
    def fields(self) -> list[pa.Field]:
        return [
            pa.field(name, dtype if name in self.fine else with_leaves(dtype, _microseconds))
            for name, dtype in self.types.items()
        ]

    def with_nanoseconds(self, names: Collection[str]) -> "Kept":
        return replace(self, fine=self.fine.union(names))

    def arrays(self, batch: Batch) -> Iterator[pa.Array]:
        for column, field in zip(self.columns, self.fields, strict=True):
            array = batch.table[column]
            try:
                empty = array.null_count == len(array)
                yield pa.nulls(len(array), field.type) if empty else array.cast(field.type)
            except pa.ArrowException as error:
                if field.type != self.types[field.name]:
                    raise NeedsNanoseconds(field.name) from None
                problem = f"does not fit the type {field.type} that it has elsewhere ({error})"
                raise batch.error(field.name, problem, "Give it one type in every file.") from None


def _microseconds(dtype: pa.DataType) -> pa.DataType:
    fine = pa.types.is_timestamp(dtype) and dtype.unit == "ns"
    return pa.timestamp("us", dtype.tz) if fine else dtype
