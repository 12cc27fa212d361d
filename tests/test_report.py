"""The report of a table model, and the commands that review one."""

import json
import re
import shutil
import sys
import warnings
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.cli.app import main
from tests.helpers import numbers
from tests.table_models import journeys, table_model

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def rows():
    return journeys().assign(id=np.arange(4000))


@pytest.fixture(scope="module")
def model(rows):
    return table_model(rows)


def test_the_marks_show_the_tables_own_values(model, rows, tmp_path):
    fsauc_dist.write_report(model, rows, tmp_path / "report.html")
    tips = set(
        map(
            unescape,
            re.findall("<title>(.*?)</title>", (tmp_path / "report.html").read_text("utf-8")),
        )
    )
    for name in "distance", "origin", "origin × departure.hour", "distance × departure.hour":
        for *cells, effect, count in model.tables[name].query("rows > 0").itertuples(index=False):
            words = (
                x if isinstance(x, str) else f"{x:.0f}".replace("nan", "missing") for x in cells
            )
            start, end = ", ".join(words), f": {effect:+.3f}, {count:,.0f} rows"
            assert any(
                t.endswith(end) and re.sub(r",(\d)", r"\1", t).startswith(start) for t in tips
            )


@pytest.mark.slow
def test_wide_and_version_1_models_have_every_table(tmp_path):
    wide, old = numbers(400, 300), FIXTURES / "model-1.json"
    for model, data in [
        (fsauc_dist.fit(wide, solver="exact", refine=0), wide),
        (fsauc_dist.load(old), FIXTURES / "synthetic.parquet"),
    ]:
        fsauc_dist.write_report(model, data, tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text("utf-8")
        assert page.count('<div id="table-') == len(model.tables) and len(page) < 1e6
        assert not re.search(r'[" >,]nan\b', page)


@pytest.mark.cluster
def test_the_report_in_a_browser(model, rows, tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    fsauc_dist.write_report(model, rows, path := tmp_path / "report.html", by="origin")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*quiet, "--disable-gpu"]
        )
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert all(page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)"))
        page.get_by_role("link", name="origin × departure.hour").click()
        card = page.locator(":target")
        assert card.locator("rect").count() == 25 and "<b>LAX</b>" in card.inner_text()
        marks = card.locator("rect").evaluate_all(
            "all => all.map(r => r.getBoundingClientRect().toJSON())"
        )
        frame = card.bounding_box()
        assert all(frame["x"] < m["left"] < m["right"] < frame["x"] + frame["width"] for m in marks)
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert not complaints and {url for url in requests if not url.startswith("data:")} == {
            path.as_uri()
        }


@pytest.fixture
def fsauc(model, rows, tmp_path, monkeypatch, capsys):
    """Runs a command beside m.json and d.parquet, and gives its exit code and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)
    model.save("m.json")
    rows.to_parquet("d.parquet")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fsauc", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    return run


def test_explain(fsauc, model, rows):
    assert all(name in fsauc("explain", "m.json")[1] for name in model.tables)
    _, shown = fsauc("explain", "m.json", "--table", "origin x carrier")
    assert f"{model.tables['origin × carrier'].effect[5]:+.6g}" in shown
    assert (
        f"base: {model.scorecard(pdo=40).base:.6g}" in fsauc("explain", "m.json", "--pdo", "40")[1]
    )
    assert "Did you mean 'origin'" in fsauc("explain", "m.json", "--table", "orign")[0]
    _, shown = fsauc("explain", "m.json", "d.parquet", "--rows", "2", "--where", "id >= 7")
    assert re.findall(r"scores (\S+):", shown) == [
        f"{x:.4f}" for x in model.decision_function(rows[7:9])
    ]
    fsauc("explain", "m.json", "d.parquet", "--scorecard", "-o", "points", "--keep", "id")
    found = pd.read_parquet("points").set_index("id").sum(axis=1)
    np.testing.assert_allclose(found, model.scorecard().score(rows), rtol=0, atol=1e-9)


def test_the_flags_of_predict_evaluate_and_drift(fsauc, rows):
    fsauc("predict", "m.json", "d.parquet", "-o", "out", "--reasons", "2")
    assert list(pd.read_parquet("out")) == ["score", "probability", "reason_1", "reason_2"]
    _, shown = fsauc(
        "evaluate", "m.json", "d.parquet", "--by", "origin", "--against", "y", "--json"
    )
    result = json.loads(shown)
    assert len(result["segments"]["auc"]) == 5
    assert result["against"]["difference"] == pytest.approx(result["auc"] - 1)
    assert fsauc("drift", "m.json", "d.parquet", "--check")[0] == 0
    rows.assign(origin=rows.origin.str.lower()).to_parquet("d.parquet")
    code, shown = fsauc("drift", "m.json", "d.parquet", "--check")
    assert code == 3 and re.search("origin .*100% unseen", shown)
    assert json.loads(fsauc("drift", "m.json", "d.parquet", "--json")[1])["origin"]["flagged"]
