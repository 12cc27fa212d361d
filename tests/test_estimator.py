import copy
import pickle
from inspect import signature

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import parametrize_with_checks

from fsauc_dist import FSAUCClassifier, FsaucError, FsaucWarning, fit
from tests.helpers import mixed, numbers

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")

STOCHASTIC = "a repeated row takes more steps than a weighted one, and changes the default ridge"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": STOCHASTIC,
    "check_sample_weight_equivalence_on_sparse_data": STOCHASTIC,
}


@parametrize_with_checks(
    [FSAUCClassifier(passes=3)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_with_sparse_rows_and_weights():
    frame = numbers(1500)
    pipeline = make_pipeline(MaxAbsScaler(), FSAUCClassifier(passes=2))
    search = GridSearchCV(pipeline, {"fsaucclassifier__l2": [0.01, 1]}, scoring="roc_auc", cv=2)
    weights = {"fsaucclassifier__sample_weight": np.linspace(1, 2, 1500)}
    search.fit(sp.csr_array(frame.drop(columns="y")), frame.y.map({0: "ham", 1: "spam"}), **weights)
    assert search.best_score_ > 0.72


def test_knots_on_sparse_rows_get_a_warning():
    frame = numbers(500)
    with pytest.warns(FsaucWarning, match="knots has no effect"):
        FSAUCClassifier(knots=4, passes=1).fit(sp.csr_array(frame.drop(columns="y")), frame.y)


def test_frames_with_text_and_dask_collections():
    frame = mixed()
    y = frame.pop("y").map({0: "kept", 1: "lost"})
    estimator = FSAUCClassifier(solver="exact", refine=0)
    expected = estimator.fit(frame, y).predict_proba(frame)
    lazy = dd.from_pandas(frame.assign(y=y), 3)
    estimator.fit(lazy[list(frame)], lazy.y)
    np.testing.assert_allclose(
        estimator.predict_proba(lazy[list(frame)]).compute(), expected, atol=1e-6
    )

    x = frame[["x0", "x2"]].to_numpy()
    expected = estimator.fit(x, y).predict(x)
    estimator.fit(da.from_array(x, 900), da.from_array(y.to_numpy(str), 900))
    np.testing.assert_array_equal(estimator.predict(da.from_array(x, 700)).compute(), expected)


def test_a_column_with_no_values_keeps_its_place_among_the_coefficients():
    x = numbers(1000, 2)
    y = x.pop("y")
    whole = FSAUCClassifier().fit(np.insert(x.to_numpy(), 1, np.nan, axis=1), y)
    np.testing.assert_allclose(whole.coef_[0], np.insert(FSAUCClassifier().fit(x, y).coef_, 1, 0))


@pytest.mark.slow
def test_the_estimator_takes_every_option_of_fit(tmp_path):
    assert set(FSAUCClassifier().get_params()) == set(signature(fit).parameters) - {"data", "label"}
    frame, held = numbers(1500), numbers(500, seed=1)
    y, held_y = (f.pop("y").map({0: "ham", 1: "spam"}) for f in (frame, held))
    options = {"exclude": ["x1"], "checkpoint": tmp_path, "passes": 1, "positive": "ham"}
    estimator = FSAUCClassifier(validation=(held, held_y), **options).fit(frame, y)
    assert list(estimator.classes_) == ["ham", "spam"] and estimator.coef_[0, 1] == 0
    expected = roc_auc_score(held_y, estimator.decision_function(held))
    assert estimator.model_.training.validation_auc == pytest.approx(expected)
    assert expected > 0.7 and any(tmp_path.iterdir())


def exact(**options):
    return FSAUCClassifier(solver="exact", refine=0, **options)


def bad_and_good(rows=600):
    frame = numbers(rows, 2)
    return frame, frame.pop("y").map({1: "bad", 0: "good"})


def test_scorers_and_coefficients_do_not_depend_on_the_positive_class():
    X, y = bad_and_good()
    usual, other = exact().fit(X, y), exact(positive="bad").fit(X, y)
    assert list(other.classes_) == ["bad", "good"] and other.positive_ == "bad"
    for scorer in map(get_scorer, ["roc_auc", "neg_log_loss", "accuracy"]):
        assert scorer(other, X, y) == pytest.approx(scorer(usual, X, y), abs=1e-3)
    np.testing.assert_allclose(other.predict_proba(X)[:, 0], other.model_.predict_proba(X))
    np.testing.assert_allclose(X @ other.coef_[0] + other.intercept_, other.decision_function(X))
    lazy = dd.from_pandas(X.assign(y=y), 2)
    assert other.score(lazy[list(X)], lazy.y) == pytest.approx(other.score(X, y))
    assert get_scorer("roc_auc")(other.partial_fit(X, y), X, y) > 0.7


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.record_batch])
def test_polars_and_arrow_columns_keep_their_types(convert):
    X, y = bad_and_good()
    X = X.assign(code=X.index % 3 + 2**60, job="a", at=pd.date_range("2024-01-01", periods=600))
    expected, found = (exact(categorical=["code"]).fit(rows, y) for rows in (X, convert(X)))
    pd.testing.assert_series_equal(found.model_.coefficients, expected.model_.coefficients)
    np.testing.assert_array_equal(found.predict_proba(convert(X)), expected.predict_proba(X))
    with pytest.raises(ValueError, match="same order"):
        found.predict(convert(X[X.columns[::-1]]))


def test_secrets_and_rows_stay_out_of_pickles_and_printing():
    X, y = bad_and_good()
    secrets, groups = {"client_kwargs": {"key": "hush"}}, np.array([f"hush{k}" for k in X.index])
    estimator = exact(storage_options=secrets, validation=(X + 1, y), group=groups)
    assert b"hush" not in pickle.dumps(estimator)
    for twin in pickle.loads(pickle.dumps(clone(estimator))), copy.deepcopy(estimator):
        assert twin.storage_options == secrets and twin.validation[0].equals(X + 1)
        saved = pickle.dumps(twin.fit(X, y))
        assert b"hush" not in saved and (X.x0[0] + 1).tobytes() not in saved
        np.testing.assert_array_equal(pickle.loads(saved).predict_proba(X), twin.predict_proba(X))
    assert pickle.loads(pickle.dumps(exact(validation=0.2, group="x0"))).group == "x0"
    pipeline = make_pipeline(exact().set_params(storage_options=secrets))
    for shown in repr(pipeline[0]), repr(pipeline), estimator_html_repr(pipeline):
        assert "client_kwargs" in shown and "hush" not in shown


def test_a_refused_fit_leaves_the_estimator_as_it_was():
    (X, y), estimator = bad_and_good(), exact()
    with pytest.raises(FsaucError, match="one class"):
        estimator.partial_fit(X[y == "bad"], y[y == "bad"], classes=["bad", "good"])
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    expected = estimator.partial_fit(X, y).predict(X)
    for call, rows, labels in (
        (estimator.fit, X.add_prefix("other"), X.index % 3),
        (estimator.fit, X[["x0"]].to_numpy(), np.zeros(600)),
        (estimator.partial_fit, X.assign(x0=np.inf), y),
    ):
        with pytest.raises(FsaucError):
            call(rows, labels)
        np.testing.assert_array_equal(estimator.predict(X), expected)
