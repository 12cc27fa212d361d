"""New probabilities for a model, from one read of labelled data."""

from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fsauc_dist.core.calibration import calibrate, shift_to
from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk, fingerprint
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.model import lineage
from fsauc_dist.model.model import Model
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.scoring.opened import LabelledData, scoring_engine

_POINTS = 2**13  # for each class
_MOST_ROWS = 2**19


def recalibrated(
    model: Model, data: Any, label: Any, weight: Any, rate: Any, engine: Any, *access: Any
) -> Model:
    """`Model.calibrate`. `access` is the rest of what opens a session."""
    if rate is not None:
        if not isinstance(rate, Real) or not 0 < float(rate) < 1 or label is not None:
            raise FsaucError(f"rate must be between 0 and 1, with no label, and is {rate!r}.")
        label = model.encoding.columns[0]  # It is never read as one.
    with open_session(scoring_engine(data, engine), *access) as session:
        opened = LabelledData.open([model], data, session, label=label, weight=weight)
        if rate is not None:
            opened = replace(opened, reader=replace(opened.reader, labels=None))
        return _recalibrated(model, opened, rate)


def _recalibrated(model: Model, data: LabelledData, rate: float | None) -> Model:
    found = data.scan.total(data.reader, partial(_Collector, model.scorer))
    model.scorer.warn(found.oddities, data.source.place)
    sizes = [points.shape[1] for points in found.classes]
    if not (any(sizes) if rate else all(sizes)):
        raise FsaucError(
            f"Label column {data.reader.label!r} in {data.source.place} has "
            f"{'only one class' if any(sizes) else 'no rows'} of any weight. "
            "Calibrating needs rows of both classes: check the label and any filter."
        )
    scores, weight = np.concatenate(found.classes, axis=1)
    positive = np.repeat([False, True], sizes)
    if rate or any(axis.fixed for axis in model.encoding.axes):
        # An offset's weight must stay 1, and scaling only the rest would change the ranking.
        slope = 1.0
        shift = shift_to(scores, weight, rate or np.average(positive, weights=weight))
    else:
        # The fit shrinks the labels by one row's worth, so it must see about as many as there were.
        copies = min(found.oddities.rows, _MOST_ROWS) // len(scores)
        slope, shift = calibrate(*(np.tile(x, copies) for x in (scores, positive, weight)))
    if slope * scores.std() < 1e-4 and not rate:
        warn(
            f"The model ranks {data.source.place} no better than chance, so every calibrated "
            "probability is close to the class rate. Check the label."
        )
    entry = lineage.entry(
        "calibrate",
        digest=f"{found.fingerprint:016x}",
        rows=found.oddities.rows,
        times=None,
        options={"slope": slope, "shift": shift},
    )
    model = model.rescaled(slope, shift)
    return replace(
        model, training=replace(model.training, lineage=[*model.training.lineage, entry])
    )


@dataclass(frozen=True)
class _ThinnedScores:
    """Each class's scores as (2, points): the mean of some neighbours, and their weight."""

    classes: list[Array] = field(default_factory=lambda: [np.empty((2, 0))] * 2)
    oddities: Oddities = field(default_factory=Oddities)
    fingerprint: int = 0

    def merge(self, other: "_ThinnedScores") -> "_ThinnedScores":
        pairs = zip(self.classes, other.classes, strict=True)
        classes = [_thinned(np.concatenate(pair, axis=1)) for pair in pairs]
        summed = (self.fingerprint + other.fingerprint) % 2**63
        return _ThinnedScores(classes, self.oddities.merge(other.oddities), summed)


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
    total: _ThinnedScores = field(default_factory=_ThinnedScores)

    def add(self, chunk: Chunk) -> None:
        oddities = Oddities()
        points = np.array([self.scorer(chunk.batch, oddities), chunk.weight])
        classes = [points[:, ~chunk.positive], points[:, chunk.positive]]
        own = fingerprint(chunk.batch, chunk.positive, self.scorer.encoding.columns)
        self.total = self.total.merge(_ThinnedScores(classes, oddities, own))

    def finish(self) -> _ThinnedScores:
        return self.total
