"""The model, as users read, score, edit and store it."""

import copyreg
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.data.labels import Labels
from fsauc_dist.model import lineage, model_file
from fsauc_dist.model.distributions import with_scores_moved
from fsauc_dist.model.editing import edited
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.inputs import map_rows
from fsauc_dist.model.parts import BASE
from fsauc_dist.model.purify import Purified, purify
from fsauc_dist.model.record import Support, Training, read_only
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.scorer import Scale
from fsauc_dist.model.served import Served
from fsauc_dist.model.summary import Facts, as_html, as_text, model_facts
from fsauc_dist.terms.encoding import Encoding

TRIAL_MODEL = "model.json"  # in a checkpoint of Tune's


@dataclass(frozen=True, eq=False, repr=False)
class Model(Served):
    """A sum of tables, whose value is the positive class's log-odds. It never changes."""

    encoding: Encoding
    w: Array  # a coefficient for each of the encoding's terms
    intercept: float
    labels: Labels
    training: Training
    support: Support | None = None  # None for a model stored in version 1, like the next
    distributions: dict[str, Any] | None = None  # of the training data, as JSON holds them
    # What each edited table gives to the base. Centring it again would change the effects typed.
    pinned: dict[str, float] = field(default_factory=dict)

    scale = Scale()

    def __post_init__(self) -> None:
        object.__setattr__(self, "w", read_only(self.w))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's file, which every later release can open."""
        return copyreg.__newobj__, (type(self),), model_file.dumps(self)  # type: ignore[attr-defined]

    def __setstate__(self, content: bytes) -> None:
        vars(self).update(vars(Model(*model_file.loads(content, "The pickled model")[0])))

    @property
    def model(self) -> "Model":
        return self

    scaled = model

    @cached_property
    def purified(self) -> Purified:
        """The tables as they are shown: see `purify`."""
        return purify(self)

    def rescaled(self, slope: float, shift: float) -> "Model":
        """The model whose score is slope · score + shift."""
        effects = [replace(e, spread=abs(slope) * e.spread) for e in self.training.effects]
        errors = {name: [abs(slope) * x for x in own] for name, own in self.training.errors.items()}
        stored = self.distributions
        return replace(
            self,
            w=slope * self.w,
            intercept=slope * self.intercept + shift,
            training=replace(self.training, effects=effects, errors=errors),
            distributions=stored and with_scores_moved(stored, slope, shift),
            pinned={name: slope * given for name, given in self.pinned.items()},
        )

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
        return Tables(self, self.scale)

    @property
    def importances(self) -> pd.Series:
        """By input column, the spreads of its tables, in log-odds. A cross's is shared equally."""
        found = dict.fromkeys(self.encoding.columns, 0.0)
        for effect in self.training.effects:
            part = self.purified.parts.get(effect.column)
            for column in (columns := part.columns if part else []):
                found[column] += effect.spread / len(columns)
        return (
            pd.Series(found, name="importance")
            .rename_axis("column")
            .sort_values(ascending=False, kind="stable")
        )

    @property
    def selection(self) -> pd.DataFrame:
        """For steps, by column: when it `entered`, its `gain`, `iv` and `vif`, and the `reason`."""
        rows = self.training.selection
        frame = pd.DataFrame(rows, columns=["column", "entered", "gain", "iv", "vif", "reason"])
        return frame.astype(
            {"entered": "Int64"} | dict.fromkeys(("gain", "iv", "vif"), float)
        ).set_index("column")

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round of growing tables, and then for each stage."""
        rows = self.training.history
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="stage"))

    @property
    def lineage(self) -> pd.DataFrame:
        """A row for each fit, update, edit and calibration, the oldest first."""
        return lineage.as_frame(self.training.lineage)

    def decision_function(
        self,
        data: Any,
        *,
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        where: Any = None,
    ) -> Any:
        """Log-odds: an array for data in memory, else a lazy Dask Series or Ray Dataset."""
        return map_rows(
            self, data, "score", self.scorer.scores, storage_options, csv_options, where
        )

    def contributions(
        self,
        data: Any,
        *,
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        where: Any = None,
    ) -> Any:
        """A column for each table, and `base`. Each row adds up to its log-odds.

        A DataFrame for data in memory, else a lazy Dask DataFrame or Ray Dataset.
        """
        splitter = self.purified.splitter
        names, values = [*splitter.names, BASE], splitter.with_base
        return map_rows(self, data, names, values, storage_options, csv_options, where)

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
        return map_rows(self, data, "probability", values, storage_options, csv_options, where)

    def scorecard(
        self,
        points: float = 600,
        odds: float = 50,
        pdo: float = 20,
        *,
        whole: bool = False,
        unseen: str = "neutral",
        codes: Mapping[str, Sequence[str]] | None = None,
    ) -> Scorecard:
        """The tables in points: `points` at `odds` to one against, and `pdo` more for double.

        With `whole`, each line is rounded, and a row's score is exactly the sum of its lines.
        A missing or unlisted value, where training had none, scores as the average row does
        ("neutral"), as its table's "worst" line, or is an "error". `codes` gives tables a reason
        code and its text, as in {"age": ("A01", "Too young")}.
        """
        return Scorecard(self, points, odds, pdo, whole, unseen, codes)

    def edit(self, tables: Mapping[str, pd.DataFrame | None]) -> "Model":
        """A new model with these tables replaced or, for None, dropped with all that read them.

        Each frame is a copy of `tables[name]`, with its `effect` changed.
        """
        return edited(self, self.tables.edit_of(tables))

    def calibrate(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        rate: float | None = None,
        engine: Any = "auto",
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        scratch: storage.Location | None = None,
        where: Any = None,
    ) -> "Model":
        """A new model with the same ranking, and probabilities fitted to this data in one read.

        With an offset, the log-odds are only shifted. So they are with `rate`, which is the mean
        probability wanted on these rows, and needs no labels.
        `label` and `weight` default to the model's. `weight=False` ignores its weights.
        """
        from fsauc_dist.scoring.recalibration import recalibrated

        return recalibrated(
            self, data, label, weight, rate, engine, storage_options, csv_options, scratch, where
        )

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
        return model_facts(self.encoding, self.labels, self.training, self.distributions)


def load(path: Any, *, storage_options: storage.StorageOptions = None) -> Any:
    """Open a model or a card that `save` wrote in any release, or a Tune trial's checkpoint."""
    if hasattr(path, "as_directory"):
        with path.as_directory() as folder:
            return load(storage.join(folder, TRIAL_MODEL))
    content = storage.read_bytes(path, storage_options)
    fields, card = model_file.loads(content, storage.redact(path))
    return Model(*fields).scorecard(**card) if card else Model(*fields)


def as_served(given: Served | storage.Location, storage_options: storage.StorageOptions) -> Served:
    """A model or a scorecard as it is, or the model in a file."""
    return given if isinstance(given, Served) else load(given, storage_options=storage_options)


Model.__module__ = "fsauc_dist"  # Pickles name it by its public path, which will not move.
