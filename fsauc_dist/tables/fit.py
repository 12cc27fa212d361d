"""The fit of a model made of tables, phase by phase. docs/method.md has the method.

1. One read counts the levels, and keeps a bounded sample of the rows on the workers: the shards.
2. Rounds on the shards choose the tables and their ridges, and fit them by L-BFGS.
3. If the shards hold every row and level, one last fit on them ends the training.
4. Otherwise stages of streams learn every weight from all the rows. Where the shards are a small
   share of the data, more rounds first search for crosses in what the streams read.
"""

import math
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import BIN_SCORES
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.tables import draws, finish, names, params, prune, sums
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.grow import Grower, max_order
from fsauc_dist.tables.model import finished_model
from fsauc_dist.tables.prepared import Prepared
from fsauc_dist.tables.prior import frozen_spans
from fsauc_dist.tables.reading import Reading
from fsauc_dist.tables.shard import Shard
from fsauc_dist.tables.stages import Stages, Streamed
from fsauc_dist.tables.steps import Entries, Stepper
from fsauc_dist.tables.store import ShardStore
from fsauc_dist.tables.straight import Straight
from fsauc_dist.tables.update import update_tables
from fsauc_dist.training.plan import Window
from fsauc_dist.training.run import History, Run, Trained


def fit_tables(run: Run) -> Trained:
    run.warn(names.idle_options(run.options, bool(run.dataset.init)))
    if run.dataset.init:
        frozen_spans(run.dataset.init, run.options.frozen)
        return update_tables(run)
    names.check_before_reading(run.dataset.selection, run.options)
    return Trainer(run).train()


@dataclass
class Position:
    """How far the fit has come. With the draft and the streams' sums, it is enough to resume."""

    rounds: int = 0  # finished on the shards
    grown: bool = False  # Whether that was the last of them
    settled: bool = False  # Whether the shards' last fit is done
    slope: float = 1.0  # of the check rows' labels on their scores
    support: Array | None = None  # See `Draft.support`. It is of the shards' last fit.
    searches: int | None = None  # The rounds finished on the streams, once those have begun
    history: History = field(default_factory=list)
    selection: list[dict[str, Any]] = field(default_factory=list)  # of a card's columns
    entries: Entries = field(default_factory=dict)
    restarts: int = 0


