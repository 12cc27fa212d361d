"""One round's search for tables: where the workers' chains start, and which finds are kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.tables.search import Brief, Cuts, Proposal, named_cross, search
from fsauc_dist.tables.store import Store

_SEARCHES = 4  # tasks, however many workers there are
# Chains in each. With many rare rows they run long, so there is only about one for each column.
_CHAINS, _LONG_CHAINS, _MANY_ROWS = 6, (2, 4), 30_000
_MOST_TABLES, _LEAST_SHARE = 48, 0.02  # in a round, and of its best gain


@dataclass(frozen=True)
class Grower:
    draft: Draft
    crossable: Array  # by column
    max_order: int
    least_gain: float
    dated: bool
    seed: int

    def named(self, draws: Store, crosses: list[list[int]]) -> list[Proposal]:
        return self._proposals(draws, named_cross, crosses, 0)

    def searched(self, draws: Store, number: int) -> list[Proposal]:
        """Half of the chains start from a column, and half from a table, each by its worth."""
        if np.count_nonzero(self.crossable) < 2:
            return []
        rng, worths = np.random.default_rng([self.seed, number]), self._worths()
        parents = [(one, worth) for one, worth in worths.items() if len(one.table.axes) > 1]
        columns = self._chances(worths)
        starts: list[Cuts | None] = [None]
        long = int(np.clip(np.count_nonzero(self.crossable) // _SEARCHES, *_LONG_CHAINS))
        count = _SEARCHES * (_CHAINS if self.draft.pull < _MANY_ROWS else long) - 1
        bare = _drawn(rng, columns, round(count / 2) if parents else count)
        starts += [{int(column): np.empty(0)} for column in bare]
        for k in _drawn(rng, np.sqrt([worth for _, worth in parents]), count - len(bare)):
            axes = [*map(self.draft.coded, parents[k][0].table.axes)]
            axes = [axes[j] for j in rng.permutation(len(axes))[: self.max_order - 1]]
            starts.append({a.column: _cells(a.positions, a.size, a.smooth) for a in axes})
        shares = [starts[k::_SEARCHES] for k in range(_SEARCHES)]
        found = sorted(self._proposals(draws, search, shares, number), key=lambda p: p.gain)
        found = list({proposal.table.name: proposal for proposal in found}.values())
        return [p for p in found[::-1] if p.gain > _LEAST_SHARE * found[-1].gain][:_MOST_TABLES]

    def _proposals(
        self, draws: Store, task: Callable[..., list[Proposal]], each: list[Any], number: int
    ) -> list[Proposal]:
        draft, engine = self.draft, self.draft.engine
        chances = self._chances(self._worths())
        brief = Brief(
            chances, self.max_order, self.least_gain, self.dated, draft.ridge, draft.noise
        )
        binnings = engine.share(draft.coder.binnings)
        calls = [
            engine.submit(
                task,
                binnings,
                brief,
                own,
                [self.seed, number, k],
                *draws.handles,
                lane=k % engine.workers,
            )
            for k, own in enumerate(each)
        ]
        return [proposal for call in calls for proposal in engine.result(call)]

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
        return self.crossable * np.sqrt(totals + totals.mean() / 100 + 1)


def _drawn(rng: np.random.Generator, chances: Array, count: int) -> Array:
    """Without repeats, as far as there are enough."""
    order = np.argsort(-chances / rng.exponential(size=len(chances)))[: np.count_nonzero(chances)]
    return np.resize(order, count if len(order) else 0)


def _cells(positions: Array, size: int, smooth: bool) -> Array:
    return np.minimum(positions, size - 1 - smooth).astype(np.int32)
