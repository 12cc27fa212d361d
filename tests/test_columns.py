from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse as sp

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Number
from fsauc_dist.terms.vector import Vector
from tests.helpers import mixed, numbers, write

EXACT = {"solver": "exact", "refine": 0}


@pytest.mark.parametrize(
    "dtype",
    [
        "int8",
        "uint16",
        "int32",
        "uint64",
        "float16",
        "float32",
        "Int64",
        "Float32",
        "int16[pyarrow]",
        "decimal",
        "bool",
        "boolean",
    ],
)
def test_number_types(dtype):
    frame = numbers(400)
    frame["x0"] = (frame.x0 > 0.5).astype(float)
    typed = frame.x0.map(Decimal) if dtype == "decimal" else frame.x0.astype(dtype)
    np.testing.assert_allclose(fit(frame.assign(x0=typed), **EXACT).w, fit(frame, **EXACT).w)


def test_unusable_columns_and_the_index_are_named(tmp_path):
    frame = numbers(300).assign(
        when=pd.Timestamp("2024-01-01"),
        nested=[{"a": 1}] * 300,
        ragged=[[1.0] * (k % 3) for k in range(300)],
        nothing=np.nan,
    )
    frame.set_index(frame.index[::-1].rename("row") * 1.5).to_parquet(
        path := tmp_path / "a.parquet"
    )
    model = fit(path, **EXACT)
    assert set(model.training.left_out) == {"when", "nested", "ragged", "nothing", "row"}
    assert "when: its type is timestamp" in model.summary()
    for name in "when", "ragged":
        with pytest.raises(FsaucError, match=f"'{name}' cannot be a feature"):
            fit(path, features=["x0", name])
    assert "mixed" in fit(numbers(300).assign(odd=[1, [2]] * 150), **EXACT).training.left_out["odd"]


@pytest.mark.slow
def test_ids_leaks_and_numbers_as_text_are_warned_of():
    frame = numbers(1000)
    frame = frame.assign(
        row=frame.index, code="c" + frame.index.astype(str), late=frame.y + frame.x0 / 9
    )
    with pytest.warns(FsaucWarning) as caught:
        fit(frame.assign(price=frame.x1.round(1).astype(str)), passes=1)
    assert sorted(str(w.message).split("'")[1] for w in caught) == ["code", "late", "price", "row"]


def test_gaps_and_levels_first_met_in_scoring():
    frame = numbers().assign(job=["a", "b"] * 2000)
    for model in fit(frame, **EXACT), fit(frame, exclude=["job"], **EXACT):
        row = frame[:1]
        filled = model.decision_function(row.assign(x0=frame.x0.mean()))
        assert model.decision_function(row.assign(x0=None)) == pytest.approx(filled)
        base = model.decision_function(row) - model.coefficients.get("job=a", 0)
        for job in "astronaut", None:
            assert model.decision_function(row.assign(job=job)) == pytest.approx(base)


def test_categories_match_by_value_whatever_their_codes_or_type(tmp_path):
    frame = mixed().assign(grade=np.arange(4000) % 3)
    for k, order in enumerate((["cook", "nurse", "pilot"], ["pilot", "cook", "nurse"])):
        part = frame[k * 2000 : (k + 1) * 2000].astype({"grade": [int, float][k]})
        part.assign(job=pd.Categorical(part.job, order)).to_parquet(
            tmp_path / f"{k}.parquet", index=False
        )
    found = fit(tmp_path, categorical=["grade"], **EXACT).coefficients
    pd.testing.assert_series_equal(found, fit(frame.astype({"grade": str}), **EXACT).coefficients)
    assert {"grade=2", "job:missing"} < set(found.index)


@pytest.mark.parametrize("vocabulary", [20, 5000])
def test_bags_of_tokens(vocabulary):
    rng = np.random.default_rng(0)
    bags = [[f"t{k}" for k in rng.integers(0, vocabulary, rng.integers(0, 5))] for _ in range(6000)]
    y = rng.random(6000) < 0.3
    bags = [
        [*bag, "win"] if hit and k % 2 else bag
        for k, (bag, hit) in enumerate(zip(bags, y, strict=True))
    ]
    model = fit(pd.DataFrame({"tags": bags, "y": y}), passes=3)
    assert isinstance(model.encoding.axes[0], Levels if vocabulary == 20 else Hashed)
    none, empty, once, twice = model.decision_function(
        pd.DataFrame({"tags": [None, [], ["win"], ["win", "win"]]})
    )
    assert none == empty < once - 1
    assert twice - once == pytest.approx(once - empty)


