"""The view's query: each row's reasons, and a plan's steps in the shape that a database runs well.

Every join is a left join on a unique key, so each row of the source appears once. OFFSET stops a
planner from merging steps, which would compute a value again at each use.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

from fsauc_dist.export.sql_plan import Plan
from fsauc_dist.export.sql_text import case, grouped, subquery, total
from fsauc_dist.model.purify import Part
from fsauc_dist.model.reasons import BETWEEN, LEAST, MISSING, step_names
from fsauc_dist.model.served import Served

Outputs = dict[str, str]  # The view's own columns, by their quoted names
_JOINS = 4  # in one step. The search for the best order of many would take most of the time.


def reason_values(plan: Plan, served: Served, count: int, score: str) -> dict[str, str]:
    """By column. A row that has no score has no reasons."""
    sql, double = plan.sql, plan.sql.double
    parts, rule, losses = served.scaled.purified.parts, served.reasons, []
    for part, usual in zip(parts.values(), rule.usual, strict=True):
        terms = [plan.term(table, w, part.folded) for table, w in part.terms]
        terms += [plan.written(rest)] if (rest := part.folded - part.mean - usual) else []
        losses.append(plan.names(f"{'-' * (rule.adverse < 0)}CAST({total(terms)} AS {double})"))
    for group in rule.groups:
        own = {k: losses[k] for k in group}
        largest = f"{sql.greatest}({', '.join(own.values())})"
        leader = plan.names(case([f"WHEN {x} = {largest} THEN {k}" for k, x in own.items()], "-1"))
        for k in group:
            losses[k] = plan.names(
                case([f"WHEN {leader} = {k} THEN {total([*own.values()])}"], "0")
            )
    words: list[Any] = [[word and sql.string(word) for word in own] for own in rule.words.values()]
    codes, store, between = _step_codes(plan, parts), plan.stored["steps"], sql.string(BETWEEN)
    texts = [
        f" || {between} || ".join(_text(plan, served, name) for name in own) for own in rule.columns
    ]
    nothing = f"CAST(NULL AS {sql.varchar})"

    values: dict[str, str] = {}
    taken: list[str] = []
    for rank in range(1, count + 1):
        found = [*[nothing] * (len(words) + 2), f"CAST(NULL AS {double})"]
        if rank <= len(losses):
            left = [
                f"CASE WHEN {k} IN ({', '.join(taken)}) THEN 0 ELSE {loss} END" if taken else loss
                for k, loss in enumerate(losses)
            ]
            lost = plan.names(grouped(left, lambda some: f"{sql.greatest}(0, {', '.join(some)})"))
            lines = [f"WHEN {score} IS NULL OR {lost} <= {LEAST} THEN -1"]
            lines += [f"WHEN {loss} = {lost} THEN {k}" for k, loss in enumerate(left)]
            taken.append(table := plan.names(case(lines, "-1")))
            steps = [
                plan.fetch(store, 0, plan.names(_picked(table, some)), "@.step") for some in codes
            ]
            steps[1:] = [f"COALESCE({between} || {step}, '')" for step in steps[1:]]
            *found, value = (
                _picked(table, own) if any(own) else nothing for own in (*words, texts)
            )
            found += [
                " || ".join(steps) or nothing,
                value,
                f"CASE WHEN {table} >= 0 THEN {lost} END",
            ]
        values |= zip(rule.names(rank), found, strict=True)
    return values


def _text(plan: Plan, served: Served, column: str) -> str:
    """A row's value. A whole number has no decimal point, as in Python."""
    sql, x = plan.sql, plan.column(column)
    text, own = sql.as_text(x), (a for a in served.scaled.encoding.axes if a.name == column)
    if any(getattr(axis, "kind", None) == "number" for axis in own):
        x = plan.number(column, "number")
        whole = (
            f"WHEN {x} = FLOOR({x}) AND ABS({x}) < 9e15 THEN {sql.as_text(f'CAST({x} AS BIGINT)')}"
        )
        text = f"CASE {whole} WHEN {x} IS NOT NULL THEN {text} END"
    return plan.names(f"COALESCE({text}, {sql.string(MISSING)})")


def _picked(table: str, results: Sequence[str | None]) -> str:
    lines = [f"WHEN {k} THEN {result}" for k, result in enumerate(results) if result]
    return case(lines, "NULL", table)


