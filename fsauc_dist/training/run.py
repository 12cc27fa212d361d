"""One fit in progress: what a trainer is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fsauc_dist.data.reader import Chunk
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import warn
from fsauc_dist.model.model import Model
from fsauc_dist.options import Options
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.progress import Progress

History = list[dict[str, Any]]


class Journal:
    """Keeps what a fit needs to resume. This one keeps nothing.

    A record is any nest of dicts, lists, numbers, text, arrays and encodings.
    """

    def load(self, name: str) -> Any:
        """The saved record, or None. That of `update` is called "journal"."""

    def save(self, name: str, record: Any) -> None:
        pass

    def update(self, record: Any, last: bool = False) -> None:
        """Training could resume from here. Unless it is a phase's `last`, it may be passed over."""


@dataclass(frozen=True)
class Run:
    dataset: Dataset
    options: Options
    engine: Engine
    progress: Progress = field(default_factory=Progress)
    journal: Journal = field(default_factory=Journal)
    said: list[str] = field(default_factory=list)

    def warn(self, messages: list[str]) -> None:
        """Give each warning once, as soon as it is known. The model keeps them."""
        for message in messages:
            if message not in self.said:
                self.said.append(message)
                warn(message)


class Trained(NamedTuple):
    """What a trainer gives back. `training/finish.py` completes the model from it."""

    model: Model
    reference: list[Chunk]  # A uniform sample of the training rows
    validation: list[Chunk]  # A bounded sample of the held-out rows
    held_rows: int  # in all
    fingerprint: int  # of every row read, held out or not: see `reader.fingerprint`
    # By category, the share of the rows whose level came and went. New rows are unseen as often.
    passing: Mapping[str, float] | None = None
    expected_positives: float = 0.0  # In an update, among the new rows, by the old model
