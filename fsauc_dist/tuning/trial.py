"""One trial: the ordinary training loop, reporting to Ray Tune as its stages end."""

import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock
from ray import tune

from fsauc_dist import storage
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.task import one_blas_thread
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.training import archive
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.finish import train
from fsauc_dist.training.journal import Journal, Listener
from fsauc_dist.training.options import Options
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.run import Run
from fsauc_dist.training.statistics import Statistics, gather

# Trials differ in their number of stages, so each reports once for every ninth of its stages,
# and a tenth time for its finished model. A scheduler then compares equal shares of work.
REPORTS = 10
SEARCHABLE = (
    *("solver", "step_size", "precondition", "l2", "radius", "passes", "streams", "refine"),
    *("knots", "max_fpr", "hash_bits"),
)


def check_searchable(names: Any) -> None:
    if unknown := [name for name in names if name not in SEARCHABLE]:
        raise FsaucError(
            f"Cannot search over {listing(unknown)}. The choices are {listing(SEARCHABLE, 20)}."
        )


@dataclass(frozen=True)
class Job:
    """What all trials have in common."""

    dataset: Dataset
    fixed: dict[str, Any]
    statistics: dict[tuple[Any, ...], Statistics] = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def options(self, config: dict[str, Any]) -> Options:
        check_searchable(config)
        return Options.of(**self.fixed | config)

    def as_trainable(self, cpus: int) -> Any:
        return tune.with_resources(tune.with_parameters(fsauc_trial, job=self), {"cpu": cpus})


def fsauc_trial(config: dict[str, Any], job: Job) -> None:
    options = job.options(config)
    journal, reported, final = Journal(), 0, None
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            content = Path(folder, "journal.npz").read_bytes()
        header = archive.read_header(content)
        journal, reported, final = archive.unpack(content), header["reported"], header["final"]
    reporter = _Reporter(reported)
    if final is None:
        cpus = int(tune.get_context().get_trial_resources().head_cpus)
        with local_engine(max(cpus, 1)) as engine, one_blas_thread():
            statistics = _statistics(job, options, engine)
            run = Run(job.dataset, statistics, options, engine, journal, reporter, Progress())
            training = train(run).training
        final = {"auc": training.validation_auc, "partial_auc": training.validation_partial_auc}
    reporter.report(REPORTS, journal, final)


def _statistics(job: Job, options: Options, engine: Engine) -> Statistics:
    """From the driver or, for an encoding that it could not foresee, once on each machine."""
    if options.statistics_key in job.statistics:
        return job.statistics[options.statistics_key]
    name = "-".join(map(str, ("statistics", job.token, *options.statistics_key)))
    path = Path(tune.get_context().get_trial_dir()).parent / f"{name}.npz"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            statistics = gather(job.dataset, options, engine, Progress())
            storage.write_bytes(path, archive.pack({}, statistics), None)
    return archive.unpack(path.read_bytes())


class _Reporter(Listener):
    def __init__(self, reported: int) -> None:
        self._reported = reported

    def update(self, journal: Journal, stages: int, last: bool = False) -> None:
        due = len(journal.history) * (REPORTS - 1) // stages
        for progress in range(self._reported + 1, due + 1):
            stage = -(-progress * stages // (REPORTS - 1))
            metrics = {"auc": journal.history[stage - 1]["validation_auc"], "stage": stage}
            self.report(progress, journal if progress == due else None, metrics)

    def report(self, progress: int, journal: Journal | None, metrics: dict[str, Any]) -> None:
        self._reported = progress
        finished = progress == REPORTS
        result = metrics | {"validation_auc": metrics["auc"], "progress": progress}
        if journal is None:
            tune.report(result)
            return
        header = {"reported": progress, "final": metrics if finished else None}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "journal.npz").write_bytes(archive.pack(header, journal))
            tune.report(result, checkpoint=tune.Checkpoint.from_directory(folder))
