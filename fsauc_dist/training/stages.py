"""The one training loop: it runs the plan's rounds on any engine."""

import time
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain, islice
from typing import Any

from fsauc_dist.core.coordinates import Coordinates
from fsauc_dist.core.solver import Solver, StageResult
from fsauc_dist.engines.base import Handle
from fsauc_dist.training import windows
from fsauc_dist.training.plan import Round, Window, make_plan
from fsauc_dist.training.run import Run
from fsauc_dist.training.state import TrainingState

_LARGEST_PREPARED = 512 * 2**20  # A larger window is decoded by the task that steps through it.
_MOST_AHEAD = 24  # The kernel cannot keep more decoders than this busy.


def run_stages(run: Run) -> float:
    """Train from wherever the state stands, leaving the answer there. Return the reads taken."""
    context, plan = _set_up(run)
    state, engine, solver = run.state, run.engine, context.solver
    stages = len(solver.stages)
    sizes = [sum(window.rows for window in step.windows if window) for step in plan]
    if state.rounds is None:
        _restart_stage(state, solver, plan, sizes)
    state.streams = state.streams or [solver.start()] * run.settings.streams
    first = state.rounds or 0
    run.progress.phase("training", sum(sizes), "rows", done=sum(sizes[:first]))

    shared = engine.share(context)
    tasks = _read_ahead(run, plan, first, shared)
    clock = time.perf_counter()
    for number in range(first, len(plan)):
        # The driver keeps the state: a chain of futures would replay from row 0 if a worker died.
        handles = {}
        for stream, start in enumerate(state.streams):
            if plan[number].windows[stream]:
                prepared, arguments = next(tasks)
                function = windows.step if prepared else windows.stream
                handles[stream] = engine.submit(
                    function, shared, start, *arguments, urgent=prepared
                )
                del arguments
        streams, ended = list(state.streams), []
        for stream in list(handles):
            streams[stream], ended = engine.result(handles.pop(stream))
        if plan[number].ends_stage:
            start, result = solver.end_stage(streams)
            streams, ended = [start] * len(streams), [result]

        for result in ended:
            _record(run, context, result, (time.perf_counter() - clock) / len(ended))
        clock = time.perf_counter() if ended else clock
        state.streams, state.rounds = streams, number + 1
        run.progress.advance(sizes[number], f"stage {min(streams[0].stage + 1, stages)}/{stages}")
        run.listener.update(state, stages, last=number + 1 == len(plan))
    rows = run.pilot.census.counts.sum(axis=1).tolist()
    return sum(rows[k] for _, window in _windows(plan) for k in window.partitions) / sum(rows)


def _restart_stage(
    state: TrainingState, solver: Solver, plan: list[Round], sizes: list[int]
) -> None:
    """Go back to the end of the last finished stage, and find that place in this plan."""
    start = solver.start(len(state.history), state.streams[0].iterate.anchor)
    if ends := [number + 1 for number, step in enumerate(plan) if step.ends_stage]:
        state.rounds = [0, *ends][start.stage]
    else:
        done = sum(solver.quotas[: start.stage])
        state.rounds = bisect(list(accumulate(sizes)), done)
        start = replace(start, rows=sum(sizes[: state.rounds]) - done)
    state.streams = [start] * len(state.streams)


def _set_up(run: Run) -> tuple[windows.Context, list[Round]]:
    settings, pilot, problem = run.settings, run.pilot, run.pilot.problem
    coordinates = Coordinates.build(problem, settings.ridge, settings.precondition)
    solver = Solver.build(
        problem,
        coordinates,
        ridge=settings.ridge,
        radius=settings.l1_radius,
        step_size=run.options.step_size,
        passes=settings.passes,
        streams=settings.streams,
    )
    names = "stages", "passes", "streams", "block_rows", "uneven", "drifting"
    layout = {name: getattr(settings, name) for name in names}
    mean_weight = (problem.negative.weight + problem.positive.weight) / problem.rows
    reading = pilot.reader(run.dataset.reader), pilot.measures
    context = windows.Context(*reading, coordinates, solver, mean_weight, settings.block_rows)
    return context, make_plan(pilot.census.counts, seed=run.options.seed, **layout)


def _windows(plan: list[Round], first: int = 0) -> Iterator[tuple[int, Window]]:
    """The windows from a round on, each with a number that no other has."""
    streams = len(plan[0].windows)
    slots = enumerate(chain.from_iterable(step.windows for step in plan))
    return ((key, window) for key, window in islice(slots, first * streams, None) if window)


def _read_ahead(
    run: Run, plan: list[Round], first: int, shared: Handle
) -> Iterator[tuple[bool, tuple[Any, ...]]]:
    """For each window, whether another task decodes it, and the arguments for its step.

    Workers that no stream needs decode ahead, within a bound on both windows and bytes.
    """
    engine, streams = run.engine, len(plan[0].windows)
    depth = min(engine.workers, _MOST_AHEAD * streams) if engine.workers > streams else 0
    largest = min(_LARGEST_PREPARED, engine.memory / 8) if depth else 0
    ahead: deque[tuple[bool, tuple[Any, ...]]] = deque()
    for key, window in _windows(plan, first):
        parts = {index: run.dataset.training.partitions[index] for index in window.partitions}
        if window.rows * run.settings.row_bytes <= largest:
            ahead.append((True, (engine.submit(windows.prepare, shared, window, key, parts),)))
        else:
            ahead.append((False, (window, key, parts)))
        if len(ahead) > depth:
            yield ahead.popleft()
    while ahead:
        yield ahead.popleft()


def _record(run: Run, context: windows.Context, result: StageResult, seconds: float) -> None:
    stage = context.solver.stages[result.stage]
    w = context.coordinates.coefficients(result.v)
    run.record(w, result.rows, result.positives, stage.step, stage.ball, seconds)
