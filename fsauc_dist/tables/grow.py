"""One round of growth: workers search for tables, and then all the weights are fitted together."""

from dataclasses import dataclass

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.shards.store import Store
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.tables.search import Brief, Cuts, Proposal, named_cross, search


class G:
    searches = 4
    chains = 4
    bare = 0.5
    dedupe = True
    smooth = True
    share = 0.02
    big = 30000
    few = 2
    most = 24


@dataclass(frozen=True)
class Grower:
    draft: Draft
    crossable: Array  # by column
    max_order: int
    least_gain: float
    seed: int

    def named(self, draws: Store, crosses: list[list[int]]) -> list[Proposal]:
        return self._proposals(draws, named_cross, crosses, 0)

    def searched(self, draws: Store, number: int) -> list[Proposal]:
        """The number of searches is fixed, so that the workers' number changes nothing."""
        rng, worths = np.random.default_rng([self.seed, number]), self._worths()
        parents = [(one, worth) for one, worth in worths.items() if len(one.table.axes) > 1]
        columns = self._chances(worths)
        starts: list[Cuts | None] = [None]
        count = G.searches * (G.chains if self.draft.pull < G.big else G.few) - 1
        bare = _drawn(rng, columns, round(count * G.bare) if parents else count)
        starts += [{int(column): np.empty(0)} for column in bare]
        for k in _drawn(rng, np.sqrt([worth for _, worth in parents]), count - len(bare)):
            axes = [*map(self.draft.coded, parents[k][0].table.axes)]
            axes = [axes[j] for j in rng.permutation(len(axes))[: self.max_order - 1]]
            starts.append({a.column: _cells(a.positions, a.size, a.smooth) for a in axes})
        shares = [starts[k :: G.searches] for k in range(G.searches)]
        found = sorted(self._proposals(draws, search, shares, number), key=lambda p: p.gain)
        if G.dedupe:
            found = list({proposal.table.name: proposal for proposal in found}.values())
        return [p for p in found[::-1] if p.gain > G.share * found[-1].gain][: G.most]

    def _proposals(self, draws: Store, task: object, each: list, number: int) -> list[Proposal]:
        draft, engine = self.draft, self.draft.engine
        chances = self._chances(self._worths())
        brief = Brief(
            draft.loss, chances, self.max_order, self.least_gain, draft.ridge, draft.noise, G.smooth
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
