"""Opening data for a model, so that it is read as the training data was."""

from __future__ import annotations

import atexit
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from scipy import sparse as sp

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.sources.base import Expected, Names, Source
from fsauc_dist.data.sources.memory import SPARSE_COLUMN
from fsauc_dist.data.sources.open import in_memory, is_matrix, open_source
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model


def open_for(
    models: list[Model], data: Any, session: Session | None, expected: Expected | None = None
) -> Source:
    """A source that has these models' columns, with their categories read as text."""
    axes = [axis for model in models for axis in model.encoding.axes]
    needed = list(dict.fromkeys(column for axis in axes for column in axis.columns))
    levels = {axis.column: axis.known for axis in axes if axis.known is not None}
    expected = replace(expected or Expected(), needed=needed, levels=levels)
    return open_source(conformed(models[0], data), session, expected)


def conformed(model: Model, data: Any) -> Any:
    """A matrix has no names to match, so its width is checked. It may be dense or sparse."""
    if not is_matrix(data) or data.ndim != 2:
        return data
    if model.encoding.columns == [SPARSE_COLUMN]:
        return sp.csr_array(data)
    names = [*model.encoding.columns, *model.training.left_out]
    numbered = all(re.fullmatch(r"x\d+", name) for name in names)
    if numbered and not model.training.options["features"] and len(names) != data.shape[1]:
        raise FsaucError(
            f"The matrix has {data.shape[1]:,} columns, but the model was trained on "
            f"{len(names):,}. Pass the same columns, in the same order."
        )
    return data.toarray() if sp.issparse(data) else data


def map_rows(
    model: Model,
    data: Any,
    name: Names,
    values: Callable[[Rows], Array],
    storage_options: storage.StorageOptions,
    csv_options: dict[str, Any] | None,
    where: Any,
) -> Any:
    """`values` of each row: at once for data in memory, and otherwise lazily."""
    if in_memory(data) and where is None:
        source = open_for([model], data, None)
    else:
        with local_engine() as engine, ExitStack() as cleanup:
            session = Session(engine, storage_options, csv_options, None, cleanup, where)
            source = open_for([model], data, session)
            atexit.register(cleanup.pop_all().close)  # A lazy result needs CSV's Parquet copy.
    shape = (0,) if isinstance(name, str) else (0, len(name))
    mapper = partial(model.scorer.map, values, shape, source.place)
    return source.map_rows(mapper, model.encoding.columns, model.encoding.batch_rows, name)
