"""Training a scorecard's steps."""

import sqlite3
from contextlib import closing

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from tests.helpers import auc, labelled, write

GRADES = ["low", "fair", "good", "high", "best"]


def loans(rows=8000, seed=0):
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, rows), rng.lognormal(10.5, 0.5, rows)
    bureau, grade, job = rng.normal(600, 70, rows).round(), *rng.integers(0, [[5], [12]], (2, rows))
    odds = 1.0 * (age < 30) + 0.7 * (age >= 65) - 1.2 * (income >= 40_000) + 0.8 * (job % 3 == 0)
    coded = rng.random(rows) < 0.04
    odds += np.where(coded, 1.5, (600 - bureau) / 90) + np.array([1, 0.2, 0.7, -0.3, -0.9])[grade]
    frame = pd.DataFrame({"age": age * 1.0, "income": income, "job": [f"j{k}" for k in job]})
    frame["bureau"] = np.where(coded, 999, bureau)
    frame["grade"] = pd.Categorical.from_codes(grade, GRADES, ordered=True)
    frame.loc[rng.random(rows) < 0.03, "age"] = np.nan
    return labelled(frame.assign(day=np.arange(rows) // 20), odds - 1.5, seed)


def card(frame=None, **options):
    frame = loans() if frame is None else frame
    return fit(frame, terms="steps", **{"exclude": ["day"], "special": {"bureau": [999]}} | options)


def axis_of(model, name):
    return next(table.axes[0] for table in model.encoding.tables if table.name == name)


def ranges(model, name):
    table = model.tables[name]
    return table[table[name].str.startswith("[", na=False)]


def test_edges_fall_on_the_round_numbers_where_the_risk_changes():
    model = card(loans(20_000))
    assert {30, 65} <= set(axis_of(model, "age").edges)
    assert 40_000 in axis_of(model, "income").edges
    assert "j0, j3, j6, j9" in set(model.tables["job"].job)


@pytest.mark.parametrize(("max_bins", "min_bin"), [(2, 0.005), (3, 0.3), (12, 0.15), (6, 0.5)])
def test_steps_are_as_few_and_as_large_as_asked(max_bins, min_bin):
    frame = loans()
    model = card(frame, max_bins=max_bins, min_bin=min_bin)
    assert "bureau" in model.tables
    for name, table in model.tables.items():
        steps = table[table[name].notna() & (table[name] != "999")]
        assert len(steps) <= max_bins and steps.rows.min() >= min_bin * len(frame), name


def test_the_users_bins_are_kept_even_where_they_gain_nothing():
    frame = loans().assign(noise=lambda f: f.index % 97 / 10)
    bins = {"age": [50, 21.5], "noise": [3.33], "job": [["j1", "j0"], ["j2", "absent"]]}
    with pytest.warns(FsaucWarning, match="'absent', which few or no rows have"):
        model = card(frame, bins=bins, max_bins=2, max_tables=3)
    assert set(model.tables) == set(bins)
    assert ranges(model, "age").age.tolist() == ["[-inf, 21.5)", "[21.5, 50)", "[50, inf)"]
    assert ranges(model, "noise").rows.tolist() == np.bincount(frame.noise >= 3.33).tolist()
    assert model.tables["job"].job.tolist()[:2] == ["j0, j1", "absent, j2"]


@pytest.mark.parametrize("bins", [None, {"age": [25, 30, 45, 65], "bureau": [500, 600, 700]}])
def test_monotone_steps_never_turn_back_and_a_special_code_stands_apart(bins):
    model = card(monotone={"age": -1, "bureau": -1, "grade": -1}, bins=bins)
    for name in "age", "bureau":
        effects = ranges(model, name).effect
        assert effects.is_monotonic_decreasing and np.ptp(effects) > 0.4
    bureau = model.tables["bureau"].set_index("bureau").effect
    assert bureau["999"] > bureau.iloc[-1] + 1.5
    scores = model.decision_function(loans()[:1].loc[[0] * 5].assign(grade=GRADES))
    assert (np.diff(scores) <= 1e-12).all() and np.ptp(scores) > 1


def by_grade(model, grades=GRADES):
    return model.decision_function(loans()[:1].loc[[0] * len(grades)].assign(grade=grades))


@pytest.mark.parametrize("groups", [[GRADES[3:]], [GRADES[3:], GRADES[:3]]])
def test_monotone_groups_follow_the_levels_order_however_they_are_given(groups):
    scores = by_grade(card(monotone={"grade": -1}, bins={"grade": groups}))
    assert scores[0] == scores[2] > scores[3] + 0.5 and scores[3] == scores[4]
    with pytest.raises(FsaucError, match=r"'grade' is monotone.*neighbouring"):
        card(monotone={"grade": -1}, bins={"grade": [["fair"]]})


@pytest.mark.parametrize("terms", ["steps", "curves"])
def test_an_update_keeps_an_ordered_category_monotone(terms):
    frame = loans()
    old = fit(frame[frame.grade != "fair"], terms=terms, monotone={"grade": -1})
    for model in old, fit(frame, init=old):
        assert (np.diff(by_grade(model)) <= 1e-6).all() and np.ptp(by_grade(model)) > 1
    with pytest.warns(FsaucWarning, match=r"'grade' has new levels.*Train afresh"):
        fit(frame.assign(grade=frame.grade.cat.rename_categories({"fair": "new"})), init=old)


@pytest.mark.parametrize(
    "options", [{"max_bins": 2}, {"bins": {"t.weekday": [["Saturday", "Sunday"]]}}], ids=str
)
def test_weekdays_are_grouped_into_steps(options):
    t = pd.Series(pd.date_range("2022-01-01", periods=3000, freq="7h"))
    frame = labelled(t.to_frame("t"), 2.0 * (t.dt.dayofweek > 4) - 1)
    model = fit(frame, terms="steps", **options)
    for own in model, fit(frame[::2], init=model):
        table = own.tables["t.weekday"].dropna(subset="t.weekday").set_index("t.weekday")
        assert len(table) == 2 and table.effect["Saturday, Sunday"] > 1
    with pytest.raises(FsaucError, match="groups of days"):
        fit(frame, terms="steps", bins={"t.weekday": [["Sat"]]})


def test_a_card_of_dates_and_an_edited_unseen_level_give_reasons_in_sqlite():
    t = pd.Series(pd.date_range("2022-01-01", periods=3000, freq="7h"))
    frame = pd.DataFrame({"t": t, "band": pd.cut(t.dt.hour % 3, 3)})
    frame = labelled(frame, 2.0 * (t.dt.day > 25) + t.dt.hour % 3 - 2)
    model = fit(frame, terms="steps", max_tables=2)
    table = model.tables["band"].copy()
    table.attrs["unseen"] = 0.5
    model = model.edit({"band": table})
    with closing(sqlite3.connect(":memory:")) as database:
        frame[::40].astype(str).to_sql("t", database)
        database.executescript(model.to_sql_script("t", "sqlite", reasons=1))
        found = [name for (name,) in database.execute("SELECT reason_1 FROM scores")]
    rows = frame[::40].to_dict("records")
    assert found == [model.reasons_one(row, 1)["reason_1"] for row in rows]
    assert {"t.monthday", "band"} <= {*found}


@pytest.mark.parametrize("form", ["pandas", "polars", "dask", "parquet", "dask parquet", "sorted"])
def test_an_ordered_category_keeps_its_order(tmp_path, form):
    frame = loans()
    data = {
        "pandas": lambda: frame,
        "polars": lambda: (
            pl.from_pandas(frame).cast({"grade": pl.String}).cast({"grade": pl.Enum(GRADES)})
        ),
        "dask": lambda: dd.from_pandas(frame, 3),
        "parquet": lambda: write(frame, tmp_path),
        "dask parquet": lambda: dd.read_parquet(write(frame, tmp_path)),
        "sorted": lambda: write(frame.sort_values("grade", ascending=False), tmp_path, 6),
    }[form]()
    steps = card(data, max_bins=3).tables["grade"].grade.dropna()
    assert len(steps) == 3 and ", ".join(steps) == ", ".join(GRADES)


@pytest.mark.parametrize("terms", ["linear", "curves", "tables", "steps"])
def test_a_special_code_has_its_own_cell_in_every_kind_of_model(terms):
    frame = loans().drop(columns="day")
    model = fit(frame, terms=terms, special={"bureau": [999]}, monotone={"bureau": -1})
    found = model.predict_proba(frame)[frame.bureau == 999].mean()
    assert found == pytest.approx(frame.y[frame.bureau == 999].mean(), abs=0.04)
    scores = model.decision_function(frame.loc[[0] * 3].assign(bureau=[700, 998, 999]))
    assert scores[1] <= scores[0] < scores[2] - 1.5


def test_an_undeclared_code_in_a_monotone_column_is_named():
    with pytest.warns(FsaucWarning, match=r"'bureau'.*999.*special="):
        card(special=None, monotone={"bureau": -1})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"time": "day", "exclude": None},
        {"shard_rows": 1500},
        {"time": "day", "exclude": None, "shard_rows": 1500},
    ],
    ids=str,
)
def test_each_steps_evidence_equals_counting(tmp_path, small_blocks, options):
    frame = loans()
    model = card(write(frame, tmp_path, 5), **options)
    effects = model.contributions(frame)
    assert len(model.tables) == 5
    for name, table in model.tables.items():
        steps = table[table.rows > 0.5].sort_values("effect")
        counted = frame.y.groupby(effects[name]).agg(["size", "sum"]).to_numpy()
        np.testing.assert_array_equal(steps[["rows", "positives"]], counted)
        shares = (
            (counted[:, 0] - counted[:, 1]) / (frame.y == 0).sum(),
            counted[:, 1] / frame.y.sum(),
        )
        woe = np.log(shares[0] / shares[1])
        np.testing.assert_allclose(steps.woe, woe, atol=1e-6)
        assert table.attrs["iv"] == pytest.approx((shares[0] - shares[1]) @ woe)


