"""Replaying a Delta table's log.

`deltalake` is not used for this: it refuses any table with a Spark vector column, and misreads a
folder whose name has a percent sign.
"""

import json
import posixpath
import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from fsauc_dist.errors import FsaucError

Action = dict[str, Any]

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[-\w]{36})?\.(parquet|json)")
_OF_A_FILE = "path", "size", "modificationTime", "partitionValues", "deletionVector"
_COLUMNS = ["protocol", "metaData", "sidecar", *(f"add.{name}" for name in _OF_A_FILE)]


@dataclass
class State:
    protocol: Action = field(default_factory=dict)
    metadata: Action = field(default_factory=dict)
    files: dict[str, Action] = field(default_factory=dict)  # by decoded path

    def apply(self, actions: list[Action]) -> None:
        """A commit that changes a file's deletion vector removes and adds it, in either order."""
        for action in actions:
            if removed := action.get("remove"):
                self.files.pop(unquote(removed["path"]), None)
        for action in actions:
            self.protocol = action.get("protocol") or self.protocol
            self.metadata = action.get("metaData") or self.metadata
            if added := action.get("add"):
                self.files[unquote(added["path"])] = {name: added.get(name) for name in _OF_A_FILE}


class Log:
    def __init__(self, fs: AbstractFileSystem, root: str, place: str) -> None:
        self._fs, self._folder, self._place = fs, f"{root}/_delta_log", place
        self._commits: dict[int, str] = {}
        parts: dict[tuple[int, str], list[str]] = {}
        self._checkpoints: dict[int, list[str]] = {}  # only those that have all their parts
        for name in sorted(map(posixpath.basename, fs.ls(self._folder, detail=False))):
            if found := _COMMIT.fullmatch(name):
                self._commits[int(found[1])] = name
            elif found := _CHECKPOINT.fullmatch(name):
                (names := parts.setdefault((int(found[1]), found[2] or name), [])).append(name)
                if len(names) == int(found[2] or 1):
                    self._checkpoints[int(found[1])] = names
        self.latest = max([*self._commits, *self._checkpoints], default=0)

    def version_at(self, time: datetime) -> int:
        versions = list(self._commits)
        if not (count := bisect(versions, time.timestamp(), key=self._committed)):
            raise FsaucError(
                f"The log of the Delta table {self._place} has no version as old as {time}. "
                "Choose a later time."
            )
        return versions[count - 1]

    def state(self, version: int) -> State:
        start = max((k for k in self._checkpoints if k <= version), default=-1)
        commits = range(start + 1, version + 1)
        if not all(k in self._commits for k in commits):
            first = 0 if 0 in self._commits else min(self._checkpoints, default=None)
            raise FsaucError(
                f"The log of the Delta table {self._place} cannot give version {version}. "
                + (
                    f"Choose one from {first} to {self.latest}."
                    if first is not None and not first <= version <= self.latest
                    else "Some of its files are missing: restore them."
                )
            )
        state = State()
        for name in [*self._checkpoints.get(start, []), *(self._commits[k] for k in commits)]:
            state.apply(list(self._actions(name)))
        return state

    def _committed(self, version: int) -> float:
        """A commit's time in seconds, as Delta's readers take it: in-commit, or else its file's."""
        name = self._commits[version]
        info: Action = next((a["commitInfo"] for a in self._actions(name) if "commitInfo" in a), {})
        if milliseconds := info.get("inCommitTimestamp"):
            return milliseconds / 1000
        return int(self._fs.modified(f"{self._folder}/{name}").timestamp() * 1000) / 1000

    def _actions(self, name: str) -> Iterator[Action]:
        content = self._fs.cat_file(f"{self._folder}/{name}")
        if name.endswith(".json"):
            actions = [json.loads(line) for line in content.splitlines() if line.strip()]
        else:
            table = pq.ParquetFile(pa.BufferReader(content)).read(_COLUMNS)
            actions = table.to_pylist(maps_as_pydicts="strict")
        for action in actions:
            if sidecar := action.get("sidecar"):
                yield from self._actions(
                    f"_sidecars/{posixpath.basename(unquote(sidecar['path']))}"
                )
            else:
                yield action
