"""The training data, opened: its partitions, and the columns to read from them."""

import hashlib
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Reader, digest
from fsauc_dist.data.selection import Selection, find_label, select_features
from fsauc_dist.data.sources.base import Expected, Partition, Source
from fsauc_dist.data.sources.open import open_source, with_columns
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.options import HOLDOUT, Options
from fsauc_dist.terms.calendar import CYCLES
from fsauc_dist.training.holding import Holding, hold
from fsauc_dist.training.update import Update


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
    update: Update | None = None
    holding: Holding | None = None

    @classmethod
    def open(
        cls,
        data: Any,
        validation: Any,
        options: Options,
        session: Session,
        update: Update | None = None,
        computed: bool = False,
    ) -> "Dataset":
        holdout = HOLDOUT.checked("validation", validation) if isinstance(validation, Real) else 0.0
        categorical, features, exclude = (
            options.categorical or [],
            options.features,
            options.exclude or [],
        )
        roles = {"label": options.label, "weight": options.weight, "group": options.group}
        named = [name for name in roles.values() if name is not None]
        if update:
            source = update.model.open(data, session, Expected(named=named))
            features, exclude = update.model.encoding.columns, []
            categorical = [a.column for a in update.model.encoding.axes if a.known is not None]
        else:
            named += [*categorical, *(features or ()), *exclude, *(options.monotone or ())]
            source = open_source(data, session, Expected((), named, dict.fromkeys(categorical, ())))
        source = source.as_computed() if computed else source
        roles["label"] = label = find_label(source, options.label, session.engine)
        crossed = [name for cross in options.crosses or () for name in cross]

        def timed(name: str) -> bool:
            return options.terms != "linear" or any(n.rpartition(".")[0] == name for n in crossed)

        if_empty = update.column_types() if update else {}
        selection = select_features(source, roles, features, exclude, categorical, timed, if_empty)
        check_usable(selection.columns, selection, source.place)
        selection.announced.update(source.notes)
        if not update:
            _check_shape(selection, options, roles)
        group, labels = (
            options.group,
            replace(update.model.labels, column=label) if update else None,
        )
        reader = Reader(
            selection.columns, label, options.weight, group, holdout, options.seed, labels=labels
        )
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
            held = held.as_computed() if computed else held
            grouped = group in held.schema.names  # Only a sweep's refit needs it there.
            separate = Partitioned.of(
                held, (reader if grouped else replace(reader, group=None)).columns
            )
        return cls(Partitioned.of(source, reader.columns), selection, reader, separate, update)

    def held(self, options: Options, engine: Engine) -> "Dataset":
        """With the pilot's partitions in memory. Tables are chosen from more rows."""
        share = 2 if options.uses_tables or self.update else 1
        return replace(
            self, holding=hold(self.training.partitions, self.reader.columns, engine, share)
        )

    def coalesced(self, engine: Engine) -> "Dataset":
        return replace(self, holding=self.holding and self.holding.coalesced(engine))

    @property
    def partitions(self) -> list[Any]:
        return (
            self.holding.in_place_of(self.training.partitions)
            if self.holding
            else self.training.partitions
        )

    @property
    def held_whole(self) -> frozenset[int]:
        return self.holding.whole if self.holding else frozenset()

    def unheld_share(self, counts: Array) -> float:
        """The share of the rows that a scan must read from their source."""
        return 1 - float(counts[list(self.held_whole)].sum() / counts.sum())

    def identity(self, engine: Engine) -> dict[str, Any]:
        held: Any = self.reader.holdout
        if self.validation:
            held = self.validation.identity(replace(self.reader, group=None).columns, engine)
        data = self.training.identity(self.reader.columns, engine)
        return {"data": data, "validation": held, "init": self.update and self.update.identity}


def _check_shape(selection: Selection, options: Options, roles: dict[str, str | None]) -> None:
    cycles = [f"{name}.{cycle}" for name in selection.times for cycle in (*CYCLES, "weekday")]
    simple = [name for name, kind in selection.categories.items() if kind != "tokens"]
    crossable, crosses = [*selection.numbers, *simple, *cycles], options.crosses or ()
    for name in selection.columns:
        parts = name.split(" × ")
        chosen = options.terms in ("pairs", "tables") and set(parts) <= set(crossable)
        if name in cycles or (len(parts) > 1 and (chosen or parts in map(list, crosses))):
            raise FsaucError(
                f"Column {name!r} has the name of a table that is made from other columns. "
                "Rename it, or exclude it."
            )
    reasons = selection.left_out | {name: f"it is the {role}" for role, name in roles.items()}
    for option, names, usable in (
        ("crosses", [name for cross in crosses for name in cross], crossable),
        ("monotone", options.monotone or (), selection.numbers),
    ):
        for name in names:
            if name not in usable:
                why = reasons.get(name, "there is no such feature")
                if name in selection.columns:
                    why = f"it is {'a category' if name in simple else 'a timestamp or a list'}"
                hint = suggestion(name, usable) or f" The choices are {listing(usable, 20)}."
                hint = hint if usable else " It takes plain columns, not lists or sparse rows."
                raise FsaucError(f"{option} cannot use {name!r}: {why}.{hint}")


def check_usable(columns: list[str], selection: Selection, place: str) -> None:
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in selection.left_out.items())
        raise FsaucError(
            f"No column of {place} can be a feature{f' ({reasons})' if reasons else ''}. "
            "Add columns of numbers or text."
        )
