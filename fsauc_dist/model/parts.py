"""An encoding's tables under the names by which users know them."""

from collections import Counter
from collections.abc import Collection

from fsauc_dist.core.jit import Array
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

BASE = "base"
Span = tuple[Table, slice]


def unlike(name: str, taken: Collection[str]) -> str:
    """A user's name for something that sits beside names of ours.

    >>> unlike("base", ["base"]), unlike("age", ["base"])
    ('base (column)', 'age')
    """
    return unlike(f"{name} (column)", taken) if name in taken else name


def named_spans(encoding: Encoding) -> dict[str, list[Span]]:
    """Each table that users see, as the encoding's tables that make it up.

    A column's line or curve is one table with its indicators, such as that of a gap. Hashed columns
    that share their terms are one table too, as a term has no column of its own.
    """
    groups: list[list[Span]] = []
    latest: dict[str, list[Span]] = {}
    group: list[Span] = []
    for table, span in encoding.spans():
        if not table.shared:
            group = latest.get(table.name, [])
            if not group or group[-1][0].form is not Form.DENSE or len(table.axes) > 1:
                groups.append(group := [])
                latest[table.name] = group
        group.append((table, span))

    named: dict[str, list[Span]] = {}
    met: Counter[str] = Counter()
    for spans in groups:
        name = " + ".join(dict.fromkeys(table.name for table, _ in spans))
        met[name] += 1
        numbered = name if met[name] == 1 else f"{name} ({met[name]})"
        named[unlike(unlike(numbered, [BASE]), named)] = spans
    return named


def can_miss(table: Table) -> bool:
    """Whether a row can be in none of the table's listed cells."""
    return table.kept is not None or any(
        axis.known is not None and axis.unlisted < 0 for axis in table.axes
    )


def total_of(counts: Array, encoding: Encoding, recorded: float) -> float:
    """What `counts` by term come to over all the rows, if a table that misses no row can say."""
    least = recorded
    for table, span in encoding.spans():
        if table.axes[0].measured:
            return float(counts[span.start])
        if table.form is Form.POINT and table.listed:
            found = float(counts[span].sum(dtype=float))
            if not can_miss(table):
                return found
            least = max(least, found)
    return least
