"""Exported SQL equals Python in real databases, or is refused."""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import duckdb
import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fsauc_dist import FsaucError, fit
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Gap, Number, Offset
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import Vector
from tests.exporting import (
    Database,
    awkward_model,
    awkward_rows,
    model_of,
    onnx_scores,
)


def assert_same(found, model, rows):
    np.testing.assert_allclose(found, model.decision_function(rows), rtol=0, atol=1e-9)


def assert_both_forms(database, model, rows, dialect=None):
    database.load(rows)
    assert_same(database.scores(model.to_sql(dialect or database.dialect), "t"), model, rows)
    database.run(model.to_sql_script("t", dialect or database.dialect))
    assert_same(database.scores(), model, rows)


@pytest.mark.slow
def test_every_kind_of_table_on_awkward_rows(database):
    assert_both_forms(database, awkward_model(), awkward_rows())


@pytest.mark.cluster
def test_postgresql_does_not_compile_a_long_view(postgres):
    with closing(Database("postgres", postgres)) as database:
        database.load(awkward_rows(5))
        database.run(awkward_model().to_sql_script("t", "postgres"))
        query = "SELECT DISTINCT current_setting('jit') FROM "
        found = [database.connection.execute(query + x).fetchall() for x in ("scores", "t")]
    assert found == [[("off",)], [("on",)]]


@pytest.mark.slow
def test_the_default_dialect_runs_everywhere(database):
    without = ["naive", "zoned", "day", "idle", *["flag"] * (database.dialect == "postgres")]
    assert_both_forms(database, awkward_model(without), awkward_rows(), "ansi")


def test_numbers_and_booleans_in_text(database):
    rows = pa.table({"x": ["true", "false", " 1.5 ", "", None, "0", "NaN", "-2e3"]})
    assert_both_forms(database, model_of(Number("x", 0.5), Gap("x")), rows)


@pytest.mark.parametrize(
    ("columns", "kind", "field"), [(1010, Number, 0.0), (105, Knots, [-1.0, 0.0, 1.0])]
)
def test_wide_models_pass_sqlite_s_limits_on_depth_and_joins(columns, kind, field):
    rng = np.random.default_rng(0)
    rows = pa.table({f"x{k}": rng.normal(size=5).astype("f4") for k in range(columns)})
    model = model_of(*(kind(name, field) for name in rows.column_names))
    assert_both_forms(Database("sqlite"), model, rows)


@pytest.mark.slow
def test_a_script_replaces_only_its_own_objects(database):
    rows, first, second = awkward_rows(50), awkward_model(), model_of(Number("x", 1.0))
    database.load(rows)
    database.run('CREATE TABLE "my t" AS SELECT * FROM t')
    schema = "public" if database.dialect == "postgres" else "main"
    database.run(first.to_sql_script("t", database.dialect, view="old", column="risk"))
    for model in first, first, second:
        database.run(model.to_sql_script(f"{schema}.my t", database.dialect))
        assert_same(database.scores(), model, rows)
        shown = database.connection.execute("SELECT * FROM scores LIMIT 0").description
        assert [column[0] for column in shown] == [*rows.column_names, "n", "score"]
    assert_same(database.scores("risk", "old"), first, rows)


@pytest.mark.parametrize("dialect", ["ansi", "duckdb"])
def test_nan_that_parquet_statistics_leave_out(dialect, tmp_path):
    rows, model = pa.table({"x": [1.0, np.nan, 2.0]}), model_of(Number("x", 0.5), Gap("x"))
    pq.write_table(rows, path := tmp_path / "rows.parquet")
    found = duckdb.sql(f"SELECT {model.to_sql(dialect)} AS s FROM '{path}'").fetchnumpy()["s"]
    assert_same(found, model, rows)


def test_nanoseconds_are_rounded_down_in_duckdb():
    rows = pa.table({"at": pa.array([-1, 991_353_599_999_999_999, 0], pa.timestamp("ns"))})
    assert_both_forms(Database("duckdb"), model_of(Weekday("at")), rows)


