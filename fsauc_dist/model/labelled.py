"""Labelled data, opened for models to score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fsauc_dist.data.reader import Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.open import engine_for, in_memory, with_columns
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model


def scoring_engine(data: Any, engine: Any) -> Any:
    """Data in memory is scored sooner than it is sent."""
    return "local" if engine == "auto" and in_memory(data) else engine_for(data, engine)


@dataclass(frozen=True)
class LabelledData:
    source: Source
    reader: Reader
    scan: Scan
    names: dict[str, Any]  # of the columns, by role. One given as an array has a made-up name.

    @classmethod
    def open(
        cls, models: Sequence["Model"], data: Any, session: Session, **roles: Any
    ) -> "LabelledData":
        """The roles are `label`, `weight` and any others. The first model gives the defaults."""
        model, label, weight = models[0], roles["label"], roles["weight"]
        if weight is None and model.training.options["weight"] != "__weight__":
            weight = model.training.options["weight"]
        roles["label"] = model.labels.column if label is None else label
        roles["weight"] = None if weight is False else weight
        data, names = with_columns(model.conform(data), **roles)
        others = {k: v for k, v in names.items() if v is not None and k not in ("label", "weight")}
        features = [column for model in models for column in model.encoding.columns]
        expected = Expected(
            needed=features,
            named=[name for name in names.values() if name],
            levels={name: known for m in models for name, known in m.known_levels().items()},
            kept=[others["by"]] if "by" in others else [],
        )
        source = model.open(data, session, expected)
        if names["label"] == "__label__" and "__label__" not in source.schema.names:
            raise FsaucError("This model's labels were given as an array. Pass label= here too.")
        source.require([names["label"]], "the label")
        source.require([names["weight"]] if names["weight"] else [], "the weight (or pass False)")
        for role, name in others.items():
            source.require([name], repr(role))
        reader = Reader(
            [*features, *others.values(), *source.copies.values()],
            names["label"],
            names["weight"],
            batch_rows=min(model.batch_rows for model in models),
            labels=replace(model.labels, column=names["label"]),
        )
        scan = Scan(session.engine, list(enumerate(source.partitions(reader.columns))))
        return cls(source, reader, scan, names)
