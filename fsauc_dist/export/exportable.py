"""A model's methods that need only its score."""

from fsauc_dist.core.jit import Array
from fsauc_dist.export.sql import to_sql
from fsauc_dist.terms.encoding import Encoding


class Exportable:
    encoding: Encoding
    w: Array
    intercept: float

    def to_sql(self, dialect: str = "ansi") -> str:
        """One SQL expression for `decision_function`. The dialect is ansi or spark."""
        return to_sql(self.encoding, self.w, self.intercept, dialect)
