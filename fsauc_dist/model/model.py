"""The model, and scoring with it."""

import atexit
import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp
from scipy.special import expit

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.labels import Labels
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.memory import SPARSE_COLUMN
from fsauc_dist.data.sources.open import in_memory, is_matrix, open_source
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError
from fsauc_dist.export.exportable import Exportable
from fsauc_dist.model import model_file
from fsauc_dist.model.record import Training
from fsauc_dist.model.summary import Facts, as_html, as_text, model_facts
from fsauc_dist.model.support import Support
from fsauc_dist.terms.encoding import Encoding, batch_rows


@dataclass(frozen=True, eq=False, repr=False)
class Model(Exportable):
    """A linear function of encoded columns, whose value is the positive class's log-odds."""

    encoding: Encoding
    w: Array  # a coefficient for each of the encoding's terms
    intercept: float
    labels: Labels
    training: Training
    support: Support | None = None  # None for a model stored in version 1, like the next
    distributions: dict[str, Any] | None = None  # of the training data, as JSON holds them

    @cached_property
    def coefficients(self) -> pd.Series:
        """Log-odds per unit, by term. Hashed and sparse terms appear only if not zero."""
        names, terms = self.encoding.describe(self.w)
        return pd.Series(self.w[terms], pd.Index(names, name="term"), name="coefficient")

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
        return self._map(data, "score", storage_options, csv_options, where)

    def predict_proba(
        self,
        data: Any,
        *,
        storage_options: storage.StorageOptions = None,
        csv_options: dict[str, Any] | None = None,
        where: Any = None,
    ) -> Any:
        """The positive class's probability, in the same forms as `decision_function`."""
        return self._map(data, "probability", storage_options, csv_options, where)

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
        effects = as_html(largest, "Spread of each column's effect, in log-odds")
        return as_html(self._facts(), "fsauc_dist model") + effects

    def _facts(self) -> Facts:
        return model_facts(self.encoding, self.labels, self.training)

    @property
    def batch_rows(self) -> int:
        return batch_rows(self.encoding.width)

    def score_batch(self, batch: Batch) -> Array:
        return self.encoding.encode(batch).scores(self.w) + self.intercept

    def open(self, data: Any, session: Session, expected: Expected | None = None) -> Source:
        """Open data to be scored, reading it as the training data was read."""
        levels = {a.column: a.known for a in self.encoding.axes if a.known is not None}
        expected = replace(expected or Expected(), needed=self.encoding.columns, levels=levels)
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
        name: str,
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
        return source.map_rows(partial(_score, self, name), columns, self.batch_rows, name)


def _score(model: Model, name: str, batches: Iterable[Batch]) -> Array:
    scores = np.concatenate([np.empty(0), *map(model.score_batch, batches)])
    return expit(scores) if name == "probability" else scores


def load(path: storage.Location, *, storage_options: storage.StorageOptions = None) -> Model:
    """Open a model that `Model.save` wrote, in this or any earlier release."""
    content = storage.read_bytes(path, storage_options)
    return Model(*model_file.loads(content, storage.redact(path)))


def as_model(model: Model | storage.Location, storage_options: storage.StorageOptions) -> Model:
    return model if isinstance(model, Model) else load(model, storage_options=storage_options)
