"""Editing a model's tables, in Python and in a spreadsheet."""

import csv
import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist import FsaucError
from fsauc_dist.cli.sheet import read_sheet, write_sheet
from fsauc_dist.terms.number import Gap, Number, Offset, Special
from fsauc_dist.terms.table import Table
from tests.helpers import run_command
from tests.table_models import (
    applications,
    by_hand,
    journeys,
    odd_journeys,
    step_model,
    table_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
FIXTURES = Path(__file__).parent / "fixtures"
ROWS = applications().assign(prior=lambda rows: rows.bureau / 1000)


@pytest.fixture(scope="module")
def model():
    return step_model(ROWS)


@pytest.fixture(scope="module")
def lines():
    axes = Number("age", 45.0), Number("bureau", 600.0, [-9.0]), Gap("age"), Special("bureau", -9.0)
    return by_hand(ROWS, [Table((axis,)) for axis in (*axes, Offset("prior"))], "linear")


@pytest.fixture(scope="module", params=["steps", "lines", "curves", "model-1", "model-2"])
def any_model(request, model, lines):
    """With rows to score. The stored ones have splines, vectors, tokens and hashed columns."""
    if request.param == "curves":
        return table_model(journeys()), odd_journeys()
    if request.param.startswith("model"):
        stored = fsauc_dist.load(FIXTURES / f"{request.param}.json")
        return stored, pd.read_parquet(FIXTURES / "synthetic.parquet")
    return {"steps": model, "lines": lines}[request.param], ROWS


def close(found, expected, atol=1e-9):
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


def reopened(model, tmp_path):
    model.save(tmp_path / "again.json")
    return fsauc_dist.load(tmp_path / "again.json")


def test_tripling_any_table_triples_its_contribution(any_model, tmp_path):
    model, rows = any_model
    before, scores = model.contributions(rows), model.decision_function(rows)
    spreads = {effect.column: effect.spread for effect in model.training.effects}
    for name in set(model.tables) - {"prior"}:
        table = model.tables[name].copy()
        table.loc[:, "effect"] *= 3
        table.attrs = {key: 3 * value for key, value in table.attrs.items()}
        new = reopened(model.edit({name: table[::-1]}), tmp_path)
        moved = new.decision_function(rows) - scores
        if model.purified.parts[name].moved:
            # A row with an unlisted level is in none of the cross's lines.
            listed = rows.origin.ne("SFO") & rows.carrier.ne("WN")
            close(moved[listed], 2 * before[name][listed])
            continue
        close(moved, 2 * before[name])
        close(new.tables[name].effect, table.effect)
        close(new.contributions(rows).drop(columns=name), before.drop(columns=name))
        if name in spreads:
            (effect,) = (effect for effect in new.training.effects if effect.column == name)
            assert effect.spread == pytest.approx(3 * spreads[name], rel=0.02)


def test_any_lines_show_as_they_were_typed(any_model):
    model, rng = any_model[0], np.random.default_rng(0)
    names = [n for n, part in model.purified.parts.items() if n != "prior" and not part.moved]
    typed = {n: model.tables[n].assign(effect=lambda t: rng.normal(size=len(t))) for n in names}
    new = model.edit(typed)
    for name, table in typed.items():
        close(new.tables[name].effect, table.effect)
        assert new.tables[name].attrs == pytest.approx(table.attrs)
    assert new.tables.base == pytest.approx(model.tables.base)


def test_dropping_any_table_takes_away_its_contribution(any_model, tmp_path):
    model, rows = any_model
    rows = journeys(500) if "origin" in rows else rows
    before = model.contributions(rows)
    for name in model.tables:
        new = reopened(model.edit({name: None}), tmp_path)
        gone = [x for x in before if name in (x, *x.removesuffix(" (2)").split(" × "))]
        close(new.contributions(rows[new.encoding.columns]), before.drop(columns=gone), 1e-6)
        if new.distributions and name in rows:
            assert not fsauc_dist.drift(new, rows).flagged.drop("score").any()


def test_an_edit_is_recorded_and_the_rest_is_renamed(model):
    table = model.tables["job"].copy()
    assert model.edit({"job": table}) is model
    table.loc[table.rows < 700, "effect"] = 0
    new = model.edit({"job": table, "branch": None, "age × job": None})
    assert list(new.tables) == ["age", "bureau", "job", "age × job"]
    spreads = new.contributions(ROWS).drop(columns="base").std(ddof=0).to_dict()
    assert {e.column: e.spread for e in new.training.effects} == pytest.approx(spreads)
    assert len(new.lineage) == len(model.lineage) + 1
    assert "edit, changed job, dropped branch, age × job" in new.summary()
    assert new.training.left_out == {"branch": "an edit dropped it"}


def test_an_update_keeps_a_frozen_edit_and_leaves_a_dropped_column_out():
    rows = ROWS[["age", "bureau", "job", "y"]].assign(risk=ROWS.y + ROWS.bureau % 3)
    bins = {"age": [35], "risk": [1, 2]}
    model = fsauc_dist.fit(rows, terms="steps", bins=bins, monotone={"risk": 1})
    typed = model.tables["age"].assign(effect=[0.1, 0.7, -0.2])
    edited = model.edit({"age": typed, "risk": None})
    new = fsauc_dist.fit(rows[1:], init=edited, frozen=["age"])
    close(new.tables["age"].effect, typed.effect, 1e-6)
    assert "risk" not in new.encoding.columns
    lineage = new.calibrate(rows).lineage
    assert lineage.action.tolist() == ["fit", "edit", "update", "calibrate"]


def test_moving_every_score_is_no_drift(model):
    new = model.edit({"age": model.tables["age"].assign(effect=lambda table: table.effect + 2)})
    assert fsauc_dist.drift(new, ROWS).psi["score"] < 1e-6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(2), r"lacks its line '\[25, 35\)'"),
        (lambda t: t.replace("[25, 35)", "[25, 40)"), r"Line 2 .*'\[25, 40\)', is not one"),
        (lambda t: pd.concat([t, t[3:4]]), r"Line 3 .*'\[35, 50\)', repeats"),
        (lambda t: t.assign(effect=t.effect.where(t.index != 4)), r"Line 4 .* has nan"),
        (lambda t: t.assign(effect="high"), r"Line 0 .*\(missing\).* has 'high'"),
        (lambda t: t.rename(columns={"effect": "points"}), "one column 'effect'"),
        (lambda t: t.effect, "must be a DataFrame"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(model, change, message):
    with pytest.raises(FsaucError, match=message):
        model.edit({"age": change(model.tables["age"].copy())})


def test_other_refusals(model, lines):
    with pytest.raises(FsaucError, match="Did you mean 'age'"):
        model.edit({"Age": None})
    with pytest.raises(FsaucError, match="drops every table"):
        model.edit(dict.fromkeys(model.tables))
    with pytest.raises(FsaucError, match="'prior' is the offset"):
        lines.edit({"prior": lines.tables["prior"].assign(effect=2.0)})
    card = model.scorecard(whole=True)
    with pytest.raises(FsaucError, match="whole number"):
        card.edit({"age": card["age"].assign(points=0.5)})


def test_whole_points_stay_as_they_were_typed(model, tmp_path):
    card = model.scorecard(pdo=40, whole=True)
    table = card["branch"].copy()
    table.loc[1, "points"] += 37
    new = reopened(card.edit({"branch": table}).model, tmp_path).scorecard(pdo=40, whole=True)
    assert (new.to_frame().points - card.to_frame().points).abs().sum() == 37
    assert (new.score(ROWS) - card.score(ROWS) == 37 * (ROWS.branch == "1-2")).all()


def cells_of(tables):
    return list(csv.reader(io.StringIO(write_sheet(tables).decode("utf-8-sig"))))


def saved(cells, delimiter=",", encoding="utf-8"):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(cells)
    return text.getvalue().encode(encoding, "replace")


def test_an_unchanged_file_changes_nothing(any_model):
    model = any_model[0]
    for tables in model.tables, model.scorecard(500, 1 / 3, 25):
        assert read_sheet(model, write_sheet(tables), "card.csv") is model


def test_the_file_as_a_spreadsheet_saves_it(model):
    header, *cells = cells_of(model.tables)
    assert "'=1+1" in [line[2] for line in cells]
    for line in cells:
        line[3] = "0,5" if line[2] == "007" else f"{float(line[3]):.5f}".replace(".", ",")
        line[2] = {"007": "7", "1-2": "01. Feb", "TRUE": "WAHR", "'-9": "-9"}.get(line[2], line[2])
    cells = [["My card"], [], header, *sorted(cells, key=lambda line: line[3]), [""] * 8]
    new = read_sheet(model, saved(cells, ";", "cp1252"), "card.csv")
    moved = (0.5 - model.tables["branch"].effect[0]) * (ROWS.branch == "007")
    close(new.decision_function(ROWS) - model.decision_function(ROWS), moved)
    assert new.lineage.options.iloc[-1] == {"changed": ["branch"], "dropped": []}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, "", "Line 5 of card.csv has the id ''"),
        (0, "5", r"Line 5 of card.csv is '\[25, 35\)' .* id 5 is '\[35, 50\)'"),
        (2, "[25, 40)", r"Line 5 of card.csv is '\[25, 40\)'"),
        (3, "", r"Line 5 of card.csv, '\[25, 35\)' of table 'age', has ''"),
        (3, "#REF!", "has '#REF!' for its effect"),
        (slice(None), [], r"lacks the line '\[25, 35\)' of table 'age'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(model, column, value, message):
    cells = cells_of(model.tables)
    cells[4][column] = value
    with pytest.raises(FsaucError, match=message):
        read_sheet(model, saved(cells), "card.csv")


def test_thousands_are_not_taken_for_decimals(model):
    cells = cells_of(model.scorecard(1200, whole=True))
    cells[1][3] = "1,000"
    with pytest.raises(FsaucError, match="'1,000', which may be in thousands"):
        read_sheet(model, saved(cells), "card.csv")


def test_the_commands_in_whole_points(model, tmp_path, monkeypatch, capsys):
    def fsauc(command):
        code, out, _ = run_command(monkeypatch, capsys, *command.split())
        assert code == 0
        return out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)
    model.save("m.json")
    assert re.search(r"\[25, 35\) +[+-]\d+ +\d+ +\d+ +\S+% ", fsauc("explain m.json --whole"))
    fsauc("explain m.json --scorecard --whole --pdo 40 -o card.csv")
    card = pd.read_csv("card.csv").query("table != 'bureau'")
    card.loc[card.table.eq("base") | card.step.eq("(other)"), "points"] += 10
    card.to_csv("card.csv", index=False)
    assert "Dropped bureau" in fsauc("edit m.json card.csv -o new.json")
    found = fsauc_dist.load("new.json").scorecard(pdo=40, whole=True).to_frame()
    assert found.points.tolist() == card.points.tolist()
