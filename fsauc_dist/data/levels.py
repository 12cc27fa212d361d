"""Counting a category's levels: how many rows have each, and whether all are one owner's.

A row's *owner* is its group or, with no groups, the row itself and its exact copies.
`privacy.storable_levels` decides from these counts which levels a model may list.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.hashing import numbered
from fsauc_dist.core.jit import Array, jit
from fsauc_dist.data.columns import Batch, ColumnError, Kind, kind_of
from fsauc_dist.data.matching import hash_text
from fsauc_dist.data.reader import Chunk, Reader, row_hashes

SHARED = 0  # in place of a level's one owner
MOST_COPIES = 20  # More equal rows than these are not one person's.
_RARE = 200  # rows
_SCHEMA = pa.schema(
    {"level": pa.large_string(), "hash": pa.int64(), "rows": pa.int64()}
    | dict.fromkeys(("owner", "occasion"), pa.uint64())
)


@dataclass(frozen=True)
class LevelCounts:
    """One column's levels or tokens in some training rows. It is bounded in size, and merges."""

    most: int  # levels that a model would list
    table: pa.Table = field(default_factory=_SCHEMA.empty_table)  # a row for each level
    values: int = 0  # Cells or tokens, for sizing a hashed table
    readable: bool = True  # False if the column holds bytes that are not text

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[str | None]:
        return iter(self.table["level"].to_pylist())

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        """For `pa.array`, which then needs no Python string for each level."""
        return self.table["level"].combine_chunks()

    def merge(self, *others: "LevelCounts") -> "LevelCounts":
        """Four times `most` levels stay, as later rows may change which are the commonest."""
        parts = self, *others
        joined = pa.concat_tables([part.table for part in parts])
        hashes, rows, *owners = (column.to_numpy() for column in joined.columns[1:])
        numbers, firsts = numbered(hashes)
        rows = np.bincount(numbers, rows, len(firsts)).astype(np.int64)
        columns = hashes[firsts], rows, *(sole_owners(numbers, x, len(firsts)) for x in owners)
        table = pa.table([joined["level"].take(firsts), *columns], schema=_SCHEMA)
        values, readable = sum(p.values for p in parts), all(p.readable for p in parts)
        return LevelCounts(self.most, table, values, readable).commonest(4 * self.most)

    def commonest(self, count: int) -> "LevelCounts":
        """Only so many of the levels, in their order. Of equally common ones, the first stay."""
        if len(self) <= count:
            return self
        rows = self.table["rows"].to_numpy()
        least = np.partition(rows, -count)[-count]
        tied = rows == least
        kept = (rows > least) | (tied & (np.cumsum(tied) <= count - np.count_nonzero(rows > least)))
        return replace(self, table=self.table.filter(kept))

    @property
    def passing_rows(self) -> int:
        """Of the rare levels that came on one occasion only. New rows bring as many new ones."""
        rows, occasions = (self.table[name].to_numpy() for name in ("rows", "occasion"))
        return int(rows[(occasions != SHARED) & (rows <= _RARE)].sum())

    @property
    def latest_rows(self) -> int:
        """Of the levels that came only on the latest occasion, which is numbered 1."""
        return int(self.table["rows"].to_numpy()[self.table["occasion"].to_numpy() == 1].sum())

    @property
    def spelling(self) -> str:
        """What to hash: the "text" if two codes spell one value, as 1.1 and 1.10 do."""
        levels = pa.array(self)
        values, texts = (len(pc.unique(hash_text(levels, by_value))) for by_value in (True, False))
        return "text" if values < texts else "value"


def count_levels(
    chunk: Chunk, names: Iterable[str], reader: Reader, most: int, occasions: Array | None = None
) -> dict[str, LevelCounts]:
    """These columns' levels in the chunk's training rows. No row's occasion is `SHARED`."""
    counts, coded, rare = {}, {}, np.zeros(len(chunk), bool)
    for name in names:
        try:
            coded[name] = column = _Coded.of(chunk.batch, name, ~chunk.held_out)
        except ColumnError:
            counts[name] = LevelCounts(most, readable=False)
            continue
        if (few := column.rows <= MOST_COPIES)[column.rows > 0].any():
            rare[column.places.compress(few.take(column.codes))] = True
    owners = chunk.split_key + np.uint64(1)  # so that no key is SHARED
    if reader.group is None and rare.any():  # Only rare levels can be those of a row's copies.
        index = np.flatnonzero(rare)
        words = {name: c.words[index] for name, c in coded.items() if c.words is not None}
        others = [name for name in reader.features if name not in words]
        batch = replace(chunk.batch, table=chunk.batch.table.select(others).take(index))
        owners[index] = row_hashes(batch, reader.features, words) + chunk.positive[index]
    for name, column in coded.items():
        sole = sole_owners(column.codes, owners[column.places], len(column.rows))
        when = (
            sole
            if occasions is None
            else sole_owners(column.codes, occasions[column.places], len(sole))
        )
        table = pa.table([column.levels, column.hashes, column.rows, sole, when], schema=_SCHEMA)
        table = table if column.rows.all() else table.filter(column.rows > 0)
        counts[name] = LevelCounts(most, table, len(chunk.batch.flat(name)[1]))
    return counts


class _Coded(NamedTuple):
    """A column's distinct levels, and its values as their numbers."""

    levels: pa.Array
    hashes: Array  # by level, like the next
    rows: Array
    places: Array  # By value, its row. A token counts once in a row, however often it is repeated.
    codes: Array  # by value
    words: Array | None  # For text, each row's hash, which `row_hashes` then need not make again

    @classmethod
    def of(cls, batch: Batch, name: str, wanted: Array) -> "_Coded":
        indptr, values = batch.flat(name)
        values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
        is_text = kind_of(values.type) is Kind.TEXT
        # A number is slow to spell, so each distinct one is spelled once.
        values = values if is_text else values.dictionary_encode()
        words = batch.map_text(name, values, hash_text, name if is_text else None)
        codes, firsts = numbered(words.view(np.int64))
        levels, places = batch.text(name, values.take(firsts)), np.arange(len(batch))
        if indptr is not None:
            pairs = np.unique(places.repeat(np.diff(indptr)) * len(firsts) + codes)
            places, codes = np.divmod(pairs, max(len(firsts), 1))
        if not wanted.all():
            places, codes = places[wanted[places]], codes[wanted[places]]
        hashes, rows = words[firsts].view(np.int64), np.bincount(codes, minlength=len(firsts))
        by_row = words if is_text and indptr is None else None
        return cls(levels.cast(pa.large_string()), hashes, rows, places, codes, by_row)


def within_total(counts: Mapping[str, LevelCounts], total: int) -> dict[str, LevelCounts]:
    """At most so many levels in all. Small columns keep theirs, and the others share the rest."""
    most = total
    for k, size in enumerate(sorted(map(len, counts.values()))):
        if size > (most := total // (len(counts) - k)):
            break
        total -= size
    return {name: column.commonest(most) for name, column in counts.items()}


@jit
def sole_owners(levels: Array, owners: Array, size: int) -> Array:
    """By level, the one owner of all its rows, or SHARED."""
    sole, met = np.zeros(size, np.uint64), np.zeros(size, np.bool_)
    for i in range(len(levels)):
        differs = met[levels[i]] and sole[levels[i]] != owners[i]
        sole[levels[i]], met[levels[i]] = np.uint64(SHARED) if differs else owners[i], True
    return sole