@pytest.mark.parametrize(
    ("axis", "cell"), [(Number("x", 0.0), "12 kg"), (Weekday("x"), "31/05/2024")]
)
def test_sqlite_does_not_guess_at_a_bad_cell_or_an_absent_column(axis, cell):
    sql = model_of(axis).to_sql("sqlite")
    with closing(sqlite3.connect(":memory:")) as connection:
        with pytest.raises(sqlite3.OperationalError, match=cell):
            connection.execute(f"SELECT {sql} FROM (SELECT ? AS x)", [cell]).fetchall()
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            connection.execute(f"SELECT {sql} FROM (SELECT 1 AS y)")


@pytest.mark.parametrize(
    ("axes", "dialect", "message"),
    [
        *[
            ([Number("a", 0.0), Number("A", 0.0)], dialect, "'a' and 'A'")
            for dialect in ("ansi", "duckdb", "sqlite", "spark")
        ],
        ([Number("a" * 63 + end, 0.0) for end in "bc"], "postgres", "ab' and 'a+c'"),
        ([Number("${x}", 0.0)], "spark", r"name '\$\{x\}'"),
        ([Number("a\0", 0.0)], "duckdb", r"name 'a\\x00'"),
        ([Levels("c", ["a\0b"], "text")], "postgres", "'c' has a level with a NUL"),
        ([Levels("c", ["a"], "tokens")], "sqlite", "'c' holds lists.*duckdb"),
        ([Levels("c", ["0.1", "0.1" + "0" * 20 + "1"], "number")], "duckdb", "'c'.*not distinct"),
        ([Hashed("c", 4, False)], "duckdb", "'c' is hashed"),
        ([Knots("at", [0.0, 9.0], cycle="hour")], "ansi", "'at' holds timestamps.*postgres"),
        ([Number("a", 0.0)], "oracle", "dialect must be"),
    ],
)
def test_refusals(axes, dialect, message):
    with pytest.raises(FsaucError, match=message):
        model_of(*axes).to_sql(dialect)
    with pytest.raises(FsaucError, match=message):
        model_of(*axes).to_sql_script("t", dialect)


def test_a_script_refuses_names_that_would_collide():
    with pytest.raises(FsaucError, match=r"'score'.*column="):
        model_of(Number("Score", 0.0)).to_sql_script("t", "duckdb")
    with pytest.raises(FsaucError, match=r"'Scores'.*view="):
        model_of(Number("x", 0.0)).to_sql_script("Scores", "sqlite")


@pytest.mark.slow
def test_a_large_table_is_looked_up_and_not_spelled_out(database):
    levels = [f"u{k}" for k in range(12_000)]
    model = model_of(Table((Levels("user", levels, "text"), Knots("x", [0.0, 1.0], 0.5))))
    with pytest.raises(FsaucError, match=r"'user × x'.*to_sql_script"):
        model.to_sql(database.dialect)
    script = model.to_sql_script("t", database.dialect)
    assert len(script.partition("CREATE VIEW")[2]) < 2000
    database.load(rows := pa.table({"user": levels[::7], "x": np.linspace(-1, 2, 1715)}))
    database.run(script)
    assert_same(database.scores(), model, rows)


CROSSES = {  # Few would be chosen on so few rows.
    "flights": [("origin", "destination", "departure.hour"), ("distance", "departure.hour")],
    "census": [("occupation_code", "education"), ("age", "weeks_worked", "sex")],
    "amazon": [("MGR_ID", "ROLE_TITLE"), ("RESOURCE", "ROLE_DEPTNAME", "ROLE_CODE")],
}


