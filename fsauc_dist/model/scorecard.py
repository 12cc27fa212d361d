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

from fsauc_dist import storage
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.model import model_file
from fsauc_dist.model.editing import Edit, edited, with_amounts
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.lineage import edits_in_force
from fsauc_dist.model.parts import can_miss
from fsauc_dist.model.reasons import OTHER
from fsauc_dist.model.scorer import Scale
from fsauc_dist.model.served import Served
from fsauc_dist.model.tables import carries_constant, lines_of, step_texts
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.table import Table

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

_POLICIES = "neutral", "worst", "error"


class Scorecard(Tables, Served):
    """The tables in points. More points mean that the positive class is less likely."""

    unit = "points"
    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's would compare DataFrames.

    def __init__(
        self,
        model: Model,
        points: float,
        odds: float,
        pdo: float,
        whole: bool,
        unseen: str = "neutral",
        codes: Any = None,
    ) -> None:
        for name, value in ("points", points), ("odds", odds), ("pdo", pdo):
            least = -math.inf if name == "points" else 0
            if not isinstance(value, Real) or not least < float(value) < math.inf:
                wanted = "a number above 0" if least == 0 else "a finite number"
                raise FsaucError(f"{name} must be {wanted}, not {value!r}.")
        if unseen not in _POLICIES:
            raise FsaucError(f"unseen must be one of {listing(_POLICIES)}, not {unseen!r}.")
        settings = {"points": float(points), "odds": float(odds), "pdo": float(pdo)}
        slope, codes = -pdo / math.log(2), _checked_codes(model, codes or {})
        scale = Scale(
            "points", slope, points + slope * math.log(odds), bool(whole), settings, unseen, codes
        )
        self._model = _as_it_stands(model) if whole or unseen != "neutral" else model
        scaled = self._model.rescaled(scale.slope, scale.shift)
        super().__init__(_with_policy(_rounded(scaled) if whole else scaled, unseen), scale)

    @property
    def keywords(self) -> dict[str, Any]:
        """Those of `Model.scorecard` that make this card."""
        scale = self.scale
        return {
            **scale.settings,
            "whole": scale.whole,
            "unseen": scale.unseen,
            "codes": scale.codes,
        }

    def of(self, model: Model) -> Scorecard:
        """The like card of another model, such as this one's after an edit or an update."""
        codes = {name: code for name, code in self.scale.codes.items() if name in model.tables}
        keywords: dict[str, Any] = self.keywords | {"codes": codes}
        return model.scorecard(**keywords)

    def save(
        self, path: storage.Location, *, storage_options: storage.StorageOptions = None
    ) -> None:
        """Write the model's file, with the scale, rounding, policy and codes. `load` opens it."""
        storage.write_bytes(path, model_file.dumps(self.model, self.keywords), storage_options)

    def bands(
        self, data: Any, label: Any = None, *, width: float | None = None, **options: Any
    ) -> pd.DataFrame:
        """A row for each band of points, from `low` up to but not at `high`, the lowest first.

        `approved` is the share of rows with at least `low` points, and `bad_rate` is theirs. Bands
        are `width` points wide, by default `pdo`. The `options` are those of `evaluate`.
        """
        from fsauc_dist.scoring.evaluate import evaluate

        return evaluate(self, data, label, **options).bands(width)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's file, and the call that makes this card of it."""
        return methodcaller("scorecard", **self.keywords), (self.model,)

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
        return self.of(self.edited(self.edit_of(tables)))

    def edited(self, edit: Edit) -> Model:
        """The model after an edit in points. Lines that it leaves alone are not rounded."""
        slope, shift = self.scale.slope, self.scale.shift
        back = 1 / slope, -shift / slope
        return edited(self.model, edit.scaled(*back), self.scaled.rescaled(*back))

    def _typed(self, points: Any) -> Any:
        """A Ray Dataset cannot be cast, and holds its whole points as doubles."""
        return points.astype(self.scale.dtype) if hasattr(points, "astype") else points


def _checked_codes(model: Model, codes: Any) -> dict[str, list[str]]:
    example = "as in codes={'age': ('A01', 'Too young')}"
    for name, pair in codes.items() if isinstance(codes, Mapping) else [(None, codes)]:
        if not (name and isinstance(pair, list | tuple) and len(pair) == 2 and all(pair)):
            raise FsaucError(f"codes gives each table a code and a text, {example}, not {pair!r}.")
        if name not in model.tables:
            raise FsaucError(
                f"codes names {name!r}, which is no table.{suggestion(name, model.tables)}"
            )
    return {name: [*map(str, pair)] for name, pair in codes.items()}


def _with_policy(card: Model, policy: str) -> Model:
    """For each column's missing, special and unlisted values, where no training row had one.

    A line that an edit has set keeps its points.
    """
    changed, refused = {}, []
    edits = edits_in_force(card.training.lineage)
    typed = {(name, step) for edit in edits for name, step, *_ in edit["lines"]}
    for name, part in card.purified.parts.items() if policy != "neutral" else ():
        table, span = part.spans[-1]
        sparse = table.form is Form.BAG or (table.kept is not None and part.axes[1:])
        if sparse or part.axes[0].fixed:
            continue
        if part.spans[1:] or not part.step_axes or not card.support:
            raise FsaucError(
                f"Table {name!r} has no line for a missing or unlisted value, so unseen={policy!r} "
                "cannot apply. Train with terms='steps'."
            )
        lines = lines_of(card.purified, part)
        free = np.array([(name, step) not in typed for step in (*step_texts(lines.labels), OTHER)])
        unmet = np.r_[np.zeros(len(lines.rows), bool), lines.unseen is not None]
        for axis, places in zip(part.axes, table.cells(lines.terms - span.start), strict=True):
            cells, apart = (
                [-1] * int(can_miss(Table((axis,))) and free[-1]),
                len(getattr(axis, "apart", ())),
            )
            for cell in (k for k, label in enumerate(axis.labels()) if k < apart or label is None):
                if not lines.rows[own := places == cell].any() and free[:-1][own].all():
                    unmet[:-1] |= own
                    cells.append(cell)
            refused += [(axis, cells)] * bool(cells)
        changed[name] = np.where(unmet & free, lines.effect[lines.rows > 0].min(), np.nan)
    if policy == "error":
        return replace(card, encoding=replace(card.encoding, refused=refused))
    return with_amounts(card, changed) if changed else card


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
