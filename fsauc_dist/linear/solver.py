"""FSAUC: stages of steps, each restarted from the mean of the one before."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.linear import schedule
from fsauc_dist.linear.block import Block
from fsauc_dist.linear.coordinates import Coordinates
from fsauc_dist.linear.kernel import Constants, Iterate, block_scores, run_rows
from fsauc_dist.linear.problem import SMOOTHNESS, Problem
from fsauc_dist.linear.projection import project

UNSEEN_SCORES = np.linspace(-8, 8, 4097)  # The bins of `StreamState.unseen`


@dataclass(frozen=True)
class StreamState:
    """Where one stream stands."""

    stage: int
    rows: int  # seen in this stage
    positives: int
    iterate: Iterate
    # If the pilot did not see every row: `Block.class_sums` before this stage, and in it.
    class_sums: Array | None = None
    # By class, a histogram of the last stage's rows, scored by the stage before
    unseen: Array | None = None

    def copy(self) -> "StreamState":
        sums, unseen = (a if a is None else a.copy() for a in (self.class_sums, self.unseen))
        iterate = Iterate(*(array.copy() for array in self.iterate))
        return replace(self, iterate=iterate, class_sums=sums, unseen=unseen)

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


def quotas(rows: int, stages: int, streams: int, exact: bool) -> list[int]:
    """The rows after which a stream ends each stage by itself. The driver ends any other."""
    share, never = max(rows // stages, 1), 2**62
    if streams > 1:
        return [never] * stages
    return [share] * (stages - 1) + [max(rows - share * (stages - 1), 1) if exact else never]


@dataclass(frozen=True)
class Solver:
    """The inputs that stay fixed while the `StreamState` changes."""

    stages: list[schedule.Stage]
    quotas: list[int]
    constants: Constants
    q: Array  # μ₊ − μ₋, preconditioned
    dense_terms: int
    scores_unseen: bool = False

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
        exact_rows: bool = True,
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
        stages = schedule.stages(m, n0, p, R, kappa, steps)
        if step_size == "auto":
            stages = [schedule.boosted(stage, n0, p) for stage in stages]
        return cls(stages, quotas(n, m, streams, exact_rows), constants, q, d)

    def start(
        self, stage: int = 0, v: Array | None = None, sums: Array | None = None
    ) -> StreamState:
        """The state that begins a stage at v = (w, a, b), with α = wᵀ(μ₋ − μ₊)."""
        v = np.zeros(len(self.q) + 2) if v is None else v
        d = self.dense_terms
        head, tail = np.zeros((2, d + 2)), np.zeros((len(v) - d - 2, 2))
        head[0], tail[:, 0] = np.concatenate([v[:d], v[-2:]]), v[d:-2]
        alpha = -v[:-2] @ self._q(sums)
        iterate = Iterate(head, tail, v, np.array([alpha, alpha, 0.0]))
        watching = self.scores_unseen and 0 < stage == len(self.stages) - 1
        return StreamState(
            stage, 0, 0, iterate, sums, np.zeros((2, len(UNSEEN_SCORES))) if watching else None
        )

    def advance(
        self, state: StreamState, blocks: Iterable[Block]
    ) -> tuple[StreamState, list[StageResult]]:
        """Step through the blocks. The given state is left alone, so a retry starts afresh."""
        state, ended = state.copy(), []
        for block in blocks:
            start = 0
            while start < len(block.positive):
                quota = self.quotas[state.stage]
                stop = min(len(block.positive), start + quota - state.rows)
                self.step(state, block, start, stop)
                positives = state.positives + int(np.count_nonzero(block.positive[start:stop]))
                state = replace(state, rows=state.rows + stop - start, positives=positives)
                if state.rows == quota:
                    state, result = self.end_stage([state])
                    ended.append(result)
                start = stop
            del block  # Or it would stay in memory while the next is built.
        return state, ended

    def end_stage(self, streams: Sequence[StreamState]) -> tuple[StreamState, StageResult]:
        stage, rows = streams[0].stage, sum(state.rows for state in streams)
        v = np.zeros(len(self.q) + 2)
        for state in streams:
            v += state.mean() * (state.rows / rows)
        # Sparse iterates may leave Ω₁ between sweeps, and their mean with them.
        R, kappa = self.constants.R, self.constants.kappa
        v = project(v, v, np.inf, R, R * kappa)
        positives = sum(state.positives for state in streams)
        sums = streams[0].class_sums
        if sums is not None:
            sums = np.array([sums[0] + sum(s.class_sums[1] for s in streams), 0 * sums[1]])  # type: ignore[index]
        following = self.start(stage + 1, v, sums)
        if streams[0].unseen is not None:
            following = replace(following, unseen=np.array([s.unseen for s in streams]).sum(axis=0))
        return following, StageResult(stage, rows, positives, v[:-2])

    def first_sums(self, problem: Problem, coordinates: Coordinates) -> Array:
        """For a stream that measures as it goes: the pilot's class means, as twenty rows each."""
        classes = problem.negative, problem.positive
        sums = np.array([np.r_[m.dense.mean, 1] * 20 * m.weight / m.rows for m in classes])
        return np.array([coordinates.of_sums(sums), np.zeros_like(sums)])

    def _q(self, class_sums: Array | None) -> Array:
        if class_sums is None:
            return self.q
        sums = class_sums.sum(axis=0)
        return np.r_[
            sums[1, :-1] / sums[1, -1] - sums[0, :-1] / sums[0, -1], self.q[self.dense_terms :]
        ]

    def step_and_radius(self, stage: int) -> tuple[float, float]:
        return self.stages[stage].step, self.stages[stage].ball

    def step(self, state: StreamState, block: Block, start: int, stop: int) -> None:
        constants = self.constants
        if state.class_sums is not None:
            if start == 0 and block.class_sums.size:
                state.class_sums[1] += block.class_sums
            # A mean still being measured would repeat the first rows' noise at every later step.
            constants = constants._replace(
                known_q=constants.known_q and not block.class_sums.size,
                q=self._q(state.class_sums)[: self.dense_terms],
            )
        if state.unseen is not None:
            scores = block_scores(block, start, stop, state.iterate.anchor)
            bins = (
                np.searchsorted(UNSEEN_SCORES[:-1], scores)
                + len(UNSEEN_SCORES) * block.positive[start:stop]
            )
            state.unseen[:] += np.bincount(
                bins, block.weight[start:stop], state.unseen.size
            ).reshape(2, -1)
        run_rows(block, start, stop, state.rows, state.iterate, self.stages[state.stage], constants)
