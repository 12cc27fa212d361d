"""How a model meets data. `Model` adds what users do with one."""

import atexit
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

from scipy import sparse as sp

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.memory import SPARSE_COLUMN
from fsauc_dist.data.sources.open import in_memory, is_matrix, open_source
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.distributions import with_scores_moved
from fsauc_dist.model.parts import BASE
from fsauc_dist.model.purify import Purified, purify
from fsauc_dist.model.record import ModelFields
from fsauc_dist.model.scorer import Scorer, usual_shares
from fsauc_dist.terms.encoding import batch_rows


class Additive(ModelFields):
    """A score that is a sum of tables."""

    @cached_property
    def purified(self) -> Purified:
        return purify(self)

    @cached_property
    def scorer(self) -> Scorer:
        usual = usual_shares(self.encoding, self.w, self.training.rows, self.distributions)
        return Scorer(self.encoding, self.w, self.intercept, usual)

    def rescaled(self, slope: float, shift: float) -> Self:
        """The model whose score is slope · score + shift."""
        effects = [replace(e, spread=abs(slope) * e.spread) for e in self.training.effects]
        stored = self.distributions
        return replace(
            self,
            w=slope * self.w,
            intercept=slope * self.intercept + shift,
            training=replace(self.training, effects=effects),
            distributions=stored and with_scores_moved(stored, slope, shift),
            pinned={name: slope * given for name, given in self.pinned.items()},
        )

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


AnyModel = TypeVar("AnyModel", bound=Additive)