def _step_codes(plan: Plan, parts: Mapping[str, Part]) -> list[tuple[str | None, ...]]:
    """For each table's first axis, then for its second and so on: the code of the step's name."""
    names: list[str] = []
    codes: dict[int, str] = {}
    for axis in (axis for part in parts.values() for axis in part.step_axes):
        if id(axis) not in codes:
            cell = f"CAST(FLOOR({plan.located(axis)}) AS BIGINT)"
            codes[id(axis)] = plan.names(f"{len(names) + 1} + {cell}")
            *steps, other = step_names(axis)
            names += [other, *steps]
    plan.stored["steps"].add(range(len(names)), names)
    return [
        *zip_longest(*([codes[id(axis)] for axis in part.step_axes] for part in parts.values()))
    ]


def _items(outputs: Outputs, *before: str) -> str:
    return ",\n  ".join([*before, *(f"{code} AS {name}" for name, code in outputs.items())])


def _subqueries(dialect: str, plan: Plan, outputs: Outputs, source: str) -> str:
    """Indexed lookups for each row, to which SQLite's limit of 64 joins does not apply."""
    if len(outputs) == 1:
        ((name, score),) = outputs.items()
        return f"SELECT s.*, {subquery(plan.names, score, dialect)} AS {name}\nFROM {source} AS s"
    if dialect != "sqlite":
        row = subquery(plan.names, _items(outputs), dialect)
        return f"SELECT s.*, v.*\nFROM {source} AS s CROSS JOIN LATERAL {row} AS v"
    # SQLite has no LATERAL, but json_each may read the row. JSON itself would round a double.
    exact = "CASE typeof({0}) WHEN 'real' THEN json(quote({0})) ELSE {0} END"
    pairs = [exact.format(plan.names(code)) for code in outputs.values()]
    arrays = [f"json_array({', '.join(pairs[k : k + 100])})" for k in range(0, len(pairs), 100)]
    row = subquery(plan.names, f"json_array(json_array({', '.join(arrays)}))", dialect)
    read = {n: f"json_extract(v.value, '$[{k // 100}][{k % 100}]')" for k, n in enumerate(outputs)}
    return f"SELECT {_items(read, 's.*')}\nFROM {source} AS s CROSS JOIN json_each({row}) AS v"


def _lateral(plan: Plan, outputs: Outputs, source: str) -> str:
    """The source stays outside the steps, so a filter on the view can use its indexes."""
    lines = [f"SELECT {_items(outputs, 's.*')}", f"FROM {source} AS s"]
    for k, step in enumerate(plan.names.steps(outputs.values(), most_joins=1000)):
        lines += [*step.joins, f"CROSS JOIN LATERAL (SELECT {step.items()} OFFSET 0) AS v{k}"]
    return "\n".join(lines)


def _chained(plan: Plan, outputs: Outputs, source: str) -> str:
    """Each step adds its values, and drops those that no later one uses."""
    queries, present = [f"SELECT * FROM {source}"], list[str]()
    for k, step in enumerate(plan.names.steps(outputs.values(), _JOINS)):
        items = step.items(_without(sorted({*present} - {*step.carried})))
        queries.append("\n".join([f"SELECT {items}", f"FROM fsauc_step{k} AS s", *step.joins]))
        present = [*step.carried, *(value.name for value in step.values)]
    return _last(queries, _items(outputs, _without(present)))


def _without(names: list[str]) -> str:
    return f"s.* EXCLUDE ({', '.join(names)})" if names else "s.*"


def _generated(plan: Plan, outputs: Outputs, source: str) -> str:
    """Spark would write each value out in full to trace a join's key, but stops at a generator.

    It has no EXCLUDE, so the source's own columns are packed into a struct.
    """
    queries = [f"SELECT *, struct(*) AS fsauc_row FROM {source}"]
    for k, step in enumerate(plan.names.steps(outputs.values(), most_joins=1000)):
        select = f"SELECT s.*, inline(array(struct({step.items()})))"
        queries.append("\n".join([select, f"FROM fsauc_step{k} AS s", *step.joins]))
    return _last(queries, _items(outputs, "s.fsauc_row.*"))


def _last(queries: list[str], items: str) -> str:
    named = ",\n".join(f"fsauc_step{k} AS ({query})" for k, query in enumerate(queries))
    return f"WITH {named}\nSELECT {items}\nFROM fsauc_step{len(queries) - 1} AS s"


# Whether lookups are joins, and the query
QUERIES: dict[str, tuple[bool, Callable[[Plan, Outputs, str], str]]] = {
    "ansi": (False, partial(_subqueries, "ansi")),
    "sqlite": (False, partial(_subqueries, "sqlite")),
    "postgres": (True, _lateral),
    "duckdb": (True, _chained),
    "spark": (True, _generated),
}
