"""Row filters, and the inputs that are not files."""

import datetime
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse as sp

from fsauc_dist import FsaucError
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.open import open_source
from fsauc_dist.engines.session import open_session
from tests.helpers import assert_identical, mixed, write
from tests.inputs import exact, k_and_minus_k, same_terms, values

FRAME = mixed(600).assign(k=range(600), day=pd.date_range("2024-01-01", periods=600, unit="us"))
FILTERS = [
    [("k", ">=", 450), ("x0", "<", 0)],
    [[("k", "=", 7)], [("job", "in", {"cook", "pilot"})]],
    [("job", "!=", "cook")],
    [("job", "not in", ["cook"]), ("k", "in", [1, 2, 3, 599])],
    [("day", "<", datetime.datetime(2024, 3, 1))],
    [("k", ">", 1000)],
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    FRAME.to_parquet(folder / "a.parquet", row_group_size=50)
    FRAME.to_csv(folder / "a.csv", index=False)
    FRAME.to_parquet(folder / "hive", partition_cols=["y"])
    files = [folder / name for name in ("a.parquet", "a.csv", "hive")]
    polars = pl.from_pandas(FRAME)
    return [
        *files,
        FRAME,
        polars,
        polars.lazy(),
        dd.from_pandas(FRAME, 3),
        dd.read_parquet(files[0]),
    ]


@pytest.mark.parametrize("where", FILTERS)
@pytest.mark.slow
def test_every_input_gives_the_rows_that_pyarrow_does(inputs, where):
    expected = pq.read_table(inputs[0], filters=where)["k"].to_pylist()
    for data in inputs:
        assert sorted(values(data, "k", where=where)) == expected


@pytest.mark.parametrize("where", FILTERS)
def test_a_dask_reads_own_filters_keep_their_meaning(inputs, where):
    frame = dd.read_parquet(inputs[0], filters=where)[["k"]]
    assert values(frame, "k") == frame.compute().k.tolist()


def test_text_is_read_as_the_columns_type_and_missing_values_can_be_chosen(inputs):
    for data in inputs:
        assert sorted(values(data, "k", where=[("day", "<", "2024-01-03")])) == [0, 1]
        assert len(values(data, "k", where=[("x1", "is", None)])) == FRAME.x1.isna().sum()


def passing(data, *condition):
    return sorted(values(data, "k", where=[("v", *condition)]))


def times(*texts):
    return [datetime.datetime.fromisoformat(text) for text in texts]


# By type: the cells to draw from, how DuckDB is to read them, and the values to try.
EXACT = ["1.5", -1, 0, 1, 1.5, 2.0, Decimal("0.1"), 0.1, True, 127, 300, -300, 2**60 + 1, 2**70]
FLOATS = [0.0, -0.0, 0.1, 0.3, 1.5, 2e7, 3e7, np.nan, np.inf]
INEXACT = [0, -0.0, 0.1, "0.3", Decimal("0.1"), 1.5, 20_000_000, 2**70]
TIMES = times("2024-03-10", "2024-03-10 06:30", "2024-03-10 07:00:01", "2024-07-01")
MOMENTS = [*TIMES, datetime.date(2024, 7, 1), "2024-03-10 01:30", "2024-03-10 07:00:00.5"]
MOMENTS += ["9999-12-31", "1000-01-01"]
WIDE = "DECIMAL(38, 2)"
COLUMNS = [
    (pa.bool_(), [False, True], WIDE, EXACT),
    (pa.int8(), [-128, 0, 1, 2, 127], WIDE, EXACT),
    (pa.int64(), [-1, 1, 2, 2**60, 2**60 + 1], WIDE, EXACT),
    (pa.uint64(), [0, 1, 2**60 + 1, 2**64 - 1], WIDE, EXACT),
    (pa.decimal128(3, 1), [Decimal(n) / 10 for n in (-999, 1, 15, 20)], WIDE, EXACT),
    (pa.string(), ["", "0.10", " 2", "1.5", "-1", str(2**60), "0300"], WIDE, EXACT[1:]),
    (pa.string(), ["", "a", "B", "ab", "é"], "VARCHAR", ["", "a", "b", "é"]),
    (pa.float32(), FLOATS, "FLOAT", INEXACT),
    (pa.float64(), FLOATS, "DOUBLE", INEXACT),
    (pa.date32(), [time.date() for time in TIMES], "TIMESTAMP", MOMENTS),
    (pa.timestamp("s"), TIMES, "TIMESTAMP", MOMENTS),
    (pa.timestamp("ns"), TIMES, "TIMESTAMP", MOMENTS),
    (
        pa.timestamp("us", "America/New_York"),
        TIMES,
        "TIMESTAMPTZ",
        [*MOMENTS, "2024-07-01 00:00:00Z"],
    ),
    (pa.string(), ["", "2024-07-01", *map(str, TIMES)], "TIMESTAMP", MOMENTS[:5]),
    (pa.time64("us"), [time.time() for time in TIMES], "TIME", ["06:30", datetime.time(7, 0, 1)]),
    (pa.duration("s"), [0, 90, 3600], "INTERVAL", ["01:00:00", datetime.timedelta(seconds=89.5)]),
]


@pytest.mark.parametrize(
    ("dtype", "cells", "sql", "tried"), COLUMNS, ids=[str(column[0]) for column in COLUMNS]
)
def test_random_conditions_give_the_rows_that_duckdb_does(tmp_path, dtype, cells, sql, tried):
    rng, cells = np.random.default_rng(0), [*cells, None]
    drawn = [cells[k] for k in np.sort(np.r_[: len(cells), rng.integers(len(cells), size=9)])]
    table = pa.table({"k": range(len(drawn)), "v": pa.array(drawn, dtype)})
    forms = [table, tmp_path / "whole.parquet", tmp_path / "pairs.parquet"]
    pq.write_table(table, forms[1])
    pq.write_table(table, forms[2], row_group_size=2)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'America/New_York'")
    database.register("t", table.set_column(1, "v", pa.array(drawn, dtype, from_pandas=True)))

    for _ in range(25):
        relation = str(rng.choice(["==", "!=", "<", "<=", ">", ">=", "in", "not in"]))
        given = [tried[k] for k in rng.integers(len(tried), size=1 + 2 * ("in" in relation))]
        texts = ", ".join(f"'{v * 1 if isinstance(v, bool) else v}'::{sql}" for v in given)
        test = f"v {relation} ({texts})"
        if "in" in relation:
            given += [None] * rng.integers(2)
            test = f"coalesce({test}, {(None in given) == (relation == 'in')})"
        query = f"SELECT k FROM (SELECT k, try_cast(v AS {sql}) AS v FROM t) WHERE {test}"
        expected = sorted(k for (k,) in database.execute(query).fetchall())
        for data in forms:
            assert passing(data, relation, given if "in" in relation else given[0]) == expected, (
                test
            )


def test_files_of_different_types_are_tested_as_the_wider(tmp_path):
    parts = [pa.table({"k": [k], "v": pa.array([0.1], f"float{32 << k}")}) for k in (0, 1)]
    for k, part in enumerate(parts):
        pq.write_table(part, tmp_path / f"{k}.parquet")
    whole = pa.concat_tables(parts, promote_options="permissive")
    assert passing(tmp_path, "==", 0.1) == passing(whole, "==", 0.1) == [1]
    frame = dd.read_parquet(tmp_path / "0.parquet", filters=[("v", "<=", 0.1)])
    assert values(frame, "k") == frame.compute().k.tolist()


def test_text_that_is_no_number_equals_none_and_has_no_place_in_their_order():
    table = pa.table({"k": range(4), "v": pa.array(["07", "n/a", "8", None]).dictionary_encode()})
    assert passing(table, "in", [7, "n/a"]) == [0, 1]
    assert passing(table, "!=", 7) == [1, 2]
    with pytest.raises(FsaucError, match="'n/a' is not a number"):
        passing(table, ">", 7)


def test_nanoseconds_count_and_a_zone_is_not_guessed():
    table = pa.table({"k": range(3), "v": pa.array(range(3), pa.timestamp("ns"))})
    for value in "1970-01-01T00:00:00.000000001", np.datetime64(1, "ns"):
        assert passing(table, ">", value) == [2]
    with pytest.raises(FsaucError, match="the column has none"):
        passing(table, ">", "1970-01-01T00:00Z")


def test_files_and_row_groups_that_cannot_match_are_not_read(tmp_path):
    for month in "01", "02":
        (tmp_path / f"month={month}").mkdir()
    (tmp_path / "month=01" / "a.parquet").write_bytes(b"damaged")
    FRAME.to_parquet(path := tmp_path / "month=02" / "a.parquet", row_group_size=300)
    path.write_bytes(b"PAR1" + bytes(2000) + path.read_bytes()[2004:])
    found = values(tmp_path, "x0", where=[("month", "==", 2), ("k", ">=", 300)])
    assert found == FRAME.x0[300:].tolist()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("k > 3", "Write where as"),
        ([("k", "~", 3)], "no operator"),
        ([("jb", "==", "a")], "no column 'jb' for where.*Did you mean 'job'"),
        ([("k", "in", 3)], "a list of values"),
        ([("k", ">", "many")], "'k' of type int64 cannot be compared with 'many'"),
    ],
)
def test_a_bad_filter_is_explained(inputs, where, message):
    for data in inputs[0], FRAME:
        with pytest.raises(FsaucError, match=message):
            values(data, "k", where=where)


