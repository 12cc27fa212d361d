"""The columns that are written for each row: its score and reasons, or its contributions."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pyarrow as pa
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model
from fsauc_dist.model.purify import BASE, Splitter
from fsauc_dist.model.scorer import Oddities, Scorer

MAX_REASONS = 1000
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Scores:
    scorer: Scorer
    reasons: int
    splitter: Splitter | None

    @classmethod
    def of(cls, model: Model, reasons: int | None) -> "Scores":
        count = 0 if reasons is None else reasons
        if isinstance(count, bool) or not isinstance(count, Integral):
            count = -1
        if not 0 <= count <= MAX_REASONS:
            raise FsaucError(
                f"reasons must be a whole number from 0 to {MAX_REASONS:,}, not {reasons!r}."
            )
        return cls(model.scorer, int(count), model.purified.splitter if count else None)

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        reasons = [(f"reason_{k + 1}", pa.string()) for k in range(self.reasons)]
        return [("score", pa.float64()), ("probability", pa.float64()), *reasons]

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        rows = self.scorer.encode(batch, oddities)
        scores = self.scorer.scores(rows)
        arrays = [scores, expit(scores)]
        if self.splitter:
            parts = np.ascontiguousarray(self.splitter(rows))
            names, each = pa.array(self.splitter.names, pa.string()), np.arange(len(parts))
            for _ in range(self.reasons):
                best = parts.argmax(axis=1)
                # A table that does not raise the score is no reason for it.
                arrays.append(names.take(pa.array(best, mask=parts[each, best] <= _ROUNDING)))
                parts[each, best] = -np.inf
        return arrays


@dataclass(frozen=True)
class Contributions:
    scorer: Scorer
    splitter: Splitter

    @classmethod
    def of(cls, model: Model) -> "Contributions":
        return cls(model.scorer, model.purified.splitter)

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        return [(name, pa.float64()) for name in (*self.splitter.names, BASE)]

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        return list(self.splitter.with_base(self.scorer.encode(batch, oddities)).T)
