"""One fit in progress: what its phases share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.labelled import Labelled
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.training.dataset import Dataset, Feed
from fsauc_dist.training.journal import Journal, Listener
from fsauc_dist.training.options import Options
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.statistics import Statistics


@dataclass
class Run:
    dataset: Dataset
    statistics: Statistics
    options: Options
    engine: Engine
    journal: Journal
    listener: Listener
    progress: Progress

    @cached_property
    def feed(self) -> Feed:
        return self.statistics.feed(self.dataset.reader)

    @property
    def ridge(self) -> float:
        if self.options.l2 == "auto":
            return self.statistics.problem.default_ridge
        return self.statistics.cv_ridge or float(self.options.l2)

    @cached_property
    def sample(self) -> list[Labelled]:
        """Each class's sample, weighted to stand for all of its rows."""
        problem = self.statistics.problem
        totals = problem.negative.weight, problem.positive.weight
        return [
            Labelled.of(sample, bool(k), problem, totals[k] / sample.weight.sum())
            for k, sample in enumerate(self.statistics.samples)
        ]

    @cached_property
    def validation(self) -> list[Labelled]:
        samples, problem = self.statistics.validation or [], self.statistics.problem
        return [Labelled.of(sample, bool(k), problem) for k, sample in enumerate(samples)]

    @cached_property
    def _least_loss(self) -> float:
        problem = self.statistics.problem
        return problem.objective(problem.minimiser(self.ridge), self.ridge)

    def record(
        self, w: Array, rows: int, positives: int, step: float, radius: float, seconds: float
    ) -> None:
        """Note a finished stage in the journal."""
        if not np.isfinite(w).all():
            raise FsaucError("Training diverged. Leave step_size and precondition at 'auto'.")
        problem = self.statistics.problem
        loss = gap = auc = math.nan
        if problem.has_closed_form:
            loss = problem.objective(w, self.ridge)
            gap = max(loss - self._least_loss, 0.0)
        if self.validation:
            auc = Labelled.roc(self.validation, w, problem, self.options.max_fpr).auc
        self.journal.w = w
        self.journal.history.append(
            {
                "rows": rows,
                "positives": positives,
                "step_size": step,
                "radius": radius,
                "loss": loss,
                "gap": gap,
                "validation_auc": auc,
                "seconds": seconds,
            }
        )
