"""The weights in a linear checkpoint of version 1 or 2.

Their samples were of encoded rows, so the data is measured again, with the stored encoding.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from fsauc_dist.linear import settings
from fsauc_dist.linear.fitting import State
from fsauc_dist.linear.holding import hold
from fsauc_dist.linear.pilot import Pilot
from fsauc_dist.linear.survey import Survey
from fsauc_dist.run.progress import Progress
from fsauc_dist.run.run import Run
from fsauc_dist.terms import version1
from fsauc_dist.training import archive


def read(statistics: bytes, journal: bytes, run: Run) -> dict[str, Any]:
    """If the stages had not all ended, they run again from the last weights."""
    old, saved = archive.unpack(statistics, _record), archive.unpack(journal, _record)
    if saved.w is None:
        return {}
    problem, described = getattr(old, "start", old).problem, getattr(old, "measures", old)
    encoding, classes = described.encoding, (problem.negative, problem.positive)
    w, d = np.zeros(encoding.terms), len(problem.positive.dense.mean)
    live = d + np.union1d(*(moments.sparse.terms for moments in classes)).astype(int)
    w[slice(None) if len(saved.w) == len(w) else np.r_[:d, live]] = saved.w

    survey = Survey(replace(run, progress=Progress()), hold(run.dataset, run.engine), True)
    rows = survey.census.counts.sum(axis=0)
    measures = settings.choose_measures(run, encoding, rows)
    measures = replace(measures, complete=getattr(described, "complete", True))
    pilot = Pilot.of(survey.measure(survey.scan(""), measures), measures, survey, measured=True)
    pilot = replace(pilot, left_out=old.left_out, warnings=old.warnings)

    passes = (
        run.options.passes if run.options.passes != "auto" else min(20, -(-(10**6) // rows.sum()))
    )
    seen = sum(stage["rows"] for stage in saved.history)
    if run.options.solver != "exact" and seen < passes * rows.sum():
        return {"statistics": pilot, "journal": State(w=w)}
    state = State(
        history=saved.history,
        stage_weights=getattr(saved, "stage_weights", []),
        w=w,
        solved=True,
        unseen=next((getattr(s, "unseen", None) for s in getattr(saved, "streams", [])), None),
        evaluations=saved.evaluations,
    )
    return {"statistics": pilot, "journal": state}


def _record(tag: str, fields: dict[str, Any]) -> Any:
    build: dict[str, Any] = version1.AXES | {"Encoding": version1.encoding, "dict": dict}
    return build.get(tag, SimpleNamespace)(**fields)
