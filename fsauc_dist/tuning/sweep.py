"""`sweep` and `trainable`."""

import atexit
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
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
from fsauc_dist.tuning.datasets import Datasets, Sizes, all_rows


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    best_model: Model  # refitted on all rows
    best_options: dict[str, Any]  # the searched ones, as keywords for `fit`
    trials: pd.DataFrame  # finished trials first, the best at the top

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
    validation: Any = 0.2,
    init: Any = None,
    storage_path: storage.Location | None = None,
    cpus_per_trial: int = 1,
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
        scheduler: A Tune scheduler. By default, ASHA on the validation AUC as stages end.
        validation: A fraction to hold out, or data.
        init: A model, or its file, that each trial updates.
        storage_path: A folder from which the same call resumes. On a cluster it must be shared.
        cpus_per_trial: A trial runs on one machine, with this many threads.
        engine: For opening the data and the final fit. Trials run on Ray, which is
            started on this machine if it is not running.
        options: Keywords of `fit` that stay fixed.
    """
    require("ray", "A sweep", "ray", "optuna")
    from ray.tune.schedulers import PopulationBasedTraining

    from fsauc_dist.engines.ray import RayEngine, embedded_ray
    from fsauc_dist.tuning.search import Search
    from fsauc_dist.tuning.space import FitKey, check_space, default_space, describe, variants
    from fsauc_dist.tuning.trial import Job, Ledger, sweep_trial

    if not isinstance(num_samples, int) or num_samples < 1:
        raise FsaucError(f"num_samples must be a whole number of 1 or more, not {num_samples!r}.")
    check_space(space or {}, options, init is not None)
    if isinstance(scheduler, PopulationBasedTraining):
        raise FsaucError(
            "PopulationBasedTraining changes a trial's options as it trains, which a fit cannot "
            "follow. Use another scheduler, such as ASHAScheduler."
        )
    if "checkpoint" in options:
        raise FsaucError("A sweep resumes from its storage_path. Pass that instead of checkpoint.")
    engine = engine_for(data, engine)
    data, fixed, init = resolved(data, options | {"label": label}, init, storage_options)
    base, *others = variants(space or {}, fixed)
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        if not ray_is_running():
            stack.enter_context(embedded_ray())
            engine = (active_client() or "local") if engine == "auto" else engine
        machines = RayEngine().cpus_by_machine()  # This checks the workers' version too.
        # A cluster that has no CPUs yet may be about to grow.
        if cpus_per_trial < 1 or 0 < max(machines) < cpus_per_trial:
            raise FsaucError(
                "A trial runs on one machine, so cpus_per_trial must be from 1 to the largest's "
                f"{max(machines):g}."
            )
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

        counted = space is None or "max_levels" in space
        sizes = Sizes.of(datasets.opened, session.engine) if counted else Sizes()
        first: list[dict[str, Any]] = []
        if space is None:
            space, first = default_space(datasets.of(base), sizes, base, fixed)
        if not space:
            raise FsaucError("There is nothing to search. Pass a space, or fix fewer options.")
        metric, key = "partial_auc" if base.max_fpr else "auc", FitKey(fixed, sizes)
        search = Search(space, first, key, num_samples, base.seed, metric, searcher, scheduler)
        earlier = ledger.open()
        job = Job(datasets.portable(session), fixed, ledger)
        entries = search.run(job.trainable(sweep_trial, cpus_per_trial), ledger, earlier, bar)
        ledger.clear()

        entries = _ranked(entries, metric)
        best = Options.of(**fixed | entries[0]["point"])
        model = fit_dataset(all_rows(datasets.of(best), session.engine), best, session, bar)
        return Sweep(model, entries[0]["point"], pd.DataFrame(map(_row, entries)))


def trainable(
    data: Any,
    label: Any = None,
    *,
    validation: Any = 0.2,
    init: Any = None,
    space: dict[str, Any] | None = None,
    cpus_per_trial: int = 1,
    engine: Any = "auto",
    storage_options: storage.StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: storage.Location | None = None,
    where: Any = None,
    **options: Any,
) -> Any:
    """A trainable for your own `tune.Tuner`, whose `param_space` uses the keywords of `fit`.

    A trial reports `auc` ten times, with `progress` from 1 to 10: at each ninth of its rounds and
    stages, and last for its finished model. Pass the `space` here too if it has options that name
    columns, such as `crosses`.
    """
    require("ray", "A trainable", "ray")
    from ray import tune

    from fsauc_dist.tuning.space import variants
    from fsauc_dist.tuning.trial import Job, fsauc_trial

    engine = engine_for(data, engine)
    data, fixed, init = resolved(data, options | {"label": label}, init, storage_options)
    any_terms = {} if init or "terms" in fixed else {"terms": tune.choice(DECLARED["terms"].words)}
    foreseen = variants(any_terms | (space or {}), fixed)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        files = ExitStack()  # Temporary copies of the data must outlive this call.
        atexit.register(files.close)
        session = replace(session, cleanup=files)
        datasets = Datasets.open(data, validation, foreseen, session, init).portable(session)
    # Tune puts the job in any Ray that is running, so one that the session started must be gone.
    return Job(datasets, fixed).trainable(fsauc_trial, cpus_per_trial)


def _ranked(entries: list[dict[str, Any]], metric: str) -> list[dict[str, Any]]:
    errors = [entry["error"] for entry in entries if entry["error"]]
    first_error = f" The first error: {errors[0]}" if errors else ""
    if not any(entry["status"] == "finished" for entry in entries):
        raise FsaucError(f"No trial finished. Check the space and the scheduler.{first_error}")
    if errors:
        warn(f"{len(errors)} of {len(entries)} trials failed.{first_error}")
    ranks = pd.DataFrame(entries).assign(
        status=lambda table: table["status"].map(["failed", "stopped", "finished"].index)
    )
    order = ranks.sort_values(["status", metric], ascending=False, kind="stable").index
    return [entries[k] for k in order]


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    from fsauc_dist.tuning.trial import REPORTS

    failed = entry["status"] == "failed"
    return entry["point"] | {
        "status": entry["status"],
        "validation_auc": None if failed else entry["auc"],
        "partial_auc": None if failed else entry["partial_auc"],
        "progress": (entry["progress"] or 0) / REPORTS,
        "seconds": entry["time_total_s"],
        **{name: entry[name] for name in ("left_out", "error", "trial")},
    }