class Trainer:
    def __init__(self, run: Run) -> None:
        self.run, options = run, run.options
        self.prepared = prepared = Prepared.of(Reading.of(run))
        self.shards = prepared.reading.shards(prepared.coder)
        self.checks = self.shards.map(draws.check_rows)
        self.dated, self.draft = prepared.dated, self._first_draft()
        self.small = self.draft.size < params.SMALL_SIZE
        self.evaluations = params.SMALL_EVALUATIONS if self.small else params.EVALUATIONS
        self.enough = params.ENOUGH * self.draft.size
        # Gains are divided by the dispersion, so they are in nats of the sample. So is their bar.
        share = params.LEAST_DATED_GAIN if self.dated else params.LEAST_GAIN
        facts = self.draft.size / max(prepared.reading.ratio, prepared.reading.survey.copies.usual)
        self.least_gain = max(0.5, share * facts)
        self.rate = params.DRAW_RATE + params.MORE_DRAWN_ROWS / self.draft.size
        self.max_order, self.cutting = max_order(options), options.terms == "steps"
        self.stages = Stages(prepared.reading, prepared.wide_coder) if prepared.streams else None
        sparse = self.max_order > 1 and prepared.reading.ratio >= params.SEARCHED_RATIO
        self.searches = params.STREAMED_ROUNDS * sparse
        self.rounds = params.ROUNDS - (sparse or self.cutting)
        self.rounds = self.rounds if self.cutting or self.max_order > 1 else 1
        self.at, self._clock = Position(), time.perf_counter()
        self.streamed: Streamed | None = None

    def _first_draft(self) -> Draft:
        prepared, coder, l2 = self.prepared, self.prepared.coder, self.run.options.l2
        ladders = [*map(replace, prepared.start.ladders)]
        draft = Draft.of(self.run.engine, coder, ladders, self.shards)
        if l2 != "auto":
            draft.ridge = max(float(l2) * draft.rare_rows, 1e-3)
        else:
            draft.straight = Straight.of(ladders, coder.binnings, prepared.codes(coder))
        return draft

    def train(self) -> Trained:
        run = self.run
        if saved := run.journal.load("journal"):
            self._restore(saved)
        at = self.at
        done = at.rounds + (at.searches or 0)
        run.progress.phase("growing tables", self.rounds + self.searches, "rounds", done=done)
        while not at.grown:
            gained = self._round()
            at.rounds += 1
            at.grown = at.rounds == self.rounds or not gained
            if self.cutting and at.grown and self._restarted():
                continue
            self._end_round(self.draft if gained else None, self._checked())
        if not at.settled:
            self._settle()
            at.settled = True
            self._save()
        fitted = self._stream(self.stages) if self.stages else self._on_shards()
        return self.prepared.reading.trained(
            finished_model(run, self.prepared, fitted, at.history, at.selection)
        )

    def _restarted(self) -> bool:
        """Start a card again if columns came and went, since they have marked the others' steps."""
        at = self.at
        if at.restarts == params.RESTARTS or not self._stepper.barred_passers():
            return False
        at.rounds, at.grown, at.history, at.restarts = 0, False, [], at.restarts + 1
        self.draft = self._first_draft()
        del self._stepper
        self.run.progress.phase("growing tables", self.rounds, "rounds")
        return True

    def _draw(self, last: bool = False, periods: bool = False) -> ShardStore:
        """A sample of the shards for one round. The `last` has the check rows too.

        After the first round, and for a card, the folds of dated rows are `periods`.
        """
        draft, number = self.draft, self.at.rounds
        most = max(self.prepared.reading.limit / 4, 200_000)
        rate = min(self.rate, most / max(draft.size, 1e-9))
        seed = [self.run.options.seed, number + last]
        periods |= self.dated and (number > 0 or self.cutting)
        if self.cutting:  # A card takes every row, so that no luck decides its steps.
            return self.shards.map(draws.by_period) if periods else self.shards
        return self.shards.map(draws.draw, *draft.current(), rate, seed, last, periods)

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self.prepared, self.draft, self.shards, self.at.entries)

    def _grower(self, draft: Draft) -> Grower:
        return Grower.of(self.prepared, draft, self.least_gain)

    def _round(self) -> bool:
        """One round on the shards. Returns whether it found anything."""
        draft, number, drawn = self.draft, self.at.rounds, self._draw()
        if self.cutting:
            (self._stepper.exchange if number else self._stepper.add)(drawn, self.enough)
            return True
        if not number:
            self._first_round(drawn)
        elif ladders := self._grower(draft).searched(
            None if self.stages else self.shards, drawn, number
        ):
            draft.ladders += ladders
            draft.solve(drawn, 6, self.enough)
        else:
            return False
        prune.drop_idle(draft, self.least_gain * draft.dispersion / 2)
        return True

    def _first_round(self, drawn: ShardStore) -> None:
        """Each column's own table with its ridges, and the crosses that the user named."""
        draft, options = self.draft, self.run.options
        draft.measure_dispersion(drawn)
        # Ridges tuned on an unfinished fit come out too high, which only later rounds make up for.
        draft.solve(
            drawn, self.evaluations * (4 if self.rounds == 1 or self.small else 1), self.enough
        )
        if options.crosses:
            named = [[draft.columns[name] for name in cross] for cross in options.crosses]
            draft.ladders += self._grower(draft).named(self._draw(), named)
            draft.solve(drawn, self.evaluations, self.enough)
        for _ in range(params.TUNINGS):
            draft.tune(drawn)
            draft.solve(drawn, self.evaluations, self.enough)
        season = [one for one in draft.ladders if one.table.name == f"{options.time}.yearday"]
        if season and self.dated:
            # On random folds, one year's incident would pass for a season.
            draft.tune(self._draw(periods=True), season)
            draft.solve(drawn, self.evaluations, self.enough)

    def _settle(self) -> None:
        """Cut the model down to its budget, and fit it to all the shards' rows, check rows too."""
        draft, options = self.draft, self.run.options
        if not self.stages:
            self.at.slope = self._slope(*self._checked())
        drawn = self._draw(last=True)
        if not self.stages:  # The streams may yet find use for every knot and level.
            prune.simplify(draft, keep_knots=bool(options.knots))
        while prune.within_budget(draft, options.max_tables, options.max_cells):
            draft.solve(drawn, self.evaluations, self.enough)
        # The draw takes the steps, and one sum over all the shards puts right what it lacks.
        draft.solve(drawn, *((30, 1e-4) if self.cutting else (3, self.enough)))
        self.at.support = draft.support(self.shards)
        draft.solve(drawn, 5, self.enough / 4, self.at.support - draft.support(drawn))
        if self.cutting:
            self.at.selection = self._stepper.selection(drawn)
            del self._stepper

    def _on_shards(self) -> finish.Fitted:
        draft, reading = self.draft, self.prepared.reading
        assert self.at.support is not None
        counts = self.at.support[2:].clip(0)[[0, -1]].T * reading.weight_scale
        for ladder, own in zip(draft.ladders, draft.by_ladder(counts), strict=True):
            ladder.earlier = own
        finish.centre(draft, total := counts[0, 0])
        scores = self.shards.total(sums.score_histograms, *draft.current())[0]
        return finish.Fitted(draft, total, self.at.slope, scores)

    def _stream(self, stages: Stages) -> finish.Fitted:
        at, options, progress = self.at, self.run.options, self.run.progress
        for spent in self.shards.handles, self.checks.handles, self.prepared.reading.levels:
            spent.clear()  # The streams need their memory.
        if at.searches is None:
            self.draft, at.searches, at.support = stages.widened(self.draft), 0, None
        for number in range(1, self.searches + 1):
            windows = stages.searched_windows(number)
            if at.searches < number:
                at.searches = number
                self._search(stages, windows, self.rounds + number)

        streamed = self.streamed = self.streamed or stages.start(self.draft)
        rows = sum(window.rows for window in stages.windows)
        progress.phase("streaming all the rows", rows, "rows", done=streamed.rows)
        for stage_rows, _ in stages.run(self.draft, streamed, stages.windows, stages.passes):
            row = {"tables": len(streamed.posteriors) - 1, "cells": streamed.cells}
            self._record(row, stages.fitted(self.draft, streamed) if self._validation else None)
            self._save()
            progress.advance(stage_rows)

        progress.phase("finishing")
        draft, self.streamed = stages.fitted(self.draft, streamed), None
        prune.drop_idle(draft, self.least_gain / 2)
        prune.simplify(draft, keep_knots=bool(options.knots))
        while prune.within_budget(draft, options.max_tables, options.max_cells):
            pass
        prune.drop_idle_levels(draft)
        finish.centre(draft, total := streamed.total)
        positive, bins = np.nonzero(streamed.scores)
        unseen = BIN_SCORES[bins], positive > 0, streamed.scores[positive, bins]
        slope = self._slope(*unseen) if stages.passes * stages.copies == 1 else 1.0
        return finish.Fitted(draft, total, slope, streamed.all_scores, stages, streamed.forgotten)

    def _search(self, stages: Stages, windows: list[Window], seed: int) -> None:
        """One round on the streams: judge the crosses so far on more rows, and look for others."""
        draft, streamed = self.draft, stages.start(self.draft)
        starts = self._grower(draft).starts(seed)
        *_, (_, drawn) = stages.run(draft, streamed, windows, starts=starts)
        fitted = stages.fitted(draft, streamed)
        for ladder, posterior in zip(draft.ladders, streamed.posteriors[1:], strict=True):
            if posterior.first_ridge:
                ladder.ridges[:] = posterior.ridge / fitted.dispersion
        draft.ladders += self._grower(fitted).searched_in_cells(starts, drawn, seed)
        positive, bins = np.nonzero(streamed.scores)
        self._end_round(fitted, (BIN_SCORES[bins], positive > 0, streamed.scores[positive, bins]))

    def _slope(self, scores: Array, positive: Array, weight: Array) -> float:
        """An offset, a ridge that the user chose, or a card's plain regression fixes it at 1."""
        fixed = self.run.options.offset or self.draft.ridge or self.cutting
        return 1.0 if fixed else finish.held_out_slope(scores, positive, weight)

    def _checked(self) -> tuple[Array, Array, Array]:
        """The check rows' scores, classes and weights."""
        parts = self.checks.map(draws.scored, *self.draft.current()).fetched()
        scores, positive, weight = map(np.concatenate, zip(*parts, strict=True))
        return scores, positive, weight

    def _end_round(self, draft: Draft | None, held_out: tuple[Array, Array, Array]) -> None:
        """A round that found nothing has no draft, and no line in the history."""
        if draft:
            scores, positive, weight = held_out
            both = 0 < positive.sum() < len(positive)
            auc = roc_in_memory(scores, positive, weight.astype(float)).auc if both else math.nan
            number = len(self.at.history) + 1
            tables, cells = len(draft.ladders), sum(one.table.size for one in draft.ladders)
            row = {"round": number, "tables": tables, "cells": cells, "held_out_auc": float(auc)}
            self._record(row, draft)
            self.run.progress.note(
                f"Round {number}: {tables:,} tables of {cells:,} cells, held-out AUC {auc:.4f}"
            )
        self._save()
        self.run.progress.advance(1)

    @cached_property
    def _validation(self) -> Shard | None:
        coder = self.prepared.wide_coder.undated
        held = [*map(coder, self.prepared.reading.validation)]
        return Shard.concatenate(held) if held else None

    def _record(self, row: dict[str, Any], draft: Draft | None) -> None:
        row, max_fpr = self.prepared.reading.history_row(row), self.run.options.max_fpr
        if draft and (held := self._validation):
            draft = replace(draft, coder=self.prepared.wide_coder)
            scores = draft.arranged()[0].scores(held, draft.current()[1])
            roc = roc_in_memory(scores, held.positive, held.weight.astype(float), max_fpr or 1.0)
            row["validation_auc"] = roc.auc
            row |= {"validation_partial_auc": roc.partial_auc} if max_fpr else {}
        before, self._clock = self._clock, time.perf_counter()
        self.at.history.append(row | {"seconds": self._clock - before})

    def _save(self) -> None:
        record: dict[str, Any] = {"state": vars(self.at), "draft": self.draft.record()}
        record["streamed"] = self.streamed and self.streamed.record()
        self.run.journal.update(record)

    def _restore(self, saved: dict[str, Any]) -> None:
        state = saved["state"]
        if stages := state.pop("stages", 0):  # Format 3 had stages of another kind.
            del state["history"][-stages:]
        state.pop("excess", None)
        self.at = Position(**state)
        if self.at.searches is not None:
            self.draft = replace(self.draft, coder=self.prepared.wide_coder)
        self.draft.restore(saved["draft"])
        cells = 1 + sum(one.table.size for one in self.draft.ladders)
        if self.at.support is not None and self.at.support.shape[1] != cells:
            self.at.settled = False  # Format 3 summed a hashed table's empty buckets too.
        self.streamed = saved.get("streamed") and Streamed.restored(saved["streamed"])