def test_several_results_have_the_index_of_the_rows_that_pass(inputs):
    with open_session("local", where=[[("k", "<", 2)], [("k", "==", 500)]]) as session:
        for data in inputs[0], inputs[1], FRAME, *inputs[-2:]:
            result = open_source(data, session, Expected()).map_rows(
                k_and_minus_k, ["k"], 99, ["a", "b"]
            )
            result = result.compute() if hasattr(result, "compute") else result
            assert result.b.to_dict() == {0: 0, 1: -1, 500: -500}
        filtered = open_source(inputs[0], session, Expected()).stamp
    with open_session("local") as session:
        assert open_source(inputs[0], session, Expected()).stamp != filtered


def test_polars_frames():
    frame = mixed(900)
    polars = pl.from_pandas(frame).with_columns(pl.col("job").cast(pl.Categorical))
    for data in polars, polars.lazy(), pa.table(pl.from_pandas(frame)):
        same_terms(exact(data), exact(frame))


@pytest.mark.slow
def test_a_dask_array_of_sparse_blocks():
    x, y = FRAME[["x0", "x2"]].clip(lower=0).to_numpy(), FRAME.y.to_numpy()
    blocks = da.from_array(x, (250, 1)).map_blocks(sp.csr_matrix)
    model, expected = exact(blocks, da.from_array(y, 100)), exact(sp.csr_array(x), y)
    same_terms(model, expected)
    np.testing.assert_allclose(
        model.decision_function(blocks).compute(), model.decision_function(x)
    )


def test_a_plain_dask_read_is_its_files_and_other_frames_wait(tmp_path):
    folder, calls = write(mixed(900), tmp_path), []
    frame = dd.read_parquet(folder)
    assert_identical(exact(frame[["x0", "job", "y"]]), exact(folder, features=["x0", "job"]))
    counted = frame.map_partitions(lambda part: calls.append(1) or part, meta=frame._meta)
    with open_session("local") as session:
        source = open_source(frame, session, Expected())
        assert [part.computed for part in source.partitions(["y"])] == [False]
        assert [part.computed for part in source._computed().partitions(["y"])] == [True] * 4
        assert len(open_source(counted, session, Expected()).partitions(["y"])) == 4
    assert not calls
