"""Encoded rows against cells that are worked out a row at a time."""

import numpy as np
import pyarrow as pa
import pytest

from fsauc_dist import FsaucError
from fsauc_dist.core.hashing import KeyIndex
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Gap, Number, Special
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from tests.exporting import awkward_model, awkward_rows


def test_scores_from_positions_equal_those_from_the_matrix():
    model = awkward_model()
    rows = model.encoding.encode(Batch(awkward_rows().to_batches()[0], "the rows"))
    matrix = rows.all_dense().dense.T
    np.testing.assert_allclose(rows.scores(model.w), matrix @ model.w, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("count", "top"), [(0, 9), (1, 9), (900, 1000), (900, 2**63 - 1)])
def test_an_index_finds_its_keys_and_no_others(count, top):
    rng = np.random.default_rng(0)
    keys = np.unique(rng.integers(0, top, count))
    wanted = np.r_[keys, keys + 1, keys + 2**12, rng.integers(0, top, 999), -1]
    places = {key: k for k, key in enumerate(keys.tolist())}
    assert KeyIndex(keys).places(wanted).tolist() == [places.get(x, -1) for x in wanted.tolist()]


def test_keys_are_exact_up_to_int64_and_refused_beyond():
    axes = [Levels(name, [*map(str, range(6000))], "text") for name in "abcdef"]
    cells = {id(axis): np.array([5999, 0 if k else -1], np.int32) for k, axis in enumerate(axes)}
    assert Table(tuple(axes[:5])).keys_of(cells).tolist() == [6000**5 - 1, -1]
    with pytest.raises(FsaucError, match="Cross fewer columns"):
        Table(tuple(axes)).keys_of(cells)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_codes_are_found_in_either_float(dtype):
    codes = [99.9, 99999999.0]
    batch = Batch(pa.record_batch({"x": np.array([*codes, np.nan, 24, 25], dtype)}), "the rows")
    assert Steps("x", [25.0], special=codes).positions(batch, {}).tolist() == [1, 2, 0, 3, 4]
    axes = Number("x", 0.1, codes), Gap("x"), Special("x", 99.9)
    found = Encoding([Table((axis,)) for axis in axes]).encode(batch).dense
    assert found.tolist() == [[0.1, 0.1, 0.1, 24, 25], [0, 0, 1, 0, 0], [1, 0, 0, 0, 0]]


def test_axes_learn_their_columns_kinds_and_are_stored_with_them():
    kinds = {"a": "boolean", "b": "duration"}
    a, b, c = Steps("a", [0.5]), Number("b", 0.0), Steps("c", [1.0])
    typed = Encoding([Table((b,)), Table((a,)), Table((a, c))]).typed(kinds)
    assert [axis.kind for axis in typed.axes] == ["duration", "boolean", "number"]
    for encoding in typed, awkward_model().encoding:
        assert Encoding.from_dict(encoding.to_dict()) == encoding
