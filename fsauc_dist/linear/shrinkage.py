"""A factor for each table of a linear model, judged on rows that its weights have not learnt.

One ridge cannot suit every table. An id of pure noise gets weights that fit its own rows, and the
square loss gives a heavy-tailed number so small a slope that this noise can drown it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.linear.block import TILE, Block
from fsauc_dist.linear.pairwise import CentredScore, Labelled
from fsauc_dist.linear.precondition import Coordinates
from fsauc_dist.linear.problem import Problem
from fsauc_dist.terms.encoding import Encoding

JUDGING_ROWS = 30_000  # of each class, at most
_MOST_PARTS = 64  # More tables than these are judged in runs of neighbours.
_PAIRS = 200_000
_FACTORS = np.array([1, 0, 1 / 4, 1 / 2, 2, 4, 16, 256, 4096, -256], np.float32)
_LEAST_Z = 2.0  # standard errors, from which a gain is clear


class Unseen(NamedTuple):
    """Rows that a model had not learnt, with each part of their scores.

    A part of one number holds that number itself, until `for_model` gives it the final slope. A
    heavy tail's slope differs too much from fit to fit.
    """

    parts: Array  # (rows, parts)
    positive: Array
    weight: Array

    @classmethod
    def joined(cls, pieces: Sequence[Sequence[Array]]) -> "Unseen":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    @classmethod
    def of(cls, rows: Labelled, w: Array, problem: Problem, part_of: Array, parts: int) -> "Unseen":
        """`part_of` has each term's."""
        found, alone = np.zeros((len(rows.weight), parts)), _alone(part_of, problem.numbers)
        for k in np.setdiff1d(part_of, part_of[alone]):
            found[:, k] = CentredScore.of(w * (part_of == k), problem)(rows.rows)
        found[:, part_of[alone]] = rows.rows.dense[alone].T
        return cls(found, rows.positive, rows.weight)

    def for_model(self, w: Array, problem: Problem, part_of: Array) -> "Unseen":
        """With each part centred as it is in the `CentredScore` of w."""
        alone, means = _alone(part_of, problem.numbers), (problem.p - 0.5) * problem.q * w
        parts = self.parts - np.average(self.parts, 0, self.weight) + np.bincount(part_of, means)
        parts[:, part_of[alone]] = (self.parts[:, part_of[alone]] - problem.centre[alone]) * w[
            alone
        ]
        return self._replace(parts=parts)


@dataclass(frozen=True)
class Judging:
    """How the last stage keeps some of its rows as `Unseen`."""

    part_of: Array
    numbers: int
    rates: Array  # by class
    coordinates: Coordinates

    def rows(self, v: Array, block: Block, rows: Array, seed: int) -> list[Array]:
        """Of these rows of a block, under the preconditioned weights v."""
        rates, part_of = self.rates[block.positive[rows].view(np.uint8)], self.part_of
        taken = np.random.default_rng(seed).random(len(rows)) < rates
        rows, units, d = rows[taken], self.coordinates, block.dense.shape[1]
        z, alone = block.dense[rows // TILE, :, rows % TILE], _alone(part_of[: d + 1], self.numbers)
        parts = z * units.whitener.times(v[:d]) @ np.eye(part_of[-1] + 1)[part_of[:d]]
        parts[:, part_of[alone]] = z[:, alone] / units.scale[alone] + units.centre[alone]
        if len(block.starts):
            starts, lengths = block.starts[rows], (block.stops - block.starts)[rows].astype(int)
            places = np.arange(lengths.sum()) + (starts + lengths - lengths.cumsum()).repeat(
                lengths
            )
            terms, owners = block.indices[places], np.arange(len(rows)).repeat(lengths)
            np.add.at(parts, (owners, part_of[terms]), block.values[places] * v[terms])
        return [parts, block.positive[rows], block.weight[rows] / rates[taken]]


def _alone(part_of: Array, numbers: int) -> Array:
    """The numbers that have a part to themselves."""
    return np.flatnonzero(np.bincount(part_of[: numbers + 1])[part_of[:numbers]] == 1)


def parts_by_name(encoding: Encoding) -> dict[str, int]:
    """Each column's part of the score. The hashed columns share their terms, and so a part."""
    tables, count = encoding.tables, sum(not table.shared for table in encoding.tables)
    numbers = np.cumsum([not table.shared for table in tables]) - 1
    numbers = numbers * min(count, _MOST_PARTS) // count
    return {table.name: int(k) for table, k in zip(tables, numbers, strict=True)}


def part_of_terms(encoding: Encoding, problem: Problem, parts: dict[str, int]) -> Array:
    """For each of the problem's terms."""
    own = [table for table in encoding.tables if not table.shared]
    numbers = np.array([parts.get(table.name, 0) for table in own], np.uint8)
    return numbers.repeat([table.size for table in own])[problem.terms]


def judged_factors(unseen: Unseen, numbers: Array, seed: int) -> Array:
    """One part at a time, take the change of factor that gains most AUC, while any clearly gains.

    The AUC is that of fixed random pairs: each row of the rarer class, and some of the other's. Its
    standard error is that of the mean over those rows. A part that does not clearly beat chance by
    itself has the burden of proof, unless it is one of the `numbers`, whose one slope cannot learn
    rows by heart. It is dropped if that gains at all.
    """
    rare = unseen.positive == (unseen.positive.mean() < 0.5)
    own, others = np.flatnonzero(rare)[:JUDGING_ROWS], np.flatnonzero(~rare)
    shares, chances = (unseen.weight[x] / unseen.weight[x].sum(dtype=float) for x in (own, others))
    size = min(_PAIRS // len(own), 100), len(own)
    partners = np.random.default_rng(seed).choice(
        others, size, p=chances / chances.sum(dtype=float)
    )
    sign = 1 if unseen.positive[own[0]] else -1
    margins = [sign * (x[own] - x[partners]).astype(np.float32) for x in unseen.parts.T.copy()]
    factors = np.ones(len(margins))

    def mean_and_error(by_row: Array) -> tuple[Array, Array]:
        mean = by_row @ shares
        return mean, np.sqrt((by_row - mean[..., None]) ** 2 @ shares**2)

    def best(k: int) -> tuple[float, float]:
        """If any factor clearly gains, the part's greatest gain and the factor that gives it."""
        # Not the total less this part, whose rounding could be larger than all the others
        rest = sum((margins[j] for j in range(len(margins)) if j != k), 0 * margins[k])
        placements = [np.sign(rest + f * margins[k]).mean(axis=0) / 2 for f in _FACTORS]
        gains, errors = mean_and_error(placements - placements[0])
        alone, error = mean_and_error(np.sign(margins[k]).mean(axis=0) / 2)
        if not (gains > _LEAST_Z * errors).any():
            gains *= (_FACTORS == 0) & (alone < _LEAST_Z * error) & (k not in numbers)
        return gains.max(), _FACTORS[gains.argmax()]

    for _ in range(3):
        if not (gains := np.array([best(k)[0] for k in range(len(margins))])).any():
            break
        for k in np.argsort(-gains)[: np.count_nonzero(gains)]:
            factors[k] *= (factor := best(k)[1])
            margins[k] = factor * margins[k]
    return factors
