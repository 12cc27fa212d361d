"""The weights in a linear checkpoint of version 1 or 2.

Their samples were of encoded rows, so the data is measured again, with the stored encoding.
"""

import math
from bisect import bisect
from dataclasses import replace
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.linear import settings
from fsauc_dist.linear.fitting import Fitting, State
from fsauc_dist.linear.holding import hold
from fsauc_dist.linear.pilot import Pilot, PilotReader
from fsauc_dist.linear.stages import plan_of, stepping_of
from fsauc_dist.model import old_versions
from fsauc_dist.training import archive
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.run import Run


def read(statistics: bytes, journal: bytes, run: Run) -> dict[str, Any]:
    """If the stages had not all ended, they go on from the last one that had."""
    old, saved = archive.unpack(statistics, _record), archive.unpack(journal, _record)
    if saved.w is None:
        return {}
    problem, described = getattr(old, "start", old).problem, getattr(old, "measures", old)
    encoding, classes = described.encoding, (problem.negative, problem.positive)
    w, d = np.zeros(encoding.terms), len(problem.positive.dense.mean)
    live = d + np.union1d(*(moments.sparse.terms for moments in classes)).astype(int)
    w[slice(None) if len(saved.w) == len(w) else np.r_[:d, live]] = saved.w

    survey = PilotReader(replace(run, progress=Progress()), hold(run.dataset, run.engine), True)
    rows, options = survey.census.counts.sum(axis=0), run.options
    measures = settings.choose_measures(run, encoding, rows)
    measures = replace(measures, complete=getattr(described, "complete", True))
    pilot = Pilot.of(survey.measure(survey.scan(""), measures), measures, survey, measured=True)
    pilot = replace(pilot, left_out=old.left_out, warnings=old.warnings)

    state = State(history=saved.history, w=w, stage_weights=getattr(saved, "stage_weights", []))
    passes = min(20, math.ceil(1e6 / rows.sum())) if options.passes == "auto" else options.passes
    if options.solver == "exact" or sum(s["rows"] for s in saved.history) >= passes * rows.sum():
        state = replace(state, solved=True, evaluations=saved.evaluations)
    else:
        _start_next_stage(Fitting(run, survey.holding, pilot, state), w[pilot.problem.terms])
    return {"statistics": pilot, "journal": state}


def _start_next_stage(fit: Fitting, w: Array) -> None:
    """From the last round of today's plan that is not past that stage's first row."""
    state, stepping, plan = fit.state, stepping_of(fit), plan_of(fit)
    del state.history[fit.settings.stages - 1 :], state.stage_weights[fit.settings.stages - 1 :]
    stage, coordinates = len(state.history), stepping.coordinates
    if fit.settings.streams > 1:
        state.rounds = sum(len(own) for step in plan[:stage] for own in step)
    else:
        sizes = (len(span) for step in plan for span in step[0])
        state.rounds = bisect(list(accumulate(sizes)), sum(stepping.solver.quotas[:stage]))
    v = coordinates.whitener.times(w / coordinates.scale, -1)
    b, a = coordinates.class_means(fit.pilot.problem) @ v
    state.streams = [stepping.solver.start(stage, np.r_[v, a, b])]


def _record(tag: str, fields: dict[str, Any]) -> Any:
    build: dict[str, Any] = old_versions.AXES | {"Encoding": old_versions.encoding, "dict": dict}
    return build.get(tag, SimpleNamespace)(**fields)
