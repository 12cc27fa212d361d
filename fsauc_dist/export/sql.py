"""The score as one SQL expression."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.export.dialects import dialect_named
from fsauc_dist.export.language import is_list, vector_lengths
from fsauc_dist.export.sql_language import SqlLanguage
from fsauc_dist.export.sql_text import Value, finished, literal, subquery, total
from fsauc_dist.model.served import Served
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

MAX_BRANCHES = 10_000  # for a table of one axis, and for all the others together


@dataclass(frozen=True)
class Formula:
    """A score as SQL writes it: the base, and each of the encoding's tables less its mean."""

    encoding: Encoding
    terms: list[tuple[Table, Array, float]]
    base: float
    whole: bool

    @classmethod
    def of(cls, served: Served) -> "Formula":
        model = served.scaled
        means = {id(part.spans[0][0]): part.folded for part in model.purified.parts.values()}
        terms = [(t, model.w[span], means.get(id(t), 0.0)) for t, span in model.encoding.spans()]
        base = model.intercept + sum(mean for *_, mean in terms)
        return cls(model.encoding, terms, base, served.scale.whole)


def to_sql(served: Served, dialect: str) -> str:
    formula = Formula.of(served)
    language = SqlLanguage(dialect_named(dialect), vector_lengths(formula.encoding))
    language.sql.check_distinct(formula.encoding.columns)
    positions = {id(axis): language.position(axis) for axis in formula.encoding.axes}
    _check_size(formula)
    terms = [lookup(*term, positions, language) for term in formula.terms]
    if dialect == "sqlite":
        _check_depth(formula.encoding.tables, terms)
    score = total([base(formula, language), *terms, *dict.fromkeys(language.checks)])
    if language.names.steps([score]):  # such as a local time, which is too long for every branch
        score = subquery(language.names, score, dialect)
    return finished(score)


def base(formula: Formula, language: SqlLanguage) -> str:
    language.refuse(formula.encoding)
    written = language.written(formula.base)
    return written if formula.whole else f"CAST({written} AS {language.sql.double})"


def _check_size(formula: Formula) -> None:
    crosses = 0
    for table, w, _ in formula.terms:
        # A term is written in the segments on both sides of it, on every smooth axis.
        branches = int(np.count_nonzero(w)) * 2 ** len(table.smooth)
        crosses += branches * (len(table.axes) > 1)
        if max(branches, crosses) > MAX_BRANCHES:
            raise _too_large(f"with table {table.name!r} it passes {MAX_BRANCHES:,} branches")


def _check_depth(tables: Sequence[Table], terms: list[str]) -> None:
    """SQLite's parser may have a small stack, and is the best judge of what fits it."""
    import sqlite3

    with closing(sqlite3.connect(":memory:")) as connection:
        for table, term in zip(tables, terms, strict=True):
            try:  # As deep as in its query
                connection.execute(f"SELECT (SELECT 1 + (1 + ({finished(term)})))")
            except sqlite3.OperationalError as error:  # It parses before it misses the columns.
                if str(error) == "parser stack overflow":
                    raise _too_large(f"table {table.name!r} nests too deeply for SQLite") from None


def _too_large(reason: str) -> FsaucError:
    return FsaucError(
        f"This model is too large for one SQL expression: {reason}. Use to_sql_script(source, "
        "dialect), or `fsauc export --script SOURCE`, which looks its terms up in tables."
    )


def lookup(
    table: Table, w: Array, mean: float, positions: dict[int, Any], language: SqlLanguage
) -> str:
    """The table less its mean, as choices within choices, from positions by each axis's `id`."""
    if is_list(table.axes[0]):
        return language.of_list(table.axes[0], w)
    if table.form is Form.DENSE:
        x = language.value(positions[id(table.axes[0])])
        if language.sql.underflows and table.axes[0].measured:  # This makes a tiny x zero.
            x = f"({x} + 1e-150 - 1e-150)"
        return f"{literal(w[0])} * {x}"
    used = np.flatnonzero(w)
    ordered = sorted(zip(table.axes, table.cells(used), strict=True), key=lambda x: x[0].smooth)
    paths = np.transpose([cells for _, cells in ordered]).tolist()
    tree: dict[int, Any] = {}
    for (*path, last), weight in zip(paths, w[used].tolist(), strict=True):
        node = tree
        for cell in path:
            node = node.setdefault(cell, {})
        node[last] = weight - mean if abs(weight - mean) > 1e-13 else 0.0  # The rest is rounding.

    def write(node: Any, depth: int) -> Value:
        if depth == len(ordered):
            return node
        below = {cell: write(child, depth + 1) for cell, child in node.items()}
        axis = ordered[depth][0]
        return language.choose(positions[id(axis)], axis.size, lambda k: below.get(k, -mean))

    return language.written(write(tree, 0))