@pytest.mark.parametrize("size", [6, 600])
@pytest.mark.slow
def test_spark_vectors_embeddings_and_matrices_agree(tmp_path, size):
    rng = np.random.default_rng(0)
    x = rng.random((900, size)) * (rng.random((900, size)) < 3 / size)
    y = x[:, ::2].sum(axis=1) + rng.random(900) > 1.2
    vectors = [
        {"type": 1, "size": None, "indices": None, "values": row}
        if k % 2
        else {"type": 0, "size": size, "indices": np.flatnonzero(row), "values": row[row != 0]}
        for k, row in enumerate(x)
    ]
    fields = {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
    pq.write_table(
        pa.table({"x": pa.array(vectors, pa.struct(fields)), "y": y}), tmp_path / "a.parquet"
    )
    expected = fit(sp.csr_array(x), y, **EXACT).w
    np.testing.assert_allclose(fit(tmp_path, **EXACT).w, expected, atol=1e-9)
    np.testing.assert_allclose(
        fit(pd.DataFrame({"x": list(x), "y": y}), **EXACT).w, expected, atol=1e-9
    )


def test_missing_and_misshapen_embeddings():
    frame = numbers(600)
    x = frame.drop(columns="y").to_numpy()
    model = fit(pd.DataFrame({"e": [None, *x[1:]], "y": frame.y}), **EXACT)
    c = model.coefficients
    expected = model.intercept + x[1:].mean(axis=0) @ c.iloc[:5] + c["e:missing"]
    assert model.decision_function(pd.DataFrame({"e": [None]})) == pytest.approx([expected])
    with pytest.raises(FsaucError, match=r"'e'.*length 2, not 5"):
        model.decision_function(pd.DataFrame({"e": [[1.0, 2.0]]}))


@pytest.mark.slow
def test_the_widest_table_makes_a_small_file(tmp_path):
    frame = mixed(users=2000)
    model = fit(write(frame, tmp_path / "data"), hash_bits=24, passes=2)
    model.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 100_000
    loaded = fsauc_dist.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.decision_function(frame), model.decision_function(frame))
    with pytest.raises(FsaucError, match="the limit is 16,777,216"):
        fit(sp.eye_array(2, 2**24 + 1, format="csr"), [0, 1])


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.slow
def test_other_writers_files_are_encoded_as_pyarrow_reads_them(shared):
    paths = sorted((shared / "parquet-testing").glob("*.parquet"))
    assert len(paths) == 12
    for path in paths:
        table = pq.read_table(path)
        model = fit(table, np.arange(len(table)) % 2, passes=1)
        assert {*model.encoding.columns, *model.training.left_out} == set(table.column_names)
        np.testing.assert_array_equal(
            model.decision_function(path).compute(), model.decision_function(table)
        )
        terms = model.encoding.encode(Batch(table.combine_chunks().to_batches()[0], ""))
        for one, span in model.encoding.spans():
            (axis,) = one.axes
            values = table[axis.column].to_pylist()
            if isinstance(axis, Number):
                expected = pd.Series(values, dtype=float).fillna(axis.fill)
                np.testing.assert_allclose(terms.dense[span.start], expected, rtol=1e-15)
            elif isinstance(axis, Levels):
                counts = terms.all_dense().dense[span].T
                for row, value in zip(counts, values, strict=True):
                    tokens = (value or []) if axis.kind == "tokens" else [value]
                    tokens = {t.decode() if isinstance(t, bytes) else t for t in tokens}
                    assert {axis.levels[j] for j in np.flatnonzero(row)} == tokens & {*axis.levels}
            assert not isinstance(axis, Vector)


def test_bands_from_pandas_are_levels_and_mixed_objects_get_a_warning():
    frame = numbers(1000, 1).assign(odd=[1, [2]] * 500)
    frame["x0"] = pd.cut(frame.x0, [-9, 0, 9])
    with pytest.warns(FsaucWarning, match="'odd'.*mixed.*left out"):
        assert list(fit(frame, **EXACT).coefficients.index) == ["x0=(-9, 0]", "x0=(0, 9]"]


@pytest.mark.parametrize("terms", ["linear", "tables"])
def test_a_column_of_raw_bytes_is_left_out(terms):
    frame = numbers(1000, 2).assign(a=[np.random.default_rng(k).bytes(16) for k in range(1000)])
    model = fit(frame, terms=terms)
    assert model.training.left_out == {"a": "it holds bytes that are not text"}
    assert fit(frame[1:], init=model).training.rows == 1999
