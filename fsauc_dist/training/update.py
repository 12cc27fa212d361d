"""A model as the prior of a fit to new rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.core.logistic import Fitted
from fsauc_dist.data.labels import key_of
from fsauc_dist.data.profile import Profile
from fsauc_dist.data.reader import Chunk
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.distributions import is_number
from fsauc_dist.model.model import Model
from fsauc_dist.model.support import Support
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.reshape import (
    interpolated,
    occurring,
    paired,
    term_places,
    with_levels,
    with_slices,
)
from fsauc_dist.training.choose import MAX_CROSS
from fsauc_dist.training.rungs import Rungs, SampleRows


def widened(model: Model, profile: Profile, chunks: Sequence[Chunk]) -> tuple[Model, Array]:
    """The same scores, with terms at zero for the levels, gaps and slices of more rows.

    Also gives the places of the model's own terms.
    """
    old, support = model.encoding, model.support
    assert support is not None
    encoding = with_levels(old, {n: c.levels for n, c in profile.categories.items()}, profile.gaps)
    sliced = [table for table in encoding.tables if table.kept is not None]
    found = zip(*(occurring(sliced, chunk.batch) for chunk in chunks), strict=True)
    encoding = with_slices(encoding, [np.concatenate(keys) for keys in found], MAX_CROSS)
    places, by_term = term_places(old, encoding), np.zeros((3, encoding.terms))
    by_term[:, places] = model.w, support.rows, support.curvature
    rungs: list[Any] = [[([], 1.0)] for _ in encoding.tables]
    for k, own in zip(paired(old, encoding), support.rungs, strict=True):
        rungs[k] = own
    support = Support(by_term[1].astype(np.float32), by_term[2].astype(np.float32), rungs)
    return replace(model, encoding=encoding, w=by_term[0], support=support), places


@dataclass(frozen=True)
class Update:
    """The old weights are the prior's centre, and `decay` times their curvature its precision."""

    model: Model
    decay: float

    def __post_init__(self) -> None:
        if self.model.support is None:
            raise FsaucError(
                "This model was stored in version 1, which does not say how many rows stand "
                "behind each term, so it cannot be updated. Train it again, once, without init."
            )

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The given options, with the model's own in place of any that are at their defaults."""
        model, merged = self.model, dict(given)
        for name, value in model.training.options.items():
            option, default = DECLARED.get(name), MODEL_DEFAULTS.get(name)
            if name in ("weight", "group") and value == f"__{name}__":
                continue  # It was an array, of other rows.
            if (
                option
                and option.shapes
                and given[name] != default
                and option.checked(name, given[name]) != value
            ):
                raise FsaucError(
                    f"An update keeps the model's columns and tables, so {name} must stay "
                    f"{value!r}. Leave it out, or train without init."
                )
            if given.get(name) == default and not (option and option.solves):
                merged[name] = value
        if merged["label"] == "__label__" and given["label"] is None:
            raise FsaucError("This model's labels were given as an array. Pass label= here too.")
        if given["positive"] is not None and key_of(given["positive"]) != key_of(
            model.labels.positive
        ):
            raise FsaucError(
                f"The model's positive class is {model.labels.positive!r}. Leave positive out."
            )
        return merged

    @property
    def rows(self) -> float:
        """The old rows that still count."""
        return self.decay * self.model.training.rows

    def column_types(self) -> dict[str, pa.DataType]:
        """A type that each of the model's plain columns could have."""
        types = {}
        for axis in self.model.encoding.axes:
            if axis.name != axis.column:
                types[axis.column] = pa.timestamp("us")
            elif axis.known is not None or is_number(axis):
                types[axis.column] = pa.float64() if axis.known is None else pa.string()
        return types

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.model.w.tobytes()).hexdigest()

    def rungs(self, profile: Profile, chunks: Sequence[Chunk]) -> Rungs:
        """Each table as its rungs again. The finest holds the old weights."""
        model, _ = widened(self.model, profile, chunks)
        assert model.support is not None
        tables, ridges, centres, precisions = [], [], [], []
        for (fine, span), ladder in zip(model.encoding.spans(), model.support.rungs, strict=True):
            curvature = model.support.curvature[span].astype(float)
            for knots, ridge in ladder:
                points = iter(knots)
                axes: list[Any] = [
                    (axis, next(points) if axis.smooth else None) for axis in fine.axes
                ]
                table = replace(fine, axes=tuple(replace(a, knots=k) if k else a for a, k in axes))
                tables.append(table)
                ridges.append(ridge)
                if not table.shared:
                    centres.append(np.zeros(table.size) if any(knots) else model.w[span])
                    precisions.append(
                        self.decay * interpolated(curvature, table, fine, transposed=True)
                    )
        signs = dict(model.training.options.get("monotone") or {})
        old = np.concatenate(centres), np.concatenate(precisions)
        return Rungs(Encoding(tables, model.encoding.nonzeros), ridges, signs, old)

    @staticmethod
    def fit(sample: SampleRows, rungs: Rungs) -> Fitted:
        """Put the prior of the dense terms in the sample's units, and fit from its centre."""
        assert rungs.old is not None
        (centre, precision), d = rungs.old, len(sample.scale)
        centre[:d] /= sample.scale
        precision[:d] *= sample.scale**2
        intercept = sample.prior_odds - sample.design(rungs.encoding).scores(centre).mean()
        return sample.logistic(rungs).fit(centre, intercept, 40)

    def remembered(self, encoding: Encoding) -> Array:
        """(2, terms): the old rows and curvature that still count, by the updated model's terms."""
        assert self.model.support is not None
        kept, support = np.zeros((2, encoding.terms)), self.model.support
        kept[:, term_places(self.model.encoding, encoding)] = support.rows, support.curvature
        return self.decay * kept
