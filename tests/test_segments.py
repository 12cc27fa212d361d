"""Cut-offs, segments and periods, against brute force."""

import json
import pickle
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn import metrics

from fsauc_dist import FsaucError, compare, drift, evaluate, fit
from tests.helpers import mixed, write
from tests.table_models import applications, journeys, step_model, table_model
from tests.test_evaluation import delong_terms

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


@pytest.fixture(scope="module")
def model():
    return fit(mixed(3000).round(0), solver="exact", refine=0)


@pytest.fixture(scope="module")
def rows(model):
    """With many tied scores, and times that lie either side of midnight at the turn of a year."""
    frame, rng = mixed(3000, seed=1).round(0), np.random.default_rng(0)
    days = pd.to_timedelta(rng.choice([-400, -92, -31, -1, 0, 6, 7, 31, 91], 3000), "D")
    at = pd.Timestamp("1970-01-01") + days + pd.to_timedelta(rng.integers(-300, 300, 3000), "min")
    return frame.assign(
        s=model.decision_function(frame),
        w=rng.integers(0, 4, 3000),
        loss=np.where(rng.random(3000) < 0.1, np.nan, rng.lognormal(4, 1, 3000)),
        at=pd.Series(at).mask(frame.index % 97 == 0).dt.tz_localize("America/New_York"),
        shop=pd.array(2**60 + rng.geometric(0.4, 3000), "Int64"),
    )


