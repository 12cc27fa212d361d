"""One trial, which fits growing shares of the rows, and the ledger of a sweep's trials.

Tune's own state is not used to resume: it is copied in place, so that a kill can cut it short.
"""

import json
import math
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ray import tune

from fsauc_dist import storage
from fsauc_dist.engines.base import one_blas_thread
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.ray import RayEngine
from fsauc_dist.errors import FsaucError, PassingError
from fsauc_dist.model.model import TRIAL_MODEL
from fsauc_dist.options import Options
from fsauc_dist.train import trained_by
from fsauc_dist.training.checkpoint import Store
from fsauc_dist.training.finish import finished, validated
from fsauc_dist.training.run import Run
from fsauc_dist.tuning.datasets import Datasets
from fsauc_dist.tuning.shares import SHARES
from fsauc_dist.tuning.space import Point, check_axes

Entry = dict[str, Any]  # A trial's point, its status, and what it last reported
_RECORD = "ledger"
REPORTS = len(SHARES)
METRICS = {"auc": "max", "partial_auc": "max", "log_loss": "min"}


@dataclass(frozen=True)
class Ledger:
    folder: str
    options: storage.StorageOptions
    identity: dict[str, Any]

    @property
    def work(self) -> str:
        """Tune's files."""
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

    def clear(self) -> None:
        storage.remove_folder(*storage.resolve(self.work, self.options))


@dataclass(frozen=True)
class Job:
    """What all trials have in common."""

    datasets: dict[float, Datasets]  # by share
    shares: list[float]  # by report
    fixed: dict[str, Any]
    cpus: int  # on each of a trial's workers
    workers: int
    saves: bool  # Whether a checkpoint holds the model

    def trainable(self, trial: Callable[[Point, "Job"], None]) -> Any:
        """With several workers, the trial's own process only waits, and so reserves no CPU."""
        bundles: Any = [{}] * (self.workers > 1) + [{"CPU": float(self.cpus)}] * self.workers
        resources = tune.PlacementGroupFactory(bundles)
        return tune.with_resources(tune.with_parameters(trial, job=self), resources)


def fsauc_trial(point: Point, job: Job) -> None:
    """Every report is of a finished model. One that is restored goes on from its last report."""
    check_axes(point, job.datasets[1.0].opened[0].init is not None)
    options, name = Options.of(**job.fixed | point), repr(sorted(point.items()))
    with tempfile.TemporaryDirectory() as folder:
        state, last = Path(folder, "trial.json"), dict[str, Any]()
        if checkpoint := tune.get_checkpoint():
            checkpoint.to_directory(folder)
            last = json.loads(state.read_text())
        # Tune needs a last result from every run, even one that was lost after its last.
        for progress in range(min(last.get("progress", 0) + 1, REPORTS), REPORTS + 1):
            if last.get("point") != name or last["share"] < job.shares[progress - 1]:
                last = _fitted(job, options, job.shares[progress - 1], Path(folder, TRIAL_MODEL))
            state.write_text(json.dumps(last := last | {"progress": progress, "point": name}))
            result = {key: value for key, value in last.items() if key != "point"}
            tune.report(result, checkpoint=tune.Checkpoint.from_directory(folder))


def _fitted(job: Job, options: Options, share: float, path: Path) -> dict[str, Any]:
    """A ridge is by the row, so a share needs a larger one to express the same prior."""
    datasets = job.datasets[share]
    scaled = replace(options, l2=options.l2 / share) if isinstance(options.l2, float) else options
    if share < 1 and options.passes == "auto":  # All the rows are so many that they get one.
        scaled = replace(scaled, passes=1)
    cluster = nullcontext(RayEngine(job.cpus * job.workers)) if job.workers > 1 else None
    with cluster or local_engine(job.cpus) as engine, one_blas_thread():
        try:
            trained = trained_by(run := Run(datasets.of(options), scaled, engine))
        except FsaucError:  # A share of sorted files may lack a class.
            if share == 1:
                raise
            return _fitted(job, options, min(own for own in job.shares if own > share), path)
        if job.saves:
            finished(run, trained).save(path)
    left_out = ", ".join(datasets.left_out(options)) or None
    return validated(trained, options.max_fpr or 0.1) | {"share": share, "left_out": left_out}


def sweep_trial(point: Point, job: Job) -> None:
    """Tune would run a trial that raises again, which is of use only if the error may pass."""
    try:
        fsauc_trial(point, job)
    except PassingError:
        raise
    except Exception as error:
        text = storage.redact(error) or type(error).__name__
        tune.report(dict.fromkeys(METRICS, math.nan) | {"progress": 0, "share": 0, "error": text})
