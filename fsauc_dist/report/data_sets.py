"""How a model does on each of the report's data sets, arranged for the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fsauc_dist.errors import FsaucError
from fsauc_dist.model.labelled import listed
from fsauc_dist.model.model import Model
from fsauc_dist.scoring.drift import SCORE, Drift
from fsauc_dist.scoring.evaluate import evaluate
from fsauc_dist.scoring.grouping import segment_name
from fsauc_dist.scoring.results import Evaluation

_ACCESS = "engine", "storage_options", "csv_options", "scratch", "where"
_LINES = 8
_DRIFT_COLUMNS, _DRIFT_PERIODS = 20, 24


@dataclass(frozen=True)
class DataSet:
    name: str
    result: Evaluation
    drift: pd.DataFrame | None  # of all its rows. A version 1 model has none.
    drift_by_period: pd.DataFrame | None

    @classmethod
    def measure(cls, model: Model, name: str, data: Any, options: dict[str, Any]) -> "DataSet":
        result = evaluate(model, data, **options)
        if not model.distributions:
            return cls(name, result, None, None)
        time = listed(options["by"])[_time_level(result.segments)] if result.every else None
        access = {key: options[key] for key in _ACCESS if key in options}
        drift = Drift.measure(model, data, time, result.every, **access)
        by_period = None
        if result.every:  # A period is only part of the time column's cycles, so that always moves.
            by_period = drift.by_column()
            by_period = by_period.drop(by_period.index.names[0], level=-1, errors="ignore")
        return cls(name, result, drift.pooled().by_column(), by_period)


def measure(model: Model, data: Any, options: dict[str, Any]) -> list[DataSet]:
    """`data` is one set, or a dict of them by name."""
    if not isinstance(data, Mapping):
        return [DataSet.measure(model, "", data, options)]
    if not data:
        raise FsaucError("The dict of data sets is empty. Give one, as in {'test': 'test/'}.")
    sets = []
    for name, own in data.items():
        try:
            sets.append(DataSet.measure(model, str(name), own, options))
        except FsaucError as error:
            raise type(error)(f"Data set {name!r}: {error}") from None
    return sets


def _time_level(segments: Any) -> int:
    levels = segments.index.to_frame(index=False).dtypes
    return [dtype.kind for dtype in levels].index("M")


def over_time(sets: list[DataSet]) -> dict[str, pd.DataFrame]:
    """By name, segments indexed by period: for each data set, and the values of any other keys."""
    lines = {}
    for own in sets:
        if (segments := own.result.segments) is None or not own.result.every:
            return {}
        keys = segments.index.to_frame(index=False)
        times = keys.pop(keys.columns[_time_level(segments)])
        names = [
            segment_name((*[own.name] * bool(own.name), *others), own.result.every)
            for _, *others in keys.itertuples(name=None)
        ]
        for name, line in segments.set_index(times).assign(line=names).groupby("line", sort=False):
            lines[name] = line[line.index.notna()]
    largest = sorted(lines, key=lambda name: -lines[name]["rows"].sum())[: max(_LINES, len(sets))]
    return {name: line for name, line in lines.items() if name in largest and len(line)}


def score_drift(sets: list[DataSet]) -> list[pd.Series]:
    """Each data set's PSI of the score, by period."""
    found = (own.drift_by_period for own in sets)
    return [table["psi"].xs(SCORE, level=-1) for table in found if table is not None]


def drift_grid(sets: list[DataSet]) -> dict[str, Any] | None:
    """The score and the columns that moved most, across the data sets and their latest periods."""
    tables: list[tuple[str, pd.DataFrame]] = []
    for own in sets:
        if own.drift is None:
            return None
        if own.drift_by_period is not None:
            periods = own.drift_by_period.groupby(level=0, sort=False)
            for start, table in list(periods)[-max(_DRIFT_PERIODS // len(sets), 1) :]:
                period = segment_name(start, own.result.every)
                tables.append((f"{own.name} {period}".strip(), table.droplevel(0)))
        else:
            tables.append((own.name or "PSI", own.drift))
    worst = pd.concat(table for _, table in tables).groupby(level=0, sort=False)[["flagged", "psi"]]
    ranked = worst.max().drop(SCORE).sort_values(["flagged", "psi"], ascending=False).index
    rows = []
    for column in SCORE, *ranked[:_DRIFT_COLUMNS]:
        cells = [(name, table.loc[column]) for name, table in tables]
        first = next((cell for cell in cells if cell[1].flagged), None)
        rows.append({"column": column, "cells": [cell for _, cell in cells], "first": first})
    names = [name for name, _ in tables]
    return {"names": names, "rows": rows, "others": len(ranked[_DRIFT_COLUMNS:])}
