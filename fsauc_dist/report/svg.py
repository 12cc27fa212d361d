"""A little SVG, written directly: matplotlib would take a tenth of a second for each table."""

import math
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import printable

WIDTH = 330
_LONGEST_TIP = 240


@dataclass
class Drawing:
    """Everything that is given to it is escaped. The page's style sheet has the classes."""

    height: float
    parts: list[str] = field(default_factory=list)

    def add(self, tag: str, tip: str = "", text: str = "", **attributes: Any) -> None:
        """`tip` shows under the pointer. An attribute's underscore at the end is dropped."""
        shown = "".join(
            f' {name.rstrip("_")}="{f"{x:.4g}" if isinstance(x, float) else escape(str(x))}"'
            for name, x in attributes.items()
        )
        title = f"<title>{escape(printable(shortened(tip, _LONGEST_TIP)))}</title>" if tip else ""
        self.parts.append(f"<{tag}{shown}>{title}{escape(printable(text))}</{tag}>")

    def text(self, x: float, y: float, text: str, class_: str, most: int = 60, **more: Any) -> None:
        short = shortened(text, most)
        self.add("text", "" if short == text else text, short, x=x, y=y, class_=class_, **more)

    def line(self, x: Any, y: Any, class_: str) -> None:
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
        self.add("polyline", points=points, class_=class_)

    def __html__(self) -> str:
        return f'<svg role="img" viewBox="0 0 {WIDTH} {self.height:g}">{"".join(self.parts)}</svg>'


def shortened(text: str, most: int) -> str:
    """Levels that begin alike often differ at their ends.

    >>> shortened("Northern Territory", 12)
    'Norther…tory'
    """
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def scaled(values: Any, low: float, high: float, start: float, stop: float) -> Array:
    return start + (np.asarray(values, float) - low) / ((high - low) or 1) * (stop - start)


def ticks(low: float, high: float) -> Array:
    found = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    return found[(found >= low) & (found <= high)]


def shown(value: Any, digits: int = 4) -> str:
    """
    >>> [shown(x) for x in (None, 1234567.8, 0.123456, 2.0, "a")]
    ['missing', '1,234,568', '0.1235', '2', 'a']
    """
    if pd.isna(value):
        return "missing"
    if not isinstance(value, float):
        return str(value) or "(empty)"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value + 0:.{digits}g}"


def count(rows: float) -> str:
    """
    >>> [count(x) for x in (3.2, 12_345, 2.5e6)]
    ['3', '12k', '2.5M']
    """
    for size, letter in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if rows >= size:
            return f"{rows / size:.{int(rows < 9.95 * size)}f}{letter}"
    return "" if math.isnan(rows) else f"{rows:.0f}"


def tip(label: str, effect: float, rows: float) -> str:
    return f"{label}: {effect:+.3f}" + ("" if math.isnan(rows) else f", {rows:,.0f} rows")
