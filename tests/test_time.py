"""Training with `time=`, and a model's lineage."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from tests.helpers import assert_identical, auc, crosses_of, labelled, payments, write

KINDS = {
    "timestamp": lambda at: at,
    "zoned": lambda at: at.dt.tz_localize("Asia/Tokyo"),
    "date": lambda at: at.dt.date,
    "number": lambda at: (at - at.min()).dt.days,
}


@pytest.mark.parametrize("terms", ["linear", "pairs"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_latest_rows_are_held_out_and_named(kind, terms):
    frame = payments().assign(at=lambda f: KINDS[kind](f["at"]))
    late = frame["at"] >= frame["at"].sort_values().iloc[4000]
    model = fit(frame, time="at", validation=0.2, terms=terms, passes=1)
    assert model.training.rows == 4000
    assert model.training.validation_auc == pytest.approx(auc(model, frame[late]), abs=1e-9)
    first, last = ("80", "99") if kind == "number" else ("2024-03-21", "2024-04-09")
    assert model.training.held_out.startswith(f"the latest 20% of the rows: at {first}")
    assert f"to {last}" in model.training.held_out in model.summary()
    assert kind != "number" or "at" not in model.encoding.columns


def test_held_out_rows_do_not_shape_a_table_model():
    frame = payments()
    late = frame["at"] >= "2024-03-21"
    other = frame.assign(y=frame.y ^ late, x=frame.x + 5 * late, shop=frame.shop.mask(late, "new"))
    assert_identical(*(fit(f, time="at", validation=0.2, terms="pairs") for f in (frame, other)))


def test_a_random_hold_out_says_so_and_names_a_time():
    summary = fit(payments(), validation=0.2, terms="curves").summary()
    assert "a random 20% of the rows" in summary and "time='at'" in summary


@pytest.mark.parametrize("terms", ["curves", "steps"])
def test_recent_rows_weigh_more(terms):
    x, day = np.random.default_rng(0).standard_normal(10_000), np.arange(10_000) // 10
    frame = labelled(pd.DataFrame({"x": x, "day": day}), x * (day - 500) / 250)
    for sign in 1, -1:
        model = fit(frame.assign(day=sign * day), time="day", terms=terms)
        assert sign * np.diff(model.decision_function(pd.DataFrame({"x": [-1, 1]})))[0] > 0.4


def test_a_cross_that_held_in_one_period_only_is_not_chosen():
    (a, b), day = np.random.default_rng(0).integers(0, 4, (2, 15_000)), np.arange(15_000) // 150
    frame = pd.DataFrame({"a": a, "b": b}).map("k{}".format).assign(day=day)
    frame = labelled(frame, 0.4 * (a - b) + 2.0 * (-1) ** (a + b) * (day // 20 == 2))
    assert crosses_of(fit(frame, terms="pairs", exclude=["day"]))
    assert not crosses_of(fit(frame, terms="pairs", time="day"))


@pytest.mark.parametrize("terms", ["linear", "pairs"])
def test_empty_and_wholly_held_out_partitions(terms):
    frame = payments().sort_values("at", ignore_index=True)
    lazy = dd.from_pandas(frame, 10)
    lazy = lazy[
        (lazy["at"] >= "2024-01-21") & ((lazy["at"] < "2024-02-10") | (lazy["at"] >= "2024-02-20"))
    ]
    options = {"time": "at", "validation": 0.3, "terms": terms, "engine": "local", "passes": 2}
    found, expected = fit(lazy, **options), fit(lazy.compute(), **options)
    assert found.training.held_out == expected.training.held_out
    assert found.training.rows == expected.training.rows == 2450
    assert found.training.validation_auc == pytest.approx(
        expected.training.validation_auc, abs=0.01
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="at"), "no column 'at'"),
        (lambda f: f.assign(at=[[1.0]] * len(f)), "'at' is list.*, so it cannot be the time"),
        (lambda f: f.assign(at=3), "one time for every row"),
        (lambda f: f.assign(at=f["at"].mask(f.index == 7)), "'at'.*rows with no time"),
        (lambda f: f.assign(y=f.y * (f["at"] < "2024-03-01")), "both classes"),
        (lambda f: f.assign(y=f.y * (f["at"] > "2024-04-01")), "class"),
        (lambda f: f[:0], "no rows"),
    ],
)
@pytest.mark.parametrize("terms", ["linear", "steps"])
def test_times_that_cannot_split_the_rows_are_refused(change, message, terms):
    with pytest.raises(FsaucError, match=message):
        fit(change(payments(500)), time="at", validation=0.2, terms=terms)


@pytest.mark.parametrize("terms", ["linear", "steps"])
def test_lineage_lists_each_fit_and_update(tmp_path, terms):
    frame = payments()
    early, late = frame[frame["at"] < "2024-03-01"], frame[frame["at"] >= "2024-03-01"]
    fit(late, init=fit(early, time="at", terms=terms, passes=1)).save(tmp_path / "model.json")
    model = fsauc_dist.load(tmp_path / "model.json")
    lineage = model.lineage
    assert lineage.action.tolist() == ["fit", "update"] and lineage.digest.nunique() == 2
    for entry, rows in zip(lineage.itertuples(), (early, late), strict=True):
        assert (entry.rows, entry.release) == (len(rows), fsauc_dist.__version__)
        ends = pd.Timestamp(entry.time_start), pd.Timestamp(entry.time_end)
        assert ends == (rows["at"].min(), rows["at"].max())
        assert entry.options["terms"] == terms and entry.digest in model.summary()


@pytest.mark.parametrize(
    "options", [{"passes": 1}, {"terms": "curves"}, {"terms": "steps", "max_tables": 1}], ids=str
)
def test_an_update_with_rows_that_the_model_has_had_says_so(tmp_path, options):
    frame = payments(2000)
    model = fit(frame, **options)
    for again in frame, write(frame.sample(frac=1, random_state=0), tmp_path):
        with pytest.warns(FsaucWarning, match="already learnt these rows"):
            assert fit(again, init=model) is model
    with warnings.catch_warnings(action="error", category=FsaucWarning):
        fit(frame, init=model, decay=0)
        later = fit(
            payments(2000, seed=1), init=model, validation=frame[[*model.encoding.columns, "y"]]
        )
        fit(payments(2000, seed=2)[[*model.encoding.columns, "y"]], init=model)
    with pytest.warns(FsaucWarning, match="already learnt these rows"):
        fit(frame, init=later)


@pytest.mark.parametrize("terms", ["curves", "steps"])
@pytest.mark.parametrize("yearly", [False, True])
def test_one_years_incident_is_not_a_season(terms, yearly):
    rng = np.random.default_rng(5)
    days, x = rng.uniform(0, 1095, 12_000), rng.standard_normal(12_000)
    frame = pd.DataFrame({"t": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"), "x": x})
    burst = (abs(days % 365 - 50) < 15) & ((days // 365 == 1) | yearly)
    model = fit(labelled(frame, x - 2 + 3 * burst), terms=terms, time="t")
    later = pd.DataFrame({"t": pd.to_datetime(["2024-02-19", "2024-08-19"]), "x": 0.0})
    rise = -np.diff(model.decision_function(later))[0]
    assert rise > 2 if yearly else rise < 0.6
