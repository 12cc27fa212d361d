"""A model's tables as one CSV file, to be edited in a spreadsheet and read back.

Spreadsheets rewrite labels such as 007 and 1-2, so each line is known by its `id`.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from unicodedata import normalize

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError, inert
from fsauc_dist.model.editing import Edit, edited
from fsauc_dist.model.frames import Tables
from fsauc_dist.model.model import Model
from fsauc_dist.model.parts import BASE
from fsauc_dist.model.scorecard import Scorecard

_SCALE = re.compile(r"points=(\S+) odds=(\S+) pdo=(\S+)( whole)?(?: (worst))?", re.IGNORECASE)
# Labels that may come back as a date, a truth value, a blank, or in another alphabet
_REWRITTEN = re.compile(
    r"(?!\[)[^×]*\d[^×]*|true|false|#?n/?a|nan|null|none|<na>|.*[^ -~×].*",
    re.IGNORECASE | re.DOTALL,
)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_ROUNDING = 5.1e-5  # An amount that is the same to four decimals was rounded, not edited.
_AGAIN = "Write the file again with fsauc explain MODEL -o card.csv, and change only its amounts."

Line = tuple[str, dict[str, str]]  # where it is, and its cells by column


def write_sheet(tables: Tables) -> bytes:
    """With a byte order mark, without which Excel does not read UTF-8."""
    frame = tables.to_frame()
    scale = " ".join(f"{name}={value:.17g}" for name, value in tables.scale.settings.items())
    frame.loc[0, "step"] = (
        scale + " whole" * tables.scale.whole + " worst" * (tables.scale.unseen == "worst")
    )
    for column in "table", "step":
        frame[column] = frame[column].map(inert)
    frame = frame.round({"rows": 2, "positives": 2, "rate": 6, "woe": 6, "stderr": 6})
    frame.index += 1
    return frame.to_csv(index_label="id", lineterminator="\r\n").encode("utf-8-sig")


def read_sheet(model: Model, content: bytes, place: str) -> Model:
    """The model with the file's amounts, and without the tables of which it has no line."""
    unit, lines = _lines(content, place)
    if unit == Tables.unit:
        return edited(model, _edit(model.tables, lines, place))
    found = (_SCALE.fullmatch(cells["step"]) for _, cells in lines if cells["table"] == BASE)
    if not (scale := next(found, None)):
        raise FsaucError(f"{place} is in points, but no base line gives their scale. {_AGAIN}")
    numbers = map(_number, scale.groups()[:3])
    card = model.scorecard(*numbers, whole=bool(scale[4]), unseen=scale[5] or "neutral")
    return card.edited(_edit(card, lines, place))


def _lines(content: bytes, place: str) -> tuple[str, list[Line]]:
    """The column of amounts, and the lines below the header. What matters of them is ASCII."""
    text = content.decode("utf-8-sig", "replace")
    for separator in ",;\t|":
        rows = _rows(text, separator, place)
        headers = ([cell.lower() for cell in row] for _, row in rows)
        header = next((row for row in headers if {"id", "table", "step"} <= {*row}), [])
        units = [name for name in header if name in (Tables.unit, Scorecard.unit)]
        if len(units) == 1:
            lines = []
            for where, row in rows:
                if any(row[len(header) :]):
                    raise FsaucError(f"{where} has more cells than the header. Quote any commas.")
                cells = dict(zip(header, row + [""] * len(header), strict=False))
                # A line with neither a table nor a step is a note or a total.
                if (cells["table"] or cells["step"]) and cells["id"].lower() != "id":
                    lines.append((where, cells))
            return units[0], lines
    raise FsaucError(
        f"{place} has no header with id, table, step, and one of effect and points. Write it with "
        "fsauc explain MODEL -o card.csv, keep those columns, and save it as CSV in UTF-8."
    )


def _rows(text: str, separator: str, place: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, 1):
            yield f"Line {number} of {place}", [normalize("NFKC", cell).strip() for cell in row]
    except csv.Error as error:
        raise FsaucError(f"Cannot read {place}: {error}. Save it as CSV in UTF-8.") from None


