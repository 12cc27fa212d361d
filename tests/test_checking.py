"""Segments, other scores, calibration, drift, and the warnings of scoring."""

import json
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, compare, drift, evaluate, fit
from tests.helpers import mixed, write
from tests.table_models import journeys, table_model

FIXTURES = Path(__file__).parent / "fixtures"


def customers(rows, seed):
    frame, rng = mixed(rows, seed, users=9000), np.random.default_rng(seed)
    frame["gains"] = np.where(rng.random(rows) < 0.02, rng.lognormal(7, 0.3, rows), 0)
    frame["code"] = [f"C{k}" for k in rng.integers(0, 400, rows)]
    return frame


@pytest.fixture(scope="module")
def model():
    return fit(customers(8000, 0), passes=2)


@pytest.fixture(scope="module")
def fresh():
    return customers(4000, 1)


@pytest.fixture
def silence():
    with warnings.catch_warnings():
        warnings.simplefilter("error", FsaucWarning)
        yield


def test_segments_and_losses_equal_scikit_learns(tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr("fsauc_dist.scoring.sorting.RUN_ROWS", 700)
    frame, rng = mixed(6000).round(0), np.random.default_rng(0)
    model = fit(frame, solver="exact")
    frame["w"] = rng.lognormal(size=6000)
    frame["shop"] = pd.array(2**60 + rng.geometric(0.15, 6000), "Int64")
    frame.loc[:99, "shop"] = None
    frame["s"] = model.decision_function(frame)
    result = evaluate(model, write(frame, tmp_path), weight="w", by="shop")

    groups = frame.groupby("shop", dropna=False)
    aucs = np.array(
        [
            metrics.roc_auc_score(g.y, g.s, sample_weight=g.w) if g.y.nunique() > 1 else np.nan
            for _, g in groups
        ]
    )
    found, both = result.segments, ~np.isnan(aucs)
    assert list(found.index[:-1]) == sorted(frame.shop.dropna().unique()) and not both.all()
    np.testing.assert_allclose(found.auc, aucs, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(found[["rows", "positives"]], groups.y.agg(["size", "sum"]))
    assert result.group_auc == pytest.approx(np.average(aucs[both], weights=found.rows[both]))
    given = {"y_true": frame.y, "sample_weight": frame.w}
    assert result.log_loss == pytest.approx(
        metrics.log_loss(frame.y, expit(frame.s), sample_weight=frame.w)
    )
    assert result.brier == pytest.approx(metrics.brier_score_loss(y_proba=expit(frame.s), **given))
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["segments"]["rows"][-1] == 100


@pytest.mark.slow
def test_segments_of_other_types(model, fresh, tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(fresh.index % 3, "D")
    for values in days, pd.Categorical(fresh.job), fresh.x1.round() * 0, fresh.x0 > 0:
        result = evaluate(model, fresh, by=values)
        assert sorted(result.segments.rows) == sorted(pd.Series(values).value_counts(dropna=False))
        assert "Group AUC" in str(result) and json.dumps(result.to_dict(), allow_nan=False)
    fresh.assign(shop=np.array(["01", "1"])[fresh.index % 2]).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert list(evaluate(model, tmp_path / "a.csv", by="shop").segments.index) == ["01", "1"]
    with pytest.raises(FsaucError, match=r"no column 'jb' for 'by'.*'job'"):
        evaluate(model, fresh, by="jb")
    with pytest.raises(FsaucError, match=r"'tags'.*cannot name segments"):
        evaluate(model, fresh.assign(tags=[["a"]] * len(fresh)), by="tags")


def test_against_a_column_equals_comparing_with_its_model(model, fresh):
    other = fit(fresh, features=["x0"], solver="exact")
    frame = fresh.assign(old=other.predict_proba(fresh))
    result, expected = evaluate(model, frame, against="old"), compare(model, other, frame, by="job")
    assert result.against.difference == pytest.approx(expected.difference)
    assert result.against.difference_interval == pytest.approx(expected.difference_interval)
    assert result.auc == expected.first.auc and np.isnan(result.against.second.log_loss)
    assert expected.second.group_auc == evaluate(other, frame, by="job").group_auc
    assert "Model less other" in str(result) and json.dumps(result.to_dict(), allow_nan=False)
    sure = evaluate(model, frame.assign(old=np.where(frame.y, np.inf, -np.inf)), against="old")
    assert sure.against.second.auc == pytest.approx(1)
    assert np.isfinite(sure.against.difference_interval).all()
    with pytest.raises(FsaucError, match=r"'x1'.*missing values"):
        evaluate(model, frame, against="x1")


def test_calibrating_is_a_logistic_fit_that_keeps_the_rest(tmp_path, small_blocks):
    model, frame, rng = table_model(journeys()), journeys(40_000, 2), np.random.default_rng(0)
    scores = model.decision_function(frame)
    frame["y"], frame["w"] = 1 * (rng.random(40_000) < expit(2 * scores + 1)), rng.random(40_000)
    new = model.calibrate(write(frame, tmp_path), weight="w")
    peer = LogisticRegression(C=1e9, tol=1e-9).fit(scores[:, None], frame.y, frame.w)
    found = new.decision_function(frame)
    np.testing.assert_allclose(found, peer.decision_function(scores[:, None]), atol=2e-3)
    np.testing.assert_array_equal(model.decision_function(frame), scores)
    spreads = (m.training.effects[0].spread for m in (new, model))
    assert np.divide(*spreads) == pytest.approx(found.std() / scores.std())
    pd.testing.assert_frame_equal(drift(new, tmp_path), drift(model, frame))


def test_calibrating_on_poor_labels(model, fresh):
    with pytest.raises(FsaucError, match="only one class"):
        model.calibrate(fresh.assign(y=1))
    with pytest.warns(FsaucWarning, match="no better than chance"):
        flat = model.calibrate(fresh.assign(y=1 - fresh.y))
    assert evaluate(flat, fresh).auc == pytest.approx(evaluate(model, fresh).auc)


@pytest.mark.parametrize("rows", [30, 300, 4000])
def test_new_rows_from_the_same_source_raise_nothing(model, fresh, silence, rows):
    found = drift(model, fresh[:rows].drop(columns="y"))
    assert list(found.index) == [*model.encoding.columns, "score"] and not found.flagged.any()
    assert found.missing["x1"] == pytest.approx(fresh.x1[:rows].isna().mean())
    assert found.expected_unseen["user"] == pytest.approx(np.exp(-8000 / 9000), abs=0.03)
    model.decision_function(fresh[:rows])


@pytest.mark.parametrize(
    ("column", "change", "reason"),
    [
        ("code", lambda x: x.str.lower(), "100% unseen"),
        ("user", lambda x: x.str.upper(), "% unseen"),
        ("job", lambda x: None, "100% missing"),
        ("x1", lambda x: np.nan, "100% missing"),
        ("x0", lambda x: x * 60, "moved"),
        ("x2", lambda x: x / 60, "moved"),
        ("gains", lambda x: x * 60, "moved"),
        ("gains", lambda x: x / 60, "moved"),
    ],
)
def test_drift_flags_the_changed_column_alone(model, fresh, column, change, reason):
    found = drift(model, fresh.assign(**{column: change(fresh[column])})).drop("score")
    assert list(found.index[found.flagged]) == [column] and reason in found.reason[column]


def test_weights_do_not_hide_the_levels_met_once():
    frame = customers(8000, 0).assign(w=np.where(np.arange(8000) % 2, 10, 1))
    model = fit(frame, weight="w", passes=1, refine=0)
    expected = drift(model, frame).expected_unseen["user"]
    assert expected >= (frame.user.value_counts() == 1).sum() / 8000 - 0.02


def test_psi_equals_its_formula(model, fresh):
    moved, train = fresh.assign(x0=fresh.x0.clip(-3, 2) + 0.5), customers(8000, 0)
    edges = [-np.inf, *train.x0.quantile([*np.arange(1, 10) / 10, 0.99, 0.997]), np.inf]
    p, q = (np.histogram(f.x0, edges)[0].clip(0.5) / len(f) for f in (train, moved))
    assert drift(model, moved).psi["x0"] == pytest.approx((p - q) @ np.log(p / q), rel=0.05)


def test_a_timestamp_drifts_by_its_cycles_and_not_by_its_date():
    model, frame = table_model(journeys()), journeys(seed=3)
    later = frame.assign(departure=frame.departure + pd.Timedelta(days=400))
    assert not drift(model, later).flagged.any()
    assert drift(model, later.assign(departure=later.departure.dt.floor("D"))).flagged["departure"]
    with pytest.raises(FsaucError, match="no rows"):
        drift(model, frame, where=[("y", ">", 1)])


def test_a_version_1_model_cannot_drift_but_warns(silence):
    model = fsauc_dist.load(FIXTURES / "model-1.json")
    frame = pd.read_parquet(FIXTURES / "synthetic.parquet")
    with pytest.raises(FsaucError, match="no training distributions"):
        drift(model, frame)
    model.decision_function(frame)
    listed = next(axis.column for axis in model.encoding.axes if axis.known)
    with pytest.warns(FsaucWarning, match=f"'{listed}'.*never saw"):
        model.decision_function(frame.assign(**{listed: "new"}))


@pytest.mark.parametrize(
    "use",
    [
        lambda m, f, out: m.decision_function(f),
        lambda m, f, out: m.predict_proba(dd.from_pandas(f, 2)).compute(),
        lambda m, f, out: m.contributions(write(f, out)).compute(),
        lambda m, f, out: m.calibrate(f),
        lambda m, f, out: fsauc_dist.predict(m, f, out),
        lambda m, f, out: evaluate(m, f),
        lambda m, f, out: compare(fit(f, features=["x0"], solver="exact"), m, f),
    ],
)
def test_every_way_of_scoring_warns(model, fresh, tmp_path, use):
    frame = fresh.assign(code=fresh.code.str.lower(), x2=np.nan, user=fresh.user.str.upper())
    with pytest.warns(FsaucWarning) as caught:
        use(model, frame, tmp_path / "out")
    said = " ".join(str(warning.message) for warning in caught)
    assert all(words in said for words in ("'code' has a level", "'user' has a", "'x2' is missing"))
    assert "'x1'" not in said


def test_a_handful_of_odd_rows_is_not_warned_of(model, fresh, silence):
    model.decision_function(fresh[:10].assign(code="new", x2=np.nan))
    model.decision_function(fresh.assign(code=fresh.code.mask(fresh.index < 100, "new")))
