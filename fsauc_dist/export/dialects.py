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
class Times:
    """Templates for a column {x} of timestamps or durations. None depends on the session's zone."""

    seconds: str  # Whole ones since 1970, in UTC if it has a zone
    zoned: str  # Whether it surely has a zone
    unzoned: str  # Whether it surely has none
    # Of a duration, whose year is twelve months of 30 days. An epoch has 453,600 seconds more.
    days: str


@dataclass(frozen=True)
class Lists:
    """Templates for a constant list of doubles, and for a column {x} of lists."""

    constant: str  # of the {items}, which commas part
    item: str  # The one of {list} at {k}, counted from 0
    rank: str  # How many of the ascending {list} are at most {x}
    element: str  # The one at {k}, counted from 1
    total: str  # Of a {term} for each {item}


@dataclass(frozen=True)
class Dialect:
    title: str
    quote: str
    double: str  # the type's name, like the next
    varchar: str
    number: str  # Reads {x} of any type as a double, and NaN as NULL
    missing: str  # Whether a numeric column {x} is NULL or NaN
    fail: str  # Raises {message}. It reads a column {x}, since a constant might always fail.
    times: Times | None
    lists: Lists | None = None
    compared: str = "{x}"  # That column, for a comparison with a number
    exponent: str = "e0"  # Without it, a fraction might be compared as a float32.
    greatest: str = "GREATEST"
    shares_joins: bool = False  # Whether equal joins share one broadcast, which saves much memory
    maps: bool = False  # Whether it has constant maps, which save joins and subqueries
    underflows: bool = False  # Whether a product too small for a double is an error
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
        return self.number.format(x=x)

    def require_times(self, what: str) -> Times:
        if self.times is None:
            remedy = "Choose the dialect postgres, duckdb, sqlite or spark."
            raise NotExportable(f"holds {what}, which databases do not read alike", remedy)
        return self.times

    def require_lists(self) -> Lists:
        if self.lists is None:
            raise NotExportable("holds lists", "Choose the dialect postgres, duckdb or spark.")
        return self.lists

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


_SQLITE_NUMBER = (
    "CASE WHEN CAST({x} AS NUMERIC) = {x} THEN CAST({x} AS REAL) "
    "WHEN LOWER(TRIM({x})) IN ('true', 't', 'yes', 'y') THEN 1.0 "
    "WHEN LOWER(TRIM({x})) IN ('false', 'f', 'no', 'n') THEN 0.0 "
    f"ELSE {_sqlite_error('a number')} END"
)
_SPARK_ZONED_TEXT = "CAST({x} AS STRING) RLIKE ':.*[Z+-]'"
_UNNESTED = "(SELECT SUM(CAST({term} AS DOUBLE PRECISION)) FROM unnest({x}) AS fsauc_list({item}))"

