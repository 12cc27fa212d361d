"""How much data stands behind each of a model's terms: for reading it, and for updating it."""

from dataclasses import dataclass
from typing import Any

from fsauc_dist.core.jit import Array


@dataclass(frozen=True, eq=False)
class Support:
    rows: Array  # Σ weight·share by term, with weights of mean 1. A number's own term has them all.
    curvature: Array  # Σ ∂²loss/∂s² · share by term, or · (x − mean)² for a number
    # By table, the tables that were added into it: the knots of each smooth axis, or None if
    # they are the table's own, and the ridge.
    rungs: list[list[tuple[list[Any], float]]]
    positives: Array | None = None  # Like `rows`, of the positive class. Only steps have them.
