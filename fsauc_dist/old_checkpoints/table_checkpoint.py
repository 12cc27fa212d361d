"""The model in a version 2 checkpoint of the table trainer.

That trainer took any `terms` but "linear", and also `monotone`, `crosses` and `init`. It held a
curve as several *rungs*, coarse to fine, and a dense term as (x − centre)·scale.
"""

import io
import json
import math
from dataclasses import replace
from types import SimpleNamespace as Record
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse as sp
from scipy.special import expit

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows, clipped
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.labels import Labels
from fsauc_dist.data.reader import Chunk
from fsauc_dist.model.model import Model
from fsauc_dist.model.old_versions import known_lineage
from fsauc_dist.model.record import Support, Training
from fsauc_dist.old_checkpoints.last_steps import LARGEST_RIDGE, stepped
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.reshape import interpolated, places, term_places
from fsauc_dist.training.describe import described

_STAGES = 4


def is_of_tables(statistics: bytes) -> bool:
    header, pilot = _unpacked(statistics)
    return header["version"] == 2 and hasattr(pilot.start, "rungs")


def finished_model(statistics: bytes, journal: bytes, init: Model | None = None) -> Model | None:
    """`init` is the model that was updated. The checkpoint lacks its rows and probabilities."""
    (header, pilot), (_, state) = _unpacked(statistics), _unpacked(journal)
    start = pilot.start
    options = {k: v for k, v in header["identity"].items() if k not in ("data", "validation")}
    counts = pilot.census.counts.copy()
    for partition, counted in state.statistics.counts.items() if state.statistics else ():
        counts[partition] = counted
    counts, seen = counts.sum(axis=0), sum(stage["rows"] for stage in state.history)
    rows, passes = int(counts.sum()), max(round(seen / counts.sum()), 1)
    finished = len(state.history) >= min(_STAGES, rows)
    if not pilot.census.exact:  # The rows may then have run out before the last stage.
        finished |= seen >= rows * (1 if options["passes"] == "auto" else options["passes"])
    if not finished:
        return None

    terms = state.streams[0].terms[:, [0, 2, 3]].T / [[1], [passes], [passes]]
    d, behind = len(start.centre), options["decay"] * init.training.rows if init else 0
    scores, before = start.unseen_scores, start.w
    if scores is None:
        x, before = _standardised(start), terms[0]
        scores = x @ before + start.offset
        terms = stepped(terms, x, start, state.streams[0], counts, options)
    w, mass, curvature = terms
    # The scores are those of the weights `before`. A pairwise loss lets all of them drift.
    offset = start.offset - (w - before)[d:] @ mass[d:] / rows
    w[:d] *= start.scale
    curvature[:d] /= start.scale**2
    slope, shift = _calibration(start, scores, counts, init, behind)
    intercept = float(slope * (offset - start.centre @ w[:d]) + shift)
    encoding, w, support = _merged(start.rungs, slope * w, mass, curvature)

    positives, last = int(counts[1]), state.history[-1]
    if init and init.support:
        old, decay = term_places(init.encoding, encoding), options["decay"]
        support.rows[old] += decay * init.support.rows
        support.curvature[old] += decay * init.support.curvature
        positives += round(decay * init.training.positives)
    loss = "square" if options["refine"] == 0 else "pairwise logistic"
    origin = "updated" if options.pop("init") else "chosen on a sample and trained"
    labels, auc = Labels(**vars(pilot.census.labels)), last.get("validation_auc", math.nan)
    training = Training(
        options=options | {"label": labels.column, "positive": None},
        rows=rows + round(behind),
        positives=positives,
        l2=float(np.median(start.rungs.ridges) / counts.min()),
        passes=passes,
        streams=max(len(state.streams), 1),
        reads=pilot.reads + passes * (not pilot.measures.complete),
        kept=f"tables {origin} on all rows, with the {loss} loss",
        validation_auc=None if math.isnan(auc) else auc,
        validation_partial_auc=last.get("validation_partial_auc"),
        left_out=init.training.left_out if init else pilot.left_out,
        warnings=pilot.warnings,
        effects=[],
        history=state.history,
    )
    training.lineage.extend(known_lineage(vars(training)))
    model = Model(encoding, w, intercept, labels, training, support)
    reference = state.statistics.reference.chunks if state.statistics else pilot.reference
    return described(model, reference or [], init, behind / (behind + rows))


