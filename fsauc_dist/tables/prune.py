"""Dropping the tables, slices, levels and knots that do not earn their place."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.tables import params
from fsauc_dist.tables.bases import diagonal, hats, identity
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.table import Table

_Changes = dict[Ladder, Ladder | None]  # What takes each one's place, if anything


def drop_idle(draft: Draft, least_worth: float) -> None:
    """Of the chosen crosses, those of little worth, and the idle slices of the others."""
    kept = []
    for ladder in draft.ladders:
        if len(ladder.table.axes) > 1 and len(ladder.ridges) and not ladder.named:
            worths = _by_slice(ladder)
            if worths.sum() < least_worth:
                continue
            # Which slices stayed would tell a curve over their commonness about the labels.
            by_rows = len(ladder.ridges) > 1 and not ladder.table.smooth
            if ladder.table.kept is not None and not by_rows:
                ladder = _with_slices(ladder, _busy(worths))
        kept.append(ladder)
    draft.ladders = kept


def _by_slice(ladder: Ladder) -> Array:
    return ladder.worths().reshape(-1, math.prod(ladder.table.shape[1:])).sum(axis=1)


def _with_slices(ladder: Ladder, slices: Array) -> Ladder:
    table, axis = ladder.table, ladder.table.axes[0]
    grid = math.prod(table.shape[1:])
    if len(slices) == table.shape[0]:
        return ladder
    if len(table.axes) == 1 and type(axis) is Levels:
        smaller = Table((replace(axis, levels=[axis.levels[k] for k in slices]),))
    else:
        smaller = table.keeping(slices if table.kept is None else table.kept[slices])
    return ladder.within(smaller, (slices[:, None] * grid + np.arange(grid)).ravel())


def drop_idle_levels(draft: Draft) -> None:
    """Of a column of very many levels, those that no cross uses and that add next to nothing."""
    for axis, users in _categories(draft):
        if axis.size > params.SHARD_LEVELS and axis.kind != "tokens":
            used = np.zeros(axis.size, bool)
            for one in users:
                if len(one.table.axes) > 1 or not len(one.parameters):
                    used[_levels_by_slice(one.table, axis)] = True
                else:
                    used[_busy(one.worths())] = True
            _keep_levels(draft, axis, users, used)


def forget(draft: Draft, least_rows: float, most_levels: int) -> None:
    """Drop the levels of fewer rows, and all but the commonest, unless frozen or monotone."""
    for axis, users in _categories(draft):
        rows = np.zeros(axis.size)
        for one in users:
            own = one.earlier[:, 0].reshape(-1, math.prod(one.table.shape[1:])).sum(axis=1)
            rows = np.maximum(rows, np.bincount(_levels_by_slice(one.table, axis), own, axis.size))
        used = rows >= min(least_rows, rows.max())
        used[np.argsort(-rows, kind="stable")[most_levels:]] = False
        if not used.all() and all(len(one.ridges) and not one.sign for one in users):
            _keep_levels(draft, axis, users, used)


def _categories(draft: Draft) -> Iterator[tuple[Levels, list[Ladder]]]:
    """Each axis of listed levels, and the tables that have it."""
    for axis in Encoding([one.table for one in draft.ladders]).axes:
        if type(axis) is Levels:
            yield axis, [one for one in draft.ladders if any(a is axis for a in one.table.axes)]


def _keep_levels(draft: Draft, axis: Levels, users: list[Ladder], used: Array) -> None:
    smaller = replace(axis, levels=[*compress(axis.levels, used)])
    for one in users:
        table, grid = one.table, math.prod(one.table.shape[1:])
        new = Table(tuple(smaller if a is axis else a for a in table.axes))
        slices = np.flatnonzero(used[_levels_by_slice(table, axis)])
        if table.kept is not None:
            sizes, k = [a.size for a in table.discrete], table.discrete.index(axis)
            cells = [*np.unravel_index(table.kept[slices], sizes)]
            cells[k], sizes[k] = np.cumsum(used)[cells[k]] - 1, smaller.size
            new = new.keeping(np.ravel_multi_index(cells, sizes))
        own = (slices[:, None] * grid + np.arange(grid)).ravel()
        draft.ladders[draft.ladders.index(one)] = one.within(new, own)


def _keys(table: Table) -> Array:
    return np.arange(table.shape[0]) if table.kept is None else table.kept


def _levels_by_slice(table: Table, axis: Levels) -> Array:
    cells = np.unravel_index(_keys(table), [a.size for a in table.discrete])
    return cells[table.discrete.index(axis)]


def _busy(worths: Array) -> Array:
    """The ascending places of all but the least, which together have a tiny share of the worth."""
    order = np.argsort(worths, kind="stable")
    return np.sort(
        order[np.searchsorted(np.cumsum(worths[order]), params.IDLE_SHARE * worths.sum()) :]
    )


def simplify(draft: Draft, keep_knots: bool) -> None:
    if not keep_knots:
        plain = draft.plain_count
        draft.ladders[plain:] = [
            _simplified(x, params.A_KNOT, params.WIDEST_SEGMENT) for x in draft.ladders[plain:]
        ]


def _simplified(ladder: Ladder, tolerance: float, widest: float = 1.0) -> Ladder:
    """A column's curve without the knots that are each worth less.

    No segment grows to hold over the `widest` share of the Hessian.
    """
    axis = ladder.table.axes[0]
    if len(ladder.table.axes) > 1 or not len(ladder.parameters):
        return ladder
    if not isinstance(axis, Knots):
        return ladder
    apart, knots = len(axis.apart), np.array(axis.knots)
    w, hessian = ladder.weights[apart:], ladder.curvature[apart:]
    kept, below = np.arange(len(knots)), np.cumsum(hessian)
    counts = [-1, -1]  # of the knots, at each turn
    while len(kept) > 2 and len(kept) != counts[-2]:
        # Every other inner knot is tried, against the true curve between its two neighbours.
        tried = np.arange(1 + len(counts) % 2, len(kept) - 1, 2)
        counts.append(len(kept))
        others = np.delete(kept, tried)
        errors = np.cumsum((w - np.interp(knots, knots[others], w[others])) ** 2 * hessian)
        idle = errors[kept[tried + 1]] - errors[kept[tried - 1]] < 2 * tolerance
        idle &= below[kept[tried + 1]] - below[kept[tried - 1]] <= widest * below[-1]
        kept = np.delete(kept, tried[idle])
    if len(kept) == len(knots):
        return ladder
    sums = diagonal([apart, hats(knots, knots[kept])]).T
    cells = np.r_[:apart, apart + kept]
    table = Table((replace(axis, knots=knots[kept].tolist()),))
    return ladder.mapped(table, identity(axis.size, cells).T.tocsr(), sums)


def within_budget(draft: Draft, most_tables: int | None, most_cells: int | None) -> bool:
    """Go part of the way, so that a refit can make up for what has gone. Say if any has."""
    ladders, plain = draft.ladders, draft.plain_count
    free = [one for one in ladders[plain:] if len(one.parameters) and not one.named]
    tables = len({one.table.name for one in ladders[:plain]}) + len(ladders) - plain
    cells = sum(one.table.size for one in ladders)
    if free and most_tables is not None and tables > most_tables:
        going = sorted(free, key=lambda one: one.worths().sum())[: (tables - most_tables + 1) // 2]
        draft.ladders = [one for one in ladders if one not in going]
    elif free and most_cells is not None and cells > most_cells:
        excess = cells - max(most_cells, cells // 3)
        left, worth = _without_cells(free, excess)
        left = _thinner(free, excess, worth) or left
        draft.ladders = [kept for one in ladders if (kept := left.get(one, one))]
    if not draft.ladders:
        raise FsaucError(f"No table fits in max_cells={most_cells}. Raise it.")
    return draft.ladders is not ladders


def _without_cells(ladders: list[Ladder], count: int) -> tuple[_Changes, float]:
    """Slices go by their worth a cell. A table of steps, or of one curve, goes whole.

    Also gives the most that any cell which goes is worth, in nats.
    """
    worths, costs = list[Array](), list[Array]()
    for one in ladders:
        divisible = len(one.table.axes) > 1 or type(one.table.axes[0]) is Levels
        worths.append(_by_slice(one) if divisible else one.worths().sum(keepdims=True))
        costs.append(np.full(len(worths[-1]), one.table.size // len(worths[-1])))
    cost = np.concatenate(costs)
    order = np.argsort(np.concatenate(worths) / cost**params.BULK, kind="stable")
    stays, going = np.ones(len(order), bool), np.searchsorted(np.cumsum(cost[order]), count) + 1
    stays[order[:going]] = False
    parts = zip(ladders, np.split(stays, np.cumsum([*map(len, worths)])[:-1]), strict=True)
    changes = {
        one: _with_slices(one, np.flatnonzero(own)) if own.any() else None
        for one, own in parts
        if not own.all()
    }
    return changes, float((np.concatenate(worths) / cost)[~stays].max())


def _thinner(ladders: list[Ladder], count: int, worth: float) -> _Changes:
    """The curves without about so many knots, as far as each is worth less than `worth` nats."""
    curves = [one for one in ladders if len(one.table.axes) == 1 and one.table.smooth]
    tolerance, thin = params.A_KNOT, dict(zip(curves, curves, strict=True))
    while sum(a.table.size - b.table.size for a, b in thin.items()) < count and tolerance < worth:
        thin, tolerance = {one: _simplified(one, tolerance) for one in curves}, 2 * tolerance
    return {one: new for one, new in thin.items() if new is not one}
