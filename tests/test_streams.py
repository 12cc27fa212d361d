"""Learning from all the rows: each part against brute force, and then whole fits. All synthetic."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import log_loss, roc_auc_score

from fsauc_dist import fit
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.tables import params, stream
from fsauc_dist.tables.posterior import CELL, Posterior, Slices, within_budget
from fsauc_dist.tables.shard import Shard
from fsauc_dist.tables.stages import stage_bounds
from fsauc_dist.tables.whole_cells import CellSampler
from fsauc_dist.terms.table import Table
from tests.helpers import auc, labelled


def slices(keys, **fields):
    cells = np.zeros((len(keys), 1), CELL)
    for name, values in fields.items():
        cells[name][:, 0] = values
    return Slices(np.asarray(keys, np.int64), cells)


def test_a_streams_steps_are_those_of_its_formula():
    rng, n, d, cells = np.random.default_rng(0), 200, 2, 12
    dense = rng.normal(size=(n, d)).astype("f4")
    coded = rng.random((n, cells), "f4") * (rng.random((n, cells)) < 0.3)
    coded[:, : 1 + d] = 0
    offset, y, u = rng.normal(size=n), rng.random(n) < 0.3, rng.uniform(0.5, 3, n)
    w, precision, copies = rng.normal(size=cells), *rng.uniform(1, 4, (2, cells))
    state = np.zeros(cells, stream._RUNNING)
    state["weight"], state["precision"], state["copies"] = w, precision, copies
    facts, scores = np.array([offset, y, u, u * 0, u, u * y], "f4").T.copy(), np.empty(n, "f4")
    terms = sp.csr_array(coded)
    stream._step_rows(
        dense, terms.indptr, terms.indices, terms.data, facts, state, scores, np.pi / 8
    )

    rows = np.c_[np.ones(n), dense, coded[:, 1 + d :]]
    for i, x in enumerate(rows):
        assert scores[i] == pytest.approx(offset[i] + x @ w, abs=1e-4)
        p = expit((offset[i] + x @ w) / np.sqrt(1 + np.pi * (x**2 @ (1 / precision)) / 8))
        damped = u[i] / (1 + u[i] * p * (1 - p) * (x**2 @ (copies / precision)))
        w = w + copies * damped * (y[i] - p) * x / precision
        precision = precision + copies * damped * p * (1 - p) * x**2
    np.testing.assert_allclose(state["weight"] + state["moved"], w, atol=1e-4)
    np.testing.assert_allclose(state["precision"] + state["gained"], precision, rtol=1e-4)
    np.testing.assert_allclose(state["positives"], (u * y) @ np.abs(rows), rtol=1e-4)


def test_an_updated_posterior_takes_a_newton_step_from_its_weights():
    old = slices([1, 4], base=[0.5, 0], prior=[2, 0], gradient=[3, -1], hessian=[5, 2])
    posterior = Posterior(Table(()), old, 3.0, None)
    new = posterior.updated(slices([0, 4], gradient=[1, 2], hessian=[1, 5]))
    assert new.slices.keys.tolist() == [0, 1, 4]
    expected = [1 / (3 + 1), 0.5 + 3 / (3 + 2 + 5), -1 / (3 + 2) + 2 / (3 + 2 + 5)]
    np.testing.assert_allclose(new.weights(new.slices.cells)[:, 0], expected, rtol=1e-6)


def test_evidence_is_the_integral_over_the_prior():
    g, h, ridge = [2.0, -7.0, 0.3], [1.0, 9.0, 4.0], 2.5
    posterior = Posterior(Table(()), slices([0, 1, 2], gradient=g, hessian=h), ridge, ridge)

    def likelihood(w, g, h):
        return np.exp(g * w - h * w**2 / 2) * norm.pdf(w, scale=ridge**-0.5)

    expected = sum(np.log(quad(likelihood, -9, 9, own)[0]) for own in zip(g, h, strict=True))
    assert posterior.evidence(np.array([ridge]), 1.0)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("ridge", [2.0, 50.0])
def test_tuning_finds_the_spread_of_the_true_weights(ridge):
    rng, n = np.random.default_rng(0), 10_000
    h = rng.uniform(1, 40, n)
    g = h * rng.normal(0, ridge**-0.5, n) + rng.normal(0, h**0.5)
    posterior = Posterior(Table(()), slices(range(n), gradient=g, hessian=h), 10.0, 10.0)
    assert posterior.tuned(1.0).ridge == pytest.approx(ridge, rel=0.25)


def test_a_budget_keeps_the_slices_of_most_worth():
    worths = list(np.random.default_rng(0).random((2, 50)))
    kept = within_budget([slices(range(50))] * 3, [0, 1], worths.__getitem__, 30)
    assert len(kept.pop()) == 50
    found = np.concatenate([own[part.keys] for own, part in zip(worths, kept, strict=True)])
    assert sorted(found) == sorted(np.concatenate(worths))[-30:]


@pytest.mark.parametrize("windows", [1, 2, 7, 80, 5000])
def test_stages_take_every_window_once_and_at_most_double(windows):
    bounds = stage_bounds(windows)
    assert [k for own in bounds for k in range(*own)] == list(range(windows))
    assert all(stop - first <= min(max(first, 1), params.MOST_STREAMS) for first, stop in bounds)


def test_a_draw_for_a_chain_has_whole_cells():
    rng, n = np.random.default_rng(0), 2000
    codes = rng.permutation(np.arange(n) % 400).astype(np.uint16)[None]
    ones, zeros = np.ones(n, "f4"), np.zeros(n, np.uint8)
    plain = Rows(np.empty((0, n), "f4"), no_terms(n))
    rows = Shard(codes, plain, zeros > 0, ones, 0 * ones, zeros, zeros, 0 * ones)
    sampler = CellSampler({0: np.arange(400)}, 7, 500, 2)
    draw = sampler.draw(rows, rng).merge(sampler.draw(rows, rng))
    assert set(np.bincount(draw.rows.codes[0])) == {0, 10} and len(draw.rows) == 500


def visits(count, seed):
    """Long-tailed ids with effects of their own, and one true cross."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    user, ad, topic = ((size ** rng.random(count)).astype(int) for size in (300_000, 300, 40))
    odds = fixed.normal(0, 0.7, 300_000)[user] + fixed.normal(0, 0.6, (300, 40))[ad, topic] - 1.5
    frame = pd.DataFrame({"user": user, "ad": ad, "topic": topic}).astype(str)
    return labelled(frame.assign(x=rng.normal(size=count)), odds, seed)


