"""What a call asks for. In an update, the options are the model's unless they are given."""

from typing import Any

from fsauc_dist.data.labels import key_of
from fsauc_dist.data.sources.open import with_columns
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.inputs import conformed
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS, Options
from fsauc_dist.storage import StorageOptions


def resolved(
    data: Any, given: dict[str, Any], init: Any, storage_options: StorageOptions
) -> tuple[Any, dict[str, Any], Model | None]:
    """The data with any arrays as its columns, the keywords of `Options`, and the old model."""
    if init is not None:
        init = as_served(init, storage_options).model
        data = conformed(init, data)
    elif given.get("decay", 1) != 1 or given.get("frozen"):
        name = "frozen" if given.get("frozen") else "decay"
        raise FsaucError(f"{name} is for the update of a model. Pass that model as init.")
    roles = {n: given[n] for n in ("label", "weight", "group") if given.get(n, False) is not False}
    data, columns = with_columns(data, **roles)
    given = given | columns
    if init:
        given = _inherited(init, given)
        Options.of(**given).check_for_tables("init")
    return data, given, init


def _inherited(model: Model, given: dict[str, Any]) -> dict[str, Any]:
    """An option at its default is inherited, and False leaves an optional one out."""
    if model.support is None:
        raise FsaucError(
            "This model was stored in version 1, which does not say how many rows stand "
            "behind each term, so it cannot be updated. Train it again, once, without init."
        )
    merged = dict(given)
    for name, value in model.training.options.items():
        option, default = DECLARED.get(name), MODEL_DEFAULTS.get(name)
        own = given.get(name, default)
        if name in ("weight", "group") and value == f"__{name}__":
            continue  # It was an array, of other rows.
        if option and option.shapes and own != default:
            if own is False or option.checked(name, own) != value:
                raise FsaucError(
                    f"An update keeps the model's columns and tables, so {name} must stay "
                    f"{value!r}. Leave it out, or train without init."
                )
        elif own == default != value and (not option or option.inherited):
            merged[name] = value
    if merged["label"] == "__label__" and given["label"] is None:
        raise FsaucError("This model's labels were given as an array. Pass label= here too.")
    positive = given.get("positive")
    if positive is not None and key_of(positive) != key_of(model.labels.positive):
        raise FsaucError(
            f"The model's positive class is {model.labels.positive!r}. Leave positive out."
        )
    return merged
