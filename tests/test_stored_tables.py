"""Table models and checkpoints that version 2 wrote, from the synthetic rows in timed.parquet.

The finished checkpoint is that of model-2-timed.json, and the other was cut off half-way.
model-2-updated.json is model-2-crossed.json, updated with the last 300 rows at decay=0.8.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.training.stored import table_checkpoint

FIXTURES = Path(__file__).parent / "fixtures"
ROWS, SCORES = pd.read_parquet(FIXTURES / "timed.parquet"), np.load(FIXTURES / "scores-2-timed.npy")
OPTIONS = {"terms": "pairs", "monotone": {"x": 1}, "crosses": [("shop", "u")]}
OPTIONS |= {"max_levels": 10, "hash_bits": 6}


def stored(name):
    return [(FIXTURES / name / f"{part}.npz").read_bytes() for part in ("statistics", "journal")]


def assert_same_model(model, expected):
    scores = expected.decision_function(ROWS)
    np.testing.assert_allclose(model.decision_function(ROWS), scores, atol=1e-6)
    assert list(model.tables) == list(expected.tables)
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(model.tables[name], table, atol=1e-5)
    pd.testing.assert_frame_equal(fsauc_dist.drift(model, ROWS), fsauc_dist.drift(expected, ROWS))
    assert str(model) == str(expected)
    assert model.training.options == expected.training.options


def test_a_model_with_timestamps_a_monotone_curve_and_a_hashed_column_gives_its_scores(tmp_path):
    model = fsauc_dist.load(FIXTURES / "model-2-timed.json")
    assert {"at.hour", "sent.weekday", "x", "user"} <= set(model.tables)
    assert model.tables["x"].dropna().effect.is_monotonic_increasing
    model.save(tmp_path / "again.json")
    for opened in model, fsauc_dist.load(tmp_path / "again.json"):
        np.testing.assert_allclose(opened.decision_function(ROWS), SCORES, atol=1e-9)
    assert model.score_one(ROWS.iloc[7].to_dict()) == pytest.approx(SCORES[7])


def test_a_finished_checkpoint_gives_its_model():
    model, finished = table_checkpoint.read(*stored("checkpoint-2-tables-finished"))
    assert finished
    assert_same_model(model, fsauc_dist.load(FIXTURES / "model-2-timed.json"))


def test_a_finished_update_of_a_linear_model_gives_its_model():
    init = fsauc_dist.load(FIXTURES / "model-2-crossed.json")
    model, finished = table_checkpoint.read(*stored("checkpoint-2-update-finished"), init)
    assert finished
    assert_same_model(model, fsauc_dist.load(FIXTURES / "model-2-updated.json"))


@pytest.mark.parametrize("has_journal", [True, False])
def test_an_interrupted_checkpoint_gives_a_model_to_start_from(has_journal):
    statistics, journal = stored("checkpoint-2-tables")
    model, finished = table_checkpoint.read(statistics, journal if has_journal else None)
    assert not finished
    np.testing.assert_allclose(model.decision_function(ROWS), SCORES, atol=0.2)
    scores = fsauc_dist.fit(ROWS, init=model, decay=0).decision_function(ROWS)
    assert np.corrcoef(scores, SCORES)[0, 1] > 0.9


@pytest.mark.parametrize("name", ["checkpoint-1", "checkpoint-2"])
def test_a_linear_checkpoint_is_not_one_of_tables(name):
    assert table_checkpoint.read(*stored(name)) is None


@pytest.mark.parametrize(("name", "error"), [("tables-finished", 1e-6), ("tables", 0.5)])
def test_the_same_call_goes_on_from_a_stored_checkpoint(tmp_path, name, error):
    folder = shutil.copytree(FIXTURES / f"checkpoint-2-{name}", tmp_path / "run")
    scores = fsauc_dist.fit(ROWS, checkpoint=folder, **OPTIONS).decision_function(ROWS)
    assert np.abs(scores - SCORES).mean() < error
