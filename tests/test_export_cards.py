"""Reasons, and a card's points and policies, are Python's in every export."""

import json
import re

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fsauc_dist import FsaucError, fit, predict
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.steps import Steps
from tests.exporting import (
    awkward_model,
    awkward_rows,
    model_of,
    onnx_scores,
)
from tests.test_validator import employed


def assert_same_reasons(found, expected):
    assert [*found] == [*expected]
    for name, values in expected.items():
        if name.endswith("_lost"):
            values = pytest.approx(values, abs=1e-9)
        elif name.endswith("_value"):  # Each spells a fraction, a truth value or a time its way.
            pairs = zip(values, found[name], strict=True)
            values = [
                y if x and y and re.search(r"[.:]|true|false|\d-\d|\d{9}", x) else x
                for x, y in pairs
            ]
        assert found[name] == values, name


def assert_reasons_everywhere(database, model, rows, count, folder):
    predict(model, rows, folder / "out", reasons=count, engine="local")
    written = pq.read_table(folder / "out").to_pydict()
    expected = {name: values for name, values in written.items() if name.startswith("reason")}
    each = [model.reasons_one(row, count) for row in rows.to_pylist()]
    assert_same_reasons(pa.Table.from_pylist(each).to_pydict(), expected)
    database.load(rows)
    database.run(model.to_sql_script("t", database.dialect, reasons=count))
    cursor = database.connection.execute("SELECT * FROM scores ORDER BY n")
    names = [column[0] for column in cursor.description]
    view = dict(zip(names, map(list, zip(*cursor.fetchall(), strict=True)), strict=True))
    assert names == [*rows.column_names, "n", model.scale.output, *expected]
    assert_same_reasons({name: view[name] for name in expected}, expected)
    assert view[model.scale.output] == pytest.approx(written[model.scale.output], abs=1e-9)
    return view


@pytest.mark.slow
def test_reasons_from_every_kind_of_table(database, tmp_path):
    assert_reasons_everywhere(database, awkward_model(), awkward_rows(100), 3, tmp_path)


@pytest.fixture(scope="module")
def card():
    rng = np.random.default_rng(0)
    edges = [-20.0, 0.7, 25.0, 35.5, 100.0]
    steps = [Steps(f"number_{k}", edges, special=[-9.0] * (k == 0)) for k in range(12)]
    job = Groups("job", ["clerk", "doctor", "it's", None], "text", [0, 1, 1, 2])
    values = [*edges, -9.0, -21.0, 24.0, np.nan, None]
    columns = {
        axis.column: pa.array([*rng.choice(values, 200)], [pa.float64(), pa.float32()][k % 2])
        for k, axis in enumerate(steps)
    }
    columns["job"] = pa.array([*rng.choice([*job.levels, "new"], 200)])
    # So few points that losses are often equal
    return model_of(*steps, job).scorecard(pdo=2, whole=True), pa.table(columns)


def test_a_card_gives_its_whole_points_and_reasons_everywhere(database, card, tmp_path):
    card, rows = card
    points = card.score(rows).tolist()
    assert assert_reasons_everywhere(database, card, rows, 14, tmp_path)["points"] == points
    for dialect in database.dialect, "ansi":
        assert database.scores(card.to_sql(dialect), "t").tolist() == points
    if database.dialect != "sqlite":
        database.run(card.to_sql_script("t", reasons=2))
        assert database.scores("points").tolist() == points
    assert [repr(card.score_one(row)) for row in rows.to_pylist()] == [*map(repr, points)]


def test_a_card_in_onnx_gives_only_points_and_keeps_its_lineage(card, tmp_path):
    card, rows = card
    card.to_onnx(path := tmp_path / "card.onnx")
    np.testing.assert_array_equal(onnx_scores(path, rows), [card.score(rows)])
    stored = onnx.load(path)
    assert [output.name for output in stored.graph.output] == ["points"]
    metadata = {entry.key: json.loads(entry.value) for entry in stored.metadata_props}
    assert metadata == {"lineage": card.model.training.lineage, "scorecard": card.scale.settings}


def test_a_card_s_sql_reads_like_the_card(card):
    card, _ = card
    sql = card.to_sql("postgres")
    assert len(sql) < 6000 and sql.count("CASE") == len(card) and sql.count("CAST") == 1
    missing, special, *ranges = (f"{points:.0f}" for points in card["number_0"].points)
    x = '"number_0"'
    lines = [f"WHEN {x} IS NULL OR {x} = 'NaN'::float8 THEN {missing}"]
    lines += [f"WHEN {x} = -9 THEN {special}"]
    lines += map(f"WHEN {x} < {{}} THEN {{}}".format, [-20, 0.7, 25, 35.5, 100], ranges)
    assert sql.startswith(f"({card.base:.0f}\n+ " + "\n    ".join(["CASE", *lines, "ELSE "]))


@pytest.mark.parametrize("unseen", ["neutral", "worst", "error"])
def test_a_cards_policies_and_codes(database, unseen, tmp_path):
    codes = {"age": ("A1", "It's you"), "job": ("A1", "It's you"), "income": ("B2", "Low pay")}
    frame = employed().drop(columns=["day", "grade"]).round()
    model = fit(frame, terms="steps", special={"bureau": [999]})
    card, frame = model.scorecard(whole=True, unseen=unseen, codes=codes), frame[:150].copy()
    frame.loc[:4, "employer"] = "new"  # Training had such levels, so no policy applies.
    usual = pa.Table.from_pandas(frame.copy(), preserve_index=False)
    frame.loc[5, "job"], frame.loc[6, "income"], frame.loc[7, "employer"] = "new", None, None
    odd = pa.Table.from_pandas(frame, preserve_index=False)
    rows = usual if unseen == "error" else odd
    view = assert_reasons_everywhere(database, card, rows, 3, tmp_path)
    assert view["points"] == [*map(card.score_one, rows.to_pylist())] == card.score(rows).tolist()
    assert database.scores(card.to_sql(database.dialect), "t").tolist() == view["points"]
    if unseen != "error":
        card.to_onnx(tmp_path / "card.onnx")
        assert onnx_scores(tmp_path / "card.onnx", rows)[0].tolist() == view["points"]
        parts = card.contributions(rows)
        for k, name in enumerate(["job", "income", "employer"], 5):
            assert parts[name][k] == (parts[name].min() if unseen == "worst" else 0)
        return
    for k, name in enumerate(["job", "income", "employer"], 5):
        with pytest.raises(FsaucError, match=f"'{name}'.*unseen='error'"):
            card.score(odd[k : k + 1])
        with pytest.raises(FsaucError, match=f"'{name}'"):
            card.score_one(odd.to_pylist()[k])
    database.run("UPDATE t SET income = NULL WHERE n = 6")
    for query in ("points", "scores"), (card.to_sql(database.dialect), "t"):
        with pytest.raises(Exception, match="never had"):
            database.scores(*query)
    with pytest.raises(FsaucError, match="cannot raise"):
        card.to_onnx(tmp_path / "card.onnx")
