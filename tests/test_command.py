import json
import re
import sys
import warnings

import pandas as pd
import pytest

import fsauc_dist
from fsauc_dist.cli.app import main
from tests.helpers import ROOT, assert_identical, mixed, python, write


@pytest.fixture
def fsauc(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(mixed().assign(id=range(4000)), tmp_path / "train")

    def run(command):
        monkeypatch.setattr(sys, "argv", ["fsauc", *command.split()])
        with pytest.raises(SystemExit) as stopped, warnings.catch_warnings():
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_the_whole_workflow(fsauc, tmp_path):
    code, out, err = fsauc("fit train --passes 2 --progress")
    assert code == 0 and "Saved model.json" in out
    assert "Warning: Column 'id' looks like an id" in err
    assert re.search(r"stage \d/\d|refining", err)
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
        ("fit train --knots 1", "knots must be"),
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
