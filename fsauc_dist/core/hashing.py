"""Hashes that are the same on every machine. Saved models depend on `hash_text`."""

import numpy as np

from fsauc_dist.core.jit import Array, jit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@jit
def _mix(x: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@jit
def hash_text(offsets: Array, data: Array) -> Array:
    """64-bit FNV-1a of each string data[offsets[i]:offsets[i + 1]]."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        h = np.uint64(0xCBF29CE484222325)
        for k in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            h = (h ^ np.uint64(data[k])) * np.uint64(0x100000001B3)
        hashes[i] = h
    return hashes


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


@jit
def absorb(hashes: Array, words: Array) -> None:
    """Fold one more unsigned word into each row's hash."""
    for i in range(len(hashes)):
        hashes[i] = _mix(hashes[i] + np.uint64(words[i]) + _GOLDEN)
