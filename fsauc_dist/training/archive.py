"""Training's records as a NumPy .npz file: arrays, and JSON that says how they nest. No pickle.

The names of the classes below, and of their fields, are part of the checkpoint format.
"""

import io
import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.kernel import Iterate
from fsauc_dist.core.moments import DenseMoments, Moments
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.sample import Sample
from fsauc_dist.core.solver import State
from fsauc_dist.core.term_sums import TermSums
from fsauc_dist.data.encoding import Encoding
from fsauc_dist.data.features import FEATURES
from fsauc_dist.data.labels import Labels
from fsauc_dist.training.journal import Journal
from fsauc_dist.training.statistics import Statistics

_RECORDS = (
    *(Statistics, Problem, Moments, DenseMoments, TermSums, Sample, Rows, Encoding, Labels),
    *(Journal, State, Iterate),
)
_CLASSES: dict[str, Any] = {cls.__name__: cls for cls in _RECORDS} | FEATURES


def pack(header: dict[str, Any], record: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"a{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, sp.csr_array):
            return {"csr": plain([value.data, value.indices, value.indptr, value.shape])}
        if is_dataclass(value) or isinstance(value, Iterate):
            names = value._fields if isinstance(value, Iterate) else [f.name for f in fields(value)]
            return {type(value).__name__: {name: plain(getattr(value, name)) for name in names}}
        if isinstance(value, dict):
            return {"dict": {key: plain(item) for key, item in value.items()}}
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


def unpack(content: bytes) -> Any:
    """Zip checksums make this fail if any byte is damaged."""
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
        items = {key: rich(item) for key, item in body.items()}
        return items if tag == "dict" else _CLASSES[tag](**items)

    return rich(json.loads(arrays["record"].tobytes()))
