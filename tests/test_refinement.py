import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fsauc_dist
from fsauc_dist.core.calibration import calibrate
from fsauc_dist.linear.pairwise import LOSSES, Labelled, pair_loss
from tests.helpers import as_rows, mixed, numbers


@pytest.mark.parametrize(
    ("loss", "max_fpr"), [("logistic", None), ("sigmoid", None), ("sigmoid", 0.2)]
)
@pytest.mark.parametrize("sparse", [False, True])
def test_histogram_loss_and_gradient_match_all_pairs(loss, max_fpr, sparse):
    rng = np.random.default_rng(0)
    x, y, weight = rng.lognormal(size=(900, 3)), rng.random(900) < 0.3, rng.random(900)
    part = Labelled(as_rows(x, sparse), y, weight)
    scores = x @ [1.0, -0.7, 0.3]
    found = pair_loss(part.histograms(scores), loss, max_fpr)

    up, down = weight[y] / weight[y].sum(), weight[~y] / weight[~y].sum()
    if max_fpr:
        above = np.array([down[scores[~y] > score].sum() for score in scores[~y]])
        down = np.clip(max_fpr - above, 0, down) / max_fpr
    phi, slope = LOSSES[loss](scores[y][:, None] - scores[~y])
    gradient = (up * (slope @ down)) @ x[y] - (down * (up @ slope)) @ x[~y]
    assert found.value == pytest.approx(up @ phi @ down, rel=1e-3)
    actual = part.gradient(scores, found.slopes, np.zeros(0 if sparse else 3))
    np.testing.assert_allclose(actual, gradient, atol=3e-3 if max_fpr else 2e-4)


def test_calibration_is_a_weighted_logistic_fit():
    rng = np.random.default_rng(0)
    scores, weight = rng.standard_normal(20_000) * 30 + 5, rng.random(20_000)
    y = rng.random(20_000) < expit(0.05 * scores - 3)
    reference = LogisticRegression(C=1e9, tol=1e-9).fit(scores[:, None], y, weight)
    expected = reference.coef_[0, 0], reference.intercept_[0]
    assert calibrate(scores, y, weight) == pytest.approx(expected, rel=2e-3)
    assert calibrate(-scores, y, weight)[0] > 0
    assert np.isfinite(calibrate(scores, scores > 0, weight)).all()


def heavy_tailed(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1.5, (rows, 6))
    y = rng.random(rows) < expit(x @ np.linspace(-0.4, 0.3, 6) - 2)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def test_a_sample_repairs_heavy_tails_and_keeps_the_class_rate(monkeypatch):
    monkeypatch.setattr("fsauc_dist.linear.statistics.MAX_ROWS", 5000)
    train, test = heavy_tailed(80_000, 0), heavy_tailed(50_000, 1)
    alone, default = (fsauc_dist.fit(train, refine=refine, passes=1) for refine in (0, "auto"))
    assert "refined on a sample, which won" in default.summary()
    assert default.training.reads == 1
    result = fsauc_dist.evaluate(default, test)
    assert result.auc > fsauc_dist.evaluate(alone, test).auc + 0.001
    assert result.mean_probability == pytest.approx(test.y.mean(), abs=0.01)


def test_a_small_sample_leaves_a_wide_model_alone(monkeypatch):
    monkeypatch.setattr("fsauc_dist.linear.statistics.MAX_ROWS", 1000)
    train = mixed(30_000, users=3000)
    default = fsauc_dist.fit(train, passes=1)
    assert "too small" in default.training.kept
    alone = fsauc_dist.fit(train, passes=1, refine=0)  # It is calibrated on a smaller sample.
    np.testing.assert_allclose(default.w[:3] / default.w[0], alone.w[:3] / alone.w[0])


def test_refining_on_all_rows_agrees_with_the_sample_that_holds_them_all(small_blocks, monkeypatch):
    train = heavy_tailed(6000, 0)
    default, full = (fsauc_dist.fit(train, solver="exact", refine=n) for n in ("auto", 30))
    np.testing.assert_allclose(full.w, default.w, rtol=1e-3)
    monkeypatch.setattr("fsauc_dist.linear.holding.PILOT_BYTES", 2**18)
    reads = fsauc_dist.fit(heavy_tailed(120_000, 0), solver="exact", refine=3).training.reads
    assert 6.5 < reads <= 1 + 2 * 3  # The pilot's partitions stay in memory.


