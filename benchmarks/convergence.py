"""The paper's O(1/n) rate, on synthetic Gaussian classes. Writes docs/convergence.png."""

from pathlib import Path

import numba
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ortho_group

from benchmarks.measure import print_row
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.linear.block import RUN, BlockBuilder
from fsauc_dist.linear.moments import MomentsBuilder
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.solver import Solver

D, P, SEEDS, SIZES, CHUNK = 50, 0.1, 5, [10**4, 10**5, 10**6, 10**7], 10**4
# Σ's condition number is 10^4.
ROOT = ortho_group.rvs(D, random_state=0) * np.geomspace(1, 0.01, D)
Q = ROOT @ np.full(D, 1.5 / np.sqrt(D))
HESSIAN = 2 * ROOT @ ROOT.T + np.outer(Q, Q)
BEST = np.linalg.solve(HESSIAN, Q)
RADIUS = 5.0  # for the paper's step. The minimiser's L1 norm, whitened, is about 2.
STEPS = 0.003 * 3.0 ** np.arange(6)  # c in c/√t


def excess(w: np.ndarray) -> float:
    """The population's loss at w, less its least."""
    return float((w - BEST) @ HESSIAN @ (w - BEST))


def draw(n: int, seed: int) -> list[tuple[Rows, np.ndarray]]:
    rng, chunks = np.random.default_rng([n, seed]), []
    for _ in range(n // CHUNK):
        y = rng.random(CHUNK) < P
        x = ROOT.astype(np.float32) @ rng.standard_normal((D, CHUNK), np.float32)
        x[:, y] += Q[:, None]
        chunks.append((Rows(x, no_terms(CHUNK)), y))
    return chunks


@numba.njit(fastmath=True)
def averaged_sgd(z, y, p, steps, t, state):  # type: ignore[no-untyped-def]
    """One stage of the same capped primal-dual steps, at each c/√t. A state is w, Σw, a, b, α."""
    for k in range(len(steps)):
        w, total, rest = state[k, 0], state[k, 1], state[k, 2]
        for i in range(len(y)):
            s = norm2 = 0.0
            for j in range(z.shape[1]):
                s += w[j] * z[i, j]
                norm2 += z[i, j] * z[i, j]
            sign, c, own = (1.0, 2 * (1 - p), 0) if y[i] else (-1.0, 2 * p, 1)
            eta = steps[k] / np.sqrt(t + i + 1)
            eta /= max(1.0, eta * c * norm2)
            move = eta * c * (sign * (1 + rest[2]) - s + rest[own])
            rest[own] += eta * c * (s - rest[own])
            rest[2] -= eta * (sign * c * s + 2 * p * (1 - p) * rest[2])
            for j in range(z.shape[1]):
                w[j] += move * z[i, j]
                total[j] += w[j]


def one_run(n: int, seed: int) -> dict[str, np.ndarray]:
    chunks, ones = draw(n, seed), np.ones(CHUNK)
    builders = MomentsBuilder(0, True), MomentsBuilder(0, True)
    for rows, y in chunks:
        for k, builder in enumerate(builders):
            builder.add(rows, np.flatnonzero(y == k), ones)
    problem = Problem(*(builder.finish() for builder in builders), D, 0, np.empty(0, int))
    # No ridge: at small n its bias would flatter the slope.
    losses = {"Exact minimiser": [excess(problem.minimiser(0))]}
    for method, name in ("whiten", "whitened"), ("scale", "scaled"):
        pre = Coordinates.build(problem, [], 0, method)
        solver, rng = Solver.build(problem, pre, ridge=0), np.random.default_rng(seed)
        paper = Solver.build(problem, pre, ridge=0, step_size="paper", radius=RADIUS)
        transform = np.array([*map(pre.coefficients, np.eye(D))]).T
        state, own, sgd = solver.start(), paper.start(), np.zeros((len(STEPS), 3, D))
        for number, (rows, y) in enumerate(chunks):
            block = BlockBuilder(CHUNK, RUN, rng, pre)
            block.add(rows, y, ones)
            whole = [(block.finish(), 0, CHUNK)]
            state = solver.advance(state, whole)[0]
            own = paper.advance(own, whole)[0] if method == "whiten" else own
            z = (rows.dense.T - pre.centre) @ transform
            steps = STEPS * (1 if method == "whiten" else 30)
            averaged_sgd(z, y, problem.p, steps, number * CHUNK, sgd)
        losses[f"FSAUC, {name}"] = [excess(pre.coefficients(solver.result(state).v[:-2]))]
        if method == "whiten":
            w = pre.coefficients(paper.result(own).v[:-2])
            losses["FSAUC, whitened, the paper's step"] = [excess(w)]
        losses[f"Tuned averaged SGD, {name}"] = [excess(pre.coefficients(v / n)) for v in sgd[:, 1]]
    return {name: np.array(values) for name, values in losses.items()}


def main() -> None:
    curves: dict[str, list[float]] = {}
    for n in SIZES:
        runs = [one_run(n, seed) for seed in range(SEEDS)]
        for name in runs[0]:  # SGD's step is the best for each n, chosen with hindsight.
            curves.setdefault(name, []).append(np.mean([run[name] for run in runs], axis=0).min())
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    print_row("", *(f"{n:,}" for n in SIZES), "Slope", header=True)
    for name, losses in curves.items():
        slope = np.polyfit(np.log(SIZES), np.log(losses), 1)[0]
        print_row(name, *(f"{loss:.1e}" for loss in losses), f"{slope:.2f}")
        axes.loglog(SIZES, losses, "o-" if "FSAUC" in name else "o:", label=f"{name} ({slope:.2f})")
    axes.set(
        xlabel="Rows", ylabel="Excess population loss", title="One pass, synthetic Gaussian classes"
    )
    axes.legend(title="Method (slope)", fontsize=8)
    figure.savefig(Path(__file__).parent.parent / "docs" / "convergence.png", dpi=110)


if __name__ == "__main__":
    main()
