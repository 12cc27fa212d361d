"""Saved models, SQL, written scores and the report."""

import json
import os
from html.parser import HTMLParser

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, fit, predict
from tests.helpers import assert_identical, mixed, numbers, write

NAME = 'a"b` <script>alert(1)</script> $x$'
LEVELS = ["it's", "'); DROP TABLE t; --", "<img src=x onerror=alert(1)>", "back\\slash", "", None]


@pytest.fixture(scope="module")
def awkward():
    frame, rng = mixed(3000), np.random.default_rng(1)
    frame[NAME] = np.array(LEVELS)[(rng.integers(0, 5, 3000) + frame.y)]
    frame["flag"] = pd.array(rng.choice([True, False, None], 3000), "boolean")
    frame["kind"] = rng.choice([True, False], 3000)
    frame["grade"] = rng.choice([1.0, 2.5, -3.0, np.nan], 3000)
    return frame.rename(columns={"x0": f"{NAME}2"}).astype({"x2": "float32"})


@pytest.fixture(scope="module", params=[0, 6])
def model(request, awkward):
    return fit(
        awkward, knots=request.param, categorical=["grade", "kind"], passes=2, validation=0.2
    )


def test_sql_matches_the_scores(model, awkward):
    frame = awkward.assign(job=awkward.job.replace("cook", "unseen"), x2=awkward.x2 * 3)
    frame.loc[:5, "x2"] = np.nan
    table = pa.table(frame).set_column(1, "x1", pa.array(frame.x1.to_numpy()))  # NaN, not null
    found = duckdb.from_arrow(table).project(f"{model.to_sql()} AS s").fetchnumpy()["s"]
    np.testing.assert_allclose(found, model.decision_function(frame), rtol=0, atol=1e-9)


@pytest.mark.slow
def test_sql_for_many_columns_and_for_hashed_ones():
    frame = numbers(300, 1200)
    model = fit(frame, refine=0, passes=1)
    found = duckdb.from_df(frame).project(f"{model.to_sql()} AS s").fetchnumpy()["s"]
    np.testing.assert_allclose(found, model.decision_function(frame), atol=1e-6)
    with pytest.raises(FsaucError, match="'user' is hashed"):
        fit(mixed(users=2000), passes=1).to_sql()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_report_is_self_contained_and_keeps_text_as_text(model, awkward, tmp_path):
    fsauc_dist.write_report(model, awkward, tmp_path / "report.html", by=NAME, against="x2")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    images = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert [tag for tag, _ in page.tags].count("svg") == len(model.tables)
    assert len(images) >= 4 and all(source.startswith("data:") for source in images)
    result = fsauc_dist.evaluate(model, awkward)
    assert LEVELS[2] in page.text and f"{result.auc:.4f}" in page.text
    for shown in page, Page(model._repr_html_() + result._repr_html_()):
        assert NAME in shown.text
        assert not {"script", "link"} & {tag for tag, _ in shown.tags}


def test_a_saved_model_is_whole(model, tmp_path):
    model.save(tmp_path / "new" / "model.json")
    loaded = fsauc_dist.load(tmp_path / "new" / "model.json")
    assert_identical(loaded, model)
    pd.testing.assert_frame_equal(loaded.history, model.history)
    assert (loaded.summary(), loaded.to_sql()) == (model.summary(), model.to_sql())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"intercept": -', '"intercept": '), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "version 99.*Upgrade"),
    ],
)
def test_a_damaged_model_is_named(model, tmp_path, damage, message):
    model.save(path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(FsaucError, match=rf"model.json.*{message}"):
        fsauc_dist.load(path)


def test_predict_never_overwrites_unasked_or_leaves_a_part(tmp_path, small_blocks):
    frame, out = numbers(12_000), tmp_path / "out"
    model, data = fit(frame, solver="exact"), write(frame, tmp_path / "data")
    predict(model, frame[:10], out)
    with pytest.raises(FileExistsError, match="already exists"):
        predict(model, data, out)
    with pytest.raises(FileExistsError, match="not earlier scores"):
        predict(model, data, data, overwrite=True)
    frame.assign(x0=np.inf).to_parquet(data / "part-9.parquet")
    with pytest.raises(FsaucError, match="infinite"):
        predict(model, data, out, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["data", "out"] and len(pd.read_parquet(out)) == 10
    predict(model, frame[:0], out, ["y"], overwrite=True)
    assert pd.read_parquet(out).shape == (0, 3)


@pytest.mark.parametrize("overwrite", [False, True])
def test_predict_removes_only_what_it_wrote(tmp_path, overwrite):
    frame, mine = numbers(300), [tmp_path / "out" / "notes.tmp", tmp_path / "mine.tmp"]
    model = fit(frame, solver="exact")
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    for out in tmp_path / "out", mine[1]:
        with pytest.raises(FileExistsError):
            predict(model, frame, out, overwrite=overwrite)
    assert [path.read_text() for path in mine] == ["mine", "mine"]
