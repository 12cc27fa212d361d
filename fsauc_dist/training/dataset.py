"""The training data, opened: its partitions, and the columns to read from them."""

import hashlib
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from fsauc_dist.data.reader import Reader, digest
from fsauc_dist.data.selection import Selection, find_label, select_features
from fsauc_dist.data.sources.base import Expected, Partition, Source
from fsauc_dist.data.sources.open import open_source, with_columns
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import HOLDOUT, Options


@dataclass(frozen=True)
class Partitioned:
    place: str
    stamp: str | None
    partitions: list[Partition]
    portable: bool

    @classmethod
    def of(cls, source: Source, columns: list[str]) -> "Partitioned":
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
    training: Partitioned
    selection: Selection
    reader: Reader
    validation: Partitioned | None

    @classmethod
    def open(cls, data: Any, validation: Any, options: Options, session: Session) -> "Dataset":
        holdout = HOLDOUT.checked("validation", validation) if isinstance(validation, Real) else 0.0
        categorical = options.categorical or []
        named = options.label, options.weight, options.group, *categorical
        named += (*(options.features or ()), *(options.exclude or ()))
        expected = Expected((), [n for n in named if n is not None], dict.fromkeys(categorical, ()))
        source = open_source(data, session, expected)
        label = find_label(source, options.label, session.engine)
        selection = select_features(
            source,
            {"label": label, "weight": options.weight, "group": options.group},
            options.features,
            options.exclude or [],
            categorical,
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
            expected = Expected(
                selection.columns, reader.columns, dict.fromkeys(selection.categories, ())
            )
            held = open_source(validation, session, expected)
            grouped = group in held.schema.names  # Only a sweep's refit needs it there.
            separate = Partitioned.of(
                held, (reader if grouped else replace(reader, group=None)).columns
            )
        return cls(Partitioned.of(source, reader.columns), selection, reader, separate)

    def identity(self, engine: Engine) -> dict[str, Any]:
        held: Any = self.reader.holdout
        if self.validation:
            held = self.validation.identity(replace(self.reader, group=None).columns, engine)
        return {"data": self.training.identity(self.reader.columns, engine), "validation": held}


def check_usable(columns: list[str], selection: Selection, place: str) -> None:
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in selection.left_out.items())
        raise FsaucError(
            f"No column of {place} can be a feature{f' ({reasons})' if reasons else ''}. "
            "Add columns of numbers or text."
        )
