"""Numbers, sums and choices as SQL, and the values that a query names."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.export.language import Operand

Value = float | str  # a constant, or SQL
_MARK = "\0"  # Before each name, until the query is `finished`. No column or level has one.
_NAME = re.compile(_MARK + r"fsauc_\d+")
# A lambda also names a value. Spark refuses a subquery here, and inside one DuckDB takes a column
# such as "user" for its function of that name.
_LAMBDAS = {
    "spark": "transform(array({code}), {name} -> {result})[0]",
    "duckdb": "([{result} FOR {name} IN [{code}]])[1]",
}


def literal(value: Any) -> str:
    """For arithmetic. A number gets an exponent, which makes it a double and not a decimal."""
    if isinstance(value, str | Operand):
        return str(value)
    text = repr(float(value)).removesuffix(".0")
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


def readable(value: Value, exponent: str) -> str:
    """For a comparison or a result, where a short number is exact in any type.

    >>> [readable(x, "e0") for x in (-25.0, 2.5, 0.7, 2.0**24 + 1)]
    ['-25', '2.5', '0.7e0', '16777217e0']
    """
    if isinstance(value, str):
        return value
    text = repr(float(value) + 0.0).removesuffix(".0")
    exact = abs(value) < 2**31 and value % 0.125 == 0 and float(np.float32(value)) == value
    return text if exact or "e" in text else text + exponent


def operand(code: str) -> Operand:
    return Operand(code, lambda a, operator, b: operand(f"({literal(a)} {operator} {literal(b)})"))


def grouped(terms: list[str], join: Callable[[list[str]], str]) -> str:
    """Databases limit an expression's depth and a function's arguments."""
    while len(terms) > 100:
        terms = [join(terms[k : k + 100]) for k in range(0, len(terms), 100)]
    return join(terms)


def total(terms: list[str]) -> str:
    return grouped(terms, lambda some: "(" + "\n+ ".join(some) + ")")


def case(lines: Sequence[str], otherwise: str, key: str = "") -> str:
    """A CASE with no key takes in the lines of one that is its ELSE."""
    if not key and isinstance(otherwise, _Searched):
        lines, otherwise = [*lines, *otherwise.lines], otherwise.otherwise
    gap = "\n    " if len(lines) > 1 else " "
    text = gap.join([f"CASE {key}".strip(), *lines, f"ELSE {otherwise} END"])
    if key:
        return text
    searched = _Searched(text)
    searched.lines, searched.otherwise = lines, otherwise
    return searched


class _Searched(str):
    lines: Sequence[str]
    otherwise: str


@dataclass(frozen=True)
class Named:
    """A value that is computed once, in a step after all those that it uses."""

    name: str
    code: str
    join: str  # that the code needs, if any
    step: int


@dataclass(frozen=True)
class Step:
    values: list[Named]
    carried: list[str]  # The earlier names that later steps use

    @property
    def joins(self) -> list[str]:
        return [value.join for value in self.values if value.join]

    def items(self, *before: str) -> str:
        return ",\n  ".join([*before, *(f"{v.code} AS {v.name}" for v in self.values)])


class Names:
    def __init__(self) -> None:
        self._values: dict[str, Named] = {}  # by their code
        self._steps: dict[str, int] = {}  # by name
        self._first = 0

    def __call__(self, code: str, join: str = "") -> str:
        if code in self._steps:
            return code
        if code not in self._values:
            step = max((self._steps[name] + 1 for name in _used(code, join)), default=0)
            value = Named(f"{_MARK}fsauc_{len(self._values)}", code, join, max(step, self._first))
            self._values[code], self._steps[value.name] = value, value.step
        return self._values[code].name

    def start_afresh(self) -> None:
        """Later values get later steps, so that no step has more columns than a database allows."""
        self._first = max(self._steps.values(), default=-1) + 1

    def steps(self, results: Iterable[str], most_joins: int = 1) -> list[Step]:
        """Those that lead to the results."""
        groups: list[list[Named]] = []
        for value in sorted(self._values.values(), key=lambda value: value.step):
            last = groups[-1] if groups else []
            full = value.join and sum(bool(other.join) for other in last) == most_joins
            if not last or last[0].step != value.step or full:
                groups.append(last := [])
            last.append(value)
        needed, steps = _used(*results), []
        for group in reversed(groups):
            if values := [value for value in group if value.name in needed]:
                needed -= {value.name for value in values}
                steps.append(Step(values, sorted(needed)))
                needed |= _used(*(text for value in values for text in (value.code, value.join)))
        return steps[::-1]


def _used(*codes: str) -> set[str]:
    return {name for code in codes for name in _NAME.findall(code)}


def finished(query: str) -> str:
    """The query with each named value under a name that none of the model's columns has."""
    columns, prefix = _NAME.sub("", query).lower(), "_"
    while re.search(prefix + r"fsauc_\d", columns):
        prefix += "_"
    return query.replace(_MARK, prefix)


def subquery(names: Names, result: str, dialect: str) -> str:
    """The result as one expression, in which each named value is computed once.

    It is a query of one row, where OFFSET and DISTINCT stop a planner from merging the steps.
    """
    if dialect in _LAMBDAS:
        for value in reversed([v for step in names.steps([result]) for v in step.values]):
            result = _LAMBDAS[dialect].format(name=value.name, code=value.code, result=result)
        return result
    select = "SELECT {} LIMIT -1 OFFSET 0" if dialect == "sqlite" else "SELECT DISTINCT {}"
    steps = []
    for k, step in enumerate(names.steps([result])):
        items = step.items(*step.carried) + (f"\nFROM fsauc_step{k - 1}" if k else "")
        steps.append(f"fsauc_step{k} AS ({select.format(items)})")
    if not steps:
        return f"(SELECT {result})"
    return "(WITH " + ",\n".join(steps) + f"\nSELECT {result}\nFROM fsauc_step{len(steps) - 1})"
