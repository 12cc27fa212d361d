"""Late labels, nights of updates, and the monitors that watch them."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, backtest, drift, evaluate, fit
from tests.helpers import (
    ROOT,
    assert_identical,
    crosses_of,
    labelled,
    numbers,
    payments,
    run_command,
)


def days(first, count=1, base=-1.5, rows=4000):
    """Requests of four rows. An ad lives for four days, and weekends have other devices."""
    rng, n = np.random.default_rng([first, count]), count * rows
    seconds = np.sort(rng.integers(0, count * 86400, n // 4)).repeat(4) + first * 86400
    frame = pd.DataFrame({"ts": pd.Timestamp("2026-03-02") + pd.to_timedelta(seconds, "s")})
    ad, mobile = (
        seconds // 86400 * 10 + rng.integers(0, 40, n),
        np.where(frame.ts.dt.dayofweek > 4, 0.8, 0.3),
    )
    frame = frame.assign(x=rng.normal(size=n), ad=[f"a{k}" for k in ad])
    frame["device"] = np.where(rng.random(n // 4).repeat(4) < mobile, "phone", "desk")
    odds = base + frame.x + np.sin(ad * 7.0) / 2 + 0.5 * (frame.device == "phone")
    return frame.assign(clicked=rng.random(n) < expit(odds))


@pytest.fixture(scope="module")
def model():
    return fit(days(0, 14), "clicked", terms="curves", time="ts")


def flagged(*args, **options):
    return list(drift(*args, **options).query("flagged").index)


def test_the_nightly_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").mkdir()
    for k in range(18):
        days(k).to_parquet(f"log/2026-03-{k + 2:02}.parquet")
    text, found = (ROOT / "docs" / "nightly.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), found)
    lineage = fsauc_dist.load("live.json").lineage
    assert lineage.action.tolist() == ["fit", "update", "update"]
    assert lineage.time_end.str[:13].tolist() == [f"2026-03-{day}T21" for day in (15, 16, 17)]
    assert lineage.rows.sum() == (pd.read_parquet("log").ts <= lineage.time_end[2]).sum()
    assert (found["periods"].auc > 0.7).all() and found["model"].training.validation_auc > 0.7

    for line in re.findall(r"^fsauc (.*)", text, re.MULTILINE):
        code, _, errors = run_command(monkeypatch, capsys, *line.split())
        assert code == 0, errors


def test_steady_nights_raise_no_alarm_and_the_model_stays_small(model):
    with warnings.catch_warnings(action="error", category=FsaucWarning):
        for k in range(14, 34):
            assert not flagged(model, days(k))
            model = fit(days(k), init=model, decay=0.3)
    assert len(model.tables["ad"]) < 100 and model.training.options["decay"] == 0.3


def test_the_base_rate_is_followed_and_its_fall_is_warned_of(model):
    with pytest.warns(FsaucWarning, match="positives, where the model expects"):
        new = fit(days(14, base=-3), init=model, decay=0.9)
    tomorrow = days(15, base=-3)
    assert new.predict_proba(tomorrow).mean() == pytest.approx(tomorrow.clicked.mean(), rel=0.2)


def test_drift_sees_a_flood_at_the_top_and_takes_its_options(model):
    day = days(14)
    flood = day.assign(x=day.x.mask(np.random.default_rng(0).random(len(day)) < 0.05, 3.2))
    assert flagged(model, flood) == ["x", "score"]
    assert flagged(model, flood, exclude=["x"]) == ["score"]
    moved = day.assign(x=day.x - 0.35)
    assert not flagged(model, moved) and "x" in flagged(model, moved, psi=0.05)
    assert not flagged(model, moved, psi=0.05, reference=moved)
    with pytest.raises(FsaucError, match=r"'devise'.*'device'"):
        drift(model, day, exclude=["devise"])
    with pytest.warns(FsaucWarning, match="'x' has drifted in the new rows"):
        fit(day.assign(x=100 * day.x), init=model)


def test_an_update_skips_the_times_that_it_has_learnt(model):
    both = pd.concat([days(0, 14), days(14)])
    with pytest.warns(FsaucWarning, match="skips 56,000 rows"):
        new = fit(both, init=model)
    np.testing.assert_allclose(new.w, fit(days(14), init=model).w, atol=0.1)
    with pytest.warns(FsaucWarning, match="skips 60,000 rows"):
        assert fit(both, init=new) is new
    assert fit(both, init=new, overlap="learn").training.rows == 120_000


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_without_times_an_update_skips_the_files_that_it_has_learnt(tmp_path, kind):
    write = getattr(pd.DataFrame, f"to_{kind}")
    write(numbers(), tmp_path / f"1.{kind}", index=False)
    model = fit(tmp_path)
    write(numbers(1000, seed=1), tmp_path / f"2.{kind}", index=False)
    with pytest.warns(FsaucWarning, match="skips 1 of the files"):
        new = fit(tmp_path, init=model)
    assert new.lineage.rows.tolist() == [4000, 1000]
    with pytest.warns(FsaucWarning, match="skips 2 of the files"):
        assert fit(tmp_path, init=new) is new
    assert fit(tmp_path, init=new, overlap="learn").training.rows == 10_000


def test_times_may_be_numbers():
    frame = numbers().assign(day=np.arange(4000) // 100)
    with pytest.warns(FsaucWarning, match="skips 2,500 rows"):
        new = fit(frame, init=fit(frame[:3000], time="day", label_delay=5, refine=0))
    assert new.lineage.rows.tolist() == [2500, 1000] and len(new.training.warnings) == 1
    both = fit(frame[:3000], time="day", label_delay=5, validation=frame[3000:], refit=True)
    assert both.training.rows == 3500


def test_an_update_keeps_its_options_until_they_are_changed():
    first = fit(numbers(), terms="curves", l2=0.01)
    second = fit(numbers(seed=1), init=first, decay=0.5, frozen=["x0"])
    kept, changed = (
        fit(numbers(seed=2), init=second, **more).training.options
        for more in ({}, {"decay": 1, "frozen": False, "l2": "auto"})
    )
    assert [kept[name] for name in ("decay", "frozen", "l2")] == [0.5, ["x0"], 0.01]
    assert [changed[name] for name in ("decay", "frozen", "l2")] == [1, None, "auto"]


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_no_label_is_used_before_it_is_known(terms):
    frame, options = payments(), {"time": "at", "terms": terms}
    day = (frame["at"] - frame["at"].min()).dt.days
    late = frame.assign(y=frame.y * (day < 80))
    with pytest.warns(FsaucWarning, match="label_delay"):
        fit(late, **options)
    model = fit(late, label_delay="20D", **options)
    assert model.lineage.rows[0] == (day < 80).sum()
    held = fit(late, label_delay=pd.Timedelta(days=20), validation=0.25, **options)
    assert held.lineage.rows[0] == (day < 40).sum()
    assert held.training.validation_auc == pytest.approx(
        evaluate(held, frame[day.between(60, 79)]).auc
    )

    periods = backtest(
        late.assign(value=2.0),
        periods=1,
        label_delay="20D",
        share=0.1,
        amount="value",
        exclude=["value"],
        **options,
    )
    expected = evaluate(fit(frame[day < 20], **options), frame[day.between(40, 79)])
    assert periods.rows[1] == expected.rows and periods.auc[1] == pytest.approx(
        expected.auc, abs=0.005
    )
    assert (
        periods.amount_recall[1]
        == periods.recall[1]
        == pytest.approx(expected.cutoffs(0.1).recall.item(), abs=0.02)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_delay": "3D"}, "needs time"),
        ({"label_delay": "soon", "time": "at"}, "a duration such as"),
        ({"label_delay": 3, "time": "at"}, "must be a duration"),
        ({"label_delay": "200D", "time": "at"}, "leaves no rows"),
    ],
)
def test_bad_delays(options, message):
    with pytest.raises(FsaucError, match=message):
        fit(payments(500), **options)


def test_a_refit_learns_the_held_out_rows_and_keeps_their_figures(tmp_path):
    frame, options = payments(), {"time": "at", "terms": "curves"}
    for _ in range(2):
        model = fit(frame, validation=0.2, refit=True, checkpoint=tmp_path, **options)
        assert_identical(model, fit(frame, **options))
        assert (
            model.training.validation_auc
            == fit(frame, validation=0.2, **options).training.validation_auc
        )


@pytest.mark.parametrize("values", [[0, 2], ["active", "blocked"], [np.nan, 1.5]], ids=str)
def test_a_partial_leak_is_warned_of_in_any_form(values):
    frame = numbers(20_000, rate=0.02)
    case = (frame.y == 1) & (frame.index % 3 == 0)
    with pytest.warns(FsaucWarning, match="'case'.*leaks the label"):
        fit(frame.assign(case=np.array(values)[case * 1]), passes=1)


def test_entropy_thresholds_rates_and_importances(model):
    day = days(14)
    result, scores = evaluate(model, day), model.decision_function(day)
    flat = log_loss(day.clicked, np.full(len(day), day.clicked.mean()))
    assert result.normalized_entropy == pytest.approx(log_loss(day.clicked, expit(scores)) / flat)
    assert result.cutoffs(thresholds=[-1, 0.5]).rows.tolist() == [
        (scores >= x).sum() for x in (-1, 0.5)
    ]

    other = model.calibrate(day.drop(columns="clicked"), rate=0.05)
    assert other.predict_proba(day).mean() == pytest.approx(0.05, rel=1e-3)
    moved = other.decision_function(day)
    assert np.ptp(moved - scores) < 1e-9
    one, two = np.logaddexp(0, np.where(day.clicked, -1, 1) * [scores, moved]) / flat
    margin = 1.96 * (one - two).std() / len(day) ** 0.5
    interval = fsauc_dist.compare(model, other, day).normalized_entropy_interval
    np.testing.assert_allclose(
        interval, (one - two).mean() + np.array([-margin, margin]), rtol=1e-4
    )

    crossed = fit(
        labelled(frame := numbers(), frame.x0 * frame.x1), terms="curves", crosses=[("x0", "x1")]
    )
    spreads = {effect.column: effect.spread for effect in crossed.training.effects}
    assert crossed.importances["x0"] == pytest.approx(spreads["x0"] + spreads["x0 × x1"] / 2)
    assert crossed.importances.is_monotonic_decreasing


def test_the_flags_for_a_scheduled_job(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    numbers().assign(id=range(4000)).to_parquet("rows.parquet")

    def run(line):
        return run_command(monkeypatch, capsys, *line.split())

    assert "--strict" in run("fit rows.parquet --strict")[0] and not list(tmp_path.glob("*.json"))
    summary = json.loads(run("fit rows.parquet --exclude id --strict --json -o a.json")[1])
    assert (summary["rows"], summary["warnings"]) == (4000, [])
    run("fit rows.parquet --features x1 -o b.json")
    codes = [
        run(f"evaluate {pair} rows.parquet --check")[0]
        for pair in ("a.json b.json", "b.json a.json")
    ]
    assert codes == [3, 0]


@pytest.mark.parametrize("terms", ["tables", "steps"])
def test_an_update_does_not_overshoot_a_fall_in_the_rate(terms):
    model = fit(days(0, 14, base=-0.8, rows=600), "clicked", terms=terms, time="ts")
    model, tomorrow = fit(days(14, base=-3.0), init=model, decay=0.9), days(15, base=-3.0)
    assert model.predict_proba(tomorrow).mean() == pytest.approx(tomorrow.clicked.mean(), rel=0.15)


@pytest.mark.parametrize(("terms", "table"), [("steps", "b"), ("tables", "a × b")])
def test_a_jump_in_the_rate_hides_no_effect(terms, table):
    rng, time = np.random.default_rng(0), np.arange(6000)
    a, b, c = rng.normal(size=(3, len(time)))
    odds = c + 0.4 * b + 0.5 * a * np.sign(b) - 1.5 + 2.0 * (time > 3600)
    frame = labelled(pd.DataFrame({"t": time, "a": a, "b": b, "c": c}), odds)
    assert table in fit(frame, terms=terms, time="t").tables


def test_labels_that_are_not_due_may_be_missing():
    known = days(0, 12, rows=400)
    late = known.ts > known.ts.max() - pd.Timedelta("1D")
    frame = known.assign(clicked=known.clicked.astype("boolean").mask(late))
    options = {"terms": "curves", "time": "ts", "label_delay": "2D"}
    assert np.array_equal(*(fit(x, "clicked", **options).w for x in (frame, known)))
    found, expected = (backtest(x, "clicked", periods=2, **options) for x in (frame, known))
    assert found.auc.tolist() == expected.auc.tolist()
    with pytest.raises(FsaucError, match="is missing in"):
        fit(frame, "clicked", time="ts")


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_a_token_that_leaks_is_named(terms):
    frame, rng = numbers(rate=0.1), np.random.default_rng(1)
    tags = [[f"t{k}" for k in rng.integers(20, size=3)] for _ in frame.y]
    assert not fit(frame.assign(tags=tags), terms=terms).training.warnings
    leaking = [
        own + ["refund"] * (y and k % 2)
        for k, (own, y) in enumerate(zip(tags, frame.y, strict=True))
    ]
    with pytest.warns(FsaucWarning, match="column 'tags' .* leaks"):
        fit(frame.assign(tags=leaking), terms=terms)


@pytest.mark.parametrize("form", ["count", "codes", "sign"])
def test_a_leak_over_many_values_is_warned_of(form):
    frame, rng = numbers(20_000, rate=0.02), np.random.default_rng(0)
    leaks, usual = (frame.y == 1) & (frame.index % 3 > 0), rng.integers(0, 3, 20_000)
    values = np.where(leaks, rng.integers(5, 35, 20_000), usual)
    forms = {"count": values, "codes": values.astype(str)}
    forms["sign"] = np.where(leaks, -1, 1) * rng.random(20_000)
    with pytest.warns(FsaucWarning, match="'case'.*leaks the label"):
        fit(frame.assign(case=forms[form]), passes=1)


def sessions(day):
    """Two hundred a day, of half an hour and one country each, in the order of the rows' times."""
    rng = np.random.default_rng(day)
    owner = np.arange(200).repeat(rng.geometric(1 / 25, 200))
    seconds = day * 86400 + rng.uniform(0, 80_000, 200)[owner] + rng.uniform(0, 1800, len(owner))
    frame = pd.DataFrame({"ts": pd.to_datetime(seconds.astype(int), unit="s")})
    frame["country"] = (rng.zipf(1.3, 200) % 40).astype(str)[owner]
    frame["shop"] = rng.integers(0, 300, len(owner)).astype(str)
    return labelled(frame, rng.normal(size=len(owner)) - 2, day).sort_values("ts")


