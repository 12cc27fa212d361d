"""The columns that are written for each row: its score and reasons, or its contributions."""

from dataclasses import dataclass

import pyarrow as pa
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.export.parts import checked_count
from fsauc_dist.model.additive import Additive
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.model import Model
from fsauc_dist.model.parts import BASE
from fsauc_dist.model.purify import Splitter
from fsauc_dist.model.reasons import Reasons
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.scorer import Oddities, Scorer

Fields = list[tuple[str, pa.DataType]]


def additive_of(model: Model | Scorecard) -> Additive:
    return model.additive if isinstance(model, Scorecard) else model


@dataclass(frozen=True)
class Scores:
    scorer: Scorer
    points: type | None  # For a card, their type
    count: int
    reasons: Reasons | None

    @classmethod
    def of(cls, model: Model | Scorecard, reasons: int | None) -> "Scores":
        count = checked_count(reasons)
        card = model if isinstance(model, Scorecard) else None
        additive = additive_of(model)
        why = Reasons.of(additive.purified.splitter, model.parts, model.adverse) if count else None
        return cls(additive.scorer, None if card is None else card.dtype, count, why)

    @property
    def fields(self) -> Fields:
        own = {"points": self.points} if self.points else {"score": float, "probability": float}
        return [*((k, pa.from_numpy_dtype(v)) for k, v in own.items()), *Reasons.fields(self.count)]

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        rows = self.scorer.encode(batch, oddities)
        scores = self.scorer.scores(rows)
        own = [scores.astype(self.points)] if self.points else [scores, expit(scores)]
        return own + (self.reasons.arrays(batch, rows, self.count) if self.reasons else [])


@dataclass(frozen=True)
class Contributions:
    scorer: Scorer
    splitter: Splitter
    dtype: type

    @classmethod
    def of(cls, tables: Tables) -> "Contributions":
        return cls(tables.additive.scorer, tables.additive.purified.splitter, tables.dtype)

    @property
    def fields(self) -> Fields:
        return [(name, pa.from_numpy_dtype(self.dtype)) for name in (*self.splitter.names, BASE)]

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        parts = self.splitter.with_base(self.scorer.encode(batch, oddities))
        return list(parts.T.astype(self.dtype, order="C"))
