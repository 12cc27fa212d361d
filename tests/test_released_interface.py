"""Programs that follow a release's manual keep working.

Each fixture lists what one release added: arguments, flags, and the fields of results.
"""

import dataclasses
import inspect
import json
from operator import attrgetter
from pathlib import Path

import pandas as pd
import pytest
import typer

import fsauc_dist
from fsauc_dist.cli.app import app
from fsauc_dist.tuning.sweep import Sweep

FIXTURES = Path(__file__).parent / "fixtures"


def released(section):
    return [
        pytest.param(name, listed, id=f"{path.stem}-{name}")
        for path in sorted(FIXTURES.glob("interface-*.json"))
        for name, listed in json.loads(path.read_text())[section].items()
    ]


@pytest.mark.parametrize(("name", "arguments"), released("calls"))
def test_released_arguments_keep_their_names_places_and_defaults(name, arguments):
    signature = inspect.signature(attrgetter(name)(fsauc_dist))
    by_place = [own for own, kind, _ in arguments if kind == "POSITIONAL_OR_KEYWORD"]
    assert list(signature.bind_partial(*by_place).arguments) == by_place
    signature.bind(**{own: None for own, _, _ in arguments})
    defaults = {own: default for own, _, default in arguments if default is not None}
    if name == "Model.to_sql_script":  # A card shares the method, so the next test checks this.
        del defaults["column"]
    assert {own: repr(signature.parameters[own].default) for own in defaults} == defaults


def test_a_models_script_still_calls_its_column_score():
    model = fsauc_dist.load(FIXTURES / "model-2-crossed.json")
    assert model.to_sql_script("rows") == model.to_sql_script("rows", column="score")


@pytest.mark.parametrize(("name", "flags"), released("flags"))
def test_released_flags_remain(name, flags):
    command = typer.main.get_command(app).commands[name]
    assert set(flags) <= {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    """The attributes of each kind of result, and the columns of each kind of frame."""
    rows = pd.read_parquet(FIXTURES / "timed.parquet")
    model, out = fsauc_dist.load(FIXTURES / "model-2-timed.json"), tmp_path_factory.mktemp("a")
    estimator = fsauc_dist.FSAUCClassifier(passes=1, refine=0).fit(rows[["u"]], rows.y)
    evaluation = fsauc_dist.evaluate(model, rows, by="shop", against="u")
    fsauc_dist.predict(model, rows, out / "scores", reasons=1)
    return {
        "Model": dir(model),
        "Training": dir(model.training),
        "Tables": dir(model.tables),
        "Scorecard": dir(model.scorecard()),
        "Evaluation": dir(evaluation),
        "Comparison": dir(evaluation.against),
        "Sweep": [*dir(Sweep), *(field.name for field in dataclasses.fields(Sweep))],
        "FSAUCClassifier": dir(estimator),
        "history": estimator.model_.history,
        "table": model.tables["shop × u"],
        "contributions": model.contributions(rows),
        "segments": evaluation.segments,
        "drift": fsauc_dist.drift(model, rows),
        "predictions": pd.read_parquet(out / "scores"),
        "cutoffs": evaluation.cutoffs(),
        "lineage": model.lineage,
        "steps": fsauc_dist.load(FIXTURES / "release-3/steps.json").tables["shop"],
        "rounds": fsauc_dist.fit(rows, terms="curves", features=["x"]).history,
        "backtest": fsauc_dist.backtest(rows, time="at", periods=1, features=["x"]),
    }


@pytest.mark.parametrize(("result", "names"), released("fields"))
def test_released_fields_remain(fields, result, names):
    assert set(names) <= set(fields[result])
    if isinstance(frame := fields[result], pd.DataFrame) and result not in ("rounds", "lineage"):
        assert [name for name in names if frame[name].isna().all()] in ([], ["validation_auc"])
