"""Running Ray Tune on the trials that a ledger does not have yet."""

import logging
import math
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import SearchAlgorithm, Searcher

from fsauc_dist.errors import FsaucError, listing, warn
from fsauc_dist.training.progress import Progress
from fsauc_dist.tuning import proposals
from fsauc_dist.tuning.shares import SHARES
from fsauc_dist.tuning.space import FitKey, Point, Space
from fsauc_dist.tuning.trial import METRICS, REPORTS, Entry, Job, Ledger, sweep_trial

_RETRIES = 3
_PATIENCE = 60  # seconds with no trial running, after which a sweep says what it waits for
_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Or Ctrl-C would return a partial search as if complete.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints to stdout even when told to be silent.
}
_REPORTED = *METRICS, "progress", "share", "time_total_s", "left_out", "error"
_ENOUGH_ROWS = 1_500_000  # A share with so many can choose the winner, which is then refitted.
_CLOCKS = "progress", "training_iteration", "time_total_s", "share"
_REFUSED = {
    "PopulationBasedTraining": "changes a trial's options as it trains, which a fit cannot follow",
    "PopulationBasedTrainingReplay": "changes a trial's options, which a fit cannot follow",
    "ResourceChangingScheduler": "changes a trial's CPUs, which cpus_per_trial fixes",
    "Repeater": "repeats trials, which would give the same model each time",
}
_LOST = f"It lost its worker or its data {_RETRIES + 1} times. Check the memory and the storage."


