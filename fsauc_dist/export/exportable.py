"""The methods by which a model or a card is served elsewhere."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.errors import require
from fsauc_dist.export.one_row import row_reasons, row_scorer
from fsauc_dist.export.parts import Formula, NamedTable, checked_count
from fsauc_dist.export.sql import to_sql
from fsauc_dist.export.sql_script import to_sql_script
from fsauc_dist.terms.encoding import Encoding

# Kept beside the models and not in them, so that a pickle never holds one.
_row_scorers: WeakKeyDictionary["Exportable", Callable[[Any], float]] = WeakKeyDictionary()
_row_reasons: WeakKeyDictionary["Exportable", Callable[[Any, int], Any]] = WeakKeyDictionary()


class Exportable:
    """A subclass gives the attributes and properties that come before `score_one`."""

    encoding: Encoding
    w: Array
    intercept: float

    output: ClassVar[str] = "score"  # Or "points", which have no probability
    dtype: type = float  # Or int, for whole points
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
        """One row's score, from its values by column. The first call prepares the others."""
        scorer = _row_scorers.get(self)
        if scorer is None:
            scorer = _row_scorers[self] = row_scorer(self.encoding, self.w, self.intercept)
        return self.dtype(scorer(mapping))

    def reasons_one(self, mapping: Mapping[str, Any], reasons: int = 4) -> dict[str, Any]:
        """One row's reasons, under the names of the columns that `predict` writes."""
        finder = _row_reasons.get(self)
        if finder is None:
            finder = row_reasons(self.parts, self.adverse, self.encoding.columns)
            _row_reasons[self] = finder
        return finder(mapping, checked_count(reasons))

    def to_sql(self, dialect: str = "ansi") -> str:
        """One SQL expression for the score, in ansi, spark, postgres, duckdb or sqlite."""
        return to_sql(self._formula(), dialect)

    def to_sql_script(
        self,
        source: str,
        dialect: str = "ansi",
        *,
        view: str = "scores",
        column: str | None = None,
        reasons: int | None = 0,
    ) -> str:
        """Statements that create lookup tables, and a view of the table `source` with its scores.

        The new `column` is score, or for a card, points. `reasons` adds those of `predict`.
        Running them again replaces the view and its tables, whose names start with fsauc_<view>_.
        """
        count, column = checked_count(reasons), self.output if column is None else column
        names = source, dialect, view, column
        return to_sql_script(self._formula(), *names, count, self.parts, self.adverse)

    def _formula(self) -> Formula:
        means = {id(part.terms[0][0]): part.folded for part in self.parts.values() if part.folded}
        terms = [(t, self.w[span], means.get(id(t), 0.0)) for t, span in self.encoding.spans()]
        base = self.intercept + sum(mean for *_, mean in terms)
        return Formula(self.encoding, terms, base, self.dtype is int)

    def to_onnx(
        self, path: storage.Location, *, storage_options: storage.StorageOptions = None
    ) -> None:
        """Write a graph with an input for each column, and the outputs score and probability.

        A card's only output is points. Numbers, booleans and durations (in days) are doubles, with
        NaN for missing. Text is strings, with "" for missing. Timestamps are int64 microseconds,
        with the lowest int64 (NaT) for missing.
        """
        require("onnx", "Writing ONNX", "onnx")
        from fsauc_dist.export.onnx_graph import to_onnx

        content = to_onnx(self.encoding, self.w, self.intercept, self.output, self.metadata)
        storage.write_bytes(path, content, storage_options)
