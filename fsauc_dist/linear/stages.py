"""FSAUC's stages: the plan's rounds, on any engine."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.engines.base import Handle
from fsauc_dist.linear import windows
from fsauc_dist.linear.fitting import Fitting
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.settings import may_overfit
from fsauc_dist.linear.shrinkage import JUDGING_ROWS, Judging
from fsauc_dist.linear.solver import Solver, StageResult, streams_gain
from fsauc_dist.training.plan import Round, Span, deal, make_plan
from fsauc_dist.training.windows import WindowReader

_LARGEST_PREPARED = 512 * 2**20  # A larger window is decoded by each task that steps through it.
_MOST_AHEAD = 24  # The kernel cannot keep more decoders than this busy.


def run_stages(fit: Fitting) -> None:
    """Train from wherever the state stands. It stops early if the pilot turns out to lack terms.

    Between rounds the driver holds the state, so a lost worker costs at most one round.
    """
    state, run, settings, stepping = fit.state, fit.run, fit.settings, stepping_of(fit)
    solver, plan, held = stepping.solver, plan_of(fit), fit.validation()
    tasks, hessian = _Tasks(fit, stepping, plan), _sparse_hessian(fit, stepping)
    if len(state.streams) > 1:
        tasks.restart_stage()
    if tasks.reads > 1.5:
        why = "passes" if settings.passes > 1 else "rows in sorted or very large row groups"
        run.progress.note(f"For {why}, the stages read the data {tasks.reads:.2g} times.")
    sizes = np.cumsum([0, *map(len, tasks.spans)]).tolist()
    run.progress.phase("training", sizes[-1], "rows", done=sizes[state.rounds])

    state.streams, clock = state.streams or [solver.start()], time.perf_counter()
    for done, advance in tasks.rounds():
        state.statistics = windows.merged(state.statistics, advance.statistics)
        state.reads = tasks.reads * sizes[done] / sizes[-1]
        if fit.pilot_lacks():
            return
        ended, now, following = advance.ended, time.perf_counter(), advance.state
        for result in ended:
            following = solver.following(_with_gain(fit, solver, hessian, result))
            row: dict[str, float] = {"rows": result.rows, "positives": result.positives}
            row |= {"step_size": (stage := solver.stages[result.stage]).step, "radius": stage.ball}
            _, v, (alpha, *_) = following.iterate
            w, centre = stepping.coordinates.coefficients(v[:-2]), stepping.coordinates.centre
            if result.rows:  # The plan's counts may have been estimates.
                state.saddles.append([stage.dual_ball, *v[-2:] + centre @ w[: len(centre)], alpha])
                fit.record(w, row, (now - clock) / len(ended), held)
        assert following is not None
        state.streams, state.unseen = [advance.state or following], following.unseen
        state.rounds, clock = done, now if ended else clock
        if done < len(tasks.spans):
            fit.save(last=False)
    fit.solved(w)


def _sparse_hessian(fit: Fitting, stepping: windows.Stepping) -> Array:
    """Its diagonal, in the coordinates of the steps. Only several streams need it."""
    problem, d = fit.pilot.problem, fit.pilot.problem.dense_terms
    if fit.settings.streams == 1:
        return np.empty(0, np.float32)
    squares = problem.sparse_squares * stepping.coordinates.scale[d:] ** 2
    return (2 * problem.p * (1 - problem.p) * squares + stepping.solver.constants.ridge[d:]).astype(
        "f4"
    )


def _with_gain(fit: Fitting, solver: Solver, hessian: Array, result: StageResult) -> StageResult:
    """Several streams' result, with the sparse terms moved as far as one stream would move them."""
    if not len(hessian):
        return result
    streams, sparse, v = fit.settings.streams, slice(-2 - len(hessian), -2), result.v.copy()
    moves, start = v[sparse], fit.state.streams[0].iterate.anchor[sparse]
    moves -= start
    moves *= streams_gain(
        hessian, solver.stages[result.stage].step * result.rows / streams, streams
    )
    moves += start
    return replace(result, v=v)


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
        stages=chosen.stages,
    )
    solver = replace(solver, q=solver.q if fit.pilot.measured else None)
    if chosen.passes == 1 and (may_overfit(problem) or len(problem.live)):
        rates = np.minimum(JUDGING_ROWS * chosen.stages / fit.pilot.census.counts.sum(axis=0), 1)
        judging = Judging(fit.part_of_terms(), problem.numbers, rates, coordinates)
        solver = replace(solver, judging=judging)
    mean_weights = problem.weights / np.array([problem.negative.rows, problem.positive.rows])
    return windows.Stepping(solver, coordinates, mean_weights, chosen.run)


