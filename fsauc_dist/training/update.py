"""The options of an update, which are the model's unless they are given."""

from typing import Any

from fsauc_dist.data.labels import key_of
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS


def update_options(model: Model, given: dict[str, Any]) -> dict[str, Any]:
    """An option at its default is inherited, and False leaves an optional one out."""
    if model.support is None:
        raise FsaucError(
            "This model was stored in version 1, which does not say how many rows stand "
            "behind each term, so it cannot be updated. Train it again, once, without init."
        )
    merged = dict(given)
    for name, value in model.training.options.items():
        option, default = DECLARED.get(name), MODEL_DEFAULTS.get(name)
        if name in ("weight", "group") and value == f"__{name}__":
            continue  # It was an array, of other rows.
        if option and option.shapes and given[name] != default:
            if given[name] is False or option.checked(name, given[name]) != value:
                raise FsaucError(
                    f"An update keeps the model's columns and tables, so {name} must stay "
                    f"{value!r}. Leave it out, or train without init."
                )
        elif given[name] == default and (not option or option.inherited):
            merged[name] = value
    if merged["label"] == "__label__" and given["label"] is None:
        raise FsaucError("This model's labels were given as an array. Pass label= here too.")
    if given["positive"] is not None and key_of(given["positive"]) != key_of(model.labels.positive):
        raise FsaucError(
            f"The model's positive class is {model.labels.positive!r}. Leave positive out."
        )
    return merged
