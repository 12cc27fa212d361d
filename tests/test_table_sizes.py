"""How many columns a table has, and how many tables and cells a model."""

from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fsauc_dist
from fsauc_dist import fit
from tests.exporting import Database, onnx_scores
from tests.helpers import assert_identical, auc, crosses_of, labelled, shops

FIVE = "a × b × c × d × e"


def nested(rows, seed=0):
    """Each further column changes the effect of those before it."""
    codes = np.random.default_rng(seed).integers(0, 3, (5, rows))
    rng, odds = np.random.default_rng(99), -0.5
    for order in range(1, 6):
        odds = odds + rng.normal(0, 0.6, [3] * order)[tuple(codes[:order])]
    return labelled(pd.DataFrame(codes.T, columns=[*"abcde"]).map("k{}".format), odds, seed)


@pytest.fixture(scope="module")
def model():
    return fit(nested(20_000), terms="tables")


@pytest.mark.parametrize("order", [1, 2, 3])
def test_max_order_bounds_the_columns_of_a_table(model, order):
    test, smaller = nested(5000, seed=1), fit(nested(20_000), terms="tables", max_order=order)
    assert max(len(table.axes) for table in smaller.encoding.tables) == order
    assert auc(smaller, test) < auc(model, test) - 0.01


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
def test_a_table_of_five_columns_goes_everywhere(model, tmp_path):
    assert FIVE in model.tables and "over five" in model.summary()
    frame = nested(300, seed=1)
    frame.loc[::7, "c"], frame.loc[::11, "e"] = "new", None
    rows, scores = pa.table(frame), model.decision_function(frame)
    for dialect in "duckdb", "sqlite":
        with closing(Database(dialect)) as database:
            database.load(rows)
            database.run(model.to_sql_script("t", dialect))
            np.testing.assert_allclose(database.scores(), scores, atol=1e-9)
    model.to_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(onnx_scores(tmp_path / "model.onnx", rows)[0], scores, atol=1e-9)
    np.testing.assert_allclose([*map(model.score_one, rows.to_pylist())], scores, atol=1e-9)
    model.save(tmp_path / "model.json")
    assert_identical(fsauc_dist.load(tmp_path / "model.json"), model)

    parts = model.contributions(frame)
    np.testing.assert_allclose(parts.sum(axis=1), scores, atol=1e-9)
    fsauc_dist.predict(model, frame, tmp_path / "scores", reasons=1)
    reasons = pd.read_parquet(tmp_path / "scores").reason_1.dropna()
    assert reasons.equals(parts.drop(columns="base").idxmax(axis=1)[reasons.index])
    assert FIVE in set(reasons)
    fsauc_dist.write_report(model, frame, tmp_path / "report.html")
    assert FIVE in (tmp_path / "report.html").read_text("utf-8")


def test_an_update_improves_a_table_of_five_columns(model):
    updated, test = fit(nested(30_000, seed=2), init=model), nested(20_000, seed=1)
    assert updated.tables[FIVE].rows.sum() > 2 * model.tables[FIVE].rows.sum()
    assert auc(updated, test) > auc(model, test)


@pytest.mark.parametrize(
    ("terms", "most", "needed"),
    [("curves", 1, "x"), ("steps", 2, "x"), ("pairs", 3, "x × u"), ("tables", 5, "x × u")],
)
def test_max_tables_keeps_the_best(terms, most, needed):
    model = fit(shops(6000), terms=terms, max_tables=most)
    assert len(model.encoding.tables) == most and needed in model.tables
    assert len(model.tables) == most


@pytest.mark.parametrize(("terms", "most"), [("steps", 8), ("curves", 30), ("tables", 150)])
def test_max_cells_keeps_most_of_the_auc(terms, most):
    frame, test = shops(6000), shops(6000, seed=1)
    small, whole = (fit(frame, terms=terms, max_cells=cells) for cells in (most, None))
    assert small.encoding.terms <= most < whole.encoding.terms
    assert auc(small, test) - 0.5 > 0.75 * (auc(whole, test) - 0.5)


@pytest.mark.parametrize("terms", ["steps", "curves", "tables"])
def test_a_budget_too_small_for_any_table_is_refused(terms):
    with pytest.raises(fsauc_dist.FsaucError, match="max_cells"):
        fit(shops(2000)[["x", "y"]], terms=terms, max_cells=2)


def test_a_budget_that_named_tables_exceed_gets_a_warning():
    with pytest.warns(fsauc_dist.FsaucWarning, match="cells, though max_cells=20"):
        fit(shops(2000), terms="pairs", crosses=[("shop", "at.weekday")], max_cells=20)


def test_a_named_cross_outlasts_better_tables():
    model = fit(shops(4000), terms="pairs", crosses=[("shop", "at.weekday")], max_tables=2)
    assert "shop × at.weekday" in [table.name for table in crosses_of(model)]
    assert len(model.encoding.tables) == 2


@pytest.mark.parametrize("terms", ["curves", "tables", "steps"])
def test_the_commonest_levels_are_listed_and_the_rest_pooled(terms):
    user = np.random.default_rng(0).zipf(1.3, 8000) % 500
    frame = labelled(pd.DataFrame({"user": [f"u{k}" for k in user]}), np.where(user % 2, 1, -1.5))
    model, counts = fit(frame, terms=terms, max_levels=10), frame.user.value_counts()
    scores = pd.Series(model.decision_function(frame)).groupby(frame.user).first()[counts.index]
    assert set(model.encoding.tables[0].axes[0].levels) - {None} == set(counts.index[:10])
    assert scores[:10].std() > 0.8 and scores[10:].nunique() == 1
    assert counts.index[0] in model.to_sql()


@pytest.mark.parametrize("terms", ["curves", "tables", "steps"])
def test_hash_bits_hashes_a_column_of_more_levels(terms):
    user = np.random.default_rng(0).integers(0, 200, 8000)
    frame = labelled(pd.DataFrame({"user": [f"u{k}" for k in user]}), np.where(user % 2, 1, -1.5))
    hashed, pooled = (fit(frame, terms=terms, max_levels=10, hash_bits=n) for n in (12, "auto"))
    assert hashed.encoding.terms == 2**12 and auc(hashed, frame) > auc(pooled, frame) + 0.15
