"""The commands that use a model: evaluate, predict and report."""

import json
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.export import export as export
from fsauc_dist.cli.flags import text
from fsauc_dist.errors import FsaucError


@flags.with_access()
def evaluate(
    paths: Annotated[
        list[str],
        typer.Argument(
            help="A model, or two .json models, then data.", metavar="MODEL [MODEL] DATA..."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the curves.")] = False,
    label: flags.Label = None,
    weight: flags.Weight = None,
    no_weight: flags.NoWeight = False,
    max_fpr: flags.MaxFpr = None,
    **given: Any,
) -> None:
    """Measure a model's exact AUC, or the difference between two models."""
    models = 2 if len(paths) > 1 and paths[1].lower().endswith(".json") else 1
    if len(paths) == models:
        raise FsaucError("Give the data after the model, as in: fsauc evaluate model.json test/")
    function: Any = fsauc_dist.compare if models == 2 else fsauc_dist.evaluate
    with flags.access(given) as access:
        access |= {"label": label, "weight": False if no_weight else weight, "max_fpr": max_fpr}
        result = function(*paths[:models], paths[models:], **access)
    print(json.dumps(result.to_dict()) if as_json else result)


@flags.with_access()
def predict(
    model: flags.ModelPath,
    data: flags.Data,
    output: Annotated[str, text("A new folder for the scores.", "PATH", "--output", "-o")],
    keep: Annotated[list[str] | None, text("Columns to copy, such as an id.", "A,B")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier scores.")] = False,
    **given: Any,
) -> None:
    """Write each row's score and probability as Parquet."""
    from fsauc_dist.storage import redact

    with flags.access(given) as access:
        kept = flags.columns(keep) or []
        rows = fsauc_dist.predict(model, data, output, kept, overwrite=overwrite, **access)
    print(f"Wrote {rows:,} rows to {redact(output)}.")


@flags.with_access()
def report(
    model: flags.ModelPath,
    data: flags.Data,
    output: Annotated[
        str | None, text("The page. [default: report.html]", "PATH", "--output", "-o")
    ] = None,
    label: flags.Label = None,
    weight: flags.Weight = None,
    no_weight: flags.NoWeight = False,
    max_fpr: flags.MaxFpr = None,
    **given: Any,
) -> None:
    """Write one HTML page of a model's metrics, curves and effects."""
    from fsauc_dist.storage import redact

    path = flags.output_path(output, "report.html", [model, *data])
    with flags.access(given) as access:
        access |= {"label": label, "weight": False if no_weight else weight, "max_fpr": max_fpr}
        fsauc_dist.write_report(model, data, path, **access)
    print(f"Wrote {redact(path)}.")
