"""`fit`: the library's front door."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec

from fsauc_dist.data.labels import key_of
from fsauc_dist.data.sources.open import engine_for, with_columns
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.linear.fit import fit_linear
from fsauc_dist.model.inputs import conformed
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.old_checkpoints.records import records
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS, Keywords, Location, Options, check_names
from fsauc_dist.storage import StorageOptions, join
from fsauc_dist.tables.fit import fit_tables
from fsauc_dist.tables.recut import CUTTING, after_recut, is_recut, recut_options
from fsauc_dist.training.checkpoint import Checkpoint
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.finish import finished
from fsauc_dist.training.progress import Progress, show_progress
from fsauc_dist.training.run import Run, Trained

_P = ParamSpec("_P")


def resolved(
    data: Any, given: dict[str, Any], init: Any, storage_options: StorageOptions
) -> tuple[Any, dict[str, Any], Model | None]:
    """The data with any arrays as its columns, the keywords of `Options`, and the old model."""
    if init is not None:
        init = as_served(init, storage_options).model
        data = conformed(init, data)
    elif given.get("decay", 1) != 1 or given.get("frozen"):
        name = "frozen" if given.get("frozen") else "decay"
        raise FsaucError(f"{name} is for the update of a model. Pass that model as init.")
    roles = {n: given[n] for n in ("label", "weight", "group") if given.get(n, False) is not False}
    data, columns = with_columns(data, **roles)
    given = given | columns
    if init and is_recut(init, given):
        cutting = {name: given.pop(name, None) for name in CUTTING}
        return data, recut_options(init, _inherited(init, given), cutting), None
    if init:
        given = _inherited(init, given)
        Options.of(**given).check_for_tables("init")
    return data, given, init


def _inherited(model: Model, given: dict[str, Any]) -> dict[str, Any]:
    """An option that is not given is inherited, and False leaves an optional one out.

    To give the default is to give none, but for the options that tune one update.
    """
    if model.support is None:
        raise FsaucError(
            "This model was stored in version 1, which does not say how many rows stand "
            "behind each term, so it cannot be updated. Train it again, once, without init."
        )
    merged = dict(given)
    for name, value in model.training.options.items():
        option, default = DECLARED.get(name), MODEL_DEFAULTS.get(name)
        own = given.get(name, default)
        if name in ("weight", "group") and value == f"__{name}__":
            continue  # It was an array, of other rows.
        if option and option.shapes and own != default:
            if own is False or option.checked(name, own) != value:
                raise FsaucError(
                    f"An update keeps the model's columns and tables, so {name} must stay "
                    f"{value!r}. Leave it out, or train without init."
                )
        elif name in ("decay", "frozen", "l2") and (name in given or value == "cv"):
            continue
        elif name == "decay" and not value:
            continue  # Or every later update would forget all that came before it.
        elif name == "frozen" and value:
            merged[name] = [table for table in value if table in model.purified.parts]
        elif own == default != value and (not option or option.inherited):
            merged[name] = value
    if merged["label"] == "__label__" and given["label"] is None:
        raise FsaucError("This model's labels were given as an array. Pass label= here too.")
    positive = given.get("positive")
    if positive is not None and key_of(positive) != key_of(model.labels.positive):
        raise FsaucError(
            f"The model's positive class is {model.labels.positive!r}. Leave positive out."
        )
    return merged


@dataclass(eq=False, repr=False)
class _Call(Keywords):
    data: Any
    label: Any = None
    passed: Collection[str] = field(default=(), init=False)  # The keywords in the call


def _takes(call: Callable[_P, _Call]) -> Callable[[Callable[[_Call], Model]], Callable[_P, Model]]:
    """Give a function the declared options as its signature, for type checkers and for `help`."""

    def decorate(function: Callable[[_Call], Model]) -> Any:
        def checked(*args: Any, **kwargs: Any) -> Model:
            check_names(kwargs, inspect.signature(call).parameters)
            (made := call(*args, **kwargs)).passed = kwargs
            return function(made)

        _Call.__init__.__qualname__ = function.__name__  # For Python's own TypeErrors
        wrapper: Any = wraps(function)(checked)
        wrapper.__signature__ = inspect.signature(call).replace(return_annotation=Model)
        lines = "".join(f"\n        {name}: {option.help}" for name, option in DECLARED.items())
        wrapper.__doc__ = (function.__doc__ or "").replace("\n        …", lines)
        return wrapper

    return decorate


@_takes(_Call)
def fit(call: _Call) -> Model:
    """Train a ranking model: a linear one by FSAUC, or a sum of tables by the logistic loss.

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
    given = {name: getattr(call, name) for name in MODEL_DEFAULTS if name in call.passed}
    given["label"] = call.label
    data, given, init = resolved(call.data, given, call.init, call.storage_options)
    options = Options.of(**given)
    access = call.storage_options, call.csv_options, call.scratch, call.where
    with open_session(engine, *access) as session, show_progress(call.progress) as bar:
        dataset = Dataset.open(data, call.validation, options, session, init)
        model = fit_dataset(dataset, options, session, bar, call.checkpoint, call.refit)
    if call.init is None or init:
        return model
    return after_recut(as_served(call.init, call.storage_options).model, model)


def fit_dataset(
    dataset: Dataset,
    options: Options,
    session: Session,
    progress: Progress,
    checkpoint: Location | None = None,
    refit: bool = False,
) -> Model:
    run = Run(dataset, options, session.engine, progress)
    run.warn(list(dataset.skipped))
    if dataset.init and dataset.skipped and dataset.is_empty:
        return dataset.init
    model = _resumed(run, session, checkpoint)
    if not refit or (judged := model.training).validation_auc is None:
        return model
    run = replace(run, dataset=dataset.with_held_out(session.engine))
    model = _resumed(run, session, checkpoint and join(checkpoint, "refit"))
    figures = {name: getattr(judged, name) for name in ("validation_auc", "validation_partial_auc")}
    held_out = f"{judged.held_out}. The model has since been refitted with those rows"
    return replace(model, training=replace(model.training, **figures, held_out=held_out))


def _resumed(run: Run, session: Session, checkpoint: Location | None) -> Model:
    if checkpoint is None:
        return train(run)
    journal = Checkpoint(checkpoint, session, run, records)
    if (model := journal.finished_model()) is None:
        model = train(replace(run, journal=journal))
        journal.finish(model)
    return model


def train(run: Run) -> Model:
    return finished(run, trained_by(run))


def trained_by(run: Run) -> Trained:
    """The one place where a trainer is chosen."""
    return (fit_tables if run.options.uses_tables or run.dataset.init else fit_linear)(run)
