"""How much each column moves the score."""

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.model.record import Effect
from fsauc_dist.training.pilot import Pilot


def column_effects(pilot: Pilot, w: Array) -> list[Effect]:
    """Measured on a small sample, largest first. Hashed columns count as one."""
    p = pilot.problem.p
    few = [sample.thinned(1000) for sample in pilot.samples]
    rows = Rows.concatenate([sample.rows for sample in few])
    shares = zip(few, (1 - p, p), strict=True)
    weight = np.concatenate([s.weight * share / s.weight.sum() for s, share in shares])
    matrix = sp.hstack([sp.csr_array(rows.dense.T), rows.sparse], format="csc")

    parts: dict[str, Array] = {}
    ranges: dict[str, list[float]] = {}
    for table, span in pilot.measures.encoding.spans():
        if not table.shared:
            parts[table.name] = parts.get(table.name, 0) + matrix[:, span] @ w[span]
        if table.axes[0].measured and table.size == 1:
            ranges[table.name] = np.quantile(rows.dense[span], [0.01, 0.99]).tolist()
    effects = [
        Effect(name, float(np.sqrt(weight @ (part - weight @ part) ** 2)), ranges.get(name))
        for name, part in parts.items()
    ]
    return sorted(effects, key=lambda effect: -effect.spread)
