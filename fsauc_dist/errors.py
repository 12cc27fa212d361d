"""What users are told when something is wrong: the place, the value and the way out."""

import difflib
import importlib.util
import re
import warnings
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class FsaucError(ValueError):
    """A problem that the user can fix. The command line prints it without a traceback."""


class UnknownOption(FsaucError, TypeError):
    """A keyword that a call does not have."""


class PathNotFound(FsaucError, FileNotFoundError):
    """A file or folder that does not exist."""


class PathExists(FsaucError, FileExistsError):
    """An output that would be overwritten."""


class StorageError(FsaucError, OSError):
    """A file that could not be read or written."""


class PassingError(StorageError):
    """A read that failed for a reason that may pass, so that its task is worth trying again."""


class MissingExtra(FsaucError, ImportError):
    """An optional part that is not installed."""


class FsaucWarning(UserWarning):
    """Something that probably makes the model worse, but does not stop the work."""


def warn(message: str) -> None:
    warnings.warn(message, FsaucWarning, stacklevel=2)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Fail with the install command unless the modules of an optional part are present."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingExtra(
                f"{purpose} needs {module}, which is not installed. Install the '{extra}' extra: "
                f'run pip install ".[{extra}]" in a checkout of fsauc_dist.'
            )


def listing(values: Iterable[object], most: int = 8) -> str:
    """
    >>> listing(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    values = list(values)
    shown = ", ".join(repr(value)[:80] for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def printable(text: object) -> str:
    r"""Text for a terminal, with whatever could move the cursor or reorder a line escaped.

    >>> print(printable("né\x1b[2J\r"))
    né\x1b[2J\r
    """
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def inert(text: str) -> str:
    """Text for a CSV cell, which a spreadsheet will not run as a formula.

    >>> inert("=1+1"), inert("age")
    ("'=1+1", 'age')
    """
    formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if formula else text


def suggestion(name: str, names: Iterable[str]) -> str:
    """
    >>> suggestion("Clickd", ["age", "clicked"])
    " Did you mean 'clicked'?"
    """
    folded = {other.casefold(): other for other in names}
    near = difflib.get_close_matches(name.casefold(), folded, n=3)
    return f" Did you mean {' or '.join(repr(folded[key]) for key in near)}?" if near else ""
