"""`fit`: the library's front door."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

from fsauc_dist.data.sources.open import engine_for, is_dask, with_columns
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import FsaucError, warn
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS, Keywords, Location, Options
from fsauc_dist.training.checkpoint import Checkpoint, OtherData
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.pilot import PilotMisled, refreshed, take_pilot
from fsauc_dist.training.progress import Progress, show_progress
from fsauc_dist.training.run import Run
from fsauc_dist.training.state import Listener, TrainingState
from fsauc_dist.training.train import train
from fsauc_dist.training.update import Update

_P = ParamSpec("_P")


@dataclass(eq=False, repr=False)
class _Call(Keywords):
    data: Any
    label: Any = None


def _takes(call: Callable[_P, _Call]) -> Callable[[Callable[[_Call], Model]], Callable[_P, Model]]:
    """Give a function the declared options as its signature, for type checkers and for `help`."""

    def decorate(function: Callable[[_Call], Model]) -> Any:
        wrapper: Any = wraps(function)(lambda *args, **kwargs: function(call(*args, **kwargs)))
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
    data, update = call.data, None
    if call.init is not None:
        decay = DECLARED["decay"].checked("decay", call.decay)
        update = Update(as_model(call.init, call.storage_options), decay)
        data = update.model.conform(data)
    elif call.decay != 1:
        raise FsaucError(
            "decay is the weight left to an old model's rows. Pass that model as init."
        )
    data, columns = with_columns(data, label=call.label, weight=call.weight, group=call.group)
    options = Options.of(**(update.options(given | columns) if update else given | columns))
    if update:
        options.check_for_tables("init")
    access = call.storage_options, call.csv_options, call.scratch, call.where
    with open_session(engine, *access) as session, show_progress(call.progress) as bar:
        dataset = Dataset.open(data, call.validation, options, session, update)
        try:
            return fit_dataset(dataset, options, session, bar, call.checkpoint)
        except OtherData:
            if not (is_dask(data) or is_dask(call.validation)):
                raise
        # Version 1 knew every Dask frame by its computed rows, even one that only reads files.
        dataset = Dataset.open(data, call.validation, options, session, update, computed=True)
        return fit_dataset(dataset, options, session, bar, call.checkpoint)


def fit_dataset(
    dataset: Dataset,
    options: Options,
    session: Session,
    progress: Progress,
    checkpoint: Location | None = None,
) -> Model:
    engine, pilot, state, store = session.engine, None, None, None
    if checkpoint is not None:
        identity = options.to_dict() | {"label": dataset.reader.label} | dataset.identity(engine)
        store = Checkpoint(checkpoint, session.storage_options, identity)
        pilot, state = store.load("statistics"), store.load("journal")
    if options.knots and not dataset.selection.numbers:
        warn("knots has no effect: it bends number columns, not categories or sparse rows.")
    dataset, saved, said = dataset.held(options, engine), pilot, set[str]()
    if pilot and pilot.reference == []:
        pilot = refreshed(pilot, dataset, options, engine)

    def say(messages: list[str]) -> None:
        for message in messages:
            if message not in said:
                said.add(message)
                warn(message)

    everything, reads = False, 0.0
    while True:
        try:
            pilot = pilot or take_pilot(dataset, options, engine, progress, everything).after(reads)
            if store and pilot is not saved:
                store.save("statistics", pilot)
            say(pilot.warnings)
            run = Run(
                dataset,
                pilot,
                options,
                engine,
                state or TrainingState(),
                store or Listener(),
                progress,
            )
            model = train(run)
            say(model.training.warnings)
            return model
        except PilotMisled as misled:  # What follows has seen every row, so this happens once.
            progress.note(f"{misled}, so the data is read again.")
            pilot, state, everything, reads = misled.pilot, None, True, misled.reads
            if store:
                store.save("journal", TrainingState())
