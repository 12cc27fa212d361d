import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse as sp

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from fsauc_dist.linear.pilot import take_pilot
from tests.helpers import assert_identical, mixed, numbers, write

pytestmark = pytest.mark.filterwarnings("ignore:Where column .job. is missing")
EXACT = {"solver": "exact", "refine": 0}


@pytest.mark.parametrize("precondition", ["auto", "whiten", "scale", "none"])
def test_fsauc_approaches_the_exact_solution(precondition):
    frame = numbers(50_000)
    model = fit(frame, refine=0, precondition=precondition, passes=6)
    history = model.history
    assert list(history) == [
        "rows",
        "positives",
        "step_size",
        "radius",
        "loss",
        "gap",
        "validation_auc",
        "seconds",
    ]
    assert history.rows.sum() == 300_000 and history.positives.sum() == 6 * frame.y.sum()
    assert history.gap.iloc[-1] < min(1e-5, history.gap.iloc[0] / 2)
    np.testing.assert_allclose(history.radius, history.radius[1] / 2 ** np.arange(len(history)))
    np.testing.assert_allclose(model.w, fit(frame, **EXACT).w, atol=0.04)


def test_units_and_column_order_do_not_change_the_scores():
    frame = numbers()
    other = frame.assign(x0=frame.x0 + 1e9, x1=frame.x1 * 1e-8).iloc[:, ::-1]
    expected = fit(frame, refine=0).decision_function(frame)
    np.testing.assert_allclose(fit(other, refine=0).decision_function(other), expected, atol=1e-3)


def test_every_input_in_memory_gives_the_same_model(tmp_path):
    frame = numbers()
    expected = fit(frame, passes=2)
    assert_identical(fit(pa.table(frame), passes=2), expected)
    assert_identical(fit(write(frame, tmp_path, 1), passes=2), expected)
    x = frame.drop(columns="y").to_numpy()
    assert_identical(fit(x, frame.y.to_numpy(), passes=2), expected)
    from_sparse = fit(sp.csr_array(x), frame.y.tolist(), passes=2)
    np.testing.assert_allclose(from_sparse.decision_function(x), expected.decision_function(x))
    assert not np.array_equal(fit(frame, passes=2, seed=1).w, expected.w)
    with pytest.raises(FsaucError, match="6 columns, but the model was trained on 5"):
        expected.decision_function(frame.to_numpy())


def test_coefficients_are_log_odds_in_the_users_units():
    frame = mixed()
    model = fit(frame, passes=2)
    c, row = model.coefficients, {"x0": [2.0], "x1": [None], "x2": [-1.0], "job": ["cook"]}
    terms = 2 * c["x0"] + frame.x1.mean() * c["x1"] + c["x1:missing"] - c["x2"] + c["job=cook"]
    assert model.decision_function(pd.DataFrame(row)) == pytest.approx([model.intercept + terms])
    assert model.predict_proba(frame).mean() == pytest.approx(frame.y.mean(), abs=1e-4)


def test_a_radius_makes_the_model_sparse_and_turns_refinement_off():
    model = fit(numbers(50_000), radius=0.1, passes=2)
    assert "radius" in model.training.kept
    assert np.abs(model.w[2:]).max() < 0.1 * model.w[0]


def test_weight_two_is_a_repeated_row():
    frame = mixed().assign(w=np.arange(4000) % 3).fillna({"x1": 0.0})
    weighted = fit(frame, weight="w", l2=0.01, **EXACT)
    repeated = fit(frame.loc[frame.index.repeat(frame.w)], exclude=["w"], l2=0.01, **EXACT)
    assert weighted.history.loss[1] == pytest.approx(repeated.history.loss[1], rel=1e-12)
    directions = (model.w / np.linalg.norm(model.w) for model in (weighted, repeated))
    np.testing.assert_allclose(*directions, atol=1e-11)


def test_weights_steer_the_steps():
    frame = numbers(40_000)
    flipped = frame.assign(x0=-frame.x0, w=9e6)
    model = fit(pd.concat([frame.assign(w=1e6), flipped]), weight="w", refine=0, passes=3)
    assert model.coefficients["x0"] < -0.3
    assert model.history.gap.iloc[-1] < 1e-3


