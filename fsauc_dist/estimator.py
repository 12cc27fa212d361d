"""The scikit-learn estimator."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fsauc_dist.data.labels import Labels, key_of
from fsauc_dist.data.sources.base import one_column
from fsauc_dist.data.sources.open import is_dask
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.options import MODEL_DEFAULTS, Keywords
from fsauc_dist.training.fit import fit


@dataclass(kw_only=True, eq=False, repr=False)
class FSAUCClassifier(ClassifierMixin, BaseEstimator, Keywords):
    """A binary classifier that maximises AUC. The parameters are those of `fsauc_dist.fit`.

    X may be an array, a SciPy sparse matrix, a DataFrame with text and gaps, or a Dask array or
    DataFrame, for which predictions are Dask arrays.

    Attributes:
        model_: The `fsauc_dist.Model`.
        classes_: The two labels. The second is the positive class.
        coef_: (1, terms). For plain numbers or a sparse matrix, the columns come first, in order.
    """

    def __sklearn_clone__(self) -> "FSAUCClassifier":
        """Clones share the engine, since a Dask client cannot be copied."""
        detached = copy(self).set_params(engine="auto")
        return BaseEstimator.__sklearn_clone__(detached).set_params(engine=self.engine)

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
        init, positive = (None, self.positive) if init is None else self._as_prior(init)
        if positive is not None:
            matches = [key_of(label) == key_of(positive) for label in self.classes_]
            if not any(matches):
                raise FsaucError(f"positive={positive!r} is not one of {self.classes_}.")
            self.classes_ = self.classes_[np.argsort(matches)]
        options = self.get_params(deep=False) | {"positive": None, "progress": bool(self.progress)}
        options["init"] = init
        if init is None:
            options["decay"] = 1.0
        elif not reset:  # These belong to the first fit.
            options |= {
                k: MODEL_DEFAULTS[k]
                for k in ("solver", "l2", "radius", "precondition", "step_size")
            }
            options["checkpoint"] = None
        if sample_weight is not None:
            options["weight"] = sample_weight
        if isinstance(self.validation, tuple):
            held, labels = self.validation
            labels = one_column(labels) if is_dask(labels) else column_or_1d(labels)
            options["validation"] = self._checked(held, reset=False), labels == self.classes_[-1]
        self.model_: Any = fit(X, y == self.classes_[-1], **options)
        self.coef_ = self._coefficients(X)[None]
        self.intercept_ = np.array([self.model_.intercept])
        return self

    def _as_prior(self, init: Any) -> tuple[Model, Any]:
        """The model with an estimator's own labels, False and True, and its positive class."""
        model = as_model(init, self.storage_options)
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
        check_is_fitted(self)
        scores = self.model_.decision_function(self._checked(X, reset=False))
        if not is_dask(scores):
            return scores
        from fsauc_dist.data.sources.dask_columns import unfused

        with unfused():
            return scores.to_dask_array(lengths=_known_lengths(X))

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
        check_is_fitted(self)
        chosen = self.model_.decision_function(self._checked(X, reset=False)) > 0
        right = chosen == (one_column(y) == self.classes_[-1])
        if sample_weight is None:
            return float(right.mean().compute())
        return float(((right * sample_weight).sum() / sample_weight.sum()).compute())

    def _coefficients(self, X: Any) -> Any:
        """A number column that is not used has no term. It gets a zero, so that no other moves."""
        model, names = self.model_, self._names(X)
        if model.encoding.sparse or len(model.encoding.columns) == len(names):
            return model.w
        added = model.coefficients.index.difference(names, sort=False)
        return model.coefficients.reindex([*names, *added], fill_value=0.0).to_numpy()

    def _names(self, X: Any) -> Any:
        return getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])

    def _checked(self, X: Any, reset: bool) -> Any:
        """Columns get the names that they had in `fit`, since scikit-learn goes by position."""
        if isinstance(X, pd.DataFrame) or is_dask(X):
            validate_data(
                self,
                getattr(X, "_meta", X) if hasattr(X, "columns") else np.empty((1, X.shape[1])),
                reset=reset,
                skip_check_array=True,
            )
        else:
            X = validate_data(
                self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
        names = self._names(X)
        if hasattr(X, "columns"):
            return X.rename(columns=dict(zip(X.columns, names, strict=True)))
        if isinstance(X, np.ndarray) and hasattr(self, "feature_names_in_"):
            return pd.DataFrame(X, columns=names)
        return X


def _lazy_classes(y: Any) -> Any:
    import dask.array as da

    return np.sort(
        np.asarray((y.dropna().unique() if hasattr(y, "dropna") else da.unique(y)).compute())
    )


def _known_lengths(X: Any) -> Any:
    chunks = getattr(X, "chunks", None) if not hasattr(X, "columns") else None
    return chunks[0] if chunks and not np.isnan(chunks[0]).any() else None