@pytest.fixture
def spilling(monkeypatch, small_blocks):
    for name, size in (
        ("RUN_ROWS", 700),
        ("_CHUNK_ROWS", 50),
        ("_BLOCK_ROWS", 16),
        ("_RANGE_ROWS", 900),
    ):
        monkeypatch.setattr(f"fsauc_dist.scoring.sorting.{name}", size)
    monkeypatch.setattr("fsauc_dist.scoring.ranking._ROWS_IN_MEMORY", 0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_cutoffs_equal_brute_force(model, rows, tmp_path, spilling, weighted, tied):
    frame = rows.assign(w=rows.w if weighted else 1, x0=rows.x0 + (not tied) * rows.index / 1e4)
    result = evaluate(model, write(frame, tmp_path / "a"), weight="w", amount="loss")
    (tmp_path / "a").rename(tmp_path / "gone")
    frame = frame.assign(s=model.decision_function(frame)).query("w > 0")
    repeated, true = np.sort(frame.s.repeat(frame.w))[::-1], frame.w * frame.y
    shares = ["0.07", "0.0001", "1", "0.005", "0.3337", "0.55", "0.999", "0.07"]
    found = result.cutoffs(map(float, shares))
    for share, cut in zip(shares, found.itertuples(), strict=True):
        threshold = repeated[-(-Fraction(share) * len(repeated) // 1) - 1]
        flagged = frame.s >= threshold
        expected = {
            "Index": float(share),
            "threshold": threshold,
            "probability": expit(threshold),
            "rows": flagged.sum(),
            "positives": frame.y[flagged].sum(),
            "flagged": np.average(flagged, weights=frame.w),
            "precision": np.average(frame.y, weights=frame.w * flagged),
            "recall": np.average(flagged, weights=true),
            "fpr": np.average(flagged, weights=frame.w - true),
            "lift": np.average(flagged, weights=true) / np.average(flagged, weights=frame.w),
            "amount_caught": (true * frame.loss)[flagged].sum(),
            "amount_recall": np.average(flagged, weights=true * frame.loss.fillna(0)),
        }
        assert cut._asdict() == pytest.approx(expected, rel=1e-11)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).cutoffs(found.index), found)
    assert result.cutoffs(0).rows.item() == 0 and result.gini == 2 * result.auc - 1


def test_a_card_is_evaluated_in_its_whole_points():
    frame = applications()
    model = step_model(frame)
    card = model.scorecard(pdo=4, whole=True)
    points, paired = card.score(frame), compare(card, model, frame)
    assert paired.first.auc == pytest.approx(metrics.roc_auc_score(frame.y, -points), abs=1e-12)
    assert paired.difference != 0 and "points" not in paired.second.cutoffs()
    cut = evaluate(card, frame).cutoffs(0.1).iloc[0]
    assert cut.points == np.sort(points)[299] and cut.rows == (points <= cut.points).sum()
    pd.testing.assert_frame_equal(drift(card, frame), drift(model, frame))


def test_calibration_resolves_the_top(model):
    frame = mixed(100_000, seed=2)
    found, scores = evaluate(model, frame).calibration, model.predict_proba(frame)
    np.testing.assert_allclose(found.share.cumsum()[:4], [0.002, 0.005, 0.01, 0.05], atol=4e-5)
    top = np.argsort(-scores)[: round(found.share[0] * len(frame))]
    assert [*found.loc[0][:2]] == pytest.approx([scores[top].mean(), frame.y[top].mean()])


def brute_force(own):
    y, s, w = own.y.to_numpy() == 1, own.s.to_numpy(), own.w.to_numpy()
    found = {"rows": len(own), "positives": y.sum()}
    found |= dict.fromkeys(["auc", "auc_low", "auc_high", "ks"], np.nan)
    if 0 < y.sum() < len(y):
        (auc, terms), (fpr, tpr, _) = (
            delong_terms(s, y, w),
            metrics.roc_curve(y, s, sample_weight=w),
        )
        low, high = (auc + norm.ppf([0.025, 0.975]) * np.linalg.norm(terms)).clip(0, 1)
        found |= {"auc": auc, "auc_low": low, "auc_high": high, "ks": np.abs(tpr - fpr).max()}
    found |= {"predicted": expit(s) @ w / w.sum(), "observed": y @ w / w.sum()}
    found["log_loss"] = metrics.log_loss(y, expit(s), sample_weight=w, labels=[False, True])
    found["average_precision"] = (
        metrics.average_precision_score(y, s, sample_weight=w) if y.any() else np.nan
    )
    flagged = np.array([w[s > x].sum() < 0.3 * w.sum() for x in s])
    caught = w @ (flagged & y)
    return found | {"precision": caught / (w @ flagged), "recall": caught / (w @ y or np.nan)}


def starts(times, every):
    return times.dt.tz_localize(None).dt.to_period(PERIODS[every]).dt.start_time


def test_segments_of_several_columns_equal_brute_force(model, rows, tmp_path, spilling):
    frame = rows.assign(w=rows.w * np.random.default_rng(0).lognormal(size=3000))
    result = evaluate(
        model, write(frame, tmp_path), weight="w", by=["at", "shop"], every="year", share=0.3
    )
    groups = frame.query("w > 0").groupby([starts(frame["at"], "year"), "shop"], dropna=False)
    expected, found = pd.DataFrame([brute_force(own) for _, own in groups]), result.segments
    assert found.index.names == ["at", "shop"] and list(found) == list(expected)
    assert str(found.index.tolist()) == str([(at, int(shop)) for (at, shop), _ in groups])
    assert expected.auc.isna().any()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)
    np.testing.assert_allclose(found.auc, expected.auc, rtol=0, atol=1e-12)
    assert f"1969, {2**60 + 1}" in str(result)
    assert (
        len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["segments"]["segment"][0])
        == 2
    )


@pytest.mark.parametrize("every", PERIODS)
def test_periods_follow_the_local_clock_in_any_type(model, rows, tmp_path, every):
    at = rows["at"]
    expected = starts(at, every).value_counts(dropna=False).sort_index()
    text = at.map(pd.Timestamp.isoformat, na_action="ignore")
    forms = at, at.dt.tz_localize(None), at.dt.date, text, text.str[:10].astype("category")
    datas = [rows.assign(at=form) for form in forms]
    if every == "month":
        rows.to_csv(tmp_path / "a.csv", index=False, na_rep="NA")
        datas += [tmp_path / "a.csv", dd.from_pandas(rows, 3), rows.assign(at=text.str[:7])]
    for data in datas:
        found = evaluate(model, data, by="at", every=every, engine="local").segments.rows
        assert found.index.equals(expected.index) and list(found) == list(expected)
    beside = evaluate(model, rows.assign(at=text), by=["job", "at"], every=every).segments.rows
    assert list(beside.groupby("at", dropna=False).sum()) == list(expected)