def test_validation_rows_are_scored_and_never_trained_on():
    frame, other = numbers(20_000), numbers(5000, seed=1)
    model = fit(frame, validation=other, refine=0, passes=1)
    assert model.history.validation_auc.iloc[-1] == pytest.approx(
        fsauc_dist.evaluate(model, other).auc
    )
    assert_identical(model, fit(frame, refine=0, passes=1))
    assert fit(frame, validation=0.25, passes=1).history.rows.sum() == pytest.approx(
        15_000, rel=0.02
    )


def test_a_group_stays_on_one_side():
    rng = np.random.default_rng(0)
    users = rng.integers(0, 200, 8000)
    frame = pd.DataFrame({"user": users, "name": users.astype(str), "y": users % 2})
    options = {"validation": 0.3, "passes": 2, "max_levels": 10}  # Hashed names are learnt.
    with pytest.warns(FsaucWarning, match="'name' alone gives an AUC"):
        by_group = fit(frame, group="user", **options).training.validation_auc
        by_row = fit(frame, exclude=["user"], **options)
    assert (by_group, by_row.training.validation_auc) == pytest.approx((0.5, 1.0))


@pytest.mark.parametrize(
    ("negative", "positive"),
    [(0, 1), (-1, 1), (False, True), ("no", "YES"), ("False", "True"), (2.0, 10.0), ("2", "10")],
)
def test_labels_as_people_write_them(negative, positive):
    frame = numbers(500)
    relabelled = frame.assign(y=np.where(frame.y, positive, negative)).rename(
        columns={"y": "Target"}
    )
    assert_identical(fit(relabelled, **EXACT), fit(frame, **EXACT))


