"""One round's search for tables: where the workers' chains start, and which finds are kept."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fsauc_dist.core.hashing import numbered
from fsauc_dist.core.jit import Array
from fsauc_dist.options import MAX_ORDER, Options
from fsauc_dist.tables import params
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.draws import slice_counts
from fsauc_dist.tables.ladder import Ladder, cross_rungs
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.search import Brief, Proposal, first_cells, named_cross, search
from fsauc_dist.tables.store import ShardStore
from fsauc_dist.tables.whole_cells import CellDraw, Cuts
from fsauc_dist.terms.table import Table


def max_order(options: Options) -> int:
    order = {"tables": MAX_ORDER, "pairs": 2}.get(options.terms, 1)
    return int(options.max_order) if options.max_order != "auto" and order > 1 else order


@dataclass(frozen=True)
class Grower:
    draft: Draft
    sample: Array  # (columns, rows): some codes, on which tables are compared
    crossable: Array  # by column
    max_order: int
    least_gain: float
    dated: bool
    seed: int

    @classmethod
    def of(cls, prepared: Prepared, draft: Draft, least_gain: float) -> "Grower":
        """In a cross, a monotone column could turn back, and a frozen one could move."""
        run = prepared.reading.run
        options, dates = run.options, run.dataset.selection.times
        barred = {*prepared.ids, *options.signs, *(options.frozen or ())}
        barred |= prepared.reading.brief_cycles if prepared.reading.run.dataset.init else set()
        if not prepared.dated:  # With others these would tell the date, and no fold would show it.
            barred |= {f"{name}.{part}" for name in dates for part in ("monthday", "yearday")}
        crossable = np.array([own.name not in barred for own in draft.coder.binnings], bool)
        limits = max_order(options), least_gain, prepared.dated, options.seed
        return cls(draft, prepared.codes(draft.coder), crossable, *limits)

    def named(self, draws: ShardStore, crosses: list[list[int]]) -> list[Ladder]:
        proposals = self._proposals(named_cross, [(c, *draws.handles) for c in crosses], 0)
        return [Ladder.of(x.table, x.ridge, named=True) for x in proposals]

    def starts(self, number: int) -> list[Cuts | None]:
        """Half of the chains start from a column, and half from a table, each by its worth."""
        if np.count_nonzero(self.crossable) < 2:
            return []
        rng, worths = np.random.default_rng([self.seed, number]), self._worths()
        parents = [(one, worth) for one, worth in worths.items() if len(one.table.axes) > 1]
        starts: list[Cuts | None] = [None]
        long = int(
            np.clip(np.count_nonzero(self.crossable) // params.SEARCHES, *params.LONG_CHAINS)
        )
        count = (
            params.SEARCHES * (params.CHAINS if self.draft.size < params.SMALL_SIZE else long) - 1
        )
        bare = _drawn(rng, self._chances(worths), round(count / 2) if parents else count)
        for column in bare.tolist():
            starts.append({column: first_cells(self.draft.coder.binnings[column], rng)})
        for k in _drawn(rng, np.sqrt([worth + 1 for _, worth in parents]), count - len(bare)):
            axes = [*map(self.draft.coded, parents[k][0].table.axes)]
            axes = [axes[j] for j in rng.permutation(len(axes))[: self.max_order - 1]]
            starts.append({a.column: _cells(a.positions, a.size, a.smooth) for a in axes})
        return starts

    def searched(self, shards: ShardStore | None, draws: ShardStore, number: int) -> list[Ladder]:
        """Every chain has the whole draw. `shards` are given only if they hold every row."""
        starts = self.starts(number)
        tasks = params.SEARCHES * (1 if shards or self.draft.size < params.LARGE_SIZE else 2)
        calls = [(starts[k::tasks], *draws.handles) for k in range(tasks) if starts]
        proposals = self._best(self._proposals(search, calls, number))
        ladders = [self._ladder(x.table, x.ridge, shards) for x in proposals]
        if shards and number == 1:
            ladders += self._id_pairs(shards, draws, [*self.draft.ladders, *ladders])
        return ladders

    def _ladder(self, table: Table, ridge: float, shards: ShardStore | None) -> Ladder:
        if not (shards and table.kept is not None and all(axis.known for axis in table.axes)):
            return Ladder.of(table, cross_rungs(table, ridge, None))
        # The draw favours the rare class, so which cells it has would give labels away.
        counted = shards.map(slice_counts, [*map(self.draft.coded, table.axes)])
        keys, counts = map(np.concatenate, zip(*counted.fetched(), strict=True))
        keys, places = np.unique(keys, return_inverse=True)
        rows = np.bincount(places, counts)
        table, rows = table.keeping(keys[rows > 1]), rows[rows > 1]
        return Ladder.of(table, cross_rungs(table, ridge, rows))

    def _id_pairs(self, shards: ShardStore, draws: ShardStore, known: list[Ladder]) -> list[Ladder]:
        """The pairs of many-levelled columns in which it matters how common a cell is.

        The chains cannot see that. With B the curve over commonness, a pair gains
        ½ (BᵀG)ᵀ (BᵀHB + ridge)⁻¹ BᵀG nats.
        """
        draft, chances = self.draft, self._chances(self._worths())
        axes = [b.axis for b in draft.coder.binnings]
        ids = [
            k
            for k in np.argsort(-chances)
            if chances[k] and len(axes[k].known or ()) >= params.MANY_LEVELS
        ]
        both = combinations([axes[k] for k in sorted(ids[: params.ID_COLUMNS])], 2)
        met, tables = [self._cells_of(one.table) for one in known[draft.plain_count :]], []
        for table in map(Table, both):
            if not any(map((cells := self._cells_of(table)).same_as, met)):
                tables.append(table)
                met.append(cells)
        ridge, none = params.ID_PAIR_RIDGE * draft.dispersion, np.empty(0, np.int64)
        pairs = [self._ladder(table.keeping(none), ridge, shards) for table in tables]
        trial = replace(draft, ladders=[*draft.ladders, *pairs])
        sums = trial.by_ladder(trial.support(draws)[:2].T) if pairs else []
        gains = {}
        for ladder, own in zip(trial.ladders, sums, strict=False):
            if ladder in pairs and ladder.basis is not None:
                curve = ladder.basis[:, : ladder.ends[0]].toarray()
                g, h = curve.T @ own[:, 0], curve.T * own[:, 1] @ curve
                gains[ladder] = g @ np.linalg.solve(h + ladder.ridges[0] * np.eye(len(g)), g) / 2
                ladder.ridges[-1] = max(ridge, params.ID_SHRINKAGE * own[:, 1].mean())
        # Their own gains must show that ids interact, or the chains must have.
        chained = sum(len(one.ridges) > 1 and one.table.kept is not None for one in known)
        best = max(gains.values(), default=0) / draft.dispersion
        if best < params.FIRST_CROSS and chained < params.ID_CROSSES:
            return []
        return [one for one, gain in gains.items() if gain > params.ID_GAIN * draft.dispersion]

    def searched_in_cells(
        self, starts: list[Cuts | None], draws: list[CellDraw], number: int
    ) -> list[Ladder]:
        """On the streams, each chain is a task, with whole cells of its own start."""
        rows = (replace(x.rows, fold=x.rows.period) if self.dated else x.rows for x in draws)
        pairs = zip(starts, rows, strict=True)
        calls = [([start], self.draft.engine.share(own)) for start, own in pairs if len(own)]
        proposals = self._best(self._proposals(search, calls, number))
        return [Ladder.of(x.table, x.ridge / self.draft.dispersion) for x in proposals]

    def _proposals(
        self, task: Callable[..., list[Proposal]], calls: list[tuple[Any, ...]], number: int
    ) -> list[Proposal]:
        """Each call is what its task looks for, and then its rows."""
        draft, engine = self.draft, self.draft.engine
        stern = self.dated and draft.size >= params.STERN_SIZE
        limits = self.max_order, self.least_gain, stern, draft.ridge, draft.dispersion
        brief = Brief(self._chances(self._worths()), *limits)
        binnings = engine.share(draft.coder.binnings)
        handles = [
            engine.submit(
                task, binnings, brief, own, [self.seed, number, k], *rows, lane=k % engine.workers
            )
            for k, (own, *rows) in enumerate(calls)
        ]
        return [proposal for own in engine.results(handles) for proposal in own]

    def _best(self, proposals: list[Proposal]) -> list[Proposal]:
        """The best for each set of columns, in order of gain. None has another table's cells."""
        crossed = any(len(one.table.axes) > 1 for one in self.draft.ladders)
        if not crossed and all(p.gain < params.FIRST_CROSS for p in proposals):
            return []
        best = {p.table.name: p for p in sorted(proposals, key=lambda p: p.gain)}.values()
        cells = [self._cells_of(one.table) for one in self.draft.ladders[self.draft.plain_count :]]
        chosen = list[Proposal]()
        for proposal in sorted(best, key=lambda p: -p.gain):
            own = self._cells_of(proposal.table)
            large = not chosen or proposal.gain > params.ROUND_SHARE * chosen[0].gain
            if large and not any(own.same_as(other) for other in cells):
                chosen.append(proposal)
                cells.append(own)
        return chosen[: params.ROUND_TABLES]

    def _cells_of(self, table: Table) -> "_Cells":
        keys, outside = np.zeros(self.sample.shape[1], np.int64), False
        for axis in map(self.draft.coded, table.axes):
            cells = axis.positions.take(self.sample[axis.column]).astype(np.int64)
            keys, outside = keys * axis.size + cells, outside | (cells < 0)
        return _Cells.of(np.where(outside, -1 - np.arange(len(keys)), keys))

    def _worths(self) -> dict[Ladder, float]:
        """Of the tables whose columns may all be crossed."""
        columns = self.draft.columns
        return {
            one: float(one.worths().sum())
            for one in self.draft.ladders[self.draft.plain_count :]
            if all(self.crossable[columns[axis.name]] for axis in one.table.axes)
        }

    def _chances(self, worths: dict[Ladder, float]) -> Array:
        totals = np.zeros(len(self.crossable))
        for ladder, worth in worths.items():
            for axis in ladder.table.axes:
                totals[self.draft.columns[axis.name]] += worth / len(ladder.table.axes)
        return self.crossable * np.sqrt(totals + totals.sum() / max(len(totals), 1) / 100 + 1)


class _Cells(NamedTuple):
    """How a table groups some rows. `ad` and `ad × advertiser` do it alike."""

    numbers: Array  # of each row's cell
    repeats: int  # The rows that share a cell with an earlier one

    @classmethod
    def of(cls, keys: Array) -> "_Cells":
        numbers, firsts = numbered(keys)
        return cls(numbers, len(keys) - len(firsts))

    def same_as(self, other: "_Cells") -> bool:
        """Whether each has nearly as many cells as the two together."""
        rows, most = len(self.numbers), max(self.repeats, other.repeats)
        least = most - params.SAME_CELLS * min(most, rows - most)
        if min(self.repeats, other.repeats) < max(least, 30):
            return False
        return _Cells.of(self.numbers * np.int64(rows) + other.numbers).repeats >= least


def _drawn(rng: np.random.Generator, chances: Array, count: int) -> Array:
    """Without repeats, as far as there are enough."""
    order = np.argsort(-chances / rng.exponential(size=len(chances)))[: np.count_nonzero(chances)]
    return np.resize(order, count if len(order) else 0)


def _cells(positions: Array, size: int, smooth: bool) -> Array:
    return np.minimum(positions, size - 1 - smooth).astype(np.int32)
