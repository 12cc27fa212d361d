"""What a model remembers of its training."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.packing import unpack


@dataclass(frozen=True)
class Effect:
    column: str  # The table's name
    spread: float  # The standard deviation of its part of the score, in log-odds
    range: list[float] | None  # Of a plain number: about its 1st and 99th percentiles


@dataclass(frozen=True, kw_only=True, eq=False)
class StageRecord:
    """One of FSAUC's stages. The step and the radii are in the coordinates of its steps."""

    rows: int
    step: float  # η
    radius: float  # r, about the stage's start
    dual_radius: float = math.inf  # D, for α
    a: float  # The stage's estimate of the positives' mean score, under its weights,
    b: float  # and of the negatives'
    alpha: float  # from which the next stage starts
    gap: float = math.nan  # L(w) − L(w*), if there are second moments
    w: pd.Series  # The dense terms' weights, in the user's units, before calibration

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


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
    selection: list[dict[str, Any]] = field(default_factory=list)  # See `Model.selection`.
    errors: dict[str, list[float]] = field(default_factory=dict)  # By table of steps, and by cell
    stage_terms: list[str] = field(default_factory=list)  # These two are `stages`, as stored.
    stage_rows: list[dict[str, Any]] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of format 3's release lacks the later fields."""
        vars(self).update(vars(Training(**state)))

    @property
    def stages(self) -> list[StageRecord]:
        """A record for each stage of a linear fit."""
        terms = pd.Index(self.stage_terms, name="term")
        return [
            StageRecord(**row | {"w": pd.Series(unpack(row["w"], "<f8", len(terms)), terms)})
            for row in self.stage_rows
        ]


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
