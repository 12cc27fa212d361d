"""The library's messages name keywords. On the command line they are flags."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = (
    rf"{_TEXT}|\[(?:{_TEXT}|[^]['\"]|\[[^]]*])*]|{{(?:{_TEXT}|[^}}'\"])*}}|-?\w+(?:[.+-]\d\w*)*"
)
_PIECES = re.compile(
    rf"(?<!\w)(?:{_TEXT})|--[\w-]+(?: [\w-]+=\S+)?"  # The user's own words, and flags already
    rf"|(?<![\w/\\.=-])(?P<name>[a-z]\w*)(?:(?P<equals>=)(?P<value>{_VALUE})?)?"
    r"(?![\w/\\=-]|\.\w)"  # Part of a path, such as time=3/part.parquet, is no keyword.
)
# A keyword such as `time` is also English, so it is taken for a keyword only in these places.
_PLACES = re.compile(
    r"^(?=\w+ (?:must|gives|has no|is for|for|bounds|and)\b)"
    r"|\b(?:[Ll]eave out |go with |so (?=\w+ must stay)|[Ll]eave (?=\w+ out\b))"
    r"|^crosses and |monotone and in |, which (?=radius)"
    r"|\b(?:as|in|of|with) (?=(?:categorical|checkpoint|validation|where)\.|knots needs)"
)
_NOT_ENGLISH = re.compile(r"\w*[_\d]\w*|init|monotone|precondition")
_TWICE = re.compile(r"(?:in |with )?(--[\w-]+), or (?:with )?\1\b")


def as_flags(message: object, keywords: Collection[str]) -> str:
    """
    >>> as_flags("Lower max_levels, or pass exclude=['amount'].", ["max_levels", "exclude"])
    "Lower --max-levels, or pass --exclude 'amount'."
    """
    text = str(message).replace("(or pass False)", "(or --no-weight)")
    places = {found.end() for found in _PLACES.finditer(text)}

    def flag(found: re.Match[str]) -> str:
        name = found["name"]
        if name not in keywords or not (
            found["equals"] or found.start() in places or _NOT_ENGLISH.fullmatch(name)
        ):
            return found[0]
        return _with_value(f"--{name.replace('_', '-')}", found["value"])

    return _TWICE.sub(r"with \1", _PIECES.sub(flag, text))


def _with_value(flag: str, written: str | None) -> str:
    if written is None or written == "True":
        return flag
    try:
        value = ast.literal_eval(written)
    except (ValueError, SyntaxError):
        return f"{flag} {written}"
    if isinstance(value, dict):
        words = [f"{name}={_bare(item)}" for name, item in value.items()]
    else:
        words = [_word(flag, item) for item in (value if isinstance(value, list) else [value])]
    numbers = isinstance(value, int | float | None)
    return " ".join(f"{flag} {word if numbers else repr(word)}" for word in words)


def _bare(value: Any) -> str:
    """A list of numbers needs no brackets."""
    text = json.dumps(value, separators=(",", ":"))
    return text if text.startswith("[[") else text.strip("[]")


def _word(flag: str, value: Any) -> str:
    if flag == "--where" and isinstance(value, tuple):
        return f"{value[0]} {value[1]} {json.dumps(value[2])}"
    return "*".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
