"""The report of a table model, and the commands that review one."""

import json
import re
import shutil
import warnings
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fsauc_dist
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import Chunk
from fsauc_dist.model.record import Support
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from fsauc_dist.training.describe import described
from tests.helpers import numbers, run_command
from tests.table_models import ORIGINS, applications, journeys, step_model, table_model

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def rows():
    return journeys().assign(id=np.arange(4000))


@pytest.fixture(scope="module")
def model(rows):
    return table_model(rows)


def report(model, data, folder, **options):
    fsauc_dist.write_report(model, data, folder / "report.html", **options)
    return (folder / "report.html").read_text("utf-8")


def found(tag, page):
    """The text of each such element."""
    inner = re.findall(f"<{tag}(?: [^>]*)?>(.*?)</{tag}>", page, re.DOTALL)
    return [unescape(re.sub("<.*?>", "", text)) for text in inner]


def lines(page):
    return [found("td", line) for line in re.findall("<tr.*?</tr>", page, re.DOTALL)]


def with_tables(model, frame, tables):
    """Random weights, in the cells that have rows."""
    batch, y = Batch(pa.RecordBatch.from_pandas(frame), "the rows"), frame.y.to_numpy() == 1
    for k, table in enumerate(tables):
        if len(table.axes) > 3:
            keys = table.keys_of({id(axis): axis.positions(batch, {}) for axis in table.axes})
            tables[k] = table.keeping(np.unique(keys))
    encoding, ones = Encoding(tables), np.ones(len(frame))
    rows = (ones @ encoding.encode(batch).sparse).astype(np.float32)
    model = replace(
        model,
        encoding=encoding,
        w=np.random.default_rng(0).normal(0, 0.2, encoding.terms) * (rows > 0),
        support=Support(rows, rows, []),
    )
    places = np.arange(len(frame))
    return described(model, [Chunk(batch, y, ones, places, places, y & False, {})])


def test_the_marks_show_the_tables_own_values(model, rows, tmp_path):
    tips = set(found("title", report(model, rows, tmp_path)))
    for name in "distance", "origin", "origin × departure.hour", "distance × departure.hour":
        for *cells, effect, count in model.tables[name].query("rows > 0").itertuples(index=False):
            words = (
                x if isinstance(x, str) else f"{x:.0f}".replace("nan", "missing") for x in cells
            )
            start, end = ", ".join(words), f": {effect:+.3f}, {count:,.0f} rows"
            assert any(
                t.endswith(end) and re.sub(r",(\d)", r"\1", t).startswith(start) for t in tips
            )


def test_data_sets_and_periods_side_by_side(model, rows, tmp_path):
    later = journeys(seed=5)
    later.loc[later.departure >= "2024-03-18", "distance"] *= 4
    later["departure"] += pd.Timedelta(days=35)
    sets, options = {"<i>then</i>": rows, "now": later}, {"by": "departure", "every": "week"}
    page = report(model, sets, tmp_path, amount="distance", **options)
    shown = lines(page)
    for name, data in sets.items():
        result = fsauc_dist.evaluate(model, data, amount="distance", **options)
        assert [name, "4,000", f"{result.positives:,}", f"{result.auc:.4f}"] in (
            x[:4] for x in shown
        )
        for cut in result.cutoffs([0.001, 0.01]).itertuples():
            expected = [f"{cut.lift:.2f}", f"{cut.amount_caught:,.0f}"]
            assert expected in (x[8:10] for x in shown)
        for own in result.segments.itertuples():
            expected = [f"{own.Index:%F}", f"{own.predicted:.2%}", f"{own.observed:.2%}"]
            assert expected in (x[:1] + x[-2:] for x in shown)
    psi = pd.concat(fsauc_dist.drift(model, data, **options).psi for data in sets.values())
    (distance,) = (line for line in shown if line[:1] == ["distance"])
    assert distance[1:] == [f"{x:.2f}" for x in psi[:, "distance"]]
    assert re.search(
        r"distance</b>, first in now\s2024-04-22: its distr.*\d% to \d\d\.\d%; up to", page
    )
    assert "<i>then" not in page
    days = np.array([None, "9999-12-31", "2024-05-01", "0001-01-01"])[rows.id % 4]
    days[:4] = "2025-01-01"
    undated = report(model, rows.assign(score=days), tmp_path, by="score", every="year")
    assert {"1", "2024", "9999", "(missing)"} == {x[0] for x in lines(undated) if "999" in x[1:2]}
    assert "<td>2025</td>" in undated and re.search("<th>Column</th><th>2024</th></tr>", undated)
    with pytest.raises(fsauc_dist.FsaucError, match=r"Data set 'new'.*only one class"):
        report(model, {"old": rows, "new": rows.assign(y=0)}, tmp_path)


