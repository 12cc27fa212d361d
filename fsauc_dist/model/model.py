"""The model, as users read, score, edit and store it."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.engines.session import open_session
from fsauc_dist.export.exportable import Exportable
from fsauc_dist.export.parts import NamedTable
from fsauc_dist.model import lineage, model_file
from fsauc_dist.model.additive import Additive
from fsauc_dist.model.editing import edited
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.labelled import LabelledData, scoring_engine
from fsauc_dist.model.reasons import named_tables
from fsauc_dist.model.recalibration import recalibrated
from fsauc_dist.model.record import read_only
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.summary import Facts, as_html, as_text, model_facts


class Model(Additive, Exportable):
    """A sum of tables, whose value is the positive class's log-odds. It never changes."""

    @property
    def coefficients(self) -> pd.Series:
        """Log-odds per unit, by term. Terms of crosses and hashed columns appear if not zero."""
        names, values = self._coefficients
        return pd.Series(values, names.copy(), name="coefficient", copy=False)

    @cached_property
    def _coefficients(self) -> tuple[pd.Index, Array]:
        names, terms = self.encoding.describe(self.w)
        return pd.Index(names, name="term"), read_only(self.w[terms])

    @property
    def tables(self) -> Tables:
        """Name to DataFrame: each cell in the user's own values, with its `effect` and `rows`."""
        return Tables(self)

    @cached_property
    def parts(self) -> dict[str, NamedTable]:
        return named_tables(self.purified)

    @property
    def metadata(self) -> dict[str, str]:
        return {"lineage": json.dumps(self.training.lineage)}

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round of growing tables, and then for each stage."""
        rows = self.training.history
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="stage"))

    @property
    def lineage(self) -> pd.DataFrame:
        """A row for each fit, update, edit and calibration, the oldest first."""
        return lineage.as_frame(self.training.lineage)

    def predict_proba(
        self,
        data: Any,
        *,
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        where: Any = None,
    ) -> Any:
        """The positive class's probability, in the same forms as `decision_function`."""
        values = self.scorer.probabilities
        return self._map(data, "probability", values, storage_options, csv_options, where)

    def scorecard(
        self, points: float = 600, odds: float = 50, pdo: float = 20, *, whole: bool = False
    ) -> Scorecard["Model"]:
        """The tables in points: `points` at `odds` to one against, and `pdo` more for double.

        With `whole`, each line is rounded, and a row's score is exactly the sum of its lines.
        """
        return Scorecard(self, points, odds, pdo, whole)

    def edit(self, tables: Mapping[str, pd.DataFrame | None]) -> "Model":
        """A new model with these tables replaced or, for None, dropped.

        Each frame is a copy of `tables[name]`, with its `effect` changed.
        """
        return edited(self, self.tables.edit_of(tables))

    def calibrate(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        engine: Any = "auto",
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        scratch: storage.Location | None = None,
        where: Any = None,
    ) -> "Model":
        """A new model with the same ranking, and probabilities fitted to this data in one read.

        With an offset, the log-odds are only shifted.
        `label` and `weight` default to the model's. `weight=False` ignores its weights.
        """
        engine = scoring_engine(data, engine)
        with open_session(engine, storage_options, csv_options, scratch, where) as session:
            opened = LabelledData.open([self], data, session, label=label, weight=weight)
            return recalibrated(self, opened)

    def save(
        self, path: storage.Location, *, storage_options: storage.StorageOptions = None
    ) -> None:
        """Write versioned JSON, atomically, to a path or URL."""
        storage.write_bytes(path, model_file.dumps(self), storage_options)

    def summary(self) -> str:
        return as_text(self._facts())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        largest = [(effect.column, f"{effect.spread:.3f}") for effect in self.training.effects[:10]]
        effects = as_html(largest, "Spread of each table's effect, in log-odds")
        return as_html(self._facts(), "fsauc_dist model") + effects

    def _facts(self) -> Facts:
        return model_facts(self.encoding, self.labels, self.training)


def load(path: storage.Location, *, storage_options: storage.StorageOptions = None) -> Model:
    """Open a model that `Model.save` wrote, in this or any earlier release."""
    content = storage.read_bytes(path, storage_options)
    return Model(*model_file.loads(content, storage.redact(path)))


def as_model(model: Model | storage.Location, storage_options: storage.StorageOptions) -> Model:
    return model if isinstance(model, Model) else load(model, storage_options=storage_options)
