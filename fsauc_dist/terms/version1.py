"""The features of version 1 models and checkpoints, as tables."""

from typing import Any

from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Gap, Number
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import SparseVector, Vector

AXES: dict[str, Any] = {
    "Numbers": lambda columns, fills: map(Number, columns, fills),
    "Vector": lambda column, fills: [Vector(column, fills)],
    "Gaps": lambda columns: map(Gap, columns),
    "Levels": lambda column, levels, kind: [Levels(column, levels, kind)],
    "Hashed": lambda columns, bits: [Hashed(column, bits, True, "double") for column in columns],
    "SparseVector": lambda column, size: [SparseVector(column, size)],
    "Splines": lambda columns, fills, knots: map(Knots, columns, knots, fills),
}


def encoding(dense: list[list[Axis]], sparse: list[list[Axis]], entries: float) -> Encoding:
    """Each feature is its axes. A hashed one's columns share their terms."""
    axes = (pair for feature in (*dense, *sparse) for pair in enumerate(feature))
    return Encoding([Table((a,), k > 0 and isinstance(a, Hashed)) for k, a in axes], entries)
