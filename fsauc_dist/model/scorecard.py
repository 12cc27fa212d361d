"""A model's tables in points."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fsauc_dist.errors import FsaucError
from fsauc_dist.model.editing import Edit, edited
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.scorer import Scale
from fsauc_dist.model.served import Served
from fsauc_dist.model.tables import carries_constant
from fsauc_dist.terms.axis import Form

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model


class Scorecard(Tables, Served):
    """The tables in points. More points mean that the positive class is less likely."""

    unit = "points"
    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's would compare DataFrames.

    def __init__(self, model: Model, points: float, odds: float, pdo: float, whole: bool) -> None:
        for name, value in ("points", points), ("odds", odds), ("pdo", pdo):
            least = -math.inf if name == "points" else 0
            if not isinstance(value, Real) or not least < float(value) < math.inf:
                wanted = "a number above 0" if least == 0 else "a finite number"
                raise FsaucError(f"{name} must be {wanted}, not {value!r}.")
        settings = {"points": float(points), "odds": float(odds), "pdo": float(pdo)}
        slope = -pdo / math.log(2)
        scale = Scale("points", slope, points + slope * math.log(odds), bool(whole), settings)
        self._model = _as_it_stands(model) if whole else model
        scaled = self._model.rescaled(scale.slope, scale.shift)
        super().__init__(_rounded(scaled) if whole else scaled, scale)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's file, and the call that makes this card of it."""
        return methodcaller("scorecard", **self.scale.settings, whole=self.scale.whole), (
            self.model,
        )

    def __setstate__(self, old: dict[str, Any]) -> None:
        """Only the pickles of format 3's release have a state."""
        vars(self).update(vars(Scorecard(old["model"], **old["scale"], whole=old["whole"])))

    @property
    def model(self) -> Model:
        """The card's model, in log-odds and not rounded."""
        return self._model

    def contributions(self, data: Any, **access: Any) -> Any:
        """Each row's points from each table, and `base`, as `Model.contributions` gives them."""
        return self._typed(self.scaled.contributions(data, **access))

    def score(self, data: Any, **access: Any) -> Any:
        """Each row's total points, in the forms of `Model.decision_function`."""
        return self._typed(self.scaled.decision_function(data, **access))

    def edit(self, tables: Mapping[str, pd.DataFrame | None]) -> Scorecard:
        """As `Model.edit`, with `points` changed. The new card's `model` is the edited model."""
        model = self.edited(self.edit_of(tables))
        return Scorecard(model, **self.scale.settings, whole=self.scale.whole)

    def edited(self, edit: Edit) -> Model:
        """The model after an edit in points. Lines that it leaves alone are not rounded."""
        slope, shift = self.scale.slope, self.scale.shift
        return edited(self.model, edit.scaled(1 / slope, -shift / slope))

    def _typed(self, points: Any) -> Any:
        """A Ray Dataset cannot be cast, and holds its whole points as doubles."""
        return points.astype(self.scale.dtype) if hasattr(points, "astype") else points


def _as_it_stands(model: Model) -> Model:
    """With no cross purified, so that a row with an unlisted level finds its points printed too."""
    return replace(model, pinned={name: part.mean for name, part in model.purified.parts.items()})


def _rounded(card: Model) -> Model:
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
