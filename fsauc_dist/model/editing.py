"""A model with some of its tables changed or dropped."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.model import lineage
from fsauc_dist.model.distributions import Gauges, is_number, with_other_weights, with_scores_moved
from fsauc_dist.model.parts import BASE, named_spans
from fsauc_dist.model.purify import Part, Purified
from fsauc_dist.model.reasons import OTHER
from fsauc_dist.model.record import Effect, Support
from fsauc_dist.model.tables import Lines, carries_constant, centres, lines_of, step_texts
from fsauc_dist.terms.encoding import Encoding

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

_MOST_LINES = 1000  # that the lineage records of one edit
_DROPPED = {"entered": None, "vif": None, "reason": "an edit dropped it"}


def without(model: Model, dropped: Collection[str]) -> Model:
    """The other tables, and the base, stay as they are shown."""
    parts, w = model.purified.parts, model.w.copy()
    kept = [name for name in parts if name not in dropped]
    if not kept:
        raise FsaucError("The edit drops every table. Keep at least one.")
    gone = {id(table) for name in dropped for table, _ in parts[name].spans}
    for name, part in parts.items():
        table, span = part.spans[0]
        for a, ((receiver, own), transfer) in part.taken.items():
            if name in dropped or id(receiver) in gone:  # The transfer is made for good.
                w[own] += transfer
                w[span] -= part.moved[a][table.cells(np.arange(table.size))[a]]

    terms, stays = np.zeros(len(w), bool), [id(t) not in gone for t in model.encoding.tables]
    for (_, span), stay in zip(model.encoding.spans(), stays, strict=True):
        terms[span] = stay
    encoding = replace(model.encoding, tables=[*compress(model.encoding.tables, stays)])
    if support := model.support:
        positives = None if support.positives is None else support.positives[terms]
        rungs = [*compress(support.rungs, stays)]
        support = Support(support.rows[terms], support.curvature[terms], rungs, positives)
    # Of tables over the same columns, the first that is left takes the plain name.
    renamed = dict(zip(kept, named_spans(encoding), strict=True))
    unused = [column for column in model.encoding.columns if column not in encoding.columns]
    old = model.training
    training = replace(
        old,
        options=_options_within(old.options, encoding),
        left_out=old.left_out | dict.fromkeys(unused, "an edit dropped it"),
        selection=[row | _DROPPED if row["column"] in dropped else row for row in old.selection],
        effects=[replace(e, column=renamed[e.column]) for e in old.effects if e.column in renamed],
    )
    return replace(
        model,
        encoding=encoding,
        w=w[terms],
        intercept=model.intercept + sum(parts[name].mean for name in dropped),
        training=training,
        support=support,
        distributions=_distributions_within(model, encoding),
        pinned={renamed[name]: x for name, x in model.pinned.items() if name in renamed},
    )


def _options_within(options: dict[str, Any], encoding: Encoding) -> dict[str, Any]:
    """So that an update does not ask for what was dropped."""
    names = {*encoding.columns, *(axis.name for axis in encoding.axes)}
    crosses = [{axis.name for axis in table.axes} for table in encoding.tables]
    options = dict(options)
    for option in "monotone", "special", "bins":
        if options.get(option):
            options[option] = {k: v for k, v in options[option].items() if k in names} or None
    for option in "features", "categorical":
        if options.get(option):
            options[option] = [name for name in options[option] if name in names] or None
    if options.get("crosses"):
        options["crosses"] = [cross for cross in options["crosses"] if {*cross} in crosses] or None
    if options.get("offset") and not any(axis.fixed for axis in encoding.axes):
        options["offset"] = None
    return options


def _distributions_within(model: Model, encoding: Encoding) -> dict[str, Any] | None:
    """Bins that were positions on a dropped axis mean nothing now, but for the missing share."""
    if not (stored := model.distributions):
        return None
    before = {(axis.column, axis.name): axis for axis in Gauges(model.encoding).axes}
    columns = {name: stored["columns"][name] | {"bins": {}} for name in encoding.columns}
    for axis in Gauges(encoding).axes:
        old = before[axis.column, axis.name]
        bins = stored["columns"][axis.column]["bins"][axis.name]
        if old != axis and not (is_number(old) and is_number(axis)):
            bins = {"edges": [], "counts": [sum(bins["counts"][:-1]), bins["counts"][-1]]}
        columns[axis.column]["bins"][axis.name] = bins
    return stored | {"columns": columns}


@dataclass(frozen=True)
class Edit:
    """New amounts, with NaN for each that stays as it is."""

    # By table: one for each line, and then what a row in no line gets
    changed: Mapping[str, Array]
    dropped: Collection[str] = ()
    base: float = math.nan

    def scaled(self, slope: float, shift: float) -> Edit:
        changed = {name: slope * amounts for name, amounts in self.changed.items()}
        return Edit(changed, self.dropped, slope * self.base + shift)


def edited(model: Model, edit: Edit, shown: Model | None = None) -> Model:
    """Each row's score moves by just what its lines do. A column's crosses are dropped with it.

    The lineage takes its old values from what the user was `shown`, if that was a card.
    """
    changed = {name: x for name, x in edit.changed.items() if not np.isnan(x).all()}
    names, purified = [*changed, *[BASE] * (not math.isnan(edit.base))], model.purified
    dropped = [
        name
        for name, part in purified.parts.items()
        if {name, *part.columns, *(axis.name for axis in part.axes)} & {*edit.dropped}
    ]
    if not names and not dropped:
        return model
    new, base = with_amounts(model, changed), purified.splitter.base
    new = replace(new, intercept=new.intercept + float(np.nan_to_num(edit.base - base)))

    entry = lineage.entry(
        "edit", digest=None, rows=None, times=None, options={"changed": names, "dropped": dropped}
    )
    lines = [[BASE, "", base, edit.base]] * (BASE in names)
    seen = (shown or model).purified
    for name, amounts in changed.items():
        before = lines_of(seen, seen.parts[name])
        every = zip(
            [*step_texts(before.labels), OTHER],
            [*before.effect, before.unseen],
            amounts,
            strict=True,
        )
        lines += [[name, step, float(old or 0), float(x)] for step, old, x in every if x == x]
    entry["lines"] = lines[:_MOST_LINES]
    training = replace(
        model.training,
        validation_auc=None,  # They were another model's.
        validation_partial_auc=None,
        held_out="",
        effects=_effects(model, new),
        lineage=[*model.training.lineage, entry],
    )
    new = replace(new, training=training)
    new = without(new, dropped) if dropped else new
    shift, stored = new.purified.average - purified.average, new.distributions
    if stored and (changed or dropped):
        return replace(new, distributions=with_other_weights(stored, shift))
    return replace(new, distributions=stored and with_scores_moved(stored, 1.0, shift))


def with_amounts(model: Model, changed: Mapping[str, Array]) -> Model:
    """The model that shows these amounts, as an `Edit` has them, with the same base."""
    purified = model.purified
    w = model.w.copy()
    pinned = dict(model.pinned)
    intercept = model.intercept
    for name, amounts in changed.items():
        part = purified.parts[name]
        if part.axes[0].fixed:
            raise FsaucError(
                f"Table {name!r} is the offset, which is added as it is. Keep its line as it was, "
                "or drop the table."
            )
        mean = _set_lines(purified, part, amounts, w)
        intercept -= mean - part.mean
        if not part.moved:  # A cross that gives to other tables is purified again.
            pinned[name] = mean
    return replace(model, w=w, intercept=intercept, pinned=pinned)


def _set_lines(purified: Purified, part: Part, amounts: Array, w: Array) -> float:
    """Change `w` so that the part shows these amounts, and give what it then leaves to the base."""
    before = lines_of(purified, part)
    wanted = np.where(np.isnan(amounts[:-1]), before.effect, amounts[:-1])
    cells, moves = before.terms >= 0, np.zeros_like(w)
    moves[before.terms[cells]] = (wanted - before.effect)[cells]
    constant = float((wanted - before.effect)[~cells].sum())
    if before.unseen is not None and not math.isnan(amounts[-1]):
        constant = amounts[-1] - before.unseen
    part = replace(part, mean=part.mean + centres(part, moves) - constant)
    if before.unseen is not None:
        moves[before.terms] -= constant
    elif len(part.spans) > 1 and part.spans[-1][0].smooth:
        # A spline's missing line has also moved with the knots beside its fill.
        moves[before.terms] += (
            wanted - lines_of(replace(purified, w=purified.w + moves), part).effect
        )
    w += moves
    return float(part.mean)


def _effects(old: Model, new: Model) -> list[Effect]:
    """With no rows at hand, a changed table's spread is worked out from the counts of its lines."""
    effects = []
    for effect in old.training.effects:
        if part := old.purified.parts.get(effect.column):
            now = new.purified.parts[effect.column]
            if any((old.purified.w[s] != new.purified.w[s]).any() for _, s in part.spans):
                lines = lines_of(old.purified, part), lines_of(new.purified, now)
                effect = replace(effect, spread=_spread(old, part, effect.spread, *lines))
        effects.append(effect)
    return sorted(effects, key=lambda effect: -effect.spread)


def _spread(old: Model, part: Part, spread: float, before: Lines, after: Lines) -> float:
    def sizes(lines: Lines) -> tuple[float, float]:
        """The variance of the counted cells, and the squares of the slopes and uncounted ones."""
        effect = lines.effect - (lines.unseen or 0.0)
        counted = (lines.terms >= old.encoding.measurements) & ~np.isnan(lines.rows)
        shares, others = lines.rows[counted] / old.purified.total, ~counted & (lines.terms >= 0)
        variance = shares @ effect[counted] ** 2 - (shares @ effect[counted]) ** 2
        return max(float(variance), 0.0), float(effect[others] @ effect[others])

    (was, slopes_were), (variance, slopes) = sizes(before), sizes(after)
    if slopes_were:
        variance += max(spread**2 - was, 0) * slopes / slopes_were
    elif was and (part.spans[-1][0].smooth or not carries_constant(part)):
        variance *= spread**2 / was  # Rows in several lines vary otherwise than the lines do.
    return math.sqrt(variance)
