"""Steps as a credit modeller reads them: evidence, whole points and reasons."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist import FsaucError
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from tests.table_models import (
    BRANCHES,
    applications,
    by_hand,
    journeys,
    step_model,
    table_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
ROWS = applications()


@pytest.fixture(scope="module")
def model():
    return step_model(ROWS)


def ranges(values, *edges):
    ends = [-np.inf, *edges, np.inf]
    return pd.cut(values, ends, right=False).map(
        lambda r: f"[{r.left:g}, {r.right:g})", na_action="ignore"
    )


def steps_of(rows):
    """Each row's step in each table of the step model, worked out without it."""
    age, halves = (
        ranges(rows.age, *edges).astype(object).fillna("(missing)")
        for edges in ([25, 35, 50], [40])
    )
    groups = {"clerk": "clerk", "doctor": "doctor, nurse", "nurse": "doctor, nurse"}
    job = rows.job.map(groups | {"rare": "(other)"}).fillna("(missing)")
    return pd.DataFrame(
        {
            "age": age,
            "bureau": ranges(rows.bureau, 550, 650).astype(object).where(rows.bureau != -9, "-9"),
            "job": job,
            "branch": rows.branch.where(rows.branch.isin(BRANCHES), "(other)"),
            "age × job": age + " × " + job,
            "age × job (2)": halves + " × " + job,
        }
    )


def test_tables_are_centred_over_all_rows_and_named_apart(model):
    found = model.contributions(ROWS)
    assert list(found) == [*steps_of(ROWS), "base"]
    np.testing.assert_allclose(found.mean().drop("base"), 0, atol=1e-9)
    np.testing.assert_allclose(found.sum(axis=1), model.decision_function(ROWS), atol=1e-12)
    assert "steps: 6 tables (4 over one column, 2 over two)" in model.summary()


@pytest.mark.parametrize("name", ["age", "bureau", "job", "branch"])
def test_evidence_equals_counting(model, name):
    table = model.tables[name]
    assert list(table) == [name, "effect", "rows", "positives", "rate", "woe"]
    counts = ROWS.y.groupby(steps_of(ROWS)[name]).agg(["size", "sum", "mean"])
    good, bad = (counts["size"] - counts["sum"]) / (1 - ROWS.y).sum(), counts["sum"] / ROWS.y.sum()
    counts["woe"] = np.log(good / bad)
    met = table.query("rows > 0")
    np.testing.assert_allclose(met.iloc[:, 2:], counts.loc[met[name].fillna("(missing)")])
    assert table.attrs["iv"] == pytest.approx((good - bad) @ counts.woe)
    assert np.isfinite(table.woe).all()


def test_steps_are_in_order_and_a_special_code_is_no_knot(model):
    steps = ["-9", "[-inf, 550)", "[550, 650)", "[650, inf)"]
    assert model.tables["bureau"].bureau.dropna().tolist() == steps
    curve = by_hand(ROWS, [Table((Knots("bureau", [500.0, 700.0], special=[-9.0]),))], "curves")
    assert curve.tables["bureau"].bureau.dropna().tolist() == ["special -9", 500, 700]


def test_whole_points_are_the_sum_of_the_printed_lines(model):
    rows, card = applications(seed=1), model.scorecard(whole=True)
    printed = card.to_frame().set_index(["table", "step"]).points
    total = printed["base"].item()
    for name, steps in steps_of(rows).items():
        total += steps.map(printed[name]).fillna(printed[name].get("(other)", np.nan))
        assert np.abs(card[name].points - model.scorecard()[name].points).max() <= 0.5
    scores = card.score(rows)
    assert scores.dtype == printed.dtype == np.int64 and (scores == total).all()
    assert card.score_one(rows.iloc[0].to_dict()) == scores[0]
    assert (pickle.loads(pickle.dumps(card)).score(rows) == scores).all()


def test_a_curve_has_no_whole_points():
    with pytest.raises(FsaucError, match=r"'distance' is not made of flat steps.*terms='steps'"):
        table_model(journeys(300)).scorecard(whole=True)


@pytest.mark.parametrize("whole", [None, False, True])
def test_reasons_equal_sorting_the_contributions(model, whole, tmp_path):
    # So few points that many tie.
    scoring = model if whole is None else model.scorecard(pdo=3, whole=whole)
    rows = applications(300, seed=2)
    fsauc_dist.predict(scoring, rows, tmp_path / "out", reasons=7)
    found, steps = pd.read_parquet(tmp_path / "out"), steps_of(rows)
    if whole is not None:
        assert found.columns[0] == "points" and (found.points == scoring.score(rows)).all()
    losses = scoring.contributions(rows).drop(columns="base") * (1 if whole is None else -1)
    reasons = found.filter(regex=r"reason_\d(_step|_lost)?$").to_numpy().reshape(len(rows), 7, 3)
    for k, row in losses.iterrows():
        lost = (-row[row > 0]).sort_values(kind="stable")
        assert reasons[k, : len(lost)].tolist() == [[n, steps[n][k], -x] for n, x in lost.items()]
        assert pd.isna(reasons[k, len(lost) :]).all()


def test_calibrating_keeps_an_offset_whole_and_is_recorded():
    rows = ROWS.assign(prior=ROWS.bureau / 300)
    model = by_hand(rows, [Table((Offset("prior"),)), Table((Steps("age", [35.0]),))], "steps")
    new = model.calibrate(rows)
    assert np.ptp(new.decision_function(rows) - model.decision_function(rows)) < 1e-12
    assert new.predict_proba(rows).mean() == pytest.approx(rows.y.mean())
    np.testing.assert_allclose(new.contributions(rows).prior, rows.prior)
    assert new.lineage.iloc[-1][["action", "rows"]].tolist() == ["calibrate", len(rows)]
    assert new.scorecard().model.training.lineage == new.training.lineage
    assert new.lineage.digest.iloc[-1] in new.summary()


def test_the_summary_says_what_trained_the_model(model):
    rounds = [{"round": k, "tables": k, "held_out_auc": 0.7, "seconds": 1.0} for k in (1, 2)]
    changes = {"history": rounds, "validation_auc": 0.75, "held_out": "the latest 20%"}
    grown = replace(model, training=replace(model.training, passes=1, **changes))
    assert "FSAUC" not in grown.summary() and "grown in 2 rounds" in grown.summary()
    assert "0.7500 (the latest 20%)" in grown.summary() and grown.history.tables[2] == 2
    assert "FSAUC, " in fsauc_dist.fit(ROWS[["bureau", "y"]], passes=1, refine=0).summary()
