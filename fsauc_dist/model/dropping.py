"""A model without some of its tables."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from fsauc_dist.errors import FsaucError
from fsauc_dist.model.distributions import Gauges, is_number
from fsauc_dist.model.parts import named_spans
from fsauc_dist.model.record import Support
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Offset

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model


def without(model: Model, dropped: Collection[str]) -> Model:
    """The other tables, and the base, stay as they are shown."""
    parts, w = model.purified.parts, model.w.copy()
    kept = [name for name in parts if name not in dropped]
    if not kept:
        raise FsaucError("The edit drops every table. Keep at least one.")
    gone = {id(table) for name in dropped for table, _ in parts[name].spans}
    for name, part in parts.items():
        table, span = part.spans[0]
        for a, ((host, own), gift) in part.taken.items():
            if name in dropped or id(host) in gone:  # The gift is made for good.
                w[own] += gift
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
    if options.get("offset") and not any(isinstance(axis, Offset) for axis in encoding.axes):
        options["offset"] = None
    return options


def _distributions_within(model: Model, encoding: Encoding) -> dict[str, Any] | None:
    """Bins that were positions on a dropped axis mean nothing now, but for the missing share."""
    if not (stored := model.distributions):
        return None
    before = {(axis.column, axis.name): axis for axis in Gauges(model.encoding).axes}
    columns = {name: stored["columns"][name] | {"bins": {}} for name in encoding.columns}
    for axis in Gauges(encoding).axes:
        old, bins = (
            before[axis.column, axis.name],
            stored["columns"][axis.column]["bins"][axis.name],
        )
        if old != axis and not (is_number(old) and is_number(axis)):
            bins = {"edges": [], "counts": [sum(bins["counts"][:-1]), bins["counts"][-1]]}
        columns[axis.column]["bins"][axis.name] = bins
    return stored | {"columns": columns}
