"""Programs written against a release keep working. The fixture is that release's own listing."""

import dataclasses
import inspect
import json
from operator import attrgetter
from pathlib import Path

import pytest
import typer

import fsauc_dist
from fsauc_dist.cli.app import app
from fsauc_dist.model.record import Training
from fsauc_dist.scoring.results import Comparison, Evaluation
from fsauc_dist.tuning.sweep import Sweep

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "interface-1.json").read_text())


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_released_arguments_keep_their_places_and_defaults(name):
    found = [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(attrgetter(name)(fsauc_dist)).parameters.values()
    ]
    released = RELEASED["calls"][name]
    by_place = [entry for entry in released if entry[1] == "POSITIONAL_OR_KEYWORD"]
    assert found[: len(by_place)] == by_place
    assert [entry for entry in released if entry not in found] == []
    added = [entry for entry in found if entry not in released]
    assert all(default is not None or "VAR" in kind for _, kind, default in added)


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_released_flags_remain(name):
    command = typer.main.get_command(app).commands[name]
    found = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    assert set(RELEASED["flags"][name]) <= found


@pytest.mark.parametrize("result", [Evaluation, Comparison, Sweep, Training])
def test_released_fields_remain(result):
    released = RELEASED["fields"][result.__name__]
    assert [field.name for field in dataclasses.fields(result)][: len(released)] == released
