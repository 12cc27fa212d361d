"""Models made of lookup tables, on synthetic rows whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from tests.helpers import assert_identical, auc, labelled, numbers, shops, write


@pytest.mark.slow
def test_each_kind_of_terms_finds_what_it_can():
    train, test = shops(20_000), shops(20_000, seed=1)
    models = [
        fit(train, terms=terms, passes=1) for terms in ("linear", "curves", "pairs", "tables")
    ]
    linear, curves, pairs, tables = (auc(model, test) for model in models)
    assert linear + 0.05 < curves < pairs - 0.02 and tables > pairs - 0.002
    assert tables > roc_auc_score(test.y, shops(20_000, seed=1, truth=True)) - 0.01
    names = [list(model.tables) for model in models]
    assert sorted(names[1]) == ["at.hour", "at.monthday", "at.weekday", "shop", "u", "x"]
    assert {"shop × at.hour", "x × u"} < set(names[2])
    assert max(name.count("×") for name in names[2]) == 1
    p = models[3].predict_proba(test)
    slope = LogisticRegression(C=1e6).fit(models[3].decision_function(test)[:, None], test.y).coef_
    assert slope == pytest.approx(1, abs=0.08) and p.mean() == pytest.approx(
        test.y.mean(), abs=0.01
    )


@pytest.mark.slow
def test_a_product_of_two_columns_among_a_hundred_others_is_found():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((8000, 102))).add_prefix("x")
    frame["y"] = rng.random(8000) < expit(
        frame.x40 * frame.x77 + frame.iloc[:, :20].sum(axis=1) / 5
    )
    assert "x40 × x77" in [table.name for table in fit(frame, terms="pairs").encoding.tables]


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.slow
def test_the_stages_learn_from_the_rows_beyond_the_shards(tmp_path, small_blocks, by_class):
    frame, test = shops(100_000), shops(20_000, seed=1)
    folder = write(frame.sort_values("y") if by_class else frame, tmp_path, 25)
    options = {"terms": "pairs", "crosses": [("shop", "at.hour")], "validation": test}
    model = fit(folder, shard_rows=4000, **options)
    on_shards = model.history.validation_auc.iloc[1]
    assert auc(model, test) > on_shards + 0.004
    assert auc(model, test) > auc(fit(folder, **options), test) - 0.005
    assert model.training.reads >= 2
    assert model.predict_proba(test).mean() == pytest.approx(test.y.mean(), abs=0.02)
    assert model.tables["x"].rows.sum() == pytest.approx(100_000, rel=0.03)


@pytest.mark.slow
def test_weights_steer_the_tables():
    frame = numbers(6000, 2)
    both = pd.concat([frame.assign(w=1e6), frame.assign(x0=-frame.x0, w=9e6)])
    scores = fit(both, weight="w", terms="curves").decision_function(
        pd.DataFrame({"x0": [-1, 1], "x1": 0})
    )
    assert scores[0] > scores[1] + 0.8


def test_lists_and_vectors_stand_beside_the_tables():
    frame, rng = numbers(6000), np.random.default_rng(0)
    tags = [["hot"] * int(rng.random() < 0.2 + 0.4 * y) + ["any"] for y in frame.y]
    data = pd.DataFrame(
        {
            "x0": frame.x0,
            "e": list(frame[["x1", "x4"]].to_numpy() + 100),
            "tags": tags,
            "y": frame.y,
        }
    )
    assert auc(fit(data, terms="tables"), data) > auc(fit(data, passes=2), data) - 0.002


@pytest.mark.parametrize("terms", ["linear", "curves", "tables", "steps"])
def test_a_monotone_column_never_turns_back(terms):
    frame = shops(8000)
    frame = labelled(frame, shops(8000, truth=True) + 0.6 * (frame.x - frame.u))
    frame["v"] = frame.y + frame.index % 5  # It rises, and is told to fall.
    model = fit(frame, terms=terms, monotone={"x": 1, "u": -1, "v": -1})
    grid = frame[:50].loc[np.arange(50).repeat(60)]
    for name, sign, least in ("x", 1, 1), ("u", -1, 1), ("v", -1, 0):
        scores = model.decision_function(grid.assign(**{name: np.tile(np.linspace(-4, 6, 60), 50)}))
        rises = sign * np.diff(scores.reshape(50, 60))
        assert rises.min() >= -1e-12 and rises.sum(axis=1).min() >= least - 1e-12


def test_tables_of_columns_that_are_all_monotone():
    model = fit(numbers(1000, 2), terms="tables", monotone={"x0": 1, "x1": -1})
    assert list(model.tables) == ["x0", "x1"]


def test_crosses_are_included_with_linear_terms_and_survive_saving(tmp_path):
    frame = shops(10_000)
    model = fit(frame, crosses=[("shop", "at.hour"), ("u", "x")])
    assert {"shop × at.hour", "u × x"} < {table.name for table in model.encoding.tables}
    assert auc(model, frame) > auc(fit(frame, passes=1), frame) + 0.1
    model.save(tmp_path / "model.json")
    assert_identical(fsauc_dist.load(tmp_path / "model.json"), model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "trees"}, "terms must be"),
        ({"crosses": [("shp", "x")]}, "crosses cannot use 'shp'.*'shop'"),
        ({"crosses": [("at.minute", "x")]}, "crosses cannot use 'at.minute'"),
        ({"crosses": [("at.yearday", "x")]}, "crosses cannot use 'at.yearday'"),
        ({"crosses": ("shop", "x")}, "two to five different columns"),
        ({"monotone": {"shop": 1}}, "monotone cannot use 'shop': it is a category"),
        ({"monotone": {"x": 2}}, "1 or -1"),
        ({"monotone": {"x": 1}, "crosses": [("x", "u")]}, "'x' is in monotone and in crosses"),
        ({"terms": "pairs", "solver": "exact"}, "solver='exact' is for plain linear models"),
        ({"max_levels": 0}, "max_levels must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(FsaucError, match=message):
        fit(shops(500), **options)


def test_a_cross_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("fsauc_dist.tables.search.MAX_CELLS", 100)
    with pytest.raises(FsaucError, match="'shop × x × u' would have over 100 terms"):
        fit(shops(500), crosses=[("shop", "x", "u")])


@pytest.mark.parametrize("rows", [2, 9])
def test_a_few_rows_are_enough(rows):
    frame = pd.DataFrame({"x": np.arange(rows), "same": 1.0, "y": np.arange(rows) >= rows / 2})
    assert auc(fit(frame, terms="tables"), frame) >= 0.9


@pytest.mark.parametrize("name", ["at.hour", "x0 × x1"])
def test_a_column_named_like_a_table_of_other_columns_is_refused(name):
    frame = numbers(500).rename(columns={"x2": name})
    frame["at"] = pd.date_range("2024-01-01", periods=500, freq="h")
    with pytest.raises(FsaucError, match=f"{name!r} has the name of a table"):
        fit(frame, terms="pairs")
    assert name in fit(frame, passes=1).tables


@pytest.mark.parametrize(
    "option", [{"max_fpr": 0.1}, {"step_size": 0.5}, {"streams": 3}, {"refine": 2}]
)
def test_an_option_of_the_linear_solver_changes_nothing_and_says_so(option):
    frame = shops(1500)
    with pytest.warns(
        FsaucWarning, match=f"{next(iter(option))}.* does not change a model made of"
    ):
        model = fit(frame, terms="pairs", **option)
    assert_identical(model, fit(frame, terms="pairs"))


def test_a_spline_keeps_its_missing_values_beside_a_finer_cross():
    frame = numbers(8000, 2).drop(columns="y")
    frame = labelled(frame, 1.5 * frame.x0 + 0.8 * frame.x0 * frame.x1)
    frame.loc[::5, "x0"] = np.nan
    found = fit(frame, knots=4, crosses=[("x0", "x1")]).predict_proba(frame[::5])
    assert found.mean() == pytest.approx(frame.y[::5].mean(), abs=0.02)


@pytest.mark.parametrize("l2", [1e-3, 0.1])
def test_a_numeric_ridge_gives_the_penalised_optimum(l2):
    """Steps that the user has cut are indicators, so this is ridge logistic regression."""
    frame, edges = numbers(6000, 3), [-1, -0.3, 0.4, 1.2]
    model = fit(frame, terms="steps", bins=dict.fromkeys(["x0", "x1", "x2"], edges), l2=l2)
    x = np.hstack([np.eye(5)[np.digitize(frame[name], edges)] for name in ("x0", "x1", "x2")])
    best = LogisticRegression(C=1 / (l2 * frame.y.sum()), tol=1e-8).fit(x, frame.y)
    np.testing.assert_allclose(model.decision_function(frame), best.decision_function(x), atol=0.03)


@pytest.mark.parametrize("options", [{"terms": "pairs"}, {"crosses": [("x", "u")]}])
def test_a_numeric_ridge_reaches_every_table(options):
    frame = shops(4000)
    loose, tight = (fit(frame, l2=l2, **options) for l2 in (1e-3, 1e6))
    assert loose.contributions(frame)["x × u"].std() > 0.3
    assert tight.decision_function(frame).std() < 1e-3 and tight.training.l2 == pytest.approx(1e6)


@pytest.mark.parametrize("terms", ["tables", "steps"])
def test_the_validation_auc_is_the_returned_models(tmp_path, small_blocks, terms):
    frame, held = shops(12_000), shops(3000, seed=1)
    frame.loc[9000:9400, ["shop", "y"]], held.loc[:200, ["shop", "y"]] = [["late", 1]] * 2
    options = {"terms": terms, "validation": held, "shard_rows": 3000, "max_tables": 5}
    with pytest.warns(FsaucWarning, match="max_fpr"):
        model = fit(write(frame, tmp_path, 6), max_fpr=0.2, **options)
    found = fsauc_dist.evaluate(model, held)
    assert model.training.validation_auc == pytest.approx(auc(model, held), abs=1e-9)
    assert model.training.validation_partial_auc == pytest.approx(found.partial_auc, abs=1e-9)


def test_progress_and_history_show_each_round(capsys):
    model = fit(shops(4000), terms="tables", progress=True)
    shown, history = capsys.readouterr().err, model.history
    assert list(history["round"]) == [*range(1, len(history) + 1)]
    assert history.held_out_auc.iloc[-1] > history.held_out_auc.iloc[0] + 0.02
    for row in history.itertuples():
        tables = f"Round {row.Index}: {row.tables} tables of {row.cells:,} cells"
        assert f"{tables}, held-out AUC {row.held_out_auc:.4f}" in shown
    assert f"tables grown in {len(history)} rounds" in model.summary()


def test_the_summary_does_not_call_the_stages_of_tables_stochastic(tmp_path, small_blocks):
    model = fit(write(shops(12_000), tmp_path, 6), terms="curves", shard_rows=2000)
    assert "stages over all the rows" in model.summary() and "stochastic" not in model.summary()


@pytest.mark.slow
def test_far_past_the_shards_true_crosses_stay_and_log_odds_keep_their_scale():
    def rows(count, seed):
        x = np.random.default_rng(seed).standard_normal((count, 6), np.float32)
        odds = 0.5 * x[:, 0] + 0.3 * (x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] + x[:, 4] * x[:, 5]) - 2
        return labelled(pd.DataFrame(x, columns=list("abcdef")), odds, seed), odds

    model = fit(rows(2_000_000, 0)[0], terms="pairs", shard_rows=10_000)
    assert {"a × b", "c × d", "e × f"} <= {" × ".join(sorted(n.split(" × "))) for n in model.tables}
    new, odds = rows(20_000, 1)
    assert np.polyfit(model.decision_function(new), odds, 1)[0] == pytest.approx(1, abs=0.04)
