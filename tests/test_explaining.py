"""Tables, contributions, scorecards and reasons."""

import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, fit
from tests.helpers import mixed, write
from tests.table_models import journeys, odd_journeys, table_model

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def rows():
    return journeys()


@pytest.fixture(scope="module")
def model(rows):
    return table_model(rows)


def varied(seed):
    frame, rng = mixed(3000, seed, users=2500), np.random.default_rng(seed)
    frame["shop"] = [f"s{k}" for k in rng.integers(0, 2000, 3000)]
    frame["vector"] = list(rng.standard_normal((3000, 3)) + frame.y.to_numpy()[:, None])
    frame["tags"] = [list(rng.choice(list("abcd"), k)) for k in rng.integers(0, 3, 3000)]
    return frame.rename(columns={"x0": "base", "x2": "rows"})


def test_contributions_add_up_even_where_a_cross_has_no_cell(model):
    frame = odd_journeys().set_index(np.arange(2000)[::-1])
    found = model.contributions(frame)
    assert list(found) == [*model.tables, "base"] and found.index.equals(frame.index)
    assert "origin × departure.hour" in found
    np.testing.assert_allclose(found.sum(axis=1), model.decision_function(frame), rtol=0, atol=1e-9)


def test_purifying_equals_weighted_least_squares(model, rows):
    """A stepped pair keeps exactly what no sum of its columns' effects can explain."""
    table, span = next(p for p in model.encoding.spans() if p[0].name == "origin × carrier")
    only = np.zeros_like(model.w)
    only[span] = model.w[span]
    alone = replace(model, w=only, intercept=0.0)
    raw = alone.decision_function(rows)
    design = pd.get_dummies(rows[["origin", "carrier"]], dummy_na=True).to_numpy(float)
    additive = design @ np.linalg.lstsq(design, raw)[0]
    found = alone.contributions(rows)
    np.testing.assert_allclose(found[table.name], raw - additive, atol=1e-6)
    np.testing.assert_allclose(found.origin + found.carrier + found.base, additive, atol=1e-6)
    assert found.base.iloc[0] == pytest.approx(raw.mean())


def test_every_table_has_mean_zero_and_a_whole_cross_along_each_axis(model, rows):
    np.testing.assert_allclose(model.contributions(rows).mean().drop("base"), 0, atol=1e-7)
    for name in "origin × departure.hour", "distance × departure.hour", "origin × carrier":
        weighted = model.tables[name].eval("total = effect * rows")
        for axis in weighted.columns[:2]:
            assert np.abs(weighted.groupby(axis, dropna=False).total.sum()).max() < 1e-4


def shares(cells, value):
    """A row's share of each line of a table, along one axis."""
    if pd.isna(value):
        return cells.isna().to_numpy()
    if isinstance(value, str):
        return (cells == value).to_numpy()
    knots = np.unique(cells.dropna())
    hats = {knot: np.interp(value, knots, knots == knot) for knot in knots}
    return cells.map(hats).fillna(0).to_numpy()


def test_a_reader_can_score_from_the_tables_alone(model):
    frame = journeys(25, seed=5)
    frame.loc[:3, "distance"] = np.nan
    found, time = model.contributions(frame), frame.departure.dt
    frame["departure.hour"] = time.hour + time.minute / 60
    frame["departure.weekday"] = time.day_name()
    for name, table in model.tables.items():
        for k, row in frame.iterrows():
            share = np.prod([shares(table[axis], row[axis]) for axis in table.columns[:-2]], axis=0)
            effect = share @ table.effect if share.any() else table.attrs["unseen"]
            assert effect == pytest.approx(found[name][k], abs=1e-9)
    unseen = model.contributions(frame.assign(origin="nowhere")).origin
    np.testing.assert_allclose(unseen, model.tables["origin"].attrs["unseen"])


def test_a_sparse_cross_lists_its_own_cells_and_what_any_other_row_gets(model):
    name, frame = "origin × carrier × distance", odd_journeys()
    table = model.tables[name]
    assert len(table) == model.encoding.tables[-1].size
    assert sum(map(len, model.tables.values())) == model.encoding.terms
    listed = {*zip(table.origin, table.carrier.fillna(""), strict=True)}
    pairs = zip(frame.origin, frame.carrier.fillna(""), strict=True)
    other = [pair not in listed for pair in pairs]
    assert sum(other) > 100
    np.testing.assert_allclose(model.contributions(frame)[name][other], table.attrs["unseen"])


