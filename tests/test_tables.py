"""Models made of lookup tables, on synthetic rows whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fsauc_dist.core.design import Design
from fsauc_dist.core.logistic import RIDGES, Logistic, evidence
from fsauc_dist.core.table_solver import PairwiseLoss, histograms_of
from fsauc_dist.training.rungs import Rungs
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fsauc_dist
from fsauc_dist import FsaucError, fit
from fsauc_dist.core import table_kernel
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.memory import frame_to_table
from fsauc_dist.linear.block import BlockBuilder
from fsauc_dist.linear.coordinates import Coordinates
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels
from fsauc_dist.terms.number import Number
from fsauc_dist.terms.table import Table
from tests.helpers import assert_identical, numbers, shops, write


def auc(model, frame):
    return roc_auc_score(frame.y, model.decision_function(frame))


@pytest.fixture(scope="module")
def by_hand():
    """Every shape of table, its rows, and their matrix from first principles."""
    frame = shops(300).assign(z=lambda f: f.x.to_numpy()[::-1]).fillna({"x": 0.0})
    frame.loc[::7, "u"] = np.nan
    x, u, z = (Knots(name, [-2.0, -0.5, 0.0, 1.5][k:]) for k, name in enumerate("xuz"))
    shop, day = Levels("shop", ["s0", "s1", "s2", "s3"], "text"), Weekday("at")
    crosses = (x,), (shop,), (x, u), (shop, u), (x, u, z), (x, shop, z)
    tables = [
        Table((Number("x", 0.0),)),
        *map(Table, crosses),
        Table((day, u, shop)).keeping([1, 2, 9, 20]),
    ]

    def hats(axis):
        if not axis.smooth:
            values = frame["at"].dt.day_name() if axis is day else frame.shop
            return np.array([values == label for label in axis.labels()], float).T
        values = frame[axis.column]
        rest = [np.interp(values, axis.knots, row) for row in np.eye(len(axis.knots))]
        return np.nan_to_num(np.column_stack([values.isna(), *rest]))

    columns = [frame.x]
    for table in tables[1:]:
        shares = [hats(axis) for axis in table.axes]
        for cells in zip(*table.cells(np.arange(table.size)), strict=True):
            columns.append(
                np.prod([share[:, k] for share, k in zip(shares, cells, strict=True)], axis=0)
            )
    batch = Batch(frame_to_table(frame, "")[0].combine_chunks().to_batches()[0], "")
    return Encoding(tables), batch, np.column_stack(columns), frame.y.to_numpy() == 1


def design_of(encoding, batch):
    return Design.of(
        encoding.locate(batch, {}), encoding.layout, np.zeros(1), np.ones(1), encoding.terms
    )


def test_encoded_rows_and_the_designs_products_match_the_matrix(by_hand):
    encoding, batch, matrix, _ = by_hand
    np.testing.assert_allclose(encoding.encode(batch).all_dense().dense.T, matrix, atol=1e-12)
    design, rng = design_of(encoding, batch), np.random.default_rng(0)
    w, factors = rng.standard_normal(encoding.terms), rng.standard_normal(len(batch))
    np.testing.assert_allclose(design.scores(w), matrix @ w, atol=1e-5)
    np.testing.assert_allclose(design.sums(factors), factors @ matrix, atol=1e-4)
    np.testing.assert_allclose(design.sums(factors, squared=True), factors @ matrix**2, atol=1e-4)


def test_the_samples_fit_is_scikit_learns_logistic_regression(by_hand):
    encoding, batch, matrix, y = by_hand
    weight = np.linspace(0.5, 2, len(y))
    problem = Logistic(design_of(encoding, batch), y, weight, np.full(encoding.terms, 2.0))
    fitted = problem.fit(np.zeros(encoding.terms), 0.0, 200)
    expected = LogisticRegression(C=0.5, tol=1e-10, max_iter=2000).fit(matrix, y, weight)
    np.testing.assert_allclose(fitted.w, expected.coef_[0], atol=5e-3)


def test_evidence_follows_its_formula():
    G, H = np.random.default_rng(0).lognormal(2, 2, (2, 5000))
    expected = [np.sum(G**2 / (H + ridge) - np.log1p(H / ridge)) / 2 for ridge in RIDGES]
    np.testing.assert_allclose(evidence(G, H), expected)


@pytest.mark.parametrize("square", [None, (0.5, 2.0)])
def test_slopes_from_histograms_match_all_pairs(square):
    rng = np.random.default_rng(0)
    y, weight = rng.random(500) < 0.3, rng.random(500)
    bins = np.rint(rng.normal(512 + 20 * y, 30)).astype(int)
    scores = (bins - 512) * table_kernel.BIN_WIDTH
    slopes = PairwiseLoss(np.ones(2), square=square).slopes(histograms_of(scores, y, weight))
    z = scores[y][:, None] - scores[~y]
    first = square[0] * (z - square[1]) if square else -expit(-z)
    second = np.full_like(z, square[0]) if square else expit(z) * expit(-z)
    up, down = weight[y] / weight[y].sum(), weight[~y] / weight[~y].sum()
    np.testing.assert_allclose(slopes[1, bins[y]].T, [first @ down, second @ down], atol=1e-12)
    np.testing.assert_allclose(slopes[0, bins[~y]].T, [-up @ first, up @ second], atol=1e-12)


def test_the_table_kernel_matches_its_slow_twin(by_hand):
    encoding, batch, matrix, y = by_hand
    rng, located = np.random.default_rng(1), encoding.locate(batch, {})
    order, weight, count = (
        rng.permutation(len(y)),
        rng.random(len(y)).astype("f4"),
        len(located.dense),
    )
    builder = BlockBuilder(order, Coordinates(np.zeros(count), np.ones(count), None, None))
    builder.add(located, y, weight)
    fixed, terms = (
        (rng.random((encoding.terms, 4)) * [3, 1, 9, 2]).astype("f4"),
        np.zeros((encoding.terms, 4)),
    )
    slopes = PairwiseLoss(np.array([0.7, 1.3])).slopes(histograms_of(rng.normal(y), y, weight))
    steps, met = table_kernel.Steps(0.5, 1.0, 1.0, 0.3, 1, slopes), np.zeros((2, table_kernel.BINS))
    table_kernel.step_rows(
        builder.finish(), 0, len(y), 0, encoding.layout, 1, terms, fixed, steps, met
    )

    (ridge, centre, likely_rows, likely_bend), iterates = fixed.T.astype(float), []
    w, rows, curvature = np.zeros((3, encoding.terms))

    def rates():
        assumed = np.maximum(np.maximum(likely_rows, rows), 1e-3)
        stiffness = (np.maximum(likely_bend, curvature) + ridge) / np.where(
            curvature > 4 * likely_bend, 1, 0.5
        )
        rate = 1 / (stiffness + ridge / np.maximum(assumed, 1))
        return np.array([rate, rate * ridge / assumed, 1.25 * assumed])

    standing = rates()
    for i in order:
        x = matrix[i]
        left, rest = divmod((x @ w + 0.3) / 0.05 + 512, 1)
        slope, bend = weight[i] * slopes[int(y[i]), int(left)]
        slope = (slope + bend * rest * 0.05) / (1 + bend * standing[0] @ x**2)
        share = weight[i] * np.r_[1, x[1:]]
        rows, curvature = rows + share, curvature + bend * np.r_[x[0] ** 2, x[1:]]
        standing = np.where(rows > standing[2], rates(), standing)
        iterates.append(
            w := w - standing[0] * slope * x - np.minimum(standing[1] * share, 1) * (w - centre)
        )
    np.testing.assert_allclose(
        terms[:, 0] - terms[:, 1] / len(y), np.mean(iterates, axis=0), atol=1e-3
    )
    np.testing.assert_allclose(
        terms[:, 2], weight @ np.c_[np.ones(len(y)), matrix[:, 1:]], atol=1e-3
    )
    assert met.sum(axis=1) == pytest.approx([weight[~y].sum(), weight[y].sum()])


def test_adding_rungs_into_one_table_changes_no_score(by_hand):
    encoding, batch, *_ = by_hand
    x, shop, u, _, _ = encoding.axes[1:]
    x4, u4 = (replace(axis, knots=axis.knots[::2]) for axis in (x, u))
    more = [(x4,), (x4, u), (x, u4), (shop, u4)]
    rungs = Encoding([*encoding.tables, *map(Table, more), Table((shop, u)).keeping([0, 3])])
    w = np.random.default_rng(0).standard_normal(rungs.terms)
    merged, total, _ = Rungs(rungs, [1.0] * len(rungs.tables)).merged(w, w, w)
    assert len(merged.tables) == len(encoding.tables)
    np.testing.assert_allclose(merged.encode(batch).scores(total), rungs.encode(batch).scores(w))


def test_calendar_axes_agree_with_pandas():
    times = pd.Series(
        pd.to_datetime(
            ["1969-12-31 23:59:59.5", "2024-02-29 06:30:00.0", None, "2300-01-01 00:00:00.0"]
        )
    )
    hour = Knots("t", [0.0, 24.0], cycle="hour")
    for column in (
        times,
        times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        times.astype("str"),
    ):
        batch = Batch(frame_to_table(column.to_frame("t"), "")[0].to_batches()[0], "")
        np.testing.assert_allclose(hour.read(batch), [24 - 1 / 3600, 6.5, np.nan, 0])
        assert Weekday("t").positions(batch, {}).tolist() == times.dt.weekday.fillna(7).tolist()


@pytest.mark.slow
def test_each_kind_of_terms_finds_what_it_can():
    train, test = shops(20_000), shops(20_000, seed=1)
    models = [
        fit(train, terms=terms, passes=1) for terms in ("linear", "curves", "pairs", "tables")
    ]
    linear, curves, pairs, tables = (auc(model, test) for model in models)
    assert linear + 0.05 < curves < pairs - 0.02 and tables > pairs - 0.002
    assert tables > roc_auc_score(test.y, shops(20_000, seed=1, truth=True)) - 0.01
    names = [[table.name for table in model.encoding.tables] for model in models]
    assert sorted(names[1]) == ["at.hour", "at.weekday", "shop", "u", "x"]
    assert {"shop × at.hour", "x × u"} < set(names[2]) and len(set(names[3])) == len(names[3])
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


@pytest.mark.parametrize("options", [{}, {"refine": 0}, {"streams": 4}, {"max_levels": 3}])
@pytest.mark.slow
def test_the_stages_improve_on_a_small_sample(tmp_path, small_blocks, monkeypatch, options):
    monkeypatch.setattr("fsauc_dist.linear.settings.SAMPLE_ROWS", 5000)
    monkeypatch.setattr("fsauc_dist.linear.settings.wanted_rows", lambda *_: 200)
    folder, test = write(shops(100_000), tmp_path, 25), shops(20_000, seed=1)
    options = {"terms": "pairs", "crosses": [("shop", "at.hour")]} | options
    model, start = (fit(folder, step_size=step, **options) for step in ("auto", 1e-9))
    assert auc(model, test) > auc(start, test) + 0.002
    assert model.history.rows.sum() == 100_000 and model.training.reads < 1.15
    assert model.predict_proba(test).mean() == pytest.approx(test.y.mean(), abs=0.02)
    assert model.support.rows.sum() == pytest.approx(100_000 * len(model.encoding.tables), rel=0.01)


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


@pytest.mark.parametrize("terms", ["linear", "curves", "tables"])
def test_a_monotone_column_never_turns_back(terms):
    frame = shops(8000)
    model = fit(frame, terms=terms, monotone={"x": 1, "u": -1})
    for name, sign in ("x", 1), ("u", -1):
        grid = [
            model.decision_function(frame[:50].assign(**{name: v})) for v in np.linspace(-4, 4, 60)
        ]
        assert (sign * np.diff(grid, axis=0)).min() >= -1e-12
    assert (
        terms == "linear"
        or np.ptp(model.decision_function(frame[:1].loc[[0, 0]].assign(x=[0, 3]))) > 0.5
    )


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
    monkeypatch.setattr("fsauc_dist.training.table_start.MAX_CROSS", 100)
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
