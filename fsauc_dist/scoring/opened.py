"""Data, opened for models to score."""

from dataclasses import dataclass, replace
from typing import Any

from fsauc_dist.data.reader import Reader, Scan
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.open import engine_for, in_memory, with_columns
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.inputs import conformed, open_for
from fsauc_dist.model.model import Model

_PURPOSES = {"label": "the label", "weight": "the weight (or pass False)"}


def scoring_engine(data: Any, engine: Any) -> Any:
    """Data in memory is scored sooner than it is sent."""
    return "local" if engine == "auto" and in_memory(data) else engine_for(data, engine)


@dataclass(frozen=True)
class ScoredData:
    source: Source
    names: dict[str, Any]  # of the columns, by role. One given as an array has a made-up name.
    by: list[str]  # the columns that name segments

    @classmethod
    def open(
        cls, models: list[Model], data: Any, session: Session, by: Any = None, **roles: Any
    ) -> "ScoredData":
        """Each role is a column's name, an array or None. `by` may also be a list of those."""
        keys = {f"by{k or ''}": key for k, key in enumerate(listed(by))}
        data, names = with_columns(conformed(models[0], data), **roles, **keys)
        named = [name for name in names.values() if name]
        expected = Expected(named=named, kept=list(dict.fromkeys(names[key] for key in keys)))
        source = open_for(models, data, session, expected)
        for role, name in names.items():
            if name == "__label__" and name not in source.schema.names:
                raise FsaucError(
                    "This model's labels were given as an array. Pass label= here too."
                )
            purpose = "'by'" if role in keys else _PURPOSES.get(role, repr(role))
            source.require([] if name is None else [name], purpose)
        return cls(source, names, list(expected.kept))


@dataclass(frozen=True)
class LabelledData(ScoredData):
    reader: Reader
    scan: Scan
    session: Session

    @classmethod
    def open(
        cls, models: list[Model], data: Any, session: Session, by: Any = None, **roles: Any
    ) -> "LabelledData":
        """The roles are `label`, `weight` and any others. The first model gives the defaults."""
        model, label, weight = models[0], roles["label"], roles["weight"]
        if weight is None and model.training.options["weight"] != "__weight__":
            weight = model.training.options["weight"]
        roles["label"] = model.labels.column if label is None else label
        roles["weight"] = None if weight is False else weight
        opened = ScoredData.open(models, data, session, by, **roles)
        source, names = opened.source, opened.names
        others = [v for k, v in names.items() if v is not None and k not in _PURPOSES]
        features = [column for model in models for column in model.encoding.columns]
        reader = Reader(
            [*features, *others, *source.copies.values()],
            names["label"],
            names["weight"],
            batch_rows=min(model.encoding.batch_rows for model in models),
            labels=replace(model.labels, column=names["label"]),
        )
        scan = Scan(session.engine, list(enumerate(source.partitions(reader.columns))))
        return cls(source, names, opened.by, reader, scan, session)


def listed(by: Any) -> list[Any]:
    return [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
