"""Scoring every row on the workers, and ranking the scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import RECORD, Roc, records, roc
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.labels import Label, Labels, check_two, key_of
from fsauc_dist.data.reader import Reader, Receipt
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.scoring.sorting import open_sorter

TASK_ROWS = 2**22  # A partition with more is read again for the rest, so that results stay small.

Score = Callable[[Batch], Array]


@dataclass(frozen=True)
class Ranking:
    roc: Roc
    rows: int
    positives: int
    totals: Array  # each class's weight


@dataclass(frozen=True)
class _Scored:
    labels: dict[str, Label]
    records: dict[str, Array]  # by label, all with positive weights
    receipt: Receipt
    more: bool


def _score(context: tuple[Reader, Score], index: int, partition: Partition, skip: int) -> _Scored:
    reader, score = context
    labels: dict[str, Label] = {}
    parts: dict[str, list[Array]] = {}
    receipt, seen, more = Receipt(), 0, False
    for chunk in reader.chunks(index, partition, receipt):
        start, seen = seen, seen + len(chunk)
        # A computed partition is in memory already, and its rows may come in another order.
        if more := start >= skip + TASK_ROWS and not partition.computed:
            break
        if start >= skip:
            labels = chunk.labels | labels
            scored = records(score(chunk.batch), True, chunk.weight)
            for code, key in enumerate(chunk.labels):
                parts.setdefault(key, []).append(scored[chunk.codes == code])
    merged = {key: np.concatenate([np.empty(0, RECORD), *found]) for key, found in parts.items()}
    return _Scored(labels, merged, Receipt() if more else receipt, more)


def rank(
    partitions: list[Partition],
    place: str,
    reader: Reader,
    score: Score,
    labels: Labels | None,
    max_fpr: float,
    engine: Engine,
) -> Ranking:
    """Without `labels`, the positive class is the larger number, or true or yes."""
    shared = engine.share((reader, score))

    def results() -> Iterator[_Scored]:
        calls = ((shared, index, partition, 0) for index, partition in enumerate(partitions))
        for index, result in enumerate(engine.map(_score, calls)):
            yield result
            skip = 0
            while result.more:
                skip += TASK_ROWS
                result = engine.result(
                    engine.submit(_score, shared, index, partitions[index], skip)
                )
                yield result

    met: dict[str, Label] = {}
    receipt = Receipt()
    with open_sorter() as sorter:
        for result in results():
            met |= {key: value for key, value in result.labels.items() if key not in met}
            receipt = receipt.merge(result.receipt)
            if labels:
                labels.is_positive(met, np.empty(0, int), place)
            check_two(met.values(), reader.label, place)
            # The first label met counts as positive, until both are known.
            for key, scored in result.records.items():
                positive = key == next(iter(met))
                sorter.add(records(scored["score"], positive, scored["weight"]))
        receipt.check(reader.label)
        labels = Labels.choose(reader.label, met, labels and labels.positive, place)
        flip = key_of(labels.positive) != next(iter(met))
        totals, counts = (a[::-1] if flip else a for a in (sorter.totals, sorter.counts))
        if not totals.all():
            raise FsaucError(f"Only one class in {place} has any weight. AUC needs both.")
        chunks = (records(c["score"], not flip, c["weight"]) for c in sorter.chunks())
        return Ranking(roc(chunks, totals, max_fpr), int(counts.sum()), int(counts[1]), totals)
