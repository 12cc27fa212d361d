"""Learning every weight from all the rows, in stages of parallel streams.

The plan deals the partitions to windows. A stage has as many windows as all the stages before it,
up to a limit, and each window is one stream's task: see `stream.py`. After each stage the driver
adds up what the streams learnt, chooses each ridge again, and forgets the cells of least worth.
The stages depend only on the rows, so the model is the same on any number of workers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import BINS
from fsauc_dist.engines.memory import release_memory
from fsauc_dist.tables import params
from fsauc_dist.tables.coder import Coder
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.tables.posterior import CELL, FIXED, Posterior, Slices, grows, within_budget
from fsauc_dist.tables.reading import Reading
from fsauc_dist.tables.stream import Inputs, Learnt, Stage, run_stream
from fsauc_dist.tables.whole_cells import CellDraw, CellSampler, Cuts
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.reshape import interpolated, places, with_axes
from fsauc_dist.terms.table import Table
from fsauc_dist.training.plan import Window, cut_window, make_plan
from fsauc_dist.training.windows import WindowReader

_USUAL_CELLS = 10.0  # that speak for the dispersion of all the tables, beside a table's own


@dataclass
class Streamed:
    """How far a run of stages has come. It is enough to resume."""

    posteriors: list[Posterior]
    windows: int = 0  # finished
    rows: int = 0
    # Each class's weight by its rows' scores before they were learnt, in the later half of the rows
    scores: Array = field(default_factory=lambda: np.zeros((2, BINS)))
    classes: Array = field(default_factory=lambda: np.zeros(2))  # and its weight in all the rows
    dispersions: list[float] = field(default_factory=list)  # by table
    forgotten: int = 0  # cells, for the budget
    earlier: float = 0.0  # In an update, the old rows that still count

    @property
    def cells(self) -> int:
        return sum(posterior.slices.cells.size for posterior in self.posteriors[1:])

    @property
    def total(self) -> float:
        """The rows' weight, as a table's `rows` count it."""
        return float(self.posteriors[0].slices.cells["rows"][0, 0])

    @property
    def all_scores(self) -> Array:
        """`scores`, scaled to the class rate of all the rows."""
        return self.scores * (self.classes / self.scores.sum(axis=1))[:, None]

    @property
    def growing(self) -> list[int]:
        return [k for k, posterior in enumerate(self.posteriors) if grows(posterior.table)]

    def stage(self, *rest: Any) -> Stage:
        slices, ridges = [p.slices for p in self.posteriors], [p.ridge for p in self.posteriors]
        return Stage(slices, ridges, self.growing, *rest)

    def record(self) -> dict[str, Any]:
        tables = Encoding([p.table for p in self.posteriors[1:]])
        own = [[p.slices.keys, p.slices.cells, p.ridge, p.first_ridge] for p in self.posteriors]
        return vars(self) | {"posteriors": own, "tables": tables}

    @classmethod
    def restored(cls, record: dict[str, Any]) -> "Streamed":
        pairs = zip([Table(()), *record.pop("tables").tables], record["posteriors"], strict=True)
        posteriors = [Posterior(table, Slices(*own[:2]), *own[2:]) for table, own in pairs]
        return cls(posteriors, **{k: v for k, v in record.items() if k != "posteriors"})


class Stages:
    """The `coder` has every level, and so does each draft that these methods take."""

    def __init__(self, reading: Reading, coder: Coder) -> None:
        self._run, self._coder, self._census = reading.run, coder, reading.census
        self._budget = max(params.MOST_CELLS, self._run.options.max_cells or 0)
        self._limit, self._width = reading.limit, len(coder.binnings) + coder.plain.width + 12
        self._block_rows = int(params.BLOCK_VALUES / self._width) + 1
        self.copies = reading.survey.copies.usual
        self._counted = (
            self.copies * reading.weight_scale * np.array([[1, 1], [0, 1]]) / coder.class_scales
        )
        # By then the streams have seen as much as the shards, so a true cross has shown itself.
        share = 1 if self._run.dataset.init else 1 / min(reading.ratio, 4)
        self._enough_rows = share * reading.counts.sum()
        asked = self._run.options.passes
        self.passes = 1 if asked == "auto" else int(asked)
        self.windows = self._plan(self.passes)
        self.reads = reads_of(self.windows, self._census.counts)

    def _plan(self, passes: int, salt: int = 0) -> list[Window]:
        census, new, seed = self._census, not self._run.dataset.init, self._coder.reader.seed + salt
        return stream_windows(census.counts, self._block_rows, passes, new, census.uneven, seed)

    def searched_windows(self, number: int) -> list[Window]:
        """Those of one round of the search: all the rows if they are few, and else a share."""
        windows, rows = self._plan(1, number), self._census.counts.sum()
        wanted = max(params.SEARCHED_VALUES / self._width, params.SEARCHED_SHARE * rows)
        windows = windows[: np.searchsorted(np.cumsum([w.rows for w in windows]), wanted) + 1]
        self.reads += reads_of(windows, self._census.counts)
        return windows

    def widened(self, draft: Draft) -> Draft:
        """The shards' draft with every level, as the streams start from it.

        They meet the shards' rows again, and those must not count twice where they matter. So only
        a cell that the shards know well keeps its weight, with its Hessian as a prior precision.
        Any other cell starts from the coarse rungs, with none.
        """
        draft.arranged()
        wider = {
            id(axis): new.axis
            for old, new in zip(draft.coder.binnings, self._coder.binnings, strict=True)
            for axis in Encoding([one.table for one in draft.ladders]).axes
            if old is not new and axis == old.axis
        }
        ladders = []
        for old in draft.ladders:
            table = with_axes(old.table, wider)
            ridge: Any = float(old.ridges[-1] / draft.dispersion) if len(old.parameters) else []
            if table.form is Form.BAG and ridge:
                ridge, old = params.FIRST_RIDGE * 3, replace(old, curvature=0 * old.curvature)
            new = Ladder.of(table, ridge, sign=old.sign, shapes=old.shapes, named=old.named)
            cells, hessian = places(old.table, table), old.curvature / draft.dispersion
            known = (hessian >= params.KNOWN_CELL) | (table.form is Form.DENSE)
            new.base[cells] = np.where(known, old.weights, old.coarse_weights)
            new.curvature[cells] = hessian * known
            new.earlier[cells] = old.earlier
            ladders.append(new)
            # A curve of few knots beside it learns a broad change from far fewer rows.
            axis, free = table.axes[0], len(new.ridges) and not (draft.ridge or table.axes[1:])
            if free and isinstance(axis, Knots) and len(axis.knots) > 2 * params.COARSE_KNOTS:
                few = np.linspace(0, len(axis.knots) - 1, params.COARSE_KNOTS).round().astype(int)
                coarse = Table((replace(axis, knots=np.take(axis.knots, few).tolist()),))
                ladders.append(Ladder.of(coarse, params.MOST_FIRST_RIDGE / 10, coarse=True))
        return replace(draft, coder=self._coder, ladders=ladders, dispersion=1.0)

    def start(self, draft: Draft) -> Streamed:
        tuned = not (draft.ridge or self._run.options.terms == "steps")
        cells = np.zeros((1, 1), CELL)
        cells["base"] = draft.intercept
        intercept = Posterior(Table(()), Slices(np.zeros(1, np.int64), cells), 1.0, None)
        return Streamed([intercept, *(_first(x, draft.ridge, tuned) for x in draft.ladders)])

    def run(
        self,
        draft: Draft,
        streamed: Streamed,
        windows: list[Window],
        passes: int = 1,
        starts: Sequence[Cuts | None] = (),
    ) -> Iterator[tuple[int, list[CellDraw]]]:
        """Go on from `streamed`, which changes in place, and pause after each stage with its rows.

        For each of the chains' `starts`, it also gives a draw from the later half of the windows.
        """
        engine, partitions = self._run.engine, self._run.dataset.training.partitions
        repeats = passes * self.copies  # A row that is met so often counts for as much as once.
        coder = replace(self._coder, stands_for=np.ones(2) / repeats)
        reader = WindowReader(coder.reader, self._block_rows)
        moderation = 0.0 if self._run.dataset.init else math.pi / 8
        inputs = engine.share(
            Inputs(reader, coder, self._counted, repeats, self._budget, moderation)
        )
        draws = list[CellDraw]()
        most, later = min(self._limit, params.CELL_DRAW_ROWS), len(windows) // 2
        samplers = [
            CellSampler(start or {}, coder.reader.seed + k, most, len(windows) - later)
            for k, start in enumerate(starts)
        ]
        for first, stop in stage_bounds(len(windows)):
            if (first := max(first, streamed.windows)) >= stop:
                continue
            rows, late = sum(w.rows for w in windows[first:stop]), stop > later
            growth = rows / max(streamed.rows + streamed.earlier, 1) * repeats
            axes = [[*map(draft.coded, x.table.axes)] for x in draft.ladders[draft.plain_count :]]
            blocks = sum(math.ceil(w.rows / self._block_rows) for w in windows[first:stop])
            stage = engine.share(streamed.stage(axes, blocks, growth, samplers if late else ()))
            calls = (
                (inputs, stage, w, k, *(partitions[p] for p in dict.fromkeys(w.partitions)))
                for k, w in enumerate(windows[first:stop], first)
            )
            leaves = (engine.submit(run_stream, *call) for call in calls)
            learnt: Learnt = engine.merged(leaves, stop - first, fan_in=2)
            stage = None  # Its memory is needed.
            self._absorb(streamed, learnt.slices)
            release_memory()
            streamed.windows, streamed.rows = stop, streamed.rows + rows
            if streamed.rows >= self._enough_rows * passes or stop == len(windows):
                self._confirm(draft, streamed, params.LEAST_EVIDENCE * stop / len(windows))
            # Early scores count only for a class that is too rare to have later ones.
            streamed.scores = streamed.scores + learnt.scores * (1 if late else 1e-9)
            streamed.classes = streamed.classes + learnt.scores.sum(axis=1)
            draws = [*map(CellDraw.merge, draws, learnt.draws)] or learnt.draws
            yield rows, draws

    def _absorb(self, streamed: Streamed, sums: list[Slices]) -> None:
        posteriors = streamed.posteriors = list(streamed.posteriors)
        for k, posterior in enumerate(posteriors):
            posteriors[k] = posterior.updated(sums.pop(0))
        noises = np.array([posterior.noise() for posterior in posteriors])
        usual = np.divide(*(noises.sum(axis=0) + _USUAL_CELLS))
        found = (noises[:, 0] + _USUAL_CELLS * usual) / (noises[:, 1] + _USUAL_CELLS)
        streamed.dispersions = found.clip(1).tolist()
        posteriors[:] = map(Posterior.tuned, posteriors, streamed.dispersions)

        slices, growing = [posterior.slices for posterior in posteriors], streamed.growing
        kept = within_budget(slices, growing, lambda k: posteriors[k].promise(), self._budget)
        for k in growing:
            posteriors[k] = replace(posteriors[k], slices=kept[k])
            streamed.forgotten += slices[k].cells.size - kept[k].cells.size

    def fitted(self, draft: Draft, streamed: Streamed) -> Draft:
        """The draft with the streams' weights. Its ladders' `earlier` count all the rows."""
        intercept, *posteriors = streamed.posteriors
        ladders = list[Ladder]()
        for ladder in map(_as_ladder, posteriors, draft.ladders):
            if ladder.coarse:
                ladders[-1].base += interpolated(ladder.base, ladder.table, ladders[-1].table)
            else:
                ladders.append(ladder)
        ladders = [one.tied() for one in ladders]
        base = float(intercept.weights(intercept.slices.cells)[0, 0])
        dispersion = float(np.median(streamed.dispersions))
        return replace(draft, ladders=ladders, intercept=base, dispersion=dispersion)

    def _confirm(self, draft: Draft, streamed: Streamed, least: float) -> None:
        """Drop each chosen cross for which these rows give less evidence, in nats."""
        kept, judged = [True], zip(streamed.posteriors[1:], streamed.dispersions[1:], strict=True)
        for ladder, (posterior, dispersion) in zip(draft.ladders, judged, strict=True):
            gain = math.inf
            if posterior.first_ridge and len(ladder.table.axes) > 1 and not ladder.named:
                gain = posterior.evidence(np.array([posterior.ridge]), dispersion)[0]
                gain += posterior.gain_of_base() / dispersion
            kept.append(gain >= least)
        draft.ladders = [*compress(draft.ladders, kept[1:])]
        streamed.posteriors = [*compress(streamed.posteriors, kept)]
        streamed.dispersions = [*compress(streamed.dispersions, kept)]


def stream_windows(
    counts: Array, block_rows: int, passes: int, new: bool, uneven: bool = False, seed: int = 0
) -> list[Window]:
    """Few partitions are each split among several windows, to keep a `new` fit's stages short."""
    rows = min(block_rows, int(counts.sum()) // (8 if new else 1) + 1)
    plan = make_plan(
        counts, stages=2, passes=passes, block_rows=rows, uneven=uneven, drifting=new, seed=seed
    )
    windows = [window for window in plan if window.rows]
    # Each block is a stream, and the first stages must have few, however large a partition is.
    while (rows := windows[0].rows) > block_rows:
        windows[:1] = cut_window(windows[0], rows // 2)
    return windows


def reads_of(windows: list[Window], counts: Array) -> float:
    rows = counts.sum(axis=1)
    return float(sum(rows[window.partitions].sum() for window in windows) / rows.sum())


def stage_bounds(windows: int) -> list[tuple[int, int]]:
    """Each stage's first window, and the next stage's.

    >>> stage_bounds(20)
    [(0, 1), (1, 2), (2, 4), (4, 8), (8, 16), (16, 20)]
    """
    least = 8 if windows >= 20 else 4
    most, bounds = min(max(windows // params.LEAST_STAGES, least), params.MOST_STREAMS), [(0, 1)]
    while (done := bounds[-1][1]) < windows:
        bounds.append((done, min(done + min(done, most), windows)))
    return bounds


def _first(ladder: Ladder, fixed_ridge: float | None, tuned: bool) -> Posterior:
    """Of a ladder as `Stages.widened` gives it."""
    table, learns = ladder.table, len(ladder.ridges) > 0
    cells = np.zeros(table.size, CELL)
    cells["base"], cells["prior"] = ladder.base, ladder.curvature
    cells["rows"], cells["positives"] = ladder.earlier.T
    keys = np.asarray(table.kept) if grows(table) else np.arange(table.shape[0])
    slices = Slices(keys, cells.reshape(len(keys), math.prod(table.shape[1:])))
    if grows(table):
        said = (slices.cells["prior"] + np.abs(slices.cells["base"])).sum(axis=1) > 0
        slices, table = slices.where(said), table.keeping(keys[:0])
    ridge = float(fixed_ridge or ladder.ridges[-1]) if learns else FIXED
    if tuned and learns and table.form is not Form.DENSE:
        ridge = min(ridge, params.MOST_FIRST_RIDGE)
        return Posterior(table, slices, ridge, ridge)
    return Posterior(table, slices, ridge, None)


def _as_ladder(posterior: Posterior, old: Ladder) -> Ladder:
    """A cross keeps a slice only if two rows have it. An old model's rows count as they decay."""
    table, slices, learns = posterior.table, posterior.slices, posterior.learns
    if grows(table):
        kept = slices.cells["count"].sum(axis=1) > params.DEAD_ROWS
        slices = slices.where(kept if learns else np.isin(slices.keys, np.asarray(old.table.kept)))
        table, cells = table.keeping(slices.keys), slices.cells.ravel()
    else:
        cells = slices.at(np.arange(table.shape[0])).ravel()
    ladder = Ladder.of(
        table, posterior.ridge if learns else [], sign=old.sign, shapes=old.shapes, named=old.named
    )
    ladder.coarse = old.coarse
    ladder.base = posterior.weights(cells)
    ladder.curvature = cells["hessian"] + cells["prior"] * old.earlier.any()
    ladder.earlier = np.column_stack([cells["rows"], cells["positives"]])
    return ladder
