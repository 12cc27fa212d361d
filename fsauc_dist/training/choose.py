"""Choosing tables and their ridges on a sample, by their evidence. No row is held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from fsauc_dist.core.design import scatter
from fsauc_dist.core.layout import Layout
from fsauc_dist.core.logistic import RIDGES, Fitted, evidence, next_ridge
from fsauc_dist.terms.reshape import WHOLE_TABLE
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.variables import Variable
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.rungs import Rungs, SampleRows

LADDER = {4: 3.0, 16: 12.0, 64: 48.0, 256: 192.0}  # A curve's rungs: cells, and the first ridge
MAX_CROSS = 2**21  # terms
_MOST_TERMS = 2**22  # No more crosses are chosen beyond this.
_CROSS_CELLS = 4, 8, 16, 32, 64  # The sizes at which a cross's number axes are tried
_ROUNDS, _CROSSES_A_ROUND = 4, 10
_STRONGEST = 16  # variables, of which every pair is a candidate
_EVALUATIONS = 20  # of the loss, in a fit


@dataclass(frozen=True)
class Candidate:
    variables: tuple[Variable, ...]
    table: Table
    evidence: float
    ridge: float


@dataclass
class Chooser:
    sample: SampleRows
    rungs: Rungs
    variables: list[Variable]  # Those that may be crossed, or given finer curves
    order: int  # The most axes in a chosen table
    crosses: list[tuple[Variable, ...]] = field(default_factory=list)

    def run(
        self, forced: Sequence[tuple[Variable, ...]], learn_ridges: bool, progress: Progress
    ) -> Fitted:
        """Grow `rungs`. The `forced` crosses are added at their best size whatever they gain."""
        progress.phase("choosing tables", _ROUNDS, "rounds")
        fitted = self._settle(None, learn_ridges)
        least = max(len(fitted.residual) / 100_000, 0.1)  # nats that a table must be worth
        for variables in forced:
            self._add(max(self._weigh(variables, fitted, _CROSS_CELLS), key=lambda c: c.evidence))
            self._support(self.rungs.tables[-1], variables)
        for number in range(_ROUNDS):
            if number == 0 and forced:
                fitted = self._settle(fitted, learn_ridges)
            finer = self._best([(v,) for v in self.variables if v.smooth], fitted)
            crosses = self._best(self._cross_candidates(fitted), fitted)
            chosen = [c for c in finer if c.evidence > max(least, 1)]
            chosen += [c for c in crosses if c.evidence > least][:_CROSSES_A_ROUND]
            for candidate in chosen:
                if self.rungs.encoding.terms + candidate.table.size <= _MOST_TERMS:
                    self._add(candidate)
                    self._support(candidate.table, candidate.variables)
            progress.advance(1)
            if chosen:
                fitted = self._settle(fitted, learn_ridges)
            if sum(candidate.evidence for candidate in chosen) < 10 * least:
                break
        return self._settle(fitted, learn_ridges, grown=False)

    def _settle(self, before: Fitted | None, learn_ridges: bool, grown: bool = True) -> Fitted:
        """Fit, move each ridge towards its greatest evidence, and fit again."""
        rungs, fitted = self.rungs, before
        if grown or fitted is None:
            w = np.zeros(rungs.encoding.terms)
            if before:
                w[: len(before.w)] = before.w
            fitted = self.sample.logistic(rungs).fit(
                w, before.intercept if before else self.sample.prior_odds, _EVALUATIONS
            )
        if not learn_ridges:
            return fitted
        curvature = self.sample.design(rungs.encoding).sums(fitted.variance, squared=True)
        rungs.ridges = [
            ridge if math.isinf(ridge) else next_ridge(ridge, fitted.w[span], curvature[span])
            for ridge, (_, span) in zip(rungs.ridges, rungs.encoding.spans(), strict=True)
        ]
        return self.sample.logistic(rungs).fit(fitted.w, fitted.intercept, _EVALUATIONS)

    def _add(self, candidate: Candidate) -> None:
        self.rungs.add(candidate.table, candidate.ridge)
        if len(candidate.variables) > 1 and candidate.variables not in self.crosses:
            self.crosses.append(candidate.variables)

    def _support(self, table: Table, variables: tuple[Variable, ...]) -> None:
        """Give each axis a table of its own that is as fine, into which its means can be moved."""
        for axis, variable in zip(table.axes, variables, strict=True):
            own = [t.axes[0] for t in self.rungs.tables if t.name == axis.name]
            if not any(other.smooth == axis.smooth and other.size >= axis.size for other in own):
                self.rungs.add(Table((axis,)), 1e3 if variable in self.variables else math.inf)

    def _cross_candidates(self, fitted: Fitted) -> list[tuple[Variable, ...]]:
        if self.order < 2:
            return []
        strength = self._strengths(fitted)
        top = sorted(self.variables, key=lambda v: -strength.get(v.name, 0))[:_STRONGEST]
        found: list[tuple[Variable, ...]] = [
            *combinations(top, 2),
            *self._screened(fitted),
            *self.crosses,
        ]
        if self.order > 2:
            found += [
                (*pair, v) for pair in self.crosses if len(pair) == 2 for v in top if v not in pair
            ]
        place = {id(v): k for k, v in enumerate(self.variables)}
        known = {frozenset(map(id, cross)): cross for cross in self.crosses}
        for cross in found:
            if all(id(v) in place for v in cross):
                known.setdefault(
                    frozenset(map(id, cross)), tuple(sorted(cross, key=lambda v: place[id(v)]))
                )
        return list(known.values())

    def _strengths(self, fitted: Fitted) -> dict[str, float]:
        """Roughly the variance that each variable adds to the score."""
        encoding, strength = self.rungs.encoding, dict[str, float]()
        mass = self.sample.design(encoding).sums(fitted.variance)
        for table, span in encoding.spans():
            if span.start >= encoding.dense_terms:
                w, m = fitted.w[span], np.abs(mass[span])
                spread = float(m @ w**2 - (m @ w) ** 2 / max(m.sum(), 1e-300))
                for axis in table.axes:
                    strength[axis.name] = strength.get(axis.name, 0) + spread / len(table.axes)
        return strength

    def _screened(self, fitted: Fitted) -> list[tuple[Variable, ...]]:
        """Pairs, among all the variables, whose product explains the residuals beyond chance."""
        variables, n = self.variables, len(fitted.residual)
        if len(variables) <= _STRONGEST:
            return []
        rows = slice(0, n, math.ceil(n * len(variables) ** 2 / 2e10))
        x = np.array([self.sample.positions(v.axes[4])[rows] for v in variables], np.float32)
        variance, residual = (
            a[rows].astype(np.float32) for a in (fitted.variance, fitted.residual)
        )
        x -= (x @ variance / variance.sum())[:, None]
        gradient, x = (x * residual) @ x.T, x**2
        chi_square = np.triu(gradient**2 / ((x * variance) @ x.T + 1), 1)
        best = np.argsort(-chi_square, axis=None)[:_CROSSES_A_ROUND]
        pairs = zip(*np.unravel_index(best, chi_square.shape), strict=True)
        chance = 4 * math.log(len(variables))
        return [(variables[j], variables[k]) for j, k in pairs if chi_square[j, k] > chance]

    def _best(self, sets: list[tuple[Variable, ...]], fitted: Fitted) -> list[Candidate]:
        """Each set's table of most evidence that the model lacks, the greatest first."""
        present = {tuple(map(id, table.axes)) for table in self.rungs.tables}

        def best(variables: tuple[Variable, ...]) -> Candidate | None:
            sizes = [
                c
                for c in (_CROSS_CELLS if len(variables) > 1 else LADDER)
                if tuple(id(v.axes[c]) for v in variables) not in present
            ]
            weighed = self._weigh(variables, fitted, sizes, patient=False)
            return max(weighed, key=lambda c: c.evidence, default=None)

        found = filter(None, self.sample.parallel(best, sets))
        return sorted(found, key=lambda c: -c.evidence)

    def _weigh(
        self,
        variables: tuple[Variable, ...],
        fitted: Fitted,
        sizes: Sequence[int],
        patient: bool = True,
    ) -> list[Candidate]:
        """The evidence at each size. Unless `patient`, stop once finer tables are doing worse."""
        found: list[Candidate] = []
        tables = {
            tuple(id(v.axes[c]) for v in variables): tuple(v.axes[c] for v in variables)
            for c in sizes
        }
        for axes in tables.values():
            table = Table(axes)
            rows = [self.sample.positions(axis) for axis in table.smooth]
            points = [(k, axis.size) for k, axis in enumerate(table.smooth)]
            if table.discrete:
                table, slices = self.sample.sliced(table, WHOLE_TABLE)
                rows.append(slices)
            if table.size > MAX_CROSS and (found or not patient):
                break
            layout = Layout.of([(0, len(points) if table.discrete else -1, points)])
            positions, sums = np.array(rows, np.float32), np.zeros((2, table.size))
            scatter(positions, layout, 0, 1, fitted.residual, False, sums[0])
            scatter(positions, layout, 0, 1, fitted.variance, True, sums[1])
            gains = evidence(*sums)
            found.append(
                Candidate(variables, table, float(gains.max()), float(RIDGES[gains.argmax()]))
            )
            if not patient and len(found) > 1 and found[-1].evidence < found[-2].evidence:
                break
        return found