def _standardised(start: Record) -> sp.csr_array:
    """The rows that were set aside. Every row stores each of its dense terms, even a zero."""
    rows = Rows.concatenate([start.rungs.encoding.encode(chunk.batch) for chunk in start.unseen])
    dense = (clipped(rows, start.bounds).dense.T - start.centre) * start.scale
    dense[:, : start.bounds.shape[1]] += 1e-300
    x = sp.hstack([sp.csr_array(dense), rows.sparse], format="csr")
    x.sum_duplicates()
    x.eliminate_zeros()
    return x


def _calibration(
    start: Record, scores: Array, counts: Array, init: Model | None, behind: float
) -> tuple[float, float]:
    """`behind` rows of an old model speak through its probabilities."""
    positive = np.concatenate([chunk.positive for chunk in start.unseen])
    weight = np.concatenate([chunk.weight for chunk in start.unseen])
    weight = weight * (counts * start.mean_weights / np.bincount(positive, weight))[positive * 1]
    target = positive.astype(float)
    if init:
        said = np.concatenate([init.encoding.encode(c.batch).scores(init.w) for c in start.unseen])
        target += (expit(said + init.intercept) - target) * behind / (behind + counts.sum())
    return calibrate(scores, target, weight, more_rows=behind)


def _merged(
    rungs: Record, w: Array, mass: Array, curvature: Array
) -> tuple[Encoding, Array, Support]:
    """Add the rungs over the same axes into the finest."""
    ladders: dict[object, list[Any]] = {}
    for k, (table, span) in enumerate(rungs.encoding.spans()):
        key = (table.name, len(table.smooth)) if table.smooth else k
        ladders.setdefault(key, []).append((table, span, min(rungs.ridges[k], LARGEST_RIDGE)))
    tables, parts, added = [], [], []
    for ladder in ladders.values():
        fine, own, _ = max(ladder, key=lambda rung: math.prod(rung[0].shape[1:]))
        kept = [table.kept for table, _, _ in ladder]
        whole = replace(fine, keys=None)
        if all(keys is not None for keys in kept):
            whole = fine.keeping(np.unique(np.concatenate(kept)))
        total, coarser = np.zeros((3, whole.size)), []
        total[1:, places(fine, whole)] = mass[own], curvature[own]
        for table, span, ridge in ladder:
            same = replace(fine, keys=table.keys)
            total[0, places(same, whole)] += interpolated(w[span], table, same)
            axes = zip(table.smooth, fine.smooth, strict=True)
            coarser.append(([None if a is b else a.labels()[1:] for a, b in axes], ridge))
        tables.append(whole)
        added.append(coarser)
        parts += [] if whole.shared else [total]
    w, mass, curvature = np.concatenate(parts, axis=1)
    support = Support(mass.astype(np.float32), curvature.astype(np.float32), added)
    return Encoding(tables, rungs.encoding.nonzeros), w, support


def _unpacked(content: bytes) -> tuple[dict[str, Any], Any]:
    """The header, and the record with its fields under their stored names."""
    arrays = np.load(io.BytesIO(content), allow_pickle=False)

    def rich(value: Any) -> Any:
        match value:
            case list():
                return [rich(item) for item in value]
            case {"array": name}:
                return arrays[name]
            case {"pairs": pairs}:
                return {tuple(k) if isinstance(k, list) else k: item for k, item in rich(pairs)}
            case {"batch": [stream, place]}:
                return Batch(pa.ipc.open_stream(rich(stream).tobytes()).read_next_batch(), place)
            case {"encoding": stored}:
                return Encoding.from_dict(stored)
            case {"chunk": fields}:
                return Chunk(**{name: rich(item) for name, item in fields.items()})
            case {"csr": _}:  # Only rows that are already encoded, which are not needed
                return None
            case dict():
                (fields,) = value.values()
                return Record(**{name: rich(item) for name, item in fields.items()})
        return value

    header, record = (json.loads(arrays[name].tobytes()) for name in ("header", "record"))
    return header, rich(record) if header["version"] == 2 else None
