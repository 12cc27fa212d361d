"""The records of version 1 checkpoints, as today's."""

from typing import Any

from fsauc_dist.data.census import Census
from fsauc_dist.terms import version1
from fsauc_dist.training.pilot import Pilot
from fsauc_dist.training.schema import RECORDS
from fsauc_dist.training.state import TrainingState
from fsauc_dist.training.statistics import Measures


def _unchanged(tag: str) -> Any:
    return lambda **fields: RECORDS[tag][0](*fields.values())


def _pilot(
    encoding: Any, folded: bool, labels: Any, counts: Any, unevenness: float, **rest: Any
) -> Pilot:
    census = Census(labels, counts, unevenness)
    rest["digests"] = []
    return Pilot(census, Measures(encoding, folded), **rest)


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
