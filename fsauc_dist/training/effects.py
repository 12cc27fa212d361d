"""How much each column moves the score."""

from itertools import groupby

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.features import Hashed, Numbers, SparseVector
from fsauc_dist.model.record import Effect
from fsauc_dist.training.statistics import Statistics


def column_effects(statistics: Statistics, w: Array) -> list[Effect]:
    """Measured on a small sample, largest first. Hashed columns count as one."""
    p = statistics.problem.p
    few = [sample.thinned(1000) for sample in statistics.samples]
    rows = Rows.concatenate([sample.rows for sample in few])
    shares = zip(few, (1 - p, p), strict=True)
    weight = np.concatenate([s.weight * share / s.weight.sum() for s, share in shares])
    d = len(rows.dense)

    parts: dict[str, Array] = {}
    ranges: dict[str, list[float]] = {}
    for feature, span in statistics.encoding.spans():
        if isinstance(feature, Hashed | SparseVector):
            sizes = [(", ".join(feature.columns), feature.size)]
        else:
            sizes = [(name, len(list(terms))) for name, terms in groupby(feature.owners())]
        start = span.start
        for name, size in sizes:
            own = slice(start, start + size)
            values = rows.dense[own].T if start < d else rows.sparse[:, start - d : own.stop - d]
            parts[name] = parts.get(name, 0) + values @ w[own]
            start += size
        if isinstance(feature, Numbers):
            bounds = np.quantile(rows.dense[span], [0.01, 0.99], axis=1).T.tolist()
            ranges = dict(zip(feature.columns, bounds, strict=True))
    effects = [
        Effect(name, float(np.sqrt(weight @ (part - weight @ part) ** 2)), ranges.get(name))
        for name, part in parts.items()
    ]
    return sorted(effects, key=lambda effect: -effect.spread)
