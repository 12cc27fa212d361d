"""A row's reasons in SQL: the largest loss, then the largest of the others, and so on."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from fsauc_dist.export.sql_plan import Plan
from fsauc_dist.export.sql_text import case, grouped, total
from fsauc_dist.model.purify import Part
from fsauc_dist.model.reasons import BETWEEN, LEAST, reason_columns, step_names
from fsauc_dist.model.served import Served


def reason_values(plan: Plan, served: Served, count: int, score: str) -> dict[str, str]:
    """By column. A row that has no score has no reasons."""
    sql, double = plan.sql, plan.sql.double
    parts, adverse, losses = served.scaled.purified.parts, served.scale.adverse, []
    for part in parts.values():
        terms = [plan.term(table, w, part.folded) for table, w in part.terms]
        terms += [plan.written(-part.mean)] * (part.mean != part.folded)
        losses.append(plan.names(f"{'-' * (adverse < 0)}CAST({total(terms)} AS {double})"))
    names = [sql.string(name) for name in parts]
    codes, store = _step_codes(plan, parts), plan.stored["steps"]

    values: dict[str, str] = {}
    taken: list[str] = []
    for rank in range(1, count + 1):
        found = [f"CAST(NULL AS {kind})" for kind in (sql.varchar, sql.varchar, double)]
        if rank <= len(losses):
            left = [
                f"CASE WHEN {k} IN ({', '.join(taken)}) THEN 0 ELSE {loss} END" if taken else loss
                for k, loss in enumerate(losses)
            ]
            lost = plan.names(grouped(left, lambda some: f"{sql.greatest}(0, {', '.join(some)})"))
            lines = [f"WHEN {score} IS NULL OR {lost} <= {LEAST} THEN -1"]
            lines += [f"WHEN {loss} = {lost} THEN {k}" for k, loss in enumerate(left)]
            taken.append(table := plan.names(case(lines, "-1")))
            words = [
                plan.fetch(store, 0, plan.names(_picked(table, some)), "@.step") for some in codes
            ]
            words[1:] = [f"COALESCE({sql.string(BETWEEN)} || {word}, '')" for word in words[1:]]
            step = " || ".join(words) or found[1]
            found = [_picked(table, names), step, f"CASE WHEN {table} >= 0 THEN {lost} END"]
        values |= zip(reason_columns(rank), found, strict=True)
    return values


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
