"""Rows for the search past the shards: all the rows of some cells, and none of the others.

A random sample would thin every cell until none showed anything. A chain of the search starts from
a table, so it is given whole cells of that table. Each cell has a priority: a hash of the cell,
divided by its rows. A draw is the rows of lowest priority, so it favours large cells, and it
merges.
"""

from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core import hashing
from fsauc_dist.core.jit import Array
from fsauc_dist.tables import params
from fsauc_dist.tables.draws import draw_chances
from fsauc_dist.tables.shard import Shard

Cuts = dict[int, Array]  # A table of steps: by column, each code's cell or −1


@dataclass(frozen=True)
class CellDraw:
    rows: Shard
    priorities: Array
    most: int  # rows

    def merge(self, other: "CellDraw") -> "CellDraw":
        priorities = np.r_[self.priorities, other.priorities]
        kept = _lowest(priorities, self.most)
        return CellDraw(
            Shard.concatenate([self.rows, other.rows]).take(kept), priorities[kept], self.most
        )


@dataclass(frozen=True)
class CellSampler:
    start: Cuts  # With no columns, the rows are taken at random.
    salt: int
    most: int  # rows in the whole draw
    streams: int  # that will add to it

    def draw(self, rows: Shard, rng: np.random.Generator) -> CellDraw:
        """Of scored rows. As in the shards, those with a small gradient are seldom taken."""
        assert rows.score is not None
        chance = draw_chances(rows, rows.score, params.DRAW_RATE)
        index = np.flatnonzero(rng.random(len(rows), np.float32) < chance)
        keys = np.zeros(len(index), np.uint64)
        for column, cells in self.start.items():
            own = cells.take(rows.codes[column].take(index))
            index, keys, own = (x[own >= 0] for x in (index, keys, own))
            hashing.absorb(keys, own.astype(np.uint64))
        cell, firsts = hashing.numbered(keys.view(np.int64))
        sizes = np.bincount(cell)
        priorities = (hashing.uniform(keys[firsts], np.uint64(self.salt)) / sizes)[cell]
        # No cell may fill more than its share of the draw, unless there are too few to fill it.
        room = self.most / self.streams / min(params.CELLS_IN_A_DRAW, max(len(sizes), 1))
        taken = np.flatnonzero(rng.random(len(index)) * sizes[cell] < room)
        taken = taken[_lowest(priorities[taken], self.most)]
        drawn = rows.take(index[taken])
        drawn = replace(drawn, weight=drawn.weight / chance[index[taken]])
        return CellDraw(drawn, priorities[taken], self.most)


def _lowest(priorities: Array, most: int) -> Array:
    """The ascending places of at most so many."""
    return np.sort(np.argsort(priorities, kind="stable")[:most])
