"""The commands that show a model's tables, and that make a model of an edited card."""

from itertools import zip_longest
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text
from fsauc_dist.cli.using import Keep, Overwrite
from fsauc_dist.errors import FsaucError, PathExists, printable

_LINES = 200
_FORMATS = {"rows": ",.0f", "positives": ",.0f", "rate": ".2%", "woe": "+.3f", "stderr": ".3g"}


@flags.with_flags(*flags.CARD, *flags.ACCESS)
def explain(
    model: flags.ModelPath,
    data: Annotated[
        list[str] | None, typer.Argument(help="Rows to explain.", metavar="[DATA...]")
    ] = None,
    table: Annotated[list[str] | None, text("Print this table's cells.", "NAME")] = None,
    rows: Annotated[int, typer.Option(help="Rows of DATA to print.", metavar="N", min=1)] = 5,
    output: Annotated[
        str | None,
        text("A CSV file of the tables or, with DATA, a folder.", "PATH", "--output", "-o"),
    ] = None,
    keep: Keep = None,
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Show a model's tables or, given data, what each table adds to each row's score."""
    from fsauc_dist.cli.sheet import write_sheet
    from fsauc_dist.scoring.predict import write_contributions
    from fsauc_dist.storage import redact

    if (table and (data or output)) or (keep and not (data and output)):
        raise FsaucError("--table takes no data or --output, and --keep needs both.")
    served = flags.served(model, given)
    tables = getattr(served, "tables", served)  # A card is its own tables.
    if output and not data:
        path, options = flags.output_path(output, "card.csv", [model]), given["storage_options"]
        _write_card(path, write_sheet(tables), flags.settings(options), overwrite)
        print(f"Wrote {redact(output)}. After editing it, pass it to fsauc edit.")
        return
    if not data:
        print(_cells(tables, table) if table or tables is served else _overview(served))
        return
    with flags.access(given) as access:
        if output is None:
            print(_rows(tables, data, rows, access))
            return
        kept = flags.columns(keep) or []
        count = write_contributions(served, data, output, kept, overwrite=overwrite, **access)
    print(f"Wrote {count:,} rows to {redact(output)}.")


def _write_card(path: str, content: bytes, options: Any, overwrite: bool) -> None:
    """Another card at the same path may hold someone's edits."""
    from fsauc_dist import storage

    fs, name = storage.resolve(path, options)
    earlier = storage.attempt("read", path, lambda: storage.describe(fs, name))
    if (
        earlier
        and earlier["size"]
        and not overwrite
        and storage.read_bytes(path, options) != content
    ):
        raise PathExists(
            f"{storage.redact(path)} holds another card, which may have been edited. "
            "Choose another path, or pass --overwrite."
        )
    storage.write_bytes(path, content, options)


def _overview(model: Any) -> str:
    lines = [f"{e.spread:6.3f}  {printable(e.column)}" for e in model.training.effects]
    hint = "Pass --table NAME for a table's cells, or data for each row's contributions."
    return "\n".join(["spread  table", *lines, "", f"The base is {model.tables.base:.6g}. {hint}"])


def _cells(tables: Any, names: list[str] | None) -> str:
    """A table that is asked for by name is shown whole."""
    blocks = [f"base: {tables.base:.6g}"]
    for given in names or tables:
        name = given if given in tables else given.replace(" x ", " × ")
        try:
            frame = tables[name]
        except KeyError as error:
            raise FsaucError(error.args[0]) from None
        if not names and len(frame) > _LINES:
            blocks.append(f"{printable(name)}: {len(frame):,} cells. Pass --table to list them.")
            continue
        count = frame.columns.get_loc(tables.unit)
        columns = [[printable(c), *map(_label, frame[c])] for c in frame.columns[:count]]
        for title, values in frame.iloc[:, count:].dropna(axis=1, how="all").items():
            columns.append([title, *(_number(value, title) for value in values)])
        if tables.lines(name).unseen is not None:
            last = ["(unseen)", *[""] * (count - 1), f"{frame.attrs['unseen']:+.6g}"]
            columns = [[*column, cell] for column, cell in zip_longest(columns, last, fillvalue="")]
        widths = [max(map(len, column)) for column in columns]
        lines = ("  ".join(map(str.ljust, line, widths)) for line in zip(*columns, strict=True))
        iv = [f"information value: {frame.attrs['iv']:.4f}"] if "iv" in frame.attrs else []
        blocks.append("\n".join([*map(str.rstrip, lines), *iv]))
    return "\n\n".join(blocks)


def _number(value: float, column: str) -> str:
    return "" if value != value else format(value, _FORMATS.get(column, "+.6g"))


def _label(value: Any) -> str:
    if value is None or value != value:
        return "(missing)"
    return f"{value:.10g}" if isinstance(value, float) else printable(value)


def _rows(tables: Any, data: list[str], count: int, access: dict[str, Any]) -> str:
    """Partitions are read only until there are enough rows."""
    reading = {name: access[name] for name in ("storage_options", "csv_options", "where")}
    blocks: list[str] = []
    for partition in tables.scaled.contributions(data, **reading).partitions:
        for _, row in partition.head(count - len(blocks)).iterrows():
            parts = row.drop("base").sort_values(ascending=False, kind="stable")
            lines = [f"{value:+10.4f}  {printable(name)}" for name, value in parts.items()]
            title = f"Row {len(blocks) + 1} scores {row.sum():.4f}:"
            blocks.append("\n".join([title, f"{row['base']:+10.4f}  base", *lines]))
        if len(blocks) == count:
            break
    return "\n\n".join(blocks) or "There are no rows."


def edit(
    model: flags.ModelPath,
    card: Annotated[
        str, typer.Argument(help="The CSV file of fsauc explain -o, edited.", metavar="CARD")
    ],
    output: Annotated[
        str | None, text("The new model. [default: edited.json]", "PATH", "--output", "-o")
    ] = None,
    storage_options: flags.StorageOptions = None,
) -> None:
    """Give a model a card's effects or points. A table whose lines were all deleted is dropped."""
    from fsauc_dist import storage
    from fsauc_dist.cli.sheet import read_sheet

    options = flags.settings(storage_options)
    path = flags.output_path(output, "edited.json", [model, card])
    old = fsauc_dist.load(model, storage_options=options)
    new = read_sheet(old.model, storage.read_bytes(card, options), storage.redact(card))
    (new if old is old.model else old.of(new)).save(path, storage_options=options)
    edits = new.training.lineage[len(old.model.training.lineage) :]
    for what, names in edits[0]["options"].items() if edits else ():
        for name in names:
            print(f"{what.capitalize()} {printable(name)}")
    print(f"{'' if edits else 'Nothing changed. '}Saved {storage.redact(path)}.")
