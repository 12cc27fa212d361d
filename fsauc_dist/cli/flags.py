"""Flags that several commands share, and the keywords that they stand for."""

import csv
import inspect
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.errors import FsaucError, require

_QUIET_SECONDS = 10
_TEST = re.compile(r"(.+?) *([<>=!]=|[<>=]| not in | in | is(?: not)? (?=null$)) *(.+)")


def text(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Data = Annotated[
    list[str],
    typer.Argument(help="Parquet or CSV files, folders, globs or URLs.", metavar="DATA..."),
]
ModelPath = Annotated[str, typer.Argument(help="A saved model or card.", metavar="MODEL")]
Label = Annotated[str | None, text("The label column.", "COLUMN")]
Weight = Annotated[str | None, text("A column of row weights.", "COLUMN")]
NoWeight = Annotated[bool, typer.Option("--no-weight", help="Ignore the model's weight column.")]
MaxFpr = Annotated[float | None, text("The partial AUC's false-positive rate.", "RATE")]
Amount = Annotated[str | None, text("What each positive is worth, for the cut-offs.", "COLUMN")]
Share = Annotated[str | None, text("The share of each segment or period to flag.", "SHARE")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StorageOptions = Annotated[
    list[str] | None, text("For fsspec. Repeat it, or give one JSON object.", "NAME=VALUE")
]


def _card_flags(
    scorecard: Annotated[
        bool, typer.Option("--scorecard", help="Give points instead of log-odds.")
    ] = False,
    points: Annotated[float | None, text("Points at --odds. [default: 600]", "N")] = None,
    odds: Annotated[float | None, text("To one against. [default: 50]", "N")] = None,
    pdo: Annotated[float | None, text("Points that double the odds. [default: 20]", "N")] = None,
    whole: Annotated[bool, typer.Option("--whole", help="Give whole points.")] = False,
    unseen: Annotated[str | None, text("neutral, worst or error.", "POLICY")] = None,
    codes: Annotated[
        list[str] | None, text("""As in 'age=["A01", "Too young"]'.""", "TABLE=CODE")
    ] = None,
) -> None:
    """Only the signature is used."""


def _access_flags(
    where: Annotated[
        list[str] | None, text("Use only rows that pass, as in 'day >= 3'.", "TEST")
    ] = None,
    engine: Annotated[str, text("auto, local, dask or ray.", "NAME")] = "auto",
    scheduler: Annotated[
        str | None, text("Run on this Dask scheduler's cluster.", "ADDRESS")
    ] = None,
    ray_address: Annotated[str | None, text("Run on this Ray head's cluster.", "ADDRESS")] = None,
    storage_options: StorageOptions = None,
    csv_options: Annotated[
        list[str] | None, text("For CSV, such as decimal=, or skiprows=2.", "NAME=VALUE")
    ] = None,
    scratch: Annotated[
        str | None, text("A folder that workers share, for temporary files.", "PATH")
    ] = None,
) -> None:
    """Only the signature is used."""


CARD, ACCESS = (inspect.signature(own).parameters.values() for own in (_card_flags, _access_flags))


def with_flags(*shared: inspect.Parameter) -> Callable[[Any], Any]:
    """Typer reads flags from a signature, so put these in place of a command's **given."""

    def decorate(command: Any) -> Any:
        every = *list(inspect.signature(command).parameters.values())[:-1], *shared
        command.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in every])
        command.__annotations__ = {p.name: p.annotation for p in every}
        return command

    return decorate


def served(path: str, given: dict[str, Any]) -> Any:
    """The model or card in this file, with what any of the `CARD` flags asks for."""
    loaded = fsauc_dist.load(path, storage_options=settings(given["storage_options"]))
    asked = {p.name: given.get(p.name) for p in CARD} | {"codes": settings(given.get("codes"))}
    asked = {
        name: value for name, value in asked.items() if value is not None and value is not False
    }
    if not asked:
        return loaded
    asked.pop("scorecard", None)
    return loaded.model.scorecard(**getattr(loaded, "keywords", {}) | asked)


