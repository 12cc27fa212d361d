"""What a sweep searches by default."""

from typing import Any

from ray import tune
from ray.tune.search.sample import Categorical, Domain

from fsauc_dist.linear.pilot import Pilot
from fsauc_dist.options import Options
from fsauc_dist.run.dataset import Dataset


def default_space(
    dataset: Dataset, pilot: Pilot | None, options: Options, fixed: dict[str, Any]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The options that change the finished model, and the points to try first."""
    if pilot is None:  # Tables choose their own ridges.
        steps = {
            "step_size": tune.choice(["auto", 0.5, 1, 2, 8]),
            "passes": tune.choice(["auto", 2, 5]),
        }
        steps = {name: axis for name, axis in steps.items() if name not in fixed}
        return steps, [dict.fromkeys(steps, "auto")]
    problem = pilot.problem
    ridge = problem.default_ridge
    axes: dict[str, tuple[Any, Any]] = {"l2": (tune.loguniform(ridge / 30, ridge * 100), ridge)}
    if dataset.selection.numbers and not options.moments_needed_by:
        axes["knots"] = tune.choice([0, 8, 16, 32]), 0
    # Refinement forgets where it started, unless it is off or has only a sample of wide data.
    sampled = any(sample.threshold < 1 for sample in pilot.samples)
    unrefined = options.refine == "auto" and (
        options.radius != "auto" or (sampled and not problem.has_closed_form)
    )
    if options.solver == "fsauc" and (options.refine == 0 or unrefined):
        axes["step_size"] = tune.choice(["auto", 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2]), "auto"
        axes["passes"] = tune.choice(["auto", *((2, 3) if sampled else (1, 5, 40))]), "auto"
    axes = {name: axis for name, axis in axes.items() if name not in fixed}
    default = {name: value for name, (_, value) in axes.items()}
    first = [default, default | {"knots": 16}] if "knots" in axes else [default]
    return {name: domain for name, (domain, _) in axes.items()}, first


def choices(axis: Any) -> list[Any]:
    """An axis's values, if they are listed."""
    if isinstance(axis, Categorical):
        return axis.categories
    if isinstance(axis, dict):
        return list(axis.get("grid_search", []))
    return [] if isinstance(axis, Domain) else [axis]


def describe(space: dict[str, Any]) -> dict[str, str]:
    """Text that is the same whenever the space is."""
    bounds = {name: getattr(axis, "domain_str", axis) for name, axis in space.items()}
    return {name: str(bound) for name, bound in bounds.items()}
