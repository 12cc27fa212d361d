"""Row filters, and the inputs that are not files."""

import datetime

import dask.array as da
import dask.dataframe as dd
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
        assert [part.computed for part in source.as_computed().partitions(["y"])] == [True] * 4
        assert len(open_source(counted, session, Expected()).partitions(["y"])) == 4
    assert not calls