def plan_of(fit: Fitting) -> list[Round]:
    chosen, names = fit.settings, ("stages", "passes", "block_rows", "uneven", "drifting")
    planned = make_plan(
        fit.pilot.census.counts,
        seed=fit.run.options.seed,
        divisible=fit.holding.whole if chosen.one_read else None,
        **{name: getattr(chosen, name) for name in names},
    )
    return deal(planned, chosen.stages, chosen.streams)


class _Tasks:
    """The plan's rounds as tasks. How they are cut depends on the cluster, but no result does.

    As a rule, a stream's share of a round is one task. With more workers than streams, each worker
    in turn decodes a window and steps through it, and the stream's state passes between them. A
    window that has several spans stays decoded until the last of them, if there is room.
    """

    def __init__(self, fit: Fitting, stepping: windows.Stepping, plan: list[Round]) -> None:
        pilot, settings, engine = fit.pilot, fit.settings, fit.run.engine
        self._fit, self._engine, self._plan, self._solver = fit, engine, plan, stepping.solver
        self.spans = [span for step in plan for span in _in_turns(step)]
        reader = pilot.reader(fit.run.dataset.reader)
        blocks = WindowReader(reader, settings.block_rows, pilot.census.exact)
        context = windows.Context(stepping, blocks, pilot.measures, not pilot.measured)
        self._context, counts = engine.share(context), pilot.census.counts
        self._thresholds = pilot.measures.thresholds(counts.sum(0)) if pilot.census.exact else {}
        # Coalescing copies the held rows, which one pass does not repay.
        holding = fit.holding.coalesced(engine) if settings.passes > 1 else fit.holding
        self._partitions = holding.partitions
        self._last_use = {span.key: number for number, span in enumerate(self.spans)}
        self._uses = Counter(span.key for span in self.spans)
        self._prepared: dict[int, tuple[Handle, int]] = {}  # and its lane, by window
        self._room = engine.memory / 4 * min(engine.workers / settings.streams, 1)

        unheld = counts.sum(axis=1) * [k not in holding.whole for k in range(len(counts))]
        read = (s for n, s in enumerate(self.spans) if not self._kept(s) or self._ends(n))
        self.reads = float(sum(unheld[s.window.partitions].sum() for s in read) / counts.sum())

    def rounds(self) -> Iterator[tuple[int, windows.Advance]]:
        """After each round, the count of finished spans, and the streams' merged work."""
        fit, stop = self._fit, 0
        for step in self._plan:
            first, stop = max(stop, fit.state.rounds), stop + sum(map(len, step))
            if first < stop:
                start = self._engine.share(windows.Advance(fit.state.streams[0]))
                self._thresholds |= (
                    fit.state.statistics.thresholds() if fit.state.statistics else {}
                )
                own = step if step[1:] else [self.spans[first:stop]]
                closing = len(step) > 1 or stop == len(self.spans)
                run = self._in_turn if self._engine.workers > len(step) else self._whole
                advance = run(own, start, closing, first)
                self._release(stop)
                yield stop, advance

    def restart_stage(self) -> None:
        """Format 3 kept each stream's place in a stage, under another plan. It starts again."""
        state, stream = self._fit.state, self._fit.state.streams[0]
        state.streams = [self._solver.start(stream.stage, stream.iterate.anchor)]
        state.rounds = sum(len(own) for step in self._plan[: stream.stage] for own in step)
        done = [s for s in self.spans[: state.rounds] if s.stop == s.window.rows]
        leaves = (self._submit(windows.measure, span, *self._parts(span)) for span in done)
        measured = state.statistics and self._engine.merged(leaves, len(done))
        state.statistics = measured and measured.statistics

    def _whole(self, step: Round, start: Handle, closing: bool, first: int) -> windows.Advance:
        lanes: list[int | None] = [None] * len(step)
        for k, spans in enumerate(step):
            for span in filter(self._kept, spans):
                self._prepare(span, lane=k % self._engine.workers)
                lanes[k] = k % self._engine.workers
        leaves = (
            self._advance(start, spans, closing, lane)
            for spans, lane in zip(step, lanes, strict=True)
        )
        progress = self._fit.run.progress
        return self._engine.merged(
            leaves, len(step), lambda k: progress.advance(sum(map(len, step[k])))
        )

    def _in_turn(self, step: Round, start: Handle, closing: bool, first: int) -> windows.Advance:
        engine, streams = self._engine, [start] * len(step)
        depth, pending = min(engine.workers, _MOST_AHEAD * len(step)), deque[Handle]()
        owners = {id(span): k for k, spans in enumerate(step) for span in spans}
        largest = min(_LARGEST_PREPARED, engine.memory / 8) / self._fit.settings.row_bytes

        def decode(number: int) -> None:
            for span in self.spans[number : number + 1]:
                if span.window.rows <= largest or self._kept(span):
                    self._prepare(span, lane=number % depth)

        for number in range(first, first + len(owners) + depth):
            if number >= first + depth:  # A worker gets its next window once it has stepped.
                engine.wait(pending.popleft())
                self._release(number - depth + 1)
                self._fit.run.progress.advance(len(self.spans[number - depth]))
            decode(number)
            if number < first + len(owners):
                span = self.spans[number]
                k, lane = owners[id(span)], self._prepared.get(span.key, (None, None))[1]
                ends = closing and span is step[k][-1]
                streams[k] = self._advance(streams[k], [span], ends, lane, urgent=True)
                pending.append(streams[k])
        return engine.merged(streams, len(streams))

    def _kept(self, span: Span) -> bool:
        size = span.window.rows * self._fit.settings.row_bytes
        return self._uses[span.key] > 1 and size <= min(self._room, _LARGEST_PREPARED)

    def _ends(self, number: int) -> bool:
        return self._last_use[self.spans[number].key] == number

    def _release(self, finished: int) -> None:
        self._prepared = {k: x for k, x in self._prepared.items() if self._last_use[k] >= finished}

    def _parts(self, span: Span) -> list[Any]:
        return [self._partitions[k] for k in dict.fromkeys(span.window.partitions)]

    def _submit(self, function: Callable[..., Any], *args: Any, **placing: Any) -> Handle:
        return self._engine.submit(
            function, self._context, dict(self._thresholds), *args, **placing
        )

    def _prepare(self, span: Span, lane: int) -> None:
        if span.key not in self._prepared:
            handle = self._submit(windows.prepare, span, *self._parts(span), lane=lane)
            self._prepared[span.key] = handle, lane

    def _advance(
        self, before: Handle, spans: list[Span], closing: bool, lane: int | None, **placing: bool
    ) -> Handle:
        inputs = (x for s in spans for x in self._prepared.get(s.key, ())[:1] or self._parts(s))
        return self._submit(windows.advance, before, spans, closing, *inputs, lane=lane, **placing)


def _in_turns(step: Round) -> Iterator[Span]:
    """Each stream's first span, then each one's second, and so on."""
    return filter(None, chain.from_iterable(zip_longest(*step)))
