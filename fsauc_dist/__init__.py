"""Train ranking models, judged by AUC, on data far larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fsauc_dist.backtesting import backtest as backtest
    from fsauc_dist.errors import FsaucError as FsaucError
    from fsauc_dist.errors import FsaucWarning as FsaucWarning
    from fsauc_dist.estimator import FSAUCClassifier as FSAUCClassifier
    from fsauc_dist.linear.class_statistics import class_statistics as class_statistics
    from fsauc_dist.model.model import Model as Model
    from fsauc_dist.model.model import load as load
    from fsauc_dist.report.page import write_report as write_report
    from fsauc_dist.scoring.drift import drift as drift
    from fsauc_dist.scoring.evaluate import compare as compare
    from fsauc_dist.scoring.evaluate import evaluate as evaluate
    from fsauc_dist.scoring.evaluate import roc_auc_score as roc_auc_score
    from fsauc_dist.scoring.predict import predict as predict
    from fsauc_dist.train import fit as fit
    from fsauc_dist.tuning.sweep import sweep as sweep
    from fsauc_dist.tuning.sweep import trainable as trainable

# Names load on first use, so that `fsauc --help` and workers pay only for what they need.
_MODULES = {
    "FSAUCClassifier": "estimator",
    "FsaucError": "errors",
    "FsaucWarning": "errors",
    "Model": "model.model",
    "backtest": "backtesting",
    "class_statistics": "linear.class_statistics",
    "compare": "scoring.evaluate",
    "drift": "scoring.drift",
    "evaluate": "scoring.evaluate",
    "fit": "train",
    "load": "model.model",
    "predict": "scoring.predict",
    "roc_auc_score": "scoring.evaluate",
    "sweep": "tuning.sweep",
    "trainable": "tuning.sweep",
    "write_report": "report.page",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