@pytest.mark.parametrize(
    "options", [{}, {"refine": 0}, {"solver": "exact"}, {"l2": "cv", "refine": 0}]
)
def test_knots_find_a_curve_and_are_flat_beyond_their_ends(options):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 20_000)
    frame = pd.DataFrame({"x": x, "y": rng.random(20_000) < expit(x**2 - 2)})
    model = fsauc_dist.fit(frame, knots=12, passes=3, **options)
    grid = np.array([-1.5, -1, 0, 1, 1.5, 5, 500])
    scores = model.decision_function(pd.DataFrame({"x": grid}))
    np.testing.assert_allclose(scores[:5], grid[:5] ** 2 - 2, atol=0.35)
    assert scores[-1] == scores[-2]


@pytest.mark.slow
def test_cross_validation_finds_a_ridge_for_noisy_columns_without_another_read():
    noise = pd.DataFrame(np.random.default_rng(1).standard_normal((20_300, 250))).add_prefix("n")
    frame = pd.concat([numbers(20_300, 3), noise], axis=1)
    train, test = frame[:300], frame[300:]
    chosen, slight = (fsauc_dist.fit(train, l2=l2, solver="exact", refine=0) for l2 in ("cv", 1e-4))
    assert chosen.training.reads == 1
    assert fsauc_dist.evaluate(chosen, test).auc > fsauc_dist.evaluate(slight, test).auc + 0.01


def skewed(rows, seed, effect):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"amount": rng.lognormal(0, 2, rows), "x": rng.standard_normal(rows)})
    return frame.assign(y=rng.random(rows) < expit(frame.x + effect(frame.amount) - 3.5))


@pytest.mark.parametrize("max_fpr", [0.01, 0.1])
@pytest.mark.slow
def test_a_weak_model_does_not_shrink_to_nothing_under_max_fpr(max_fpr):
    for seed in range(2):
        frame = skewed(20_000, seed, lambda amount: 0.3 * np.log(amount))
        default, partial = (
            fsauc_dist.evaluate(fsauc_dist.fit(frame, passes=1, max_fpr=m), frame, max_fpr=max_fpr)
            for m in (None, max_fpr)
        )
        assert partial.partial_auc > default.partial_auc - 0.001
        assert partial.auc > default.auc - 0.03


@pytest.mark.parametrize("refine", ["auto", 20])
def test_a_ridge_chosen_for_heavy_tails_does_not_undo_the_refinement(refine):
    train, test = (skewed(30_000, k, lambda amount: 0.05 * amount.clip(0, 200)) for k in (0, 1))
    default, chosen = (
        fsauc_dist.fit(train, l2=l2, passes=1, refine=refine) for l2 in ("auto", "cv")
    )
    assert chosen.training.l2 > 100 * default.training.l2
    assert fsauc_dist.evaluate(chosen, test).auc > fsauc_dist.evaluate(default, test).auc - 0.005


def weak_ids(rows, seed):
    rng, truth = np.random.default_rng(seed), np.random.default_rng(9)
    frame = pd.DataFrame({"x": rng.standard_normal(rows)})
    odds = 0.6 * frame.x - 4
    for levels in 20, 900, 20_000:
        codes = (levels * rng.random(rows) ** 3).astype(int)
        frame[f"id{levels}"] = codes.astype(str)
        odds += 0.3 * truth.standard_normal(levels)[codes]
    return frame.assign(y=rng.random(rows) < expit(odds))


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.slow
def test_refinement_does_not_learn_down_sampled_ids_by_heart():
    frame, test = weak_ids(100_000, 0), weak_ids(100_000, 1).assign(w=1)
    frame = frame.assign(w=np.where(frame.y, 1, 10))[frame.y | (frame.index % 10 == 0)]
    default, plain = (fsauc_dist.fit(frame, weight="w", refine=r, passes=2) for r in ("auto", 0))
    assert fsauc_dist.evaluate(default, test).auc > fsauc_dist.evaluate(plain, test).auc


@pytest.mark.parametrize("heavy", [False, True])
def test_calibration_when_one_class_has_all_but_none_of_the_weight(heavy):
    y = np.arange(2000) % 2 == 0
    scores = np.random.default_rng(0).standard_normal(2000) + y
    slope, intercept = calibrate(scores, y, np.where(y == heavy, 1e9, 1e-9))
    assert 0 < slope < 2
    assert intercept == pytest.approx(np.log(1e18) * (1 if heavy else -1), abs=2)


def test_a_score_that_is_not_a_number_stays_within_the_histogram():
    part = Labelled(as_rows(np.ones((3, 1))), np.array([False, True, True]), np.ones(3))
    histograms = part.histograms(np.array([np.nan, np.nan, np.inf]))
    assert histograms[:, 0].tolist() == [1, 1] and histograms.sum() == 3
