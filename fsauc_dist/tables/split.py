"""Each row's fold. Rows that are not separate facts share one, so none can vouch for another."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fsauc_dist.core import hashing
from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.shard import Shard

CHECK = FOLDS  # The fold of the rows on which no table is chosen, so that they can judge them all
_CHECK_ROWS, _CHECK_SHARE = 50_000, 0.05
_FEW_PATTERNS = 20  # Rows that are as often equal as this are not copies.


@dataclass(frozen=True)
class Split:
    """By `group`, or else by a hash of the row's codes, so that copies stay together.

    Where columns have few values, rows are equal by chance. Those are dealt one by one, or a table
    over all the columns could never be learnt.
    """

    check_share: float
    surprises: list[Array] | None  # By column and code, −ln of its share. None if no row is a copy.
    least_surprise: float  # A row with less would have twins by chance.
    counts: bool  # Whether a weight is a number of rows, which can then be dealt one by one

    @classmethod
    def of(
        cls, sample: Shard, class_rows: Array, kept: int, grouped: bool, counts: bool
    ) -> "Split":
        """`sample` is uniform within each class. The shards hold `kept` rows."""
        total, classes = class_rows.sum(), sample.positive.view(np.uint8)
        stands_for = (class_rows / np.maximum(np.bincount(classes, minlength=2), 1))[classes]
        pattern = pd.factorize(_hashes(sample))[0]
        twins = np.bincount(pattern, stands_for)[pattern] - stands_for
        surprises = None
        if not grouped and np.average(twins > _FEW_PATTERNS, weights=stands_for) < 0.5:
            shares = (np.bincount(codes, stands_for) / total for codes in sample.codes)
            surprises = [-np.log(share + 1 / total).astype(np.float32) for share in shares]
        return cls(min(_CHECK_SHARE, _CHECK_ROWS / kept), surprises, np.log(total / 2), counts)

    def dealt(self, shard: Shard, chunk: Chunk, reader: Reader) -> Shard:
        if self.counts:
            return self._thinned(shard, chunk, reader.seed)
        keys = chunk.split_key
        if self.surprises is not None:
            surprise = np.full(len(shard), 10.0 * len(shard.plain.dense), np.float32)
            for codes, by_code in zip(shard.codes, self.surprises, strict=True):
                surprise += by_code.take(codes, mode="clip")
            keys = np.where(surprise > self.least_surprise, _hashes(shard), keys)
        draw = (reader.draw(keys, "fold") - self.check_share) / (1 - self.check_share)
        return replace(shard, fold=np.where(draw < 0, CHECK, draw * FOLDS).astype(np.uint8))

    def _thinned(self, shard: Shard, chunk: Chunk, seed: int) -> Shard:
        shares = [(1 - self.check_share) / FOLDS] * FOLDS + [self.check_share]
        rng = np.random.default_rng([seed, int(chunk.position[0])])
        dealt = rng.multinomial(np.ceil(chunk.weight).astype(np.int64), shares)
        rows, fold = np.nonzero(dealt)
        weight = shard.weight[rows] * dealt[rows, fold] / dealt.sum(axis=1)[rows]
        return replace(shard.take(rows), weight=weight.astype("f4"), fold=fold.astype(np.uint8))


def _hashes(shard: Shard) -> Array:
    hashes = np.zeros(len(shard), np.uint64)
    for words in (*shard.codes, *shard.plain.dense.view(np.uint32)):
        hashing.absorb(hashes, words.astype(np.uint64))
    if (sparse := shard.plain.sparse).shape[1]:
        spread = sparse.data * hashing.uniform(sparse.indices.astype(np.uint64), np.uint64(0))
        rows = np.repeat(np.arange(len(shard)), np.diff(sparse.indptr))
        hashing.absorb(hashes, np.bincount(rows, spread, len(shard)).view(np.uint64))
    return hashes
