"""The training data, opened: its partitions, and the columns to read from them."""

import hashlib
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from fsauc_dist.core.rows import Rows
from fsauc_dist.data.encoding import Encoding
from fsauc_dist.data.reader import Chunk, Reader, digest
from fsauc_dist.data.selection import Selection, find_label, select_features
from fsauc_dist.data.sources.base import Expected, Partition, Source
from fsauc_dist.data.sources.open import open_source, with_columns
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError
from fsauc_dist.training.options import Options, checked


@dataclass(frozen=True)
class Table:
    place: str
    stamp: str | None
    partitions: list[Partition]
    portable: bool

    @classmethod
    def of(cls, source: Source, columns: list[str]) -> "Table":
        return cls(source.place, source.stamp, source.partitions(columns), source.portable)

    def identity(self, columns: list[str], engine: Engine) -> str:
        """Files are known by their names, sizes and stamps. Other data costs a read."""
        calls = ((partition, columns) for partition in self.partitions)
        text = self.stamp or str(list(engine.map(_digest, calls)))
        return hashlib.sha256(f"{columns}{text}".encode()).hexdigest()


def _digest(partition: Partition, columns: list[str]) -> int:
    return digest(partition.batches(columns, 32768))


@dataclass(frozen=True)
class Dataset:
    table: Table
    selection: Selection
    reader: Reader
    validation: Table | None

    @classmethod
    def open(cls, data: Any, validation: Any, options: Options, session: Session) -> "Dataset":
        holdout = checked("validation", validation) if isinstance(validation, Real) else 0.0
        source = open_source(data, session, Expected())
        label = find_label(source, options.label, session.engine)
        selection = select_features(
            source,
            {"label": label, "weight": options.weight, "group": options.group},
            options.features,
            options.exclude or [],
            options.categorical or [],
        )
        check_usable(selection.columns, selection, source.place)
        group = options.group
        reader = Reader(selection.columns, label, options.weight, group, holdout, options.seed)
        separate = None
        if validation is not None and not holdout:
            if label == "__label__":
                if not isinstance(validation, tuple) or len(validation) != 2:
                    raise FsaucError("With labels as an array, pass validation=(data, labels).")
                validation, _ = with_columns(validation[0], label=validation[1])
            text = [name for name, kind in selection.categories.items() if kind == "text"]
            held = open_source(validation, session, Expected(levels=dict.fromkeys(text, ())))
            separate = Table.of(held, replace(reader, group=None).columns)
        return cls(Table.of(source, reader.columns), selection, reader, separate)

    def identity(self, engine: Engine) -> dict[str, Any]:
        held: Any = self.reader.holdout
        if self.validation:
            held = self.validation.identity(replace(self.reader, group=None).columns, engine)
        return {"data": self.table.identity(self.reader.columns, engine), "validation": held}


def check_usable(columns: list[str], selection: Selection, place: str) -> None:
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in selection.left_out.items())
        raise FsaucError(
            f"No column of {place} can be a feature{f' ({reasons})' if reasons else ''}. "
            "Add columns of numbers or text."
        )


@dataclass(frozen=True)
class Feed:
    """How a worker turns a partition into the rows that the mathematics sees."""

    reader: Reader
    encoding: Encoding
    folded: bool  # Narrow data is made dense, so that all of it can be whitened.

    def rows(self, chunk: Chunk) -> Rows:
        rows = self.encoding.encode(chunk.batch)
        return rows.folded() if self.folded else rows

    @property
    def width(self) -> float:
        return self.encoding.terms if self.folded else self.encoding.width
