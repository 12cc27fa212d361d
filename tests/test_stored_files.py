"""Files of every released format version must keep opening, so none is ever written again.

After raising a version, `python -m tests.test_stored_files` adds the files that are missing.
"""

import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.model import model_file
from fsauc_dist.training import checkpoint
from tests.interrupted import fit_watched

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = FIXTURES / "synthetic.parquet"  # Has a column for each type of feature.
OPTIONS = {"passes": 4, "knots": 3, "hash_bits": 8, "streams": 2, "validation": 0.2}


def timed_rows():
    rows = pd.read_parquet(ROWS)[["x0", "x1", "job", "y"]]
    return rows.assign(at=pd.date_range("2024-01-01", periods=len(rows), freq="67min"))


def count_events(**options):
    events = Counter()
    model = fit_watched(pd.read_parquet(ROWS), lambda at, _: events.update([at]), **options)
    return model, events


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
def test_a_stored_model_gives_its_stored_scores(version):
    model = fsauc_dist.load(FIXTURES / f"model-{version}.json")
    assert len({type(axis) for axis in model.encoding.axes}) >= 7
    scores = model.decision_function(pd.read_parquet(ROWS))
    np.testing.assert_allclose(scores, np.load(FIXTURES / f"scores-{version}.npy"), atol=1e-9)
    assert model.history.rows.sum() == OPTIONS["passes"] * model.training.rows
    assert model.history.validation_auc.notna().all()


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
def test_a_stored_checkpoint_resumes(tmp_path, version):
    folder = shutil.copytree(FIXTURES / f"checkpoint-{version}", tmp_path / "run")
    resumed, events = count_events(checkpoint=folder, **OPTIONS)
    fresh, all_events = count_events(**OPTIONS)
    assert 0 < events["training"] < all_events["training"] and "statistics" not in events
    rows = pd.read_parquet(ROWS)
    assert np.corrcoef(resumed.decision_function(rows), fresh.decision_function(rows))[0, 1] > 0.95
    assert resumed.training.validation_auc == pytest.approx(fresh.training.validation_auc, abs=0.02)
    assert os.listdir(folder) == ["journal.npz"]


def test_a_stored_narrow_model_gives_its_stored_scores():
    rows = pd.read_parquet(ROWS).assign(grade=lambda rows: rows.x2.round() / 2)
    scores = fsauc_dist.load(FIXTURES / "model-1-narrow.json").decision_function(rows)
    np.testing.assert_allclose(scores, np.load(FIXTURES / "scores-1-narrow.npy"), atol=1e-9)


def test_a_stored_table_model_gives_its_stored_scores_and_can_be_updated():
    model, rows = fsauc_dist.load(FIXTURES / "model-2-tables.json"), timed_rows()
    scores = np.load(FIXTURES / "scores-2-tables.npy")
    np.testing.assert_allclose(model.decision_function(rows), scores, atol=1e-9)
    assert {"job × at.hour", "x0 × x1 × at.weekday"} <= set(model.tables)
    assert not fsauc_dist.drift(model, rows).flagged.any()
    assert fsauc_dist.fit(rows, init=model).training.rows == 2 * len(rows)


def resume(tmp_path, name, **options):
    folder, events = shutil.copytree(FIXTURES / name, tmp_path / "run"), Counter()
    rows = pd.read_parquet(ROWS)[["x0", "x1", "x2", "job", "y"]]
    model = fit_watched(rows, lambda at, _: events.update([at]), checkpoint=folder, **options)
    return rows, model, events


def test_a_finished_checkpoint_gives_its_model(tmp_path):
    rows, model, events = resume(tmp_path, "checkpoint-1-finished", passes=4, refine=4)
    assert "training" not in events
    expected = np.load(FIXTURES / "scores-1-finished.npy")
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-6)


def test_a_checkpoint_cut_off_within_a_stage_keeps_its_finished_stage(tmp_path):
    _, model, _ = resume(tmp_path, "checkpoint-1-one-stream", passes=4, refine=0)
    assert model.history.seconds[1] == 0.00947407600006045  # As stored: it did not run again.
    assert model.history.gap.iloc[-1] < min(2e-3, model.history.gap[1] / 5)


if __name__ == "__main__":
    rows, version = pd.read_parquet(ROWS), model_file.VERSION
    if not (path := FIXTURES / f"model-{version}.json").exists():
        model = fsauc_dist.fit(rows, **OPTIONS)
        model.save(path)
        np.save(FIXTURES / f"scores-{version}.npy", model.decision_function(rows))

    if not (path := FIXTURES / f"model-{version}-tables.json").exists():
        crosses = [("job", "at.hour"), ("x0", "x1", "at.weekday")]
        model = fsauc_dist.fit(timed_rows(), terms="curves", crosses=crosses)
        model.save(path)
        np.save(FIXTURES / f"scores-{version}-tables.npy", model.decision_function(timed_rows()))

    def stop(*point):
        if point == ("training", 3):
            raise KeyboardInterrupt

    if not (path := FIXTURES / f"checkpoint-{checkpoint.VERSION}").exists():
        checkpoint._WRITE_SHARE = 1
        with suppress(KeyboardInterrupt):
            fit_watched(rows, stop, checkpoint=path, **OPTIONS)
