"""The command that writes a model in another form."""

from typing import Annotated

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text


def export(
    model: flags.ModelPath,
    sql: Annotated[
        bool, typer.Option("--sql", help="One SQL expression for the log-odds.")
    ] = False,
    dialect: Annotated[str, typer.Option(help="ansi or spark.", metavar="NAME")] = "ansi",
    output: Annotated[
        str | None, text("A file, instead of stdout.", "PATH", "--output", "-o")
    ] = None,
    storage_options: flags.StorageOptions = None,
) -> None:
    """Print a model as SQL or, without --sql, its coefficients as CSV."""
    from fsauc_dist import storage

    options = flags.settings(storage_options)
    loaded = fsauc_dist.load(model, storage_options=options)
    if sql:
        content = loaded.to_sql(dialect) + "\n"
    else:
        content = f"{loaded.coefficients.to_csv()}(intercept),{loaded.intercept!r}\n"
    if output is None:
        print(content, end="")
    else:
        storage.write_bytes(
            flags.output_path(output, "model.sql", [model]), content.encode(), options
        )