DIALECTS = {
    "ansi": Dialect(
        "a database",
        '"',
        "DOUBLE PRECISION",
        "VARCHAR",
        # x / NaN is NaN, but NULL in SQLite, which casts the word to 0. Compared with a constant,
        # DuckDB would trust Parquet statistics that leave NaN out.
        number="NULLIF(CAST({x} AS DOUBLE PRECISION), "
        "CAST({x} AS DOUBLE PRECISION) / CAST('NaN' AS DOUBLE PRECISION))",
        missing="NULLIF({x}, {x} / CAST('NaN' AS DOUBLE PRECISION)) IS NULL",
        fail="CAST({message} || COALESCE(SUBSTRING(CAST({x} AS VARCHAR), 1, 0), '') AS INTEGER)",
        times=None,
        underflows=True,
    ),
    "spark": Dialect(
        "Spark",
        "`",
        "DOUBLE",
        "STRING",
        number=f"NANVL(CASE typeof({{x}}) WHEN 'string' THEN {_parsed('STRING({x})', 'DOUBLE')} "
        "ELSE CAST({x} AS DOUBLE) END, NULL)",
        missing="{x} IS NULL OR isnan({x})",
        fail="raise_error({message})",
        times=Times(
            seconds="CAST(unix_seconds(CASE WHEN typeof({x}) = 'timestamp' "
            f"OR {_SPARK_ZONED_TEXT} THEN CAST({{x}} AS TIMESTAMP) ELSE CAST(CAST(CAST({{x}} AS "
            "TIMESTAMP_NTZ) AS STRING) || 'Z' AS TIMESTAMP) END) AS DOUBLE)",
            zoned=_SPARK_ZONED_TEXT,  # Spark's TIMESTAMP is also what it makes of INT96's none.
            unzoned=f"typeof({{x}}) <> 'timestamp' AND NOT {_SPARK_ZONED_TEXT}",
            days="(DOUBLE(CAST(CAST({x} + INTERVAL '0' SECOND AS INTERVAL SECOND) "
            "AS DECIMAL(20, 6))) / 86400)",
        ),
        lists=Lists(
            "from_json('[{items}]', 'ARRAY<DOUBLE>')",
            "{list}[INT({k})]",
            "size(filter({list}, edge -> edge <= {x}))",
            "try_element_at({x}, {k})",
            "aggregate({x}, 0D, (fsauc_sum, {item}) -> fsauc_sum + {term})",
        ),
        shares_joins=True,
        maps=True,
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
        number="NULLIF(CASE pg_typeof({x}) WHEN 'real'::regtype THEN {x}::text::real "
        f"ELSE {_parsed('{x}::text', 'float8')} END, 'NaN')",
        missing="{x} IS NULL OR {x} = 'NaN'::float8",
        fail="({message} || COALESCE(LEFT({x}::text, 0), ''))::float8",
        times=Times(
            seconds="FLOOR(EXTRACT(EPOCH FROM {x}))::float8",
            zoned="pg_typeof({x}) = 'timestamptz'::regtype",
            unzoned="pg_typeof({x}) <> 'timestamptz'::regtype",
            days="((EXTRACT(EPOCH FROM {x}) - 453600 * EXTRACT(YEAR FROM {x}))::float8 / 86400)",
        ),
        lists=Lists(
            "('{{{items}}}'::float8[])",
            "{list}[{k} + 1]",
            "width_bucket({x}, {list})",
            "({x}[{k}])",
            _UNNESTED,
        ),
        exponent="",
        underflows=True,
        string=_postgres,
        identity=lambda name: name.encode()[:63],
    ),
    "duckdb": Dialect(
        "DuckDB",
        '"',
        "DOUBLE",
        "VARCHAR",
        # Even isnan() trusts Parquet statistics.
        number="CASE WHEN typeof({x}) = 'VARCHAR' "
        f"THEN NULLIF({_parsed('{x}::VARCHAR', 'DOUBLE')}, 'NaN') "
        "ELSE NULLIF({x}::DOUBLE, {x}::DOUBLE / 'NaN'::DOUBLE) END",
        missing="NULLIF({x}, {x} / 'NaN'::DOUBLE) IS NULL",
        fail="error({message})",
        times=Times(
            seconds="FLOOR(epoch({x}))",
            zoned="regexp_matches(typeof({x}), 'TIME ZONE|TZ')",  # such as TIMESTAMPTZ_NS
            unzoned="NOT regexp_matches(typeof({x}), 'TIME ZONE|TZ')",
            days="((epoch({x}) - 453600 * year({x})) / 86400)",
        ),
        lists=Lists(
            "('[{items}]'::DOUBLE[])",
            "{list}[{k} + 1]",
            "len([edge FOR edge IN {list} IF edge <= {x}])",
            "({x}[{k}])",
            _UNNESTED,
        ),
    ),
    "sqlite": Dialect(
        "SQLite",
        "`",  # In double quotes, the name of a column that is absent would be taken for text.
        "REAL",
        "TEXT",
        number=_SQLITE_NUMBER,
        missing=f"IIF(CAST({{x}} AS NUMERIC) = {{x}}, 0, {_sqlite_error('a number')}) IS NULL",
        fail="json_extract('0', {message} || COALESCE(SUBSTR({x}, 1, 0), ''))",
        times=Times(
            # The fraction of a second is cut off, as SQLite might round it up.
            seconds="CAST(COALESCE(strftime('%s', SUBSTR(TRIM({x}), 1, 19) "
            "|| LTRIM(SUBSTR(TRIM({x}), 20), '.0123456789')), "
            f"{_sqlite_error('an ISO timestamp')}) AS REAL)",
            zoned="{x} GLOB '*:*[Z+-]*'",
            unzoned="{x} GLOB '*[0-9]*' AND {x} NOT GLOB '*:*[Z+-]*'",
            days=_SQLITE_NUMBER,
        ),
        compared="{x} + 0",  # Any text would be above every number.
        exponent="",
        greatest="MAX",
    ),
}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise FsaucError(f"dialect must be one of {listing(DIALECTS)}, not {name!r}.")
    return DIALECTS[name]