def test_steps_groups_and_tables_of_five_columns(model, rows, tmp_path):
    frame = rows.assign(distance=rows.distance.mask(rows.id % 9 == 0, -9))
    fine = Steps("distance", [*map(float, range(100, 1500, 20))], special=[-9.0])
    coarse, half = Steps("distance", [300.0, 600.0], special=[-9.0]), Steps("id", [2000.0])
    hour = Steps("departure", [6.0, 12.0, 18.0], cycle="hour")
    origin = Groups("origin", ORIGINS, "text", [0, 1, 0, 1, 2])
    carrier = Groups("carrier", ["AA", "DL", "UA", None], "text", [0, 1, 1, 2])
    axes = [(fine,), (hour,), (origin,), (Knots("id", [0.0, 4000.0], special=[7.0]),)]
    axes += [(fine, origin), (coarse, origin), (coarse, hour, origin, carrier, half)]
    grown = with_tables(model, frame, [*map(Table, axes)])
    page = report(grown, frame, tmp_path)
    tips = found("title", page)
    assert page.count('<div id="table-') == len(axes) and not re.search(r'[" >,]nan\b', page)
    for name, least in ("distance", 30), ("departure.hour", 4), ("origin", 3), ("id", 3):
        cells = grown.tables[name].query("rows > 0")
        ends = [f": {e:+.3f}, {n:,.0f} rows" for e, n in zip(cells.effect, cells.rows, strict=True)]
        assert sum(any(tip.endswith(end) for tip in tips) for end in ends) >= least
    assert {"-9", "7", "missing", "ATL, DEN", "[6, 12)"} <= {tip.split(": ")[0] for tip in tips}
    assert any(re.match(r"ATL, DEN, \[-inf, 1[4-9]0\): ", tip) for tip in tips)
    five = grown.tables["distance × departure.hour × origin × carrier × id"]
    top = five.loc[(five.rows * five.effect**2).idxmax()]
    assert (
        f"{' × '.join(top[:5].fillna('missing'))}: {top.effect:+.3f}, {top.rows:,.0f} rows" in tips
    )
    bins = fsauc_dist.drift(grown, frame, bins=True).share
    assert set(bins["origin"].index) == set(ORIGINS)
    np.testing.assert_allclose(bins["departure.hour"], [*[0.1] * 9, 0.09, 0.01], atol=0.01)


@pytest.mark.parametrize("whole", [False, True])
def test_the_report_prints_the_card(tmp_path, whole):
    frame = applications()
    model = step_model(frame)
    card = model.scorecard(500, pdo=40, whole=True) if whole else model.scorecard()
    page = report(card if whole else model, frame, tmp_path)
    shown = lines(page)
    for step in card.to_frame().query("rows > 0").itertuples():
        numbers = [f"{round(step.points, 1):zg}", "–", f"{step.rows:,.0f}"]
        numbers += [f"{step.rows / 3000:.1%}", f"{step.positives:,.0f}", f"{step.rate:.1%}"]
        assert [step.step, *numbers, f"{step.woe:z.2f}"] in shown
    assert all(f"information value {card[name].attrs['iv']:.3f}" in page for name in card)
    assert f"A row has {round(card.base, 1):g} points" in page and "<svg" not in page
    assert "Points up to" in page


