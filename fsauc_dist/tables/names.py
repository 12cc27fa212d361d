"""Checks of a table model's options, and of the columns that they name."""

from collections.abc import Collection

from fsauc_dist.data.selection import Selection
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.options import IN_CROSS, Options
from fsauc_dist.terms.calendar import DAYS
from fsauc_dist.terms.dates import DATE_PARTS
from fsauc_dist.terms.encoding import Encoding


def idle_options(options: Options, update: bool) -> list[str]:
    """Warnings of the options that were given, but that only FSAUC's steps would use."""
    steps = ["step_size", "stages", "streams", "refine"]
    found = options.idle_warnings(steps, "a model made of tables")
    if options.partial and not update:  # An update inherits it.
        found.append(
            "max_fpr does not change a model made of tables. It only sets the rate up to which "
            "the validation's partial AUC is reported."
        )
    return found


def exceeded_budgets(options: Options, encoding: Encoding) -> list[str]:
    tables = [table for table in encoding.tables if table.name != options.offset]
    sizes = {
        "tables": len({table.name for table in tables}),
        "cells": encoding.terms - (options.offset is not None),
    }
    return [
        f"The model has {size:,} {unit}, though max_{unit}={most}. Tables that are named or "
        "frozen, lists and hashed columns always stay: exclude some."
        for unit, size in sizes.items()
        if (most := getattr(options, f"max_{unit}")) is not None and size > most
    ]


def check_before_reading(selection: Selection, options: Options) -> None:
    parts = [f"{name}.{part}" for name in selection.times for part in DATE_PARTS]
    simple = [name for name, kind in selection.categories.items() if kind != "tokens"]
    crossable, crosses = [*selection.numbers, *simple, *parts], options.crosses or ()
    for name in selection.columns:
        axes = name.split(" × ")
        chosen = options.terms in ("pairs", "tables") and set(axes) <= set(crossable)
        if name in parts or (len(axes) > 1 and (chosen or axes in map(list, crosses))):
            raise FsaucError(
                f"Column {name!r} has the name of a table that is made from other columns. "
                "Rename it, or exclude it."
            )
    check_named(selection, options, crossable, crossable)
    for name, bins in options.cuts:
        levels = (
            [level for group in bins for level in group]
            if bins[:1] and isinstance(bins[0], list)
            else []
        )
        if name in simple and not levels:
            raise FsaucError(
                f"{name!r} is a category, so its bins are groups: [['a', 'b'], ['c']]."
            )
        if name in parts and name.endswith(".weekday") and not {*DAYS} >= {*(levels or [None])}:
            raise FsaucError(f"The bins of {name!r} are groups of days: [['Saturday', 'Sunday']].")
        if None in levels or len(set(levels)) < len(levels) or [] in bins:
            raise FsaucError(
                f"The bins of {name!r} must name each level once, in groups that are not empty. "
                "Missing values have a step of their own: leave None out."
            )
    asked = len(crosses) + sum(IN_CROSS not in key for key in options.bins or ())
    if options.max_tables is not None and asked > options.max_tables:
        raise FsaucError(f"crosses and bins name {asked} tables. Raise max_tables to that.")


def check_named(
    selection: Selection, options: Options, usable: Collection[str], ordered: Collection[str]
) -> None:
    """`usable` names can be a table's axes, and of those the `ordered` can be monotone."""
    roles = "label", "weight", "group", "offset", "time"
    reasons = {getattr(options, role): f"it is the {role}" for role in roles}
    unused = {*selection.unused, *selection.left_out}  # One list of codes serves any shortlist.
    for option, names, choices in (
        ("crosses", [name for cross in options.crosses or () for name in cross], usable),
        ("bins", dict(options.cuts), usable),
        ("monotone", options.monotone or (), ordered),
        ("special", [n for n in options.special or () if n not in unused], selection.numbers),
    ):
        for name in names:
            if name not in choices:
                why = reasons.get(name, "there is no such feature")
                if name in selection.columns:
                    why = "it is a timestamp or a list"
                if selection.categories.get(name, "tokens") != "tokens":
                    why = "it is a category" + ", and has no order" * (option == "monotone")
                if name.rpartition(".")[0] in selection.times:
                    why = "the rows give it no table"
                hint = suggestion(name, choices) or f" The choices are {listing(choices, 20)}."
                hint = hint if choices else " It takes plain columns, not lists or sparse rows."
                raise FsaucError(
                    f"{option} cannot use {name!r}: {selection.left_out.get(name, why)}.{hint}"
                )
