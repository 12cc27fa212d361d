"""What changes as training goes on. With the statistics, it is enough to resume."""

from dataclasses import dataclass, field
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.core.solver import State


@dataclass
class Journal:
    rounds: int = 0  # finished
    states: list[State] = field(default_factory=list)  # by stream
    history: list[dict[str, Any]] = field(default_factory=list)
    w: Array | None = None  # after the last finished stage
    # L-BFGS is deterministic, so it resumes by replaying the losses and gradients that it saw.
    evaluations: list[tuple[float, Array]] = field(default_factory=list)


class Listener:
    """Told whenever the journal is at a point from which training can resume."""

    def update(self, journal: Journal, stages: int, last: bool = False) -> None:
        """`stages` is how many there will be. `last` marks the end of a phase."""
