"""How a model does on each of the report's data sets, arranged for the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fsauc_dist.errors import FsaucError
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.drift import SCORE, Drift
from fsauc_dist.scoring.evaluate import evaluate
from fsauc_dist.scoring.grouping import segment_name
from fsauc_dist.scoring.opened import listed
from fsauc_dist.scoring.results import Evaluation

_ACCESS = "engine", "storage_options", "csv_options", "scratch", "where"
_LINES = 8
_SLIVER = 0.02  # of the usual period's rows
_DRIFT_COLUMNS, _DRIFT_PERIODS = 20, 24


@dataclass(frozen=True)
class DataSet:
    name: str
    result: Evaluation
    drift: pd.DataFrame | None  # of all its rows. A version 1 model has none.
    drift_by_period: dict[pd.Timestamp, pd.DataFrame]
    shifts: pd.DataFrame | None = None  # For a card, each table's `psi` and shift in mean `points`

    @classmethod
    def measure(cls, served: Served, name: str, data: Any, options: dict[str, Any]) -> "DataSet":
        result, model = evaluate(served, data, **options), served.model
        if not model.distributions:
            return cls(name, result, None, {})
        time = listed(options["by"])[_time_level(result.segments)] if result.every else None
        access = {key: options[key] for key in _ACCESS if key in options}
        drift = Drift.measure(model, data, time, result.every, **access)
        by_period = {}
        if result.every:
            table = drift.by_column()
            by_period = {start: table.xs(start) for start in _charted(result.segments)}
        shifts = None
        if served is not model:
            bins = Drift.measure(served, data, None, None, **access).by_bin()
            if "points" in bins:
                shifts = bins.dropna().groupby(level=0, sort=False)[["psi", "points"]].sum()
        return cls(name, result, drift.pooled().by_column(), by_period, shifts)


def measure(served: Served, data: Any, options: dict[str, Any]) -> list[DataSet]:
    """`data` is one set, or a dict of them by name."""
    if not isinstance(data, Mapping):
        return [DataSet.measure(served, "", data, options)]
    if not data:
        raise FsaucError("The dict of data sets is empty. Give one, as in {'test': 'test/'}.")
    sets = []
    for name, own in data.items():
        try:
            sets.append(DataSet.measure(served, str(name), own, options))
        except FsaucError as error:
            raise type(error)(f"Data set {name!r}: {error}") from None
    return sets


def _time_level(segments: Any) -> int:
    levels = segments.index.to_frame(index=False).dtypes
    return [dtype.kind for dtype in levels].index("M")


def _charted(segments: Any) -> pd.Index:
    """The periods, less placeholders such as 9999-12-31, and slivers whose noise is huge."""
    rows = segments["rows"].groupby(level=_time_level(segments)).sum()
    rows = rows[(rows.index.year > 1900) & (rows.index.year < 2200)]
    return rows.index[rows >= _SLIVER * rows.median()]


def over_time(sets: list[DataSet]) -> dict[str, pd.DataFrame]:
    """By name, segments indexed by period: for each data set, and the values of any other keys."""
    lines = {}
    for own in sets:
        if (segments := own.result.segments) is None or not own.result.every:
            return {}
        keys = segments.index.to_frame(index=False)
        times = keys.pop(keys.columns[_time_level(segments)])
        periods = _charted(segments)
        names = [
            segment_name((*[own.name] * bool(own.name), *others), own.result.every)
            for _, *others in keys.itertuples(name=None)
        ]
        for name, line in segments.set_index(times).assign(line=names).groupby("line", sort=False):
            lines[name] = line[line.index.isin(periods)]
    largest = sorted(lines, key=lambda name: -lines[name]["rows"].sum())[: max(_LINES, len(sets))]
    return {name: line for name, line in lines.items() if name in largest and len(line)}


def score_drift(sets: list[DataSet]) -> list[pd.Series]:
    """Each data set's PSI of the score, by period."""
    return [
        pd.Series({start: table["psi"][SCORE] for start, table in own.drift_by_period.items()})
        for own in sets
        if own.drift_by_period
    ]


def drift_grid(sets: list[DataSet]) -> dict[str, Any] | None:
    """The score and the columns that moved most, across the data sets and their latest periods."""
    if any(own.drift is None for own in sets):
        return None
    tables: list[tuple[str, Any]] = []
    shown: list[tuple[str, Any]] = []
    for own in sets:
        periods = [
            (f"{own.name}\n{segment_name(start, own.result.every)}".strip(), table)
            for start, table in own.drift_by_period.items()
        ] or [(own.name or "PSI", own.drift)]
        tables += periods
        shown += periods[-max(_DRIFT_PERIODS // len(sets), 1) :]
    every = pd.concat(table.assign(where=name) for name, table in tables)
    firsts = every[every["flagged"]].groupby(level=0).first()
    worst = every.groupby(level=0, sort=False)[["flagged", "psi"]].max()
    worst = worst.loc[min((table for _, table in tables), key=len).index]
    ranked = worst.drop(SCORE).sort_values(["flagged", "psi"], ascending=False).index
    columns = [SCORE, *ranked[:_DRIFT_COLUMNS]]
    return {
        "names": [name for name, _ in shown],
        "rows": {column: [table.loc[column] for _, table in shown] for column in columns},
        "firsts": {column: firsts.loc[column] for column in columns if column in firsts.index},
        "others": len(ranked[_DRIFT_COLUMNS:]),
    }
