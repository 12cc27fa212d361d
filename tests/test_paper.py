"""The paper's method, laid open, and the default model's judgement of its tables."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fsauc_dist
from fsauc_dist import FsaucWarning, class_statistics, fit
from tests.helpers import ROOT, mixed, numbers, write


def test_class_statistics_equal_numpys(engine, tmp_path, small_blocks):
    frame = mixed(30_000)[["x0", "x1", "job", "y"]].dropna()
    frame = frame.assign(x1=frame.x1.astype(float) * np.pi + 1e3, w=1 + frame.index % 3)
    found = class_statistics(write(frame, tmp_path, 12), "y", weight="w", engine=engine)
    terms = pd.get_dummies(frame.drop(columns=["y", "w"]), prefix_sep="=").astype(float)
    assert found.rows == len(frame)
    assert found.rate == pytest.approx(np.average(frame.y, weights=frame.w), abs=1e-12)
    for name, own in ("positive", frame.y == 1), ("negative", frame.y == 0):
        x, w = terms.loc[own, found.means[name].index].to_numpy(), frame.w[own].to_numpy()
        np.testing.assert_allclose(found.means[name], w @ x / w.sum(), rtol=1e-9, atol=1e-9)
        np.testing.assert_allclose(found.second_moments[name], x.T * w @ x / w.sum(), 1e-9, 1e-9)
    assert set(found.means["positive"].index) == set(terms)


def test_many_terms_have_only_their_own_second_moments():
    frame = numbers(9000).assign(user=lambda f: (f.index % 3000).astype(str))
    found, own = class_statistics(frame, max_levels=5000), frame[frame.y == 1]
    seconds = found.second_moments["positive"]
    assert seconds["x0"] == pytest.approx(np.mean(own.x0.astype(float) ** 2), abs=1e-9)
    assert seconds[f"user={own.user.iloc[0]}"] == pytest.approx(
        (own.user == own.user.iloc[0]).mean()
    )


@pytest.mark.parametrize("streams", [1, 2])
def test_each_stages_record(tmp_path, streams):
    frame = numbers(200_000).assign(x1=lambda f: 10 * f.x1 + 50)
    fit(frame, stages=4, passes=1, refine=0, streams=streams).save(tmp_path / "model.json")
    model = fsauc_dist.load(tmp_path / "model.json")
    stages, means = model.training.stages, class_statistics(frame).means
    assert [stage.rows for stage in stages] == [50_000] * 4
    assert [stage.radius for stage in stages] == [stages[0].radius / 2**k for k in range(4)]
    last = stages[-1]
    assert last.gap == last["gap"] == model.history.gap.iloc[-1] < 0.002
    a, b = (last.w @ means[name] for name in ("positive", "negative"))
    assert (last.a, last.b, last.alpha) == pytest.approx((a, b, b - a), abs=0.05)
    assert np.ptp(model.coefficients / last.w) < 1e-9
    assert not fit(frame[:2000], terms="curves").training.stages


def test_the_manuals_example_of_the_papers_algorithm(capsys):
    page = (ROOT / "docs" / "linear.md").read_text()
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("error", FsaucWarning)
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    stages = names["model"].training.stages
    assert len(stages) == 5 and stages[-1].gap < 0.01 and "alpha" in capsys.readouterr().out


@pytest.mark.parametrize("columns", [20, 400])
def test_steps_that_do_not_converge_are_warned_of(columns):
    x = np.random.default_rng(0).normal(size=(5000, columns))
    with pytest.warns(FsaucWarning, match="did not converge.*step_size"):
        fit(x, x[:, 0] > 0, refine=0, passes=1, step_size=1e-9)


@pytest.mark.parametrize(("rows", "levels"), [(30_000, 12), (30_000, 10**5), (1_000_000, 10**5)])
def test_an_id_of_noise_does_not_drown_a_heavy_tail(rows, levels):
    rng = np.random.default_rng(0)
    y = rng.random(rows + 50_000) < 0.02
    amount, user = np.exp(2.5 * (rng.normal(size=len(y)) + y)), rng.zipf(1.2, len(y)) % levels
    frame = pd.DataFrame({"amount": amount, "user": user.astype(str), "y": y})
    model, test = fit(frame[:rows]), frame[rows:]
    assert fsauc_dist.evaluate(model, test).auc > roc_auc_score(test.y, test.amount) - 0.02
    assert re.search(r"knots=16.*'amount'", str(model)) and "knots" not in str(fit(numbers()))


def test_the_exact_solver_says_that_it_has_no_stages():
    with pytest.warns(fsauc_dist.FsaucWarning, match="stages=3 does not change the exact"):
        assert not fit(numbers(), solver="exact", stages=3).training.stages
