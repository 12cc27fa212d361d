"""`sweep` and `trainable`."""

import atexit
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from fsauc_dist import storage
from fsauc_dist.data.sources.open import engine_for, with_columns
from fsauc_dist.data.sources.spool import spool_source
from fsauc_dist.engines.session import (
    Session,
    active_client,
    exit_on_sigterm,
    open_session,
    ray_is_running,
)
from fsauc_dist.errors import FsaucError, require, warn
from fsauc_dist.linear.holding import hold
from fsauc_dist.linear.pilot import take_pilot
from fsauc_dist.linear.settings import pilot_key
from fsauc_dist.model.model import Model
from fsauc_dist.options import Options
from fsauc_dist.run.dataset import Dataset, Partitioned
from fsauc_dist.run.progress import Progress, show_progress
from fsauc_dist.run.run import Run
from fsauc_dist.training.fit import fit_dataset

if TYPE_CHECKING:
    from fsauc_dist.tuning.trial import Job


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
        num_samples: How many trials to run.
        space: Tune's search space, by `fit`'s keywords. By default the ridge and the knots.
        searcher: A Tune searcher. By default, Optuna.
        scheduler: A Tune scheduler. By default, ASHA on the validation AUC as stages end.
        validation: A fraction to hold out, or data.
        storage_path: A folder from which the same call resumes. On a cluster it must be shared.
        cpus_per_trial: A trial runs on one machine, with this many threads.
        engine: For the pilots and the final fit. Trials run on Ray, which is started on
            this machine if it is not running.
        options: Keywords of `fit` that stay fixed.
    """
    require("ray", "A sweep", "ray", "optuna")
    import ray

    from fsauc_dist.engines.ray import RayEngine, embedded_ray
    from fsauc_dist.tuning import search
    from fsauc_dist.tuning.resume import TuneStateStore
    from fsauc_dist.tuning.space import default_space, describe
    from fsauc_dist.tuning.trial import check_searchable

    if not isinstance(num_samples, int) or num_samples < 1:
        raise FsaucError(f"num_samples must be a whole number of 1 or more, not {num_samples!r}.")
    check_searchable(space or {})
    for name, axis in (space or {}).items():
        if name in options:
            raise FsaucError(f"Option {name!r} is both fixed and in the space. Remove one.")
        if isinstance(axis, list | tuple):
            raise FsaucError(f"Write the space's {name!r} as ray.tune.choice({list(axis)}).")
    if options.pop("init", None) is not None:
        raise FsaucError("A sweep trains new models. Leave init out, and update the best one.")
    if "checkpoint" in options:
        raise FsaucError("A sweep resumes from its storage_path. Pass that instead of checkpoint.")
    engine = engine_for(data, engine)
    data, fixed = _fixed(data, label, options)
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        if not ray_is_running():
            stack.enter_context(embedded_ray())
            engine = (active_client() or "local") if engine == "auto" else engine
        if not 1 <= cpus_per_trial <= (cpus := RayEngine().workers):  # This checks the workers too.
            raise FsaucError(f"cpus_per_trial must be from 1 to the cluster's {cpus}.")
        if storage_path is None and scratch is None and sum(n["Alive"] for n in ray.nodes()) > 1:
            raise FsaucError("On more than one machine, pass a storage_path that they all share.")
        session = stack.enter_context(
            open_session(engine, storage_options, csv_options, scratch, where)
        )
        bar = stack.enter_context(show_progress(progress))

        base = Options.of(**fixed)
        dataset = Dataset.open(data, validation, base, session)
        folder = os.fspath(storage_path or session.temporary_folder())
        folder = folder if "://" in folder else os.path.abspath(folder)
        store = None
        if storage_path is not None:
            asked = {
                "space": space and describe(space),
                "num_samples": num_samples,
                "searcher": searcher and type(searcher).__name__,
            }
            identity = base.to_dict() | asked | dataset.identity(session.engine)
            store = TuneStateStore(folder, storage_options, identity)

        job, first = _job(dataset, fixed, space or {}, session, bar), None
        if space is None:
            space, first = default_space(dataset, job.pilots.get(pilot_key(base)), base, fixed)
            _foresee(job, space, session, bar)
        if not space:
            raise FsaucError("There is nothing to search. Pass a space, or fix fewer options.")
        metric = "partial_auc" if base.max_fpr else "auc"
        settings = {
            "num_samples": num_samples,
            "search_alg": searcher or search.default_searcher(space, first, base.seed, metric),
            "scheduler": scheduler or search.default_scheduler(),
        }
        trials, configs = search.search(
            job.as_trainable(cpus_per_trial), space, settings, metric, folder, store, bar
        )
        trials = _ranked(trials, "partial_auc" if base.max_fpr else "validation_auc")
        best = configs[trials.index[0]]
        model = fit_dataset(_all_rows(job.dataset), job.options(best), session, bar)
        return Sweep(model, best, trials.reset_index(drop=True))


def trainable(
    data: Any,
    label: Any = None,
    *,
    validation: Any = 0.2,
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

    A trial reports `auc` (also as `validation_auc`) ten times, with `progress` from 1 to 10: at
    each ninth of its stages, and last for its finished model. Passing the `space` here lets the
    pilot for each of its `knots` be computed now, by the whole cluster.
    """
    require("ray", "A trainable", "ray")
    engine = engine_for(data, engine)
    data, fixed = _fixed(data, label, options)
    with open_session(engine, storage_options, csv_options, scratch, where) as session:
        files = ExitStack()  # Temporary copies of the data must outlive this call.
        atexit.register(files.close)
        session = replace(session, cleanup=files)
        dataset = Dataset.open(data, validation, Options.of(**fixed), session)
        return _job(dataset, fixed, space or {}, session, Progress()).as_trainable(cpus_per_trial)


