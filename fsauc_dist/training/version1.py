"""The records of version 1 checkpoints, as today's."""

from typing import Any

from fsauc_dist.data.census import Census
from fsauc_dist.terms import version1
from fsauc_dist.training.pilot import LinearStart, Pilot
from fsauc_dist.training.schema import RECORDS
from fsauc_dist.training.state import TrainingState
from fsauc_dist.training.statistics import Measures


def _unchanged(tag: str) -> Any:
    return lambda **fields: RECORDS[tag][0](*fields.values())


def _pilot(**old: Any) -> Pilot:
    """It had measured every row, but kept none of them raw."""
    census = Census(old["labels"], old["counts"], old["unevenness"])
    start = LinearStart(old["problem"], old["samples"], old["cv_ridge"])
    rest = (old[name] for name in ("validation", "left_out", "warnings", "reads"))
    return Pilot(census, Measures(old["encoding"], old["folded"]), start, *rest, reference=[])  # type: ignore[misc]


OLDER: dict[str, Any] = {
    **version1.AXES,
    **{
        name: _unchanged(name.lower())
        for name in ("Labels", "Problem", "Moments", "Sample", "Rows", "Iterate")
    },
    "DenseMoments": _unchanged("dense_moments"),
    "TermSums": _unchanged("term_sums"),
    "State": _unchanged("stream"),
    "Encoding": version1.encoding,
    "Statistics": _pilot,
    "Journal": lambda rounds, states, **rest: TrainingState(None, states, **rest),
}