@pytest.mark.slow
def test_past_the_shards_more_rows_rank_better():
    train, test = visits(640_000, 1), visits(100_000, 2)
    models = [fit(train[:n], terms="pairs", shard_rows=20_000) for n in (40_000, 160_000, 640_000)]
    assert np.diff([auc(model, test) for model in models]).min() > 0.005
    assert models[-1].predict_proba(test).mean() == pytest.approx(test.y.mean(), rel=0.03)


@pytest.mark.slow
def test_scattered_copies_count_as_one_row():
    train, test = visits(40_000, 1), visits(100_000, 2)
    copies = pd.concat([train] * 6).sample(frac=1, random_state=0)
    once, copied = (fit(rows, terms="pairs", shard_rows=len(rows) // 2) for rows in (train, copies))
    assert auc(copied, test) > auc(once, test) - 0.005
    spreads = [model.decision_function(test).std() for model in (once, copied)]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.2)


@pytest.mark.slow
def test_levels_too_many_for_the_shards_are_learnt():
    rng, levels = np.random.default_rng(0), 2 * params.SHARD_LEVELS
    effects, ids = rng.normal(0, 1.5, levels), np.arange(5 * levels) % levels
    frame = pd.DataFrame({"id": ids.astype(str), "x": rng.normal(size=len(ids))})
    model = fit(labelled(frame, effects[ids], 1), terms="curves")
    for half in np.split(np.arange(levels), 2):
        assert np.corrcoef(model.decision_function(frame.iloc[half]), effects[half])[0, 1] > 0.7


@pytest.mark.slow
def test_a_full_budget_of_cells_is_reported(monkeypatch):
    monkeypatch.setattr(params, "MOST_CELLS", 1000)
    model = fit(visits(100_000, 1), terms="curves", crosses=[("ad", "topic")], shard_rows=20_000)
    assert 500 < len(model.tables["ad × topic"]) <= 1000
    assert "budget" in model.training.kept


@pytest.mark.parametrize("shard_rows", ["auto", 5000])
def test_curves_keep_the_difference_of_two_correlated_numbers(shard_rows):
    rng, n = np.random.default_rng(0), 40_000
    last, change = rng.normal(5000, 1000, n), rng.normal(0, 50, n)
    frame = labelled(pd.DataFrame({"last": last, "now": last + change}), change / 40 - 1, 1)
    model = fit(frame[::2], terms="curves", shard_rows=shard_rows)
    assert auc(model, frame[1::2]) > roc_auc_score(frame.y[1::2], change[1::2]) - 0.005


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
@pytest.mark.parametrize("seed", range(4))
def test_streams_calibrate_a_single_positive(seed):
    frame = pd.DataFrame({"x": np.arange(4000) % 7, "y": np.arange(4000) == 1000 * seed + seed})
    model = fit(frame, terms="curves", shard_rows=500, seed=seed)
    assert 0.1 < model.predict_proba(frame).sum() < 10


def test_the_streams_keep_a_cross_that_few_rows_found():
    x = np.random.default_rng(0).normal(size=(4000, 2))
    frame = labelled(pd.DataFrame(x, columns=["a", "b"]), 1.5 * x.prod(axis=1), 1)
    assert auc(fit(frame[:2000], terms="pairs", shard_rows=600), frame[2000:]) > 0.72


def test_a_list_of_integer_ids_is_a_bag_of_tokens():
    ids = np.random.default_rng(0).integers(0, 30, (3000, 3))
    frame = labelled(pd.DataFrame({"ids": list(ids)}), 3.0 * (ids == 7).any(axis=1) - 1, 1)
    as_text = frame.assign(ids=list(ids.astype(str)))
    np.testing.assert_allclose(
        fit(frame, terms="curves", categorical=["ids"]).decision_function(frame),
        fit(as_text, terms="curves").decision_function(as_text),
    )


@pytest.mark.parametrize("shard_rows", ["auto", 2000])
def test_a_hashed_table_learns_every_cell_that_rows_reach(shard_rows):
    rng = np.random.default_rng(0)
    names, effects = np.array([None, "007", *map("é{}".format, range(38))]), np.resize([-2, 2], 40)
    ids = rng.integers(0, 40, 8000)
    frame = labelled(pd.DataFrame({"id": names[ids]}), effects[ids], 1)
    model = fit(frame, terms="curves", max_levels=5, hash_bits=16, shard_rows=shard_rows)
    assert model.encoding.terms == 2**16
    scores = model.decision_function(pd.DataFrame({"id": names}))
    np.testing.assert_allclose(scores, effects, atol=0.8)


def test_copies_of_one_id_do_not_overshoot_together():
    rng = np.random.default_rng(1)
    user = rng.zipf(1.15, 90_000) % 5000
    frame = pd.DataFrame({f"u{k}": rng.permutation(5000)[user].astype(str) for k in range(8)})
    frame = labelled(frame, rng.normal(size=5000)[user] - 2)
    train, test = frame[:60_000], frame[60_000:]
    streamed, whole = (fit(train, terms="curves", shard_rows=n) for n in (20_000, "auto"))
    assert auc(streamed, test) > auc(whole, test) - 0.012


def test_many_near_copies_of_a_number_do_not_overshoot_together():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(50_000, 1))
    frame = pd.DataFrame(x + 0.02 * rng.normal(size=(50_000, 60))).add_prefix("c")
    frame = labelled(frame, 0.7 * x[:, 0] + np.abs(x[:, 0]) - 3)
    train, test = frame[:40_000], frame[40_000:]
    every, one = (fit(rows, terms="curves") for rows in (train, train[["c0", "y"]]))
    assert log_loss(test.y, every.predict_proba(test)) < 1.02 * log_loss(
        test.y, one.predict_proba(test)
    )
