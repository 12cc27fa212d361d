import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist import FSAUCClassifier, FsaucError, evaluate, fit
from tests.helpers import (
    ROOT,
    assert_identical,
    auc,
    crosses_of,
    labelled,
    mixed,
    numbers,
    shops,
    write,
)


@pytest.mark.parametrize(
    "options", [{"terms": "pairs"}, {"terms": "curves", "max_levels": 4}, {}, {"knots": 6}]
)
@pytest.mark.slow
def test_an_update_is_nearly_a_fit_to_all_the_rows(tmp_path, options):
    old, new, test = shops(6000), shops(6000, seed=2), shops(20_000, seed=1)
    old = old[old.shop != "s3"]
    model = fit(old, passes=2, **options)
    model.save(path := tmp_path / "model.json")
    updated, whole = fit(new, init=model), fit(pd.concat([old, new]), passes=2, **options)
    assert evaluate(updated, test).auc > evaluate(whole, test).auc - 0.005
    assert updated.predict_proba(test).mean() == pytest.approx(test.y.mean(), abs=0.015)
    listed = set(updated.tables["shop"].shop.dropna())
    assert "s3" not in set(model.tables["shop"].shop)
    if "max_levels" in options:
        assert len(listed) == 4
    else:
        assert listed == {*model.tables["shop"].shop.dropna(), "s3"}
    assert updated.training.rows == len(old) + len(new)
    assert_identical(fit(new, init=path), updated)
    assert_identical(fsauc_dist.load(path), model)  # It was not changed.


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_decay_is_the_weight_left_to_the_old_rows(terms):
    old, new = numbers(20_000, 1), numbers(20_000, 1, seed=1).assign(x0=lambda f: -f.x0)
    model, probe = fit(old, terms=terms, passes=1), pd.DataFrame({"x0": [-1, 1]})
    slopes = [
        np.diff(fit(new, init=model, decay=d).decision_function(probe))[0] / 2 for d in (0, 1)
    ]
    assert slopes[0] == pytest.approx(-0.8, abs=0.12) and abs(slopes[1]) < 0.3


def test_an_update_out_of_core_learns_levels_and_gaps_that_its_pilot_lacked(tmp_path, small_blocks):
    model, new = fit(numbers().assign(job="a"), passes=1), numbers(60_000, seed=1).assign(job="a")
    late = new.index.isin(range(15_000, 18_000)) & (new.index % 10 < 1 + 5 * new.y)
    new.loc[late, "job"], new.loc[::50, "x1"] = "b", np.nan
    coefficients = fit(write(new, tmp_path, 20), init=model).coefficients
    assert coefficients["job=b"] > coefficients["job=a"] + 1 and "x1:missing" in coefficients


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.drop(columns="job"), {}, "no column 'job'"),
        (lambda f: f.drop(columns="y"), {}, "no column 'y'"),
        (lambda f: f.assign(y=f.y + 1), {}, "classes are 0 and 1"),
        (lambda f: f.assign(x0="high"), {}, "'x0'.*should be a number"),
        (lambda f: f, {"terms": "pairs"}, "terms must stay 'linear'"),
        (lambda f: f, {"positive": 0}, "positive class is 1"),
        (lambda f: f, {"decay": 2}, "decay must be"),
        (lambda f: f, {"init": ROOT / "tests/fixtures/model-1.json"}, "version 1"),
        (lambda f: f, {"init": None, "decay": 0.5}, "Pass that model as init"),
    ],
)
def test_rows_or_options_that_do_not_match_are_named(change, options, message):
    with pytest.raises(FsaucError, match=message):
        fit(change(mixed(500, seed=1)), **{"init": fit(mixed(500), solver="exact")} | options)


@pytest.mark.slow
def test_partial_fit_gains_from_each_call():
    frame, estimator = numbers(24_000, 40), FSAUCClassifier(passes=2)
    frame.iloc[:, :-1] -= 0.6 * np.outer(frame.y, np.linspace(0.8, -0.4, 40))
    x, y, aucs = frame.to_numpy()[:, :-1], frame.y.map({0: "ham", 1: "spam"}).to_numpy(), []
    for k in range(0, 4000, 400):
        estimator.partial_fit(x[k : k + 400], y[k : k + 400], classes=["ham", "spam"])
        aucs.append(fsauc_dist.roc_auc_score(frame.y[4000:], estimator.decision_function(x[4000:])))
    whole = FSAUCClassifier().fit(x[:4000], y[:4000]).decision_function(x[4000:])
    assert aucs[0] + 0.03 < aucs[-1] > fsauc_dist.roc_auc_score(frame.y[4000:], whole) - 0.005
    with pytest.raises(FsaucError, match="'eggs'"):
        estimator.partial_fit(x[:2], ["ham", "eggs"])


