"""One fit in progress: what its phases share."""

import math
from dataclasses import dataclass

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import Roc
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.support import Support
from fsauc_dist.options import Options
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.run.dataset import Dataset
from fsauc_dist.training.pilot import Pilot
from fsauc_dist.run.progress import Progress
from fsauc_dist.training.settings import resolve
from fsauc_dist.training.state import Listener, TrainingState


@dataclass(frozen=True)
class Solved:
    """Calibrated weights, and what the summary says of them."""

    encoding: Encoding
    w: Array
    intercept: float
    support: Support
    validation: Roc | None
    note: str
    ridge: float


@dataclass
class Run:
    dataset: Dataset
    pilot: Pilot  # Completed by the first pass, if it had not seen every row
    options: Options
    engine: Engine
    state: TrainingState
    listener: Listener
    progress: Progress

    def __post_init__(self) -> None:
        in_memory = len(self.dataset.held_whole) == len(self.dataset.partitions)
        self.settings, self.update = (
            resolve(self.options, self.pilot, in_memory),
            self.dataset.update,
        )

    def add_reads(self, reads: float) -> None:
        self.pilot = self.pilot.after(reads)

    def record(
        self,
        w: Array,
        rows: int,
        positives: int,
        step: float,
        radius: float,
        seconds: float,
        roc: Roc | None,
    ) -> None:
        """Note a finished stage. Its loss and gap wait for the moments of all the rows."""
        if not np.isfinite(w).all():
            raise FsaucError("Training diverged. Leave step_size and precondition at 'auto'.")
        row = {"rows": rows, "positives": positives, "step_size": step, "radius": radius}
        row |= {"loss": math.nan, "gap": math.nan, "validation_auc": roc.auc if roc else math.nan}
        if roc and self.options.max_fpr:
            row["validation_partial_auc"] = roc.partial_auc
        self.state.history.append(row | {"seconds": seconds})