def row_filter(tests: list[str] | None) -> list[tuple[str, str, Any]] | None:
    """A value is JSON, or else text.

    >>> row_filter(["day>=3", 'shop in ["a", "b"]', "city == New York"])
    [('day', '>=', 3), ('shop', 'in', ['a', 'b']), ('city', '==', 'New York')]
    >>> row_filter(["at is not null", "it is new == true"])
    [('at', 'is not', None), ('it is new', '==', True)]
    """
    found = []
    for test in tests or ():
        if not (parts := _TEST.fullmatch(test)):
            raise FsaucError(f"Write --where {test!r} as a column, a comparison and a value.")
        column, comparison, value = parts.groups()
        with suppress(ValueError):
            value = json.loads(value)
        found.append((column, comparison.strip(), value))
    return found or None


def number_or_word(value: str) -> Any:
    """
    >>> [number_or_word(value) for value in ("3", "1e-3", "false", "auto")]
    [3, 0.001, False, 'auto']
    """
    for kind in int, float:
        try:
            return kind(value)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(value.lower(), value)


def share(written: str) -> Any:
    """
    >>> share("0.5%"), share("0.02")
    (0.005, 0.02)
    """
    number = number_or_word(written.removesuffix("%"))
    return number / 100 if written.endswith("%") and not isinstance(number, str) else number


def columns(values: list[str] | None) -> list[str] | None:
    """A flag may be repeated, or hold a comma-separated list, quoted as in CSV."""
    return [name for row in csv.reader(values) for name in row] if values else None


def settings(values: list[str] | None) -> dict[str, Any] | None:
    """
    >>> settings(["sep=;", "skiprows=2", 'na_values=["-"]', '{"anon": true}'])
    {'sep': ';', 'skiprows': 2, 'na_values': ['-'], 'anon': True}
    """
    found: dict[str, Any] = {}
    for item in values or ():
        name, equals, value = item.partition("=")
        try:
            found |= json.loads(item) if item.startswith("{") else {name: json.loads(value)}
        except ValueError:
            if item.startswith("{") or not equals:  # The item is not shown: it may be a secret.
                raise FsaucError("An option is neither NAME=VALUE nor a JSON object.") from None
            found[name] = value
    return found or None


@contextmanager
def access(flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Connect to any cluster that the flags name, and give the keywords for reaching the data."""
    engine = flags["engine"]
    with ExitStack() as stack:
        if flags.get("progress") is not False:
            _log_when_long(stack)
        if flags["ray_address"]:
            require("ray", "--ray-address", "ray")
            from fsauc_dist.engines.ray import connect_ray

            stack.enter_context(connect_ray(flags["ray_address"]))
            engine = "ray"
        if flags["scheduler"]:
            from fsauc_dist.engines.dask import connect_dask

            engine = stack.enter_context(connect_dask(flags["scheduler"]))
        yield {
            "engine": engine,
            "storage_options": settings(flags["storage_options"]),
            "csv_options": settings(flags["csv_options"]),
            "scratch": flags["scratch"],
            "where": row_filter(flags["where"]),
        }


def _log_when_long(stack: ExitStack) -> None:
    """Off a terminal, a short run prints only its result."""
    log, handler = logging.getLogger("fsauc_dist"), logging.StreamHandler()
    long_from = time.time() + _QUIET_SECONDS
    handler.addFilter(lambda line: line.created > long_from or "Resuming" in line.getMessage())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    stack.callback(log.removeHandler, handler)
    stack.callback(log.setLevel, log.level)
    log.addHandler(handler)
    log.setLevel(logging.INFO)


def output_path(given: str | None, default: str, inputs: list[str]) -> str:
    """Check the output before the work starts. A default name never replaces a file."""
    if given is None:
        stem, extension = os.path.splitext(default)
        names = (f"{stem}-{k}{extension}" if k > 1 else default for k in range(1, 10**6))
        return next(name for name in names if not os.path.exists(name))
    if os.path.isdir(given):
        raise FsaucError(f"The output {given} is a folder. Give a file name, such as {default}.")
    if os.path.exists(given) and any(
        os.path.exists(p) and os.path.samefile(p, given) for p in inputs
    ):
        raise FsaucError(f"The output {given} is also an input. Choose another path.")
    return given
