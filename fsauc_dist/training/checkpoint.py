"""A folder from which an interrupted fit resumes."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fsauc_dist import storage
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, PathNotFound
from fsauc_dist.model import model_file
from fsauc_dist.model.model import Model
from fsauc_dist.options import MODEL_DEFAULTS
from fsauc_dist.training import archive
from fsauc_dist.training.archive import VERSION
from fsauc_dist.training.run import Journal, Run

FORMAT = "fsauc_dist.checkpoint"
_WRITE_SHARE = 0.05  # of the running time, at most
_OF_THE_DATA = {  # The parts of an identity that are not options, and what a difference means
    "data": "was made from other data, or its files have changed",
    "validation": "was made with another validation set",
    "types": "was made when a column had another type or time zone",
    "init": "was made with another model as init",
    "whole init": "was made with another model as init",
}


class Store:
    """Named records in a folder, which belongs to the run with this identity."""

    def __init__(
        self, folder: storage.Location, options: storage.StorageOptions, identity: dict[str, Any]
    ) -> None:
        self._folder, self._options = folder, options
        self.identity = json.loads(json.dumps(identity, default=str))

    def _path(self, name: str) -> str:
        return storage.join(self._folder, f"{name}.npz")

    def _refusal(self, name: str, problem: str) -> FsaucError:
        return FsaucError(
            f"The checkpoint {storage.redact(self._path(name))} {problem}. "
            "Delete the folder to start again, or choose another."
        )

    @contextmanager
    def parsing(self, name: str) -> Iterator[None]:
        try:
            yield
        except FsaucError:
            raise
        except Exception as error:  # Damage shows as an error from zip, NumPy, JSON or a field.
            raise self._refusal(name, f"is damaged ({error})") from None

    def read(self, name: str) -> tuple[dict[str, Any], bytes] | None:
        """The file's header and content, if it is there."""
        try:
            content = storage.read_bytes(self._path(name), self._options)
        except PathNotFound:
            return None
        with self.parsing(name):
            header = archive.read_header(content)
            if header["format"] != FORMAT:
                raise self._refusal(name, "is not one of fsauc_dist's")
            if (version := header["version"]) > VERSION:
                raise self._refusal(
                    name, f"has format version {version}, which needs a newer fsauc_dist"
                )
        return header, content

    def check(self, name: str, identity: dict[str, Any]) -> None:
        """Refuse a file of another run. An older file is judged by the parts that it has."""
        saved = MODEL_DEFAULTS | {"init": None} | identity  # Later options were at their defaults.
        own = MODEL_DEFAULTS | self.identity
        differing = [key for key in saved if saved[key] != own.get(key)]
        if options := [key for key in differing if key not in _OF_THE_DATA]:
            changes = (f"{key}={saved[key]!r} there, {own.get(key)!r} here" for key in options)
            raise self._refusal(name, f"was made with other options: {'; '.join(changes)}")
        for key, problem in _OF_THE_DATA.items():
            if key in differing:
                raise self._refusal(name, problem)

    def load(self, name: str) -> Any:
        if not (found := self.read(name)):
            return None
        with self.parsing(name):
            self.check(name, found[0]["identity"])
            return archive.unpack(found[1])

    def save(self, name: str, record: Any, **header: Any) -> None:
        content = archive.pack({"format": FORMAT, "identity": self.identity} | header, record)
        storage.write_bytes(self._path(name), content, self._options, private=True)

    def remove(self, name: str) -> None:
        storage.remove_file(*storage.resolve(self._path(name), self._options))


class Checkpoint(Journal):
    """journal.npz holds the state as training goes on, and at last the model alone."""

    def __init__(
        self,
        folder: storage.Location,
        session: Session,
        run: Run,
        read_old: Callable[[bytes, bytes | None, Run], dict[str, Any]],
    ) -> None:
        """`read_old` turns the two files of format 1 or 2 into today's records."""
        identity = run.options.to_dict() | {"label": run.dataset.reader.label}
        identity |= run.dataset.identity(run.engine)
        store = self._store = Store(folder, session.storage_options, identity)
        self._names, self._next_write = {"statistics"}, 0.0
        self._records: dict[str, Any] = {}  # Those that are not to be read from their files
        files = {name: found for name in ("statistics", "journal") if (found := store.read(name))}
        older = {name: file[1] for name, file in files.items() if file[0]["version"] < 3}
        for name, (header, _) in files.items():
            with store.parsing(name):
                saved = header["identity"]
                if header["version"] < 4 and run.dataset.validation and session.where:
                    saved["validation"] = store.identity["validation"]  # It was filtered then.
                store.check(
                    name,
                    _identity_of_old_file(saved, store.identity, run) if name in older else saved,
                )
        if journal := files.get("journal"):
            run.progress.note(f"Resuming from the checkpoint in {storage.redact(folder)}.")
        if journal and journal[0].get("finished"):
            with store.parsing("journal"):
                content = archive.unpack(journal[1]).tobytes()
            self._records["model"] = Model(*model_file.loads(content, storage.redact(folder))[0])
            store.remove("statistics")
        elif older:
            self._records = dict.fromkeys(older)
            if "statistics" in older:
                with store.parsing("statistics"):
                    self._records |= read_old(older["statistics"], older.get("journal"), run)
            for name in sorted(older):
                if self._records[name]:
                    self.save(name, self._records[name])

    def finished_model(self) -> Model | None:
        return self._records.get("model")

    def load(self, name: str) -> Any:
        self._names.add(name)
        return self._records[name] if name in self._records else self._store.load(name)

    def save(self, name: str, record: Any) -> None:
        self._names.add(name)
        self._records.pop(name, None)
        self._store.save(name, record)

    def update(self, record: Any, last: bool = False) -> None:
        start = time.monotonic()
        if last or start >= self._next_write:
            self.save("journal", record)
            self._next_write = start + (time.monotonic() - start) / _WRITE_SHARE

    def finish(self, model: Model) -> None:
        """The other records hold training rows, so they go."""
        content = np.frombuffer(model_file.dumps(model), np.uint8)
        self._store.save("journal", content, finished=True)
        for name in self._names - {"journal"}:
            self._store.remove(name)


def _identity_of_old_file(saved: dict[str, Any], own: dict[str, Any], run: Run) -> dict[str, Any]:
    """Version 1 knew every Dask frame by its computed rows, even one that only reads files."""
    if all(saved[key] == own[key] for key in ("data", "validation")):
        return saved
    dataset = run.dataset
    held = dataset.validation and replace(dataset.validation, stamp=None)
    dataset = replace(dataset, training=replace(dataset.training, stamp=None), validation=held)
    computed = dataset.identity(run.engine)
    return saved | {key: own[key] for key in computed if saved.get(key) == computed[key]}
