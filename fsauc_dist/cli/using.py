"""The commands that use a model: evaluate, predict, report and drift."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text
from fsauc_dist.errors import FsaucError, printable

By = Annotated[list[str] | None, text("Split the rows by the values of these columns.", "A,B")]
Every = Annotated[
    str | None, text("Cut --by's times: day, week, month, quarter or year.", "PERIOD")
]
Against = Annotated[str | None, text("Compare with another model's scores in it.", "COLUMN")]
Keep = Annotated[list[str] | None, text("Columns to copy, such as an id.", "A,B")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]


@flags.with_flags(*flags.ACCESS)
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
    every: Every = None,
    amount: flags.Amount = None,
    against: Against = None,
    cutoffs: Annotated[
        list[str] | None, text("Shares of the rows to flag, as in 0.005,2%.", "A,B")
    ] = None,
    share: flags.Share = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 3 if the second model is worse.")
    ] = False,
    **given: Any,
) -> None:
    """Measure a model's exact AUC, or the difference between two models."""
    from fsauc_dist.scoring.ranking import checked_shares

    shares = checked_shares([*map(flags.share, flags.columns(cutoffs) or [])]) if cutoffs else None
    models = 2 if len(paths) > 1 and paths[1].lower().endswith(".json") else 1
    if len(paths) == models:
        raise FsaucError("Give the data after the model, as in: fsauc evaluate model.json test/")
    if models == 2 and against:
        raise FsaucError("Give either a second model or --against, not both.")
    if check and models == 1:
        raise FsaucError("--check compares two models: fsauc evaluate old.json new.json test/")
    function: Any = fsauc_dist.compare if models == 2 else fsauc_dist.evaluate
    with flags.access(given) as access:
        access |= {"label": label, "weight": False if no_weight else weight, "max_fpr": max_fpr}
        access |= {"against": against} if against else {}
        access["share"] = share and flags.share(share)
        access |= {"by": flags.columns(by), "every": every, "amount": amount}
        result = function(*paths[:models], paths[models:], **access)
    print(json.dumps(result.to_dict(shares)) if as_json else result.summary(shares))
    if check and result.difference_interval[0] > 0:
        raise typer.Exit(3)


