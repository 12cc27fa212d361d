"""ONNX, one row at a time, the command, and the example of MLflow."""

import csv
import io
import os
import pickle
import re
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, fit
from fsauc_dist.cli.export import export
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Gap, Number
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.vector import SparseVector
from tests.exporting import ODD, WORDS, awkward_model, awkward_rows, model_of, onnx_scores
from tests.helpers import ROOT, mixed, python


def test_onnx_equals_python(tmp_path):
    rows, model = awkward_rows(), awkward_model(without=["id", "code"])
    unpadded = [x not in (" a", "  it's ", " ") for x in rows[ODD].to_pylist()]
    rows = rows.filter(np.array(unpadded) & (rows["user"].to_numpy() != " u7 "))
    assert set(WORDS) < set(rows[ODD].to_pylist())
    model.to_onnx(path := tmp_path / "model.onnx")
    score, probability = onnx_scores(path, rows)
    np.testing.assert_allclose(score, model.decision_function(rows), rtol=0, atol=1e-9)
    np.testing.assert_allclose(probability, model.predict_proba(rows), rtol=0, atol=1e-9)
    assert onnx_scores(path, rows[:1])[0].shape == (1,)


@pytest.mark.parametrize("knots", [2, 3, 4, 5, 6, 9, 10])
def test_onnx_finds_every_segment(knots, tmp_path):
    model = model_of(Knots("_0", (np.arange(knots) ** 2.0).tolist()))
    rows = pa.table({"_0": np.arange(-1, 90, 0.5)})
    model.to_onnx(path := tmp_path / "model.onnx")
    np.testing.assert_allclose(onnx_scores(path, rows)[0], model.decision_function(rows))


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        (Hashed("c", 4, False), "'c' is hashed"),
        (SparseVector("c", 9), "'c' holds sparse vectors"),
        (Levels("c", ["", "a", None], "text"), "'c' tells empty text"),
        (Levels("c", [str(2**53 + 1)], "number"), r"'c'.*2\*\*53.*text"),
        (Number("score", 0.0), "'score'.*Rename"),
    ],
)
def test_onnx_refusals(axis, message, tmp_path):
    with pytest.raises(FsaucError, match=message):
        model_of(axis).to_onnx(tmp_path / "model.onnx")
    assert not os.listdir(tmp_path)


def assert_each_row(model, records, rows):
    found = [model.score_one(record) for record in records]
    np.testing.assert_allclose(found, model.decision_function(rows), rtol=0, atol=1e-9)
    assert {type(score) for score in found} == {float}


def test_score_one_equals_a_batch():
    rows, model = awkward_rows(), awkward_model()
    assert_each_row(model, rows.to_pylist(), rows)
    for frame in rows.to_pandas(), rows.to_pandas().convert_dtypes():
        assert_each_row(model, frame.to_dict("records"), frame)
        assert_each_row(model, [row for _, row in frame[:50].iterrows()], frame[:50])


MISSING = [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), Decimal("NaN")]
NOON = datetime(1969, 6, 1, 12, 30, 59, 999_999)
SAME = {
    "x": [[1.0, 1, True, np.int8(1), Decimal(1), "1", " 1e0", "yes"], [*MISSING, "", "nan"]],
    "c": [
        ["7", 7, 7.0, np.uint8(7), Decimal("7.00"), " 007"],
        ["0.1", 0.1, np.float32(0.1), float(np.float32(0.1)), Decimal("0.10")],
        ["é", "e\u0301", np.str_("é ")],
        [*MISSING, " "],
    ],
    "b": [[True, np.True_, 1, 1.0, "Y", "TRUE"]],
    "at": [
        [
            *(NOON, NOON.replace(tzinfo=UTC), np.datetime64(NOON), NOON.isoformat()),
            NOON.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-13))),
            pd.Timestamp(NOON, tz="UTC").tz_convert("Asia/Tokyo") + pd.Timedelta(999),
            *("1969-06-01 14:30:59+02:00", "1969-06-01T12:30:59Z", " 1969-06-01 14:30:59+0200"),
        ],
        [date(2300, 1, 2), "2300-01-02", np.datetime64("2300-01-02")],
        [*MISSING, ""],
    ],
}


@pytest.mark.parametrize("column", SAME)
def test_score_one_reads_a_value_whatever_carries_it(column):
    model = model_of(
        *{
            "x": [Number("x", 0.3), Gap("x")],
            "c": [Levels("c", ["0.1", "7", "é", None], "text")],
            "b": [Levels("b", ["false", "true"], "boolean")],
            "at": [Weekday("at"), Knots("at", [0.0, 24.0], cycle="hour")],
        }[column]
    )
    for forms in SAME[column]:
        assert_each_row(
            model, [{column: x} for x in forms], pa.table({column: forms[:1] * len(forms)})
        )


def test_score_one_takes_hashed_columns_and_lists():
    frame, rng = mixed(3000, users=2500), np.random.default_rng(0)
    frame["item"] = frame.user + "!"
    frame["tags"] = [[*rng.choice(["a", "b", "c"], k % 3)] for k in range(3000)]
    frame["vector"] = [rng.normal(size=3) if k % 7 else None for k in range(3000)]
    model = fit(frame, "y", passes=1, refine=0)
    assert {"user", "item", "tags", "vector"} < set(model.encoding.columns)
    assert_each_row(model, frame[:60].to_dict("records"), frame[:60])


