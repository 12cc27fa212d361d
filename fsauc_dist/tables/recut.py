"""The options of a fit that keeps a card's steps, but for the tables that are cut afresh."""

from dataclasses import replace
from typing import Any

from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.model.lineage import undone_edits
from fsauc_dist.model.model import Model
from fsauc_dist.options import DECLARED, IN_CROSS
from fsauc_dist.terms.calendar import DAYS, Weekday
from fsauc_dist.terms.dates import DATE_PARTS
from fsauc_dist.terms.groups import OTHER, Groups
from fsauc_dist.terms.steps import Steps

CUTTING = "bins", "special", "monotone"


def is_recut(model: Model, given: dict[str, Any]) -> bool:
    options = model.training.options
    bins = DECLARED["bins"].checked("bins", given.get("bins") or None)
    return options.get("terms") == "steps" and bins not in (None, options.get("bins"))


def recut_options(model: Model, given: dict[str, Any], cutting: dict[str, Any]) -> dict[str, Any]:
    """`given` are the model's own, and the user's others. `cutting` has the user's `CUTTING`."""
    if given.get("frozen"):
        raise FsaucError("New bins refit every table, so none can be frozen. Pass frozen=False.")
    new, codes, signs = (DECLARED[n].checked(n, cutting[n] or None) or {} for n in CUTTING)
    kept, special = dict[str, Any](), dict(given.get("special") or {})
    for name, part in model.purified.parts.items():
        for axis in part.axes:
            key = f"{name}{IN_CROSS}{axis.name}" if part.axes[1:] else name
            if isinstance(axis, Steps):
                kept[key] = axis.edges or [float("inf")]
                special |= {axis.name: axis.special} if axis.special else {}
            elif isinstance(axis, Groups | Weekday):
                kept[key] = _groups(axis)
    named = {axis.name for axis in model.encoding.axes}
    added = [_column_of(name, model) for name in new if name not in named]
    columns = [name for name in model.encoding.columns if name != given.get("offset")]
    monotone = {n: x for n, x in (given.get("monotone") or {}).items() if n in {*named, *new}}
    return given | {
        "bins": kept | new,
        "special": special | codes or None,
        "features": list(dict.fromkeys([*columns, *added])),
        "exclude": None,
        "max_tables": len(model.purified.parts)
        + len(new.keys() - kept.keys())
        - bool(given.get("offset")),
        "monotone": monotone | signs or None,
        "decay": 1.0,
    }


def _groups(axis: Groups | Weekday) -> list[list[str]]:
    levels: Any = zip(DAYS, axis.groups, strict=False)
    if isinstance(axis, Groups):
        levels = zip([*axis.levels, OTHER], axis.cells, strict=True)
    groups: dict[int, list[str]] = {}
    for level, cell in levels:
        if level is not None and cell >= 0:
            groups.setdefault(cell, []).append(level)
    return [groups[cell] for cell in sorted(groups)]


def _column_of(name: str, model: Model) -> str:
    column, _, part = name.rpartition(".")
    return column if part in DATE_PARTS and name not in model.training.left_out else name


def after_recut(old: Model, new: Model) -> Model:
    """With the old model's lineage, and its record of why each column was taken or left."""
    options, lineage = new.training.options, [*old.training.lineage, *new.training.lineage]
    if undone_edits(old.training.lineage, lineage):
        warn("New bins refit every table, which undoes the edits. Make them again.")
    rows = {row["column"]: row for row in old.training.selection}
    for row in new.training.selection:
        before = rows.get(row["column"], {})
        if before.get("entered"):
            row = row | {key: before[key] for key in ("entered", "reason")}
        elif before and "entered" in row:
            row = row | {"entered": 1 + max(x.get("entered") or 0 for x in rows.values())}
        rows[row["column"]] = row
    # Only those that a call may give
    bins = {name: own for name, own in options["bins"].items() if own and name in new.tables}
    record: dict[str, Any] = {"lineage": lineage, "selection": [*rows.values()]}
    return replace(new, training=replace(new.training, options=options | {"bins": bins}, **record))
