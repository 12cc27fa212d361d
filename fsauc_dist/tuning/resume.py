"""Keeping Ray Tune's state whole when its driver is killed.

Tune copies its state to storage file by file, in place and in the background. A kill leaves
those files cut short or out of step, and Tune then starts the search again. So the state is also
kept as one atomic record, from which the files are put back before a search resumes.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune

from fsauc_dist import storage
from fsauc_dist.training.checkpoint import Store

_RECORD = "sweep"
_STATE_FILE = re.compile(r".+[-_]state-\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.(json|pkl)")


class TuneStateStore(tune.Callback):
    def __init__(
        self, folder: str, options: storage.StorageOptions, identity: dict[str, Any]
    ) -> None:
        """Refuses a folder that holds another search."""
        self._options = options
        self._store = Store(folder, options, identity)
        self._files: dict[str, np.ndarray] = self._store.load(_RECORD) or {}
        self._kept: list[tuple[str, str | None]] = []

    def restore(self, experiment: str) -> bool:
        """Put Tune's files back as they were kept. False if there is nothing to resume."""
        if not self._files:
            return False
        fs, path = storage.resolve(experiment, self._options)
        for file in fs.ls(path, detail=False) if fs.exists(path) else []:
            if _STATE_FILE.fullmatch(Path(file).name):  # Tune would read the newest, whole or not.
                fs.rm_file(file)
        for name, content in self._files.items():
            storage.write_bytes(storage.join(experiment, name), content.tobytes(), self._options)
        return True

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        """Tune has just written its state to its staging folder, on this thread."""
        state = [(trial.status, trial.checkpoint and trial.checkpoint.path) for trial in trials]
        if state == self._kept:
            return
        staging = Path(trials[0].storage.experiment_driver_staging_path)
        self._files |= {
            path.relative_to(staging).as_posix(): np.fromfile(path, np.uint8)
            for path in staging.rglob("[!.]*")
            if path.is_file()
        }
        self._store.save(_RECORD, self._files)
        self._kept = state
