"""What a model holds: its weights, and what it remembers of its training."""

from dataclasses import dataclass, field, fields
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.data.labels import Labels
from fsauc_dist.model.support import Support
from fsauc_dist.terms.encoding import Encoding


@dataclass(frozen=True)
class Effect:
    column: str  # The table's name
    spread: float  # The standard deviation of its part of the score, in log-odds
    range: list[float] | None  # Of a plain number: its 1st and 99th percentiles


@dataclass(frozen=True)
class Training:
    options: dict[str, Any]  # as given
    rows: int
    positives: int
    l2: float  # as chosen, like the next two
    passes: int
    streams: int
    reads: float  # Rows decoded, over rows
    kept: str  # Whether the model is the solver's or a refined one, and why
    validation_auc: float | None
    validation_partial_auc: float | None
    left_out: dict[str, str]
    warnings: list[str]
    effects: list[Effect]
    history: list[dict[str, Any]]
    held_out: str = ""  # Which rows gave the validation AUC
    # An entry for each fit, update, edit and calibration, the oldest first
    lineage: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class ModelFields:
    encoding: Encoding
    w: Array  # a coefficient for each of the encoding's terms
    intercept: float
    labels: Labels
    training: Training
    support: Support | None = None  # None for a model stored in version 1, like the next
    distributions: dict[str, Any] | None = None  # of the training data, as JSON holds them
    # What each edited table gives to the base. Centring it again would change the effects typed.
    pinned: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "w", read_only(self.w))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self))  # without caches


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
