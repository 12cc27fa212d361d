"""A model's tables in points."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, Generic

import numpy as np
import pandas as pd

from fsauc_dist.errors import FsaucError
from fsauc_dist.export.exportable import Exportable
from fsauc_dist.export.parts import NamedTable
from fsauc_dist.model.additive import Additive, AnyModel
from fsauc_dist.model.editing import Edit, edited
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.reasons import named_tables
from fsauc_dist.model.tables import carries_constant
from fsauc_dist.terms.axis import Form


class Scorecard(Tables, Exportable, Generic[AnyModel]):
    """The tables in points. More points mean that the positive class is less likely."""

    unit = output = "points"
    adverse = -1
    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's would compare DataFrames.

    def __init__(
        self, model: AnyModel, points: float, odds: float, pdo: float, whole: bool
    ) -> None:
        for name, value in ("points", points), ("odds", odds), ("pdo", pdo):
            least = -math.inf if name == "points" else 0
            if not isinstance(value, Real) or not least < float(value) < math.inf:
                wanted = "a number above 0" if least == 0 else "a finite number"
                raise FsaucError(f"{name} must be {wanted}, not {value!r}.")
        self.scale = {"points": float(points), "odds": float(odds), "pdo": float(pdo)}
        self.whole = bool(whole)
        self.slope = -pdo / math.log(2)
        self.shift = points + self.slope * math.log(odds)
        self.model: AnyModel = (
            _as_it_stands(model) if whole else model
        )  # in log-odds, and not rounded
        scaled = self.model.rescaled(self.slope, self.shift)
        super().__init__(_rounded(scaled) if whole else scaled)
        self.dtype = int if whole else float
        self.encoding, self.w = self.additive.encoding, self.additive.w
        self.intercept = self.additive.intercept

    @cached_property
    def parts(self) -> dict[str, NamedTable]:
        return named_tables(self.additive.purified)

    @property
    def metadata(self) -> dict[str, str]:
        lineage = self.model.training.lineage
        return {"lineage": json.dumps(lineage), "scorecard": json.dumps(self.scale)}

    def contributions(self, data: Any, **access: Any) -> Any:
        """Each row's points from each table, and `base`, as `Model.contributions` gives them."""
        return self._typed(self.additive.contributions(data, **access))

    def score(self, data: Any, **access: Any) -> Any:
        """Each row's total points, in the forms of `Model.decision_function`."""
        return self._typed(self.additive.decision_function(data, **access))

    def edit(self, tables: Mapping[str, pd.DataFrame | None]) -> "Scorecard[AnyModel]":
        """As `Model.edit`, with `points` changed. The new card's `model` is the edited model."""
        return Scorecard(self.edited(self.edit_of(tables)), **self.scale, whole=self.whole)

    def edited(self, edit: Edit) -> AnyModel:
        """The model after an edit in points. Lines that it leaves alone are not rounded."""
        return edited(self.model, edit.scaled(1 / self.slope, -self.shift / self.slope))

    def _typed(self, points: Any) -> Any:
        """A Ray Dataset cannot be cast, and holds its whole points as doubles."""
        return points.astype(self.dtype) if hasattr(points, "astype") else points


def _as_it_stands(model: AnyModel) -> AnyModel:
    """With no cross purified, so that a row with an unlisted level finds its points printed too."""
    return replace(model, pinned={name: part.mean for name, part in model.purified.parts.items()})


def _rounded(card: Additive) -> Additive:
    """Every printed amount is rounded. Doubles add whole numbers exactly, in any order."""
    w, pinned = np.rint(card.w), {}
    for name, part in card.purified.parts.items():
        for table, _ in part.spans:
            if table.smooth or (table.form is not Form.POINT and table.axes[0].known is None):
                raise FsaucError(
                    f"Table {name!r} is not made of flat steps, so a row's points from it cannot "
                    "be whole. Train with terms='steps', drop the table, or leave out whole."
                )
        pinned[name] = float(np.rint(part.mean))
        if carries_constant(part):
            span = part.spans[-1][1]
            w[span] = np.rint(card.w[span] - part.mean) + pinned[name]
    intercept = float(np.rint(card.purified.splitter.base)) - sum(pinned.values())
    return replace(card, w=w + 0.0, intercept=intercept, pinned=pinned)
