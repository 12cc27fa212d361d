"""A sweep's folder: the list of its trials, from which it resumes, and their work in progress.

Tune's own state is not used to resume: it is copied in place, so that a kill can cut it short.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from fsauc_dist import storage
from fsauc_dist.errors import warn
from fsauc_dist.training.checkpoint import Store
from fsauc_dist.tuning.space import Point

Entry = dict[str, Any]  # A trial's point, its status, and what it last reported
_RECORD = "ledger"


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
        store = Store(self.folder, self.options, self.identity)
        if store.read("sweep"):
            warn(
                f"{storage.redact(self.folder)} holds a sweep by an earlier fsauc_dist, whose "
                "trials cannot be compared with new ones and are not used. Delete its sweep.npz, "
                "and its trials folder, which holds training rows."
            )
        entries = store.load(_RECORD) or []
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
