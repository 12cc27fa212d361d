"""Running or resuming Ray Tune's search, and tabulating its trials."""

import os
import pickle
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import optuna
import pandas as pd
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from fsauc_dist import storage
from fsauc_dist.run.progress import Progress
from fsauc_dist.tuning.resume import TuneStateStore
from fsauc_dist.tuning.trial import REPORTS

_EXPERIMENT = "trials"
_RETRIES = 3
_SETTINGS = {
    "TUNE_GLOBAL_CHECKPOINT_S": "0",  # The TuneStateStore needs Tune's state as of each step.
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Or Ctrl-C would return a partial search as if complete.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints to stdout even when told to be silent.
}


def default_searcher(
    space: dict[str, Any], first: list[dict[str, Any]] | None, seed: int, metric: str
) -> Any:
    if any(isinstance(axis, dict) for axis in space.values()):
        return None  # Optuna has no grids, and Tune's own generator does.
    if not any(isinstance(axis, tune.search.sample.Domain) for axis in space.values()):
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=6)
    return OptunaSearch(metric=metric, mode="max", sampler=sampler, points_to_evaluate=first)


def default_scheduler() -> Any:
    return ASHAScheduler(
        time_attr="progress", grace_period=3, reduction_factor=2, max_t=REPORTS + 1
    )


class _Counter(tune.Callback):
    def __init__(self, progress: Progress) -> None:
        self._progress, self._ended = progress, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Counter, (Progress(),)  # Ray Client sends callbacks, and a live bar cannot be sent.

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        ended = sum(trial.is_finished() for trial in trials)
        self._progress.advance(ended - self._ended)
        self._ended = ended


class _RetryOnlyLosses(tune.Callback):
    """Tune retries every failure alike, but a trial that raised an error would raise it again."""

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        file = trial.pickled_error_file  # `get_pickled_error` reads a copy that comes later.
        if file and isinstance(pickle.loads(Path(file).read_bytes()), RayTaskError):
            trial.max_failures = 0  # Tune has already queued one more try, which is the last.


def search(
    trainable: Any,
    space: dict[str, Any],
    settings: dict[str, Any],
    metric: str,
    folder: str,
    store: TuneStateStore | None,
    progress: Progress,
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """A row and a configuration for each trial. `settings` are for `tune.run`."""
    progress.phase("searching", settings["num_samples"], "trials")
    # Tune refuses a goal if the scheduler has one already.
    goal = (
        {} if getattr(settings["scheduler"], "metric", None) else {"metric": metric, "mode": "max"}
    )
    with mock.patch.dict(os.environ, _SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="ray|optuna")
        analysis = tune.run(  # A Tuner would resume with pickled copies of the callbacks.
            trainable,
            config=space,
            name=_EXPERIMENT,
            storage_path=folder,
            resume=store is not None and store.restore(storage.join(folder, _EXPERIMENT)),
            callbacks=[_Counter(progress), _RetryOnlyLosses(), *([store] if store else [])],
            max_failures=_RETRIES,
            reuse_actors=True,
            raise_on_failed_trial=False,
            verbose=0,
            **goal | settings,
        )
        results = list(tune.ResultGrid(analysis))
    configs = [result.config or {} for result in results]
    return pd.DataFrame([c | _row(r) for c, r in zip(configs, results, strict=True)]), configs


def _row(result: Any) -> dict[str, Any]:
    metrics = result.metrics or {}
    progress = metrics.get("progress", 0)
    status = "failed" if result.error else "finished" if progress == REPORTS else "stopped"
    error = getattr(result.error, "cause", result.error)
    return {
        "status": status,
        "validation_auc": metrics.get("auc"),
        "partial_auc": metrics.get("partial_auc"),
        "progress": progress / REPORTS,
        "seconds": metrics.get("time_total_s"),
        "error": storage.redact(error) if error else None,
        "trial": metrics.get("trial_id"),
    }
