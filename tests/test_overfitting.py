"""Tables must not learn rows by heart, or write down a row's secrets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from fsauc_dist import fit
from tests.helpers import auc, labelled, write

pytestmark = pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")


def customers(count, seed=0):
    rng = np.random.default_rng(seed)
    (x, u, v), (town, plan) = rng.normal(size=(3, count)), rng.integers(0, [[40], [6]], (2, count))
    frame = pd.DataFrame({"x": x, "u": u, "v": v, "town": town, "plan": plan})
    frame[["town", "plan"]] = frame[["town", "plan"]].map("k{}".format)
    return labelled(frame, np.sin(1.5 * x) + 0.5 * u + 0.3 * (plan % 3) - 1.3, seed)


TEST = customers(10_000, seed=1)


def loss(model):
    return log_loss(TEST.y, model.predict_proba(TEST))


@pytest.mark.parametrize("terms", ["tables", "steps"])
@pytest.mark.parametrize("copies", ["thrice", "unevenly"])
def test_repeated_rows_are_not_learnt_by_heart(terms, copies):
    once = customers(3000)
    counts = 3 if copies == "thrice" else np.random.default_rng(0).geometric(0.25, 3000)
    repeated = once.loc[once.index.repeat(counts)].sample(frac=1, random_state=0)
    assert loss(fit(repeated, terms=terms)) < loss(fit(once, terms=terms)) + 0.012


@pytest.mark.parametrize("terms", ["tables", "steps"])
def test_a_customers_rows_count_as_one_with_group(terms):
    once = customers(2000)
    rows = once.loc[once.index.repeat(10)].reset_index(names="customer")
    rows["v"] = np.random.default_rng(5).normal(size=len(rows))
    model, single = fit(rows, terms=terms, group="customer"), fit(once, terms=terms)
    assert auc(model, TEST) > auc(single, TEST) - 0.012 and loss(model) < loss(single) + 0.01


@pytest.mark.parametrize("terms", ["pairs", "steps"])
def test_weights_that_are_counts_stand_for_their_rows(terms):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 5, (3, 40_000))
    odds = 0.4 * (-1) ** (a + b) * (terms == "pairs") + 0.3 * c - 0.2 * a - 1
    rows = labelled(pd.DataFrame({"a": a, "b": b, "c": c}).map("k{}".format), odds)
    counted = rows.value_counts().reset_index(name="n")
    found, expected = fit(counted, terms=terms, weight="n"), fit(rows, terms=terms)
    errors = [np.sqrt(np.mean((m.decision_function(rows) - odds) ** 2)) for m in (found, expected)]
    assert errors[0] < errors[1] + 0.02 < 0.1
    assert found.tables["c"].rows.sum() == pytest.approx(40_000)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"terms": "steps"},
        {"terms": "tables"},
        {"terms": "pairs", "crosses": [("email", "plan")]},
        {"crosses": [("email", "x")]},
        {"terms": "curves", "weight": "w"},
        {"terms": "curves", "shard_rows": 500},
    ],
    ids=str,
)
def test_a_level_that_one_row_had_is_never_written(tmp_path, small_blocks, options):
    def rows(seed):
        frame = customers(2000, seed).assign(w=lambda f: 1 + f.index % 3)
        common = np.where(frame.y + frame.index % 3 > 1, "shared@a.example", "shared@b.example")
        own = [f"secret{seed}-{k}@c.example" for k in frame.index]
        return frame.assign(email=np.where(frame.index % 5 < 2, own, common))

    model = fit(write(rows(0), tmp_path / "rows"), passes=1, **options)
    for own in model, fit(rows(1), init=model):
        own.save(tmp_path / "model.json")
        text = (tmp_path / "model.json").read_text() + own.to_sql_script("t", "duckdb")
        assert "shared@a.example" in text and "secret" not in text


@pytest.mark.parametrize("terms", ["linear", "curves", "tables", "steps"])
def test_an_unseen_level_or_a_first_gap_scores_as_the_average_row(terms):
    rng = np.random.default_rng(0)
    x, plan = rng.exponential(size=6000), rng.choice(4, 6000, p=[0.7, 0.1, 0.1, 0.1])
    odds = np.minimum(x, 2) * (1 + (plan == 1)) + 1.5 * (plan > 0) - 3
    frame = labelled(pd.DataFrame({"x": x, "plan": [f"k{k}" for k in plan]}), odds)
    model = fit(frame, terms=terms, passes=2)
    usual = model.decision_function(frame).mean()
    for change in {"plan": "new"}, {"plan": None}, {"x": np.nan}:
        found = model.decision_function(frame.assign(**change)).mean()
        assert found == pytest.approx(usual, abs=0.05), change


@pytest.mark.parametrize("terms", ["tables", "steps"])
def test_noise_gives_a_flat_model(terms):
    frame = labelled(customers(4000), -1.0, seed=7)
    assert fit(frame, terms=terms).decision_function(TEST).std() < 0.15


@pytest.mark.parametrize("terms", ["tables", "steps"])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_level_of_one_person_is_never_written(tmp_path, terms, grouped):
    people = customers(1500, 0)[["x", "y"]].rename_axis("who").reset_index()
    common = np.where(people.y + people.who % 3 > 1, "shared@a.example", "shared@b.example")
    people["email"] = np.where(people.who % 5 < 2, "secret" + people.who.astype(str), common)
    rows = pd.concat([people.assign(x=people.x + k / 9 * grouped) for k in range(3)])
    options = {"group": "who"} if grouped else {"exclude": ["who"]}
    fit(write(rows, tmp_path / "rows"), terms=terms, **options).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "shared@a.example" in text and "secret" not in text


def test_rows_that_are_equal_by_chance_keep_their_levels():
    shop = np.arange(3000) // 10
    frame = pd.DataFrame({"shop": shop.astype(str), "y": shop % 2})
    assert auc(fit(frame, terms="curves"), frame) == 1


def test_a_warning_quotes_no_rare_value(tmp_path):
    frame = customers(2000, 0)
    frame["email"] = ["SECRET1", *(f"secret{k}" for k in range(1, 2000))]
    frame["born"] = pd.date_range("1941-01-01", periods=2000).astype(str)
    (model := fit(frame, terms="steps")).save(tmp_path / "model.json")
    said, text = " ".join(model.training.warnings), (tmp_path / "model.json").read_text()
    assert "case or spaces" in said and "holds dates" in said
    assert "secret" not in text.lower() and "1941-" not in text


def test_steps_leave_out_columns_of_noise():
    frame = pd.DataFrame(np.random.default_rng(5).standard_normal((2000, 60))).add_prefix("x")
    tables = fit(labelled(frame, frame.x0 - 1), terms="steps").tables
    assert "x0" in tables and len(tables) <= 4


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_a_level_whose_one_row_is_a_count_is_listed(terms):
    shop = np.random.default_rng(5).integers(0, 100, 5000)
    frame = labelled(pd.DataFrame({"shop": shop.astype(str)}), shop / 20 - 6)
    counts = frame.groupby(["shop", "y"]).size().rename("n").reset_index()
    assert (counts.shop.value_counts() == 1).sum() > 20
    assert len(fit(counts, weight="n", terms=terms).tables["shop"]) == 100


def test_a_surveys_weights_are_not_counts():
    def rows(count, seed):
        levels = np.random.default_rng(seed).integers(0, [12, 10, 8, 6], (count, 4))
        return labelled(pd.DataFrame(levels.astype(str)).add_prefix("c"), levels[:, 0] / 8 - 2)

    frame, test = rows(3000, 5).drop_duplicates(), rows(5000, 6)
    frame["w"] = np.random.default_rng(7).integers(500, 3000, len(frame))
    assert log_loss(test.y, fit(frame, weight="w", terms="tables").predict_proba(test)) < 0.55


@pytest.mark.parametrize("terms", ["curves", "tables"])
def test_many_weak_straight_columns_rank_as_in_a_linear_model(terms):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_600, 30))
    frame = labelled(pd.DataFrame(x).add_prefix("x"), x @ rng.normal(0, 0.2, 30))
    train, test = frame[:600], frame[600:]
    assert auc(fit(train, terms=terms), test) > auc(fit(train), test) - 0.006


def test_columns_of_ids_that_do_not_interact_get_no_cross():
    rng = np.random.default_rng(0)
    ids = (500 ** rng.random((20_000, 6))).astype(int)
    odds = rng.normal(0, 0.5, (500, 6))[ids, np.arange(6)].sum(axis=1)
    frame = labelled(pd.DataFrame(ids.astype(str)).add_prefix("c"), odds - 1)
    assert len(fit(frame, terms="tables").tables) == 6