@dataclass(frozen=True)
class Search:
    space: Space
    first: list[Point]
    key: FitKey
    samples: int
    seed: int
    metric: str
    searcher: Any
    scheduler: Any
    settings: dict[str, Any]  # Tune's callbacks, time_budget_s and max_concurrent_trials

    def run(self, job: Job, ledger: Ledger, earlier: list[Entry], bar: Progress) -> list[Entry]:
        """Every trial's entry.

        Of the `earlier` trials, those that had not ended go first. So do those that failed, since
        the cause may have been an outage.
        """
        ended = [entry for entry in earlier if entry["status"] in ("finished", "stopped")]
        cut_off = [entry["point"] for entry in earlier if entry not in ended]
        large = self.key.sizes.rows * SHARES[-2] >= _ENOUGH_ROWS and job.shares[0] < job.shares[-2]
        last = SHARES.index(SHARES[-2]) + 1 if large else REPORTS + 1
        scheduler = self.scheduler or ASHAScheduler("progress", max_t=last, reduction_factor=4)
        goal = {"metric": self.metric, "mode": METRICS[self.metric]}
        # Tune refuses a goal if the scheduler has one already.
        own = {"metric": scheduler.metric, "mode": getattr(scheduler, "_mode", None)}
        if any(own.values()):
            scheduler.set_search_properties(**{k: None if own[k] else goal[k] for k in goal})
            goal = {}
        with _tune_settings(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray|optuna")
            trainable = job.trainable(sweep_trial)
            adviser, points, at_once = self._sources(trainable, ledger)
            bar.phase("searching", len(points), "trials", done=len(ended))
            if len(ended) >= len(points):
                return ended
            first = [*cut_off, *self.first]
            searcher = proposals.Proposals(self.space, adviser, first, points, self.key)
            for entry in ended:
                searcher.tried(entry["point"], entry)
            analysis = tune.run(
                trainable,
                name="tune",
                storage_path=ledger.work,
                num_samples=len(points) - len(ended),
                search_alg=searcher,
                scheduler=scheduler,
                max_concurrent_trials=self.settings["max_concurrent_trials"] or at_once,
                time_budget_s=self.settings["time_budget_s"],
                callbacks=[_Recorder(ledger, ended, cut_off, bar), *self.settings["callbacks"]],
                max_failures=_RETRIES,
                reuse_actors=True,
                raise_on_failed_trial=False,
                verbose=0,
                **goal,
            )
        ledger.save(entries := [*ended, *map(_entry, analysis.trials)])
        return entries

    def _sources(self, trainable: Any, ledger: Ledger) -> tuple[Any, list[Point], int | None]:
        """Any searcher that learns, a point for each trial, and any limit on those at once."""
        searcher = self.searcher or proposals.default_searcher(self.space, self.seed, self.metric)
        if isinstance(searcher, SearchAlgorithm):
            plan = {"config": self.space, "num_samples": self.samples, "storage_path": ledger.work}
            points = proposals.generated(
                searcher, tune.Experiment("tune", trainable, **plan), self.key
            )
            return None, points, getattr(searcher, "max_concurrent", None) or None
        if searcher and not searcher.set_search_properties(
            self.metric, METRICS[self.metric], self.space
        ):
            raise FsaucError("The searcher has a space already. Make a new one, without a space.")
        points = proposals.drawn(self.space, self.first, self.samples, self.seed, self.key)
        return searcher, points, None


def checked_parts(searcher: Any, scheduler: Any, callbacks: Any) -> tuple[Any, Any, list[Any]]:
    """As Tune's objects. It also knows a searcher or a scheduler by its name."""
    callbacks = [*callbacks] if isinstance(callbacks, Sequence) else [callbacks] * bool(callbacks)
    parts: list[Any] = [("searcher", searcher, (Searcher, SearchAlgorithm))] * bool(searcher)
    parts += [("scheduler", scheduler, (TrialScheduler,))] * bool(scheduler)
    made = {}
    for name, part, kinds in (*parts, *(("callbacks", own, (tune.Callback,)) for own in callbacks)):
        with suppress(ValueError, tune.TuneError):
            part = getattr(tune, f"create_{name}", str)(part) if isinstance(part, str) else part
        if not isinstance(part, kinds):
            raise FsaucError(f"{name} cannot use {part!r}. Pass a {kinds[0].__name__} of Ray Tune.")
        made[name] = part
    return made.get("searcher"), made.get("scheduler"), callbacks


def checked_metric(metric: str | None, default: str, searcher: Any, scheduler: Any) -> str:
    """Refuse, by name, what cannot work. A scheduler's or searcher's own metric is the sweep's."""
    for part in filter(None, (scheduler, searcher)):
        name, own = type(part).__name__, getattr(part, "metric", None)
        if why := next(
            (_REFUSED[c.__name__] for c in type(part).__mro__ if c.__name__ in _REFUSED), ""
        ):
            raise FsaucError(f"{name} {why}. Use another, such as ASHAScheduler or OptunaSearch.")
        metric, mode = metric or own, getattr(part, "mode", None) or getattr(part, "_mode", None)
        if own not in (None, metric) or mode not in (None, METRICS.get(metric or default, mode)):
            raise FsaucError(
                f"{name} has metric={own!r} and mode={mode!r}, which is not the sweep's goal. "
                "Leave those out, and pass metric= to the sweep."
            )
        if (clock := getattr(part, "_time_attr", "progress")) not in _CLOCKS:
            raise FsaucError(f"{name} counts {clock!r}, but trials report {listing(_CLOCKS)}.")
    if (metric := metric or default) not in METRICS:
        raise FsaucError(f"metric must be one of {listing(METRICS)}, not {metric!r}.")
    return metric


def _entry(trial: Any) -> Entry:
    entry = {name: trial.last_result.get(name) for name in _REPORTED}
    entry["error"] = _LOST if trial.status == "ERROR" else entry["error"]
    status = "failed" if entry["error"] else "finished" if entry["share"] == 1 else "stopped"
    # One that the time budget ended before its first report is yet to run.
    status = status if trial.is_finished() and (entry["error"] or entry["share"]) else "running"
    return entry | {"point": trial.config, "status": status, "trial": trial.trial_id}


@dataclass
class _Recorder(tune.Callback):
    ledger: Ledger
    ended: list[Entry]  # before this run
    cut_off: list[Point]  # in an earlier run. They are this run's first trials.
    bar: Progress
    started: int = 0
    finished: frozenset[str] = frozenset()
    busy_at: float = field(default_factory=time.time)  # when a trial was last running

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray Client sends callbacks, and a live bar cannot be sent."""
        return _Recorder, (self.ledger, self.ended, self.cut_off, Progress())

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if any(trial.status == "RUNNING" for trial in trials):
            self.busy_at = time.time()
        elif time.time() > self.busy_at + _PATIENCE:
            self.busy_at = math.inf
            warn("The sweep is waiting for a Ray machine with cpus_per_trial free. Ctrl-C stops.")
        new = [t for t in trials if t.is_finished() and t.trial_id not in self.finished]
        if not new and len(trials) == self.started:
            return
        waiting = [{"point": p, "status": "running"} for p in self.cut_off[len(trials) :]]
        self.ledger.save([*self.ended, *map(_entry, trials), *waiting])
        self.started, self.finished = len(trials), self.finished | {t.trial_id for t in new}
        self.bar.advance(len(new))


@contextmanager
def _tune_settings() -> Iterator[None]:
    """Tune takes these only from the environment. With no loggers, it would miss their files."""
    logger = logging.getLogger("ray.tune.analysis.experiment_analysis")
    with mock.patch.dict(os.environ, _SETTINGS), mock.patch.object(logger, "disabled", True):
        yield
