"""What is evaluated: a model, or a scorecard with its points as they are printed."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.scorer import Scorer
from fsauc_dist.storage import Location, StorageOptions

Subject = Model | Scorecard | Location


@dataclass(frozen=True)
class Scale:
    """Of a scorecard's points."""

    slope: float
    shift: float
    whole: bool

    def points(self, scores: Array) -> Array:
        points = self.slope * scores + self.shift
        return np.rint(points) if self.whole else points


@dataclass(frozen=True, eq=False)
class CardScorer(Scorer):
    """Adds up the points before it turns them into log-odds, so that equal totals tie."""

    scale: Scale

    def scores(self, rows: Rows) -> Array:
        return (super().scores(rows) - self.scale.shift) / self.scale.slope


def model_of(subject: Subject, storage_options: StorageOptions) -> Model:
    if isinstance(subject, Scorecard):
        return cast(Model, subject.model)
    return as_model(subject, storage_options)


def scorer_of(subject: Subject, model: Model) -> Scorer:
    if not isinstance(subject, Scorecard):
        return model.scorer
    scale = Scale(subject.slope, subject.shift, subject.whole)
    return CardScorer(subject.encoding, subject.w, subject.intercept, model.scorer.usual, scale)