def test_an_update_keeps_the_steps_and_adds_up_their_rows():
    model, new = card(), loans(seed=1)
    updated = fit(new, init=model)
    assert updated.encoding == model.encoding
    for table in updated.tables.values():
        assert table.rows.sum() == 16_000
        assert table.positives.sum() == loans().y.sum() + new.y.sum()


@pytest.mark.parametrize("terms", ["linear", "steps", "pairs"])
def test_frozen_tables_stay_while_the_others_move(terms):
    model = fit(loans(4000), terms=terms, exclude=["day"], special={"bureau": [999]})
    new = loans(seed=1).assign(y=lambda f: 1 - f.y)
    updated = fit(new, init=model, frozen=["age", "job"], decay=0)
    before, after = model.contributions(new), updated.contributions(new)
    np.testing.assert_allclose(after[["age", "job"]], before[["age", "job"]], atol=1e-6)
    assert before.bureau.corr(after.bureau) < -0.8
    with pytest.raises(FsaucError, match=r"frozen cannot use 'jb'.*'job'"):
        fit(new, init=model, frozen=["jb"])


@pytest.mark.parametrize("terms", ["linear", "steps", "tables"])
def test_an_offset_is_added_and_is_not_learnt_again(terms):
    x, u = np.random.default_rng(0).standard_normal((2, 10_000))
    frame = labelled(pd.DataFrame({"x": x, "u": u, "prior": 1.5 * x - 3}), 1.5 * x + u - 1)
    model = fit(frame, terms=terms, offset="prior")
    scores = model.decision_function(frame)
    moved = model.decision_function(frame.assign(prior=frame.prior + 2))
    np.testing.assert_allclose(moved - scores, 2)
    assert np.polyfit(x, scores, 1)[0] == pytest.approx(1.5, abs=0.1)
    assert model.predict_proba(frame).mean() == pytest.approx(frame.y.mean(), abs=0.003)


def test_a_cross_of_steps_is_small_and_learnt():
    x, u = np.random.default_rng(0).standard_normal((2, 6000))
    frame = labelled(pd.DataFrame({"x": x, "u": u}), 1.5 * np.sign(x * u))
    model = fit(frame, terms="steps", crosses=[("x", "u")], max_bins=4)
    assert len(model.tables["x × u"]) <= 25 and auc(model, frame) > 0.78


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_value_at_an_edge_or_code_is_there_at_any_precision(dtype):
    x = np.resize([0.5, 0.7, 0.9, 99.9], 2000).astype(dtype)
    frame = labelled(pd.DataFrame({"x": x}), np.resize([-2, 1, 1, -1], 2000))
    model = fsauc_dist.fit(frame, terms="steps", bins={"x": [0.7]}, special={"x": [99.9]})
    below, at, above, code = model.decision_function(frame[:4])
    assert below < code < at == above
    assert [model.score_one({"x": value}) for value in (0.7, 99.9)] == pytest.approx([at, code])
