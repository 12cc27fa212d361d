"""The commands that train: fit and sweep."""

import inspect
import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text

Columns = list[str] | None
Word = str | None

_LISTS = ("features", "exclude", "categorical")
_NAMES = ("label", "positive", "weight", "group", "solver", "precondition", "max_fpr")
_NUMBERS = (
    "step_size",
    "l2",
    "radius",
    "passes",
    "streams",
    "refine",
    "knots",
    "hash_bits",
    "seed",
)


def _shared(
    data: flags.Data,
    output: Annotated[
        Word, text("The model file. [default: model.json]", "PATH", "--output", "-o")
    ] = None,
    label: flags.Label = None,
    positive: Annotated[Word, text("The positive class.", "VALUE")] = None,
    features: Annotated[Columns, text("Use only these columns.", "A,B")] = None,
    exclude: Annotated[Columns, text("Do not use these columns.", "A,B")] = None,
    categorical: Annotated[Columns, text("Treat these columns as categories.", "A,B")] = None,
    weight: flags.Weight = None,
    validation: Annotated[Word, text("A fraction to hold out, or data.", "FRACTION|PATH")] = None,
    group: Annotated[
        Word, text("Keep rows with the same value on one side of a split.", "COLUMN")
    ] = None,
    knots: Annotated[Word, text("Spline knots for each number column. Try 16.", "K")] = None,
    max_fpr: flags.MaxFpr = None,
    solver: Annotated[Word, text("fsauc, or exact for narrow data.", "NAME")] = None,
    refine: Annotated[Word, text("auto, 0 for none, or evaluations on all the data.", "N")] = None,
    l2: Annotated[Word, text("The ridge: auto, cv or a number.", "RIDGE")] = None,
    radius: Annotated[Word, text("An L1 bound on the standardised coefficients.", "R")] = None,
    step_size: Annotated[Word, text("auto, paper, or the first stage's step.", "STEP")] = None,
    precondition: Annotated[Word, text("auto, whiten, scale or none.", "NAME")] = None,
    passes: Annotated[Word, text("Passes over the data.", "N")] = None,
    streams: Annotated[Word, text("Parallel streams within a stage.", "K")] = None,
    hash_bits: Annotated[Word, text("The table size for columns with many levels.", "BITS")] = None,
    seed: Annotated[Word, text("The random seed. [default: 0]", "N")] = None,
    progress: Annotated[
        bool | None, typer.Option(help="Show a bar. [default: on a terminal]")
    ] = None,
    engine: flags.Engine = "auto",
    scheduler: flags.Scheduler = None,
    ray_address: flags.RayAddress = None,
    storage_options: flags.StorageOptions = None,
    csv_options: flags.CsvOptions = None,
    scratch: flags.Scratch = None,
) -> None:
    """Only the signature is used."""


def _with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads flags from a signature, so put the shared ones in place of **given."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    shared = list(inspect.signature(_shared).parameters.values())
    command.__signature__ = inspect.Signature([*shared[:3], *own, *shared[3:]])  # type: ignore[attr-defined]
    command.__annotations__ = _shared.__annotations__ | command.__annotations__
    return command


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Only the flags that were given, so that the library's defaults stand in one place."""
    keywords = {name: given[name] for name in (*_NAMES, "progress")}
    keywords |= {name: flags.columns(given[name]) for name in _LISTS}
    numbers = (name for name in (*_NUMBERS, "validation") if given[name] is not None)
    keywords |= {name: flags.number_or_word(given[name]) for name in numbers}
    return {name: value for name, value in keywords.items() if value is not None}


def _save(model: Any, path: str, access: dict[str, Any], start: float) -> None:
    from fsauc_dist.storage import redact

    model.save(path, storage_options=access["storage_options"])
    print(f"{model.summary()}\n\nSaved {redact(path)} after {time.perf_counter() - start:.1f} s.")


@_with_shared_flags
def fit(
    checkpoint: Annotated[Word, text("A folder or URL. The same command resumes.", "PATH")] = None,
    **given: Any,
) -> None:
    """Train a model."""
    path, start = (
        flags.output_path(given["output"], "model.json", given["data"]),
        time.perf_counter(),
    )
    with flags.access(given) as access:
        model = fsauc_dist.fit(given["data"], checkpoint=checkpoint, **_keywords(given), **access)
    _save(model, path, access, start)


@_with_shared_flags
def sweep(
    num_samples: Annotated[int, typer.Option(help="How many trials to run.", metavar="N")] = 20,
    storage_path: Annotated[Word, text("A folder. The same command resumes.", "PATH")] = None,
    cpus_per_trial: Annotated[int, typer.Option(help="Threads in each trial.", metavar="N")] = 1,
    **given: Any,
) -> None:
    """Search options with Ray Tune, and refit the best. Options given here stay fixed."""
    path, start = (
        flags.output_path(given["output"], "model.json", given["data"]),
        time.perf_counter(),
    )
    with flags.access(given) as access:
        result = fsauc_dist.sweep(
            given["data"],
            num_samples=num_samples,
            storage_path=storage_path,
            cpus_per_trial=cpus_per_trial,
            **_keywords(given),
            **access,
        )
    print(f"{result}\n")
    _save(result.best_model, path, access, start)
