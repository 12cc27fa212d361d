"""`fit`: the library's front door."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec

from fsauc_dist.data.sources.open import engine_for
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.linear.fit import fit_linear
from fsauc_dist.model.model import Model
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS, Keywords, Location, Options, check_names
from fsauc_dist.run.dataset import Dataset
from fsauc_dist.run.progress import Progress, show_progress
from fsauc_dist.run.run import Run
from fsauc_dist.tables.fit import fit_tables
from fsauc_dist.training.checkpoint import Checkpoint
from fsauc_dist.training.finish import finished
from fsauc_dist.training.update import resolved

_P = ParamSpec("_P")


@dataclass(eq=False, repr=False)
class _Call(Keywords):
    data: Any
    label: Any = None


def _takes(call: Callable[_P, _Call]) -> Callable[[Callable[[_Call], Model]], Callable[_P, Model]]:
    """Give a function the declared options as its signature, for type checkers and for `help`."""

    def decorate(function: Callable[[_Call], Model]) -> Any:
        def checked(*args: Any, **kwargs: Any) -> Model:
            check_names(kwargs, inspect.signature(call).parameters)
            return function(call(*args, **kwargs))

        _Call.__init__.__qualname__ = function.__name__  # For Python's own TypeErrors
        wrapper: Any = wraps(function)(checked)
        wrapper.__signature__ = inspect.signature(call).replace(return_annotation=Model)
        lines = "".join(f"\n        {name}: {option.help}" for name, option in DECLARED.items())
        wrapper.__doc__ = (function.__doc__ or "").replace("\n        …", lines)
        return wrapper

    return decorate


@_takes(_Call)
def fit(call: _Call) -> Model:
    """Train a ranking model that maximises AUC.

    Args:
        data: A Dask or pandas DataFrame, Arrow table, Ray Dataset, NumPy or SciPy matrix, or a
            Parquet or CSV file, folder, glob, URL or list of them.
        label: The label column, or an array. By default, the column called label, target or y.
        …

    >>> import pandas as pd
    >>> table = pd.DataFrame({"visits": [1, 3, 2, 8, 4, 9], "y": [0, 1, 0, 1, 0, 1]})
    >>> bool(fit(table).coefficients["visits"] > 0)
    True
    """
    engine = engine_for(call.data, call.engine)
    given = {name: getattr(call, name) for name in ("label", *MODEL_DEFAULTS)}
    data, given, init = resolved(call.data, given, call.init, call.storage_options)
    options = Options.of(**given)
    access = call.storage_options, call.csv_options, call.scratch, call.where
    with open_session(engine, *access) as session, show_progress(call.progress) as bar:
        dataset = Dataset.open(data, call.validation, options, session, init)
        return fit_dataset(dataset, options, session, bar, call.checkpoint)


def fit_dataset(
    dataset: Dataset,
    options: Options,
    session: Session,
    progress: Progress,
    checkpoint: Location | None = None,
) -> Model:
    run = Run(dataset, options, session.engine, progress)
    if checkpoint is None:
        return train(run)
    journal = Checkpoint(checkpoint, session.storage_options, run)
    if (model := journal.finished_model()) is None:
        model = train(replace(run, journal=journal))
        journal.finish(model)
    return model


def train(run: Run) -> Model:
    """The one place where a trainer is chosen."""
    trainer = fit_tables if run.options.uses_tables or run.dataset.init else fit_linear
    return finished(run, trainer(run))
