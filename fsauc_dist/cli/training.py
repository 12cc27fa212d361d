"""The commands that train: fit, backtest and sweep."""

import inspect
import json
import time
import warnings
from typing import Annotated, Any

import typer

import fsauc_dist
from fsauc_dist.cli import flags
from fsauc_dist.cli.flags import text
from fsauc_dist.cli.wording import as_flags
from fsauc_dist.errors import FsaucError, FsaucWarning, require
from fsauc_dist.options import DECLARED, Option

Word = str | None
_FLAGS = {name: option for name, option in DECLARED.items() if option.metavar}


def _shared(
    data: flags.Data,
    output: Annotated[
        Word, text("The model file. [default: model.json]", "PATH", "--output", "-o")
    ] = None,
    label: flags.Label = None,
    progress: Annotated[bool | None, typer.Option(help=DECLARED["progress"].help)] = None,
) -> None:
    """Only the signature is used."""


def _is_list(option: Option) -> bool:
    return option.metavar.startswith(("A", "COLUMN="))


def _option_flags(*without: str) -> list[inspect.Parameter]:
    def flag(name: str, option: Option) -> inspect.Parameter:
        kind = list[str] | None if _is_list(option) else Word
        annotation: Any = Annotated[kind, text(option.help, option.metavar)]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    declared = [flag(*item) for item in _FLAGS.items() if item[0] not in without]
    shared = inspect.signature(_shared).parameters.values()
    return [*(own for own in shared if own.name not in without), *declared]


def _keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Only the flags that were given, so that the library's defaults stand in one place."""
    keywords: dict[str, Any] = {name: given.get(name) for name in (*_FLAGS, "label", "progress")}
    for name, option in _FLAGS.items():
        if option.metavar.startswith("A"):
            keywords[name] = flags.columns(keywords[name])
        elif keywords[name] is not None and (
            option.numbers or name in ("validation", "label_delay")
        ):
            keywords[name] = flags.number_or_word(keywords[name])
    return {name: value for name, value in keywords.items() if value is not None}


def _save(
    model: Any, path: str, given: dict[str, Any], start: float, said: list[str] | None = None
) -> None:
    """The update of a card is saved as a card. Given the warnings `said`, it prints JSON."""
    from fsauc_dist.model.summary import model_record
    from fsauc_dist.storage import redact

    old = given["init"] and flags.served(given["init"], given)
    saved = old.of(model) if hasattr(old, "keywords") else model
    saved.save(path, storage_options=flags.settings(given["storage_options"]))
    if said is not None:
        # An update that learns nothing gives the old model, with its old warnings.
        record = model_record(model.encoding, model.training) | {"warnings": said}
        return print(json.dumps({"path": redact(path)} | record))
    held_out = model.training.held_out
    summary = model.summary().replace(held_out, as_flags(held_out, _FLAGS))
    print(f"{summary}\n\nSaved {redact(path)} after {time.perf_counter() - start:.1f} s.")


@flags.with_flags(*_option_flags(), *flags.ACCESS)
def fit(
    plan: Annotated[bool, typer.Option("--plan", help="Only say what it will take.")] = False,
    refit: Annotated[bool, typer.Option("--refit", help=DECLARED["refit"].help)] = False,
    as_json: flags.Json = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="End at any warning, and write nothing.")
    ] = False,
    **given: Any,
) -> None:
    """Train a model."""
    if plan:
        from fsauc_dist.model.summary import as_text
        from fsauc_dist.planning import plan_of

        with flags.access(given) as access:
            facts = plan_of(given["data"], _keywords(given), **access)
        return print(json.dumps(dict(facts)) if as_json else as_text(facts))
    path = flags.output_path(given["output"], "model.json", given["data"])
    start = time.perf_counter()
    with flags.access(given) as access, warnings.catch_warnings():
        said, show = list[str](), warnings.showwarning

        def noted(*warning: Any, **rest: Any) -> None:
            said.append(str(warning[0]))
            show(*warning, **rest)

        warnings.showwarning = noted
        if strict:
            warnings.simplefilter("error", FsaucWarning)
        try:
            model = fsauc_dist.fit(given["data"], **_keywords(given), refit=refit, **access)
        except FsaucWarning as warning:
            raise FsaucError(f"{warning} Nothing was written, because of --strict.") from None
    _save(model, path, given, start, said if as_json else None)


@flags.with_flags(
    *_option_flags("output", "checkpoint", "validation", "init", "decay", "frozen", "overlap"),
    *flags.ACCESS,
)
def backtest(
    periods: Annotated[int, typer.Option(help="How many periods to score.", metavar="N")] = 4,
    as_json: flags.Json = False,
    share: flags.Share = None,
    amount: flags.Amount = None,
    **given: Any,
) -> None:
    """Score each period with a model of the rows before it. It needs --time."""
    with flags.access(given) as access:
        keywords: dict[str, Any] = {"time": None, "periods": periods} | _keywords(given)
        keywords |= {"share": share and flags.share(share), "amount": amount}
        table = fsauc_dist.backtest(given["data"], **keywords, **access)
    as_text = table.to_string(float_format="{:.4f}".format)
    print(table.to_json(orient="records", date_format="iso") if as_json else as_text)


@flags.with_flags(*_option_flags("checkpoint"), *flags.ACCESS)
def sweep(
    num_samples: Annotated[int, typer.Option(help="The most trials to run.", metavar="N")] = 20,
    space: Annotated[
        list[str] | None,
        text("An option to search, as in max_order=2,3,5 or l2=1e-5..1e-2.", "OPTION=VALUES"),
    ] = None,
    storage_path: Annotated[Word, text("A folder. The same command resumes.", "PATH")] = None,
    cpus_per_trial: Annotated[int, typer.Option(help="Threads in each trial.", metavar="N")] = 1,
    workers_per_trial: Annotated[
        int, typer.Option(help="Workers for each trial.", metavar="N")
    ] = 1,
    metric: Annotated[Word, text("auc, partial_auc or log_loss.", "NAME")] = None,
    time_budget_s: Annotated[float | None, text("Stop the trials after this time.", "S")] = None,
    max_concurrent_trials: Annotated[int | None, text("The most trials at once.", "N")] = None,
    **given: Any,
) -> None:
    """Search options with Ray Tune, and refit the best. Options given here stay fixed."""
    path = flags.output_path(given["output"], "model.json", given["data"])
    start = time.perf_counter()
    require("ray", "A sweep", "ray", "optuna")
    from fsauc_dist.cli.space import space_of

    axes = space_of(space) if space else None
    with flags.access(given) as access:
        result = fsauc_dist.sweep(
            given["data"],
            num_samples=num_samples,
            space=axes,
            storage_path=storage_path,
            cpus_per_trial=cpus_per_trial,
            workers_per_trial=workers_per_trial,
            metric=metric,
            time_budget_s=time_budget_s,
            max_concurrent_trials=max_concurrent_trials,
            **_keywords(given),
            **access,
        )
    print(f"{result}\n")
    _save(result.best_model, path, given, start)
