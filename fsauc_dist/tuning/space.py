"""What a sweep may search, what it searches by default, and which points are the same fit."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ray import tune
from ray.tune.search.sample import Categorical, Domain

from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.options import DECLARED, MAX_ORDER, MODEL_DEFAULTS, Options
from fsauc_dist.tables.reading import most_levels
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.tuning.datasets import NAMING_COLUMNS, Sizes

Space = dict[str, Any]  # Tune's axes, by the keywords of `fit`
Point = dict[str, Any]  # A value on each axis

SEARCHABLE = [n for n, option in DECLARED.items() if option.searchable or n in NAMING_COLUMNS]
_ORDERS = {"curves": 1, "pairs": 2, "tables": MAX_ORDER}


def check_searchable(names: Any) -> None:
    for name in names:
        if name not in SEARCHABLE:
            raise FsaucError(
                f"Cannot search over {name!r}.{suggestion(name, SEARCHABLE)} "
                f"The choices are {listing(SEARCHABLE, len(SEARCHABLE))}."
            )


def check_axes(names: Any, updating: bool) -> None:
    """An update keeps its columns and tables, and only an update has old rows to decay."""
    check_searchable(names)
    for name in names:
        if DECLARED[name].shapes if updating else name == "decay":
            when = "with" if updating else "without"
            raise FsaucError(f"Cannot search over {name!r} {when} init. Remove it from the space.")


def check_space(space: Space, fixed: dict[str, Any], updating: bool) -> None:
    check_axes(space, updating)
    for name, axis in space.items():
        if name in fixed:
            raise FsaucError(f"Option {name!r} is both fixed and in the space. Remove one.")
        if isinstance(axis, list | tuple):
            raise FsaucError(f"Write the space's {name!r} as ray.tune.choice({list(axis)}).")


def is_grid(axis: Any) -> bool:
    return isinstance(axis, dict) and "grid_search" in axis


def _listed(name: str, axis: Any) -> list[Any]:
    if isinstance(axis, Categorical):
        return axis.categories
    if isinstance(axis, Domain):
        return list(DECLARED[name].words) or [None]
    return list(axis["grid_search"]) if is_grid(axis) else [axis]


def variants(space: Space, fixed: dict[str, Any]) -> list[Options]:
    """The valid choices of the options that decide which columns are opened."""
    names = [name for name in ("terms", *NAMING_COLUMNS) if name in space]
    found, errors = [], []
    for values in product(*(_listed(name, space[name]) for name in names)):
        try:
            found.append(Options.of(**fixed | dict(zip(names, values, strict=True))))
        except FsaucError as error:
            errors.append(error)  # The trials that draw these values will fail, and say why.
    if not found:
        raise errors[0] if errors else FsaucError("An axis of the space has no values. Add some.")
    return found


def describe(space: Space) -> dict[str, str]:
    """Text that is the same whenever the space is."""
    return {name: str(getattr(axis, "domain_str", axis)) for name, axis in space.items()}


def default_space(
    dataset: Dataset, sizes: Sizes, options: Options, fixed: dict[str, Any]
) -> tuple[Space, list[Point]]:
    """The options that change the finished model, and the points to try first."""
    axes: dict[str, Any] = {}
    ridges = ["auto", *(float(f"{n / sizes.rare_rows:.2g}") for n in (10, 1, 3, 30, 100))]
    if dataset.init:
        axes = {"decay": [1.0, 0.3, 0.1, 0.0], "l2": ridges}
    elif options.terms == "steps":
        axes = {"max_bins": [6, 10, 4, 16], "min_bin": [0.005, 0.02, 0.05]}
    elif options.uses_tables:
        axes["max_order"] = ["auto", *(n for n in (2, 3, 1) if n < _ORDERS.get(options.terms, 1))]
        axes["l2"] = ridges
        axes["max_levels"] = ["auto", *(n for n in (300, 30, 3000) if n < sizes.levels)]
    else:
        axes["l2"] = tune.loguniform(0.3 / sizes.rare_rows, 1000 / sizes.rare_rows)
        if dataset.selection.numbers and not options.moments_needed_by:
            axes["knots"] = [0, 16, 8, 32]
        # Refinement forgets where it started.
        unrefined = options.refine == 0 or (options.refine == "auto" and options.radius != "auto")
        if options.solver == "fsauc" and unrefined:
            axes["step_size"] = ["auto", 1e-3, 1e-5, 1e-4, 3e-3, 1e-2, 3e-2]
            axes["passes"] = ["auto", 5, 2]
    axes = {name: axis for name, axis in axes.items() if name not in fixed and axis != ["auto"]}
    lists = {name: axis for name, axis in axes.items() if isinstance(axis, list)}
    default = {name: MODEL_DEFAULTS[name] for name in axes}
    first = [default, *(default | {name: values[1]} for name, values in lists.items())]
    return axes | {name: tune.choice(values) for name, values in lists.items()}, first


@dataclass(frozen=True)
class FitKey:
    """Gives two points the same text if they mean the same fit."""

    fixed: dict[str, Any]
    sizes: Sizes

    def __call__(self, point: Point) -> str:
        try:
            options = Options.of(**self.fixed | point)
        except FsaucError:
            return repr(sorted(point.items()))
        order = _ORDERS.get(options.terms, 1)
        if order > 1 and options.max_order != "auto":
            order = int(options.max_order)
        plain = (options.terms, options.max_levels) == ("linear", "auto")
        meant: dict[str, Any] = dict.fromkeys(options.idle) | {
            "terms": "tables" if options.terms in _ORDERS else options.terms,
            "max_order": order,
            "max_levels": int(min(1000 if plain else most_levels(options), self.sizes.levels)),
        }
        return repr(replace(options, **meant).to_dict())
