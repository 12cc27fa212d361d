"""FSAUC: stages of steps, each restarted from the mean of the one before."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core import schedule
from fsauc_dist.core.block import Block
from fsauc_dist.core.coordinates import Coordinates
from fsauc_dist.core.jit import Array
from fsauc_dist.core.kernel import Constants, Iterate, run_rows
from fsauc_dist.core.problem import SMOOTHNESS, Problem
from fsauc_dist.core.projection import project


@dataclass(frozen=True)
class StreamState:
    """Where one stream stands."""

    stage: int
    rows: int  # seen in this stage or, if negative, to be passed over before it begins
    positives: int
    iterate: Iterate

    def mean(self) -> Array:
        """The mean of this stage's iterates, as (w, a, b)."""
        head, tail = self.iterate.head, self.iterate.tail.T
        dense, sparse = (part[0] - part[1] / max(self.rows, 1) for part in (head, tail))
        return np.concatenate([dense[:-2], sparse, dense[-2:]])


@dataclass(frozen=True)
class StageResult:
    stage: int
    rows: int
    positives: int
    v: Array  # ŵ, in preconditioned coordinates


@dataclass(frozen=True)
class Solver:
    """The inputs that stay fixed while the `StreamState` changes."""

    stages: list[schedule.Stage]
    quotas: list[int]  # Rows after which a stream ends each stage by itself
    constants: Constants
    q: Array  # μ₊ − μ₋, preconditioned
    dense_terms: int

    @classmethod
    def build(
        cls,
        problem: Problem,
        coordinates: Coordinates,
        *,
        ridge: float,
        radius: float | None,
        step_size: float | str,
        passes: int,
        streams: int,
    ) -> "Solver":
        p, d, terms = problem.p, problem.dense_terms, len(problem.unit)
        n = problem.rows * passes
        m = schedule.stage_count(n)
        n0 = max(n // (m * streams), 1)
        # By default too large to bind: an L1 norm grows as the root of the number of terms.
        R = radius or 1000 * max(1.0, np.sqrt(terms / 256))
        kappa = coordinates.norm_bound(problem)
        steps = None
        if step_size == "auto":
            whitened = coordinates.whitener is not None and terms == d
            norm = coordinates.mean_squared_norm(problem)
            steps = schedule.default_steps(m, n0, p, R, norm, whitened, sparse=terms > d)
        elif step_size != "paper":
            steps = schedule.halving(float(step_size), m)

        q = coordinates.forward(problem.q)
        strength = 2 * p * (1 - p) * ridge
        links, height = problem.links[problem.links >= d], coordinates.scale * problem.unit
        # A sweep costs as much as the rows between sweeps, but a stage has at least 8.
        period = min(max((terms - d) / max(problem.nonzeros_per_row, 1e-9), 64), n0 / 8 + 1)
        constants = Constants(
            p=p,
            R=float(R),
            kappa=kappa,
            ridge=strength * coordinates.ridge_diagonal(problem),
            links=links - d,
            link_scale=np.column_stack([height[links], height[links + 1]]),
            link_ridge=strength * SMOOTHNESS,
            known_q=step_size == "auto" and coordinates.whitener is None and terms == d,
            q=q[:d],
            period=int(period) if terms > d else 0,
        )
        # Parallel streams end a stage together, when the driver averages them.
        quotas = [n0] * (m - 1) + [n - n0 * (m - 1)] if streams == 1 else [n + 1] * m
        stages = schedule.stages(m, n0, p, R, kappa, steps)
        if step_size == "auto":
            stages = [schedule.boosted(stage, n0, p) for stage in stages]
        return cls(stages, quotas, constants, q, d)

    def start(self, stage: int = 0, v: Array | None = None) -> StreamState:
        """The state that begins a stage at v = (w, a, b), with α = wᵀ(μ₋ − μ₊)."""
        v = np.zeros(len(self.q) + 2) if v is None else v
        d = self.dense_terms
        head, tail = np.zeros((2, d + 2)), np.zeros((len(v) - d - 2, 2))
        head[0], tail[:, 0] = np.concatenate([v[:d], v[-2:]]), v[d:-2]
        alpha = -v[:-2] @ self.q
        return StreamState(stage, 0, 0, Iterate(head, tail, v, np.array([alpha, alpha, 0.0])))

    def end_stage(self, streams: Sequence[StreamState]) -> tuple[StreamState, StageResult]:
        """Average the streams' iterates, and start the next stage there."""
        stage, rows = streams[0].stage, sum(state.rows for state in streams)
        v = np.zeros(len(self.q) + 2)
        for state in streams:
            v += state.mean() * (state.rows / rows)
        # Sparse iterates may leave Ω₁ between sweeps, and their mean with them.
        R, kappa = self.constants.R, self.constants.kappa
        v = project(v, v, np.inf, R, R * kappa)
        positives = sum(state.positives for state in streams)
        return self.start(stage + 1, v), StageResult(stage, rows, positives, v[:-2])

    def advance(
        self, state: StreamState, blocks: Iterable[Block]
    ) -> tuple[StreamState, list[StageResult]]:
        """Step through the blocks. The given state is left alone, so a retry starts afresh."""
        state = replace(state, iterate=Iterate(*(array.copy() for array in state.iterate)))
        ended = []
        for block in blocks:
            start = min(max(-state.rows, 0), len(block.positive))
            state = replace(state, rows=state.rows + start)
            while start < len(block.positive):
                stage, quota = self.stages[state.stage], self.quotas[state.stage]
                stop = min(len(block.positive), start + quota - state.rows)
                run_rows(block, start, stop, state.rows, state.iterate, stage, self.constants)
                positives = state.positives + int(np.count_nonzero(block.positive[start:stop]))
                state = replace(state, rows=state.rows + stop - start, positives=positives)
                if state.rows == quota:
                    state, result = self.end_stage([state])
                    ended.append(result)
                start = stop
            del block  # Or it would stay in memory while the next is built.
        return state, ended
