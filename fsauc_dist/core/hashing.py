"""Hashes that are the same on every machine, and an index of whole numbers by their hashes.

Saved models depend on `hash_text`.
"""

from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array, jit, jit_in_place, prefetch

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SPACE, _PLUS, _MINUS, _POINT, _ZERO = b" +-.0"


@jit_in_place
def _mix(x: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@jit
def hash_text(offsets: Array, data: Array, by_value: bool) -> Array:
    """64-bit FNV-1a of each string data[offsets[i]:offsets[i + 1]].

    `by_value` leaves out surrounding spaces, and a decimal number's plus sign and idle zeros.
    """
    hashes, prime = np.empty(len(offsets) - 1, np.uint64), np.uint64(0x100000001B3)
    for i in range(len(hashes)):
        h = np.uint64(0xCBF29CE484222325)
        start = np.int64(offsets[i])
        stop = np.int64(offsets[i + 1])
        if by_value and stop > start and min(data[start], data[stop - 1]) <= _ZERO:
            start, stop, negative = _value(data, start, stop)
            h = (h ^ np.uint64(_MINUS)) * prime if negative else h
        for k in range(np.uint64(start), np.uint64(stop)):
            h = (h ^ np.uint64(data[k])) * prime
        hashes[i] = h
    return hashes


@jit_in_place
def _value(data: Array, start: Any, stop: Any) -> tuple[Any, Any, bool]:
    while start < stop and data[start] <= _SPACE:
        start += 1
    while start < stop and data[stop - 1] <= _SPACE:
        stop -= 1
    first, points = start + (start < stop and (data[start] == _MINUS or data[start] == _PLUS)), 0
    for k in range(first, stop):
        points += data[k] == _POINT
        if points > 1 or not (data[k] == _POINT or _ZERO <= data[k] <= _ZERO + 9):
            return start, stop, False
    if stop - first <= points:
        return start, stop, False
    while points and stop - first > 1 and (data[stop - 1] == _ZERO or data[stop - 1] == _POINT):
        points -= data[stop - 1] == _POINT
        stop -= 1
    while stop - first > 1 and data[first] == _ZERO and data[first + 1] != _POINT:
        first += 1
    return first, stop, data[start] == _MINUS


@jit
def buckets(hashes: Array, salt: np.uint64, bits: int) -> Array:
    """Each hash's place in a table of 2^bits."""
    places = np.empty(len(hashes), np.int32)
    for i in range(len(hashes)):
        places[i] = _mix(hashes[i] + salt * _GOLDEN) >> np.uint64(64 - bits)
    return places


@jit
def uniform(keys: Array, salt: np.uint64) -> Array:
    """A number in [0, 1) for each unsigned key: random, but fixed by the key and the salt."""
    draws = np.empty(len(keys))
    shift = _mix(salt + _GOLDEN)
    for i in range(len(keys)):
        draws[i] = np.int64(_mix(keys[i] * _GOLDEN + shift) >> np.uint64(11)) * 2.0**-53
    return draws


@jit_in_place
def absorb(hashes: Array, words: Array) -> None:
    """Fold one more unsigned word into each row's hash."""
    for i in range(len(hashes)):
        hashes[i] = _mix(hashes[i] + np.uint64(words[i]) + _GOLDEN)


class KeyIndex:
    """
    >>> KeyIndex(np.array([3, 10**18])).places(np.array([10**18, 4, -1, 3])).tolist()
    [1, -1, -1, 0]
    """

    def __init__(self, keys: Array) -> None:
        """The keys are distinct, and none is negative."""
        bits = (4 * len(keys) + 1).bit_length()
        # Keys that all fit are their own hashes, and never collide.
        fit = keys.max(initial=0) < 2**bits
        self._hash = (np.uint64(1), np.uint64(0)) if fit else (_GOLDEN, np.uint64(64 - bits))
        self._keys, self._slots = keys.astype(np.int64), np.full(2**bits, -1, np.int32)
        _insert(self._keys, self._slots, *self._hash)

    def places(self, keys: Array) -> Array:
        """−1 for a key that is not listed."""
        return _find(keys.astype(np.int64, copy=False), self._keys, self._slots, *self._hash)


@jit
def _insert(keys: Array, slots: Array, mixer: np.uint64, shift: np.uint64) -> None:
    mask = np.uint64(len(slots) - 1)
    for place, key in enumerate(keys):
        slot = (np.uint64(key) * mixer >> shift) & mask
        while slots[slot] >= 0:
            slot = (slot + np.uint64(1)) & mask
        slots[slot] = place


@jit
def _find(wanted: Array, keys: Array, slots: Array, mixer: np.uint64, shift: np.uint64) -> Array:
    mask, places = np.uint64(len(slots) - 1), np.empty(len(wanted), np.int32)
    for i in range(len(wanted)):  # First with no branch, so that the misses of the cache overlap
        places[i] = slots[(np.uint64(wanted[i]) * mixer >> shift) & mask]
    for i in range(len(wanted)):
        slot = (np.uint64(wanted[i]) * mixer >> shift) & mask
        while places[i] >= 0 and keys[np.uint32(places[i])] != wanted[i]:
            slot = (slot + np.uint64(1)) & mask
            places[i] = slots[slot]
    return places


@jit
def numbered(keys: Array) -> tuple[Array, Array]:
    """Number the distinct keys as they appear. Gives each key's number, and each one's first row.

    >>> [x.tolist() for x in numbered(np.array([7, 3, 7], np.int64))]
    [[0, 1, 0], [0, 1]]
    """
    bits, count = 4, 0
    while 1 << bits < 2 * len(keys):
        bits += 1
    shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    slots = np.zeros(1 << bits, np.int32)  # One more than a key's number, or 0 if empty
    numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    distinct = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        coming = keys[min(i + 16, len(keys) - 1)]
        prefetch(slots, np.int64(np.uint64(coming) * _GOLDEN >> shift))
        slot = np.uint64(keys[i]) * _GOLDEN >> shift
        while slots[slot] and distinct[slots[slot] - 1] != keys[i]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            distinct[count], firsts[count] = keys[i], i
            count += 1
            slots[slot] = count
        numbers[i] = slots[slot] - 1
    return numbers, firsts[:count]
