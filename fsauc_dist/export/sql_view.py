"""A plan's steps as a query, in the shape that each database runs well.

Every join is a left join on a unique key, so each row of the source appears once. OFFSET and
DISTINCT stop a planner from merging steps, which would compute a value again at each use.
"""

from collections.abc import Callable
from functools import partial

from fsauc_dist.core.jit import Array
from fsauc_dist.export.dialects import Dialect
from fsauc_dist.export.sql_language import total
from fsauc_dist.export.sql_plan import SUM, Plan, PostgresPlan, Store
from fsauc_dist.terms.table import Table

Tables = list[tuple[Table, Array]]
Stores = dict[object, Store]
_TABLES = 100  # in one subquery, whose columns are limited


def _items(values: dict[str, str], *before: str) -> str:
    return ",\n  ".join([*before, *(f"{code} AS {name}" for code, name in values.items())])


def _subqueries(
    step: str, sql: Dialect, stored: Stores, tables: Tables, base: str, source: str, score: str
) -> str:
    """Indexed lookups for each row, to which SQLite's limit of 64 joins does not apply."""
    sums = [base]
    for start in range(0, len(tables), _TABLES):
        plan = Plan(sql, stored, joined=False)
        terms, inner = total(plan.terms(tables[start : start + _TABLES])), ""
        for values in filter(None, plan.values):
            items = _items(values, "v.*") if inner else _items(values)
            inner = f"\nFROM ({step.format(items + inner)}) AS v"
        sums.append(f"(SELECT {terms}{inner})" if inner else terms)
    return f"SELECT s.*, {total(sums)} AS {score}\nFROM {source} AS s"


def _lateral(
    sql: Dialect, stored: Stores, tables: Tables, base: str, source: str, score: str
) -> str:
    """The source stays outside the steps, so a filter on the view can use its indexes."""
    plan = PostgresPlan(sql, stored, joined=True)
    lines = [f"SELECT s.*, {total([base, *plan.terms(tables)])} AS {score}", f"FROM {source} AS s"]
    for step, (values, joins) in enumerate(zip(plan.values, plan.joins, strict=True)):
        lines += joins
        if values:
            lines.append(f"CROSS JOIN LATERAL (SELECT {_items(values)} OFFSET 0) AS v{step}")
    return "\n".join(lines)


def _nested(
    packed: bool, sql: Dialect, stored: Stores, tables: Tables, base: str, source: str, score: str
) -> str:
    """Each step adds columns. Without EXCLUDE, the source's own are `packed` into a struct."""
    plan = Plan(sql, stored, joined=True)
    terms = total([base, *plan.terms(tables)])
    if packed:
        source, kept = f"(SELECT *, struct(*) AS fsauc_row FROM {source})", "s.fsauc_row.*"
    else:
        names = ", ".join(name for values in plan.values for name in values.values())
        kept = f"s.* EXCLUDE ({names})" if names else "s.*"
    for values, joins in zip(plan.values, plan.joins, strict=True):
        if values:
            lines = [f"SELECT {_items(values, 's.*')}", f"FROM {source} AS s", *joins]
            source = "(" + "\n".join(lines) + ")"
    lines = [f"SELECT {kept}, {terms} AS {score}", f"FROM {source} AS s", *plan.joins[SUM]]
    return "\n".join(lines)


QUERIES: dict[str, Callable[[Dialect, Stores, Tables, str, str, str], str]] = {
    "ansi": partial(_subqueries, "SELECT DISTINCT {}"),
    "sqlite": partial(_subqueries, "SELECT {} LIMIT -1 OFFSET 0"),
    "postgres": _lateral,
    "duckdb": partial(_nested, False),
    "spark": partial(_nested, True),
}
