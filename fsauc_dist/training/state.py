"""What changes as training goes on. With the pilot, it is enough to resume."""

from dataclasses import dataclass, field
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.training.statistics import Statistics


@dataclass
class TrainingState:
    # Finished rounds. None means that they were counted in another plan: only stages can be kept.
    rounds: int | None = 0
    streams: list[Any] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    w: Array | None = None  # of a linear model, after the last finished stage
    # L-BFGS is deterministic, so it resumes by replaying the losses and gradients that it saw.
    evaluations: list[tuple[float, Array]] = field(default_factory=list)
    stage_weights: list[Array] = field(default_factory=list)  # for their gaps, if they have them
    statistics: Statistics | None = None  # of the first pass so far, if the pilot did not see all


class Listener:
    """Told whenever the state is one from which training can resume."""

    def update(self, state: TrainingState, stages: int, last: bool = False) -> None:
        """`stages` is how many there will be. `last` marks the end of a phase."""
