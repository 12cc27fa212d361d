"""One linear fit in progress: what its phases share."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.linear import settings, shrinkage
from fsauc_dist.linear.holding import Holding
from fsauc_dist.linear.outliers import without_outliers
from fsauc_dist.linear.pairwise import Labelled
from fsauc_dist.linear.pilot import Pilot
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.solver import StreamState
from fsauc_dist.linear.statistics import Sample, Statistics
from fsauc_dist.training.archive import stored_as
from fsauc_dist.training.run import History, Run

_MOST_UNLISTED = 0.25  # of all the rows


@stored_as("State")
@dataclass
class State:
    """What changes as training goes on. With the pilot, it is enough to resume."""

    rounds: int = 0  # The finished spans
    streams: list[StreamState] = field(default_factory=list)  # One, from which all go on
    statistics: Statistics | None = None  # of the first pass so far, if the pilot did not see all
    history: History = field(default_factory=list)
    stage_weights: list[Array] = field(default_factory=list)  # of the dense terms
    saddles: list[list[float]] = field(default_factory=list)  # By stage: D, a, b and α
    w: Array | None = None  # over all of the encoding's terms, once the stages have ended
    solved: bool = False
    unseen: Any = ()  # See `StreamState.unseen`.
    # L-BFGS is deterministic, so it resumes by replaying the losses and gradients that it saw.
    evaluations: list[tuple[float, Array]] = field(default_factory=list)
    reads: float = 0.0  # by the stages
    stream_count: int = 0  # Format 3 had a state for each stream instead.


@dataclass
class Fitting:
    run: Run
    holding: Holding
    pilot: Pilot  # Completed by the first pass, if it had not seen every row
    state: State

    def __post_init__(self) -> None:
        pilot = self.pilot
        facts = pilot.census, pilot.problem, pilot.samples, pilot.measured
        self.settings = settings.resolve(self.run.options, *facts)
        if not self.state.stream_count:  # Format 3's unseen scores were not by part.
            self.state.streams = [replace(own, unseen=[]) for own in self.state.streams]
            self.state.unseen = ()
        count = self.state.stream_count or len(self.state.streams) or self.settings.streams
        self.settings, self.state.stream_count = replace(self.settings, streams=count), count

    @property
    def ridge(self) -> float:
        l2, pilot = self.run.options.l2, self.pilot
        return pilot.problem.default_ridge if l2 == "auto" else pilot.cv_ridge or float(l2)

    @cached_property
    def clipped(self) -> tuple[Problem, list[Sample]]:
        """The problem and samples with far outliers clipped, for refinement and calibration."""
        assert self.pilot.measured
        return without_outliers(self.pilot.problem, self.pilot.samples)

    def validation(self) -> list[Labelled]:
        rows, problem = self.pilot.measures.rows, self.pilot.problem
        return [
            Labelled(problem.compact(rows(chunk.batch)), chunk.positive, chunk.weight)
            for chunk in self.pilot.validation
        ]

    def part_of_terms(self, like: "Fitting | None" = None) -> Array:
        """Each term's part of the score, numbered as in this fit or another."""
        parts = shrinkage.parts_by_name((like or self).pilot.measures.encoding)
        return shrinkage.part_of_terms(self.pilot.measures.encoding, self.pilot.problem, parts)

    def pilot_lacks(self) -> str:
        """What the first pass has met so far that the pilot's terms cannot express, if anything."""
        seen = self.state.statistics
        return seen.lacking(_MOST_UNLISTED * self.pilot.problem.rows) if seen else ""

    def add_reads(self, reads: float) -> None:
        self.pilot = self.pilot.after(reads)

    def save(self, last: bool) -> None:
        self.run.journal.update(self.state, last)

    def record(self, w: Array, row: dict[str, float], seconds: float, held: list[Labelled]) -> None:
        """Note a finished stage. Its loss and gap wait for the moments of all the rows."""
        if not np.isfinite(w).all():
            raise FsaucError("Training diverged. Leave step_size and precondition at 'auto'.")
        state, problem, max_fpr = self.state, self.pilot.problem, self.run.options.max_fpr
        row = row | dict.fromkeys(("loss", "gap", "validation_auc"), math.nan)
        if held:
            roc = Labelled.roc(held, w, problem, max_fpr)
            row["validation_auc"] = roc.auc
            row |= {"validation_partial_auc": roc.partial_auc} if max_fpr else {}
        state.history.append(row | {"seconds": seconds})
        state.stage_weights.append(w[: problem.dense_terms].copy())

    def solved(self, w: Array) -> None:
        """Keep the last stage's weights."""
        self.state.w, self.state.solved = np.zeros(self.pilot.measures.encoding.terms), True
        self.state.w[self.pilot.problem.terms] = w
        self.save(last=True)