def test_many_small_updates_with_one_positive_each_leave_a_large_model_as_it_was():
    rows, test = numbers(100_000, rate=0.01, seed=1), numbers(5000, seed=2)
    model = first = fit(numbers(50_000, rate=0.01), passes=1)
    for k in range(10):
        batch = [rows[rows.y == 0][100 * k : 100 * (k + 1)], rows[rows.y == 1][k : k + 1]]
        model = fit(pd.concat(batch), init=model)
    np.testing.assert_allclose(model.w, first.w, atol=0.04)
    spreads = [m.decision_function(test).std() for m in (first, model)]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.03)


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.parametrize("huge", [1e6, 1e12])
@pytest.mark.parametrize("updating", [True, False])
def test_one_huge_value_does_not_flatten_a_line_that_the_table_kernel_trains(huge, updating):
    clean, new = fit(numbers(), passes=2), numbers(seed=1)
    new.loc[new.y.idxmin(), "x0"] = huge
    model = fit(new, **({"init": clean} if updating else {"monotone": {"x0": 1}}))
    np.testing.assert_allclose(model.w, clean.w, atol=0.2)


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.parametrize("column", ["x", "shop", "at"])
def test_a_column_with_no_values_in_the_new_rows_is_missing(column):
    frame = numbers(3000, 1).rename(columns={"x0": "x"}).assign(shop=["a", "b"] * 1500)
    frame["at"] = pd.date_range("2024-01-01", periods=3000, freq="h")
    model = fit(frame, terms="curves")
    typed = frame[:500].assign(**{column: frame[column][:500].where(lambda _: np.zeros(500, bool))})
    found, expected = (fit(new, init=model) for new in (typed.assign(**{column: None}), typed))
    np.testing.assert_allclose(found.w, expected.w)


@pytest.mark.parametrize(("decay", "flagged"), [(1, False), (0, True)])
def test_drift_is_measured_against_the_rows_that_still_count(decay, flagged):
    old = numbers(20_000).assign(job=["a", "b"] * 10_000)
    model = fit(old[:600:2], init=fit(old, passes=1), decay=decay)
    assert fsauc_dist.drift(model, old).flagged["job"] == flagged


@pytest.mark.parametrize(("labels", "positive"), [((1, 0), 0), (("good", "bad"), "bad")])
def test_an_estimator_keeps_the_positive_class_of_its_first_model(labels, positive):
    x = numbers()
    y = x.pop("y").map(dict(enumerate(labels)))
    model = fit(x.assign(y=y), positive=positive, passes=2)
    estimator = FSAUCClassifier(init=model).fit(x, y)
    assert estimator.positive_ == positive
    np.testing.assert_allclose(estimator.model_.w, model.w, atol=0.05)
    with pytest.raises(FsaucError, match="positive class of init"):
        FSAUCClassifier(init=model, positive=labels[0]).fit(x, y)


def branches(rows, seed, crossed=0.0, own=0.0):
    """`own` is the size of 200 branches' effects, and `crossed` that of a product of a and b."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).standard_normal(200)
    (a, b, branch), x = rng.integers(0, [[4], [4], [200]], (3, rows)), rng.standard_normal(rows)
    odds = x + own * effects[branch] + crossed * (-1.0) ** (a + b) + 0.2 * (a - b) - 1
    levels = pd.DataFrame({"a": a, "b": b, "branch": branch}).map("k{}".format)
    return labelled(levels.assign(x=x), odds, seed)


def test_an_update_adds_a_table_that_its_new_rows_justify():
    model, test = fit(branches(3000, 0), terms="pairs"), branches(8000, 2, crossed=1)
    updated = fit(branches(9000, 1, crossed=1), init=model)
    assert "a × b" in updated.tables and "a × b" not in model.tables
    assert auc(updated, test) > auc(model, test) + 0.05


@pytest.mark.parametrize("terms", ["linear", "curves", "tables"])
def test_without_decay_a_column_that_was_noise_is_learnt_as_in_a_new_fit(terms):
    new, test = branches(12_000, 1, own=1), branches(8000, 2, own=1)
    updated = fit(new, init=fit(branches(12_000, 0), terms=terms, passes=1), decay=0)
    assert auc(updated, test) > auc(fit(new, terms=terms, passes=1), test) - 0.006
    assert updated.training.rows == len(new)


@pytest.mark.parametrize("terms", ["linear", "pairs"])
def test_a_large_ridge_holds_an_update_still(terms):
    model, new = fit(branches(3000, 0), terms=terms, passes=1), branches(6000, 1, 1, 1)
    held, free = (
        fit(new, init=model, l2=l2).decision_function(new) - model.decision_function(new)
        for l2 in (1e6, "auto")
    )
    assert held.std() < 0.01 and free.std() > 0.2


def test_an_update_keeps_to_the_models_budget():
    model = fit(branches(3000, 0), terms="pairs", max_tables=3)
    updated = fit(branches(9000, 1, crossed=1), init=model)
    assert len(updated.tables) <= 3 and crosses_of(updated)


def test_a_model_of_weighted_rows_takes_rows_without_weights():
    model, new = fit(numbers().assign(w=2.5), weight="w", terms="curves"), numbers(seed=1)
    with pytest.raises(FsaucError, match="no column 'w'"):
        fit(new, init=model)
    assert auc(fit(new, init=model, weight=False), new) > auc(model, new) - 0.002


def test_small_updates_leave_a_good_model_as_good():
    model, test = fit(numbers(10_000, 6), terms="tables"), numbers(10_000, 6, seed=1)
    updated = model
    for seed in range(2, 7):
        updated = fit(numbers(150, 6, seed=seed), init=updated)
    assert auc(updated, test) > auc(model, test) - 0.003


@pytest.mark.parametrize("terms", ["linear", "steps", "tables"])
def test_the_old_rows_count_in_the_class_rate(terms):
    old, new = numbers(10_000, 6, rate=0.1), numbers(1000, 6, rate=0.6, seed=1)
    both = pd.concat([old, new])
    model = fit(new, init=fit(old, terms=terms))
    assert model.predict_proba(both).mean() == pytest.approx(both.y.mean(), abs=0.015)


def test_an_update_puts_right_a_model_that_was_sure_and_wrong():
    frame, test = numbers(3000), numbers(3000, seed=1)
    wrong = fit(frame.assign(y=(frame.x4 + frame.x2 > 0) * 1))
    assert auc(fit(frame, init=wrong, decay=0), test) > auc(fit(frame), test) - 0.005
