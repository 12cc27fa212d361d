"""A shared value as bytes, which only the process that uses it unpickles, and only once.

A model may list millions of levels. Dask would unpickle and pickle them again in the scheduler and
in each worker that passes them on. Ray would unpickle them, and index them, for every task.
"""

import pickle
import threading
import uuid
from collections import deque
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

_KEPT_SECONDS = 10.0
_here: WeakValueDictionary[str, "Sealed"] = WeakValueDictionary()
_recent: deque["Sealed"] = deque(maxlen=3)  # Ray keeps nothing between two tasks, so this does.
_timers: list[threading.Timer] = []


class Sealed:
    def __init__(self, name: str, parts: list[Any]) -> None:
        self._name, self._parts = name, parts

    @classmethod
    def of(cls, value: Any) -> "Sealed":
        buffers: list[pickle.PickleBuffer] = []
        content = cloudpickle.dumps(value, 5, buffers.append)
        parts = [content, *(buffer.raw() for buffer in buffers)]
        return cls(uuid.uuid4().hex, [np.frombuffer(part, np.uint8) for part in parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self._name, self._parts)

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self._parts)

    @cached_property
    def _value(self) -> Any:
        return pickle.loads(self._parts[0], buffers=self._parts[1:])

    def opened(self) -> Any:
        _recent.append(self)
        _timers.append(timer := threading.Timer(_KEPT_SECONDS, _recent.clear))
        timer.daemon = True
        timer.start()
        while _timers[1:]:
            _timers.pop(0).cancel()
        return self._value


def _arrived(name: str, parts: list[Any]) -> Sealed:
    return _here.setdefault(name, Sealed(name, parts))
