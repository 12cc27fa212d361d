"""Train ranking models by maximising AUC, on data far larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fsauc_dist.errors import FsaucError, FsaucWarning
    from fsauc_dist.estimator import FSAUCClassifier
    from fsauc_dist.model.model import Model, load
    from fsauc_dist.report.page import write_report
    from fsauc_dist.scoring.auc import roc_auc_score
    from fsauc_dist.scoring.drift import drift
    from fsauc_dist.scoring.evaluate import compare, evaluate
    from fsauc_dist.scoring.predict import predict
    from fsauc_dist.training.backtest import backtest
    from fsauc_dist.training.fit import fit
    from fsauc_dist.tuning.sweep import sweep, trainable

__all__ = [
    "FSAUCClassifier",
    "FsaucError",
    "FsaucWarning",
    "Model",
    "backtest",
    "compare",
    "drift",
    "evaluate",
    "fit",
    "load",
    "predict",
    "roc_auc_score",
    "sweep",
    "trainable",
    "write_report",
]

# Names load on first use, so that `fsauc --help` and workers pay only for what they need.
_MODULES = {
    "FSAUCClassifier": "estimator",
    "FsaucError": "errors",
    "FsaucWarning": "errors",
    "Model": "model.model",
    "backtest": "training.backtest",
    "compare": "scoring.evaluate",
    "drift": "scoring.drift",
    "evaluate": "scoring.evaluate",
    "fit": "training.fit",
    "load": "model.model",
    "predict": "scoring.predict",
    "roc_auc_score": "scoring.auc",
    "sweep": "tuning.sweep",
    "trainable": "tuning.sweep",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
