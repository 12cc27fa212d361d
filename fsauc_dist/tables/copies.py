"""How many times the data repeats its rows, as a careless join would.

Rows are sampled by a hash of their features, so that all the copies of one are taken together.
"""

from dataclasses import dataclass, field

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.levels import MOST_COPIES


@dataclass(frozen=True)
class Copies:
    hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Array = field(default_factory=lambda: np.empty((0, 2)))  # of each one's rows, by class

    def merge(self, other: "Copies") -> "Copies":
        hashes, places = np.unique(np.r_[self.hashes, other.hashes], return_inverse=True)
        counts = np.zeros((len(hashes), 2))
        np.add.at(counts, places, np.r_[self.counts, other.counts])
        return Copies(hashes, counts)

    @property
    def usual(self) -> int:
        """A usual row's copies. Rows that are equal by chance often differ in class, and are 1."""
        by_class = [own[own > 0] for own in self.counts.T]
        if self.counts.all(axis=1).sum() >= 0.05 * min(map(len, by_class)):
            return 1
        copies = int(min(map(np.median, by_class)))
        return copies if copies <= MOST_COPIES else 1
