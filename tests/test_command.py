import json
import re
import sys

import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.cli.wording import as_flags
from fsauc_dist.options import DECLARED
from tests.helpers import ROOT, assert_identical, mixed, python, run_command, shops, write


@pytest.fixture
def fsauc(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(mixed().assign(id=range(4000)), tmp_path / "train")

    def run(command):
        return run_command(monkeypatch, capsys, *command.split())

    return run


@pytest.mark.slow
def test_the_whole_workflow(fsauc, tmp_path):
    code, out, err = fsauc("fit train --passes 2 --progress")
    assert code == 0 and "Saved model.json" in out
    assert "Warning: Column 'id' looks like an id" in err
    assert re.search("finishing", err)
    assert "model-2.json" in fsauc("fit train --exclude id,x0 --l2 1e-3 --refine 0 --passes 1")[1]
    expected = fsauc_dist.fit("train", exclude=["id", "x0"], l2=1e-3, refine=0, passes=1)
    assert_identical(fsauc_dist.load("model-2.json"), expected)

    auc = json.loads(fsauc("evaluate model-2.json train --json")[1])["auc"]
    assert auc == fsauc_dist.evaluate(expected, "train").auc
    assert "First less second   +0.0" in fsauc("evaluate model.json model-2.json train")[1]
    assert "4,000 rows" in fsauc("predict model.json train -o scores --keep id")[1]
    assert pd.read_parquet("scores").id.tolist() == list(range(4000))
    assert "--overwrite" in fsauc("predict model.json train -o scores")[0]
    assert fsauc("report model.json train")[0] == 0 and (tmp_path / "report.html").exists()
    assert fsauc("export model-2.json --sql")[1] == expected.to_sql() + "\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit trian", "Did you mean 'train'"),
        ("fit train --label jb", "Did you mean 'job'"),
        ("fit train --knots 1", "--knots must be"),
        ("fit train --max-order 9", "--max-order must be"),
        ("fit train --max-tables 3", "--max-tables has no meaning with --terms 'linear'"),
        (
            "fit train --frozen x0",
            "--frozen is for the update of a model. Pass that model as --init",
        ),
        ("fit train --monotone x0=2", "as in --monotone 'age=1', not ['x0=2']"),
        ("fit train --special x0", "as in --special 'bureau=-9,999', not"),
        (
            "fit train --bins x0",
            """--bins 'age=25,35' --bins 'job=[["nurse","doctor"],["clerk"]]'""",
        ),
        ("fit train --crosses x0", "as in --crosses 'a*b', not"),
        ("fit train --crosses x0*x1 --monotone x0=1", "in --monotone and in --crosses"),
        (
            "fit train --offset x0 --l2 cv",
            "--l2 'cv' is for plain linear models, so it cannot go with --offset.",
        ),
        ("fit train --time x1 --validation 0.2", "pass --where 'x1 is not null'."),
        (
            "sweep train --space l2",
            "In --space 'l2': Write an option and its values, as in --space l2=1e-5",
        ),
        ("fit train --l2 cv --knots 4 --radius 1", "with --knots needs whitening: leave out --rad"),
        ("sweep train --decay 0.5", "Pass that model as --init"),
        ("fit train -o train", "is a folder"),
        ("fit train/part-0.parquet -o train/part-0.parquet", "also an input"),
        ("evaluate train/part-0.parquet train", "not an fsauc_dist model"),
        ("fit train --ray-address 127.0.0.1:1", "Cannot reach a Ray cluster at 127.0.0.1:1"),
        ("fit train --scheduler tcp://127.0.0.1:1", "Cannot reach a Dask scheduler"),
    ],
)
@pytest.mark.slow
def test_errors_are_one_message(fsauc, command, message):
    code, out, _ = fsauc(command)
    assert code.startswith("Error: ") and message in code and out == ""