def test_score_one_names_what_is_wrong():
    model = model_of(Number("age", 0.0), Weekday("at"), Levels("job", ["cook"], "text"))
    row = {"age": 3, "at": None, "job": "cook", "other": object()}
    assert model.score_one({"AGE": 3, "at": None, "job": "cook"}) == model.score_one(row)
    with pytest.raises(FsaucError, match=r"no column 'age'\. Did you mean 'aged'"):
        model.score_one({"aged": 3, "at": None, "job": "cook"})
    bad = [("age", np.inf), ("age", "1_0"), ("age", object()), ("job", ["cook"])]
    for column, value in [*bad, ("at", 5), ("at", "2024-13-01")]:
        with pytest.raises(FsaucError, match=f"Column '{column}'"):
            model.score_one(row | {column: value})


def test_score_one_leaves_a_pickle_as_it_was():
    model, (row,) = awkward_model(), awkward_rows()[:1].to_pylist()
    before, score = len(pickle.dumps(model)), model.score_one(row)
    assert len(pickle.dumps(model)) == before
    assert pickle.loads(pickle.dumps(model)).score_one(row) == score


@pytest.mark.slow
def test_the_command(tmp_path):
    model = model_of(Number("=1+1", 0.0), Levels("c", ["a\rb", "日本"], "text"))
    model.save(tmp_path / "m.json")

    def export(*flags):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
        command = "-m", "fsauc_dist", "export", "m.json", *flags
        return python(*command, cwd=tmp_path, env=environment, encoding="utf-8")

    export("-o", "m.csv")
    cells = list(csv.reader(io.StringIO((tmp_path / "m.csv").read_bytes().decode(), newline="")))
    assert [name for name, _ in cells] == ["term", "'=1+1", "c=a\rb", "c=日本", "(intercept)"]
    assert [float(value) for _, value in cells[1:]] == [*model.w, model.intercept]
    script = export("--script", "t", "--dialect", "spark", "--view", "v").stdout
    assert script == model.to_sql_script("t", "spark", view="v")
    assert "-o" in export("--onnx").stderr and "only one" in export("--onnx", "--sql").stderr
    export("--onnx", "-o", "m.onnx")
    rows = pa.table({"=1+1": [2.0], "c": ["日本"]})
    assert onnx_scores(tmp_path / "m.onnx", rows)[0] == pytest.approx(model.decision_function(rows))


def test_the_command_writes_a_card(tmp_path, capsys):
    model = model_of(Steps("x", [1.0]))
    model.save(path := str(tmp_path / "m.json"))
    export(path, script="t", reasons=2, pdo=40, whole=True)
    card = model.scorecard(pdo=40, whole=True)
    assert capsys.readouterr().out == card.to_sql_script("t", reasons=2)
    for wrong, message in ({"sql": True, "reasons": 2}, "--script"), ({"whole": True}, "explain"):
        with pytest.raises(FsaucError, match=message):
            export(path, **wrong)


@pytest.mark.cluster  # MLflow takes many seconds to start.
def test_the_mlflow_example(tmp_path):
    page = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page.partition("## MLflow")[2], re.DOTALL)
    frame = mixed(500)
    model = fit(frame, "y", solver="exact", refine=0)
    model.save(tmp_path / "model.json")
    frame.drop(columns="y").to_parquet(tmp_path / "new.parquet")
    environment = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "PYTHONPATH": str(ROOT),
    }
    code = example + "import numpy; numpy.save('found.npy', probabilities)"
    result = python("-c", code, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy"), model.predict_proba(frame))


def test_a_missing_list_is_not_an_empty_token(tmp_path):
    model = model_of(Levels("tags", ["", "a"], "tokens"))
    assert model.score_one({"tags": None}) == model.score_one({"tags": []})
    assert model.score_one({"tags": None}) != model.score_one({"tags": [""]})
    with pytest.raises(FsaucError, match="empty text as a token"):
        model.to_onnx(tmp_path / "model.onnx")


def test_an_updated_list_model_loads_in_onnx(tmp_path):
    frame = mixed(2000)[["y"]].assign(tags=[["a", "b", "c"][: k % 4] for k in range(2000)])
    fit(frame[1000:], init=fit(frame[:1000])).to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert np.isfinite(session.run(None, {"tags": np.array([["a"]], object)})[0]).all()


def test_reasons_pass_over_a_vector_with_gaps(tmp_path):
    frame = mixed(1500)[["y"]]
    frame["v"] = [[y + k % 5, 1.0 * (k % 3)] if k % 7 else None for k, y in enumerate(frame.y)]
    fsauc_dist.predict(fit(frame), frame, tmp_path / "out", reasons=1)
    found = pd.read_parquet(tmp_path / "out")
    assert {*found.reason_1.dropna()} == {"v"} and found.reason_1_value.isna().all()
