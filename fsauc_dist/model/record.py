"""What a model remembers of its training."""

from dataclasses import dataclass, field
from typing import Any

from fsauc_dist.core.jit import Array


@dataclass(frozen=True)
class Effect:
    column: str  # The table's name
    spread: float  # The standard deviation of its part of the score, in log-odds
    range: list[float] | None  # Of a plain number: about its 1st and 99th percentiles


@dataclass(frozen=True, kw_only=True)
class Training:
    options: dict[str, Any]  # as given
    rows: int
    positives: int
    l2: float  # as chosen, like the next two
    passes: int
    streams: int
    reads: float  # Rows decoded, over rows
    kept: str  # Whether the model is the solver's or a refined one, and why
    validation_auc: float | None = None
    validation_partial_auc: float | None = None
    left_out: dict[str, str]
    warnings: list[str] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    history: list[dict[str, Any]]
    held_out: str = ""  # Which rows gave the validation AUC
    seconds: dict[str, float] = field(default_factory=dict)  # by phase
    # An entry for each fit, update, edit and calibration, the oldest first
    lineage: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Support:
    rows: Array  # Σ weight·share by term, with weights of mean 1. A number's own term has them all.
    curvature: Array  # Σ ∂²loss/∂s² · share by term, or · (x − mean)² for a number
    # By table, the tables that were added into it: the knots of each smooth axis, or None if
    # they are the table's own, and the ridge.
    rungs: list[list[tuple[list[Any], float]]]
    positives: Array | None = None  # Like `rows`, of the positive class. Only steps have them.


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
