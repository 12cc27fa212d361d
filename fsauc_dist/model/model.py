"""The model, and scoring with it."""

import atexit
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd
from scipy import sparse as sp

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.labels import Labels
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.memory import SPARSE_COLUMN
from fsauc_dist.data.sources.open import in_memory, is_matrix, open_source
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.session import Session, open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.export.exportable import Exportable
from fsauc_dist.model import model_file
from fsauc_dist.model.labelled import LabelledData, scoring_engine
from fsauc_dist.model.purify import BASE, Purified, purify
from fsauc_dist.model.recalibration import recalibrated
from fsauc_dist.model.record import Training
from fsauc_dist.model.scorer import Scorer, usual_shares
from fsauc_dist.model.summary import Facts, as_html, as_text, model_facts
from fsauc_dist.model.support import Support
from fsauc_dist.model.tables import Scorecard, Tables, read_only
from fsauc_dist.terms.encoding import Encoding, batch_rows


@dataclass(frozen=True, eq=False, repr=False)
class Model(Exportable):
    """A sum of tables, whose value is the positive class's log-odds. It cannot be edited."""

    encoding: Encoding
    w: Array  # a coefficient for each of the encoding's terms
    intercept: float
    labels: Labels
    training: Training
    support: Support | None = None  # None for a model stored in version 1, like the next
    distributions: dict[str, Any] | None = None  # of the training data, as JSON holds them

    def __post_init__(self) -> None:
        object.__setattr__(self, "w", read_only(self.w))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self))  # without caches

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
    def purified(self) -> Purified:
        return purify(self)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.encoding, self.w, self.intercept, usual_shares(self))

    @property
    def history(self) -> pd.DataFrame:
        """A row for each stage."""
        history = self.training.history
        return pd.DataFrame(history, pd.RangeIndex(1, len(history) + 1, name="stage"))

    def decision_function(
        self,
        data: Any,
        *,
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        where: Any = None,
    ) -> Any:
        """Log-odds: an array for data in memory, else a lazy Dask Series or Ray Dataset."""
        return self._map(data, "score", self.scorer.scores, storage_options, csv_options, where)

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
        return self._map(data, names, values, storage_options, csv_options, where)

    def scorecard(self, points: float = 600, odds: float = 50, pdo: float = 20) -> Scorecard:
        """The tables in points: `points` at `odds` to one against, and `pdo` more for double."""
        return Scorecard(self, points, odds, pdo)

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

    @property
    def batch_rows(self) -> int:
        return batch_rows(self.encoding.width)

    def score_batch(self, batch: Batch) -> Array:
        return self.scorer.scores(self.encoding.encode(batch))

    def known_levels(self) -> dict[str, Collection[str | None]]:
        return {a.column: a.known for a in self.encoding.axes if a.known is not None}

    def open(self, data: Any, session: Session, expected: Expected | None = None) -> Source:
        """Open data to be scored, reading it as the training data was read."""
        expected = expected or Expected()
        needed = list(dict.fromkeys([*self.encoding.columns, *expected.needed]))
        expected = replace(
            expected, needed=needed, levels={**expected.levels, **self.known_levels()}
        )
        return open_source(self.conform(data), session, expected)

    def conform(self, data: Any) -> Any:
        """A matrix has no names to match, so check its width. Either storage will do."""
        if not is_matrix(data) or data.ndim != 2:
            return data
        if self.encoding.columns == [SPARSE_COLUMN]:
            return sp.csr_array(data)
        names = [*self.encoding.columns, *self.training.left_out]
        numbered = all(re.fullmatch(r"x\d+", name) for name in names)
        if numbered and not self.training.options["features"] and len(names) != data.shape[1]:
            raise FsaucError(
                f"The matrix has {data.shape[1]:,} columns, but the model was trained on "
                f"{len(names):,}. Pass the same columns, in the same order."
            )
        return data.toarray() if sp.issparse(data) else data

    def _map(
        self,
        data: Any,
        name: str | list[str],
        values: Callable[[Rows], Array],
        storage_options: storage.StorageOptions,
        csv_options: dict[str, Any] | None,
        where: Any,
    ) -> Any:
        columns = self.encoding.columns
        source: Source
        if in_memory(data) and where is None:
            source = self.open(data, None)  # type: ignore[arg-type]
        else:
            with local_engine() as engine, ExitStack() as cleanup:
                source = self.open(
                    data, Session(engine, storage_options, csv_options, None, cleanup, where)
                )
                atexit.register(cleanup.pop_all().close)  # A lazy result needs CSV's Parquet copy.
        shape = (0,) if isinstance(name, str) else (0, len(name))
        mapper = partial(self.scorer.map, values, shape, source.place)
        return source.map_rows(mapper, columns, self.batch_rows, name)


def load(path: storage.Location, *, storage_options: storage.StorageOptions = None) -> Model:
    """Open a model that `Model.save` wrote, in this or any earlier release."""
    content = storage.read_bytes(path, storage_options)
    return Model(*model_file.loads(content, storage.redact(path)))


def as_model(model: Model | storage.Location, storage_options: storage.StorageOptions) -> Model:
    return model if isinstance(model, Model) else load(model, storage_options=storage_options)
