"""What a validator asks of a card."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from tests.helpers import labelled, run_command
from tests.test_steps import card, loans, ranges


def employed(rows=8000, seed=0):
    """One in seven works for a small employer, and is far riskier."""
    rng, frame = np.random.default_rng(seed + 9), loans(rows, seed)
    small = rng.random(rows) < 0.15
    names = np.where(small, rng.integers(100, 3000, rows), rng.integers(0, 10, rows))
    return frame.assign(
        employer=[f"e{k}" for k in names], y=frame.y | (small & (rng.random(rows) < 0.3))
    )


@pytest.fixture(scope="module")
def model():
    return card(employed())


def turns(model, name):
    moves = np.diff(ranges(model, name).effect)
    return np.count_nonzero(np.diff(np.sign(moves[np.abs(moves) > 1e-6])))


def test_every_row_is_in_one_fitted_line(model):
    assert all(table.rows.sum() == 8000 for table in model.tables.values())
    table, new = model.tables["employer"], employed(seed=1)
    small = new[new.employer.str.len() > 2]
    assert table.set_index("employer").rows["(other)"] == (employed().employer.str.len() > 2).sum()
    assert model.predict_proba(small).mean() == pytest.approx(small.y.mean(), abs=0.04)
    table = table.copy()
    table.attrs["unseen"] += 1
    moved = model.edit({"employer": table}).decision_function(small) - model.decision_function(
        small
    )
    np.testing.assert_allclose(moved, 1)


@pytest.mark.parametrize("change", ["seed", "rows", "columns", "spelling", "noise"])
def test_a_card_does_not_depend_on(change, model):
    frame, rng = employed(), np.random.default_rng(5)
    other = {
        "rows": frame.sample(frac=1, random_state=0),
        "columns": frame[frame.columns[::-1]],
        "spelling": frame.assign(job=frame.job.str[::-1], employer=frame.employer.str[::-1]),
        "noise": frame.assign(a=rng.random(8000), b=rng.choice([*"abc"], 8000)),
    }.get(change, frame)
    found = card(other, seed=7 * (change == "seed"))
    assert {*found.tables} == {*model.tables}
    np.testing.assert_allclose(
        found.decision_function(other.sort_index()), model.decision_function(frame), atol=1e-3
    )


def test_a_number_turns_once_at_most_unless_it_is_free():
    x = np.random.default_rng(0).uniform(0, 10, 20_000)
    frame = labelled(
        pd.DataFrame({"x": x, "u": np.sort(x)}), np.sin(1.3 * x) + (np.sort(x) - 5) ** 2 / 15
    )
    found = {s: fit(frame, terms="steps", monotone={"x": s}) for s in (0, "auto", "peak", "valley")}
    assert turns(found.pop(0), "x") > 1
    assert all(turns(m, "x") == turns(m, "u") == 1 for m in found.values())
    effect = ranges(found["peak"], "x").effect
    assert effect.max() > max(effect.iloc[[0, -1]])
    assert turns(fit(frame[1:], init=found["auto"], decay=0), "x") <= 1
    with pytest.raises(FsaucError, match="needs terms='steps'"):
        fit(frame, terms="curves", monotone={"x": "peak"})


def test_a_wrong_sign_is_warned_of_and_no_code_is_undeclared():
    with pytest.warns(FsaucWarning, match="'bureau' is monotone 1, but"):
        card(monotone={"bureau": 1})
    with pytest.warns(FsaucWarning, match="'bureau' often holds 999"):
        assert "999" not in set(card(special=None).tables["bureau"].bureau)
    assert "bureau" not in card(exclude=["day", "bureau"]).tables


def test_neither_an_opposed_copy_nor_the_year_enters():
    rng = np.random.default_rng(0)
    a, day = rng.normal(size=30_000), rng.integers(0, 1500, 30_000)
    frame = pd.DataFrame(
        {"a": a, "b": a + 0.45 * rng.normal(size=len(a)), "day": day, "year": day // 365}
    )
    frame = labelled(frame, 2.5 * a - 1.2 * frame.b + 0.3 * frame.year - 2)
    selection = fit(frame, terms="steps", time="day").selection
    assert selection.entered.dropna().to_dict() == {"a": 1}
    assert "near copy of a" in selection.reason["b"] and "the time" in selection.reason["year"]


def test_errors_and_inflation_equal_a_plain_regressions():
    frame = loans().assign(
        pay=lambda f: f.income * np.random.default_rng(1).lognormal(0, 0.3, len(f))
    )
    model = card(frame, l2=1e-9, bins={"pay": [30_000, 45_000]}, monotone={"pay": 0})
    parts, tables = (
        model.contributions(frame),
        {n: t.query("rows > 0") for n, t in model.tables.items()},
    )
    steps = {
        n: np.isclose(parts[[n]], t.effect.to_numpy(), atol=1e-9) * 1.0 for n, t in tables.items()
    }
    x = np.hstack([np.ones((len(frame), 1)), *(own[:, 1:] for own in steps.values())])
    p = model.predict_proba(frame)
    covariance, first = np.linalg.inv(x.T * (p * (1 - p)) @ x), 1
    for name, own in steps.items():
        centred, span = (
            (np.eye(own.shape[1]) - own.mean(axis=0))[:, 1:],
            slice(first, first + own.shape[1] - 1),
        )
        expected, first = np.sqrt(np.diag(centred @ covariance[span, span] @ centred.T)), span.stop
        np.testing.assert_allclose(tables[name].stderr, expected, rtol=1e-3)
    woes = [own @ tables[name].woe for name, own in steps.items()]
    vif = model.selection.vif[list(steps)]
    np.testing.assert_allclose(vif, np.diag(np.linalg.inv(np.corrcoef(woes))), rtol=1e-4)
    assert vif["pay"] > 1.3
    in_points = model.scorecard(pdo=20)["age"].stderr
    np.testing.assert_allclose(in_points, model.tables["age"].stderr * 20 / np.log(2))


def test_one_table_is_cut_afresh_and_the_others_keep_their_steps(model):
    new = fit(employed(seed=1)[:5000], init=model, bins={"age": [30, 50, 65]})
    assert ranges(new, "age").age.tolist() == ["[-inf, 30)", "[30, 50)", "[50, 65)", "[65, inf)"]
    assert {*new.tables} == {*model.tables} and new.training.rows == 5000
    for name in {*model.tables} - {"age"}:
        assert new.tables[name][name].equals(model.tables[name][name])
    assert new.selection.entered.equals(model.selection.entered) and len(new.lineage) == 2


def test_reasons_survive_a_shift_and_tables_of_one_code_are_one(model):
    codes = {
        "age": ("A1", "Who you are"),
        "job": ("A1", "Who you are"),
        "income": ("B2", "Low pay"),
    }
    plain, coded = model.scorecard(whole=True), model.scorecard(whole=True, codes=codes)
    shifted = plain.edit(
        {n: plain[n].assign(points=plain[n].points + 90) for n in ("age", "income")}
    )
    rows = employed(200, seed=2)
    for row, (_, points) in zip(
        rows.to_dict("records"), plain.contributions(rows).iterrows(), strict=True
    ):
        assert shifted.reasons_one(row, 4) == plain.reasons_one(row, 4)
        found = coded.reasons_one(row, 6)
        ranks = [k for k in range(1, 7) if found[f"reason_{k}_code"] == "A1"]
        assert len(ranks) == (points.age + points.job < 0)
        for k in ranks:
            assert found[f"reason_{k}_lost"] == -points.age - points.job
            assert found[f"reason_{k}"] == "job" or points.age <= points.job
            assert found[f"reason_{k}_value"] in (row["job"], f"{row['age']:g}", "(missing)")


def test_policies_reach_a_column_that_is_only_in_a_cross():
    model = card(crosses=[("income", "job")], max_tables=1)
    for change in {"income": None}, {"job": "new"}:
        row, worst = loans().iloc[0].to_dict() | change, model.scorecard(unseen="worst", whole=True)
        assert worst.score_one(row) == worst.base + worst["income × job"].points.min()
        with pytest.raises(FsaucError, match=repr(*change)):
            model.scorecard(unseen="error").score_one(row)


def test_errors_allow_for_sampling_weights():
    found = []
    for seed in range(30):
        frame = loans(1500, seed)[["age", "y"]].dropna().assign(young=lambda f: f.age < 30)
        frame["w"] = np.where(frame.y, 1.0, 20.5)
        model = fit(
            frame,
            terms="steps",
            weight="w",
            features=["young"],
            bins={"young": [[True], [False]]},
            l2=1e-9,
        )
        found.append(model.tables["young"].set_index("young").loc["true", ["effect", "stderr"]])
    effects, errors = np.array(found, float).T
    assert errors.mean() == pytest.approx(effects.std(), rel=0.3)


def test_a_saved_card_is_the_card_in_every_command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    made = model.scorecard(500, pdo=40, whole=True, unseen="worst", codes={"age": ("A1", "Young")})
    made.save("card.json")
    rows = employed(500, seed=2).assign(income=lambda f: f.income.mask(f.index < 9))
    rows.to_parquet("rows.parquet")
    for again in fsauc_dist.load("card.json"), pickle.loads(pickle.dumps(made)):
        assert again.keywords == made.keywords and (again.score(rows) == made.score(rows)).all()
    assert (made.contributions(rows).income[:9] == made["income"].points.min()).all()

    def run(line):
        code, out, errors = run_command(monkeypatch, capsys, *line.split())
        assert code == 0, errors
        return out

    run("predict card.json rows.parquet -o out --reasons 1")
    assert (pd.read_parquet("out").points == made.score(rows)).all()
    assert run("export card.json --sql") == made.to_sql() + "\n"
    run("explain card.json -o card.csv")
    sheet = pd.read_csv("card.csv")
    old = sheet.points[line := sheet.query("table == 'age'").index[1]]
    sheet.loc[line, "points"] = 77
    sheet.to_csv("card.csv", index=False)
    run("edit card.json card.csv -o edited.json")
    edited = fsauc_dist.load("edited.json")
    assert edited.keywords == made.keywords and edited["age"].points[1] == 77
    run("report edited.json rows.parquet -o page.html")
    page = (tmp_path / "page.html").read_text()
    assert f"<td>{old}</td><td>77</td>" in page and "worst line" in page
    assert all(f"<h2>{x}</h2>" in page for x in ("Method", "Selection", "Bands", "Stability"))
    assert "points)" in run("drift card.json rows.parquet --bins")
    assert "AUC" in run("evaluate card.json rows.parquet")
    run("fit rows.parquet --init card.json -o updated.json")
    assert fsauc_dist.load("updated.json").keywords == made.keywords


@pytest.mark.parametrize("whole", [False, True])
def test_bands_and_drift_in_points_equal_brute_force(model, whole):
    scored, rows = model.scorecard(whole=whole), employed(3000, seed=2).query("income < 50_000")
    points, bands = scored.score(rows), scored.bands(rows)
    assert bands.rows.sum() == len(rows) and (bands.high - bands.low == 20).all()
    chances = expit((scored.scale.shift - points) * np.log(2) / 20)
    for band in bands.query("rows > 0").itertuples():
        own, approved = (points >= band.low) & (points < band.high), points >= band.low
        expected = own.sum(), rows.y[own].sum(), chances[own].mean(), rows.y[own].mean()
        assert band[3:] == pytest.approx((*expected, approved.mean(), rows.y[approved].mean()))
    cut = fsauc_dist.evaluate(scored, rows).cutoffs(thresholds=[510])
    assert cut.rows.item() == (points <= 510).sum()

    shifts = fsauc_dist.drift(scored, rows, bins=True).points.dropna().groupby("column").sum()
    expected = scored.contributions(rows).mean() - scored.contributions(employed()).mean()
    assert shifts.to_dict() == pytest.approx(expected.drop("base").to_dict(), abs=1e-6)


def test_drift_in_points_covers_a_cross():
    scored = fit(employed(), terms="steps", crosses=[("age", "job")]).scorecard()
    rows = employed(3000, seed=2).query("age < 45")
    rows = rows.assign(job=rows.job.mask(rows.index % 9 == 0, "new"))
    shifts = fsauc_dist.drift(scored, rows, bins=True).points.dropna().groupby("column").sum()
    expected = scored.contributions(rows).mean() - scored.contributions(employed()).mean()
    assert abs(expected["age × job"]) > 0.1
    assert shifts.to_dict() == pytest.approx(expected.drop("base").to_dict(), abs=1e-6)


def test_a_weighted_card_has_not_drifted_from_its_own_rows():
    rows = loans().assign(w=lambda x: np.where(x.age < 35, 10.0, 1.0))
    bins = fsauc_dist.drift(card(rows, weight="w").scorecard(), rows, bins=True).dropna()
    assert len(bins) > 10 and bins[["psi", "points"]].abs().max().max() < 1e-4


def test_a_code_that_training_never_met_follows_the_policy():
    model, row = card(special={"bureau": [998, 999]}), loans(1).assign(bureau=998.0)
    worst = model.scorecard(unseen="worst")
    assert worst.contributions(row).bureau.item() == pytest.approx(worst["bureau"].points.min())
    with pytest.raises(FsaucError, match="'bureau'"):
        model.scorecard(unseen="error").score(row)


def test_new_bins_undo_edits_and_may_be_of_a_part_of_a_date(tmp_path):
    seconds = np.random.default_rng(3).integers(60 * 86400, size=8000)
    rows = loans().assign(at=pd.to_datetime(seconds, unit="s"))
    model = card(rows)
    edited = model.edit({"job": model.tables["job"].assign(effect=0.0)})
    with pytest.warns(FsaucWarning, match="undoes the edits"):
        again = fit(rows, init=edited, bins={"at.hour": [6, 12]})
    assert "at.hour" not in model.tables and "at.hour" in again.tables
    for own, listed in (edited, True), (again, False):
        fsauc_dist.write_report(own.scorecard(), rows, tmp_path / "report.html")
        assert ("<h2>Edits</h2>" in (tmp_path / "report.html").read_text()) == listed


@pytest.mark.parametrize("change", [0.02, -0.02, 0.3])
def test_an_edit_to_a_card_of_tied_scores_is_no_drift(change, tmp_path):
    frame = loans(8000).assign(day=pd.date_range("2026-01-01", periods=8000, freq="10min"))
    small = card(frame, max_tables=2, max_bins=3)
    name = small.training.effects[-1].column
    table = small.tables[name].copy()
    table.loc[table.rows[table.rows > 0].idxmin(), "effect"] += change
    edited = small.edit({name: table})
    found = fsauc_dist.drift(edited, frame)
    assert not found.flagged.any()
    assert np.isnan(found.psi["score"])
    riskiest = frame[edited.decision_function(frame) >= np.median(edited.decision_function(frame))]
    assert fsauc_dist.drift(edited, riskiest, reference=frame).flagged["score"]
    fsauc_dist.write_report(edited.scorecard(), frame, tmp_path / "r.html", by="day", every="month")
    assert ">nan<" not in (tmp_path / "r.html").read_text()


def test_an_update_to_a_card_of_tied_scores_is_no_drift():
    updated = fit(loans(4000, seed=1), init=card(loans(8000), max_tables=2, max_bins=3))
    assert fsauc_dist.drift(updated, loans(8000, seed=2)).psi["score"] < 0.02


@pytest.mark.parametrize("change", ["columns", "noise"])
def test_a_card_of_partly_repeated_rows_does_not_depend_on(change):
    frame = employed(3000)
    frame = pd.concat([frame, *[frame[:300]] * 8], ignore_index=True)
    other = frame[frame.columns[::-1]]
    if change == "noise":
        other = frame.assign(a=np.random.default_rng(5).random(len(frame)))
    np.testing.assert_allclose(
        card(other).decision_function(other), card(frame).decision_function(frame), atol=1e-3
    )


@pytest.mark.parametrize("spelt", [float, "FY{}".format])
def test_a_year_with_gaps_does_not_enter(spelt):
    frame = loans().assign(year=lambda x: x.day // 80)
    frame["y"] |= np.random.default_rng(1).random(8000) < 0.06 * frame.year
    frame["year"] = frame.year.map(spelt).where(frame.index % 20 > 0)
    assert "year" in card(frame).tables
    assert "year" not in card(frame, exclude=None, time="day").tables


@pytest.mark.parametrize("policy", ["worst", "error"])
def test_an_edited_line_keeps_its_points_under_a_policy(model, policy):
    before = model.scorecard(whole=True, unseen=policy)
    table = before["income"].copy()
    table.loc[table.income.isna(), "points"] = 7
    after, row = before.edit({"income": table}), employed(1).assign(income=np.nan)
    assert after.contributions(row).income.tolist() == [7]
    (_, _, old, _), *_ = after.model.training.lineage[-1]["lines"]
    assert old * before.scale.slope == pytest.approx(before["income"].points.iloc[0])


def test_the_report_lists_only_the_edits_that_stand(model, tmp_path):
    def edits(model):
        fsauc_dist.write_report(model.scorecard(), employed(500), tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text().partition("<h2>Edits")[2].partition("<h2>")[0]
        return "<td>age</td>" in page, "Dropped: job" in page

    table = model.tables["age"].copy()
    table.loc[2, "effect"] += 1
    edited, new = model.edit({"age": table, "job": None}), employed(seed=1)
    assert edits(fit(new, init=edited, frozen=["age"])) == (True, True)
    with pytest.warns(FsaucWarning, match="moved the edited 'age'"):
        assert edits(fit(new, init=edited)) == (False, True)
    with pytest.warns(FsaucWarning, match="undoes the edits"):
        assert edits(fit(new, init=edited, bins={"income": [4e4]})) == (False, True)


def test_new_bins_keep_a_cross_and_take_a_sign_and_codes():
    old = card(crosses=[("income", "job")])
    cutting = {"bins": {"age": [30, 50]}, "monotone": {"age": -1}, "special": {"age": [18]}}
    new = fit(loans(5000, seed=3), init=old, **cutting)
    lines = (own.tables["income × job"][["income", "job"]] for own in (old, new))
    pd.testing.assert_frame_equal(*lines)
    assert 18 in new.encoding.axes[[a.name for a in new.encoding.axes].index("age")].special
    assert "999" in map(str, new.tables["bureau"].bureau)
    assert ranges(new, "age").effect.round(6).is_monotonic_decreasing


def test_an_update_leaves_steps_that_turn_twice_free(model):
    table = model.tables["bureau"].copy()
    lines = ranges(model, "bureau").index
    table.loc[lines, "effect"] = np.resize([1.0, -1.0], len(lines))
    with pytest.warns(FsaucWarning, match="moved the edited"):
        updated = fit(employed(500, seed=1), init=model.edit({"bureau": table}))
    assert turns(updated, "bureau") == len(lines) - 2 > 1


def noisy(rows, base):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 9)).round(3)).add_prefix("x")
    return labelled(frame.assign(user=rng.integers(0, 150, rows).astype(str)), frame.x0 + base)


def test_exact_copies_and_few_positives_let_little_noise_in():
    once = noisy(3000, -1)
    assert len(fit(pd.concat([once] * 5), terms="steps").tables) <= 2
    assert "user" not in fit(noisy(30_000, -6.5), terms="steps").tables
