"""The pilot of a model made of tables, whether new or an update."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.table_kernel import BIN_WIDTH, BINS
from fsauc_dist.core.table_solver import PairwiseLoss, histograms_of
from fsauc_dist.data.profile import Profile
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import column
from fsauc_dist.data.scan import Scan
from fsauc_dist.data.selection import Selection
from fsauc_dist.options import Options
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.reshape import occurring, term_places, with_slices
from fsauc_dist.terms.table import Table
from fsauc_dist.training.choose import MAX_CROSS
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.rungs import SampleRows, driver_threads
from fsauc_dist.training.table_start import TableStart, choose_tables, cross_fitted, first_rungs
from fsauc_dist.training.update import Update

_LEAST_TO_SET_ASIDE = 500  # rows of the rarer class


def pairwise_loss(counts: Array, effective_shares: Array, max_fpr: float | None) -> PairwiseLoss:
    """For weights of mean 1 in each class."""
    counts = np.maximum(counts, 1)
    return PairwiseLoss(2 / np.sum(1 / (counts * effective_shares)) / counts, max_fpr)


def start_tables(
    linear: Encoding,
    profile: Profile,
    selection: Selection,
    counts: Array,
    options: Options,
    update: Update | None,
    reader: Reader,
    scan: Scan,
    progress: Progress,
) -> TableStart:
    """`counts` are all the data's, by class. `scan` reads the pilot's partitions again."""
    chunks = [chunk for part in profile.samples for chunk in part.finish().chunks]
    in_sample = np.bincount(column(chunks, "positive"), minlength=2)
    whole, unseen = bool((in_sample == counts).all()), list[Chunk]()
    # Calibration needs rows of its own only if the stages will move far from the sample's fit.
    moves = not whole or options.refine == 0 or options.partial
    if moves and in_sample.min() >= _LEAST_TO_SET_ASIDE:
        share = np.clip(1000 / in_sample.min(), 0.05, 0.2)
        aside = [reader.draw(chunk.split_key, "check") < share for chunk in chunks]
        parts = [(chunk[mask], chunk[~mask]) for chunk, mask in zip(chunks, aside, strict=True)]
        split = [[chunk for chunk in side if len(chunk)] for side in zip(*parts, strict=True)]
        if all(side and np.ptp(column(side, "positive") * 1) for side in split):
            unseen, chunks = split

    progress.phase("choosing tables", 1, "rounds")
    with driver_threads() as parallel:
        if update:
            rungs = update.rungs(profile, chunks)
            sample = SampleRows(chunks, rungs.encoding, parallel)
            centre = update.standardise(rungs, sample.scale)
            fitted = sample.logistic(rungs).fit(
                centre, sample.prior_odds - sample.design(rungs.encoding).scores(centre).mean(), 40
            )
        else:
            rungs, variables = first_rungs(linear, chunks, selection, options)
            sample = SampleRows(chunks, rungs.encoding, parallel)
            fitted = choose_tables(sample, rungs, variables, options)
        design, positive = sample.design(rungs.encoding), sample.positive
        scores = design.scores(fitted.w)
        offset = -float(scores[positive].mean() + scores[~positive].mean()) / 2
        unseen_scores = None
        if not unseen:
            unseen_scores = cross_fitted(sample.logistic(rungs), chunks, reader, fitted.intercept)
            unseen, unseen_scores = chunks, unseen_scores - fitted.intercept + offset

        weight, rows = column(chunks, "weight"), np.bincount(positive)
        mean_weights = np.bincount(positive, weight) / rows
        shares = np.bincount(positive, sample.weight) / rows
        histograms = histograms_of(scores + offset, positive, sample.weight)
        bins = ((scores + offset) / BIN_WIDTH + BINS // 2).clip(0, BINS - 1).astype(int)
        bend = pairwise_loss(counts, shares, None).slopes(histograms)[positive * 1, bins, 1]
        weight = weight * (counts / rows / mean_weights)[positive * 1]
        likely = np.abs([design.sums(weight), design.sums(weight * bend)])
        numbers = design.plain.dense[: rungs.encoding.measurements]
        likely[0, : len(numbers)], likely[1, : len(numbers)] = (
            weight.sum(),
            numbers**2 @ (weight * bend),
        )

    old, w = rungs.encoding, fitted.w
    if not whole and any(table.kept is not None for table in old.tables):
        rungs.encoding = _with_more_slices(old, reader, scan, profile.rows < counts.sum())
        carry = partial(_carried, term_places(old, rungs.encoding), rungs.encoding.terms)
        w, likely = carry(w), carry(likely)
        rungs.old = rungs.old and (carry(rungs.old[0]), carry(rungs.old[1]))
    fit = w, offset, histograms, likely.astype(np.float32)
    return TableStart(
        rungs,
        sample.centre,
        sample.scale,
        *fit,
        mean_weights,
        shares,
        len(positive) / counts.sum(),
        unseen,
        unseen_scores,
    )


def _carried(places: Array, terms: int, values: Array) -> Array:
    carried = np.zeros((*values.shape[:-1], terms))
    carried[..., places] = values
    return carried


def _with_more_slices(
    encoding: Encoding, reader: Reader, scan: Scan, more_to_come: bool
) -> Encoding:
    """All of the pilot's slices and, where there is room, all that other rows could have."""
    tables = [table for table in encoding.tables if table.kept is not None]
    stepped = list({tuple(map(id, table.stepped)): table for table in tables}.values())
    found = scan.total(reader, partial(_Slices, stepped)).keys
    keys = {tuple(map(id, table.stepped)): own for table, own in zip(stepped, found, strict=True)}
    room = [replace(table, keys=None).size <= MAX_CROSS // 4 and more_to_come for table in tables]
    more = [
        np.arange(table.combinations) if fits else keys[tuple(map(id, table.stepped))]
        for table, fits in zip(tables, room, strict=True)
    ]
    return with_slices(encoding, more, MAX_CROSS)


@dataclass
class _Slices:
    tables: Sequence[Table]
    keys: list[Array] = field(default_factory=list)

    def add(self, chunk: Chunk) -> None:
        found = occurring(list(self.tables), chunk.training.batch)
        self.keys = self.merge(_Slices((), found)).keys

    def merge(self, other: "_Slices") -> "_Slices":
        if not (self.keys and other.keys):
            return _Slices((), self.keys or other.keys)
        return _Slices((), [*map(np.union1d, self.keys, other.keys)])

    def finish(self) -> "_Slices":
        return _Slices((), self.keys)
