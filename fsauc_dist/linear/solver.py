"""FSAUC: stages of steps, each restarted from the mean of the one before."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg.blas import dasum

from fsauc_dist.core.jit import Array, jit_in_place
from fsauc_dist.engines.memory import pooled
from fsauc_dist.linear.block import TILE, Block
from fsauc_dist.linear.kernel import Constants, Iterate, Stage, project, run_rows
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.problem import SMOOTHNESS, Problem
from fsauc_dist.linear.shrinkage import Judging
from fsauc_dist.training.archive import stored_as

CONFIDENCE = math.log(12 / 0.1)  # ℓ = ln(12/δ)


def stage_count(n: int) -> int:
    """m = ⌊½ log₂(2n / log₂ n)⌋ − 1, and at least 1.

    >>> stage_count(1_000_000)
    7
    """
    return max(1, int(math.log2(2 * n / math.log2(max(n, 2))) / 2) - 1)


def halving(first: float, m: int) -> list[float]:
    return [first / 2**k for k in range(m)]


def default_steps(
    m: int, n0: int, p: float, first: float, fall: float | None, sparse: bool
) -> list[float]:
    """Each stage's step η, in preconditioned coordinates, from a `first` one that is stable.

    The first stage solves its own rows. Steps that then fall as 1/k give each stage's rows the same
    say. If the terms are whitened, a step is at least `fall` times the one before. Other directions
    need longer steps, and rare `sparse` terms far longer, so theirs halve down to a floor.
    """
    natural = 1 / (4 * p * (1 - p) * n0)  # If whitened, a stage of these leaves 1/e of its start.
    first = min(first, 25 * 2**m * natural)
    if sparse or fall is None:
        floor = min(first, natural * (200 if sparse else 2))
        return [max(step, floor / k) for k, step in enumerate(halving(first, m), 1)]
    return [min(first, max(first * fall**k, 1.05 * natural / (k + 0.5))) for k in range(m)]


def batched(stage: Stage, p: float, squared_norm: float, widest: float, most: int) -> Stage:
    """The stage, with the most rows to a batch that cannot overshoot together.

    A batch of B rows moves 4p(1 − p)·B·η·`widest` of the way to the minimum along the direction of
    most variance. That is kept under a half, and B under `most`.
    """
    step = min(stage.step, 1 / max(squared_norm, 1e-12))  # The cap holds longer ones to about this.
    batches = math.ceil(most * 8 * p * (1 - p) * step * widest)
    return stage._replace(batch=math.ceil(most / max(batches, 1)))


def settled(stage: Stage, number: int, n0: int, p: float, whitened: bool) -> Stage:
    """The stage, with longer steps for a, b and α, and with its first rows left out of the mean.

    Wide rows force a short step on w. If a, b and α took it too, they would lag, w would overshoot
    along q, and on well-separated classes each stage would undo the last. After its first stage a
    whitened w has little way to go, so their steps then fall as 1/k, or they would follow any drift
    in the rows.
    """
    reach = 4 * p * (1 - p) * n0 * stage.step
    boost = max(1.0, (2 / (number + 0.5) if whitened and number else 12) / reach)
    # Under short steps, the mean of the whole stage would waste its later rows.
    return stage._replace(boost=boost, settling=int(0.95 * n0) if whitened and reach < 2 else 0)


def stage_schedule(
    m: int, n0: float, p: float, R: float, kappa: float, steps: list[float] | None
) -> list[Stage]:
    """The paper's schedule for m stages of n0 rows, with these `steps` or else its own.

    p is the positive rate, R the radius of w's L1 ball, and κ a bound on a row's length. Each stage
    halves the radius r. The paper's step is η = √(β / 3n₀)·r / G, where G bounds the gradient's
    length.
    """
    r = 2 * R * math.sqrt(1 + 2 * kappa**2)
    D = 2 * math.sqrt(2) * kappa * r
    beta = 1 + 8 * kappa**2
    G = max(
        (1 + 4 * kappa) * kappa * (R + 1),
        2 * kappa * (2 * R + 1 + 2 * R * kappa),
        2 * kappa * (4 * kappa * R + 11 * R + 1),
    )
    xi = min(p, 1 - p) - math.sqrt(2 * CONFIDENCE / n0)
    deviation = kappa * (1 + 2 * kappa) * (2 + math.sqrt(2 * CONFIDENCE))
    schedule = []
    for k in range(m):
        eta = math.sqrt(beta / (3 * n0)) * r / G if steps is None else steps[k]
        schedule.append(Stage(eta, r, D))
        r /= 2
        if xi > 0:
            D = 2 * math.sqrt(2) * (kappa * r + 2 * deviation * R / math.sqrt(xi * n0))
            beta = 1 + 8 * kappa**2 + 32 * deviation**2 / xi
        else:  # Normal with rare positives: only Ω₂ bounds α.
            D = math.inf
    return schedule


def streams_gain(hessian: Array, reach: float, streams: int) -> Array:
    """By term, how much further one stream would move on K streams' rows than each does on its own.

    `reach` is η·n₀, so a stream leaves e⁻ˣ of a term's error, where x = reach·hessian. The gain is
    (1 − e⁻ᴷˣ) / (1 − e⁻ˣ): the streams' moves are averaged for a common term, and added for a rare
    one.
    """
    x = np.float32(reach) * hessian + np.float32(1e-9)
    return np.expm1(-streams * x) / np.expm1(-x)


def _mixed(x: Array, y: Array, a: float, b: float) -> Array:
    """a·x + b·y, in one pass and with no fresh pages: there may be millions of terms."""
    _mix(x, y, a, b, out := pooled(len(x), float))
    return out


@jit_in_place
def _mix(x: Array, y: Array, a: float, b: float, out: Array) -> None:
    for j in range(len(out)):
        out[j] = a * x[j] + b * y[j]


@stored_as("StreamState")
@dataclass(frozen=True)
class StreamState:
    """Where one stream stands."""

    stage: int
    rows: int  # seen in this stage
    positives: int
    iterate: Iterate
    unseen: list[Any]  # `Unseen` rows of the last stage, scored by the stage before

    def copy(self, point: Array) -> "StreamState":
        """In this `point`, for the kernel to change. A stage has none until it begins."""
        old, anchor, scalars = self.iterate
        if len(old):
            point[:] = old
        else:
            point[:, 0], point[:, 1] = anchor, 0
        return replace(self, iterate=Iterate(point, anchor, scalars.copy()), unseen=[*self.unseen])


@dataclass(frozen=True)
class StageResult:
    """Of one stream, or of several."""

    stage: int
    rows: int
    positives: int
    v: Array  # The mean of the iterates (w, a, b), in preconditioned coordinates
    unseen: list[Any]

    def merge(self, other: "StageResult") -> "StageResult":
        rows, positives = self.rows + other.rows, self.positives + other.positives
        v = _mixed(self.v, other.v, 1 - (share := other.rows / max(rows, 1)), share)
        return StageResult(self.stage, rows, positives, v, self.unseen + other.unseen)


@dataclass(frozen=True)
class Solver:
    """The inputs that stay fixed while the `StreamState` changes."""

    stages: list[Stage]
    quotas: list[int]  # The rows after which a stream ends each stage. The driver ends any other.
    constants: Constants
    q: Array | None  # μ₊ − μ₋, preconditioned, if every row has been measured
    judging: Judging | None = None

    @classmethod
    def build(
        cls,
        problem: Problem,
        coordinates: Coordinates,
        *,
        ridge: float,
        radius: float | None = None,
        step_size: float | str = "auto",
        passes: int = 1,
        streams: int = 1,
        stages: int | None = None,
    ) -> "Solver":
        """The schedule and the kernel's constants. `ridge` is λ, in standardised units."""
        p, d, terms, n = problem.p, problem.dense_terms, len(problem.unit), problem.rows * passes
        m = stages or stage_count(n)
        n0 = max(n // (m * streams), 1)
        # By default too large to bind: an L1 norm grows as the root of the number of terms.
        R = float(radius or 1000 * max(1.0, np.sqrt(terms / 256)))
        means, shares = coordinates.class_means(problem), np.array([1 - p, p])
        spreads = problem.variances * coordinates.scale**2
        squared_norm = coordinates.variance + shares @ (spreads[:, d:].sum(1) + (means**2).sum(1))
        directions, kappa = len(coordinates.whitener.gains), coordinates.norm_bound(problem)

        steps = None
        if step_size == "auto":
            # Within a small L1 ball, longer steps would only bounce from face to face.
            first = min(0.25 / squared_norm, 2 ** (m - 1) * R / np.sqrt(squared_norm * n0))
            # Later passes have no new rows to weigh, only the first stages' errors to undo.
            fall = (1 / 8 if directions < d or passes > 2 else 0.0) if directions else None
            steps = default_steps(m, n0, p, float(first), fall, sparse=terms > d)
        elif step_size != "paper":
            steps = halving(float(step_size), m)
        schedule = stage_schedule(m, n0, p, R, kappa, steps)
        if step_size != "paper":
            widest = coordinates.widest + (means[:, :d] ** 2).sum() / 2
            schedule = [batched(s, p, squared_norm, widest, TILE) for s in schedule]
        if step_size == "auto":
            schedule = [
                settled(s, k, n0, p, directions > 0 and terms == d) for k, s in enumerate(schedule)
            ]

        strength, links, height = 2 * p * (1 - p), problem.links, coordinates.scale * problem.unit
        diagonal, ends = strength * ridge * height**2, height[np.c_[links, links + 1]]
        # A sweep costs a quarter as much as the rows between sweeps, but a stage has a few.
        longest = n0 / 8 + 1 if streams == 1 else max(n0 / 2, 1)
        period = min(max(4 * (terms - d) / max(problem.nonzeros_per_row, 1e-9), 64), longest)
        constants = Constants(
            p=p,
            R=R,
            kappa=kappa,
            ridge=diagonal,
            largest_ridge=strength if directions else float(diagonal[:d].max(initial=0)),
            links=np.c_[links, ends * np.sqrt(strength * ridge * SMOOTHNESS)],
            whitener=coordinates.whitener,
            shortening=float(coordinates.variance / max(spreads[:, :d].sum() / 2, 1e-300)),
            period=int(period) if terms > d else 0,
        )
        quotas = [n0 if streams == 1 and k < m - 1 else 2**62 for k in range(m)]
        return cls(schedule, quotas, constants, means[1] - means[0])

    def start(self, stage: int = 0, v: Array | None = None) -> StreamState:
        """The state that begins a stage at v = (w, a, b), with α = wᵀ(μ₋ − μ₊), or else b − a."""
        v = np.zeros(len(self.constants.ridge) + 2) if v is None else v
        alpha = v[-1] - v[-2] if self.q is None else -v[:-2] @ self.q
        iterate = Iterate(np.empty((0, 2)), v, np.array([alpha, alpha, 0.0]))
        return StreamState(stage, 0, 0, iterate, [])

    def advance(
        self, state: StreamState, blocks: Iterable[tuple[Block, int, int]]
    ) -> tuple[StreamState, list[StageResult]]:
        """Step through each block's rows from one to another. A retry finds the state unchanged."""
        point = pooled(2 * len(state.iterate.anchor), float).reshape(-1, 2)
        state, ended = state.copy(point), []
        for block, start, last in blocks:
            while start < last:
                quota = self.quotas[state.stage]
                stop = min(last, start + quota - state.rows)
                if self.judging and 0 < state.stage == len(self.stages) - 1:
                    rows = state.iterate.anchor, block, np.arange(start, stop), state.rows
                    state.unseen.append(self.judging.rows(*rows))
                self._step(state, self.stages[state.stage], block, start, stop)
                positives = state.positives + int(np.count_nonzero(block.positive[start:stop]))
                state = replace(state, rows=state.rows + stop - start, positives=positives)
                if state.rows == quota:
                    ended.append(self.result(state))
                    state = self.following(ended[-1]).copy(point)
                start = stop
            del block  # Or it would stay in memory while the next is built.
        return state, ended

    def result(self, state: StreamState) -> StageResult:
        averaged = max(state.rows - self.stages[state.stage].settling, 1)
        values, lags = state.iterate.point.T
        v = _mixed(values, lags, 1.0, -1 / averaged)
        return StageResult(state.stage, state.rows, state.positives, v, state.unseen)

    def following(self, result: StageResult) -> StreamState:
        """The next stage starts from the mean, within Ω₁, which sparse iterates may have left."""
        v, fixed = result.v, self.constants
        if dasum(v[:-2]) > fixed.R:
            v = project(v, v, np.inf, fixed.R, fixed.R * fixed.kappa)
        return replace(self.start(result.stage + 1, v), unseen=result.unseen)

    def _step(self, state: StreamState, stage: Stage, block: Block, start: int, stop: int) -> None:
        """Changes the state's arrays in place."""
        fixed, (point, anchor, _), before = self.constants, state.iterate, state.rows - start
        d = block.dense.shape[1]
        scores, room = np.empty(stop), np.empty((7, d + TILE))
        while start < stop:
            room[0, :d] = fixed.whitener.times(point[:d, 0])
            start, age = run_rows(
                block, start, stop, before + start, state.iterate, stage, fixed, scores, room
            )
            if age >= 0:  # Most fits never get here, and so never compile the projection.
                v = project(point[:, 0].copy(), anchor, stage.ball, fixed.R, fixed.R * fixed.kappa)
                point[:, 1] += age * (v - point[:, 0])
                point[:, 0] = v
