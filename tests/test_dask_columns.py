"""Labels and scores that Dask computes apart must stay on their own rows."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from fsauc_dist import FSAUCClassifier, FsaucError, fit, roc_auc_score
from tests.helpers import numbers, write

X = ["x0", "x1"]
FRAME = numbers(6000, 8).assign(key=lambda frame: frame.index % 50)
KEYS = pd.DataFrame({"key": range(50), "other": 1.0})


@pytest.fixture(scope="module")
def model():
    return fit(FRAME, features=X, solver="exact")


@pytest.fixture
def lazy(tmp_path):
    return dd.read_parquet(write(FRAME, tmp_path, 12))


@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame.merge(dd.from_pandas(KEYS, 4), on="key", broadcast=False),
        lambda frame: frame.shuffle("key"),
        lambda frame: frame.set_index("key"),
        lambda frame: frame.sort_values("key"),
    ],
)
@pytest.mark.slow
def test_auc_after_a_shuffle_is_right_or_refused(model, lazy, reorder):
    expected = pytest.approx(metrics.roc_auc_score(FRAME.y, model.decision_function(FRAME)))
    frame = reorder(lazy)
    scores = model.decision_function(frame)
    assert roc_auc_score(frame.y, scores) == expected
    both = frame.assign(score=scores)
    assert roc_auc_score(both.y, both.score, both.y * 0 + 1) == expected
    for apart in frame.y.compute(), frame.y.values:
        with pytest.raises(FsaucError, match=r"may not line up.*persist"):
            roc_auc_score(apart, scores)
    frame = frame.persist()
    assert roc_auc_score(frame.y.values, model.decision_function(frame)) == expected


@pytest.mark.parametrize(
    ("index", "files"), [(np.random.default_rng(0).permutation(6000), 3), (range(9, 12_009, 2), 1)]
)
def test_scores_of_a_path_have_its_frames_index(model, tmp_path, small_blocks, index, files):
    frame, rows = FRAME.set_axis(index), 6000 // files
    for k in range(files):
        frame[rows * k : rows * (k + 1)].to_parquet(tmp_path / f"{k}.parquet", row_group_size=300)
    scores = model.decision_function(tmp_path).compute()
    assert scores.index.tolist() == list(index)
    both = dd.read_parquet(tmp_path).assign(score=model.decision_function(tmp_path)).compute()
    np.testing.assert_allclose(both.score, model.decision_function(both))


def test_scores_of_files_with_no_index_are_never_assigned_to_the_wrong_rows(model, lazy, tmp_path):
    with pytest.raises(TypeError, match="not aligned"):
        lazy.assign(score=model.decision_function(tmp_path)).compute()


def test_the_estimator_on_a_few_columns_of_parquet(lazy):
    lazily = FSAUCClassifier(solver="exact").fit(lazy[X], lazy[["y"]])
    assert lazily.score(lazy[X], lazy.y) == lazily.score(FRAME[X], FRAME.y)
    expected = metrics.roc_auc_score(FRAME.y, lazily.decision_function(FRAME[X]))
    assert roc_auc_score(lazy.y, lazily.predict_proba(lazy[X])[:, 1]) == pytest.approx(expected)
    with pytest.raises(FsaucError, match="Cannot match the label"):
        FSAUCClassifier().fit(lazy[X], FRAME.y)


def test_labels_follow_the_chunks_of_a_dask_array():
    x, y = FRAME[X].to_numpy(), FRAME.y.to_numpy()
    expected = fit(x, y, solver="exact").w
    for labels in y, da.from_array(y, 1100):
        found = fit(da.from_array(x, (700, 2)), labels, solver="exact").w
        np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(FsaucError, match="one value for each row"):
        fit(da.from_array(x, (700, 2)), y[1:])
