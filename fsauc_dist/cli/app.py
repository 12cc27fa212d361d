"""The commands, and how errors and warnings reach the terminal."""

import io
import re
import sys
import warnings
from typing import Annotated, Any

import typer

from fsauc_dist import __version__
from fsauc_dist.cli import demo, edit, explain, training, using
from fsauc_dist.errors import FsaucError, printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(demo.demo, training.fit, training.sweep),
    *(using.evaluate, using.predict, explain.explain, edit.edit),
    *(using.report, using.drift, using.export),
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train ranking models by maximising AUC, on data far larger than memory."""


def as_flags(message: object) -> str:
    """The library's advice names keywords. Here they are flags.

    >>> as_flags("Cast it, or pass exclude=['amount'].")
    "Cast it, or pass --exclude 'amount'."
    """
    text = re.sub(r"\b(exclude|categorical)=\[(.+?)\]", r"--\1 \2", str(message))
    text = re.sub(r"\b(pass|Pass|as in) (label|positive|refine|engine)= ?", r"\1 --\2 ", text)
    return text.replace("overwrite=True", "--overwrite").replace(
        "(or pass False)", "(or --no-weight)"
    )


def _shown(message: object) -> str:
    return "\n".join(map(printable, as_flags(message).split("\n")))


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print(f"Warning: {_shown(message)}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a column's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fsauc")
    except FsaucError as error:
        sys.exit(f"Error: {_shown(error)}")
