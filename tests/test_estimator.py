from inspect import signature

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from scipy import sparse as sp
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fsauc_dist import FSAUCClassifier, FsaucWarning, fit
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
    assert list(estimator.classes_) == ["spam", "ham"] and estimator.coef_[0, 1] == 0
    expected = roc_auc_score(held_y == "ham", estimator.decision_function(held))
    assert estimator.model_.training.validation_auc == pytest.approx(expected)
    assert expected > 0.7 and (tmp_path / "journal.npz").exists()
