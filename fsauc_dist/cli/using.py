"""The commands that use a model: evaluate, predict, report and drift."""

import json
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.export import export as export
from fsauc_dist.cli.flags import text
from fsauc_dist.errors import FsaucError, printable

By = Annotated[str | None, text("Also an AUC for each value of this column.", "COLUMN")]
Against = Annotated[str | None, text("Compare with another model's scores in it.", "COLUMN")]
Keep = Annotated[list[str] | None, text("Columns to copy, such as an id.", "A,B")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]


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
    by: By = None,
    against: Against = None,
    **given: Any,
) -> None:
    """Measure a model's exact AUC, or the difference between two models."""
    models = 2 if len(paths) > 1 and paths[1].lower().endswith(".json") else 1
    if len(paths) == models:
        raise FsaucError("Give the data after the model, as in: fsauc evaluate model.json test/")
    if models == 2 and against:
        raise FsaucError("Give either a second model or --against, not both.")
    function: Any = fsauc_dist.compare if models == 2 else fsauc_dist.evaluate
    with flags.access(given) as access:
        access |= {"label": label, "weight": False if no_weight else weight, "max_fpr": max_fpr}
        access |= {"against": against} if against else {}
        result = function(*paths[:models], paths[models:], by=by, **access)
    print(json.dumps(result.to_dict()) if as_json else result)


@flags.with_access()
def predict(
    model: flags.ModelPath,
    data: flags.Data,
    output: Annotated[str, text("A new folder for the scores.", "PATH", "--output", "-o")],
    keep: Keep = None,
    reasons: Annotated[int, text("Name the tables that raise each score most.", "N")] = 0,
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Write each row's score and probability as Parquet."""
    from fsauc_dist.storage import redact

    with flags.access(given) as access:
        kept = flags.columns(keep) or []
        access |= {"reasons": reasons, "overwrite": overwrite}
        rows = fsauc_dist.predict(model, data, output, kept, **access)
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
    by: By = None,
    against: Against = None,
    **given: Any,
) -> None:
    """Write one HTML page of a model's metrics, curves and effects."""
    from fsauc_dist.storage import redact

    path = flags.output_path(output, "report.html", [model, *data])
    with flags.access(given) as access:
        access |= {"label": label, "weight": False if no_weight else weight, "max_fpr": max_fpr}
        fsauc_dist.write_report(model, data, path, by=by, against=against, **access)
    print(f"Wrote {redact(path)}.")


@flags.with_access()
def drift(
    model: flags.ModelPath,
    data: flags.Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 if any is flagged.")] = False,
    **given: Any,
) -> None:
    """Compare each column, and the score, with the training data. No label is needed."""
    with flags.access(given) as access:
        found = fsauc_dist.drift(model, data, **access)
    if as_json:
        print(json.dumps(found.to_dict("index")))
    else:
        width = max(len(printable(name)) for name in [*found.index, "column"])
        print(f"{'column':<{width}}     psi  missing   unseen")
        for row in found.sort_values(["flagged", "psi"], ascending=False).itertuples():
            numbers = f"{row.psi:6.3f}  {row.missing:7.1%}  {row.unseen:7.1%}"
            print(f"{printable(row.Index):<{width}}  {numbers}  {row.reason}".rstrip())
        print(f"\n{found['flagged'].sum():,} of {len(found):,} are flagged.")
    if check and found["flagged"].any():
        raise typer.Exit(3)
