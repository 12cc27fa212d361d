"""FSAUC's stages: the plan's rounds, on any engine."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from fsauc_dist.engines.base import Handle
from fsauc_dist.linear import windows
from fsauc_dist.linear.fitting import Fitting
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.settings import may_overfit
from fsauc_dist.linear.solver import Solver
from fsauc_dist.training.plan import Round, Window, make_plan
from fsauc_dist.training.windows import WindowReader

_LARGEST_PREPARED = 512 * 2**20  # A larger window is decoded by the task that steps through it.
_MOST_AHEAD = 24  # The kernel cannot keep more decoders than this busy.


def run_stages(fit: Fitting) -> None:
    """Train from wherever the state stands. It stops early if the pilot turns out to lack terms."""
    state, pilot, run, settings = fit.state, fit.pilot, fit.run, fit.settings
    stepping = stepping_of(fit)
    solver, plan, stages, held = stepping.solver, plan_of(fit), settings.stages, fit.validation()
    sizes = [step.rows for step in plan]
    state.streams = state.streams or [solver.start()] * settings.streams
    if (reads := _reads(fit, plan)) > 1.5:
        why = "passes" if settings.passes > 1 else "rows sorted by class or by time"
        run.progress.note(f"For {why}, the stages read the data {reads:.2g} times.")
    run.progress.phase("training", sum(sizes), "rows", done=sum(sizes[: state.rounds]))

    reader = WindowReader(pilot.reader(run.dataset.reader), settings.block_rows, pilot.census.exact)
    context = windows.Context(stepping, reader, pilot.measures, not pilot.measured)
    tasks, clock = _ReadAhead(fit, plan, run.engine.share(context)), time.perf_counter()
    for number in range(state.rounds, len(plan)):
        # The driver keeps the state: a chain of futures would replay from row 0 if a worker died.
        handles = {
            k: tasks.start(s) for k, s in enumerate(state.streams) if plan[number].windows[k]
        }
        streams, ended, last = list(state.streams), [], number + 1 == len(plan)
        for k in list(handles):
            streams[k], ended, measured = run.engine.result(handles.pop(k))
            if measured:
                state.statistics = (
                    state.statistics.merge(measured) if state.statistics else measured
                )
        if (plan[number].ends_stage or last) and any(stream.rows for stream in streams):
            following, result = solver.end_stage(streams)
            streams, ended = [following] * len(streams), [*ended, result]
        state.reads = reads * sum(sizes[: number + 1]) / sum(sizes)
        if fit.pilot_lacks():
            return

        seconds = time.perf_counter() - clock
        for result in ended:
            stage = solver.stages[result.stage]
            row = {"rows": result.rows, "positives": result.positives}
            row |= {"step_size": stage.step, "radius": stage.ball}
            fit.record(stepping.coordinates.coefficients(result.v), row, seconds / len(ended), held)
            clock = time.perf_counter()
        state.streams, state.rounds, state.solved = streams, number + 1, last
        state.unseen = streams[0].unseen
        run.progress.advance(sizes[number], f"stage {min(streams[0].stage + 1, stages)}/{stages}")
        fit.save(stages, last)


def stepping_of(fit: Fitting) -> windows.Stepping:
    chosen, problem = fit.settings, fit.pilot.problem
    coordinates = Coordinates.build(problem, fit.pilot.samples, fit.ridge, chosen.precondition)
    solver = Solver.build(
        problem,
        coordinates,
        ridge=fit.ridge,
        radius=chosen.l1_radius,
        step_size=fit.run.options.step_size,
        passes=chosen.passes,
        streams=chosen.streams,
    )
    q = solver.q if fit.pilot.measured else None
    solver = replace(solver, q=q, scores_unseen=chosen.passes == 1 and may_overfit(problem))
    mean_weights = problem.weights / np.array([problem.negative.rows, problem.positive.rows])
    return windows.Stepping(solver, coordinates, mean_weights, chosen.run)


def plan_of(fit: Fitting) -> list[Round]:
    names = "stages", "passes", "streams", "block_rows", "uneven", "drifting"
    return make_plan(
        fit.pilot.census.counts,
        seed=fit.run.options.seed,
        divisible=fit.holding.whole if fit.settings.one_read else None,
        **{name: getattr(fit.settings, name) for name in names},
    )


def _reads(fit: Fitting, plan: list[Round]) -> float:
    rows, held = fit.pilot.census.counts.sum(axis=1).tolist(), fit.holding.whole
    read = (k for _, window in _windows(plan) for k in window.partitions if k not in held)
    return sum(rows[k] for k in read) / sum(rows)


def _windows(plan: list[Round], first: int = 0) -> Iterator[tuple[int, Window]]:
    """The windows from a round on, each with a number that no other has."""
    streams = len(plan[0].windows)
    slots = enumerate(chain.from_iterable(step.windows for step in plan))
    return ((key, window) for key, window in islice(slots, first * streams, None) if window)


class _ReadAhead:
    """Workers that no stream needs decode windows ahead, within a bound on both count and bytes."""

    def __init__(self, fit: Fitting, plan: list[Round], shared: Handle) -> None:
        engine, streams, census = fit.run.engine, len(plan[0].windows), fit.pilot.census
        self._fit, self._shared, self._windows = fit, shared, _windows(plan, fit.state.rounds)
        self._depth = min(engine.workers, _MOST_AHEAD * streams) if engine.workers > streams else 0
        self._largest = min(_LARGEST_PREPARED, engine.memory / 8) if self._depth else 0
        counts = census.counts.sum(axis=0)
        self._likely = fit.pilot.measures.thresholds(counts) if census.exact else {}
        # Coalescing copies the held rows, which one pass does not repay.
        holding = fit.holding.coalesced(engine) if fit.settings.passes > 1 else fit.holding
        self._partitions, self._held_at = holding.partitions, holding.lanes
        # For each window: the lane that is decoding it, if any, and its step's arguments.
        self._ahead: deque[tuple[int | None, tuple[Any, ...]]] = deque()
        self._fill(self._depth)

    def start(self, stream: Any) -> Handle:
        """Step a stream through the next window, where its blocks are."""
        engine = self._fit.run.engine
        self._fill(1)
        lane, arguments = self._ahead.popleft()
        if lane is None:
            handle = engine.submit(windows.stream, self._shared, stream, *arguments)
        else:
            handle = engine.submit(
                windows.step, self._shared, stream, *arguments, urgent=True, lane=lane
            )
            # A window given to that worker any sooner would be decoded before this step.
            engine.wait(arguments[0])
        self._fill(self._depth)
        return handle

    def _fill(self, count: int) -> None:
        fit, engine = self._fit, self._fit.run.engine
        for key, window in islice(self._windows, max(count - len(self._ahead), 0)):
            met = fit.state.statistics.thresholds() if fit.state.statistics else {}
            parts = (self._partitions[k] for k in dict.fromkeys(window.partitions))
            arguments = windows.Assignment(window, key, self._likely | met), *parts
            if window.rows * fit.settings.row_bytes > self._largest:
                self._ahead.append((None, arguments))
                continue
            busy = Counter(lane for lane, _ in self._ahead)
            lanes = [self._held_at[k] for k in window.partitions if k in self._held_at]
            lane = min(lanes or range(engine.workers), key=busy.__getitem__)
            handle = engine.submit(windows.prepare, self._shared, *arguments, lane=lane)
            self._ahead.append((lane, (handle,)))
