"""Accuracy on public data. The folder that FSAUC_DATA names credits each set."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_files

import fsauc_dist

DENSE = ["a9a", "adult", "bank", "credit", "magic", "higgs", "cover"]
FLIGHTS = "flights", "storms"


@pytest.fixture(scope="module")
def score(shared, baselines):
    @cache
    def score(name, read=None, **options):
        path = shared / name / "train.parquet"
        facts = baselines.get(name, {"label": "late" if name in FLIGHTS else "y", "positive": 1})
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
    assert score("amazon", terms="curves").auc >= baselines["amazon"]["logistic"] - 0.004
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


@pytest.mark.parametrize(
    ("name", "floor"),
    [
        *{"adult": 0.925, "bank": 0.933, "credit": 0.779, "magic": 0.924, "amazon": 0.862}.items(),
        ("flights", 0.85),
        ("storms", 0.92),
    ],
)
@pytest.mark.slow
def test_tables(score, name, floor):
    assert score(name, terms="tables").auc >= floor


@pytest.mark.slow
def test_fourteen_updates_come_near_one_fit(score, shared):
    frame = pd.read_parquet(shared / "amazon" / "train.parquet")
    model = fsauc_dist.fit(frame[: len(frame) // 2], "ACTION", terms="tables")
    for day in np.array_split(np.arange(len(frame) // 2, len(frame)), 14):
        model = fsauc_dist.fit(frame.iloc[day], init=model)
    found = fsauc_dist.evaluate(model, shared / "amazon" / "test.parquet")
    assert found.auc > score("amazon", terms="tables").auc - 0.01


@pytest.mark.slow
def test_tables_on_later_rows(score):
    assert score("hotel", terms="tables", time="arrival_date").auc >= 0.821


@pytest.mark.parametrize(
    ("name", "floor"),
    {"adult": 0.912, "bank": 0.908, "credit": 0.766, "heloc": 0.789, "distress": 0.865}.items(),
)
@pytest.mark.slow
def test_cards_of_ten_tables(score, name, floor):
    assert score(name, terms="steps", max_tables=10).auc >= floor


@pytest.mark.slow
def test_real_csv_files(shared):
    bank = fsauc_dist.fit(shared / "text" / "bank-full.csv", "y", passes=1)
    assert "job=management" in bank.coefficients and bank.training.rows == 45_211
    with pytest.warns(fsauc_dist.FsaucWarning, match="'customerID' looks like an id"):
        churn = fsauc_dist.fit(shared / "text" / "telco-churn.csv", "Churn", passes=1)
    assert {"TotalCharges", "TotalCharges:missing"} < set(churn.coefficients.index)


@pytest.mark.parametrize("seed", [0, 1])
def test_nested_ids_survive_the_streams(score, seed):
    assert score("amazon", terms="tables", shard_rows=3000, seed=seed).auc > 0.845


def test_a_column_that_came_and_went_leaves_no_mark_on_a_card(shared):
    frame = pd.read_parquet(shared / "hotel/train.parquet").sample(15_000, random_state=0)
    first = fsauc_dist.fit(frame, terms="steps", max_tables=8)
    second = fsauc_dist.fit(frame[[*first.encoding.columns, "y"]], terms="steps", max_tables=8)
    assert first.selection.reason.str.contains("gave way").any()
    assert first.decision_function(frame) == pytest.approx(
        second.decision_function(frame), abs=1e-3
    )