@pytest.mark.parametrize(
    "message",
    [
        "Column 'max_bins' in time=3/label=1/max_bins.parquet isn't a time, and has 'l2=3'.",
        "It has one time for every row, and no label. Correct the value, or leave it out.",
    ],
)
def test_names_paths_and_english_do_not_become_flags(message):
    assert as_flags(message, DECLARED.keys() | {"label"}) == message


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (
            "--terms tables --max-order 2 --max-tables 4 --max-cells 90 --max-levels 3 --time at "
            "--validation 0.25 --shard-rows 5000 --crosses shop*u --monotone x=1",
            {"terms": "tables", "max_order": 2, "max_tables": 4, "max_cells": 90, "max_levels": 3}
            | {"time": "at", "validation": 0.25, "shard_rows": 5000, "crosses": [("shop", "u")]}
            | {"monotone": {"x": 1}},
        ),
        (
            """--terms steps --max-bins 3 --min-bin 0.1 --special x=-9,99 --offset prior """
            """--bins u=-1,1 --bins shop=[["s0","s1"],["s2"]]""",
            {"terms": "steps", "max_bins": 3, "min_bin": 0.1, "special": {"x": [-9, 99]}}
            | {"offset": "prior", "bins": {"u": [-1, 1], "shop": [["s0", "s1"], ["s2"]]}},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
def test_flags_and_the_estimator_give_what_fit_gives(fsauc, words, options):
    frame, later = (shops(1500, seed).assign(prior=lambda f: f.u / 4) for seed in (0, 1))
    frame.loc[::9, "x"] = -9
    frame.to_parquet("a.parquet")
    later.to_parquet("b.parquet")
    expected = fsauc_dist.fit(frame, **options)
    updated = fsauc_dist.fit(later, init=expected, frozen=["x"], decay=0.5)
    assert fsauc(f"fit a.parquet -o a.json {words}")[0] == 0
    assert fsauc("fit b.parquet -o b.json --init a.json --frozen x --decay 0.5")[0] == 0
    assert fsauc_dist.load("a.json").training.options == expected.training.options
    assert_identical(fsauc_dist.load("a.json"), expected)
    assert_identical(fsauc_dist.load("b.json"), updated)

    estimator = fsauc_dist.FSAUCClassifier(frozen=["x"], decay=0.5, **options)
    assert_identical(estimator.fit(frame.drop(columns="y"), frame.y).model_, expected)
    estimator.set_params(validation=None).partial_fit(later.drop(columns="y"), later.y)
    assert_identical(estimator.model_, updated)


def test_the_summary_names_a_flag(fsauc):
    shops(500).to_parquet("a.parquet")
    assert "pass --time 'at')" in fsauc("fit a.parquet --validation 0.2 --solver exact")[1]


@pytest.mark.parametrize(
    ("words", "scale"),
    [
        ("--scorecard", {}),
        (
            "--whole --points 500 --odds 9 --pdo 40",
            {"whole": True, "points": 500, "odds": 9, "pdo": 40},
        ),
    ],
)
def test_predict_gives_a_cards_points_and_reasons(fsauc, words, scale):
    model = fsauc_dist.fit("train", terms="steps", exclude=["id"], engine="local")
    model.save("model.json")
    assert fsauc(f"predict model.json train -o found --reasons 2 {words}")[0] == 0
    fsauc_dist.predict(model.scorecard(**scale), "train", "expected", reasons=2)
    found = pd.read_parquet("found")
    assert "points" in found
    pd.testing.assert_frame_equal(found, pd.read_parquet("expected"))


def test_a_missing_extra_says_what_to_install(fsauc, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install ".[ray]"' in fsauc("sweep train")[0]


@pytest.mark.slow
def test_imports_are_light():
    script = (
        "import sys, fsauc_dist.cli.app; print('numpy' in sys.modules);"
        "fsauc_dist.fit; print({'ray', 'matplotlib', 'distributed'} & set(sys.modules))"
    )
    assert python("-c", script).stdout.split() == ["False", "set()"]


@pytest.mark.slow
def test_the_readmes_examples_run(tmp_path):
    for name, seed in ("train", 0), ("holdout", 1):
        frame = mixed(seed=seed).rename(columns={"y": "clicked"})
        write(frame.assign(user_id=frame.index % 50), tmp_path / name)
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert float(python("-c", script, cwd=tmp_path).stdout) > 0.8
    commands = re.findall(r"^fsauc ([^#\n]*)", text, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        finished = python("-m", "fsauc_dist", *command.split(), cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