def test_interleaved_sessions_are_no_drift_but_ids_that_collapse_are():
    model = fit(pd.concat(map(sessions, range(14))), terms="curves", time="ts")
    assert not any(flagged(model, sessions(day)) for day in range(14, 20))
    day = sessions(20)
    for shop in "0", "7", "150":
        broken = day.assign(shop=day.shop.where(day.index % 5 > 1, shop))
        assert "shop" in flagged(model, broken)


def test_a_weekend_is_no_drift_when_the_time_is_text():
    history, saturday = (x.assign(ts=x.ts.astype(str)) for x in (days(0, 19), days(19)))
    assert not flagged(fit(history, "clicked", terms="curves", time="ts"), saturday)


def test_a_retry_does_not_learn_the_held_out_rows(model):
    once = fit(days(14), init=model, validation=0.2)
    with pytest.warns(FsaucWarning, match="skips 4,000 rows"):
        assert_identical(fit(days(14), init=once, validation=0.2), once)


def test_a_mistyped_time_does_not_stop_later_updates(model):
    day = days(14)
    day.loc[5, "ts"] = pd.Timestamp("2062-03-16")
    with pytest.warns(FsaucWarning, match="leaves out 1 of the rows.*2062"):
        updated = fit(day, init=model)
    assert fit(days(15), init=updated).lineage.rows.tolist() == [56_000, 3999, 4000]


