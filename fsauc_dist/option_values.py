"""Options' values, as Python or the command gives them, in the plain forms that are stored."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

from fsauc_dist.errors import FsaucError

MAX_ORDER = 5  # columns in a table


def columns(value: Any) -> list[str]:
    return [str(item) for item in ([value] if isinstance(value, str | int) else value)]


def crosses(value: Any) -> list[list[str]]:
    """The command gives each as text: origin*departure.hour."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        value = [value]
    given = [[n.strip() for n in re.split("[*×]", c)] if isinstance(c, str) else c for c in value]
    for cross in given:
        if (
            not isinstance(cross, list | tuple)
            or not 2 <= len(set(cross)) == len(cross) <= MAX_ORDER
        ):
            raise FsaucError(
                f"Each of the crosses is two to five different columns, as in "
                f"crosses=[('a', 'b')], not {cross!r}."
            )
    return list({frozenset(cross): columns(cross) for cross in given}.values())


def shapes(value: Any) -> dict[str, int | str]:
    """The command gives each as text: age=1."""
    words: dict[Any, int | str] = {word: word for word in (1, -1, 0, "auto", "peak", "valley")}
    problem = (
        "monotone gives each column 1 or -1, or else 0, 'auto', 'peak' or 'valley', as in "
        f"monotone={{'age': 1}}, not {value!r}."
    )
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        pairs = (item.rpartition("=")[::2] for item in value)
        value = {name: {"1": 1, "+1": 1, "-1": -1, "0": 0}.get(x, x) for name, x in pairs}
    if not isinstance(value, Mapping) or not all(shape in [*words] for shape in value.values()):
        raise FsaucError(problem)
    return {str(name): words[shape] for name, shape in value.items()}


def _by_column(option: str, value: Any, example: str) -> dict[str, list[Any]]:
    """The command gives each as text, with a list in JSON or bare numbers: age=25,35."""
    problem = FsaucError(
        f"{option} gives each column a list, as in {option}={example}, not {value!r}."
    )
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        pairs = [item.partition("=")[::2] for item in value]
        try:
            value = {n: json.loads(v if v.startswith("[") else f"[{v}]") for n, v in pairs}
        except ValueError:
            raise problem from None
    if not isinstance(value, Mapping):
        raise problem
    lists = {str(n): [v] if isinstance(v, Real) else v for n, v in value.items()}
    if not all(_is_list(items) and len(items) for items in lists.values()):
        raise problem
    return {name: list(items) for name, items in lists.items()}


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | Mapping)


def _ascending(option: str, name: str, values: list[Any]) -> list[float]:
    if not all(isinstance(x, Real) and not math.isnan(x) for x in values):
        raise FsaucError(f"{option} for {name!r} must be numbers, not {values!r}.")
    return sorted({float(x) for x in values if math.isfinite(x)})


def special(value: Any) -> dict[str, list[float]]:
    lists = _by_column("special", value, "{'bureau': [-9, 999]}")
    return {name: _ascending("special", name, codes) for name, codes in lists.items()}


def bins(value: Any) -> dict[str, list[Any]]:
    lists = _by_column("bins", value, "{'age': [25, 35], 'job': [['nurse', 'doctor'], ['clerk']]}")
    return {
        name: [[None if x is None else str(x) for x in group] for group in items]
        if all(map(_is_list, items))
        else _ascending("bins", name, items)
        for name, items in lists.items()
    }


def delay(value: Any) -> float | str:
    """A number, or a duration as text."""
    import pandas as pd

    with suppress(TypeError, ValueError):
        if not hasattr(value, "astype") and 0 <= float(value) < math.inf:
            return float(value)
    with suppress(TypeError, ValueError):
        if (duration := pd.Timedelta(value)) >= pd.Timedelta(0):
            return str(duration)
    raise FsaucError(f"label_delay must be a duration such as '30D', or a number, not {value!r}.")
