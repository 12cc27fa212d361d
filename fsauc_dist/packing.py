"""Arrays as short text, for JSON."""

import base64
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray


def pack(values: ArrayLike, dtype: str) -> str:
    """Each value's first bytes, then their second bytes and so on, which compresses well."""
    array = np.ascontiguousarray(values, dtype)
    planes = array.view(np.uint8).reshape(-1, array.itemsize).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()


def unpack(text: str, dtype: str, most: int) -> NDArray:
    """
    >>> unpack(pack([1.5, -2], "<f4"), "<f4", most=2).tolist()
    [1.5, -2.0]
    """
    width, inflater = np.dtype(dtype).itemsize, zlib.decompressobj()
    content = inflater.decompress(base64.b64decode(text), most * width + 1)
    if len(content) > most * width:
        raise ValueError(f"an array has over {most:,} values")
    return np.frombuffer(content, np.uint8).reshape(width, -1).T.copy().view(dtype).ravel()
