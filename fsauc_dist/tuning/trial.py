"""One trial: the ordinary training loop, reporting to Ray Tune as its stages end."""

import hashlib
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock
from ray import tune

from fsauc_dist import storage
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.task import one_blas_thread
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.linear.holding import hold
from fsauc_dist.linear.pilot import Pilot, take_pilot
from fsauc_dist.linear.settings import pilot_key
from fsauc_dist.options import DECLARED, Options
from fsauc_dist.run.dataset import Dataset
from fsauc_dist.run.run import History, Journal, Run
from fsauc_dist.training import archive
from fsauc_dist.training.fit import train

# Trials differ in their number of stages, so each reports once for every ninth of its stages,
# and a tenth time for its finished model. A scheduler then compares equal shares of work.
REPORTS = 10
SEARCHABLE = [name for name, option in DECLARED.items() if option.searchable]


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
    pilots: dict[tuple[Any, ...], Pilot] = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def options(self, config: dict[str, Any]) -> Options:
        check_searchable(config)
        return Options.of(**self.fixed | config)

    def as_trainable(self, cpus: int) -> Any:
        return tune.with_resources(tune.with_parameters(fsauc_trial, job=self), {"cpu": cpus})


def fsauc_trial(config: dict[str, Any], job: Job) -> None:
    options = job.options(config)
    state, reported, final = None, 0, None
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            content = Path(folder, "journal.npz").read_bytes()
        header = archive.read_header(content)
        reported, final = header["reported"], header["final"]
        state = archive.unpack(content) if header.get("version") == archive.VERSION else None
    reporter = _Reporter(reported, {"journal": state})
    if final is None:
        cpus = int(tune.get_context().get_trial_resources().head_cpus)
        with local_engine(max(cpus, 1)) as engine, one_blas_thread():
            run = Run(job.dataset, options, engine, journal=reporter)
            if not options.uses_tables:
                reporter.records["statistics"] = _pilot(job, run)
            training = train(run).training
        final = {"auc": training.validation_auc, "partial_auc": training.validation_partial_auc}
    reporter.report(REPORTS, [], final)


def _pilot(job: Job, run: Run) -> Pilot:
    """From the driver or, for an encoding that it could not foresee, once on each machine."""
    if pilot_key(run.options) in job.pilots:
        return job.pilots[pilot_key(run.options)]
    name = f"pilot-{job.token}-{hashlib.sha256(str(pilot_key(run.options)).encode()).hexdigest()}"
    path = Path(tune.get_context().get_trial_dir()).parent / f"{name}.npz"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            pilot = take_pilot(run, hold(run.dataset, run.engine), everything=True)
            storage.write_bytes(path, archive.pack({}, pilot), None, private=True)
    return archive.unpack(path.read_bytes())


class _Reporter(Journal):
    def __init__(self, reported: int, records: dict[str, Any]) -> None:
        self._reported, self.records = reported, records

    def load(self, name: str) -> Any:
        return self.records.get(name)

    def update(self, record: Any, history: History, planned: int, last: bool = False) -> None:
        due = len(history) * (REPORTS - 1) // planned
        for progress in range(self._reported + 1, due + 1):
            stage = -(-progress * planned // (REPORTS - 1))
            row = history[stage - 1]
            metrics = {
                "auc": row["validation_auc"],
                "partial_auc": row.get("validation_partial_auc"),
            }
            self.report(progress, record if progress == due else None, metrics | {"stage": stage})

    def report(self, progress: int, state: Any, metrics: dict[str, Any]) -> None:
        self._reported = progress
        finished = progress == REPORTS
        result = metrics | {"validation_auc": metrics["auc"], "progress": progress}
        if state is None:
            tune.report(result)
            return
        header = {"reported": progress, "final": metrics if finished else None}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "journal.npz").write_bytes(archive.pack(header, state))
            tune.report(result, checkpoint=tune.Checkpoint.from_directory(folder))