@pytest.fixture(scope="module", params=CROSSES)
def real(request, shared):
    about = json.loads((shared / "peers.json").read_text())[request.param]
    train, test = (
        pq.read_table(shared / request.param / f"{x}.parquet") for x in ("train", "test")
    )
    some = train.take(np.arange(0, len(train), len(train) // 6000))
    options = {"positive": about["positive"], "crosses": CROSSES[request.param], "engine": "local"}
    model = fit(some, about["label"], terms="tables", **options)
    return model, test.take(np.arange(0, len(test), len(test) // 2000))


@pytest.mark.cluster
def test_table_models_of_real_data_score_the_same_everywhere(real, postgres, tmp_path):
    model, rows = real
    assert max(len(table.axes) for table in model.encoding.tables) == 3
    for dialect in "duckdb", "sqlite", "postgres":
        with closing(Database(dialect, postgres)) as database:
            database.load(rows)
            database.run(model.to_sql_script("t", dialect))
            assert_same(database.scores(), model, rows)
    model.to_onnx(tmp_path / "model.onnx")
    assert_same(onnx_scores(tmp_path / "model.onnx", rows)[0], model, rows)
    assert_same([*map(model.score_one, rows.to_pylist())], model, rows)


@pytest.mark.parametrize("curves", range(4))
def test_the_deepest_tables_run_in_sqlite_or_are_refused(curves):
    grades = ["0.1", "0.35", "3", str(2**53), None]
    levels = [Levels(name, grades, "number") for name in ("real", "double", "decimal")]
    knots = np.linspace(0, 24, 34).tolist()
    clocks = [Knots(name, knots, cycle="hour") for name in ("naive", "zoned", "day")]
    model = model_of(Table((*levels[curves:], *clocks[:curves])))
    model = replace(model, w=model.w * (np.arange(len(model.w)) % (1 + len(model.w) // 100) == 0))
    database = Database("sqlite")
    database.load(rows := awkward_rows(100))
    database.run(model.to_sql_script("t", "sqlite"))
    assert_same(database.scores(), model, rows)
    try:
        assert_same(database.scores(model.to_sql("sqlite"), "t"), model, rows)
    except FsaucError as error:  # Whether it is refused depends on SQLite's version.
        assert curves and "too deeply for SQLite. Use to_sql_script" in str(error)


@pytest.mark.parametrize(("column", "zone"), [("zoned", ""), ("naive", "Europe/Paris")])
def test_a_zone_that_comes_or_goes_fails_the_query(database, column, zone):
    model = model_of(Weekday(column, zone=zone))
    database.load(rows := awkward_rows(20))
    database.run(model.to_sql_script("t", database.dialect))
    for query in (model.to_sql(database.dialect), "t"), ():
        with pytest.raises(Exception, match=f"{column}.* had .*time zone {zone}"):
            database.scores(*query)
    with pytest.raises(FsaucError, match=f"{column}.*zone"):
        model.score_one({column: rows[column].drop_null()[0].as_py()})


def test_a_row_with_no_offset_has_no_score(database, tmp_path):
    model, rows = model_of(Offset("prior"), Number("x", 9.0)), {"prior": [np.nan], "x": [-5.0]}
    database.load(pa.table(rows))
    database.run(model.to_sql_script("t", database.dialect, reasons=1))
    found = f"SELECT {model.to_sql(database.dialect)}, score, reason_1 FROM scores"
    assert database.connection.execute(found).fetchall() == [(None, None, None)]
    model.to_onnx(path := tmp_path / "model.onnx")
    assert np.isnan(onnx_scores(path, pa.table(rows))).all()
    for score, data in (
        (model.decision_function, pa.table(rows)),
        (model.score_one, {"prior": None, "x": 1}),
    ):
        with pytest.raises(FsaucError, match=r"'prior'.* offset"):
            score(data)


def test_spark_joins_only_the_largest_tables(monkeypatch):
    monkeypatch.setattr("fsauc_dist.export.sql_plan._MOST_JOINED", 1)
    a, b, c = (
        Levels(x, [*map(str, range(n))], "text") for x, n in zip("abc", (30, 31, 32), strict=True)
    )
    kept = np.arange(0, 900, 7)
    model = model_of(Table((a, b)).keeping(kept), Table((b, c)).keeping(np.arange(200)))
    script = model.to_sql_script("t", "spark")
    assert script.count("LEFT JOIN") == 1
    buckets = json.loads(re.search(r"from_json\('(\[\{.*?)', 'ARRAY<MAP", script)[1])
    found = [buckets[key % len(buckets)].get(str(key), [0])[0] for key in kept]
    assert found == model.w[: len(kept)].tolist()


def test_curves_need_no_joins_and_few_joins_share_a_step():
    curves = [Knots(f"x{k}", [-1.0, 0.0, 1.0]) for k in range(120)]
    assert "JOIN" not in model_of(*curves).to_sql_script("t", "duckdb")
    crosses = [Table((a.as_steps([0]), b)).keeping([1]) for a, b in pairwise(curves[:11])]
    model, rng = model_of(*curves, *crosses), np.random.default_rng(0)
    script = model.to_sql_script("t", "duckdb")
    assert max(step.count("JOIN") for step in script.split("SELECT")) == 4
    database = Database("duckdb")
    database.load(rows := pa.table({axis.column: rng.normal(size=20) for axis in curves}))
    database.run(script)
    assert_same(database.scores(), model, rows)


@pytest.mark.parametrize("name", ["fsauc_0", "_fsauc_0", "user"])
def test_a_column_may_have_any_name_beside_a_local_time(database, name):
    rows = awkward_rows(50).select(["x", "zoned"]).rename_columns([name, "zoned"])
    model = model_of(Knots(name, [-1.0, 0.0, 2.0]), Weekday("zoned", zone="America/New_York"))
    assert_both_forms(database, model, rows)


def test_tiny_numbers_and_long_integers(database):
    rows = pa.table({"x": [1e-320, 5e-324, 0.0, 0.5], "id": [2**53 + k for k in range(4)]})
    model = model_of(Number("u", 0.0), Knots("x", [0.0, 1.0]), Steps("id", [2.0**53 + 2]))
    assert_both_forms(database, model, rows.append_column("u", rows["x"]))


@pytest.mark.parametrize("database", ["duckdb", "postgres"], indirect=True)
def test_a_year_is_twelve_months_of_30_days(database):
    model = model_of(Number("idle", 0.0, kind="duration"))
    database.run("CREATE TABLE t AS SELECT 0 AS n, INTERVAL '2 years 1 month' AS idle")
    rows = pa.table({"idle": pa.array([(25, 0, 0)], pa.month_day_nano_interval())})
    assert_same(database.scores(model.to_sql(database.dialect), "t"), model, rows)


def test_duckdb_reads_a_zoned_column_of_nanoseconds():
    rows = pa.table({"at": pa.array([0, 10**18], pa.timestamp("ns", "CET"))})
    with closing(Database("duckdb")) as database:
        assert_both_forms(database, model_of(Weekday("at", zone="CET")), rows)


@pytest.mark.cluster
def test_a_script_replaces_a_model_that_is_in_service(postgres):
    rows, old, new = awkward_rows(50), model_of(Number("x", 0.0)), awkward_model()
    with closing(Database("postgres", postgres)) as database:
        database.load(rows)
        database.run(old.to_sql_script("t", "postgres"))
        database.run("GRANT SELECT ON scores TO PUBLIC; CREATE VIEW used AS SELECT * FROM scores")
        for model in new, old:
            database.run(model.to_sql_script("t", "postgres"))
            assert_same(database.scores(source="used"), model, rows)
        database.run("DROP VIEW used")
        database.run(old.to_sql_script("t", "postgres", column="other"))
        granted = "SELECT has_table_privilege('public', 'scores', 'SELECT')"
        assert database.connection.execute(granted).fetchall() == [(True,)]


@pytest.mark.parametrize("tokens", [5, 2000])
def test_lists(database, tokens, tmp_path):
    levels, rng = [f"t'{k}" for k in range(tokens)], np.random.default_rng(0)
    model = model_of(Vector("v", [0.5, -1.0, 2.0]), Gap("v"), Levels("tags", levels, "tokens"))
    tags = [None, [], ["new"], [levels[1]] * 3, *(rng.choice(levels, 3).tolist() for _ in range(9))]
    vectors = [None, [1.0, None, np.nan], *rng.normal(size=(11, 3)).tolist()]
    rows = pa.table({"v": vectors, "tags": tags})
    if database.dialect != "sqlite":
        assert_both_forms(database, model, rows)
    model.to_onnx(tmp_path / "model.onnx")
    feeds = {
        "v": np.array([x or [None] * 3 for x in vectors], float),
        "tags": np.array([[*(x or []), "", "", ""][:3] for x in tags], object),
    }
    assert_same(
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)[0], model, rows
    )
