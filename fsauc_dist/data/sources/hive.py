"""The key=value folders in files' paths, as columns."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.files import File
from fsauc_dist.data.sources.names import respelling

Keys = dict[str, pa.Scalar]


def hive_keys(files: list[File], expected: Expected) -> tuple[list[Keys], set[str]]:
    """Each file's keys, and the keys that lie above what the user named."""
    texts = [_keys(posixpath.dirname(file.path)) for file in files]
    spelled = respelling(dict.fromkeys(map(tuple, texts)), expected.names)
    texts = [{spelled.get(name, name): value for name, value in keys.items()} for keys in texts]
    scalars = {}
    for name in {name for keys in texts for name in keys}:
        values = list({keys[name] for keys in texts if name in keys})
        scalars[name] = dict(zip(values, _typed(name, values, expected), strict=True))
    above = _keys(posixpath.commonpath([f"/{file.root}" for file in files]))
    typed = [{name: scalars[name][value] for name, value in keys.items()} for keys in texts]
    return typed, {spelled.get(name, name) for name in above}


def _typed(name: str, values: list[str], expected: Expected) -> pa.Array:
    """Numbers only where they give back the text, so that 1.1 and 1.10 stay apart."""
    nulls, known = {"__HIVE_DEFAULT_PARTITION__"}, expected.levels.get(name, ())
    quantity = name in expected.needed and name not in expected.levels
    if quantity or (None in known and "NULL" not in known and name not in expected.kept):
        nulls.add("NULL")  # As some versions of DuckDB write a missing key
    texts = [None if value in nulls else value for value in values]
    kinds: list[tuple[Callable[[str], object], pa.DataType]] = [(int, pa.int64())]
    if quantity or name not in (*expected.kept, *expected.needed):
        kinds.append((float, pa.float64()))
    for kind, dtype in kinds:
        with suppress(ValueError, OverflowError):
            if quantity or all(str(kind(text)) == text for text in texts if text is not None):
                return pa.array([None if text is None else kind(text) for text in texts], dtype)
    return pa.array(texts, pa.string())


def _keys(folder: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part[1:])
    return {unquote(name): unquote(value) for name, value in pairs}
