"""What exports are told of a model's named tables, and what every form of the reasons shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

MAX_REASONS = 1000
LEAST = 1e-9  # A smaller loss is rounding, and no reason.
BETWEEN = " × "  # the steps on a cross's axes


@dataclass(frozen=True)
class NamedTable:
    """A table as users see it. A row's contribution is the sum of its `terms`, less the `mean`."""

    # The encoding's own tables, with weights. A cross also lists the tables that took a gift
    # from it, each with minus the gift.
    terms: Sequence[tuple[Table, Array]]
    mean: float
    # The axes that name a row's step, if any. Each has a name for every position, rounded down,
    # and then one for position −1.
    steps: Sequence[tuple[Axis, Sequence[str]]]

    @property
    def folded(self) -> float:
        """The mean, if SQL takes it out of each cell so that the cells read as they are printed."""
        return self.mean if len(self.terms) == 1 and self.terms[0][0].form is Form.POINT else 0.0


@dataclass(frozen=True)
class Formula:
    """A score as SQL writes it: the base, and each of the encoding's tables less its mean."""

    encoding: Encoding
    terms: list[tuple[Table, Array, float]]
    base: float
    whole: bool


def checked_count(reasons: int | None) -> int:
    count = 0 if reasons is None else reasons
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 <= count <= MAX_REASONS:
        raise FsaucError(
            f"reasons must be a whole number from 0 to {MAX_REASONS:,}, not {reasons!r}."
        )
    return int(count)


def reason_columns(rank: int) -> tuple[str, str, str]:
    """Those of the table's name, the row's step in it, and the loss.

    >>> reason_columns(1)
    ('reason_1', 'reason_1_step', 'reason_1_lost')
    """
    return f"reason_{rank}", f"reason_{rank}_step", f"reason_{rank}_lost"
