"""Accuracy on public data. The folder that FSAUC_DATA names credits each set."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_files

import fsauc_dist

DENSE = ["a9a", "adult", "bank", "credit", "magic", "higgs", "cover"]


@pytest.fixture(scope="module")
def score(shared, baselines):
    @cache
    def score(name, read=None, **options):
        path, facts = shared / name / "train.parquet", baselines[name]
        data = read(path) if read else path
        model = fsauc_dist.fit(data, facts["label"], positive=facts["positive"], **options)
        return fsauc_dist.evaluate(model, shared / name / "test.parquet")

    return score


@pytest.mark.slow
def test_fsauc_alone_reaches_the_square_loss_optimum(score, baselines):
    lazy = "a9a", "credit", "higgs", "cover"  # test_engines.py has the same model on a cluster.
    found = {name: score(name, dd.read_parquet, refine=0).auc for name in lazy}
    found |= {name: score(name, refine=0).auc for name in ("adult", "bank")}
    for name, auc in found.items():
        assert auc >= baselines[name]["square_loss_optimum"] - 0.003, name
    assert found["a9a"] >= 0.898


@pytest.mark.parametrize("name", ["magic", "bank"])
def test_file_order_does_not_matter(score, name):
    def shuffled(path):
        return pd.read_parquet(path).sample(frac=1, random_state=0)

    ordered, mixed = (score(name, read, refine=0, passes=1).auc for read in (None, shuffled))
    assert ordered == pytest.approx(mixed, abs=0.003)


@pytest.mark.slow
def test_sparse_sets(score, shared, baselines):
    assert score("amazon", refine=0).auc >= 0.85
    assert score("amazon").auc >= baselines["amazon"]["logistic"] - 0.003
    paths = [shared / "text" / f"reuters-{part}.svm" for part in ("train", "test")]
    x, y, x_test, y_test = load_svmlight_files(paths)
    assert fsauc_dist.evaluate(fsauc_dist.fit(x, y, refine=0), x_test, y_test).auc >= 0.993


@pytest.mark.slow
def test_the_default_beats_logistic_regression(score, baselines):
    gains = [score(name).auc - baselines[name]["logistic"] for name in DENSE]
    assert np.mean(gains) >= 0.002 and min(gains) >= -0.001
    adult = score("adult")
    assert adult.mean_probability == pytest.approx(adult.positive_rate, abs=0.01)


@pytest.mark.slow
def test_knots_and_max_fpr(score):
    assert np.mean([score(name, knots=16).auc for name in DENSE]) >= 0.870
    assert np.mean([score(n, max_fpr=0.1).partial_auc - score(n).partial_auc for n in DENSE]) > 0


@pytest.mark.slow
def test_max_fpr_does_not_spoil_tables_of_small_data(score):
    plain, top = (score("credit", terms="tables", max_fpr=m).partial_auc for m in (None, 0.1))
    assert top > plain - 0.002


@pytest.mark.slow
def test_real_csv_files(shared):
    bank = fsauc_dist.fit(shared / "text" / "bank-full.csv", "y", passes=1)
    assert "job=management" in bank.coefficients and bank.training.rows == 45_211
    with pytest.warns(fsauc_dist.FsaucWarning, match="'customerID' looks like an id"):
        churn = fsauc_dist.fit(shared / "text" / "telco-churn.csv", "Churn", passes=1)
    assert {"TotalCharges", "TotalCharges:missing"} < set(churn.coefficients.index)
