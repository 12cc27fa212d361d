"""A list of per-partition facts that grows by merging."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any


@dataclass(frozen=True)
class Ledger:
    """Kept as runs of falling length, since copying one list at every merge is quadratic."""

    runs: tuple[tuple[Any, ...], ...] = ()

    @classmethod
    def of(cls, entries: Iterable[Any]) -> "Ledger":
        return cls((tuple(entries),))

    def merge(self, other: "Ledger") -> "Ledger":
        runs = [*self.runs, tuple(other)]
        while len(runs) > 1 and len(runs[-2]) <= 2 * len(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
        return Ledger(tuple(runs))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.runs)
