"""The scikit-learn estimator."""

import os
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fsauc_dist.data.labels import Labels, key_of
from fsauc_dist.data.sources.base import one_column
from fsauc_dist.data.sources.open import in_memory, is_dask, is_matrix
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.options import DECLARED, MODEL_DEFAULTS, Keywords
from fsauc_dist.train import fit

_MAY_HOLD_ROWS = [
    "validation",
    *(n for n, option in DECLARED.items() if option.metavar == "COLUMN"),
]


class _Secrets(dict[str, Any]):
    """scikit-learn prints an estimator's parameters in many places, each by its own `repr`."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "***"))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A pickle names no private class.

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Secrets":
        return _Secrets(deepcopy(dict(self), memo))


@dataclass(kw_only=True, eq=False, repr=False)
class FSAUCClassifier(ClassifierMixin, BaseEstimator, Keywords):
    """A binary classifier for ranking. The parameters are those of `fsauc_dist.fit`.

    X may be an array, a SciPy sparse matrix, a pandas or Polars DataFrame, an Arrow table, or a
    Dask array or DataFrame, for which predictions are Dask arrays.

    A pickle leaves out `storage_options`, a Dask client, and any rows among the parameters.
    The exception is a `sklearn.base.clone` that is not yet fitted, whose pickle holds
    `storage_options`, **secrets included**, and those rows: that is how a search sends them to its
    workers. Do not store one, or keep credentials in the environment instead.

    Attributes:
        model_: The `fsauc_dist.Model`, whose scores are the log-odds of `positive_`.
        classes_: The two labels, sorted. Scores and coefficients are for the second.
        positive_: The class that `monotone`, `max_fpr` and `offset` speak of.
        coef_: (1, terms). For plain numbers or a sparse matrix, the columns come first, in order.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        hidden = name == "storage_options" and type(value) is dict
        super().__setattr__(name, _Secrets(value) if hidden else value)

    def __copy__(self) -> "FSAUCClassifier":
        """Unlike a pickle, a copy keeps every parameter."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "FSAUCClassifier":
        memo[id(self.engine)], twin = self.engine, copy(self)  # A Dask client cannot be copied.
        twin.__dict__ = deepcopy(self.__dict__, memo)
        return twin

    def __sklearn_clone__(self) -> "FSAUCClassifier":
        twin = BaseEstimator.__sklearn_clone__(copy(self).set_params(engine="auto"))
        twin._awaits_fit = True
        return twin.set_params(engine=self.engine)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"engine": _if_plain(self.engine) or "auto"}
        # A search pickles its fresh clones only to send them to the processes that fit them.
        if "_awaits_fit" in state:
            return state
        plain = {name: _if_plain(state[name]) for name in _MAY_HOLD_ROWS}
        return state | plain | {"storage_options": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "FSAUCClassifier":
        return self._fit(X, y, sample_weight, self.init, reset=True)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> "FSAUCClassifier":
        """Fit, or update the fitted model with more rows. Each call needs rows of both classes."""
        known = getattr(self, "classes_", None)
        if classes is not None:
            given = np.unique(classes)
            if len(given) > 2 or (known is not None and set(given) != set(known)):
                raise FsaucError(
                    f"Only binary classification is supported, "
                    f"and classes={classes!r} must be the same in every call."
                )
        if known is None:
            return self.fit(X, y, sample_weight)
        return self._fit(X, y, sample_weight, self.model_, reset=False)

    def _fit(self, X: Any, y: Any, sample_weight: Any, init: Any, reset: bool) -> "FSAUCClassifier":
        """A copy is fitted, so that a refusal or an interruption leaves this one as it was."""
        fitted = copy(self)
        fitted._train(X, y, sample_weight, init, reset)
        fitted.__dict__.pop("_awaits_fit", None)
        self.__dict__ = fitted.__dict__
        return self

    def _train(self, X: Any, y: Any, sample_weight: Any, init: Any, reset: bool) -> None:
        if y is None:
            raise FsaucError("FSAUCClassifier requires y to be passed, but the target y is None.")
        X = self._checked(X, reset)
        if is_dask(y):
            y = one_column(y)
            classes = _lazy_classes(y)
        else:
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
            classes = np.unique(y)
        if not reset and (others := set(classes) - set(self.classes_)):
            raise FsaucError(f"y holds {listing(others)}, but the classes are {self.classes_}.")
        self.classes_: Any = classes if reset else self.classes_
        if len(classes) > 2:
            kind = type_of_target(classes)
            raise FsaucError(f"Only binary classification is supported. The target is {kind}.")
        if sample_weight is not None and not is_dask(sample_weight):
            sample_weight = np.asarray(sample_weight)
        if reset:
            init, positive = (None, self.positive) if init is None else self._as_prior(init)
            self.positive_: Any = self._class_called(positive)
        options = self.get_params(deep=False) | {"positive": None, "progress": bool(self.progress)}
        options["init"] = init
        if init is None:
            options |= {name: MODEL_DEFAULTS[name] for name in ("decay", "frozen")}
        elif not reset:  # These belong to the first fit.
            first_only = "solver", "l2", "radius", "precondition", "step_size"
            options |= {name: MODEL_DEFAULTS[name] for name in first_only}
            options["checkpoint"] = None
        if sample_weight is not None:
            options["weight"] = sample_weight
        if isinstance(self.validation, tuple):
            held, labels = self.validation
            labels = one_column(labels) if is_dask(labels) else column_or_1d(labels)
            options["validation"] = self._checked(held, reset=False), labels == self.positive_
        self.model_: Any = fit(X, y == self.positive_, **options)
        self.coef_ = self._sign * self._coefficients()[None]
        self.intercept_ = self._sign * np.array([self.model_.intercept])

    def _class_called(self, positive: Any) -> Any:
        for label in self.classes_[::-1]:
            if positive is None or key_of(label) == key_of(positive):
                return label
        raise FsaucError(f"positive={positive!r} is not one of {self.classes_}.")

    @property
    def _sign(self) -> int:
        """scikit-learn's scorers take every score to be for the later class."""
        return 1 if self.positive_ == self.classes_[-1] else -1

    def _as_prior(self, init: Any) -> tuple[Model, Any]:
        """The model with an estimator's own labels, False and True, and its positive class."""
        model = as_served(init, self.storage_options).model
        labels, own = model.labels, Labels("__label__", False, True)
        if labels == own and labels.positive is True:
            return model, self.positive
        if {key_of(labels.negative), key_of(labels.positive)} != set(map(key_of, self.classes_)):
            raise FsaucError(
                f"y holds {listing(self.classes_.tolist())}, but the classes of init are "
                f"{labels.negative!r} and {labels.positive!r}."
            )
        if self.positive is not None and key_of(self.positive) != key_of(labels.positive):
            raise FsaucError(
                f"The positive class of init is {labels.positive!r}. Leave positive out."
            )
        return replace(model, labels=own), labels.positive

    def decision_function(self, X: Any) -> Any:
        scores = self._scores(X)
        if not is_dask(scores):
            return scores
        from fsauc_dist.data.sources.dask_columns import unfused

        with unfused():
            return scores.to_dask_array(lengths=_known_lengths(X))

    def _scores(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._sign * self.model_.decision_function(self._checked(X, reset=False))

    def predict_proba(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return expit(scores[:, None] * np.array([-1, 1]))

    def predict(self, X: Any) -> Any:
        chosen = (self.decision_function(X) > 0).astype(int)
        if is_dask(chosen):
            return chosen.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[chosen]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, as for any scikit-learn classifier."""
        if not (is_dask(X) and hasattr(X, "columns")):
            return super().score(X, y, sample_weight)
        right = (self._scores(X) > 0) == (one_column(y) == self.classes_[-1])
        if sample_weight is None:
            return float(right.mean().compute())
        return float(((right * sample_weight).sum() / sample_weight.sum()).compute())

    def _coefficients(self) -> Any:
        """A number column that is not used has no term. It gets a zero, so that no other moves."""
        model, names = self.model_, self._names()
        if model.encoding.sparse or len(model.encoding.columns) == len(names):
            return model.w
        added = model.coefficients.index.difference(names, sort=False)
        return model.coefficients.reindex([*names, *added], fill_value=0.0).to_numpy()

    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])

    def _checked(self, X: Any, reset: bool) -> Any:
        """Columns get the names that they had in `fit`, since scikit-learn goes by position."""
        if in_memory(X) and not (is_matrix(X) or isinstance(X, pd.DataFrame)):
            X = pa.table(X)  # scikit-learn would make one matrix of floats of it.
            validate_data(
                self, pd.DataFrame(columns=X.column_names), reset=reset, skip_check_array=True
            )
            names = list(self._names())
            return X if X.column_names == names else X.rename_columns(names)
        if isinstance(X, pd.DataFrame) or (is_dask(X) and hasattr(X, "columns")):
            validate_data(self, pd.DataFrame(columns=X.columns), reset=reset, skip_check_array=True)
            return X.rename(columns=dict(zip(X.columns, self._names(), strict=True)))
        if is_dask(X):
            validate_data(self, np.empty((1, X.shape[1])), reset=reset, skip_check_array=True)
            return X
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        named = isinstance(X, np.ndarray) and hasattr(self, "feature_names_in_")
        return pd.DataFrame(X, columns=self._names()) if named else X


FSAUCClassifier.__module__ = "fsauc_dist"  # Pickles name it by its public path.


def _if_plain(value: Any) -> Any:
    """A name, a number or paths, and None in place of anything else."""
    paths = isinstance(value, list) and all(isinstance(item, str | os.PathLike) for item in value)
    return value if paths or isinstance(value, str | os.PathLike | Real) else None


def _lazy_classes(y: Any) -> Any:
    import dask.array as da

    return np.sort(
        np.asarray((y.dropna().unique() if hasattr(y, "dropna") else da.unique(y)).compute())
    )


def _known_lengths(X: Any) -> Any:
    chunks = getattr(X, "chunks", None) if not hasattr(X, "columns") else None
    return chunks[0] if chunks and not np.isnan(chunks[0]).any() else None
