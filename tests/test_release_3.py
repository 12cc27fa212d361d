"""What the release of format 3 stored keeps opening: models, checkpoints and pickles.

The files in fixtures/release-3 were written by that release from the synthetic rows beside them,
with the options that the tests give, and are never written again.
"""

import pickle
import shutil
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from tests.interrupted import fit_watched

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
FOLDER = Path(__file__).parent / "fixtures/release-3"
ROWS, SCORES = (pd.read_parquet(FOLDER / f"{name}.parquet") for name in ("rows", "scores"))
CALLS = {
    "linear": {"passes": 4, "max_levels": 100, "hash_bits": 8},
    "tables": {"terms": "tables", "time": "at", "validation": 0.2},
    "streamed": {"terms": "pairs", "shard_rows": 500, "passes": 2, "exclude": ["tags"]},
    "steps": {
        "terms": "steps",
        "exclude": ["tags"],
        "special": {"bureau": [-9]},
        "bins": {"u": [-0.7, 0.7]},
        "monotone": {"x": 1},
    },
}


def assert_scores(scores, name):
    np.testing.assert_allclose(scores, SCORES[name], atol=1e-9)


@pytest.mark.parametrize("name", [*CALLS, "edited", "updated"])
def test_a_model_scores_explains_saves_and_updates(name, tmp_path):
    model = fsauc_dist.load(FOLDER / f"{name}.json")
    assert_scores(model.decision_function(ROWS), name)
    assert_scores(model.contributions(ROWS).sum(axis=1), name)
    assert model.score_one(ROWS.iloc[5].to_dict()) == pytest.approx(SCORES[name][5])
    assert not fsauc_dist.drift(model, ROWS).flagged.drop("at", errors="ignore").any()
    model.save(tmp_path / "again.json")
    again = fsauc_dist.load(tmp_path / "again.json")
    assert_scores(again.decision_function(ROWS), name)
    assert again.summary() == model.summary()
    updated = fsauc_dist.fit(ROWS[:700], init=model)
    assert np.corrcoef(updated.decision_function(ROWS), SCORES[name])[0, 1] > 0.95


def resumed(name, stored, tmp_path):
    folder, events = shutil.copytree(FOLDER / stored, tmp_path / "run"), Counter()
    model = fit_watched(ROWS, lambda at, _: events.update([at]), checkpoint=folder, **CALLS[name])
    return model, events


@pytest.mark.parametrize("name", ["linear", "tables"])
def test_a_finished_checkpoint_gives_its_model(name, tmp_path):
    model, events = resumed(name, f"finished-{name}", tmp_path)
    assert not events
    assert_scores(model.decision_function(ROWS), name)


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupted_checkpoint_goes_on(name, tmp_path):
    model, _ = resumed(name, f"interrupted-{name}", tmp_path)
    # Streams fit the weights in another way, and steps pool the users, who have ten rows each.
    least = {"streamed": 0.95, "steps": 0.75}.get(name, 0.98)
    assert np.corrcoef(model.decision_function(ROWS), SCORES[name])[0, 1] > least
    # The first phase's time is the stored one, so that work was not done again.
    stored = np.load(FOLDER / f"interrupted-{name}/journal.npz")["record"].tobytes().decode()
    assert str(model.history.seconds[1]) in stored


def test_a_pickled_estimator_scores():
    estimator = joblib.load(FOLDER / "estimator.joblib")
    for opened in estimator, pickle.loads(pickle.dumps(estimator)):
        assert_scores(opened.decision_function(ROWS.drop(columns="y")), "estimator")
        assert opened.positive_ == "bad" and opened.get_params()["terms"] == "pairs"


def test_a_pickled_card_gives_its_points():
    card = pickle.loads((FOLDER / "card.pickle").read_bytes())
    for opened in card, pickle.loads(pickle.dumps(card)):
        assert (opened.score(ROWS) == SCORES.card).all()
        assert opened.score_one(ROWS.iloc[5].to_dict()) == SCORES.card[5]
        assert str(opened.base) in opened.to_sql("duckdb")


def test_pickled_models_of_every_kind_of_axis_score():
    models = joblib.load(FOLDER / "models.joblib")
    assert_scores(models["steps"].decision_function(ROWS), "steps")
    assert_scores(models["lines"].decision_function(ROWS.assign(o=0.1)), "lines")
    scores = models["every axis"].decision_function(
        pd.read_parquet(FOLDER / "../synthetic.parquet")
    )
    np.testing.assert_allclose(scores, np.load(FOLDER / "../scores-3.npy"), atol=1e-9)


def test_an_interrupted_hashed_table_goes_on(tmp_path):
    options = {"terms": "curves", "features": ["x", "user"], "hash_bits": 9, "max_levels": 20}
    folder = shutil.copytree(FOLDER / "interrupted-hashed", tmp_path / "run")
    models = (fsauc_dist.fit(ROWS, checkpoint=own, **options) for own in (folder, None))
    assert np.corrcoef([model.contributions(ROWS).user for model in models])[0, 1] > 0.99


def test_a_checkpoint_whose_validation_rows_were_filtered_opens(tmp_path):
    folder = shutil.copytree(FOLDER / "finished-filtered", tmp_path / "run")
    options = {"features": ["x"], "passes": 1, "validation": ROWS[:500], "where": [("u", ">", 0)]}
    model = fsauc_dist.fit(ROWS, checkpoint=folder, **options)
    filtered = fsauc_dist.evaluate(model, ROWS[:500].query("u > 0"))
    assert model.training.validation_auc == pytest.approx(filtered.auc)
