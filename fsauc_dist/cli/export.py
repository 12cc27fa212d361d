"""The command that writes a model in another form."""

import sys
from typing import Annotated, Any

import typer

from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text
from fsauc_dist.errors import FsaucError, inert, printable


@flags.with_flags(*flags.CARD)
def export(
    model: flags.ModelPath,
    sql: Annotated[bool, typer.Option("--sql", help="One SQL expression for the score.")] = False,
    script: Annotated[
        str | None, text("SQL that creates a view of this table with its scores.", "SOURCE")
    ] = None,
    onnx: Annotated[bool, typer.Option("--onnx", help="An ONNX graph. Needs -o.")] = False,
    dialect: Annotated[
        str, typer.Option(help="ansi, spark, postgres, duckdb or sqlite.", metavar="NAME")
    ] = "ansi",
    view: Annotated[str, typer.Option(help="The script's view.", metavar="NAME")] = "scores",
    column: Annotated[
        str | None, text("The view's new column. [default: score, or points]", "NAME")
    ] = None,
    reasons: Annotated[
        int, typer.Option(help="Add this many reasons to the view.", metavar="N", min=0)
    ] = 0,
    output: Annotated[
        str | None, text("A file, instead of stdout.", "PATH", "--output", "-o")
    ] = None,
    storage_options: flags.StorageOptions = None,
    **given: Any,
) -> None:
    """Write SQL, ONNX or a card's own file or, by default, a model's coefficients as CSV."""
    from fsauc_dist import storage

    if sql + (script is not None) + onnx > 1:
        raise FsaucError("Give only one of --sql, --script and --onnx.")
    if onnx and output is None:
        raise FsaucError("ONNX is not text. Name a file for it, as in -o model.onnx.")
    if reasons and script is None:
        raise FsaucError("Only a view can hold reasons. Give --script SOURCE with --reasons.")
    loaded = flags.served(model, given | {"storage_options": storage_options})
    saves = loaded.scale.output == "points" and not (sql or onnx or script is not None)
    if saves and not (output or "").lower().endswith(".json"):
        raise FsaucError(
            "Give --sql, --script, --onnx or -o card.json for a scorecard. For its points as CSV, "
            "run fsauc explain MODEL --scorecard -o card.csv."
        )
    options = flags.settings(storage_options)
    path = output and flags.output_path(output, "model.onnx" if onnx else "model.sql", [model])
    if path and (onnx or saves):
        return (loaded.save if saves else loaded.to_onnx)(path, storage_options=options)
    if script is not None:
        content = loaded.to_sql_script(script, dialect, view=view, column=column, reasons=reasons)
    else:
        content = loaded.to_sql(dialect) + "\n" if sql else _coefficients(loaded)
    if path:
        storage.write_bytes(path, content.encode(), options)
    else:
        _print(content)


def _coefficients(model: Any) -> str:
    terms = [*model.coefficients.items(), ("(intercept)", model.intercept)]
    return "term,coefficient\n" + "".join(f"{_cell(name)},{float(w)!r}\n" for name, w in terms)


def _cell(name: str) -> str:
    """The csv module leaves a carriage return bare unless lines end with one."""
    cell = inert(name)
    return '"' + cell.replace('"', '""') + '"' if set(cell) & set(',"\r\n') else cell


def _print(content: str) -> None:
    """A terminal is shown control characters. A pipe gets the bytes that a file would."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        print("\n".join(map(printable, content.split("\n"))), end="")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content.encode())
        sys.stdout.buffer.flush()
