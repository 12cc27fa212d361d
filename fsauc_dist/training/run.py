"""One fit in progress: what its phases share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.labelled import Labelled
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import Options
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.pilot import Pilot
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.settings import Settings, resolve
from fsauc_dist.training.state import Listener, TrainingState


@dataclass
class Run:
    dataset: Dataset
    pilot: Pilot
    options: Options
    engine: Engine
    state: TrainingState
    listener: Listener
    progress: Progress

    @cached_property
    def settings(self) -> Settings:
        return resolve(self.options, self.pilot)

    @cached_property
    def sample(self) -> list[Labelled]:
        """Each class's sample, weighted to stand for all of its rows."""
        problem = self.pilot.problem
        totals = problem.negative.weight, problem.positive.weight
        return [
            Labelled.of(sample, bool(k), problem, totals[k] / sample.weight.sum())
            for k, sample in enumerate(self.pilot.samples)
        ]

    @cached_property
    def validation(self) -> list[Labelled]:
        samples, problem = self.pilot.validation or [], self.pilot.problem
        return [Labelled.of(sample, bool(k), problem) for k, sample in enumerate(samples)]

    @cached_property
    def _least_loss(self) -> float:
        problem = self.pilot.problem
        return problem.objective(problem.minimiser(self.settings.ridge), self.settings.ridge)

    def record(
        self, w: Array, rows: int, positives: int, step: float, radius: float, seconds: float
    ) -> None:
        """Note a finished stage in the history."""
        if not np.isfinite(w).all():
            raise FsaucError("Training diverged. Leave step_size and precondition at 'auto'.")
        problem = self.pilot.problem
        loss = gap = auc = math.nan
        partial = {}
        if problem.has_closed_form:
            loss = problem.objective(w, self.settings.ridge)
            gap = max(loss - self._least_loss, 0.0)
        if self.validation:
            roc = Labelled.roc(self.validation, w, problem, self.options.max_fpr)
            auc = roc.auc
            partial = {"validation_partial_auc": roc.partial_auc} if self.options.max_fpr else {}
        self.state.w = w
        self.state.history.append(
            {
                "rows": rows,
                "positives": positives,
                "step_size": step,
                "radius": radius,
                "loss": loss,
                "gap": gap,
                "validation_auc": auc,
                "seconds": seconds,
                **partial,
            }
        )