@pytest.mark.slow
def test_a_large_model_has_a_small_page(model, tmp_path):
    frame, rng = numbers(4000, 12), np.random.default_rng(0)
    axes = [Steps(name, np.linspace(-2, 2, 30).tolist()) for name in frame.columns[:12]]
    tables = [Table(tuple(rng.permutation(axes)[: 2 + k % 4])) for k in range(170)]
    large = with_tables(model, frame, tables)
    page = report(large, frame[:500], tmp_path)
    assert large.encoding.terms > 500_000 and len(page) < 1.5e6
    assert set(large.tables) <= set(found("span", page))


@pytest.mark.slow
def test_wide_and_version_1_models_have_every_table(tmp_path):
    wide, old = numbers(400, 300), FIXTURES / "model-1.json"
    for model, data in [
        (fsauc_dist.fit(wide, solver="exact", refine=0), wide),
        (fsauc_dist.load(old), FIXTURES / "synthetic.parquet"),
    ]:
        page = report(model, data, tmp_path)
        assert page.count('<div id="table-') == len(model.tables) and len(page) < 1e6
        assert not re.search(r'[" >,]nan\b', page)


@pytest.mark.cluster
def test_the_report_in_a_browser(model, rows, tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    sets = {"all": rows, "some": rows[::2]}
    fsauc_dist.write_report(model, sets, path := tmp_path / "a.html", by="departure", every="week")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*quiet, "--disable-gpu"]
        )
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        loaded = page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
        assert loaded == [True] * 8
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
        return run_command(monkeypatch, capsys, *arguments)[:2]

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
    reasons = [f"reason_{k}{more}" for k in (1, 2) for more in ("", "_step", "_value", "_lost")]
    assert list(pd.read_parquet("out")) == ["score", "probability", *reasons]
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


def test_the_flags_of_periods_cutoffs_and_data_sets(fsauc, model, rows):
    weekly = "--by", "departure,origin", "--every", "week"
    expected = fsauc_dist.evaluate(
        model, rows, by=["departure", "origin"], every="week", amount="distance"
    )
    flags = *weekly, "--amount", "distance", "--cutoffs", "0.5%,0.03"
    result = json.loads(fsauc("evaluate", "m.json", "d.parquet", *flags, "--json")[1])
    assert result["segments"]["ks"] == list(expected.segments.ks)
    assert result["cutoffs"]["amount_caught"] == list(expected.cutoffs([0.005, 0.03]).amount_caught)
    shown = fsauc("evaluate", "m.json", "m.json", "d.parquet", *flags)[1]
    assert "Top 0.5%, second" in shown and "2024-03-04, ATL" in shown
    assert "from 0 to 1" in fsauc("evaluate", "m.json", "d.parquet", "--cutoffs", "5")[0]

    week = rows.departure.between("2024-03-04", "2024-03-11") & (rows.origin == "ATL")
    bins = json.loads(fsauc("drift", "m.json", "d.parquet", *weekly, "--bins", "--json")[1])
    assert bins["2024-03-04, ATL"]["origin"]["ATL"]["rows"] == week.sum()
    code, shown = fsauc("drift", "m.json", "d.parquet", *weekly, "--check")
    assert code == 3 and re.search(
        r"2024-03-04, ATL\n.*\n(.*\n)?origin .*ATL: \S+ to 100.0%", shown
    )
    assert "origin: BOS" in fsauc("drift", "m.json", "d.parquet", "--bins")[1]

    fsauc("report", "m.json", "--set", "a=d.parquet", "--set", "b=d.parquet", *weekly)
    assert {"a", "b"} < set(found("span", Path("report.html").read_text("utf-8")))
    assert "--set test=" in fsauc("report", "m.json", "--set", "d.parquet")[0]
