"""A model's methods that need only its score."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.errors import require
from fsauc_dist.export.one_row import row_scorer
from fsauc_dist.export.parts import NamedTable
from fsauc_dist.export.sql import to_sql
from fsauc_dist.export.sql_script import to_sql_script
from fsauc_dist.terms.encoding import Encoding

# Kept beside the models and not in them, so that a pickle never holds one.
_row_scorers: WeakKeyDictionary["Exportable", Callable[[Any], float]] = WeakKeyDictionary()


class Exportable:
    """A subclass gives the attributes and properties that come before `score_one`."""

    encoding: Encoding
    w: Array
    intercept: float

    output: ClassVar[str] = "score"  # Or "points", which have no probability
    adverse: ClassVar[int] = 1  # The sign of a contribution that is a loss

    @property
    def parts(self) -> Mapping[str, NamedTable]:
        """By name, in the order that settles equal losses."""
        raise NotImplementedError

    @property
    def metadata(self) -> Mapping[str, str]:
        """What ONNX stores as its metadata_props."""
        return {}

    def score_one(self, mapping: Mapping[str, Any]) -> float:
        """One row's log-odds, from its values by column. The first call prepares the others."""
        scorer = _row_scorers.get(self)
        if scorer is None:
            scorer = _row_scorers[self] = row_scorer(self.encoding, self.w, self.intercept)
        return scorer(mapping)

    def to_sql(self, dialect: str = "ansi") -> str:
        """One SQL expression for the log-odds, in ansi, spark, postgres, duckdb or sqlite."""
        return to_sql(self.encoding, self.w, self.intercept, dialect)

    def to_sql_script(
        self, source: str, dialect: str = "ansi", *, view: str = "scores", column: str = "score"
    ) -> str:
        """Statements that create lookup tables, and a view of the table `source` with its scores.

        Running them again replaces the view and its tables, whose names start with fsauc_<view>_.
        """
        return to_sql_script(self.encoding, self.w, self.intercept, source, dialect, view, column)

    def to_onnx(
        self, path: storage.Location, *, storage_options: storage.StorageOptions = None
    ) -> None:
        """Write a graph with an input for each column, and the outputs score and probability.

        Numbers and booleans are doubles, with NaN for missing. Text is strings, with "" for
        missing. Timestamps are int64 microseconds, with the lowest int64 (NaT) for missing.
        """
        require("onnx", "Writing ONNX", "onnx")
        from fsauc_dist.export.onnx_graph import to_onnx

        content = to_onnx(self.encoding, self.w, self.intercept)
        storage.write_bytes(path, content, storage_options)
