"""Matching a header that is written in another case."""

from collections import Counter
from collections.abc import Collection, Iterable


def folded(name: str) -> str:
    return name.strip().casefold()


def respelling(headers: Iterable[Collection[str]], wanted: Collection[str]) -> dict[str, str]:
    """The names to change, so that all headers spell a column as `wanted` or the first does.

    Two spellings that stand side by side anywhere are two columns, and are left alone.

    >>> respelling([["AGE", "job", "a", "A"], ["age", "Job", "A"]], ["Age"])
    {'AGE': 'Age', 'age': 'Age', 'Job': 'job'}
    """
    first: dict[str, str] = {}
    names: dict[str, str] = {}
    ambiguous: set[str] = set()
    for header in dict.fromkeys(wanted), *headers:
        keys = [folded(name) for name in header]
        ambiguous.update(key for key, count in Counter(keys).items() if count > 1)
        for name, key in zip(header, keys, strict=True):
            if first.setdefault(key, name) != name:
                names[name] = key
    return {name: first[key] for name, key in names.items() if key not in ambiguous}


def respelling_one(header: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """The same for a single header, at almost no cost if it lacks nothing."""
    return {} if set(header).issuperset(wanted) else respelling([header], wanted)
