"""Counting a category's levels, and finding those that only one person has.

A row's *owner* is its group or, with no groups, the row itself and its exact copies. A model that
listed a level of one owner, such as an e-mail address, would give that owner's label away.
"""

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import ColumnError
from fsauc_dist.data.reader import Chunk, Reader, row_hashes

_SHARED = 0  # in place of a level's one owner
_LEVELS = pa.schema({"level": pa.large_string(), "rows": pa.int64(), "owner": pa.uint64()})
_MOST_COPIES, _MOST_IN_A_GROUP = 20, 1000  # More rows than these are not one person's.
# Where two rows are equal, or of one group, more often than this, that says nothing of a person.
_EQUAL_BY_CHANCE, _LARGE_GROUP = 0.01, 0.05


def _most_rows(reader: Reader) -> int:
    return _MOST_COPIES if reader.group is None else _MOST_IN_A_GROUP


def count_levels(
    chunk: Chunk, names: list[str], features: list[str], reader: Reader
) -> dict[str, pa.Table]:
    """Of the training rows. The columns are dictionaries, and those not of text are left out."""
    found, training, rare = {}, ~chunk.held_out, np.zeros(len(chunk), bool)
    for name in names:
        array = chunk.batch.table[name]
        size = len(array.dictionary)
        codes = array.indices.cast(pa.int32()).fill_null(size).to_numpy()
        rows = np.bincount(codes if training.all() else codes[training], minlength=size + 1)
        met = np.flatnonzero(rows)
        try:
            text = chunk.batch.text(name, array.dictionary.take(pa.array(met, mask=met == size)))
        except ColumnError:
            continue
        found[name] = codes, rows, met, text.cast(pa.large_string())
        if (few := rows <= _most_rows(reader))[met].any():
            rare |= few.take(codes)
    index = np.flatnonzero(rare & training)
    owners = chunk.split_key[index]
    if reader.group is None and len(index):
        owners = row_hashes(chunk.take(index).batch, features) + chunk.positive[index]
    return {
        name: pa.table(
            [text, rows[met], _sole(codes[index], owners, len(rows))[met]], schema=_LEVELS
        )
        for name, (codes, rows, met, text) in found.items()
    }


def _sole(levels: Array, owners: Array, size: int) -> Array:
    sole = np.full(size, _SHARED, np.uint64)
    sole[levels] = owners
    sole[levels[owners != sole[levels]]] = _SHARED
    return sole


def commonest(parts: list[pa.Table], most: int) -> pa.Table:
    """Some more are kept than will be listed, as a level may be common only in later rows."""
    joined = pa.concat_tables([_LEVELS.empty_table(), *parts])
    levels = joined["level"].combine_chunks().dictionary_encode(null_encoding="encode")
    codes, size = levels.indices.to_numpy(), len(levels.dictionary)
    rows = np.bincount(codes, joined["rows"].to_numpy(), size).astype(np.int64)
    owners = _sole(codes, joined["owner"].to_numpy(), size)
    table = pa.table([levels.dictionary, rows, owners], schema=_LEVELS)
    return table.take(np.argsort(-rows, kind="stable")[: 4 * most])


def are_private(levels: pa.Table, sample: list[Chunk], others: list[str], reader: Reader) -> Array:
    """Whether each level has only one owner. `others` are the features but its own column."""
    rows, named = levels["rows"].to_numpy(), levels["level"].is_valid().to_numpy()
    owned = (levels["owner"].to_numpy() != _SHARED) & (rows <= _most_rows(reader)) & named
    if (rows[owned] > 1).any():
        grouped = reader.group is not None
        keys = [c.split_key if grouped else row_hashes(c.batch, others) for c in sample]
        shares = np.unique(np.concatenate(keys), return_counts=True)[1] / sum(map(len, keys))
        owned &= shares @ shares < (_LARGE_GROUP if grouped else _EQUAL_BY_CHANCE)
    return owned | (rows == 1)
