import json
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics

import fsauc_dist
from fsauc_dist import FsaucError, evaluate, fit
from fsauc_dist.core.roc import roc_in_memory
from tests.helpers import mixed, numbers, write


@st.composite
def scored(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, rate = draw(st.integers(2, 3000)), draw(st.sampled_from([0.0, 0.01, 0.5, 0.999]))
    y = rng.random(n) < rate
    y[:2] = False, True
    scores = np.round((rng.standard_normal(n) + y) * draw(st.sampled_from([0, 1, 30, 1e12])))
    weight = rng.lognormal(0, draw(st.sampled_from([0, 4])), n) * (rng.random(n) < 0.9)
    weight[:2] = 1
    frame = pd.DataFrame({"y": y, "s": scores, "w": weight})
    return frame.sort_values(draw(st.sampled_from(["y", "s", "w"])), ignore_index=True)


@given(scored(), st.sampled_from([64, 2**22]), st.integers(1, 9), st.booleans())
@pytest.mark.slow
def test_auc_equals_scikit_learns(frame, run_rows, partitions, weighted):
    expected = metrics.roc_auc_score(frame.y, frame.s, sample_weight=frame.w if weighted else None)
    lazy = dd.concat([dd.from_pandas(frame[:0], 1), dd.from_pandas(frame, partitions)])
    sizes = {"RUN_ROWS": run_rows, "_BLOCK_ROWS": run_rows // 16, "_RANGE_ROWS": run_rows // 4}
    with mock.patch.multiple("fsauc_dist.scoring.sorting", **sizes):
        for f in frame, lazy:
            found = fsauc_dist.roc_auc_score(f.y, f.s, f.w if weighted else None)
            assert found == pytest.approx(expected, abs=1e-10)


@given(scored())
def test_other_metrics_equal_scikit_learns(frame):
    y, s, w = (frame[name].to_numpy() for name in "ysw")
    roc = roc_in_memory(s, y, w, 0.1)
    fpr, tpr, _ = metrics.roc_curve(y, s, sample_weight=w)
    assert roc.partial_auc == pytest.approx(
        metrics.roc_auc_score(y, s, sample_weight=w, max_fpr=0.1)
    )
    assert roc.average_precision == pytest.approx(
        metrics.average_precision_score(y, s, sample_weight=w)
    )
    assert roc.ks == pytest.approx(np.abs(tpr - fpr).max(), abs=1e-10)


def test_arrays_lists_and_mistakes():
    frame = numbers()
    lazy = da.from_array(frame.y.to_numpy(), 700), da.from_array(frame.x0.to_numpy(), 900)
    assert fsauc_dist.roc_auc_score(*lazy) == pytest.approx(
        metrics.roc_auc_score(frame.y, frame.x0)
    )
    for arguments, message in [
        (([1, 1], [0.1, 0.2]), "only one class"),
        (([0, 1], [0.1, np.nan]), "missing values"),
        (([0, 1], [0.1]), "one value for each row"),
        (([], []), "no rows"),
    ]:
        with pytest.raises(FsaucError, match=message):
            fsauc_dist.roc_auc_score(*arguments)


def delong_terms(scores, y, weight):
    wins = np.sign(scores[y][:, None] - scores[~y]) / 2 + 0.5
    up, down = weight[y] / weight[y].sum(), weight[~y] / weight[~y].sum()
    auc = up @ wins @ down
    return auc, np.r_[up * (wins @ down - auc), down * (up @ wins - auc)]


def test_intervals_match_all_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr("fsauc_dist.scoring.ranking.TASK_ROWS", 500)
    monkeypatch.setattr("fsauc_dist.terms.encoding.batch_rows", lambda width: 300)
    frame = mixed(2000).round(0).assign(w=np.random.default_rng(0).random(2000))
    models = [fit(frame, weight="w", features=f, solver="exact") for f in (["x0", "job"], ["x0"])]
    result = fsauc_dist.compare(*models, write(frame, tmp_path, 2))
    y, w = frame.y.to_numpy() == 1, frame.w.to_numpy()
    (a, one), (b, other) = (delong_terms(m.decision_function(frame), y, w) for m in models)
    margins = norm.ppf([0.025, 0.975])
    assert result.first.auc_interval == pytest.approx(a + margins * np.linalg.norm(one))
    assert result.difference_interval == pytest.approx(
        a - b + margins * np.linalg.norm(one - other)
    )
    assert json.loads(json.dumps(result.to_dict()))["second"]["rows"] == 2000


@pytest.mark.slow
def test_the_interval_covers_the_true_auc():
    rng, y = np.random.default_rng(0), np.arange(1500) < 200
    rocs = [roc_in_memory(rng.standard_normal(1500) + y, y, np.ones(1500)) for _ in range(2000)]
    covered = [abs(roc.auc - norm.cdf(2**-0.5)) < 1.96 * roc.variance**0.5 for roc in rocs]
    assert 0.93 <= np.mean(covered) <= 0.97


def test_lift_and_curves():
    frame = numbers(20_000)
    model = fit(frame, solver="exact")
    result, scores = evaluate(model, frame), model.decision_function(frame)
    ranked = frame.y.to_numpy()[np.argsort(-scores)]
    np.testing.assert_allclose(
        result.lift.lift, ranked.reshape(10, -1).mean(axis=1) / ranked.mean()
    )
    assert 300 < len(result.roc_curve) < 600
    threshold, fpr, tpr = result.roc_curve.iloc[123]
    assert (scores >= threshold)[frame.y == 0].mean() == pytest.approx(fpr)
    assert (scores >= threshold)[frame.y == 1].mean() == pytest.approx(tpr)
    assert result.pr_curve.precision[123] == pytest.approx(frame.y[scores >= threshold].mean())
    np.testing.assert_allclose(result.calibration.predicted, result.calibration.observed, atol=0.04)
    with pytest.raises(FsaucError, match="holds 2, but the classes are 0 and 1"):
        evaluate(model, frame.assign(y=frame.y * 2))
