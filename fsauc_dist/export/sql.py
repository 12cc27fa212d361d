"""The score as one SQL expression."""

import math
from contextlib import closing
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.export.dialects import dialect_named
from fsauc_dist.export.language import refusing
from fsauc_dist.export.sql_language import Guard, SqlLanguage, Value, literal, total
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

MAX_BRANCHES = 10_000  # for a table of one axis, and for all the others together


def to_sql(encoding: Encoding, w: Array, intercept: float, dialect: str) -> str:
    language = SqlLanguage(dialect_named(dialect))
    language.sql.check_distinct(encoding.columns)
    positions = {id(axis): position(axis, language) for axis in encoding.axes}
    _check_size(encoding, w)
    terms = [lookup(table, w[span], positions, language) for table, span in encoding.spans()]
    if dialect == "sqlite":
        _check_depth(encoding, terms)
    return total([f"CAST({literal(intercept)} AS {language.sql.double})", *terms])


def position(axis: Axis, language: SqlLanguage) -> Any:
    with refusing("SQL", axis.column):
        return axis.express(language)


def _check_size(encoding: Encoding, w: Array) -> None:
    crosses = 0
    for table, span in encoding.spans():
        # A term is written in the segments on both sides of it, on every smooth axis.
        branches = int(np.count_nonzero(w[span])) * 2 ** len(table.smooth)
        crosses += branches * (len(table.axes) > 1)
        if max(branches, crosses) > MAX_BRANCHES:
            raise _too_large(f"with table {table.name!r} it passes {MAX_BRANCHES:,} branches")


def _check_depth(encoding: Encoding, terms: list[str]) -> None:
    """SQLite's parser may have a small stack, and is the best judge of what fits it."""
    import sqlite3

    with closing(sqlite3.connect(":memory:")) as connection:
        for table, term in zip(encoding.tables, terms, strict=True):
            try:
                connection.execute(f"SELECT 1 + (1 + (1 + ({term})))")  # As deep as in its query
            except sqlite3.OperationalError as error:  # It parses before it misses the columns.
                if str(error) == "parser stack overflow":
                    raise _too_large(f"table {table.name!r} nests too deeply for SQLite") from None


def _too_large(reason: str) -> FsaucError:
    return FsaucError(
        f"This model is too large for one SQL expression: {reason}. Use to_sql_script(source, "
        "dialect), or `fsauc export --script SOURCE`, which looks its terms up in tables."
    )


def lookup(table: Table, w: Array, positions: dict[int, Any], language: SqlLanguage) -> str:
    """The table as choices within choices, from positions by each axis's `id`."""
    if table.form is Form.DENSE:
        return _product(w[0], positions[id(table.axes[0])])
    axes = [*table.discrete, *table.smooth]
    used = np.flatnonzero(w)
    slices, points = np.divmod(used, math.prod(table.shape[1:]))
    keys = slices if table.kept is None else table.kept[slices]
    flat = keys * math.prod(table.shape[1:]) + points
    cells = np.transpose(np.unravel_index(flat, [axis.size for axis in axes])).tolist()
    tree: dict[int, Any] = {}
    for (*path, last), weight in zip(cells, w[used].tolist(), strict=True):
        node = tree
        for cell in path:
            node = node.setdefault(cell, {})
        node[last] = weight

    def write(node: Any, depth: int) -> Value:
        if depth == len(axes):
            return node
        below = {cell: write(child, depth + 1) for cell, child in node.items()}
        axis = axes[depth]
        return language.choose(positions[id(axis)], axis.size, lambda k: below.get(k, 0.0))

    return literal(write(tree, 0))


def _product(weight: float, value: Any) -> str:
    if not isinstance(value, Guard):
        return f"{literal(weight)} * {value}"
    if value.otherwise is value.x:
        return f"{literal(weight)} * COALESCE({value.x}, {literal(value.then)})"
    then, otherwise = literal(weight * value.then), literal(value.otherwise * weight + 0.0)
    return f"CASE WHEN {value.x} IS NULL THEN {then} ELSE {otherwise} END"
