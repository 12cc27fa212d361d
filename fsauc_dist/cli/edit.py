"""The command that makes a model of an edited card."""

from typing import Annotated

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text
from fsauc_dist.errors import printable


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
    from fsauc_dist.model.sheet import read_sheet

    options = flags.settings(storage_options)
    path = flags.output_path(output, "edited.json", [model, card])
    old = fsauc_dist.load(model, storage_options=options)
    new = read_sheet(old, storage.read_bytes(card, options), storage.redact(card))
    new.save(path, storage_options=options)
    edits = new.training.lineage[len(old.training.lineage) :]
    for what, names in edits[0]["options"].items() if edits else ():
        for name in names:
            print(f"{what.capitalize()} {printable(name)}")
    print(f"{'' if edits else 'Nothing changed. '}Saved {storage.redact(path)}.")
