"""A model made of tables: read → shards → rounds → all the shards' rows → stages → calibrate."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.tables import draws, finish, prune, stages
from fsauc_dist.tables.draft import Draft, about_zero
from fsauc_dist.tables.grow import Grower
from fsauc_dist.tables.ladder import Ladder, cross_rungs
from fsauc_dist.tables.model import finished_model
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.shard import Shard
from fsauc_dist.tables.steps import Stepper
from fsauc_dist.tables.store import Store
from fsauc_dist.training.run import History, Run, Trained

_ROUNDS = 3  # The first fits each column's own table. A fourth would add little for its time.
# A draw has `_RATE` rows for each unit of Σ|G|, which is about twice the rare class, and some more.
_RATE, _MORE_ROWS = 2.5, 30_000
_TUNINGS, _EVALUATIONS = 3, 4  # of the first round's ridges, and of the loss between them
_MOST_EVALUATIONS = 100
# In nats, for each unit of Σ|G|: a step that ends a fit, and a cross's least gain on random
# folds and on periods, which are a sterner test
_ENOUGH, _LEAST_GAIN, _DATED_GAIN = 2e-4, 8e-5, 2e-5
_UPDATE_GAIN = 4.0  # nats. Each update is another chance for a cross to gain by luck.
_A_KNOT = 0.02  # nats
# The other columns of every model's history
_UNMEASURED = "held_out_auc", "validation_auc", "step_size", "radius", "loss", "gap"


def fit_tables(run: Run) -> Trained:
    return Trainer(run).train()


@dataclass
class State:
    """With the draft, it is enough to resume."""

    rounds: int = 0  # finished
    grown: bool = False
    settled: bool = False  # Whether the tables are final, and fitted to all the shards' rows
    slope: float = 1.0  # of the check rows' labels on their scores
    support: Array | None = None  # of the final tables, over the shards
    stages: int = 0  # finished
    excess: list[Array] = field(default_factory=list)  # The stages' sums
    history: History = field(default_factory=list)


class Trainer:
    def __init__(self, run: Run) -> None:
        self.run, options = run, run.options
        self.prepared = prepared = Prepared.of(run)
        self.shards, coder, start = prepared.shards, prepared.coder, prepared.start
        self.checks = self.shards.map(draws.check_rows)
        # Whether periods are the folds. A group's rows must share one.
        self.dated = len(coder.cuts) > 0 and options.group is None
        self.draft = Draft.of(run.engine, coder, start.ladders, start.anchor, self.shards)
        if options.l2 != "auto":
            self.draft.ridge = max(float(options.l2) * self.draft.rare_rows, 1e-3)
        size = self.draft.pull
        self.enough = _ENOUGH * size
        # Gains are divided by the dispersion, so they are in nats of the sample. So is their bar.
        sample_size = size / prepared.reading.ratio
        self.least_gain = max(0.5, sample_size * (_DATED_GAIN if self.dated else _LEAST_GAIN))
        self.rate = _RATE + _MORE_ROWS / size
        held = [coder.undated(chunk) for chunk in prepared.reading.validation]
        self.validation = Shard.concatenate(held) if held else None
        order = {"tables": 5, "pairs": 2}.get(options.terms, 1)
        self.max_order = (
            order if options.max_order == "auto" or order == 1 else int(options.max_order)
        )
        self.cutting = options.terms == "steps" and not run.dataset.init
        self.rounds = _ROUNDS if self.cutting or self.max_order > 1 else 1
        self.stages = stages.planned(prepared.reading)
        self.state, self._clock = State(), time.perf_counter()

    def train(self) -> Trained:
        run, draft = self.run, self.draft
        if saved := run.journal.load("journal"):
            self.state = State(**saved["state"])
            draft.restore(saved["draft"])
        state = self.state
        run.progress.phase("growing tables", self.rounds, "rounds", done=state.rounds)
        while not state.grown:
            gained = self._round()
            state.rounds += 1
            state.grown = state.rounds == self.rounds or not gained
            if gained:
                self._record({"round": state.rounds})
                row = state.history[-1]
                run.progress.note(
                    f"Round {state.rounds}: {row['tables']:,} tables of {row['cells']:,} cells, "
                    f"held-out AUC {row['held_out_auc']:.4f}"
                )
            self._save()
            run.progress.advance(1)
        if not state.settled:
            self._settle()
            state.settled = True
            self._save()
        if self.stages:
            run.progress.phase("streaming all the rows", self.stages, "stages", done=state.stages)
        while state.stages < self.stages:
            stages.run_stage(
                draft,
                self.prepared.reading,
                self.shards,
                state.excess,
                state.stages,
                self.enough,
            )
            state.stages += 1
            self._record({})
            self._save()
            run.progress.advance(1)
        model = finished_model(run, self.prepared, draft, state.slope, self._rows(), state.history)
        reading = self.prepared.reading
        held_rows, fingerprint = reading.survey.validation.offered, reading.survey.fingerprint
        return Trained(model, reading.reference, reading.validation, held_rows, fingerprint)

    def _rows(self) -> Array:
        """By cell, the user's weights, and for steps the positives'."""
        assert self.state.support is not None
        beyond = [own[2:] for own in self.state.excess if len(own) > 2]
        return np.sum([self.state.support[2:], *beyond], axis=0).clip(0)

    def _draw(self, last: bool = False, periods: bool = False) -> Store:
        """Periods judge the crosses. The first round measures how far rows repeat each other."""
        draft, number = self.draft, self.state.rounds
        most = max(self.prepared.reading.limit / 4, 200_000)
        rate = min(self.rate, most / max(draft.pull, 1e-9))
        seed = [self.run.options.seed, number + last]
        periods |= self.dated and number > 0
        return self.shards.map(draws.draw, *draft.current(), rate, seed, last, periods)

    def _round(self) -> bool:
        """Say whether it found anything."""
        draft, options, number = self.draft, self.run.options, self.state.rounds
        drawn = self._draw()
        if self.cutting:
            stepper = Stepper(
                draft,
                self.shards,
                options,
                self.prepared.start.ordered,
                self.prepared.reading.ratio,
            )
            (stepper.exchange if number else stepper.add)(drawn, self.enough)
            return True
        least_gain = max(self.least_gain, _UPDATE_GAIN if self.run.dataset.init else 0)
        limits = self.max_order, least_gain, self.dated
        grower = Grower(draft, self._crossable(), *limits, options.seed)
        if not number:
            self._first_round(drawn, grower)
        elif found := grower.searched(drawn, number):
            draft.add([Ladder.of(x.table, cross_rungs(x.table, x.ridge)) for x in found], drawn)
            draft.solve(drawn, 6, self.enough)
        else:
            return False
        prune.drop_idle(draft, self.least_gain * draft.noise / 2)
        return True

    def _first_round(self, drawn: Store, grower: Grower) -> None:
        """Each column's own table with its ridges, and the crosses that the user named."""
        draft, options = self.draft, self.run.options
        if self.run.dataset.init:  # What the old model gets wrong would be taken for noise.
            draft.solve(drawn, _MOST_EVALUATIONS, self.enough)
        draft.measure_noise(drawn)
        # Ridges tuned on an unfinished fit come out too high, which only later rounds make up for.
        draft.solve(drawn, _EVALUATIONS * (4 if self.rounds == 1 else 1), self.enough)
        if options.crosses and not self.run.dataset.init:
            named = [[draft.columns[name] for name in cross] for cross in options.crosses]
            found = grower.named(self._draw(), named)
            draft.ladders += [Ladder.of(own.table, own.ridge, named=True) for own in found]
            draft.solve(drawn, _EVALUATIONS, self.enough)
        for _ in range(_TUNINGS):
            # Where old rows count, changes are small, and ridges would rise until none was learnt.
            if options.terms != "steps" and not (self.run.dataset.init and options.decay):
                draft.tune(drawn)
            draft.solve(drawn, _EVALUATIONS, self.enough)
        season = [one for one in draft.ladders if one.table.name == f"{options.time}.yearday"]
        if season and self.dated and not self.run.dataset.init:
            # On random folds, one year's incident would pass for a season.
            draft.tune(self._draw(periods=True), season)
            draft.solve(drawn, _EVALUATIONS, self.enough)

    def _crossable(self) -> Array:
        """In a cross, a monotone column could turn back, and a frozen one could move."""
        options, dates = self.run.options, self.run.dataset.selection.times
        barred = {*self.prepared.ids, *(options.monotone or ()), *(options.frozen or ())}
        if not self.dated:  # With others these would tell the date, and no fold would show it.
            barred |= {f"{name}.{part}" for name in dates for part in ("monthday", "yearday")}
        return np.array([own.name not in barred for own in self.draft.coder.binnings], bool)

    def _settle(self) -> None:
        """Cut the model down, and fit it to all the shards' rows, the check rows too."""
        draft, options, plain = self.draft, self.run.options, self.draft.plain_count
        # Stages refit the weights on far more rows, after which this slope would not be theirs.
        refitted = self.stages or self.run.dataset.init
        if options.offset is None and not refitted and draft.ridge is None:
            self.state.slope = finish.held_out_slope(*self._checked())
        drawn = self._draw(last=True)
        if not options.knots:
            draft.ladders[plain:] = [prune.simplified(x, _A_KNOT) for x in draft.ladders[plain:]]
        while prune.within_budget(draft, options.max_tables, options.max_cells):
            draft.solve(drawn, _EVALUATIONS, self.enough)
        # The draw takes the steps, and one sum over all the rows puts right what it lacks.
        draft.solve(drawn, 3, self.enough)
        self.state.support = draft.support(self.shards)
        excess = about_zero(self.state.support - draft.support(drawn), draft.current()[1])
        draft.solve(drawn, 5, self.enough / 4, excess)

    def _checked(self) -> tuple[Array, Array, Array]:
        found = self.checks.map(draws.scored, *self.draft.current()).fetched()
        scores, positive, weight = map(np.concatenate, zip(*found, strict=True))
        return scores, positive, weight

    def _record(self, row: dict[str, Any]) -> None:
        draft, held, options = self.draft, self.validation, self.run.options
        row |= {"tables": len(draft.ladders), "cells": sum(x.table.size for x in draft.ladders)}
        rows, positives = self.prepared.reading.counts.sum(), self.prepared.reading.counts[1]
        row |= {"rows": int(rows), "positives": int(positives)} | dict.fromkeys(
            _UNMEASURED, math.nan
        )
        if not self.state.settled:
            scores, positive, weight = self._checked()
            if 0 < positive.sum() < len(positive):
                row["held_out_auc"] = float(
                    roc_in_memory(scores, positive, weight.astype(float)).auc
                )
        if held is not None:
            scores = draft.arranged()[0].scores(held, draft.current()[1])
            roc = roc_in_memory(
                scores, held.positive, held.weight.astype(float), options.max_fpr or 1.0
            )
            row["validation_auc"] = roc.auc
            row |= {"validation_partial_auc": roc.partial_auc} if options.max_fpr else {}
        before, self._clock = self._clock, time.perf_counter()
        self.state.history.append(row | {"seconds": self._clock - before})

    def _save(self) -> None:
        record = {"state": vars(self.state), "draft": self.draft.record()}
        self.run.journal.update(record, self.state.history, self.rounds + self.stages)
