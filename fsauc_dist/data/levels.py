"""Counting a category's levels: how many rows have each, and whether all are one owner's.

A row's *owner* is its group or, with no groups, the row itself and its exact copies.
`privacy.storable_levels` decides from these counts which levels a model may list.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, ColumnError, hash_text
from fsauc_dist.data.reader import Chunk, Reader, row_hashes

SHARED = 0  # in place of a level's one owner
MOST_COPIES = 20  # More equal rows than these are not one person's.
_SCHEMA = pa.schema({"level": pa.large_string(), "rows": pa.int64(), "owner": pa.uint64()})


@dataclass(frozen=True)
class LevelCounts:
    """One column's levels or tokens in some training rows. It is bounded in size, and merges."""

    most: int  # levels that a model would list
    table: pa.Table = field(default_factory=_SCHEMA.empty_table)  # level, rows and owner
    values: int = 0  # Cells or tokens, for sizing a hashed table
    readable: bool = True  # False if the column holds bytes that are not text

    def __len__(self) -> int:
        return len(self.table)

    def merge(self, *others: "LevelCounts") -> "LevelCounts":
        """The commonest levels, first. Four times `most` stay, as later rows may reorder them."""
        parts = self, *others
        joined = pa.concat_tables([part.table for part in parts])
        levels = joined["level"].combine_chunks().dictionary_encode(null_encoding="encode")
        codes, size = levels.indices.to_numpy(), len(levels.dictionary)
        rows = np.bincount(codes, joined["rows"].to_numpy(), size).astype(np.int64)
        owners = sole_owners(codes, joined["owner"].to_numpy(), size)
        table = pa.table([levels.dictionary, rows, owners], schema=_SCHEMA)
        table = table.take(np.argsort(-rows, kind="stable")[: 4 * self.most])
        values, readable = sum(p.values for p in parts), all(p.readable for p in parts)
        return LevelCounts(self.most, table, values, readable)

    @property
    def spelling(self) -> str:
        """What to hash: the "text" if two codes spell one value, as 1.1 and 1.10 do."""
        levels = self.table["level"].combine_chunks()
        values, texts = (len(pc.unique(hash_text(levels, by_value))) for by_value in (True, False))
        return "text" if values < texts else "value"


def count_levels(
    chunk: Chunk, names: Iterable[str], reader: Reader, most: int
) -> dict[str, LevelCounts]:
    """These columns' levels in the chunk's training rows."""
    counts, found, rare = {}, {}, np.zeros(len(chunk), bool)
    for name in names:
        try:
            levels, places, codes = _coded(chunk.batch, name, ~chunk.held_out)
        except ColumnError:
            counts[name] = LevelCounts(most, readable=False)
            continue
        rows = np.bincount(codes, minlength=len(levels))
        found[name] = levels, places, codes, rows
        if (few := rows <= MOST_COPIES)[rows > 0].any():
            rare[places[few.take(codes)]] = True
    owners, index = chunk.split_key + np.uint64(1), np.flatnonzero(rare)  # so that no key is SHARED
    if reader.group is None and len(index):  # Only rare levels can be those of a row's copies.
        owners[index] = row_hashes(chunk.take(index).batch, reader.features) + chunk.positive[index]
    for name, (levels, places, codes, rows) in found.items():
        judged: Any = slice(None) if reader.group else rare[places] if len(index) else index
        sole = sole_owners(codes[judged], owners[places[judged]], len(rows))
        table = pa.table([levels, rows, sole], schema=_SCHEMA).filter(rows > 0)
        counts[name] = LevelCounts(most, table, len(chunk.batch.flat(name)[1]))
    return counts


def _coded(batch: Batch, name: str, wanted: Array) -> tuple[pa.Array, Array, Array]:
    """The column's distinct levels, and the row and the level's number of each of its values.

    A token counts once in a row, however often the row's list repeats it.
    """
    indptr, values = batch.flat(name)
    values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
    encoded = values.dictionary_encode()
    codes = encoded.indices.cast(pa.int32()).fill_null(len(encoded.dictionary)).to_numpy()
    met = np.flatnonzero(np.bincount(codes))
    distinct = encoded.dictionary.take(pa.array(met, mask=met == len(encoded.dictionary)))
    # Two values may have one spelling, as NaN and null do.
    text = batch.text(name, distinct).cast(pa.large_string()).dictionary_encode("encode")
    numbers = np.zeros(len(encoded.dictionary) + 1, np.int32)
    numbers[met] = text.indices.to_numpy()
    places, codes = np.arange(len(batch)), numbers.take(codes)
    if indptr is not None:
        pairs = np.unique(places.repeat(np.diff(indptr)) * len(numbers) + codes)
        places, codes = np.divmod(pairs, len(numbers))
    kept = slice(None) if wanted.all() else wanted[places]
    return text.dictionary, places[kept], codes[kept]


def sole_owners(levels: Array, owners: Array, size: int) -> Array:
    """By level, the one owner of all its rows, or SHARED."""
    sole = np.full(size, SHARED, np.uint64)
    sole[levels] = owners
    sole[levels[owners != sole[levels]]] = SHARED
    return sole
