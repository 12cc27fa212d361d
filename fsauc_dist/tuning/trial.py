"""One trial, which is an ordinary fit that reports to Ray Tune, and the ledger of a sweep's trials.

Tune's own state is not used to resume: it is copied in place, so that a kill can cut it short.
"""

import hashlib
import json
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from fsauc_dist import storage
from fsauc_dist.engines.base import one_blas_thread
from fsauc_dist.engines.local import local_engine
from fsauc_dist.errors import PassingError
from fsauc_dist.options import Options
from fsauc_dist.train import train
from fsauc_dist.training.checkpoint import Store
from fsauc_dist.training.run import History, Journal, Run
from fsauc_dist.tuning.datasets import Datasets
from fsauc_dist.tuning.space import Point, check_axes

Entry = dict[str, Any]  # A trial's point, its status, and what it last reported
_RECORD = "ledger"
# Trials differ in their rounds and stages, so each reports once for every ninth of those planned,
# and a tenth time for its finished model. A scheduler then compares equal shares of work.
REPORTS = 10


@dataclass(frozen=True)
class Ledger:
    folder: str
    options: storage.StorageOptions
    identity: dict[str, Any]

    @property
    def work(self) -> str:
        """Tune's files, and the journals of unfinished trials, which hold training rows."""
        return storage.join(self.folder, "fsauc-trials")

    def open(self) -> list[Entry]:
        """The trials so far. Refuses a folder that holds another search."""
        entries = Store(self.folder, self.options, self.identity).load(_RECORD) or []
        if not entries:
            self.clear()
            self.save([])
        storage.make_folder(*storage.resolve(self.work, self.options), private=True)
        return entries

    def save(self, entries: list[Entry]) -> None:
        Store(self.folder, self.options, self.identity).save(_RECORD, entries)

    def _journal_folder(self, point: Point) -> str:
        text = json.dumps(point, sort_keys=True, default=str)
        return storage.join(self.work, hashlib.sha256(text.encode()).hexdigest()[:16])

    def journal(self, point: Point) -> Store:
        return Store(self._journal_folder(point), self.options, self.identity)

    def forget(self, point: Point) -> None:
        storage.remove_folder(*storage.resolve(self._journal_folder(point), self.options))

    def clear(self) -> None:
        storage.remove_folder(*storage.resolve(self.work, self.options))


@dataclass(frozen=True)
class Job:
    """What all trials have in common."""

    datasets: Datasets
    fixed: dict[str, Any]
    ledger: Ledger | None = None  # Without one, a trial writes no rows.

    def trainable(self, trial: Callable[[Point, "Job"], None], cpus: int) -> Any:
        return tune.with_resources(tune.with_parameters(trial, job=self), {"cpu": cpus})


def fsauc_trial(point: Point, job: Job) -> None:
    check_axes(point, job.datasets.opened[0].init is not None)
    options = Options.of(**job.fixed | point)
    dataset = job.datasets.of(options)
    reporter = _Reporter(job.ledger.journal(point) if job.ledger else None)
    reporter.notes["left_out"] = ", ".join(job.datasets.left_out(options)) or None
    cpus = int(tune.get_context().get_trial_resources().head_cpus)
    with local_engine(max(cpus, 1)) as engine, one_blas_thread():
        training = train(Run(dataset, options, engine, journal=reporter)).training
    while reporter.reported < REPORTS:  # A fit may end before its plan does.
        reporter.report(training.validation_auc, training.validation_partial_auc)


def sweep_trial(point: Point, job: Job) -> None:
    """Tune would run a trial that raises again, which is of use only if the error may pass."""
    try:
        fsauc_trial(point, job)
    except PassingError:
        raise
    except Exception as error:
        text = storage.redact(error) or type(error).__name__
        tune.report({"auc": math.nan, "partial_auc": math.nan, "progress": 0, "error": text})


class _Reporter(Journal):
    """Tune's checkpoints, whose access we cannot set, hold only the count of reports."""

    def __init__(self, store: Store | None) -> None:
        self._store, self.reported, self.notes = store, 0, dict[str, Any]()
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as folder:
                # Tune needs a last result from every run, even one that was lost after its last.
                self.reported = min(int(Path(folder, "reported").read_text()), REPORTS - 1)

    def load(self, name: str) -> Any:
        return self._store and self._store.load(name)

    def save(self, name: str, record: Any) -> None:
        if self._store:
            self._store.save(name, record)

    def update(self, record: Any, history: History, planned: int, last: bool = False) -> None:
        due = len(history) * (REPORTS - 1) // planned
        if last or due > self.reported:
            self.save("journal", record)
        while self.reported < due:
            row = history[math.ceil((self.reported + 1) * planned / (REPORTS - 1)) - 1]
            self.report(row["validation_auc"], row.get("validation_partial_auc"))

    def report(self, auc: float | None, partial_auc: float | None) -> None:
        self.reported += 1
        result = {"auc": auc, "partial_auc": partial_auc, "progress": self.reported}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "reported").write_text(str(self.reported))
            tune.report(result | self.notes, checkpoint=tune.Checkpoint.from_directory(folder))
