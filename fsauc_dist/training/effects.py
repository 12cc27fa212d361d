"""What a model remembers of its training rows: how much each table moves the score."""

from dataclasses import replace

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.row_sample import column
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Effect


def described(model: Model, reference: list[Chunk]) -> Model:
    """`reference` is a uniform sample of the training rows. Effects come largest first."""
    rows = Rows.concatenate([model.encoding.encode(chunk.batch) for chunk in reference])
    weight = column(reference, "weight") / column(reference, "weight").sum()
    matrix = sp.hstack([sp.csr_array(rows.dense.T), rows.sparse], format="csc")
    parts: dict[str, Array] = {}
    ranges: dict[str, list[float]] = {}
    for table, span in model.encoding.spans():
        if not table.shared:
            parts[table.name] = parts.get(table.name, 0) + matrix[:, span] @ model.w[span]
        if table.axes[0].measured and table.size == 1:
            ranges[table.name] = np.quantile(rows.dense[span], [0.01, 0.99]).tolist()
    effects = [
        Effect(name, float(np.sqrt(weight @ (part - weight @ part) ** 2)), ranges.get(name))
        for name, part in parts.items()
    ]
    effects.sort(key=lambda effect: -effect.spread)
    return replace(model, training=replace(model.training, effects=effects))
