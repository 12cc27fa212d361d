"""The model file, and the lineage that every version is read with."""

import datetime
import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.model import lineage
from tests.helpers import assert_identical, mixed
from tests.table_models import applications, step_model

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
FIXTURES = Path(__file__).parent / "fixtures"


def test_a_stored_edited_card_gives_its_stored_points():
    """The file is never written again."""
    model = fsauc_dist.load(FIXTURES / "model-3-steps.json")
    rows = pd.read_parquet(FIXTURES / "points-3-steps.parquet")
    assert (model.scorecard(whole=True).score(rows) == rows.points).all()
    np.testing.assert_allclose(model.decision_function(rows), rows.score, atol=1e-12)
    assert model.tables["job"].effect.tolist() == pytest.approx([0.5, 0, -0.25])
    assert model.tables["age"].positives.sum() == model.training.positives
    assert model.lineage.action.tolist() == ["fit", "edit"]


def test_a_lineage_is_plain_and_has_no_credentials(tmp_path):
    options = {"validation": "s3://key:secret@bucket/a", "storage_options": {"token": "secret"}}
    times = np.datetime64("2024-01-02T03:04"), datetime.date(2024, 5, 6)
    entry = lineage.entry("fit", digest="1f", rows=np.int64(7), times=times, options=options)
    model = step_model(applications(300))
    model = replace(model, training=replace(model.training, lineage=[entry], held_out="a fifth"))
    model.save(path := tmp_path / "model.json")
    assert "secret" not in path.read_text()
    assert (loaded := fsauc_dist.load(path)).training == model.training
    assert loaded.lineage.loc[0].tolist() == [
        *("fit", "1f", 7, "2024-01-02T03:04:00", "2024-05-06", fsauc_dist.__version__),
        {"validation": "s3://bucket/a"},
    ]


@pytest.mark.parametrize(
    ("name", "action"), [("1", "fit"), ("2", "fit"), ("2-updated", "update"), ("2-tables", "fit")]
)
def test_an_earlier_file_gains_a_lineage_and_is_saved_as_today(name, action, tmp_path):
    model = fsauc_dist.load(FIXTURES / f"model-{name}.json")
    assert model.lineage[["action", "rows"]].to_numpy().tolist() == [[action, model.training.rows]]
    assert ("FSAUC" in model.summary()) == (name in ("1", "2"))
    model.save(path := tmp_path / "model.json")
    again = fsauc_dist.load(path)
    assert json.loads(path.read_text())["version"] == 4 and again.summary() == model.summary()
    assert again.encoding == model.encoding and (again.w == model.w).all()


def test_the_checksum_covers_the_whole_file_however_its_numbers_are_spelled(tmp_path):
    path, model = tmp_path / "model.json", fsauc_dist.fit(mixed(500), terms="curves")
    model.save(path)

    def as_javascript_would(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    stored = json.loads(path.read_text(), parse_float=as_javascript_would)
    path.write_text(json.dumps(stored))
    assert_identical(fsauc_dist.load(path), model)
    path.write_text(json.dumps(stored).replace('"positives"', '"positivez"'))
    with pytest.raises(fsauc_dist.FsaucError, match="damaged"):
        fsauc_dist.load(path)


def test_a_pickle_holds_the_model_file_and_no_private_class():
    frame = mixed(500)
    x, y = frame.drop(columns="y"), frame.y
    estimator = fsauc_dist.FSAUCClassifier(terms="steps").fit(x, y)
    model = fsauc_dist.fit(frame, terms="steps")
    for kept in model, model.scorecard(), estimator:
        content = pickle.dumps(kept)
        modules = set(re.findall(rb"fsauc_dist\.([a-z_.]+)", content))
        assert modules <= {b"estimator", b"model", b"model.model"}
        assert type(pickle.loads(content)) is type(kept)
    np.testing.assert_array_equal(pickle.loads(content).predict_proba(x), kept.predict_proba(x))