@pytest.mark.parametrize("knots", [0, 5])
@pytest.mark.slow
def test_linear_models_of_every_kind_of_column(knots):
    train, frame = varied(0), varied(1)
    model = fit(train, knots=knots, passes=2)
    found, tables = model.contributions(frame), model.tables
    names = {"base (column)", "x1", "rows", "job", "vector", "tags", "user + shop"}
    assert set(tables) == names == {effect.column for effect in model.training.effects}
    np.testing.assert_allclose(found.sum(axis=1), model.decision_function(frame), rtol=0, atol=1e-9)
    np.testing.assert_allclose(model.contributions(train).mean().drop("base"), 0, atol=1e-4)
    assert list(tables["rows"]) == ["rows (column)", "effect", "rows"]
    jobs = tables["job"].set_index("job").rows
    assert jobs["cook"] == pytest.approx((train.job == "cook").sum())
    x1 = tables["x1"]
    (gap,) = x1[x1.x1.isna()].itertuples()
    assert gap.rows == pytest.approx(train.x1.isna().sum())
    np.testing.assert_allclose(
        found.x1[frame.x1.isna()], gap.effect + x1.effect[x1.x1 == "every row"].sum()
    )
    assert all(len(table) for table in tables.values())


def test_a_version_1_model_has_tables_without_rows():
    model = fsauc_dist.load(FIXTURES / "model-1.json")
    frame = pd.read_parquet(FIXTURES / "synthetic.parquet")
    found = model.contributions(frame).sum(axis=1)
    np.testing.assert_allclose(found, model.decision_function(frame), rtol=0, atol=1e-9)
    assert all(table.rows.isna().all() for table in model.tables.values())


def test_scorecard_points(model):
    frame, card = odd_journeys(), model.scorecard(points=500, odds=20, pdo=40)
    probability = model.predict_proba(frame)
    expected = 500 + 40 * np.log2((1 - probability) / probability / 20)
    np.testing.assert_allclose(card.score(frame), expected, rtol=0, atol=1e-7)
    points = card.contributions(frame)
    np.testing.assert_allclose(points.sum(axis=1), card.score(frame), rtol=0, atol=1e-9)
    assert list(card) == list(model.tables) and (points.base == card.base).all()
    effect = model.tables["origin"].effect
    np.testing.assert_allclose(card["origin"].points, -40 / np.log(2) * effect, atol=1e-6)
    with pytest.raises(FsaucError, match="odds must be a number above 0"):
        model.scorecard(odds=0)


def test_reasons_and_lazy_contributions(model, tmp_path):
    frame = odd_journeys().assign(id=np.arange(2000))
    data, expected = write(frame, tmp_path / "data"), model.contributions(frame)
    some = model.contributions(data, where=[("id", "<", 10)]).compute()
    np.testing.assert_allclose(some, expected[:10])

    fsauc_dist.predict(model, data, tmp_path / "out", "id", reasons=12)
    found = pd.read_parquet(tmp_path / "out").set_index("id").filter(regex=r"reason_\d+$")
    assert list(found) == [f"reason_{k}" for k in range(1, 13)]
    for k, row in expected.drop(columns="base")[::40].iterrows():
        assert list(found.loc[k].dropna()) == list(row[row > 0].sort_values().index[::-1])


@pytest.mark.parametrize("reasons", [-1, 1.5, True, "4"])
def test_reasons_must_be_a_count(model, rows, tmp_path, reasons):
    with pytest.raises(FsaucError, match="reasons must be a whole number"):
        fsauc_dist.predict(model, rows, tmp_path / "out", reasons=reasons)


def test_editing_never_appears_to_work(model):
    before = model.coefficients.copy(), model.tables["origin"].copy()
    for edited in model.w, pickle.loads(pickle.dumps(model)).w:
        with pytest.raises(ValueError, match="read-only"):
            edited[0] = 9
    with pytest.raises(TypeError):
        model.tables["origin"] = None
    coefficients, table = model.coefficients, model.tables["origin"]
    with pytest.raises(ValueError, match="read-only"):
        coefficients.iloc[0] = 9
    with suppress(ValueError):
        table.loc[0, "effect"] = 9
    table["effect"] = 0
    assert model.coefficients.equals(before[0]) and model.tables["origin"].equals(before[1])
    with pytest.raises(KeyError, match="Did you mean 'origin'"):
        model.tables["orign"]


def test_reading_a_model_does_not_grow_its_pickle(rows):
    model = table_model(rows)
    size = len(pickle.dumps(model))
    assert dict(model.tables) and len(model.coefficients) and len(model.contributions(rows))
    assert len(pickle.dumps(model)) == size


def test_the_summary_names_the_kind_and_escapes_text(model):
    linear = fit(mixed(500).rename(columns={"x0": "a\x1b[2J"}), solver="exact").summary()
    assert "\x1b" not in linear and r"a\x1b[2J" in linear
    assert "linear: 4 tables" in linear and 'terms="tables"' in linear
    assert "tables: 9 tables (5 over one column, 3 over two, 1 over three)" in model.summary()
    assert "terms=" not in model.summary()
