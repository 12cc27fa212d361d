"""When two spellings are one value."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core import hashing
from fsauc_dist.core.hashing import KeyIndex, numbered
from fsauc_dist.core.jit import Array

TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
# Text that `by_value` leaves as it is: a plain whole number, or ASCII that is no number and has no
# space at either end.
_OWN_KEY = r"^(?:[1-9][0-9]*|(?:[!-~][ -~]*)?[A-DF-Za-df-z_:/](?:[ -~]*[!-~])?)$"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)


TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def by_value(level: str | None) -> str | None:
    """The same text for every spelling of a value. Blank is missing.

    >>> [by_value(x) for x in (" a ", "007", "1.50", "1e3", "0.10000000149011612", " ")]
    ['a', '7', '1.5', '1000', '0.1', None]
    """
    text = unicodedata.normalize("NFKC", level or "").strip()
    if len(text) > 80 or not _NUMBER.fullmatch(text):
        return text or None
    number = Decimal(text)
    if number != number.to_integral_value() and len(number.as_tuple().digits) > 9:
        # These are the digits of a narrower float, or the last ones are a double's rounding.
        with np.errstate(over="ignore"):
            forms = [x for x in (np.float16(text), np.float32(text)) if float(x) == float(text)]
        number = Decimal(str(forms[0]) if forms else f"{float(text):.15g}")
    return plain_decimal(number)


def plain_decimal(number: Decimal) -> str:
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def truth(level: str | None) -> bool | None:
    return TRUTH.get((by_value(level) or "").casefold())


class Matcher:
    """Finds a value among known levels: exactly or else, if only one has it, by its value.

    Each index is built when it is first needed, since there may be millions of levels.
    """

    def __init__(self, levels: Iterable[str | None]) -> None:
        self._levels = list(levels)
        # F is false beside T, but not beside M.
        self._boolean = all(truth(level) is not None for level in self._levels if by_value(level))

    def _key(self, level: str | None) -> str | None:
        meaning = truth(level) if self._boolean else None
        return by_value(level) if meaning is None else str(meaning)

    def _keys(self, text: pa.Array) -> pa.Array:
        """`_key` of each. Most text is its own key, and never becomes a Python string."""
        plain = pc.match_substring_regex(text, _OWN_KEY).fill_null(True)
        odd = pc.or_(pc.invert(plain), self._boolean)
        distinct = text.filter(odd).dictionary_encode("encode")
        keys = pa.array(map(self._key, distinct.dictionary.to_pylist()), text.type)
        return pc.replace_with_mask(text, odd, keys.take(distinct.indices)) if len(keys) else text

    @cached_property
    def _exact(self) -> KeyIndex:
        return KeyIndex(_short_hashes(pa.array(self._levels, pa.large_string())))

    @cached_property
    def _by_value(self) -> tuple[KeyIndex, Array]:
        """The levels' distinct keys, and the one level that has each, or −1."""
        hashes = _short_hashes(self._keys(pa.array(self._levels, pa.large_string())))
        numbers, firsts = numbered(hashes)
        return KeyIndex(hashes[firsts]), np.r_[np.where(np.bincount(numbers) == 1, firsts, -1), -1]

    def places(self, text: pa.Array) -> Array:
        """Each value's place among the levels, or −1."""
        places = self._exact.places(_short_hashes(text))
        if (missed := places < 0).any():
            others = text.filter(missed)
            only_missing = others.null_count == len(others)  # as in nearly every batch
            places[missed] = self._missing if only_missing else self._places_by_value(others)
        return places

    def _places_by_value(self, text: pa.Array) -> Array:
        index, levels = self._by_value
        return levels[index.places(_short_hashes(self._keys(text)))]

    @cached_property
    def _missing(self) -> Array:
        return self._places_by_value(pa.nulls(1, pa.large_string()))

    @cached_property
    def _dicts(self) -> tuple[dict[str | None, int], dict[str | None, int]]:
        keys, places = self._keys(pa.array(self._levels, pa.large_string())).to_pylist(), {}
        for k, key in enumerate(keys):
            places[key] = -1 if key in places else k
        return {level: k for k, level in enumerate(self._levels)}, places

    def find(self, level: str | None) -> int:
        """The same for one value, many times sooner."""
        exact, by_key = self._dicts
        return exact[level] if level in exact else by_key.get(self._key(level), -1)


def _short_hashes(text: pa.Array) -> Array:
    """63 bits. Among a million levels, one new value in 10¹³ is taken for a known one."""
    return (hash_text(text) >> np.uint64(1)).view(np.int64)


def hash_text(array: pa.Array, by_value: bool = False) -> Array:
    """A stable 64-bit hash of each string, or of what it spells. A missing one has the hash 0."""
    bounds, data = _bytes_of(array)
    if by_value and data[bounds[0] : bounds[-1]].max(initial=0) > 127:
        bounds, data = _bytes_of(pc.utf8_normalize(array, "NFKC"))
    hashes = hashing.hash_text(bounds, data, by_value)
    if array.null_count:
        hashes[array.is_null().to_numpy(zero_copy_only=False)] = 0
    return hashes


def _bytes_of(text: pa.Array) -> tuple[Array, Array]:
    """String i is data[bounds[i]:bounds[i + 1]]. A slice has the data of the whole array."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets or bytes(8), "i8" if text.type == pa.large_string() else "i4")
    return bounds[text.offset :][: len(text) + 1], np.frombuffer(data or b"", np.uint8)