def test_periods_of_a_zoned_feature_in_csv_follow_the_local_clock(rows, tmp_path):
    frame = rows[["x0", "at", "y"]]
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    timed = fit(frame, terms="curves", passes=1, engine="local")
    assert "at" in timed.encoding.columns
    found, expected = (evaluate(timed, d, by="at", every="day").segments for d in (path, frame))
    pd.testing.assert_frame_equal(found, expected)
    assert found.index.equals(
        starts(frame["at"], "day").value_counts(dropna=False).index.sort_values()
    )


def test_pandas_periods_name_segments(model, rows):
    by = [rows["at"].dt.tz_localize(None).dt.to_period("Q"), rows.x1 > 0]
    found = evaluate(model, rows, by=by).segments.rows
    assert str(found.to_dict()) == str(rows.groupby(by, dropna=False).size().to_dict())


def test_comparing_by_period(model, rows):
    other, options = (
        fit(rows[["x0", "y"]], solver="exact", refine=0),
        {"by": "at", "every": "month"},
    )
    found = compare(model, other, rows, amount="loss", **options)
    one, two = (evaluate(m, rows, amount="loss", **options) for m in (model, other))
    assert found.second.to_dict() == two.to_dict() and "1969-12" in str(found)
    np.testing.assert_array_equal(found.segments.difference, one.segments.auc - two.segments.auc)
    theirs = evaluate(model, rows, against="x0", **options).against.second
    assert theirs.segments.predicted.isna().all() and theirs.cutoffs().probability.isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "month"}, "pass by="),
        ({"by": "at", "every": "monthly"}, "one of 'day', 'week'"),
        ({"by": ["x0", "job"], "every": "day"}, "has none in 'x0', 'job'"),
        ({"by": "job", "every": "day"}, "'job'.*which is not a date"),
        ({"by": ["job", "shp"]}, "no column 'shp' for 'by'.*'shop'"),
        ({"amount": "job"}, "'job'.*should be a number"),
        ({"amount": np.full(3000, np.inf)}, "infinite amounts"),
    ],
)
def test_mistakes(model, rows, options, message):
    with pytest.raises(FsaucError, match=message):
        evaluate(model, rows, **options)


@pytest.mark.parametrize("shares", [[5], -0.1, np.nan, "1%", [[0.1]]])
def test_shares_are_from_zero_to_one(model, rows, shares):
    with pytest.raises(FsaucError, match="from 0 to 1"):
        evaluate(model, rows).cutoffs(shares)


@pytest.mark.parametrize("bins", [False, True])
def test_drift_by_period_is_drift_of_each_period(tmp_path, small_blocks, bins):
    model, frame = table_model(journeys()), journeys(6000, seed=3)
    weeks = starts(frame.departure, "week")
    frame.loc[weeks == "2024-03-11", "distance"] *= 3
    frame.loc[(weeks == "2024-03-18") & (frame.origin == "ATL"), "origin"] = "SFO"
    found = drift(model, write(frame, tmp_path), by="departure", every="week", bins=bins)
    assert list(found.index.unique("departure")) == sorted(set(weeks))
    for week, own in frame.groupby(weeks):
        alone = drift(model, own, bins=bins)
        pd.testing.assert_frame_equal(found.loc[week].loc[alone.index], alone)
    if not bins:
        assert found.flagged["2024-03-11", "distance"].item()
        assert not found.loc["2024-03-04"].flagged.any()
        moved = found.loc[pd.Timestamp("2024-03-18")].moved
        assert moved["origin"].startswith("(others): 0.0% to ") and "; ATL: " in moved["origin"]
        assert moved["distance"] == ""


def test_bins_are_named_in_the_users_values():
    model, frame = table_model(journeys()), journeys(seed=3)
    frame["departure"] = frame.departure.dt.floor("D") + pd.Timedelta(hours=3)
    found = drift(model, frame, bins=True)
    assert found.rows["origin"].to_dict() == frame.origin.value_counts().to_dict()
    assert found.rows["distance", "(missing)"] == frame.distance.isna().sum()
    ends = np.array([name.split(" to ") for name in found.rows["distance"].index[1:10]], float)
    counted = [frame.distance.between(low, high).sum() for low, high in ends]
    np.testing.assert_allclose(found.rows["distance"][1:10], counted, atol=3)
    low, high = map(float, found.share["departure.hour"].idxmax().split(" to "))
    assert 2 < low < 3 < high < 6
    assert found.psi["score"].sum() == pytest.approx(drift(model, frame).psi["score"])
