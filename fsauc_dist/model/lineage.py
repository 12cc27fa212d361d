"""Where a model came from: an entry for each fit, update, edit and calibration.

Entries hold no clock time, so that identical runs give identical files.
"""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist import __version__
from fsauc_dist.storage import redact

Entry = dict[str, Any]

_COLUMNS = ["action", "digest", "rows", "time_start", "time_end", "release", "options"]


def entry(
    action: str,
    *,
    digest: str | None,
    rows: int | None,
    times: tuple[Any, Any] | None,
    options: dict[str, Any],
) -> Entry:
    """`times` are the earliest and the latest value of the time column: numbers, dates or text."""
    options = {name: value for name, value in options.items() if name != "storage_options"}
    values = action, digest, rows, *(times or (None, None)), __version__, options
    return dict(zip(_COLUMNS, map(plain, values), strict=True))


def digested_columns(lineage: Sequence[Entry]) -> list[str]:
    """Those that the digest of the last fit or update covers."""
    return next((entry["digested"] for entry in reversed(lineage) if "digested" in entry), [])


def edits_in_force(lineage: Sequence[Entry]) -> list[Entry]:
    """The oldest first, as far as they stand. Training again changes every table but the frozen."""
    edits: list[Entry] = []
    for entry in lineage:
        if entry["action"] == "edit":
            edits.append({"lines": []} | entry)
        elif entry["action"] != "calibrate":
            edits = [_within(edit, entry["options"].get("frozen") or ()) for edit in edits]
    return [edit for edit in edits if any(edit["options"].values())]


def _within(edit: Entry, tables: Sequence[str]) -> Entry:
    changed = [name for name in edit["options"]["changed"] if name in tables]
    lines = [line for line in edit["lines"] if line[0] in tables]
    return edit | {"options": edit["options"] | {"changed": changed}, "lines": lines}


def undone_edits(before: Sequence[Entry], after: Sequence[Entry]) -> list[str]:
    """The tables whose edits stood in one lineage, and not in a later one."""
    old, new = (
        {name for edit in edits_in_force(own) for name in edit["options"]["changed"]}
        for own in (before, after)
    )
    return sorted(old - new)


def as_frame(lineage: Sequence[Entry]) -> pd.DataFrame:
    copies = [plain(entry) for entry in lineage]
    return pd.DataFrame(copies, columns=_COLUMNS).astype({"rows": "Int64"})


def in_words(entry: Entry) -> str:
    """
    >>> in_words(entry("fit", digest="1f", rows=1200, times=(3, 9), options={}) | {"release": "1"})
    'fit, 1,200 rows, from 3 to 9, data 1f, release 1'
    """
    words = [entry["action"]]
    if entry["action"] == "edit":
        words += [f"{what} {', '.join(names)}" for what, names in entry["options"].items() if names]
    if entry["rows"] is not None:
        words.append(f"{entry['rows']:,} rows")
    if entry["time_start"] is not None:
        words.append(f"from {entry['time_start']} to {entry['time_end']}")
    if entry["digest"]:
        words.append(f"data {entry['digest']}")
    if entry["release"]:
        words.append(f"release {entry['release']}")
    return ", ".join(words)


def plain(value: Any) -> Any:
    """As JSON will give it back, and without the credentials of any URL."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float):
        return value
    return redact(os.fspath(value) if isinstance(value, os.PathLike) else value)
