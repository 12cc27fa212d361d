"""The one training loop: it runs the plan's rounds on any engine, for any solver."""

import time
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, chain, islice
from typing import Any

from fsauc_dist.core.solver import StageResult
from fsauc_dist.engines.base import Handle
from fsauc_dist.errors import listing
from fsauc_dist.training import windows
from fsauc_dist.training.pilot import PilotMisled
from fsauc_dist.training.plan import Round, Window, make_plan
from fsauc_dist.training.run import Run
from fsauc_dist.training.state import TrainingState
from fsauc_dist.training.statistics import Statistics

_LARGEST_PREPARED = 512 * 2**20  # A larger window is decoded by the task that steps through it.
_MOST_AHEAD = 24  # The kernel cannot keep more decoders than this busy.
_MOST_STRANGERS = 0.25  # of all the rows


def run_stages(
    run: Run, stepping: windows.Stepping, first: Any, record: Callable[[StageResult, float], None]
) -> None:
    """Train from wherever the state stands, or else from `first`, and complete the pilot."""
    state, engine, solver, settings = run.state, run.engine, stepping.solver, run.settings
    pilot, dataset, stages = run.pilot, run.dataset, run.settings.stages
    plan, measuring = _plan(run), pilot.reference is None
    sizes = [sum(window.rows for window in step.windows if window) for step in plan]
    if state.rounds is None:
        _restart_stage(state, solver, plan, sizes)
    state.streams = state.streams or [first] * settings.streams
    start = state.rounds or 0
    reads = _reads(run, plan)
    if reads > 1.5:
        why = "passes" if settings.passes > 1 else "rows sorted by class or by time"
        run.progress.note(f"For {why}, the stages read the data {reads:.2g} times.")
    run.progress.phase("training", sum(sizes), "rows", done=sum(sizes[:start]))

    reading = pilot.reader(dataset.reader), pilot.measures, settings.block_rows
    shared = engine.share(windows.Context(stepping, *reading, measuring, pilot.census.exact))
    tasks = _ReadAhead(run, plan, start, shared)
    clock = time.perf_counter()
    for number in range(start, len(plan)):
        # The driver keeps the state: a chain of futures would replay from row 0 if a worker died.
        handles = {
            k: tasks.start(s) for k, s in enumerate(state.streams) if plan[number].windows[k]
        }
        streams, ended, last = list(state.streams), [], number + 1 == len(plan)
        for k in list(handles):
            streams[k], ended, found = engine.result(handles.pop(k))
            if found:
                state.statistics = state.statistics.merge(found) if state.statistics else found
        if (plan[number].ends_stage or last) and any(stream.rows > 0 for stream in streams):
            following, result = solver.end_stage(streams)
            streams, ended = [following] * len(streams), [*ended, result]
        if state.statistics and not pilot.measures.complete:
            _check_pilot(run, state.statistics, reads * sum(sizes[: number + 1]) / sum(sizes))

        for result in ended:
            record(result, (time.perf_counter() - clock) / len(ended))
        clock = time.perf_counter() if ended else clock
        state.streams, state.rounds = streams, number + 1
        run.progress.advance(sizes[number], f"stage {min(streams[0].stage + 1, stages)}/{stages}")
        run.listener.update(state, stages, last=last)

    run.add_reads(reads)
    if state.statistics and measuring:
        run.pilot = run.pilot.completed(state.statistics, dataset)
        if run.pilot.census.uneven and not settings.uneven:
            raise PilotMisled("The rows turn out to be sorted by class", run.pilot.reads, run.pilot)


def _plan(run: Run) -> list[Round]:
    settings, counts = run.settings, run.pilot.census.counts
    names = "stages", "passes", "streams", "block_rows", "uneven", "drifting"
    free = run.dataset.held_whole if settings.one_read else None
    return make_plan(
        counts, seed=run.options.seed, divisible=free, **{n: getattr(settings, n) for n in names}
    )


def _reads(run: Run, plan: list[Round]) -> float:
    rows, held = run.pilot.census.counts.sum(axis=1).tolist(), run.dataset.held_whole
    read = (k for _, window in _windows(plan) for k in window.partitions if k not in held)
    return sum(rows[k] for k in read) / sum(rows)


def _check_pilot(run: Run, found: Statistics, reads: float) -> None:
    if found.filled:
        raise PilotMisled(
            f"The pilot found no values in {listing(found.filled)}", run.pilot.reads + reads
        )
    if found.strangers.offered > _MOST_STRANGERS * run.pilot.census.counts.sum():
        raise PilotMisled(
            "Many rows have levels or gaps that the pilot lacked", run.pilot.reads + reads
        )


def _restart_stage(state: TrainingState, solver: Any, plan: list[Round], sizes: list[int]) -> None:
    """Go back to the end of the last finished stage, and find that place in this plan."""
    start = solver.start(len(state.history), state.streams[0].iterate.anchor)
    if ends := [number + 1 for number, step in enumerate(plan) if step.ends_stage]:
        state.rounds = [0, *ends][start.stage]
    else:
        done = sum(solver.quotas[: start.stage])
        state.rounds = bisect(list(accumulate(sizes)), done)
        start = replace(start, rows=sum(sizes[: state.rounds]) - done)
    state.streams = [start] * len(state.streams)


def _windows(plan: list[Round], first: int = 0) -> Iterator[tuple[int, Window]]:
    """The windows from a round on, each with a number that no other has."""
    streams = len(plan[0].windows)
    slots = enumerate(chain.from_iterable(step.windows for step in plan))
    return ((key, window) for key, window in islice(slots, first * streams, None) if window)


class _ReadAhead:
    """Workers that no stream needs decode windows ahead, within a bound on both count and bytes."""

    def __init__(self, run: Run, plan: list[Round], first: int, shared: Handle) -> None:
        engine, streams, census = run.engine, len(plan[0].windows), run.pilot.census
        self._run, self._shared, self._windows = run, shared, _windows(plan, first)
        self._depth = min(engine.workers, _MOST_AHEAD * streams) if engine.workers > streams else 0
        self._largest = min(_LARGEST_PREPARED, engine.memory / 8) if self._depth else 0
        counts = census.counts.sum(axis=0)
        self._likely = run.pilot.measures.thresholds(counts) if census.exact else {}
        # Coalescing copies the held rows, which one pass does not repay.
        dataset = run.dataset.coalesced(engine) if run.settings.passes > 1 else run.dataset
        self._partitions = dataset.partitions
        self._held_at = run.dataset.holding.lanes if run.dataset.holding else {}
        # For each window: the lane that is decoding it, if any, and its step's arguments.
        self._ahead: deque[tuple[int | None, tuple[Any, ...]]] = deque()
        self._fill(self._depth)

    def start(self, stream: Any) -> Handle:
        """Step a stream through the next window, where its blocks are."""
        engine = self._run.engine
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
        run, engine = self._run, self._run.engine
        for key, window in islice(self._windows, max(count - len(self._ahead), 0)):
            met = run.state.statistics.thresholds() if run.state.statistics else {}
            parts = (self._partitions[k] for k in dict.fromkeys(window.partitions))
            arguments = windows.Assignment(window, key, self._likely | met), *parts
            if window.rows * run.settings.row_bytes > self._largest:
                self._ahead.append((None, arguments))
                continue
            busy = Counter(lane for lane, _ in self._ahead)
            lanes = [self._held_at[k] for k in window.partitions if k in self._held_at]
            lane = min(lanes or range(engine.workers), key=busy.__getitem__)
            handle = engine.submit(windows.prepare, self._shared, *arguments, lane=lane)
            self._ahead.append((lane, (handle,)))
