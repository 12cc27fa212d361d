"""How each database spells names and text, and reads a column of whatever type as Python does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.terms.axis import NotExportable


def _standard(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _postgres(text: str) -> str:
    """A plain string's backslashes depend on a setting of the session."""
    return "E" + _standard(text.replace("\\", "\\\\")) if "\\" in text else _standard(text)


# Spark substitutes ${name} before it parses. Its users split a script at semicolons.
_SPARK = {ord(c): f"\\u{ord(c):04x}" for c in "$;\n\r"} | {ord(c): "\\" + c for c in "\\'"}


def _spark(text: str) -> str:
    return "'" + text.translate(_SPARK) + "'"


def _ascii_lower(name: str) -> bytes:
    return name.encode().lower()


@dataclass(frozen=True)
class Dialect:
    title: str
    quote: str
    double: str  # the type's name, like the next
    varchar: str
    number: str  # Reads {x} as a double, and NaN as NULL
    seconds: str | None  # Reads {x} as whole seconds since 1970, whatever the session's zone
    string: Callable[[str], str] = _standard
    identity: Callable[[str], object] = _ascii_lower  # Equal for names that the database confuses
    forbidden: tuple[str, ...] = ("\0",)  # in a name

    def name(self, name: str) -> str:
        if not name or any(part in name for part in self.forbidden):
            raise FsaucError(f"{self.title} cannot refer to the name {name!r}. Rename it.")
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote

    def as_text(self, x: str) -> str:
        return f"CAST({x} AS {self.varchar})"

    def as_number(self, x: str) -> str:
        return self.number.replace("{x}", x)

    def as_seconds(self, x: str) -> str:
        if self.seconds is None:
            remedy = "Choose the dialect postgres, duckdb, sqlite or spark."
            raise NotExportable("holds timestamps, which databases do not read alike", remedy)
        return self.seconds.replace("{x}", x)

    def check_distinct(self, columns: Iterable[str]) -> None:
        seen: dict[object, str] = {}
        for column in columns:
            if (other := seen.setdefault(self.identity(column), column)) != column:
                raise FsaucError(
                    f"This model cannot be written as SQL: {self.title} may take the columns "
                    f"{other!r} and {column!r} for one. Rename one, and train again."
                )


def _sqlite_error(what: str) -> str:
    """SQLite's casts never fail, but a bad JSON path does, and is shown. NULL passes through."""
    return f"json_extract('0', 'not {what}: ' || NULLIF(NULLIF(LOWER(TRIM({{x}})), ''), 'nan'))"


def _parsed(text: str, double: str) -> str:
    """The number in some text. A true/false Hive key arrives as text."""
    words = "WHEN 'true' THEN '1' WHEN 'false' THEN '0' WHEN '' THEN NULL"
    return f"CAST(CASE LOWER(TRIM({text})) {words} ELSE {text} END AS {double})"


DIALECTS = {
    "ansi": Dialect(
        "a database",
        '"',
        "DOUBLE PRECISION",
        "VARCHAR",
        # x / NaN is NaN, but NULL in SQLite, which casts the word to 0. Compared with a constant,
        # DuckDB would trust Parquet statistics that leave NaN out.
        "NULLIF(CAST({x} AS DOUBLE PRECISION), "
        "CAST({x} AS DOUBLE PRECISION) / CAST('NaN' AS DOUBLE PRECISION))",
        None,
    ),
    "spark": Dialect(
        "Spark",
        "`",
        "DOUBLE",
        "STRING",
        f"NANVL(CASE typeof({{x}}) WHEN 'string' THEN {_parsed('STRING({x})', 'DOUBLE')} "
        "ELSE CAST({x} AS DOUBLE) END, NULL)",
        "CAST(unix_seconds(CASE WHEN typeof({x}) = 'timestamp' "
        "OR CAST({x} AS STRING) RLIKE ':.*[Z+-]' THEN CAST({x} AS TIMESTAMP) "
        "ELSE CAST(CAST(CAST({x} AS TIMESTAMP_NTZ) AS STRING) || 'Z' AS TIMESTAMP) END) AS DOUBLE)",
        string=_spark,
        identity=str.lower,
        forbidden=("\0", "${"),
    ),
    "postgres": Dialect(
        "PostgreSQL",
        '"',
        "DOUBLE PRECISION",
        "TEXT",
        # Only text can be cast both from a boolean and to a double. A real's text is rounded.
        "NULLIF(CASE pg_typeof({x}) WHEN 'real'::regtype THEN {x}::text::real "
        f"ELSE {_parsed('{x}::text', 'float8')} END, 'NaN')",
        "FLOOR(EXTRACT(EPOCH FROM {x}))::float8",
        string=_postgres,
        identity=lambda name: name.encode()[:63],
    ),
    "duckdb": Dialect(
        "DuckDB",
        '"',
        "DOUBLE",
        "VARCHAR",
        # Even isnan() trusts Parquet statistics.
        "CASE WHEN typeof({x}) = 'VARCHAR' "
        f"THEN NULLIF({_parsed('{x}::VARCHAR', 'DOUBLE')}, 'NaN') "
        "ELSE NULLIF({x}::DOUBLE, {x}::DOUBLE / 'NaN'::DOUBLE) END",
        "FLOOR(epoch({x}))",
    ),
    "sqlite": Dialect(
        "SQLite",
        "`",  # In double quotes, the name of a column that is absent would be taken for text.
        "REAL",
        "TEXT",
        "CASE WHEN CAST({x} AS NUMERIC) = {x} THEN CAST({x} AS REAL) "
        "WHEN LOWER(TRIM({x})) IN ('true', 't', 'yes', 'y') THEN 1.0 "
        "WHEN LOWER(TRIM({x})) IN ('false', 'f', 'no', 'n') THEN 0.0 "
        f"ELSE {_sqlite_error('a number')} END",
        # The fraction of a second is cut off, as SQLite might round it up.
        "CAST(COALESCE(strftime('%s', SUBSTR(TRIM({x}), 1, 19) "
        "|| LTRIM(SUBSTR(TRIM({x}), 20), '.0123456789')), "
        f"{_sqlite_error('an ISO timestamp')}) AS REAL)",
    ),
}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise FsaucError(f"dialect must be one of {listing(DIALECTS)}, not {name!r}.")
    return DIALECTS[name]
