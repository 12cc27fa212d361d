"""New probabilities for a model, from one read of labelled data."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.model.distributions import with_scores_moved
from fsauc_dist.model.labelled import LabelledData
from fsauc_dist.model.scorer import Oddities, Scorer

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

_POINTS = 2**13  # for each class
_MOST_ROWS = 2**19


def recalibrated(model: "Model", data: LabelledData) -> "Model":
    found = data.scan.total(data.reader, partial(_Collector, model.scorer))
    model.scorer.warn(found.oddities, data.source.place)
    sizes = [points.shape[1] for points in found.classes]
    if not all(sizes):
        raise FsaucError(
            f"Label column {data.reader.label!r} in {data.source.place} has "
            f"{'only one class' if any(sizes) else 'no rows'} of any weight. "
            "Calibrating needs rows of both classes: check the label and any filter."
        )
    scores, weight = np.concatenate(found.classes, axis=1)
    positive = np.repeat([False, True], sizes)
    # The fit shrinks the labels by one row's worth, so it must see about as many as there were.
    copies = min(found.oddities.rows, _MOST_ROWS) // len(scores)
    slope, shift = calibrate(*(np.tile(x, copies) for x in (scores, positive, weight)))
    if slope * scores.std() < 1e-4:
        warn(
            f"The model ranks {data.source.place} no better than chance, so every calibrated "
            "probability is close to the class rate. Check the label."
        )
    return rescaled(model, slope, shift)


def rescaled(model: "Model", slope: float, shift: float) -> "Model":
    """The model whose score is slope · score + shift."""
    effects = [replace(e, spread=abs(slope) * e.spread) for e in model.training.effects]
    return replace(
        model,
        w=slope * model.w,
        intercept=slope * model.intercept + shift,
        training=replace(model.training, effects=effects),
        distributions=model.distributions and with_scores_moved(model.distributions, slope, shift),
    )


@dataclass(frozen=True)
class _Scores:
    """Each class's scores as (2, points): the mean of some neighbours, and their weight."""

    classes: list[Array] = field(default_factory=lambda: [np.empty((2, 0))] * 2)
    oddities: Oddities = field(default_factory=Oddities)

    def merge(self, other: "_Scores") -> "_Scores":
        pairs = zip(self.classes, other.classes, strict=True)
        classes = [_thinned(np.concatenate(pair, axis=1)) for pair in pairs]
        return _Scores(classes, self.oddities.merge(other.oddities))


def _thinned(points: Array) -> Array:
    if points.shape[1] <= _POINTS:
        return points
    scores, weight = points[:, np.argsort(points[0], kind="stable")]
    depth = np.cumsum(weight)
    # The arcsine gives the tails, where the loss bends most between neighbours, smaller groups.
    groups = np.floor(np.arcsin(np.sqrt(depth / depth[-1])) * (_POINTS / np.pi))
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    totals = np.add.reduceat(weight, starts)
    return np.array([np.add.reduceat(weight * scores, starts) / totals, totals])


@dataclass
class _Collector:
    scorer: Scorer
    total: _Scores = field(default_factory=_Scores)

    def add(self, chunk: Chunk) -> None:
        oddities = Oddities()
        points = np.array([self.scorer(chunk.batch, oddities), chunk.weight])
        classes = [points[:, ~chunk.positive], points[:, chunk.positive]]
        self.total = self.total.merge(_Scores(classes, oddities))

    def finish(self) -> _Scores:
        return self.total