def test_an_unsampled_day_has_not_lost_its_positives():
    history = days(0, 14, base=-3)
    sampled = history[history.clicked | (history.index % 10 == 0)]
    sampled = sampled.assign(w=np.where(sampled.clicked, 1.0, 10.0))
    model = fit(sampled, "clicked", terms="curves", time="ts", weight="w")
    said = fit(days(14, base=-3).assign(w=1.0), init=model).training.warnings
    assert not any("positives" in warning for warning in said)


def test_a_hundred_positives_find_few_false_crosses_among_periods():
    crosses = 0
    for seed in range(4, 8):
        frame, rng = days(seed * 20, 14, base=-7), np.random.default_rng(seed)
        frame = frame.assign(u=rng.random(len(frame)), v=rng.random(len(frame)))
        crosses += len(crosses_of(fit(frame, "clicked", terms="tables", time="ts")))
    assert crosses < 10


def test_an_update_does_not_ruin_a_heavy_tail():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(30_000, 3))
    frame = labelled(pd.DataFrame(np.exp(2.5 * logs), columns=[*"abc"]), logs @ [1, 0.5, 0] - 2)
    frame["user"] = rng.integers(0, 500, 30_000).astype(str)
    old, test = fit(frame[:10_000]), frame[20_000:]
    with pytest.warns(FsaucWarning, match="only the intercept has moved"):
        new = fit(frame[10_000:20_000], init=old)
    assert evaluate(new, test).auc == pytest.approx(evaluate(old, test).auc, abs=0.001)


def test_a_retry_with_late_labels_learns_nothing(model):
    options = {"validation": 0.2, "label_delay": "2h"}
    once = fit(days(14), init=model, **options)
    with pytest.warns(FsaucWarning, match="skips 4,000 rows"):
        assert_identical(fit(days(14), init=once, **options), once)


def test_a_feed_that_breaks_late_in_a_small_day_is_drift(model):
    day = days(14, rows=500)
    assert "x" in flagged(model, day.assign(x=day.x.where(day.index < 350, 0.0)))


def test_the_json_of_an_idle_update_and_of_a_cards_drift(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    numbers(3000).to_parquet("rows.parquet")
    fit("rows.parquet", terms="steps").scorecard().save("card.json")

    def run(words):
        printed = run_command(monkeypatch, capsys, *words.split(), "--json")[1]
        return json.loads(printed, parse_constant=pytest.fail)

    assert "already learnt" in run("fit rows.parquet --init card.json")["warnings"][0]
    assert "score" in run("drift card.json rows.parquet --bins")