def _edit(tables: Tables, lines: list[Line], place: str) -> Edit:
    expected = tables.to_frame()
    names, steps, before = (expected[name].tolist() for name in ("table", "step", tables.unit))
    amounts = np.full(len(expected), np.nan)
    for where, cells in lines:
        number = _number(cells["id"])
        if not (1 <= number <= len(names) and number.is_integer()):
            raise FsaucError(f"{where} has the id {cells['id']!r}, which no line has. {_AGAIN}")
        k = int(number) - 1
        if not (_same(cells["table"], names[k]) and (k == 0 or _same(cells["step"], steps[k]))):
            raise FsaucError(
                f"{where} is {cells['step']!r} of table {cells['table']!r}, but this model's line "
                f"with the id {k + 1} is {steps[k]!r} of {names[k]!r}. {_AGAIN}"
            )
        where = f"{where}, {steps[k]!r} of table {names[k]!r},"
        if not math.isnan(amounts[k]):
            raise FsaucError(f"{where} repeats an earlier line. Delete one of them.")
        amount = _number(text := cells[tables.unit])
        if _THOUSANDS.fullmatch(text) and abs(before[k] - 1000 * amount) < abs(before[k] - amount):
            raise FsaucError(
                f"{where} has {text!r}, which may be in thousands. Drop the separator."
            )
        amounts[k] = tables.checked(amount if math.isfinite(amount) else text, where)

    changed, dropped = {}, []
    for name, own in expected[1:].groupby("table", sort=False):
        absent = np.isnan(amounts[own.index])
        if absent.all():
            dropped.append(name)
        elif absent.any():
            raise FsaucError(
                f"{place} lacks the line {own['step'][absent].iloc[0]!r} of table {name!r}. Put it "
                "back, or delete all the table's lines to drop the table."
            )
        else:
            changed[name] = _changes(tables, name, amounts[own.index], own[tables.unit])
    base = amounts[0] if abs(amounts[0] - tables.base) > _ROUNDING else math.nan
    return Edit(changed, dropped, base)


def _changes(tables: Tables, name: str, amounts: Array, before: pd.Series) -> Array:
    """A slope may be far smaller than the rounding of a cell, and yet matter."""
    terms, size = tables.lines(name).terms, np.abs(before.to_numpy())
    slopes = np.flatnonzero((terms >= 0) & (terms < tables.scaled.encoding.measurements))
    rounding = np.full(len(amounts), _ROUNDING)
    rounding[slopes] = np.minimum(_ROUNDING, 0.005 * size[slopes])
    amounts = np.where(np.abs(amounts - before) > rounding, amounts, np.nan)
    return np.append(amounts, np.nan)[: len(terms) + 1]


def _number(text: str) -> float:
    """Or NaN. One comma, alone, is the decimal mark.

    >>> [_number(text) for text in ("-0,25", "−3", "(2)", "4-", "'1E-3", "1,200.5", "")]
    [-0.25, -3.0, -2.0, -4.0, 0.001, nan, nan]
    """
    text = text.removeprefix("'").replace("−", "-").replace(",", ".")
    try:
        return float(re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text))
    except ValueError:
        return math.nan


def _same(found: str, label: str) -> bool:
    """Whether a spreadsheet could have made this of the label.

    >>> _same("7", "007"), _same("02-Jan", "1-2"), _same("8", "007"), _same("[1, 4)", "[1, 3)")
    (True, True, False, False)
    """
    if found == label or _plain(found) == _plain(label):
        return True
    numbers = _number(found), _number(label)
    if all(map(math.isfinite, numbers)):
        return math.isclose(*numbers, rel_tol=0.005, abs_tol=_ROUNDING)
    return bool(_REWRITTEN.fullmatch(label))


def _plain(text: str) -> str:
    return re.sub(r"[^!-~]|['?]", "", text).lower()