@flags.with_flags(*flags.CARD, *flags.ACCESS)
def predict(
    model: flags.ModelPath,
    data: flags.Data,
    output: Annotated[str, text("A new folder for the scores.", "PATH", "--output", "-o")],
    keep: Keep = None,
    reasons: Annotated[int, text("Name the tables that raise each score most.", "N")] = 0,
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Write each row's score and probability, or its points, as Parquet."""
    from fsauc_dist.storage import redact

    with flags.access(given) as access:
        kept = flags.columns(keep) or []
        access |= {"reasons": reasons, "overwrite": overwrite}
        rows = fsauc_dist.predict(flags.served(model, given), data, output, kept, **access)
    print(f"Wrote {rows:,} rows to {redact(output)}.")


@flags.with_flags(*flags.CARD, *flags.ACCESS)
def report(
    model: flags.ModelPath,
    data: Annotated[
        list[str] | None, typer.Argument(help="Labelled rows.", metavar="[DATA...]")
    ] = None,
    sets: Annotated[
        list[str] | None, text("A data set to show beside others. Repeat it.", "NAME=PATH", "--set")
    ] = None,
    output: Annotated[
        str | None, text("The page. [default: report.html]", "PATH", "--output", "-o")
    ] = None,
    label: flags.Label = None,
    weight: flags.Weight = None,
    no_weight: flags.NoWeight = False,
    max_fpr: flags.MaxFpr = None,
    by: By = None,
    every: Every = None,
    amount: flags.Amount = None,
    against: Against = None,
    **given: Any,
) -> None:
    """Write one HTML page of a model's metrics, curves and effects."""
    from fsauc_dist.storage import redact

    named = {redact(data[0]): data} if data else {}
    for name, _, location in (item.partition("=") for item in sets or ()):
        named.setdefault(name, []).append(location)
    paths = [path for own in named.values() for path in own]
    if not paths or not all(paths):
        raise FsaucError("Give the data after the model, or as in --set test=test/ --set may=may/")
    path = flags.output_path(output, "report.html", [model, *paths])
    with flags.access(given) as access:
        access |= {"label": label, "weight": False if no_weight else weight, "max_fpr": max_fpr}
        access |= {"by": flags.columns(by), "every": every, "amount": amount, "against": against}
        fsauc_dist.write_report(flags.served(model, given), named if sets else data, path, **access)
    print(f"Wrote {redact(path)}.")


@flags.with_flags(*flags.CARD, *flags.ACCESS)
def drift(
    model: flags.ModelPath,
    data: flags.Data,
    as_json: flags.Json = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 if any is flagged.")] = False,
    by: By = None,
    every: Every = None,
    bins: Annotated[
        bool, typer.Option("--bins", help="Give each bin's share of the rows.")
    ] = False,
    reference: Annotated[list[str] | None, text("Compare with these rows instead.", "PATH")] = None,
    exclude: Annotated[list[str] | None, text("Leave these columns out.", "A,B")] = None,
    psi: Annotated[float, typer.Option(help="Flag a PSI above this.", metavar="LIMIT")] = 0.2,
    **given: Any,
) -> None:
    """Compare each column, and the score, with the training data. No label is needed."""
    from fsauc_dist.scoring.drift import Drift

    with flags.access(given) as access:
        loaded = flags.served(model, given) if bins else flags.served(model, given).model
        measured = Drift.measure(
            loaded,
            data,
            flags.columns(by),
            every,
            reference or None,
            flags.columns(exclude),
            psi,
            **access,
        )
    found = measured.by_column()
    shown = measured.by_bin() if bins else found
    parts = _by_segment(shown, shown.index.nlevels - 1 - bins, every)
    if as_json:
        plain = {name: _nested(part) for name, part in parts.items()}
        print(json.dumps(plain if by else plain[""]))
    else:
        for name, part in parts.items():
            lines = _bin_lines(part) if bins else _column_lines(part)
            print("\n".join(map(printable, [name, *lines] if by else lines)), end="\n\n")
        print(f"{found['flagged'].sum():,} of {len(found):,} are flagged.")
    if check and found["flagged"].any():
        raise typer.Exit(3)


def _by_segment(found: Any, levels: int, every: str | None) -> dict[str, Any]:
    """The first `levels` of the index name the segment."""
    import numpy as np

    from fsauc_dist.scoring.grouping import segment_name

    names = [segment_name(key[:levels], every) if levels else "" for key in found.index]
    inner = found.droplevel(list(range(levels)))
    return dict(iter(inner.groupby(np.array(names), sort=False)))


def _nested(found: Any) -> dict[str, Any]:
    if found.index.nlevels == 1:
        return found.astype(object).where(found.notna(), None).to_dict("index")
    return {name: _nested(own.droplevel(0)) for name, own in found.groupby(level=0, sort=False)}


def _column_lines(found: Any) -> Iterator[str]:
    width = max(len(printable(name)) for name in [*found.index, "column"])
    yield f"{'column':<{width}}     psi  missing   unseen"
    for row in found.sort_values(["flagged", "psi"], ascending=False).itertuples():
        numbers = f"{row.psi:6.3f}  {row.missing:7.1%}  {row.unseen:7.1%}"
        moved = f"({row.moved})" if row.moved else ""
        yield f"{printable(row.Index):<{width}}  {numbers}  {row.reason} {moved}".rstrip()


def _bin_lines(found: Any) -> Iterator[str]:
    yield "expected   share     psi  column: bin"
    for row in found.itertuples():
        points = f"  ({row.points:+.2f} points)" if abs(getattr(row, "points", 0)) > 0 else ""
        name = ": ".join(row.Index)
        yield f"{row.expected:8.1%}  {row.share:6.1%}  {row.psi:6.3f}  {name}{points}"
