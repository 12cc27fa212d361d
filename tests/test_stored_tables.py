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
from fsauc_dist.old_checkpoints import table_checkpoint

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
    one, other = (fsauc_dist.drift(x, ROWS).drop("score") for x in (model, expected))
    pd.testing.assert_frame_equal(one, other)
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
    model = table_checkpoint.finished_model(*stored("checkpoint-2-tables-finished"))
    assert_same_model(model, fsauc_dist.load(FIXTURES / "model-2-timed.json"))


def test_a_finished_checkpoint_steps_through_the_rows_that_were_set_aside():
    model = table_checkpoint.finished_model(*stored("checkpoint-2-set-aside-finished"))
    rows = pd.read_parquet(FIXTURES / "set-aside.parquet")
    expected = fsauc_dist.load(FIXTURES / "model-2-set-aside.json").decision_function(rows)
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-5)


def test_a_finished_update_of_a_linear_model_gives_its_model():
    init = fsauc_dist.load(FIXTURES / "model-2-crossed.json")
    model = table_checkpoint.finished_model(*stored("checkpoint-2-update-finished"), init)
    assert_same_model(model, fsauc_dist.load(FIXTURES / "model-2-updated.json"))


@pytest.mark.parametrize("name", ["checkpoint-1", "checkpoint-2"])
def test_a_linear_checkpoint_is_not_one_of_tables(name):
    assert not table_checkpoint.is_of_tables(stored(name)[0])


def test_the_same_call_gives_a_finished_checkpoints_model(tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoint-2-tables-finished", tmp_path / "run")
    scores = fsauc_dist.fit(ROWS, checkpoint=folder, **OPTIONS).decision_function(ROWS)
    assert np.abs(scores - SCORES).mean() < 1e-6


@pytest.mark.parametrize("has_journal", [True, False])
def test_the_same_call_finishes_an_interrupted_checkpoint(tmp_path, has_journal):
    folder = shutil.copytree(FIXTURES / "checkpoint-2-tables", tmp_path / "run")
    if not has_journal:
        (folder / "journal.npz").unlink()
    with pytest.warns(fsauc_dist.FsaucWarning, match="grow afresh"):
        model = fsauc_dist.fit(ROWS, checkpoint=folder, **OPTIONS)
    np.testing.assert_array_equal(model.w, fsauc_dist.fit(ROWS, **OPTIONS).w)
    assert np.abs(model.decision_function(ROWS) - SCORES).mean() < 0.5
    assert [path.name for path in folder.iterdir()] == ["journal.npz"]
