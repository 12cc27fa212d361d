"""Moving the values of terms between tables that differ in their levels, slices or knots."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Gap
from fsauc_dist.terms.table import Table

WHOLE_TABLE = 2**16  # A cross with more terms than this keeps only the slices that have rows.


def interpolated(values: Array, coarse: Table, fine: Table) -> Array:
    """The coarse table's function on the fine one's knots."""
    values = values.reshape(coarse.shape)
    pairs: list[Any] = list(zip(coarse.smooth, fine.smooth, strict=True))
    for k, (low, high) in enumerate(pairs, 1):
        if low is not high:
            at = np.r_[[0] * (high.size - len(high.knots)), low.place(np.array(high.knots))]
            hats = np.maximum(1 - np.abs(at[:, None] - np.arange(low.size)), 0)
            values = np.moveaxis(np.tensordot(hats, values, (1, k)), 0, k)
    return values.ravel()


def places(old: Table, new: Table) -> Array:
    """Where each old term stands in a table with more levels or slices."""
    if old is new or not old.discrete:
        return np.arange(old.size)
    grid = math.prod(old.shape[1:])
    return (new.slices(_rekeyed(old, new))[:, None] * grid + np.arange(grid)).ravel()


def _rekeyed(old: Table, new: Table) -> Array:
    keys = np.arange(old.combinations) if old.kept is None else old.kept
    cells = np.unravel_index(keys, [axis.size for axis in old.discrete])
    return np.ravel_multi_index(cells, [axis.size for axis in new.discrete])


def with_axes(old: Table, wider: Mapping[int, Axis]) -> Table:
    """The table over axes that have more levels at their ends, given by the old axes' `id`."""
    table = replace(old, axes=tuple(wider.get(id(axis), axis) for axis in old.axes))
    if old.kept is not None or (len(old.axes) > 1 and table.size > max(old.size, WHOLE_TABLE)):
        return table.keeping(_rekeyed(old, table))
    return table


def with_levels(encoding: Encoding, levels: Mapping[str, Any], gaps: Collection[str]) -> Encoding:
    """The same tables with room for more levels, and a gap's indicator for more columns."""
    axes = {id(a): a.with_levels(levels.get(a.column) or ()) for a in encoding.axes}
    tables = [with_axes(table, axes) for table in encoding.tables]
    added: list[Axis] = [Gap(name) for name in sorted(gaps) if name in encoding.without_missing]
    dense = sum(table.form is Form.DENSE for table in tables)
    tables[dense:dense] = [Table((axis,)) for axis in added]
    return replace(encoding, tables=tables)


def paired(old: Encoding, new: Encoding) -> list[int]:
    """Each old table's place in an encoding that `with_levels` has made from it."""
    added = len(new.tables) - len(old.tables)
    return [k + added * (k >= len(old.dense)) for k in range(len(old.tables))]


def term_places(old: Encoding, new: Encoding) -> Array:
    """Where each old term stands in an encoding with more tables, levels or slices."""
    spans = list(new.spans())
    pairs = zip(old.tables, (spans[k] for k in paired(old, new)), strict=True)
    return np.concatenate([span.start + places(a, b) for a, (b, span) in pairs if not a.shared])
