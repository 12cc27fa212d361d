"""Files that disagree, and columns that must come out as they went in."""

import datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fsauc_dist import FsaucError, FsaucWarning
from tests.helpers import mixed, numbers
from tests.inputs import batches, exact, kept, same_terms, values

FRAME = mixed(400).round(3)


@pytest.fixture(scope="module")
def model():
    return exact(numbers(400, 1))


def save(folder, form, *parts):
    for k, part in enumerate(parts):
        getattr(part, "to_csv" if form == "csv" else "to_parquet")(
            folder / f"{k}.{'csv' if form == 'csv' else 'parquet'}", index=False
        )
    return dd.read_parquet(folder) if form == "dask" else folder


@pytest.mark.parametrize("form", ["parquet", "csv", "dask"])
@pytest.mark.parametrize("gap", ["absent", None, np.nan])
def test_a_column_that_one_file_lacks_is_missing_there(tmp_path, form, gap):
    early = FRAME[:200].assign(x0=gap, job=gap)
    early = early.drop(columns=["x0", "job"]) if gap == "absent" else early
    data, late = save(tmp_path, form, early, FRAME[200:]), FRAME.index >= 200
    with pytest.warns(FsaucWarning, match=r"'x0', 'job' is absent or empty in .*0\.(csv|parquet)"):
        found = exact(data)
    same_terms(found, exact(FRAME.assign(x0=FRAME.x0.where(late), job=FRAME.job.where(late))))


@pytest.mark.parametrize("form", ["parquet", "csv", "dask"])
def test_a_scored_file_needs_its_columns_in_any_case(tmp_path, form):
    model = exact(FRAME)
    data = save(tmp_path, form, FRAME[:200].rename(columns=str.upper), FRAME[200:])
    np.testing.assert_allclose(
        kept(model, data, tmp_path, [])["score"], model.decision_function(FRAME)
    )
    data = save(tmp_path, "csv" if form == "csv" else "parquet", FRAME, FRAME.drop(columns="x2"))
    with pytest.raises(FsaucError, match=r"needs column 'x2', which is not in .*1\.(csv|parquet)"):
        kept(model, data, tmp_path, [])


def test_a_csv_part_with_no_header_is_named(tmp_path):
    FRAME.to_csv(save(tmp_path, "csv", FRAME) / "1.csv", index=False, header=False)
    with pytest.raises(FsaucError, match=r"1.csv begins with .* no header"):
        exact(tmp_path)


def test_csv_rows_are_neither_lost_nor_invented(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b'id,n\n#1, 1.5\r\n"a\r\n\r\n,\nb", NA\n,\nc, 3\n')
    with pytest.warns(FsaucWarning, match="1 rows of nothing but separators"):
        (table,) = batches(path, ["id", "n"])
    assert table.to_pydict() == {"id": ["#1", "a\r\n\r\n,\nb", "c"], "n": [1.5, None, 3]}


def test_csv_times_are_times_and_a_guess_is_announced(tmp_path):
    (path := tmp_path / "a.csv").write_text("t,d\n2024-05-01T12:00:00+02:00,01/02/2024\n")
    assert values(path, "t") == [datetime.datetime(2024, 5, 1, 10, tzinfo=datetime.UTC)]
    with pytest.warns(FsaucWarning, match="'01/02/2024'.*date_format"):
        values(path, "d")
    assert values(path, "d", csv_options={"date_format": "%m/%d/%Y"}) == [datetime.date(2024, 1, 2)]


def test_csv_dates_that_stay_text_are_announced(tmp_path):
    FRAME.assign(d=[f"{k % 9 + 1} Mar 2024" for k in range(400)]).to_csv(tmp_path / "a.csv")
    with pytest.warns(FsaucWarning, match=r"'d' in .* has dates such as '\d Mar 2024'"):
        exact(tmp_path)
    assert "d" in exact(tmp_path, csv_options={"date_format": "%-d %b %Y"}).training.left_out


@pytest.mark.parametrize("levels", [["1.1", "1.10"], ["NA", "DE"], [7, 8], ["07", "7"]])
def test_csv_codes_stay_apart_in_every_file(tmp_path, levels):
    frame = numbers(400, 1).assign(c=np.repeat(levels, 200))
    model = exact(frame, categorical=["c"])
    found = kept(model, save(tmp_path, "csv", frame[:200], frame[200:]), tmp_path, ["c"])
    assert found["c"].to_pylist() == frame.c.tolist()
    np.testing.assert_allclose(found["score"], model.decision_function(frame))
    if "NA" not in levels:
        same_terms(exact(tmp_path, categorical=["c"]), model)


@pytest.mark.parametrize(
    "ids", [["007", "8"], ["1E1", "0x1f"], [str(10**38 + 1), "1"], ["NULL", "Li"], [5, 6]]
)
def test_kept_ids_of_csv_cells_and_hive_keys(tmp_path, model, ids):
    frame = pd.DataFrame({"x0": [0.5, 1.5], "id": ids})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert kept(model, tmp_path / "a.csv", tmp_path, ["id"])["id"].to_pylist() == ids
    for key in ids:
        (folder := tmp_path / "hive" / f"id={key}").mkdir(parents=True)
        frame[["x0"]].to_csv(folder / "a.csv", index=False)
    assert set(kept(model, tmp_path / "hive", tmp_path, ["id"])["id"].to_pylist()) == set(ids)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1], pa.int8()), pa.array([2**60 + 1])),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64())),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("1234.567")])),
        (pa.array(["a"], pa.string_view()), pa.array(["b"]).dictionary_encode()),
        (pa.array([1], pa.timestamp("ms")), pa.array([1001], pa.timestamp("ns"))),
        (pa.array([None]), pa.array([[1, 2]])),
    ],
)
def test_kept_types_widen(tmp_path, model, first, second):
    for k, array in enumerate([first, second]):
        pq.write_table(pa.table({"x0": [1.0], "k": array}), tmp_path / f"{k}.parquet")
    found = kept(model, tmp_path, tmp_path, ["k"])["k"].to_pylist()
    assert found == first.to_pylist() + second.to_pylist()


def test_kept_times_suit_spark(tmp_path, model):
    table = pa.table({"x0": [1.0], "end": [datetime.datetime(9999, 12, 31)]})
    table = table.append_column("start", pa.array([5000], pa.timestamp("ns")))
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    for data in tmp_path / "a.parquet", table:
        found = kept(model, data, tmp_path, ["end", "start"])
        assert found.schema.types[:2] == [pa.timestamp("us")] * 2
        assert (found["end"][0].as_py().year, found["start"][0].value) == (9999, 5)


def test_mixed_objects_are_text_and_views_are_plain():
    frame = pd.DataFrame({"c": [0, "0", 1.0, True, None]})
    with pytest.warns(FsaucWarning, match="'c' .* mixed types"):
        assert values(frame, "c") == ["0", "0", "1", "true", None]
    tokens = pa.array([["a", None], None, ["b"]], pa.list_view(pa.string_view()))
    (table,) = batches(pa.table({"t": tokens}), ["t"])
    assert table["t"].type == pa.large_list(pa.large_string())
    assert table["t"].to_pylist() == tokens.to_pylist()
