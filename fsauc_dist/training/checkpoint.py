"""A folder from which an interrupted fit resumes."""

import json
import time
from typing import Any

from fsauc_dist import storage
from fsauc_dist.errors import FsaucError, PathNotFound
from fsauc_dist.options import MODEL_DEFAULTS
from fsauc_dist.training import archive
from fsauc_dist.training.schema import VERSION
from fsauc_dist.training.state import Listener, TrainingState
from fsauc_dist.training.version1 import OLDER

FORMAT = "fsauc_dist.checkpoint"
_WRITE_SHARE = 0.05  # of the running time, at most
_OTHER_DATA = "was made from other data, or its files have changed"
_OTHER_VALIDATION = "was made with another validation set"


class OtherData(FsaucError):
    """The checkpoint's options are this run's, but its rows are not."""


class Checkpoint(Listener):
    """statistics.npz holds the pilot, and journal.npz the state as training goes on."""

    def __init__(
        self, folder: storage.Location, options: storage.StorageOptions, identity: dict[str, Any]
    ) -> None:
        self._folder, self._options = folder, options
        self._identity = json.loads(json.dumps(identity, default=str))
        self._next_write = 0.0

    def load(self, name: str) -> Any:
        """The saved record, or None if there is none yet."""
        path = storage.join(self._folder, f"{name}.npz")
        advice = "Delete the folder to start again, or choose another."
        try:
            content = storage.read_bytes(path, self._options)
        except PathNotFound:
            return None
        try:
            header = archive.read_header(content)
            problem = self._mismatch(header)
            record = None if problem else archive.unpack(content, OLDER)
        except Exception as error:  # Damage shows as an error from zip, NumPy, JSON or a field.
            problem = f"is damaged ({error})"
        if problem:
            kind = OtherData if problem in (_OTHER_DATA, _OTHER_VALIDATION) else FsaucError
            raise kind(f"The checkpoint {storage.redact(path)} {problem}. {advice}")
        return record

    def _mismatch(self, header: dict[str, Any]) -> str | None:
        if header["format"] != FORMAT:
            return "is not one of fsauc_dist's"
        if header["version"] > VERSION:
            return f"has format version {header['version']}, which needs a newer fsauc_dist"
        saved = (
            MODEL_DEFAULTS | {"init": None} | header["identity"]
        )  # An option added since was at its default.
        differing = [name for name in saved if saved[name] != self._identity.get(name)]
        if options := [name for name in differing if name not in ("data", "validation")]:
            changes = (f"{n}={saved[n]!r} there, {self._identity.get(n)!r} here" for n in options)
            return f"was made with other options: {'; '.join(changes)}"
        if "data" in differing:
            return _OTHER_DATA
        return _OTHER_VALIDATION if differing else None

    def save(self, name: str, record: Any) -> None:
        header = {"format": FORMAT, "version": VERSION, "identity": self._identity}
        path = storage.join(self._folder, f"{name}.npz")
        storage.write_bytes(path, archive.pack(header, record), self._options)

    def update(self, state: TrainingState, stages: int, last: bool = False) -> None:
        start = time.monotonic()
        if last or start >= self._next_write:
            self.save("journal", state)
            self._next_write = start + (time.monotonic() - start) / _WRITE_SHARE
