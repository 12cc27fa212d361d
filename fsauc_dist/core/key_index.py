"""Where each of some whole numbers is in their list, by hashing. A search is ten times slower."""

import numpy as np

from fsauc_dist.core.jit import Array, jit

_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
        self._hash = (np.uint64(1), np.uint64(0)) if fit else (_MIXER, np.uint64(64 - bits))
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