def test_two_strings_need_a_choice_and_forgive_spaces_and_case():
    frame = numbers(500)
    text = frame.assign(y=np.where(frame.y, ["spam", " Spam "] * 250, "ham"))
    with pytest.raises(FsaucError, match=r"'ham'.*positive="):
        fit(text)
    assert_identical(fit(text, positive="SPAM", **EXACT), fit(frame, **EXACT))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f, {"label": "yy"}, "no column 'yy' for the label.*Did you mean 'y'"),
        (lambda f: f, {"exclude": ["x11"]}, "no column 'x11'.*'x1'"),
        (lambda f: f.rename(columns={"y": "won"}), {}, "two values: 'won'"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f.assign(y=1), {}, "only one class, 1"),
        (lambda f: f.assign(y=f.index % 3), {}, "more than two classes"),
        (lambda f: f.assign(y=f.y.where(f.index >= 7)), {}, "missing in 7 rows"),
        (lambda f: f.assign(x2=np.inf), {}, "'x2'.*infinite"),
        (lambda f: f.assign(x2=f.x2 * 1e200), {}, "'x2' has values too large"),
        (lambda f: f.assign(w=-1), {"weight": "w"}, "'w'.*negative weights"),
        (lambda f: f.assign(w=np.nan), {"weight": "w"}, "'w'.*missing weights"),
        (lambda f: f[["y"]], {}, "No column.*can be a feature"),
        (lambda f: f, {"features": ["y"]}, "'y' is the label"),
        (lambda f: f, {"positive": 7}, "positive=7 is not in"),
        (lambda f: f, {"passes": 0}, "passes must be 'auto' or a whole number"),
        (lambda f: f, {"l2": -1}, "l2 must be"),
        (lambda f: f, {"step_size": float("nan")}, "step_size must be"),
        (lambda f: f, {"solver": "sgd"}, "solver must be 'fsauc' or 'exact'"),
        (lambda f: f, {"validation": 1.5}, "validation must be"),
        (lambda f: f, {"engine": "spark"}, "engine must be"),
        (lambda f: f.set_axis(list("aabcdy"), axis=1), {}, "More than one column"),
        (lambda f: f.x0, {}, "Cannot use this Series"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(FsaucError, match=message):
        fit(change(numbers(200)), **options)


@pytest.mark.parametrize("option", [{"solver": "exact"}, {"l2": "cv"}, {"precondition": "whiten"}])
def test_second_moments_of_wide_data_are_refused(option):
    with pytest.raises(FsaucError, match=r"3,000 terms, which take 144 MB.*solver='fsauc'"):
        fit(np.zeros((4, 3000)), [0, 1, 0, 1], **option)


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.slow
def test_wide_dense_data_needs_no_second_moments(passes, monkeypatch):
    monkeypatch.setattr("fsauc_dist.linear.settings.refits", lambda problem: 0)
    frame = numbers(6000, 300)  # Classes this far apart make the stages oscillate if α lags.
    model = fit(frame, refine=0, passes=passes)
    assert model.history.gap.isna().all()
    assert np.corrcoef(model.w, fit(frame, **EXACT).w)[0, 1] > 0.9


def test_an_effect_is_the_spread_of_a_columns_part_of_the_score():
    frame = mixed(900)
    model = fit(frame, passes=2)
    c = model.coefficients
    parts = {
        "x0": c["x0"] * frame.x0,
        "x1": (c["x1"] * frame.x1).fillna(c["x1"] * frame.x1.mean() + c["x1:missing"]),
        "x2": c["x2"] * frame.x2,
        "job": ("job=" + frame.job).fillna("job:missing").map(c),
    }
    found = {effect.column: effect.spread for effect in model.training.effects}
    assert found == pytest.approx({name: part.std(ddof=0) for name, part in parts.items()})


def test_a_level_of_one_row_is_not_written_out(tmp_path):
    frame = numbers(900).assign(mail=[f"p{max(k, 99)}@example.com" for k in range(900)])
    fit(frame, passes=1).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert set(re.findall(r"p\d+@example.com", text)) == {"p99@example.com"}
    with pytest.warns(FsaucWarning, match="'mail' looks like an id"):
        named = fit(frame[100:], passes=1, categorical=["mail"])
        assert named.training.left_out == {"mail": "no value repeats"}


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.parametrize("options", [{}, {"max_levels": 2, "knots": 8}])
def test_what_training_never_met_scores_as_the_average_row(options):
    rng, n = np.random.default_rng(0), 8000
    home, late = rng.choice(list("abcde"), n, p=[0.9] + [0.025] * 4), rng.poisson(0.2, n) * 6.0
    frame = pd.DataFrame({"home": home, "late": late, "v": list(rng.normal(3, 1, (n, 2)))})
    odds = 2 * (home != "a") + 2.5 * (late > 0) + np.stack(frame.v)[:, 0] - 6
    model = fit(frame.assign(y=rng.logistic(size=n) < odds), passes=2, **options)
    usual = model.decision_function(frame).mean()
    for change in {"home": "new"}, {"home": None}, {"late": np.nan}, {"v": None}:
        assert model.decision_function(frame.assign(**change)).mean() == pytest.approx(usual)


def test_counts_as_weights_give_the_log_odds_of_their_rows():
    rng, n = np.random.default_rng(0), 100_000
    codes = rng.integers(0, [6, 5, 4], (n, 3))
    odds = (codes / [5, 4, 3] * 1.6).sum(axis=1) - 4.4
    frame = pd.DataFrame(codes.astype(str), columns=list("abc")).assign(
        y=rng.logistic(size=n) < odds
    )
    model = fit(frame.value_counts().reset_index(), weight="count")
    line = np.polyfit(odds[:2000], model.decision_function(frame[:2000]), 1)
    np.testing.assert_allclose(line, [1, 0], atol=0.1)


def test_a_refit_does_not_hide_an_error(monkeypatch):
    def changed(run, holding):
        if run.dataset.reader.holdout:
            raise FsaucError("The rows changed")
        return take_pilot(run, holding)

    monkeypatch.setattr("fsauc_dist.linear.fit.take_pilot", changed)
    with pytest.raises(FsaucError, match="The rows changed"):
        fit(numbers(1000, 60), passes=2)
