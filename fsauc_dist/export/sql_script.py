"""The score as statements that create lookup tables and a view."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from fsauc_dist.errors import FsaucError
from fsauc_dist.export.dialects import Dialect, dialect_named
from fsauc_dist.export.sql import Formula
from fsauc_dist.export.sql_plan import LookupTable, Plan, stores
from fsauc_dist.export.sql_text import finished, literal
from fsauc_dist.export.sql_view import QUERIES, reason_values
from fsauc_dist.model.served import Served

_ROWS = 5000  # in one INSERT
# These read numbers from a list in text many times sooner than from VALUES.
_LISTS = {
    "duckdb": ("SELECT\n{}", "unnest('[{}]'::{}[])"),
    "spark": ("SELECT inline(arrays_zip(\n{}))", "from_json('[{}]', 'ARRAY<{}>')"),
}
_UNINDEXED = "duckdb", "spark"  # They join by hashing, whatever is indexed.
_OPTIONS = {"sqlite": " WITHOUT ROWID", "spark": " USING parquet"}
# PostgreSQL would spend minutes compiling a long view, and seconds weighing a cache for each join.
# A view has no settings, but the planner calls an immutable function before it decides on either.
_LONG = 20_000  # characters
_SETTINGS = (
    "CREATE OR REPLACE FUNCTION {} RETURNS boolean IMMUTABLE LANGUAGE sql AS $$SELECT "
    "COUNT(set_config(name, 'off', true)) >= 0 "
    "FROM pg_settings WHERE name IN ('jit', 'enable_memoize')$$"
)
# A view whose columns change cannot be replaced. It is then made anew, with the same grants.
_SWAP = """DECLARE grants text; statement text := {create};
BEGIN
  EXECUTE statement;
EXCEPTION WHEN invalid_table_definition THEN
  SELECT string_agg(format('GRANT %s ON %s TO %s %s', privilege_type, {name},
      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
      CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), ';')
    INTO grants FROM pg_class, aclexplode(relacl) WHERE oid = {name}::regclass;
  DROP VIEW {view};
  EXECUTE concat_ws(';', statement, grants);
