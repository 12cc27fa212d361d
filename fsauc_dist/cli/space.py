"""A sweep's space, as the command takes it."""

from typing import Any

from ray import tune

from fsauc_dist.cli import flags
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import DECLARED
from fsauc_dist.tuning.space import Space, check_searchable


def space_of(items: list[str]) -> Space:
    """
    >>> space = space_of(["max-order=2,3,auto", "l2=1e-5..1e-2", "max_bins=4..8"])
    >>> [axis.domain_str for axis in space.values()]
    ["[2, 3, 'auto']", '(1e-05, 0.01)', '(4, 9)']
    """
    space = {}
    for item in items:
        name, _, values = (part.strip() for part in item.partition("="))
        name = name.replace("-", "_")
        try:
            if not values:
                raise FsaucError("Write an option and its values, as in --space l2=1e-5..1e-2.")
            check_searchable([name])
            if name in space:
                raise FsaucError(f"{name} is there twice. Give all its values in one --space.")
            space[name] = _range(name, values) if ".." in values else _choice(name, values)
        except FsaucError as error:
            raise FsaucError(f"In --space {item!r}: {error}") from None
    return space


def _value(name: str, word: str) -> Any:
    option, word = DECLARED[name], word.strip()
    if word.lower() == "none" and "none" not in option.words:
        return option.checked(name, None)
    if not word:
        raise FsaucError("A value is empty. Remove the spare comma, or complete the range.")
    return option.checked(
        name, flags.number_or_word(word) if option.numbers else word if option.words else [word]
    )


def _choice(name: str, values: str) -> Any:
    return tune.choice([_value(name, word) for word in flags.columns([values]) or ()])


def _range(name: str, values: str) -> Any:
    """Both ends are included. Above zero, each tenfold is as likely as the next."""
    ends = [] if "," in values else [_value(name, word) for word in values.split("..")]
    numbers = len(ends) == 2 and all(isinstance(end, int | float) for end in ends)
    if not numbers or ends[0] >= ends[1]:
        raise FsaucError("A range is two numbers alone, the lower first, as in 1e-5..1e-2.")
    low, high = ends
    if isinstance(low, int):
        return (tune.lograndint if low else tune.randint)(low, high + 1)
    return (tune.loguniform if low else tune.uniform)(low, high)
