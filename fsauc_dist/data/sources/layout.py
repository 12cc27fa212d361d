"""One schema for files that may disagree about their columns."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from fsauc_dist.data.columns import Kind, conflict, kind_of
from fsauc_dist.data.sources.arrow_types import decoded, widened


@dataclass
class Layout:
    """The columns of some files, under the names that the data set as a whole gives them."""

    place: str  # the first of those files
    stored: dict[str, str]  # each column's name in the files
    types: dict[str, pa.DataType]  # of those columns, and of the Hive keys
    empty: set[str]  # those with no value
    files: int = 0
    absent: dict[str, pa.DataType] = field(default_factory=dict)  # to be filled with nulls

    @cached_property
    def renamed(self) -> dict[str, str]:
        return {name: own for name, own in self.stored.items() if name != own}


def unify(layouts: list[Layout]) -> tuple[pa.Schema, dict[str, str]]:
    """All files' columns, and the conflicts, which matter only for the columns in use."""
    types: dict[str, pa.DataType] = {}
    first: dict[str, str] = {}  # where each column first has values
    flaws: dict[str, str] = {}
    for layout in layouts:
        for name, dtype in layout.types.items():
            if name in layout.empty or kind_of(dtype) is Kind.EMPTY:  # A writer guessed its type.
                if name not in types or kind_of(types[name]) is Kind.EMPTY:
                    types[name] = dtype
            elif name not in first:
                types[name], first[name] = dtype, layout.place
            elif dtype == types[name]:
                continue
            elif message := conflict(name, dtype, layout.place, types[name], first[name]):
                flaws.setdefault(name, message)
            elif (both := widened(types[name], dtype)) is not None:
                types[name] = both
            elif pa.types.is_temporal(dtype):
                flaws.setdefault(
                    name,
                    f"Column {name!r} is {dtype} in {layout.place} but {types[name]} in "
                    f"{first[name]}. Cast it, or pass exclude=[{name!r}].",
                )
    return pa.schema(types), flaws


def fill_gaps(
    layouts: list[Layout], schema: pa.Schema, needed: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Set what each layout lacks. Return the errors and the warnings, by column."""
    types = dict(zip(schema.names, map(decoded, schema.types), strict=True))
    gaps: dict[str, list[Layout]] = {}
    flaws: dict[str, str] = {}
    for layout in layouts:
        for name in (types.keys() - layout.types.keys()) | layout.empty:
            gaps.setdefault(name, []).append(layout)
            if name not in layout.types or decoded(layout.types[name]) != types[name]:
                layout.absent[name] = types[name]
            if name not in layout.types and name in needed:
                flaws.setdefault(
                    name,
                    f"The model needs column {name!r}, which is not in {layout.place}. "
                    "Add it there, or leave that file out.",
                )
    notes = {}
    for name, lacking in gaps.items():
        if len(lacking) < len(layouts):
            more = sum(layout.files for layout in lacking) - 1
            notes[name] = (
                f"is absent or empty in {lacking[0].place}{f' and {more:,} more' * bool(more)}, "
                "and counts as missing there. Check that it was not renamed or lost."
            )
    return flaws, notes