END"""
_NAME = re.compile(r'"((?:[^"]|"")+)"(?=\.|\Z)|([^.]+)')


def to_sql_script(
    served: Served, source: str, dialect: str, view: str, column: str, reasons: int
) -> str:
    formula, sql = Formula.of(served), dialect_named(dialect)
    sql.check_distinct(formula.encoding.columns)
    path = [quoted.replace('""', '"') or plain for quoted, plain in _NAME.findall(source)] or [""]
    stored, (joined, shaped) = stores(sql, f"fsauc_{view}"), QUERIES[dialect]
    plan = Plan(sql, formula.encoding, stored, joined)
    score, others = plan.score(formula), {}
    if reasons:
        score = plan.names(score)
        others = reason_values(plan, served, reasons, score)
    _check_columns(sql, formula.encoding.columns, column, [*others])
    _check_tables(sql, path[-1], [view, *(store.name for store in stored.values())])
    if dialect == "postgres":  # Or its type would vary with the model, and bar a replacement.
        score = f"CAST({score} AS {'INTEGER' if formula.whole else sql.double})"
    outputs = {sql.name(name): code for name, code in ({column: score} | others).items()}
    query = finished(shaped(plan, outputs, ".".join(map(sql.name, path))))

    if dialect == "postgres":
        return _replacing(view, query, list(stored.values()))
    # Where a view can be replaced, it keeps its grants.
    replaces = dialect in ("duckdb", "spark")
    statements = [] if replaces else [f"DROP VIEW IF EXISTS {sql.name(view)}"]
    for store in stored.values():
        statements.append(f"DROP TABLE IF EXISTS {sql.name(store.name)}")
        if store.parts:
            statements += [f"CREATE TABLE {_definition(dialect, store)}", *_inserts(dialect, store)]
    statements.append(f"CREATE {'OR REPLACE ' * replaces}VIEW {sql.name(view)} AS\n{query}")
    return "".join(f"{statement};\n" for statement in statements)


def _replacing(view: str, query: str, stored: list[LookupTable]) -> str:
    """For PostgreSQL, one atomic statement, so that readers see the old model or the new.

    The tables are refilled and not dropped, so the view keeps its grants and its dependants.
    """
    sql = dialect_named("postgres")
    switch, before, after = sql.name(f"fsauc_{view}_settings") + "()", [], []
    for store in stored:
        name = sql.name(store.name)
        if store.parts:
            before += [f"CREATE TABLE IF NOT EXISTS {_definition('postgres', store)}"]
            before += [f"DELETE FROM {name}", *_inserts("postgres", store), f"ANALYZE {name}"]
        else:
            after.append(f"DROP TABLE IF EXISTS {name}")
    if len(query) > _LONG:
        before.append(_SETTINGS.format(switch))
        query += f"\nWHERE {switch}"
    else:
        after.append(f"DROP FUNCTION IF EXISTS {switch}")
    name = sql.name(view)
    create = _quoted(f"CREATE OR REPLACE VIEW {name} AS\n{query}")
    swap = _SWAP.format(create=create, view=name, name=sql.string(name))
    body = "".join(f"{statement};\n" for statement in (*before, swap, *after))
    return "DO " + _quoted(f"BEGIN\n{body}END") + ";\n"


def _quoted(text: str) -> str:
    """Between dollar signs, with a tag that the text does not hold."""
    tag = next(tag for k in count() if (tag := f"$fsauc{k}$") not in text)
    return f"{tag}\n{text}\n{tag}"


def _check_columns(sql: Dialect, read: list[str], score: str, reasons: list[str]) -> None:
    taken = {*map(sql.identity, read)}
    if sql.identity(score) in taken | {*map(sql.identity, reasons)}:
        raise FsaucError(
            f"The view has a column named {score!r} already, so it cannot add one. "
            "Name the new one with column=, or --column."
        )
    if clashes := [name for name in reasons if sql.identity(name) in taken]:
        raise FsaucError(
            f"The model reads a column named {clashes[0]!r}, so the view cannot add its reasons. "
            "Rename it, and train again."
        )


def _check_tables(sql: Dialect, source: str, own: list[str]) -> None:
    if len({*map(sql.identity, [source, *own])}) <= len(own):
        raise FsaucError(
            f"The view {own[0]!r}, its lookup tables and the source {source!r} need distinct "
            "names. Choose another, short name with view=, or --view."
        )


def _definition(dialect: str, store: LookupTable) -> str:
    fields = [f"{column} {kind} NOT NULL" for column, kind in store.fields.items()]
    fields += ["PRIMARY KEY (part, code)"] * (dialect not in _UNINDEXED)
    name = dialect_named(dialect).name(store.name)
    return f"{name} ({', '.join(fields)}){_OPTIONS.get(dialect, '')}"


def _inserts(dialect: str, store: LookupTable) -> Iterator[str]:
    name, types = dialect_named(dialect).name(store.name), [*store.fields.values()]
    rows = [(k, *row) for k, part in enumerate(store.parts) for row in zip(*part, strict=True)]
    for start in range(0, len(rows), _ROWS):
        yield f"INSERT INTO {name} {_rows(dialect, types, rows[start : start + _ROWS])}"


def _rows(dialect: str, types: list[str], rows: list[tuple[Any, ...]]) -> str:
    sql = dialect_named(dialect)
    if dialect in _LISTS and sql.varchar not in types:
        lists = (",".join(map(repr, column)) for column in zip(*rows, strict=True))
        select, each = _LISTS[dialect]
        return select.format(",\n".join(map(each.format, lists, types)))

    def spelled(value: Any) -> str:
        if isinstance(value, float):
            return literal(value).strip("()")
        return sql.string(value) if isinstance(value, str) else str(value)

    return "VALUES\n" + ",\n".join(f"({','.join(map(spelled, row))})" for row in rows)
