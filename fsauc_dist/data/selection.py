"""Which column is the label, and which are features."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.data.columns import Kind, is_list, kind_of, level_kind, number_kind
from fsauc_dist.data.levels import LevelCounts
from fsauc_dist.data.sources.base import Partition, Source
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError, listing, warn

NO_VALUES = "it has no values"
NO_REPEATS = "no value repeats"
PRIVATE = "each value is that of one group, or of one row and its copies"
NOT_TEXT = "it holds bytes that are not text"


@dataclass(frozen=True)
class Selection:
    numbers: list[str]
    categories: dict[str, str]  # by column: text, number, boolean or tokens
    vectors: list[str]
    times: list[str]
    left_out: dict[str, str]  # by column, the reason
    named: frozenset[str]  # The user asked for these, so leaving one out is an error.
    announced: set[str] = field(default_factory=set)  # Their source has warned of these.
    kinds: dict[str, str] = field(default_factory=dict)  # of numbers that are booleans or durations
    precisions: dict[str, str] = field(default_factory=dict)  # of float32 and float16 columns
    unused: frozenset[str] = (
        frozenset()
    )  # The data's columns that `features` or `exclude` leave out

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.vectors, *self.times]

    @property
    def width(self) -> int:
        """A guess at the values in a row."""
        return len(self.columns) + 256 * len(self.vectors)

    def among(self, columns: Collection[str]) -> "Selection":
        numbers, vectors, times = (
            [n for n in names if n in columns] for names in (self.numbers, self.vectors, self.times)
        )
        categories = {name: kind for name, kind in self.categories.items() if name in columns}
        own = numbers, categories, vectors, times
        return Selection(
            *own, self.left_out, self.named, kinds=self.kinds, precisions=self.precisions
        )


def find_label(source: Source, label: str | None, engine: Engine) -> str:
    if label is not None:
        source.require([label], "the label")
        return label
    names = source.schema.names
    usual = [name for name in names if name.casefold() in ("label", "target", "y")]
    if len(usual) == 1:
        return usual[0]
    if usual:
        raise FsaucError(f"Any of {listing(usual)} could be the label. Pass label= to choose.")
    scalars = [
        column.name
        for column in source.schema
        if kind_of(column.type) in (Kind.NUMBER, Kind.TEXT) and column.name not in source.flaws
    ]
    first = source.partitions(scalars)[0]
    found = engine.result(engine.submit(_two_valued, first, scalars))
    hint = f"Columns with two values: {listing(found, 20)}." if found else source.listing()
    raise FsaucError(f"No column is called label, target or y. Pass label= to name it. {hint}")


def _two_valued(partition: Partition, columns: list[str]) -> list[str]:
    """Judged by one partition, which may hold only one class: such columns come last."""
    met: dict[str, set[object]] = {name: set() for name in columns}
    for batch in partition.batches(columns, 32768):
        for name in list(met):
            met[name].update(pc.unique(batch.table[name]).drop_null()[:3].to_pylist())
            if len(met[name]) > 2:
                del met[name]
    return [name for count in (2, 1) for name, values in met.items() if len(values) == count]


def select_features(
    source: Source,
    roles: dict[str, str | None],
    features: Sequence[str] | None,
    exclude: Sequence[str],
    categorical: Sequence[str],
    timed: Callable[[str], bool],
    if_empty: Mapping[str, pa.DataType],
) -> Selection:
    """`roles` gives the label, weight and group columns, which are never features.

    `timed` says whether a timestamp is to be used. `if_empty` gives the types of columns that
    are kept even with no values.
    """
    for role, name in roles.items():
        source.require([] if name is None else [name], f"the {role}")
    for option, names in ("features", features or ()), ("categorical", categorical):
        source.require(names, option)
        for role, name in roles.items():
            if name in names:
                raise FsaucError(f"Column {name!r} is the {role}, so remove it from {option}.")
    source.require(exclude, "exclude")

    types = dict(zip(source.schema.names, source.schema.types, strict=True))
    types |= {n: dtype for n, dtype in if_empty.items() if kind_of(types[n]) is Kind.EMPTY}
    selection = Selection([], {}, [], [], {}, frozenset([*(features or ()), *categorical]))
    for name in dict.fromkeys(features) if features is not None else types:
        dtype, kind = types[name], kind_of(types[name])
        if name in roles.values():
            continue
        if name in exclude:
            selection.left_out[name] = "excluded"
        elif name in source.optional and name not in selection.named:
            if source.optional[name]:
                selection.left_out[name] = source.optional[name]
        elif kind is Kind.TIME and timed(name) and name not in categorical:
            selection.times.append(name)
        elif kind in (Kind.OTHER, Kind.EMPTY, Kind.TIME):
            reason = NO_VALUES if kind is Kind.EMPTY else f"its type is {dtype}"
            leave_out(selection, name, source.flaws.get(name, reason))
            if name in source.flaws:
                warn(f"{source.flaws[name]} It is left out.")
        elif kind is Kind.VECTOR and name not in categorical:
            selection.vectors.append(name)
        elif kind is Kind.VECTOR:
            if not (is_list(dtype) and pa.types.is_integer(dtype.value_type)):
                raise FsaucError(
                    f"Column {name!r} is {kind.value} that are not integers, so it cannot be "
                    "categorical. If they are ids, cast them to integers or to text."
                )
            selection.categories[name] = "tokens"
        elif kind is Kind.NUMBER and name not in categorical and not pa.types.is_dictionary(dtype):
            selection.numbers.append(name)
            if number_kind(dtype) != "number":
                selection.kinds[name] = number_kind(dtype)
            if dtype in (pa.float16(), pa.float32()):
                selection.precisions[name] = f"float{dtype.bit_width}"
        else:
            selection.categories[name] = level_kind(dtype)
    source.check_text([name for name in selection.categories if name not in categorical])
    return selection


def leave_out(selection: Selection, name: str, reason: str) -> None:
    """One that the user asked for is an error, unless it merely has no level to list."""
    if name in selection.named and reason not in (NO_REPEATS, PRIVATE):
        raise FsaucError(
            f"Column {name!r} cannot be a feature: {reason.rstrip('.')}. "
            "Convert it to numbers or text, or do not ask for it."
        )
    selection.left_out[name] = reason


def why_no_levels(counts: LevelCounts) -> str:
    """The reason to leave out a category of which no level can be stored."""
    most_rows = pc.max(counts.table.drop_null()["rows"]).as_py() or 0
    return (NO_VALUES, NO_REPEATS, PRIVATE)[min(most_rows, 2)] if counts.readable else NOT_TEXT
