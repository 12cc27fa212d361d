"""Choosing a scorecard's columns one by one, and the record of why each was taken or left."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.model.frames import evidence
from fsauc_dist.tables.cutting import RIDGE, Cut, StepColumn, probe_axis
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.store import ShardStore
from fsauc_dist.terms.binning import NumberBinning
from fsauc_dist.terms.table import Table

_A_DIGIT = 0.4  # nats that one more digit in an edge must gain, on small data
_LUCK = 4.5  # and a table. It does not depend on the columns, or one that is left out would matter.
_TURNS = 12  # Tables are added, or exchanged, about a twelfth of their number at a time.
_COPY = 0.7  # The correlation above which a column is a near copy of another's table


Entries = dict[str, bool]  # The columns that have ever entered, and whether each still may


class Stepper:
    def __init__(
        self, prepared: Prepared, draft: Draft, shards: ShardStore, entries: Entries
    ) -> None:
        self._entries = entries
        reading, binnings = prepared.reading, draft.coder.binnings
        self._draft, self._options = draft, reading.run.options
        self._probes = [Ladder.of(Table((probe_axis(b.axis),)), []) for b in binnings]
        probing = self._probing()
        counts = probing.support(shards)[2:].T
        self._total, by_code = counts[0], probing.by_ladder(counts)[draft.plain_count :]
        self._counts = {b.name: own for b, own in zip(binnings, by_code, strict=False)}
        size = 2 * reading.counts.prod(dtype=float) / reading.counts.sum()
        digit_cost = _A_DIGIT * max(size / reading.ratio / 10_000, 1)
        # Other folds come from a hash of the whole row, which every column and spelling would move.
        by_folds = prepared.dated or self._options.group
        self._columns = {
            b.name: StepColumn(
                b,
                self._counts[b.name][:, 0] / self._total[0],
                self._options,
                isinstance(b, NumberBinning) or b.name in prepared.start.ordered,
                digit_cost,
                None if by_folds else reading.survey.copies.usual,
            )
            for b in binnings
        }
        self._codes = dict(zip(self._columns, prepared.codes(draft.coder), strict=True))
        self._times = None
        if reading.reader.time:
            self._times = np.concatenate([reading.reader.times(x.batch) for x in reading.reference])

    def _probing(self) -> Draft:
        """With a table of zeros over each column's codes, whose sums are then at hand."""
        ladders, plain = self._draft.ladders, self._draft.plain_count
        return replace(self._draft, ladders=[*ladders[:plain], *self._probes, *ladders[plain:]])

    def _sums(self, rows: ShardStore) -> dict[str, Array]:
        ladders, by_fold = self._probing().fold_sums(rows)
        parts = np.split(by_fold, np.cumsum([one.table.size for one in ladders]))
        return {
            x.table.name: own for x, own in zip(ladders, parts, strict=False) if x in self._probes
        }

    @property
    def _own(self) -> dict[str, Ladder]:
        """The tables of one column, in the order in which they entered."""
        ladders = self._draft.ladders[self._draft.plain_count :]
        return {one.table.name: one for one in ladders if len(one.table.axes) == 1}

    def add(self, rows: ShardStore, enough: float) -> None:
        """The named crosses, and then the best columns one by one."""
        draft, options = self._draft, self._options
        found = self._sums(rows) if options.crosses else {}
        for cross in options.crosses or ():
            axes = (self._columns[x].steps(found[x], " × ".join(cross)).axis for x in cross)
            draft.ladders.append(Ladder.of(Table(tuple(axes)), RIDGE, named=True))
        draft.solve(rows, 4, enough)
        while (room := (options.max_tables or math.inf) - len(draft.ladders)) > 0:
            if not self._add_best(
                rows, int(min(len(draft.ladders) * 2 // _TURNS or 1, room)), enough
            ):
                break

    def exchange(self, rows: ShardStore, enough: float) -> None:
        """Take each table out, and put the best column back in, cut afresh."""
        draft, names = self._draft, [*self._own]
        batch = math.ceil(len(names) / _TURNS) or 1
        for first in range(0, len(names), batch):
            going = [self._own[name] for name in names[first : first + batch]]
            draft.ladders = [one for one in draft.ladders if one not in going]
            self._add_best(rows, len(going), enough)

    def barred_passers(self) -> bool:
        """Bar the columns that entered and left again, and say if there were any."""
        passers = [name for name, may in self._entries.items() if may and name not in self._own]
        self._entries.update(dict.fromkeys(passers, False))
        return bool(passers)

    def _candidates(self, rows: ShardStore) -> list[Cut]:
        """The columns that have no table: those that `bins` names, and then the best first."""
        given, own = self._options.bins or {}, self._own
        found = [self._columns[n].steps(x) for n, x in self._sums(rows).items() if n not in own]
        found.sort(key=lambda cut: cut.axis.name)  # Twins' gains differ only by rounding.
        return sorted(found, key=lambda cut: (cut.axis.name not in given, -round(cut.gain, 1)))

    def _add_best(self, rows: ShardStore, count: int, enough: float) -> bool:
        draft, found, added = self._draft, self._candidates(rows), 0
        for cut in found:
            if added < count and not self._refusal(cut):
                added += 1
                self._enter(cut)
        if not draft.ladders and found:
            self._enter(found[0])
        draft.solve(rows, 4, enough)
        return bool(added)

    def _enter(self, cut: Cut) -> None:
        name, options = cut.axis.name, self._options
        self._entries.setdefault(name, True)
        rules = {"sign": options.signs.get(name, 0), "named": name in (options.bins or ())}
        self._draft.ladders.append(Ladder.of(Table((cut.axis,)), RIDGE, shapes=cut.shapes, **rules))

    def _refusal(self, cut: Cut) -> str:
        """Why the column may not enter, if it may not."""
        name = cut.axis.name
        if name in (self._options.bins or ()):
            return ""
        if not self._entries.get(name, True):
            return "it entered, but gave way to another column"
        if cut.gain <= _LUCK:
            crossed = any(name in cross for cross in self._options.crosses or ())
            return "it adds no more than luck would" + " to its named cross" * crossed
        if self._tells_the_time(name):
            return "it only tells the time, and new rows will have other values"
        woes = evidence(*self._by_step(cut), *self._total)[0]["woe"][cut.cells]
        effects, alone = (x.take(self._codes[name], mode="clip") for x in (cut.effects, -woes))
        for other, ladder in self._own.items():
            cells = self._draft.coded(ladder.table.axes[0]).positions.astype(int)
            theirs = np.r_[ladder.weights, 0][cells][self._codes[other]]
            with np.errstate(invalid="ignore"):  # A flat table has no correlation.
                together, apart = np.corrcoef([theirs, effects, alone])[0, 1:]
            if together < 0 and max(-together, apart) > _COPY:
                return f"it is a near copy of {other}, with the opposite sign"
        return ""

    def _alone(self, name: str) -> Cut:
        """The column's steps if there were no other table."""
        (rows, positives), rate = self._counts[name].T, self._total[1] / self._total[0]
        sums = np.column_stack([positives - rate * rows, rate * (1 - rate) * rows])
        return self._columns[name].steps((sums / FOLDS).repeat(FOLDS, axis=1).astype(np.float32))

    def _by_step(self, cut: Cut) -> Any:
        """The rows and the positives."""
        return [np.bincount(cut.cells.clip(0), x) for x in self._counts[cut.axis.name].T]

    def _tells_the_time(self, name: str) -> bool:
        """Whether each of its values has one stretch of time, or it rises or falls with time."""
        known = np.isin(self._codes[name], self._columns[name].ordinary_codes)
        if self._times is None or len({*(codes := self._codes[name][known])}) < 2:
            return False
        times = self._times[known]
        changes = np.count_nonzero(np.diff(codes[np.lexsort([codes, times])].astype(int)))
        trend = pd.Series(codes).corr(pd.Series(times), "spearman")
        return int(changes) < len({*codes}) or (self._columns[name].ordered and abs(trend) > 0.9)

    def selection(self, rows: ShardStore) -> list[dict[str, Any]]:
        """A column's gain is what the card would lose without it, or else win with it."""
        found = [
            {
                "column": name,
                "entered": k,
                "gain": float(one.worths().sum()),
                "reason": "bins names it" if one.named else "it gained more than any column left",
            }
            for k, (name, one) in enumerate(self._own.items(), 1)
        ]
        for cut in self._candidates(rows):
            iv = evidence(*self._by_step(self._alone(cut.axis.name)), *self._total)[1]
            why = self._refusal(cut) or "better columns came first"
            found.append(
                {"column": cut.axis.name, "gain": max(cut.gain, 0.0), "iv": iv, "reason": why}
            )
        return found
