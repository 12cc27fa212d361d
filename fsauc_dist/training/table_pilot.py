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
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.reshape import occurring, term_places, with_slices
from fsauc_dist.terms.table import Table
from fsauc_dist.training.choose import MAX_CROSS
from fsauc_dist.training.dataset import check_usable
from fsauc_dist.training.rungs import Rungs, SampleRows, driver_threads
from fsauc_dist.training.survey import Survey
from fsauc_dist.training.table_start import TableStart, choose_tables, cross_fitted, first_rungs

_LEAST_TO_SET_ASIDE = 500  # rows of the rarer class


def pairwise_loss(counts: Array, effective_shares: Array, max_fpr: float | None) -> PairwiseLoss:
    """For weights of mean 1 in each class."""
    counts = np.maximum(counts, 1)
    return PairwiseLoss(2 / np.sum(1 / (counts * effective_shares)) / counts, max_fpr)


def start_tables(
    survey: Survey, profile: Profile, selection: Selection, linear: Encoding
) -> TableStart:
    """`linear` is the encoding that a linear model of these columns would have."""
    options, update, counts = (
        survey.options,
        survey.dataset.update,
        survey.census.counts.sum(axis=0),
    )
    chunks = [chunk for part in profile.samples for chunk in part.finish().chunks]
    whole = sum(map(len, chunks)) == counts.sum()
    # Calibration needs rows of its own only if the stages will move far from the sample's fit.
    moves = not whole or options.refine == 0
    unseen, chunks = _set_aside(chunks, survey.reader) if moves else ([], chunks)

    with driver_threads() as parallel:
        if update:
            rungs = update.rungs(profile, chunks)
            sample = SampleRows(chunks, rungs.encoding, parallel)
            fitted = update.fit(sample, rungs)
        else:
            rungs, variables = first_rungs(linear, chunks, selection, options)
            check_usable(
                [*rungs.encoding.columns, *variables], selection, survey.dataset.training.place
            )
            sample = SampleRows(chunks, rungs.encoding, parallel)
            fitted = choose_tables(sample, rungs, variables, options, survey.progress)
        start = _as_start(sample, rungs, fitted.w, column(chunks, "weight"), counts, unseen)
        if not unseen:
            scores = cross_fitted(sample.logistic(rungs), chunks, survey.reader, fitted)
            start = replace(start, unseen=chunks, unseen_scores=scores + start.offset)

    old = rungs.encoding
    if whole or all(table.kept is None for table in old.tables):
        return start
    scan = Scan(survey.engine, survey.held.items())
    rungs.encoding = _with_more_slices(old, survey.reader, scan, not survey.complete)
    carry = partial(_carried, term_places(old, rungs.encoding), rungs.encoding.terms)
    rungs.old = rungs.old and (carry(rungs.old[0]), carry(rungs.old[1]))
    return replace(start, w=carry(start.w), likely=carry(start.likely))


def _set_aside(chunks: list[Chunk], reader: Reader) -> tuple[list[Chunk], list[Chunk]]:
    """Rows for calibration, if there are enough to spare, and the others."""
    rare = np.bincount(column(chunks, "positive"), minlength=2).min()
    share = np.clip(1000 / max(rare, 1), 0.05, 0.2)
    masks = [reader.draw(chunk.split_key, "check") < share for chunk in chunks]
    aside = [chunk[mask] for chunk, mask in zip(chunks, masks, strict=True) if mask.any()]
    rest = [chunk[~mask] for chunk, mask in zip(chunks, masks, strict=True) if not mask.all()]
    both = all(side and np.ptp(column(side, "positive") * 1) for side in (aside, rest))
    return (aside, rest) if both and rare >= _LEAST_TO_SET_ASIDE else ([], chunks)


def _as_start(
    sample: SampleRows, rungs: Rungs, w: Array, weight: Array, counts: Array, unseen: list[Chunk]
) -> TableStart:
    """Scale what the sample shows to `counts` rows of each class."""
    design, positive = sample.design(rungs.encoding), sample.positive
    scores, cls, rows = design.scores(w), positive.astype(int), np.bincount(positive)
    offset = -float(scores[positive].mean() + scores[~positive].mean()) / 2
    mean_weights, shares = (np.bincount(cls, own) / rows for own in (weight, sample.weight))
    histograms = histograms_of(scores + offset, positive, sample.weight)
    bins = ((scores + offset) / BIN_WIDTH + BINS // 2).clip(0, BINS - 1).astype(int)
    bend = pairwise_loss(counts, shares, None).slopes(histograms)[cls, bins, 1]
    weight = weight * (counts / rows / mean_weights)[cls]
    likely = np.abs([design.sums(weight), design.sums(weight * bend)], dtype=np.float32)
    numbers = design.plain.dense[: rungs.encoding.measurements]
    likely[0, : len(numbers)], likely[1, : len(numbers)] = (
        weight.sum(),
        numbers**2 @ (weight * bend),
    )
    fit = rungs, sample.centre, sample.scale, sample.bounds, w, offset, histograms, likely
    return TableStart(*fit, mean_weights, shares, len(cls) / counts.sum(), unseen, None)


def _carried(places: Array, terms: int, values: Array) -> Array:
    carried = np.zeros((*values.shape[:-1], terms), values.dtype)
    carried[..., places] = values
    return carried


def _with_more_slices(
    encoding: Encoding, reader: Reader, scan: Scan, more_to_come: bool
) -> Encoding:
    """All of the pilot's slices and, where there is room, all that other rows could have."""
    tables = [table for table in encoding.tables if table.kept is not None]
    stepped = list({tuple(map(id, table.discrete)): table for table in tables}.values())
    found = scan.total(reader, partial(_Slices, stepped)).keys
    keys = {tuple(map(id, table.discrete)): own for table, own in zip(stepped, found, strict=True)}
    room = [replace(table, keys=None).size <= MAX_CROSS // 4 and more_to_come for table in tables]
    more = [
        np.arange(table.combinations) if fits else keys[tuple(map(id, table.discrete))]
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
