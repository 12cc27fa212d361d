"""The one training loop: it runs the plan's rounds on any engine."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from fsauc_dist.core.precondition import Preconditioner
from fsauc_dist.core.schedule import stage_count
from fsauc_dist.core.solver import Solver, StageResult
from fsauc_dist.engines.base import Handle
from fsauc_dist.training import mixing, windows
from fsauc_dist.training.plan import Round, Window, make_plan
from fsauc_dist.training.run import Run

BLOCK_BYTES = 64 * 2**20  # Rows are shuffled within a block.
_LARGEST_PREPARED = 512 * 2**20  # A larger window is decoded by the task that steps through it.
_MOST_AHEAD = 24  # The kernel cannot keep more decoders than this busy.


@dataclass(frozen=True)
class Outcome:
    passes: int = 0
    streams: int = 0
    reads: float = 0.0


def run_stages(run: Run) -> Outcome:
    """Train FSAUC from wherever the journal stands. The answer is left in `run.journal.w`."""
    context, plan, outcome = _set_up(run)
    journal, engine, solver = run.journal, run.engine, context.solver
    journal.states = journal.states or [solver.start()] * outcome.streams
    stages = len(solver.stages)
    sizes = [sum(window.rows for window in step.windows if window) for step in plan]
    run.progress.phase("training", sum(sizes), "rows", done=sum(sizes[: journal.rounds]))

    shared = engine.share(context)
    tasks = _read_ahead(run, plan, shared, _row_bytes(run))
    clock = time.perf_counter()
    for number in range(journal.rounds, len(plan)):
        # The driver keeps the state: a chain of futures would replay from row 0 if a worker died.
        handles = {}
        for stream, state in enumerate(journal.states):
            if plan[number].windows[stream]:
                prepared, arguments = next(tasks)
                function = windows.step if prepared else windows.stream
                handles[stream] = engine.submit(
                    function, shared, state, *arguments, urgent=prepared
                )
                del arguments
        states, ended = list(journal.states), []
        for stream in list(handles):
            states[stream], ended = engine.result(handles.pop(stream))
        if plan[number].ends_stage:
            start, result = solver.end_stage(states)
            states, ended = [start] * len(states), [result]

        for result in ended:
            _record(run, context, result, (time.perf_counter() - clock) / len(ended))
        clock = time.perf_counter() if ended else clock
        journal.states, journal.rounds = states, number + 1
        run.progress.advance(sizes[number], f"stage {min(states[0].stage + 1, stages)}/{stages}")
        run.listener.update(journal, stages, last=number + 1 == len(plan))
    return outcome


def _row_bytes(run: Run) -> float:
    problem = run.statistics.problem
    return 4 * problem.dense_terms + 8 * problem.entries_per_row + 13


def _set_up(run: Run) -> tuple[windows.Context, list[Round], Outcome]:
    options, statistics = run.options, run.statistics
    problem, counts = statistics.problem, statistics.counts
    automatic = min(20, math.ceil(1e6 / problem.rows))
    passes = automatic if options.passes == "auto" else int(options.passes)
    stages = stage_count(problem.rows * passes)
    rare = int(counts.sum(axis=0).min())
    streams = mixing.choose_streams(options.streams, problem.rows * passes, rare * passes, stages)

    radius = None if options.radius == "auto" else float(options.radius)
    method = options.precondition
    if radius and method != "none":
        method = "standardise"
    elif method == "auto":
        method = "whiten" if problem.positive.dense.scatter.ndim == 2 else "scale"
    preconditioner = Preconditioner.build(problem, run.ridge, method)
    solver = Solver.build(
        problem,
        preconditioner,
        ridge=run.ridge,
        radius=radius,
        step_size=options.step_size,
        passes=passes,
        streams=streams,
    )

    block_rows = max(int(BLOCK_BYTES / _row_bytes(run)), 1)
    partitions = int((counts.sum(axis=1) > 0).sum())
    few = partitions * passes < 8 * stages and problem.rows > block_rows
    plan = make_plan(
        counts,
        stages=stages,
        passes=passes,
        streams=streams,
        block_rows=block_rows,
        uneven=statistics.unevenness > mixing.UNEVEN,
        drifting=few and any(mixing.is_drifting(s, partitions) for s in statistics.samples),
        seed=options.seed,
    )
    rows = counts.sum(axis=1).tolist()
    read = sum(rows[index] for _, window in _windows(plan) for index in window.partitions)
    mean_weight = (problem.negative.weight + problem.positive.weight) / problem.rows
    context = windows.Context(
        run.feed, statistics.labels, preconditioner, solver, mean_weight, block_rows
    )
    return context, plan, Outcome(passes, streams, read / problem.rows)


def _windows(plan: list[Round], first: int = 0) -> Iterator[tuple[int, Window]]:
    """The windows from a round on, each with a number that no other has."""
    streams = len(plan[0].windows)
    slots = enumerate(chain.from_iterable(step.windows for step in plan))
    return ((key, window) for key, window in islice(slots, first * streams, None) if window)


def _read_ahead(
    run: Run, plan: list[Round], shared: Handle, row_bytes: float
) -> Iterator[tuple[bool, tuple[Any, ...]]]:
    """For each window, whether another task decodes it, and the arguments for its step.

    Workers that no stream needs decode ahead, within a bound on both windows and bytes.
    """
    engine, streams = run.engine, len(plan[0].windows)
    depth = min(engine.workers, _MOST_AHEAD * streams) if engine.workers > streams else 0
    largest = min(_LARGEST_PREPARED, engine.memory / 8) if depth else 0
    ahead: deque[tuple[bool, tuple[Any, ...]]] = deque()
    for key, window in _windows(plan, run.journal.rounds):
        parts = {index: run.dataset.table.partitions[index] for index in window.partitions}
        if window.rows * row_bytes <= largest:
            ahead.append((True, (engine.submit(windows.prepare, shared, window, key, parts),)))
        else:
            ahead.append((False, (window, key, parts)))
        if len(ahead) > depth:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


def _record(run: Run, context: windows.Context, result: StageResult, seconds: float) -> None:
    stage = context.solver.stages[result.stage]
    w = context.preconditioner.coefficients(result.v)
    run.record(w, result.rows, result.positives, stage.step, stage.radius, seconds)
