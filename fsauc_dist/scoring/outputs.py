"""The columns that are written for each row: its score and reasons, or its contributions."""

from dataclasses import dataclass

import pyarrow as pa
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.model.parts import BASE
from fsauc_dist.model.purify import Splitter
from fsauc_dist.model.reasons import Reasons, checked_count
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.model.served import Served

Fields = list[tuple[str, pa.DataType]]


@dataclass(frozen=True)
class Scores:
    scorer: Scorer
    count: int
    reasons: Reasons | None

    @classmethod
    def of(cls, served: Served, reasons: int | None) -> "Scores":
        count = checked_count(reasons)
        why = Reasons.of(served.scaled.purified, served.scale.adverse) if count else None
        return cls(served.scorer, count, why)

    @property
    def fields(self) -> Fields:
        scale = self.scorer.scale
        names = [scale.output] + ["probability"] * (scale.output == "score")
        return [(n, pa.from_numpy_dtype(scale.dtype)) for n in names] + Reasons.fields(self.count)

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        rows, scale = self.scorer.encode(batch, oddities), self.scorer.scale
        scores = self.scorer.scores(rows)
        arrays = (
            [scores, expit(scores)] if scale.output == "score" else [scores.astype(scale.dtype)]
        )
        return arrays + (self.reasons.arrays(batch, rows, self.count) if self.reasons else [])


@dataclass(frozen=True)
class Contributions:
    scorer: Scorer
    splitter: Splitter

    @property
    def fields(self) -> Fields:
        return [
            (name, pa.from_numpy_dtype(self.scorer.scale.dtype))
            for name in (*self.splitter.names, BASE)
        ]

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        parts = self.splitter.with_base(self.scorer.encode(batch, oddities))
        return list(parts.T.astype(self.scorer.scale.dtype, order="C"))
