"""What a model and a scorecard have in common: a score on some scale, and its exports.

The exports are functions of these classes, in the folder above. They are imported at first use.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fsauc_dist import storage
from fsauc_dist.errors import require
from fsauc_dist.model.reasons import Reasons, checked_count
from fsauc_dist.model.scorer import Scale, Scorer, usual_shares

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model


class Served:
    scale: Scale

    @property
    def model(self) -> Model:
        """The model in log-odds."""
        raise NotImplementedError

    @property
    def scaled(self) -> Model:
        """The model whose score is on this object's `scale`."""
        raise NotImplementedError

    @cached_property
    def scorer(self) -> Scorer:
        """As much of it as a worker needs."""
        scaled = self.scaled
        usual = usual_shares(scaled.encoding, scaled.w, scaled.training.rows, scaled.distributions)
        return Scorer(scaled.encoding, scaled.w, scaled.intercept, usual, self.scale)

    @cached_property
    def reasons(self) -> Reasons:
        return Reasons.of(self.scaled.purified, self.scale)

    def score_one(self, mapping: Mapping[str, Any]) -> float:
        """One row's score, from its values by column. The first call prepares the others."""
        return self.scale.dtype(self._row_scorer(mapping))

    def reasons_one(self, mapping: Mapping[str, Any], reasons: int = 4) -> dict[str, Any]:
        """One row's reasons, under the names of the columns that `predict` writes."""
        return self._row_reasons(mapping, checked_count(reasons))

    @cached_property
    def _row_scorer(self) -> Callable[[Any], float]:
        from fsauc_dist.export.one_row import row_scorer

        return row_scorer(self.scaled)

    @cached_property
    def _row_reasons(self) -> Callable[[Any, int], dict[str, Any]]:
        from fsauc_dist.export.one_row import row_reasons

        return row_reasons(self)

    def to_sql(self, dialect: str = "ansi") -> str:
        """One SQL expression for the score, in ansi, spark, postgres, duckdb or sqlite."""
        from fsauc_dist.export.sql import to_sql

        return to_sql(self, dialect)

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
        from fsauc_dist.export.sql_script import to_sql_script

        column = self.scale.output if column is None else column
        return to_sql_script(self, source, dialect, view, column, checked_count(reasons))

    def to_onnx(
        self, path: storage.Location, *, storage_options: storage.StorageOptions = None
    ) -> None:
        """Write a graph with an input for each column, and the outputs score and probability.

        A card's only output is points. Numbers, booleans and durations (in days) are doubles, with
        NaN for missing. Text is strings, with "" for missing. Timestamps are int64 microseconds,
        with the lowest int64 (NaT) for missing. Lists are (rows, items), and "" pads tokens.
        """
        require("onnx", "Writing ONNX", "onnx")
        from fsauc_dist.export.onnx_graph import to_onnx

        storage.write_bytes(path, to_onnx(self), storage_options)
