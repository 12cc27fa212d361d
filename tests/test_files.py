import gzip
import os

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, fit, storage
from fsauc_dist.data.sources import parquet_file
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.open import open_source
from fsauc_dist.engines.session import open_session
from tests.helpers import assert_identical, mixed, numbers, write

EXACT = {"solver": "exact", "refine": 0}


def same_terms(one, other):
    pd.testing.assert_series_equal(one.coefficients.sort_index(), other.coefficients.sort_index())


def test_a_folder_a_glob_and_a_list_are_the_same(tmp_path):
    folder = write(numbers(), tmp_path / "data [1]", 12)
    expected = fit(folder, passes=1)
    assert_identical(fit(str(tmp_path / "*" / "part-*.parquet"), passes=1), expected)
    assert_identical(fit([folder / f"part-{k}.parquet" for k in range(12)], passes=1), expected)


def test_streamed_row_groups_are_the_same_as_whole_ones(tmp_path, monkeypatch):
    frame = mixed(3000).join(numbers(3000, 40).drop(columns="y").add_prefix("more_"))
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=700)
    for whole in True, False:
        monkeypatch.setattr(parquet_file, "_fits_whole", lambda _, answer=whole: answer)
        same_terms(fit(path, **EXACT), fit(frame, **EXACT))


def test_hive_keys_as_feature_and_label_among_a_writers_litter(tmp_path):
    frame = mixed()
    frame["job"] = frame.job.replace("cook", "a/b c")
    duckdb.sql(f"COPY frame TO '{tmp_path}' (FORMAT parquet, PARTITION_BY (y, job))")
    for name in "_SUCCESS", ".part.crc", "y=0/empty.parquet":
        (tmp_path / name).touch()
    frame[:0].to_parquet(tmp_path / "y=1" / "no-rows.parquet")
    write(numbers(10), tmp_path / "_temporary")
    same_terms(fit(tmp_path, **EXACT), fit(frame, **EXACT))


def test_a_key_above_the_folder_is_not_a_feature_but_can_be_scored(tmp_path):
    frame = numbers()
    for day in 1, 2:
        write(frame, tmp_path / f"day={day}", 1)
    assert "day" not in fit(tmp_path / "day=1", **EXACT).encoding.columns
    model = fit(tmp_path, **EXACT)
    assert "day=2" in model.coefficients
    assert fsauc_dist.evaluate(model, tmp_path / "day=2").rows == 4000


def test_columns_may_be_reordered_or_widened(tmp_path):
    frame = numbers().round({"x0": 0})
    frame[:2000].astype({"x0": "int16"}).to_parquet(tmp_path / "a.parquet")
    frame[2000:].iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    same_terms(fit(tmp_path, **EXACT), fit(frame, **EXACT))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.astype({"x1": str}),
            r"'x1' is text in .*part-2.parquet but a number in .*part-0",
        ),
        (lambda f: f.assign(x1=-np.inf), r"'x1' in .*part-2.parquet has infinite"),
    ],
)
def test_a_conflict_names_the_file_and_can_be_excluded(tmp_path, change, message):
    change(numbers(100)).to_parquet(write(numbers(), tmp_path) / "part-2.parquet")
    with pytest.raises(FsaucError, match=message):
        fit(tmp_path)
    assert fit(tmp_path, exclude=["x1"], **EXACT).training.rows == 3100


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-100], lambda b: b"x,y\n1,0\n", lambda b: b[:4] + bytes(500) + b[504:]]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = write(numbers(), tmp_path) / "part-1.parquet"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FsaucError, match=r"part-1.parquet is not a Parquet file, or is damaged"):
        fit(tmp_path)


def test_a_missing_path_suggests_a_near_one(tmp_path):
    write(numbers(10), tmp_path / "train")
    with pytest.raises(FileNotFoundError, match="Did you mean 'train'"):
        fit(tmp_path / "trian")


def test_a_file_that_changes_between_reads_is_named(tmp_path):
    with open_session("local") as session:
        (part,) = open_source(write(numbers(), tmp_path), session, Expected()).partitions(["y"])
    assert sum(map(len, part.batches(["y"], 500))) == 4000
    numbers(1000, seed=5).to_parquet(tmp_path / "part-3.parquet")
    with pytest.raises(FsaucError, match=r"part-3.parquet changed"):
        list(part.batches(["y"], 500))


