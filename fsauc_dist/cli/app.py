"""The commands, and how errors and warnings reach the terminal."""

import io
import sys
import warnings
from typing import Annotated, Any

import typer

from fsauc_dist import __version__
from fsauc_dist.cli import demo, explain, export, training, using
from fsauc_dist.cli.wording import as_flags
from fsauc_dist.errors import FsaucError, printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(demo.demo, training.fit, training.backtest, training.sweep),
    *(using.evaluate, using.predict, explain.explain, explain.edit),
    *(using.report, using.drift, export.export),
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
    """Train ranking models, judged by AUC, on data far larger than memory."""


def _shown(message: object) -> str:
    commands: Any = typer.main.get_command(app)
    flags = (flag for own in commands.commands.values() for p in own.params for flag in p.opts)
    keywords = {flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")}
    return "\n".join(map(printable, as_flags(message, keywords).split("\n")))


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
