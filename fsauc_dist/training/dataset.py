"""The training data, opened: its partitions, and the columns to read from them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Kind, kind_of
from fsauc_dist.data.reader import Reader, Scan, digest
from fsauc_dist.data.selection import Selection, find_label, select_features
from fsauc_dist.data.sources.base import Expected, Partition, Source
from fsauc_dist.data.sources.open import open_source, with_columns
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, listing, warn
from fsauc_dist.model import model_file
from fsauc_dist.model.distributions import is_number
from fsauc_dist.model.inputs import open_for
from fsauc_dist.model.lineage import digested_columns
from fsauc_dist.model.model import Model
from fsauc_dist.options import HOLDOUT, Options
from fsauc_dist.training.overlap import without_learnt_rows
from fsauc_dist.training.periods import Timeline


@dataclass(frozen=True)
class Partitioned:
    place: str
    stamp: str | None
    partitions: list[Partition]
    portable: bool
    computed: bool  # as any partition is
    types: dict[str, str]  # of the columns that are read

    @classmethod
    def of(cls, source: Source, columns: list[str]) -> "Partitioned":
        partitions = source.partitions(columns)
        # One that waits on a worker is a handle, and is not computed again.
        computed = any(getattr(partition, "computed", False) for partition in partitions)
        types = {name: _type_name(source.schema.field(name).type) for name in columns}
        return cls(source.place, source.stamp, partitions, source.portable, computed, types)

    def identity(self, columns: list[str], engine: Engine) -> str:
        """Files are known by their names, sizes and stamps. Other data costs a read."""
        calls = ((partition, columns) for partition in self.partitions)
        text = self.stamp or str(list(engine.map(_digest, calls)))
        return hashlib.sha256(f"{columns}{text}".encode()).hexdigest()


def _type_name(dtype: pa.DataType) -> str:
    """All of a type that can change a model, and nothing of how Arrow lays it out."""
    if pa.types.is_dictionary(dtype):
        return f"{'ordered ' * dtype.ordered}category of {_type_name(dtype.value_type)}"
    if pa.types.is_timestamp(dtype):
        return f"timestamp in {dtype.tz or 'no zone'}"
    return str(dtype) if kind_of(dtype) is Kind.NUMBER else kind_of(dtype).value


def _digest(partition: Partition, columns: list[str]) -> int:
    return digest(partition.batches(columns, 32768))


@dataclass(frozen=True)
class Dataset:
    training: Partitioned
    selection: Selection
    reader: Reader
    validation: Partitioned | None
    init: Model | None = None  # The model that these rows update
    timeline: Timeline | None = None
    share: float = 1.0  # In a sweep's trial, of the rows that the winner will be fitted to
    last_met: float = -np.inf  # The last time, even of a row whose label is not yet due
    skipped: Sequence[str] = ()  # Warnings of the rows that are left out

    @classmethod
    def open(
        cls,
        data: Any,
        validation: Any,
        options: Options,
        session: Session,
        init: Model | None = None,
        kept: Sequence[str] = (),
    ) -> "Dataset":
        """Its partitions also have the `kept` columns, which training does not read."""
        holdout = HOLDOUT.checked("validation", validation) if isinstance(validation, Real) else 0.0
        dataset, source = cls.untimed(data, holdout, options, session, init, kept)
        reader, selection, label = dataset.reader, dataset.selection, dataset.reader.label
        if options.time is not None:
            dataset = dataset.timed(session.engine, source.schema.field(options.time).type)
            dataset = dataset._without_strays(session.engine)
        if init and options.skips_learnt_rows:
            dataset = without_learnt_rows(dataset, init, session.engine)
        if dataset.timeline:
            dataset = replace(dataset, last_met=dataset.timeline.last)
            dataset = dataset._labelled(options.label_delay, session.engine)
        if validation is None or holdout:
            return dataset
        if label == "__label__":
            if not isinstance(validation, tuple) or len(validation) != 2:
                raise FsaucError("With labels as an array, pass validation=(data, labels).")
            validation, _ = with_columns(validation[0], label=validation[1])
        levels = dict.fromkeys(selection.categories, ())
        expected = Expected(reader.features, reader.columns, levels)
        held = open_source(validation, replace(session, where=None), expected)
        # A sweep refits on these rows too, so the columns that only training needs are kept.
        names = [*reader.features, label, *(n for n in reader.columns if n in held.schema.names)]
        return replace(dataset, validation=Partitioned.of(held, list(dict.fromkeys(names))))

    @classmethod
    def untimed(
        cls,
        data: Any,
        holdout: float,
        options: Options,
        session: Session,
        init: Model | None,
        kept: Sequence[str] = (),
    ) -> tuple["Dataset", Source]:
        """The training data alone, of which no column is read in full."""
        source, selection, label = _select(data, options, session, init)
        reader = Reader(
            [*selection.columns, *filter(None, [options.offset])],
            label,
            options.weight,
            options.group,
            holdout,
            options.seed if holdout or options.terms != "steps" else 0,  # A card has no luck.
            labels=replace(init.labels, column=label) if init else None,
            time=options.time,
            digested=_digested(init, source) if init else (),
        )
        source.require(kept, "the amount")
        columns = list(dict.fromkeys([*reader.columns, *kept]))
        return cls(Partitioned.of(source, columns), selection, reader, None, init), source

    @property
    def validation_reader(self) -> Reader:
        """For separate validation data: all its rows are held out, with weights if it has them."""
        weighted = self.validation and self.reader.weight in self.validation.types
        reader = replace(self.reader, digested=(), weight=self.reader.weight if weighted else None)
        return replace(reader, holdout=1.0, group=None, time=None, held_from=None, period=None)

    def between(self, start: float, stop: float) -> "Dataset":
        """The rows from one time until another, without the partitions that have none of them."""
        assert self.timeline is not None
        every, spans = self.training.partitions, self.timeline.spans
        kept = [every[k] for k, first, last in spans if first < stop and last >= start]
        before, after = self.reader.period or (start, stop)
        reader = replace(self.reader, period=(max(start, before), min(stop, after)))
        return replace(self, training=replace(self.training, partitions=kept), reader=reader)

    def timed(self, engine: Engine, dtype: pa.DataType) -> "Dataset":
        """With the timeline of its rows. Any that are held out are the latest."""
        reader = self.reader
        timeline = Timeline.of(Scan(engine, enumerate(self.training.partitions)), reader, dtype)
        if reader.holdout and len(timeline.times):
            if not len(cuts := timeline.cuts([1 - reader.holdout])):
                raise FsaucError(
                    f"Column {reader.time!r} has one time for every row, so no later rows can be "
                    "held out. Leave time out, or pass other data as validation."
                )
            reader = replace(reader, held_from=float(cuts[0]))
        return replace(self, reader=reader, timeline=timeline)

    def _without_strays(self, engine: Engine) -> "Dataset":
        """One row from the far future would undo `label_delay`, and stop every later update."""
        assert self.timeline is not None
        if (first := (every := self.timeline).first_stray) is None:
            return self
        warning = (
            f"Training leaves out {every.rows[every.times >= first].sum():,.0f} of the rows, whose "
            f"{self.reader.time!r} is {every.text(first)} or later, far beyond all the others. "
            "Correct their times."
        )
        return replace(self.between(-np.inf, first).timed(engine, every.dtype), skipped=[warning])

    def _labelled(self, label_delay: str | float | None, engine: Engine) -> "Dataset":
        """Without the rows whose labels are not yet due at the last time."""
        assert self.timeline is not None
        if not (delay := self.timeline.length_of(label_delay)) or self.is_empty:
            return self
        own = replace(self, reader=replace(self.reader, gap=delay))._until(
            self.timeline.last, engine
        )
        if own.is_empty:
            problem = (
                f"label_delay leaves no rows to learn in {own.training.place}, whose last time is "
                f"{self.timeline.text(self.timeline.last)}. Give earlier rows too, or pass "
                "label_delay=False."
            )
            if not self.init:
                raise FsaucError(problem)
            own = replace(own, skipped=[*own.skipped, problem])
        return own

    @property
    def files(self) -> list[str]:
        """See `Partition.files`. A partition that waits on a worker has none."""
        parts = (part for part in self.training.partitions if isinstance(part, Partition))
        return sorted({file for part in parts for file in part.files()})

    def _until(self, last: float, engine: Engine) -> "Dataset":
        """With the rows whose labels are known at this time."""
        assert self.timeline is not None
        start = (self.reader.period or [-np.inf])[0]
        stop = np.nextafter(last - self.reader.gap, np.inf)
        own = replace(self, reader=replace(self.reader, period=(start, stop)))
        return own.timed(engine, self.timeline.dtype)

    @property
    def learnt(self) -> Timeline | None:
        """That of the training rows."""
        start = self.reader.held_from
        return self.timeline and self.timeline.before(
            np.inf if start is None else start - self.reader.gap
        )

    @property
    def is_empty(self) -> bool:
        """Whether it is known to have no training rows."""
        return not self.training.partitions or (
            self.learnt is not None and not len(self.learnt.times)
        )

    def with_held_out(self, engine: Engine) -> "Dataset":
        """With no rows held out, and any separate validation data after the rest."""
        reader, held = replace(self.reader, holdout=0.0, held_from=None), self.validation
        roles, extra = (reader.weight, reader.group, reader.time), held.partitions if held else []
        if held and (lacking := [name for name in roles if name and name not in held.types]):
            extra = []
            warn(
                f"The validation data has no column {listing(lacking)}, so the model is refitted "
                "without those rows. Add it to train on them too."
            )
        table = replace(self.training, partitions=[*self.training.partitions, *extra])
        whole = replace(self, training=table, reader=reader, validation=None)
        if not (self.timeline and extra):
            return whole
        whole = whole._until(np.inf, engine)
        return whole._until(whole.timeline.last, engine) if reader.gap and whole.timeline else whole

    def period_cuts(self, periods: int) -> Array:
        """The times that cut the training rows into so many equal periods."""
        return self.learnt.cuts(np.arange(1, periods) / periods) if self.learnt else np.empty(0)

    def identity(self, engine: Engine) -> dict[str, Any]:
        """What a checkpoint must share with this run, beside its options."""
        held: Any = self.reader.holdout
        if self.validation:
            held = self.validation.identity(self.validation_reader.columns, engine)
        return {
            "data": self.training.identity(self.reader.columns, engine),
            "validation": held,
            "init": self.init and hashlib.sha256(self.init.w.tobytes()).hexdigest(),
            # Format 3 has neither of these.
            "whole init": self.init and model_file.digest(self.init),
            "types": [self.training.types, self.validation and self.validation.types],
        }


def _select(
    data: Any, options: Options, session: Session, init: Model | None
) -> tuple[Source, Selection, str]:
    """The source, its features and its label."""
    roles = {role: getattr(options, role) for role in ("label", "weight", "group", "offset")}
    named = [name for name in (*roles.values(), options.time) if name is not None]
    categorical, features = options.categorical or [], options.features
    exclude = options.exclude or []
    if init:
        source = open_for([init], data, session, Expected(named=named))
        features, exclude = [n for n in init.encoding.columns if n != options.offset], []
        categorical = [axis.column for axis in init.encoding.axes if axis.known is not None]
    else:
        grouped = [n for n, bins in options.cuts if bins[:1] and isinstance(bins[0], list)]
        named += [*categorical, *(features or ()), *exclude, *(options.monotone or ())]
        levels = dict.fromkeys([*categorical, *grouped], ())
        source = open_source(data, session, Expected((), named, levels))
        categorical = [*categorical, *(name for name in grouped if name in source.schema.names)]
    roles["label"] = label = find_label(source, options.label, session.engine)
    if options.time is not None:
        source.require([options.time], "the time")
        dtype = source.schema.field(options.time).type
        if kind_of(dtype) not in (Kind.TIME, Kind.NUMBER, Kind.TEXT):
            raise FsaucError(
                f"Column {options.time!r} is {dtype}, so it cannot be the time. Use a timestamp, "
                "a date or a number."
            )
        if kind_of(dtype) is not Kind.TIME and options.time not in ((init and features) or ()):
            roles["time"] = options.time  # It has no cycles, and its value is never a feature.
    crossed = {name.rpartition(".")[0] for cross in options.crosses or () for name in cross}

    def timed(name: str) -> bool:
        return options.terms != "linear" or name in crossed

    if_empty = _column_types(init) if init else {}
    selection = select_features(source, roles, features, exclude, categorical, timed, if_empty)
    check_usable(selection.columns, selection, source.place)
    selection.announced.update(source.notes)
    unused = frozenset(source.schema.names) - {*selection.columns, *roles.values()}
    return source, replace(selection, unused=unused), label


def _digested(model: Model, source: Source) -> list[str]:
    """The model may have dropped these columns, but only they can show rows that it has had."""
    columns = digested_columns(model.training.lineage)
    return columns if set(columns) <= set(source.schema.names) - set(source.flaws) else []


def _column_types(model: Model) -> dict[str, pa.DataType]:
    """A type that each of the model's plain columns could have."""
    types = {}
    for axis in model.encoding.axes:
        if axis.name != axis.column:
            types[axis.column] = pa.timestamp("us")
        elif axis.known is not None or is_number(axis):
            types[axis.column] = pa.float64() if axis.known is None else pa.string()
    return types


def check_usable(columns: list[str], selection: Selection, place: str) -> None:
    if not columns:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in selection.left_out.items())
        raise FsaucError(
            f"No column of {place} can be a feature{f' ({reasons})' if reasons else ''}. "
            "Add columns of numbers or text."
        )