def _fixed(data: Any, label: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    roles = {role: options.get(role) for role in ("weight", "group")}
    data, columns = with_columns(data, label=label, **roles)
    Options.of(**options | columns)  # A bad option is reported before anything starts.
    return data, options | columns


def _job(
    dataset: Dataset, fixed: dict[str, Any], space: dict[str, Any], session: Session, bar: Progress
) -> "Job":
    from fsauc_dist.tuning.trial import Job

    if not dataset.validation and not dataset.reader.holdout:
        raise FsaucError("Trials are compared on validation rows. Pass a fraction, or data.")

    def portable(table: Partitioned, columns: list[str]) -> Partitioned:
        if table.portable:
            return table
        return replace(
            Partitioned.of(spool_source(table.partitions, columns, session), columns),
            place=table.place,
        )

    held = dataset.validation and portable(dataset.validation, dataset.validation_reader.columns)
    table = portable(dataset.training, dataset.reader.columns)
    job = Job(replace(dataset, training=table, validation=held), fixed)
    _foresee(job, {"knots": fixed.get("knots", 0)} | space, session, bar)
    return job


def _foresee(job: "Job", space: dict[str, Any], session: Session, bar: Progress) -> None:
    """Compute the pilot of each encoding that the space lists."""
    from fsauc_dist.tuning.space import choices

    for knots in choices(space["knots"]) if "knots" in space else []:
        try:
            options = job.options({"knots": knots})
        except FsaucError:
            continue  # The trials that draw this value will fail, and say why.
        if not options.uses_tables and pilot_key(options) not in job.pilots:
            run = Run(job.dataset, options, session.engine, bar)
            job.pilots[pilot_key(options)] = take_pilot(run, hold(job.dataset, run.engine), True)


def _ranked(trials: pd.DataFrame, metric: str) -> pd.DataFrame:
    finished, failed = trials["status"] == "finished", trials["status"] == "failed"
    first_error = f" The first error: {trials['error'][failed].iloc[0]}" if failed.any() else ""
    if not finished.any():
        raise FsaucError(f"No trial finished. Check the space and the scheduler.{first_error}")
    if failed.any():
        warn(f"{failed.sum()} of {len(trials)} trials failed.{first_error}")
    order = trials.assign(finished=finished).sort_values(
        ["finished", metric], ascending=False, kind="stable"
    )
    return trials.loc[order.index]


def _all_rows(dataset: Dataset) -> Dataset:
    extra = dataset.validation.partitions if dataset.validation else []
    table = replace(dataset.training, partitions=[*dataset.training.partitions, *extra])
    return Dataset(
        table, dataset.selection, replace(dataset.reader, holdout=0.0, held_from=None), None
    )
