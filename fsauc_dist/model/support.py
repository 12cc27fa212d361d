"""How much data stands behind each of a model's terms: for reading it, and for updating it."""

from dataclasses import dataclass
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.model.parts import can_miss
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding


@dataclass(frozen=True, eq=False)
class Support:
    rows: Array  # Σ weight·share by term, with weights of mean 1. A number's own term has them all.
    curvature: Array  # Σ ∂²loss/∂s² · share by term, or · (x − mean)² for a number
    # By table, the tables that were added into it: the knots of each smooth axis, or None if
    # they are the table's own, and the ridge.
    rungs: list[list[tuple[list[Any], float]]]
    positives: Array | None = None  # Like `rows`, of the positive class. Only steps have them.


def total_of(counts: Array, encoding: Encoding, recorded: float) -> float:
    """What `counts` by term come to over all the rows, if a table that misses no row can say."""
    least = recorded
    for table, span in encoding.spans():
        if table.axes[0].measured:
            return float(counts[span.start])
        if table.form is Form.POINT and table.listed:
            found = float(counts[span].sum(dtype=float))
            if not can_miss(table):
                return found
            least = max(least, found)
    return least
