"""L-BFGS on the pairwise logistic loss and then on the smoothed AUC."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.linear.problem import Problem

# Gives a named loss and its gradient at w, in the user's units.
Objective = Callable[[str, Array], tuple[float, Array]]
_Function = Callable[[Array], tuple[float, Array]]

# Each loss, its share of the ridge, and the stretch of its starting point.
PHASES = (("logistic", 0.05, 1.0), ("sigmoid", 0.005, 3.0))
# Few pairs count towards a partial AUC, so it needs a sharper sigmoid. At a fixed spread a
# ridge only favours the directions of most variance, so it is slight.
PARTIAL_PHASES = (PHASES[0], ("sigmoid", 0.0001, 20.0))
_FULL_LIMIT = 2048


def rough_covariance(problem: Problem, sample: Rows) -> Array:
    """Of the standardised terms or, if they are too many, only its diagonal."""
    spread = problem.variances.mean(axis=0) / problem.unit**2
    if len(spread) > _FULL_LIMIT:
        return spread
    if problem.has_closed_form:
        return problem.covariance / 2
    z = sample.all_dense().dense - problem.means.mean(axis=0)[:, None]
    z /= problem.unit[:, None]
    covariance = z @ z.T / len(sample)
    # A term too rare for the sample still has its variance from the whole data.
    return covariance + np.diag(np.maximum(spread - np.diag(covariance), 0))


@dataclass(frozen=True)
class Preconditioner:
    """Coordinates y = root·u, for standardised u, in which the loss is nearly round."""

    root: Array  # an upper triangle, or a diagonal

    @classmethod
    def build(cls, problem: Problem, ridge: float, covariance: Array) -> "Preconditioner":
        """`covariance` is from `rough_covariance`."""
        ridge = max(ridge, 1e-6)
        if covariance.ndim == 1:
            return cls(np.sqrt(covariance + ridge * problem.penalty.diagonal()))
        return cls(cholesky(covariance + ridge * problem.penalty.toarray()))

    def times(self, u: Array, transposed: bool = False) -> Array:
        if self.root.ndim == 1:
            return u * self.root
        return (self.root.T if transposed else self.root) @ u

    def solve(self, y: Array, transposed: bool = False) -> Array:
        if self.root.ndim == 1:
            return y / self.root
        return solve_triangular(self.root, y, trans=int(transposed), check_finite=False)


def minimised(
    objective: Objective,
    w: Array,
    problem: Problem,
    preconditioner: Preconditioner,
    ridge: float,
    evaluations: int,
    partial: bool,
) -> Array:
    """Lower E φ(s₊ − s₋) + share·ridge·uᵀPu in each of the `PHASES`, where u = w·unit.

    w is over the live terms, in the user's units, and its scores should be near log-odds. The
    phases share a budget of `evaluations` of the objective.
    """
    budgets = evaluations - evaluations // 2, evaluations // 2
    u = w * problem.unit
    for (loss, share, stretch), budget in zip(
        PARTIAL_PHASES if partial else PHASES, budgets, strict=True
    ):

        def penalised(u: Array, loss: str = loss, share: float = share) -> tuple[float, Array]:
            value, gradient = objective(loss, u / problem.unit)
            half_gradient = share * ridge * (problem.penalty @ u)
            return value + u @ half_gradient, gradient / problem.unit + 2 * half_gradient

        u = u * stretch
        function: _Function = penalised
        if partial and loss == "sigmoid":
            function = _at_fixed_length(penalised, u, preconditioner)
        u = _descend(function, u, preconditioner, budget)
    return u / problem.unit


def _at_fixed_length(
    function: _Function, start: Array, preconditioner: Preconditioner
) -> _Function:
    """A function of the direction alone, so that the scores keep their spread.

    A weak model loses most pairs with the top negatives, and could lower its loss by shrinking to
    w = 0, where every pair is a tie.
    """
    length = np.linalg.norm(preconditioner.times(start))

    def fixed(u: Array) -> tuple[float, Array]:
        y = preconditioner.times(u)
        squared = max(float(y @ y), 1e-300)
        scale = length / np.sqrt(squared)
        value, gradient = function(scale * u)
        return value, scale * (
            gradient - gradient @ u / squared * preconditioner.times(y, transposed=True)
        )

    return fixed


class _BudgetSpent(Exception):
    """SciPy checks its own limit only between line searches."""


def _descend(
    function: _Function, start: Array, preconditioner: Preconditioner, budget: int
) -> Array:
    """The lowest point that L-BFGS meets within `budget` evaluations of the function."""
    best_value, best, used = np.inf, start, 0

    def evaluate(y: Array) -> tuple[float, Array]:
        nonlocal best_value, best, used
        if used == budget:
            raise _BudgetSpent
        used += 1
        u = start + preconditioner.solve(y)
        value, gradient = function(u)
        if value < best_value:
            best_value, best = value, u
        return value, preconditioner.solve(gradient, transposed=True)

    with suppress(_BudgetSpent):
        options = {"ftol": 1e-7, "gtol": 0, "maxls": 4}
        minimize(evaluate, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return best
