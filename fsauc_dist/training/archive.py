"""Training's records as a NumPy .npz file: arrays, and JSON that says how they nest. No pickle."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training.schema import RECORDS

_TAGS = {cls: tag for tag, (cls, _) in RECORDS.items()}


def pack(header: dict[str, Any], record: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"a{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, sp.csr_array):
            return {"csr": plain([value.data, value.indices, value.indptr, value.shape])}
        if isinstance(value, Encoding):
            return {"encoding": value.to_dict()}
        if tag := _TAGS.get(type(value)):
            parts = (
                [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else value
            )
            return {tag: dict(zip(RECORDS[tag][1].split(), map(plain, parts), strict=True))}
        if isinstance(value, Batch):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.table.schema) as writer:
                writer.write_batch(value.table)
            return {"batch": plain([np.frombuffer(sink.getvalue(), np.uint8), value.place])}
        if isinstance(value, dict):
            return {"pairs": plain(list(value.items()))}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    texts = {"header": json.dumps(header), "record": json.dumps(plain(record))}
    arrays |= {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def read_header(content: bytes) -> dict[str, Any]:
    return json.loads(np.load(io.BytesIO(content), allow_pickle=False)["header"].tobytes())


def unpack(content: bytes, older: Mapping[str, Callable[..., Any]]) -> Any:
    """`older` builds the records of earlier versions. Zip checksums catch any damaged byte."""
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
        items = {key: rich(item) for key, item in body.items()}
        if tag in RECORDS:
            return RECORDS[tag][0](*(items[name] for name in RECORDS[tag][1].split()))
        return items if tag == "dict" else older[tag](**items)

    return rich(json.loads(arrays["record"].tobytes()))
