"""How near the stages came to the square loss's minimum, and each stage's record."""

import math
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.linear import settings
from fsauc_dist.linear.fitting import Fitting
from fsauc_dist.linear.pairwise import Labelled
from fsauc_dist.packing import pack

_FAR = 10  # times the sampling error, and
_SHARE = 0.1  # of all that the loss could fall: a gap past both is warned of.


def exact_if_held_back(fit: Fitting) -> Array | None:
    """Note each stage's gap L(w) − L(w*), and give w* if the order of the rows left a large one.

    A gap is large if it is over twice the sampling error of w*, terms · L(w*) / rare rows.
    """
    problem, state = fit.pilot.problem, fit.state
    best = problem.minimiser(fit.ridge)
    least = problem.objective(best, fit.ridge)
    for row, w in zip(state.history[::-1], state.stage_weights[::-1], strict=False):
        row["loss"] = problem.objective(w, fit.ridge)
        row["gap"] = max(row["loss"] - least, 0.0)
    large = state.history[-1]["gap"] > 2 * len(best) * least / problem.rare_rows
    ordered = fit.settings.drifting or not fit.pilot.measures.complete
    return best if large and ordered and settings.may_solve_exactly(fit.run.options) else None


def gap_warnings(fit: Fitting, w: Array) -> list[str]:
    """One, if some other weights within the radius have a far lower loss than the solver's w.

    Those are the minimiser or, without second moments, the best multiple of w on the sample.
    """
    problem, options = fit.pilot.problem, fit.run.options
    if problem.has_closed_form:
        better, terms = problem.minimiser(fit.ridge), len(w)
        length = np.abs(better * (1 if options.precondition == "none" else problem.unit)).sum()
        better *= min((fit.settings.l1_radius or np.inf) / max(length, 1e-300), 1)
        loss, least = (problem.objective(x, fit.ridge) for x in (w, better))
    elif settings.may_solve_exactly(options):
        return []  # The default steps stop short of sparse terms' minimum on purpose.
    else:
        parts = Labelled.standing_for_all(fit.pilot.samples, problem)
        spread = sum(np.cov(p.rows.scores(w), aweights=p.weight, ddof=0) for p in parts)
        q, terms = w @ problem.q, 1
        scale = np.clip(q / max(spread + q**2, 1e-300), 0, 1 if fit.settings.l1_radius else np.inf)
        loss, least = (c**2 * spread + (1 - c * q) ** 2 for c in (1, scale))
    error = terms * least / problem.rare_rows
    if loss - least <= max(_FAR * error, _SHARE * (1 - least)):
        return []
    return [
        f"The steps did not converge: the square loss is {loss:.3g}, where {least:.3g} is within "
        f"reach and sampling explains a gap of {error:.2g}. The model may rank poorly. Leave "
        "step_size and precondition at 'auto', raise passes, or use solver='exact'."
    ]


def stage_records(fit: Fitting) -> dict[str, Any]:
    """The fields of `Training` behind its `stages`."""
    state, d = fit.state, fit.pilot.problem.dense_terms
    names = [
        name
        for table, span in fit.pilot.measures.encoding.spans()
        if span.stop <= d and not table.shared
        for name in table.term_names(np.arange(table.size))
    ]
    rows: list[dict[str, Any]] = [
        {"rows": row["rows"], "step": row["step_size"], "radius": row["radius"], "gap": row["gap"]}
        | dict(zip(("dual_radius", "a", "b", "alpha"), saddle, strict=True))
        | {"w": pack(w, "<f8")}
        for row, w, saddle in zip(
            state.history[::-1], state.stage_weights[::-1], state.saddles[::-1], strict=False
        )
    ]
    finite = [{k: x for k, x in row.items() if k == "w" or math.isfinite(x)} for row in rows[::-1]]
    return {"stage_terms": names if rows else [], "stage_rows": finite}
