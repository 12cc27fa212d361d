"""`sweep` and `trainable`."""

import atexit
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import pandas as pd

from fsauc_dist import storage
from fsauc_dist.data.sources.open import engine_for
from fsauc_dist.engines.session import (
    active_client,
    exit_on_sigterm,
    open_session,
    ray_is_running,
)
from fsauc_dist.errors import FsaucError, require, warn
from fsauc_dist.model.model import Model
from fsauc_dist.options import DECLARED, Options
from fsauc_dist.train import fit_dataset, resolved
from fsauc_dist.training.progress import show_progress
from fsauc_dist.tuning.datasets import Datasets, Sizes


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    best_model: Model  # refitted on all rows
    best_options: dict[str, Any]  # the searched ones, as keywords for `fit`
    trials: pd.DataFrame  # those that went furthest first, the best at the top

    def __repr__(self) -> str:
        table = self.trials.drop(columns=["trial"]).dropna(axis=1, how="all")
        text = table.to_string(index=False, float_format="{:.4g}".format, na_rep="")
        return f"{text}\n\nBest options: {self.best_options}"

    def _repr_html_(self) -> str:
        return self.trials.to_html(index=False) + self.best_model._repr_html_()


def sweep(
    data: Any,
    label: Any = None,
    *,
    num_samples: int = 20,
    space: dict[str, Any] | None = None,
    searcher: Any = None,
    scheduler: Any = None,
    metric: str | None = None,
    callbacks: Sequence[Any] | None = None,
    time_budget_s: Any = None,
    max_concurrent_trials: int | None = None,
    validation: Any = 0.2,
    init: Any = None,
    storage_path: storage.Location | None = None,
    cpus_per_trial: int = 1,
    workers_per_trial: int = 1,
    engine: Any = "auto",
    progress: bool | None = None,
    storage_options: storage.StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: storage.Location | None = None,
    where: Any = None,
    **options: Any,
) -> Sweep:
    """Search options with Ray Tune, then refit the winner on all rows, validation rows included.

    Args:
        num_samples: The most trials to run. No fit is run twice.
        space: Tune's search space, by `fit`'s keywords. By default, what suits the `terms`.
        searcher: A Tune searcher. By default, Optuna.
        scheduler: A Tune scheduler. By default, ASHA on growing shares of the rows.
        metric: auc, partial_auc or log_loss. By default the AUC or, with `max_fpr`, its part.
        callbacks: Tune's, such as its loggers.
        time_budget_s: Trials stop after this time. The final fit follows.
        max_concurrent_trials: By default, as many as the CPUs allow.
        validation: A fraction to hold out, or data.
        init: A model, or its file, that each trial updates.
        storage_path: A folder from which the same call resumes. On a cluster it must be shared.
        cpus_per_trial: The CPUs of each of a trial's workers, on one machine.
        workers_per_trial: Each trial reads and steps on this many of the cluster's workers.
        engine: For opening the data and the final fit. Trials run on Ray, which is
            started on this machine if it is not running.
        options: Keywords of `fit` that stay fixed.
    """
    require("ray", "A sweep", "ray", "optuna")
    from ray.tune import logger

    from fsauc_dist.engines.ray import RayEngine, embedded_ray
    from fsauc_dist.tuning.search import Search, checked_metric, checked_parts
    from fsauc_dist.tuning.space import FitKey, check_space, default_space, describe, variants
    from fsauc_dist.tuning.trial import Ledger

    counts = {"num_samples": num_samples, "max_concurrent_trials": max_concurrent_trials or 1}
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise FsaucError(f"{name} must be a whole number of 1 or more, not {count!r}.")
    if not isinstance(time_budget_s, int | float | timedelta | None):
        raise FsaucError(f"time_budget_s must be seconds or a timedelta, not {time_budget_s!r}.")
    searcher, scheduler, callbacks = checked_parts(searcher, scheduler, callbacks)
    check_space(space or {}, options, init is not None)
    writers = logger.CSVLoggerCallback, logger.JsonLoggerCallback, logger.TBXLoggerCallback
    for name in (type(c).__name__ for c in callbacks if isinstance(c, writers)):
        if storage_path is None:
            raise FsaucError(f"{name} writes into the sweep's folder. Pass a storage_path.")
    if "checkpoint" in options:
        raise FsaucError("A sweep resumes from its storage_path. Pass that instead of checkpoint.")
    engine = engine_for(data, engine)
    data, fixed, init = resolved(data, options | {"label": label}, init, storage_options)
    base, *others = variants(space or {}, fixed)
    metric = checked_metric(metric, "partial_auc" if base.max_fpr else "auc", searcher, scheduler)
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        if not ray_is_running():
            stack.enter_context(embedded_ray())
            engine = (active_client() or "local") if engine == "auto" else engine
        machines = RayEngine().cpus_by_machine()  # This checks the workers' version too.
        # A cluster that has no CPUs yet may be about to grow.
        if cpus_per_trial < 1 or 0 < max(machines) < cpus_per_trial:
            raise FsaucError(
                "A worker is on one machine, so cpus_per_trial must be from 1 to the largest's "
                f"{max(machines):g}."
            )
        room = sum(cpus // cpus_per_trial for cpus in machines)
        if workers_per_trial < 1 or 0 < room < workers_per_trial:
            raise FsaucError(f"workers_per_trial must be from 1 to the cluster's {room:g}.")
        # Tune does not read storage_options, so it is never handed a URL that was meant for them.
        on_disk = scratch is not None and storage.is_local(
            storage.resolve(scratch, storage_options)[0]
        )
        if storage_path is None and not on_disk and len(machines) > 1:
            raise FsaucError("On more than one machine, pass a storage_path that they all share.")
        session = stack.enter_context(
            open_session(engine, storage_options, csv_options, scratch, where)
        )
        bar = stack.enter_context(show_progress(progress))

        datasets = Datasets.open(data, validation, [base, *others], session, init)
        temporary = replace(session, scratch=scratch if on_disk else None).temporary_folder
        fs, path = storage.resolve(
            folder := os.fspath(storage_path or temporary()), storage_options
        )
        folder = path if storage.is_local(fs) else folder
        identity = base.to_dict() | {"space": space and describe(space)}
        identity |= datasets.identity(session.engine) if storage_path else {}
        ledger = Ledger(folder, storage_options, identity)

        counted = base.uses_tables and not init if space is None else "max_levels" in space
        sizes = Sizes.of(datasets.opened, session.engine, with_levels=counted)
        first: list[dict[str, Any]] = []
        if space is None:
            space, first = default_space(datasets.of(base), sizes, base, fixed)
        if not space:
            raise FsaucError("There is nothing to search. Pass a space, or fix fewer options.")
        settings = {"callbacks": callbacks, "time_budget_s": time_budget_s}
        settings |= {"max_concurrent_trials": max_concurrent_trials}
        choosing = num_samples, base.seed, metric, searcher, scheduler, settings
        search, earlier = Search(space, first, FitKey(fixed, sizes), *choosing), ledger.open()
        resources = cpus_per_trial, workers_per_trial
        job = _job(datasets.portable(session), sizes, fixed, *resources, saves=False)
        entries = _ranked(search.run(job, ledger, earlier, bar), metric)
        del job  # Its shares of the rows take memory.
        if not callbacks:
            ledger.clear()

        best = Options.of(**fixed | entries[0]["point"])
        model = fit_dataset(datasets.of(best).with_held_out(session.engine), best, session, bar)
        return Sweep(model, entries[0]["point"], pd.DataFrame(map(_row, entries)))


def trainable(
    data: Any,
    label: Any = None,
    *,
    validation: Any = 0.2,
    init: Any = None,
    space: dict[str, Any] | None = None,
    cpus_per_trial: int = 1,
    workers_per_trial: int = 1,
    engine: Any = "auto",
    storage_options: storage.StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: storage.Location | None = None,
    where: Any = None,
    **options: Any,
) -> Any:
    """A trainable for your own `tune.Tuner`, whose `param_space` uses the keywords of `fit`.

    A trial reports `auc`, `partial_auc` and `log_loss` ten times, with `progress` from 1 to 10.
    Each is of a model of that report's `share` of the rows, which `load(result.checkpoint)` gives.
    Pass the `space` here too if it has options that name columns, such as `crosses`.
    """
    require("ray", "A trainable", "ray")
    from ray import tune

    from fsauc_dist.tuning.space import variants
    from fsauc_dist.tuning.trial import fsauc_trial

    engine = engine_for(data, engine)
    data, fixed, init = resolved(data, options | {"label": label}, init, storage_options)
    any_terms = {} if init or "terms" in fixed else {"terms": tune.choice(DECLARED["terms"].words)}
    foreseen = variants(any_terms | (space or {}), fixed)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        files = ExitStack()  # Temporary copies of the data must outlive this call.
        atexit.register(files.close)
        session = replace(session, cleanup=files)
        datasets = Datasets.open(data, validation, foreseen, session, init).portable(session)
        sizes = Sizes.of(datasets.opened, session.engine, with_levels=False)
    # Tune puts the job in any Ray that is running, so one that the session started must be gone.
    job = _job(datasets, sizes, fixed, cpus_per_trial, workers_per_trial, saves=True)
    return job.trainable(fsauc_trial)


def _job(datasets: Datasets, sizes: Sizes, *rest: Any, saves: bool) -> Any:
    from fsauc_dist.tuning.shares import shares_for, with_shares
    from fsauc_dist.tuning.trial import Job

    shares = shares_for(sizes.rows, sizes.rare_rows)
    each = [with_shares(dataset, shares) for dataset in datasets.opened]
    by_share = {k: replace(datasets, opened=[own[k] for own in each]) for k in shares}
    return Job(by_share, shares, *rest, saves=saves)  # type: ignore[misc]


def _ranked(entries: list[dict[str, Any]], metric: str) -> list[dict[str, Any]]:
    """The trials that went furthest count as finished, wherever the scheduler ended them."""
    from fsauc_dist.tuning.trial import METRICS

    # An earlier release's trials had no shares, and only the finished ones had a finished model.
    entries = [{"share": 1.0 * (e["status"] == "finished")} | e for e in entries]
    entries = [entry for entry in entries if entry["status"] != "running"]
    errors = [entry["error"] for entry in entries if entry["error"]]
    first_error = f" The first error: {errors[0]}" if errors else ""
    if not (furthest := max((e["share"] for e in entries if not e["error"]), default=0)):
        raise FsaucError(f"No trial finished. Check the space and any time_budget_s.{first_error}")
    if errors:
        warn(f"{len(errors)} of {len(entries)} trials failed.{first_error}")
    entries = [
        e | {"status": "finished"} if e["share"] == furthest and not e["error"] else e
        for e in entries
    ]
    ranks = pd.DataFrame(entries).reindex(columns=["error", "share", metric])
    ascending = [True, False, METRICS[metric] == "min"]
    ranks = ranks.assign(error=ranks["error"].notna())
    return [
        entries[k] for k in ranks.sort_values([*ranks], ascending=ascending, kind="stable").index
    ]


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    from fsauc_dist.tuning.trial import METRICS, REPORTS

    auc, *others = (None if entry["error"] else entry.get(name) for name in METRICS)
    return entry["point"] | {
        "status": entry["status"],
        **dict(zip(("validation_auc", *[*METRICS][1:]), (auc, *others), strict=True)),
        "share": entry["share"],
        "progress": (entry["progress"] or 0) / REPORTS,
        "seconds": entry["time_total_s"],
        **{name: entry[name] for name in ("left_out", "error", "trial")},
    }
