"""`fit`: the library's front door."""

from collections.abc import Sequence
from typing import Any

from fsauc_dist.data.sources.open import engine_for, with_columns
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import warn
from fsauc_dist.model.model import Model
from fsauc_dist.storage import Location, StorageOptions
from fsauc_dist.training.checkpoint import Checkpoint
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.finish import train
from fsauc_dist.training.journal import Journal, Listener
from fsauc_dist.training.options import Options
from fsauc_dist.training.progress import Progress, show_progress
from fsauc_dist.training.run import Run
from fsauc_dist.training.statistics import gather


def fit(
    data: Any,
    label: Any = None,
    *,
    positive: Any = None,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    weight: Any = None,
    solver: str = "fsauc",
    step_size: float | str = "auto",
    precondition: str = "auto",
    l2: float | str = "auto",
    radius: float | str = "auto",
    passes: int | str = "auto",
    streams: int | str = "auto",
    refine: int | str = "auto",
    knots: int = 0,
    max_fpr: float | None = None,
    hash_bits: int | str = "auto",
    validation: Any = None,
    group: Any = None,
    engine: Any = "auto",
    checkpoint: Location | None = None,
    seed: int = 0,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: Location | None = None,
) -> Model:
    """Train a linear ranking model that maximises AUC.

    Args:
        data: A Dask or pandas DataFrame, Arrow table, Ray Dataset, NumPy or SciPy matrix, or a
            Parquet or CSV file, folder, glob, URL or list of them.
        label: The label column, or an array. By default, the column called label, target or y.
        positive: The positive class. By default the larger number, or true or yes.
        features: Columns to use. By default, every other usable one.
        exclude: Columns not to use.
        categorical: Number columns to treat as categories.
        weight: A column, or an array, of row weights.
        solver: "fsauc", or "exact" to solve from the moments in one parallel read.
        step_size: The first stage's step, "auto" or "paper".
        precondition: "auto", "whiten", "scale" or "none".
        l2: The ridge on standardised coefficients, "auto", or "cv" to cross-validate it.
        radius: An L1 bound on the standardised square-loss coefficients.
        passes: Passes over the data. By default, enough for a million rows, and at most 20.
        streams: Parallel streams within a stage. By default one, below 200 million rows.
        refine: "auto" refines on a bounded sample; N allows N evaluations on all the data;
            0 keeps the solver's own model.
        knots: Spline knots for each number column.
        max_fpr: Refine for the partial AUC up to this false-positive rate.
        hash_bits: log₂ of the table size for columns with too many levels to list.
        validation: Data, or a fraction to hold out, that is scored after each stage.
        group: A column whose rows stay on one side of a hold-out or fold.
        engine: "auto", "local", "dask", "ray" or a Dask Client.
        checkpoint: A folder or URL from which the same call resumes.
        seed: Fixes the model, whatever the engine or the number of workers.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.
        storage_options: For fsspec, such as credentials.
        csv_options: For DuckDB's `read_csv`.
        scratch: A folder or URL for temporary Parquet files, which workers must be able to see.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"visits": [1, 3, 2, 8, 4, 9], "y": [0, 1, 0, 1, 0, 1]})
    >>> bool(fit(table).coefficients["visits"] > 0)
    True
    """
    engine = engine_for(data, engine)
    data, columns = with_columns(data, label=label, weight=weight, group=group)
    options = Options.of(
        **columns,
        positive=positive,
        features=features,
        exclude=exclude,
        categorical=categorical,
        solver=solver,
        step_size=step_size,
        precondition=precondition,
        l2=l2,
        radius=radius,
        passes=passes,
        streams=streams,
        refine=refine,
        knots=knots,
        max_fpr=max_fpr,
        hash_bits=hash_bits,
        seed=seed,
    )
    with (
        open_session(engine, storage_options, csv_options, scratch) as session,
        show_progress(progress) as bar,
    ):
        dataset = Dataset.open(data, validation, options, session)
        return fit_dataset(dataset, options, session, bar, checkpoint)


def fit_dataset(
    dataset: Dataset,
    options: Options,
    session: Session,
    progress: Progress,
    checkpoint: Location | None = None,
) -> Model:
    engine, statistics, journal, store = session.engine, None, None, None
    if checkpoint is not None:
        identity = options.to_dict() | {"label": dataset.reader.label} | dataset.identity(engine)
        store = Checkpoint(checkpoint, session.storage_options, identity)
        statistics, journal = store.load("statistics"), store.load("journal")
    if statistics is None:
        statistics = gather(dataset, options, engine, progress)
        if store:
            store.save("statistics", statistics)
    if options.knots and not dataset.selection.numbers:
        warn("knots has no effect: it bends number columns, not categories or sparse rows.")
    for message in statistics.warnings:
        warn(message)
    listener = store or Listener()
    return train(
        Run(dataset, statistics, options, engine, journal or Journal(), listener, progress)
    )
