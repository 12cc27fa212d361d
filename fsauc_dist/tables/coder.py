"""From rows as they were read to a shard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows, near_bounds, no_terms
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.sample import KeptRows
from fsauc_dist.tables.shard import RECENCY, UNDATED, Shard
from fsauc_dist.tables.split import Split
from fsauc_dist.terms.binning import Binning
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Offset


@dataclass(frozen=True)
class Standardiser:
    """A dense term is trained as (x − centre) · scale, with x clipped to the bounds."""

    centre: Array
    scale: Array
    bounds: Array

    @classmethod
    def of(cls, plain: Encoding, chunks: Sequence[Chunk]) -> "Standardiser":
        d, k = plain.dense_terms, plain.measurements
        centre, scale, bounds = np.zeros(d), np.ones(d), np.full((2, d), [[-np.inf], [np.inf]])
        if k:
            every = sum(map(len, chunks)) // 5000 + 1
            x = np.hstack([plain.encode(c[::every].batch).dense[:k] for c in chunks], dtype=float)
            bounds[:, :k] = near_bounds(x)
            x = x.clip(*bounds[:, :k, None])
            usual = np.concatenate([table.axes[0].centre() or [] for table in plain.dense])
            centre[:k] = np.where(usual == usual.clip(*bounds[:, :k]), usual, x.mean(axis=1))
            spread = np.abs(x - centre[:k, None]).mean(axis=1)
            scale[:k] = 1 / np.where(spread > 1e-200, spread, 1)
        return cls(centre, scale, bounds)

    def __call__(self, rows: Rows) -> Rows:
        dense = (rows.dense.clip(*self.bounds[:, :, None]).T - self.centre) * self.scale
        return Rows(np.ascontiguousarray(dense.T, np.float32), rows.sparse)


@dataclass(frozen=True)
class Coder:
    reader: Reader
    binnings: list[Binning]
    plain: Encoding
    standardiser: Standardiser
    offset: str | None
    # By class, what the user's weights are multiplied by, and then those of the rows kept
    class_scales: Array
    stands_for: Array
    counts_positives: bool  # Whether the model will keep each cell's positives
    cuts: Array  # The times between the periods
    split: Split | None = None

    def __call__(self, chunk: Chunk) -> Shard:
        batch, n = chunk.batch, len(chunk)
        most = max((binning.axis.size for binning in self.binnings), default=0)
        codes = np.empty((len(self.binnings), n), np.uint16 if most < 2**16 else np.uint32)
        for binning, out in zip(self.binnings, codes, strict=True):
            binning.codes(batch, out)
        plain = Rows(np.empty((0, n), np.float32), no_terms(n))
        if self.plain.tables:
            plain = self.standardiser(self.plain.encode(batch))
        # With this shift the tables' sum is in the user's own log-odds.
        offset = np.full(n, np.log(self.class_scales[1] / self.class_scales[0]), np.float32)
        if self.offset is not None:
            offset += Offset.values([Offset(self.offset)], batch, {})[0]
        weight = chunk.weight * (self.class_scales * self.stands_for)[chunk.positive.view(np.uint8)]
        period = np.full(n, UNDATED)
        if len(self.cuts):
            period[:] = np.searchsorted(self.cuts, self.reader.times(batch), "right")
            period = period * (FOLDS - 1) // len(self.cuts)
        weight, fold = (weight * RECENCY[period]).astype(np.float32), np.zeros(n, np.uint8)
        shard = Shard(codes, plain, chunk.positive, weight, offset, fold, period)
        return self.split.dealt(shard, chunk, self.reader) if self.split else shard

    @property
    def counted(self) -> Array:
        """By class, the factors that give the user's weights back, and then the positives'."""
        return np.array([[1, 1], [0, 1]])[: 1 + self.counts_positives] / self.class_scales

    @property
    def unsplit(self) -> "Coder":
        """For rows that stand only for themselves, and need no fold."""
        return replace(self, stands_for=np.ones(2), split=None)

    @property
    def undated(self) -> "Coder":
        return replace(self.unsplit, cuts=np.empty(0))


def code_rows(coder: Coder, start: int, stop: int, *pieces: KeptRows) -> Shard:
    """These rows, counted from the first piece's first."""
    parts = []
    for chunk in (chunk for piece in pieces for chunk in piece.chunks):
        if start < len(chunk) and stop > 0:
            parts.append(coder(chunk[max(start, 0) : stop]))
        start, stop = start - len(chunk), stop - len(chunk)
    return Shard.concatenate(parts)
