"""Training's records as a NumPy .npz file: arrays, and JSON that says how they nest. No pickle."""

import io
import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.core.rows import Rows
from fsauc_dist.data.census import Census
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.labels import Labels
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.terms.encoding import Encoding

VERSION = 4
# The names of the records and of their fields are the format. A new field needs a default.
_RECORDS: dict[str, type] = {cls.__name__: cls for cls in (Census, Labels, Rows, RowSample, Chunk)}
_Class = TypeVar("_Class", bound=type)


def stored_as(name: str) -> Callable[[_Class], _Class]:
    """Let checkpoints hold a dataclass or a named tuple, under a name that must never change."""

    def register(cls: _Class) -> _Class:
        _RECORDS[name] = cls
        return cls

    return register


def pack(header: dict[str, Any], record: Any) -> bytes:
    arrays: dict[str, Any] = {}
    tags = {cls: tag for tag, cls in _RECORDS.items()}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"a{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, sp.csr_array):
            return {"csr": plain([value.data, value.indices, value.indptr, value.shape])}
        if isinstance(value, Encoding):
            return {"encoding": value.to_dict()}
        if tag := tags.get(type(value)):
            names = [f.name for f in fields(value)] if is_dataclass(value) else value._fields
            return {tag: {name: plain(getattr(value, name)) for name in names}}
        if isinstance(value, Batch):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.table.schema) as writer:
                writer.write_batch(value.table)
            return {"batch": plain([np.frombuffer(sink.getvalue(), np.uint8), value.place])}
        if isinstance(value, dict):
            return {"pairs": plain(list(value.items()))}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    texts = {
        "header": json.dumps(header | {"version": VERSION}),
        "record": json.dumps(plain(record)),
    }
    arrays |= {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def read_header(content: bytes) -> dict[str, Any]:
    return json.loads(np.load(io.BytesIO(content), allow_pickle=False)["header"].tobytes())


def _record(tag: str, items: dict[str, Any]) -> Any:
    return _RECORDS[tag](**items)


def unpack(content: bytes, build: Callable[[str, dict[str, Any]], Any] = _record) -> Any:
    """`build` makes a record from its name and fields. Zip checksums catch any damaged byte."""
    arrays = np.load(io.BytesIO(content), allow_pickle=False)

    def rich(value: Any) -> Any:
        if isinstance(value, list):
            return [rich(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, body),) = value.items()
        if tag == "array":
            return arrays[body]
        if tag == "csr":
            *parts, shape = rich(body)
            return sp.csr_array(tuple(parts), shape=tuple(shape))
        if tag == "pairs":
            return {tuple(k) if isinstance(k, list) else k: item for k, item in rich(body)}
        if tag == "batch":
            stream, place = rich(body)
            return Batch(pa.ipc.open_stream(stream.tobytes()).read_next_batch(), place)
        if tag == "encoding":
            return Encoding.from_dict(body)
        return build(tag, {key: rich(item) for key, item in body.items()})

    return rich(json.loads(arrays["record"].tobytes()))