@pytest.fixture(scope="module")
def table():
    frame = mixed(600).round(3)
    return frame.assign(y=np.where(frame.y, "yes", "no"), owns=["yes", "no", "no"] * 200)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda f: f.to_csv(index=False).encode()),
        (
            "a.csv",
            lambda f: f.to_csv(index=False, sep=";", lineterminator="\r\n").encode("utf-8-sig"),
        ),
        ("a.csv", lambda f: f.to_csv(index=False, na_rep="NA").replace("\n", "\n\n", 9).encode()),
        (
            "a.csv",
            lambda f: (
                f.assign(y=f.y.mask(f.index % 2 == 0, " " + f.y.str.upper()))
                .to_csv(index=False)
                .encode()
            ),
        ),
        ("a.csv", lambda f: f.to_csv(index=False).replace("\n", "\r\n", 9).encode()),
        ("a.csv", lambda f: f.to_csv(index=False).replace("\n", "\n  \n", 9).encode()),
        ("data[1].csv", lambda f: f.to_csv(index=False).encode()),
        ("part-00000", lambda f: f.to_csv(index=False).encode()),
        ("a.TSV.gz", lambda f: gzip.compress(f.to_csv(index=False, sep="\t").encode())),
    ],
)
@pytest.mark.slow
def test_csv_as_people_save_it(tmp_path, table, name, save):
    (tmp_path / name).write_bytes(save(table))
    model = fit(tmp_path / name, **EXACT)
    same_terms(model, fit(table, **EXACT))
    np.testing.assert_allclose(
        model.decision_function(tmp_path / name).compute(), model.decision_function(table)
    )


@pytest.mark.parametrize(
    ("saved", "shown", "options"),
    [
        ({"sep": ";", "decimal": ","}, r"'-?\d,\d+'", {"decimal": ","}),
        ({"na_rep": "unknown"}, "'unknown'", {"na_values": ["unknown"]}),
    ],
)
def test_numbers_never_quietly_become_categories(tmp_path, table, saved, shown, options):
    table.to_csv(path := tmp_path / "a.csv", index=False, **saved)
    with pytest.raises(FsaucError, match=rf"a.csv is nearly all numbers.*{shown}.*csv_options"):
        fit(path)
    same_terms(fit(path, csv_options=options, **EXACT), fit(table, **EXACT))


def test_a_title_above_the_header_is_named_and_can_be_skipped(tmp_path, table):
    (path := tmp_path / "a.csv").write_text("Quarterly export\n" + table.to_csv(index=False))
    with pytest.raises(FsaucError, match=r"(?s)a.csv.*title.*skiprows"):
        fit(path)
    same_terms(fit(path, csv_options={"skiprows": 1}, **EXACT), fit(table, **EXACT))


def test_csv_codes_stay_text_in_scoring(tmp_path):
    frame = numbers(400).assign(code=["1.50", "A", "B", "C"] * 100)
    model = fit(frame, **EXACT)
    frame[::4].to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_allclose(
        model.decision_function(tmp_path / "a.csv").compute(), model.decision_function(frame[::4])
    )


def test_a_category_scores_alike_whatever_type_its_source_gives_it(tmp_path):
    frame = numbers(2000, 2)
    frame = frame.assign(new=frame.x0 > 0, month=np.where(frame.x1 > 0, "01", "10"))
    frame = frame[["new", "month", "y"]].sort_values("month", kind="stable")
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "hive", partition_cols=["month"], index=False)
    sources = [frame, tmp_path / "a.csv", tmp_path / "hive"]
    expected = fit(frame, categorical=["new", "month"], **EXACT).decision_function(frame)
    for train in sources:
        model = fit(train, categorical=["new", "month"], **EXACT)
        for data in *sources, frame.astype({"new": int, "month": float}):
            np.testing.assert_allclose(np.asarray(model.decision_function(data)), expected)


def test_a_csv_as_pandas_saves_it_with_its_index_and_long_ids(tmp_path):
    frame = numbers(500).assign(id=[10**19 + k for k in range(500)])
    frame.to_csv(tmp_path / "a.csv")
    model = fit(tmp_path / "a.csv", exclude="id", **EXACT)
    same_terms(model, fit(frame, exclude="id", **EXACT))
    assert "index" in model.training.left_out["column0"]
    fsauc_dist.predict(model, tmp_path / "a.csv", tmp_path / "out", keep="id")
    assert pd.read_parquet(tmp_path / "out").id.tolist() == frame.id.tolist()
    pd.concat([frame, frame]).to_csv(tmp_path / "twice.csv")
    assert len(fit(tmp_path / "twice.csv", features="id", categorical="id", **EXACT).w) == 500


@pytest.fixture
def open_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


@pytest.mark.parametrize("in_scratch", [True, False])
def test_temporary_rows_are_private_and_are_removed(tmp_path, monkeypatch, open_umask, in_scratch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    numbers(50).to_csv(tmp_path / "a.csv")
    with (
        pytest.raises(KeyError),
        open_session("local", scratch=folder if in_scratch else None) as own,
    ):
        for data in tmp_path / "a.csv", pl.from_pandas(numbers(50)).lazy():
            open_source(data, own, Expected())
        assert len(list(folder.glob("*/*.parquet"))) == 2
        assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o700}
        raise KeyError
    assert not list(folder.iterdir())


def test_a_private_file_does_not_inherit_an_open_mode(tmp_path, open_umask):
    for private, mode in (False, 0o666), (True, 0o600), (False, 0o600):
        storage.write_bytes(path := tmp_path / "rows", b"", None, private)
        assert path.stat().st_mode & 0o777 == mode
    for _ in range(2):
        storage.remove_file(*storage.resolve(path, None))
    assert not list(tmp_path.iterdir())
