"""The guided subspace ensemble behind scikit-learn's estimator interface, without that library."""

import dataclasses
import sys
import warnings
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import sparse

from hgrl_jax import errors
from hgrl_jax.ensembles import classifier, settings

_CONFIGS = {"svm": settings.GuidedSvm, "network": settings.GuidedNetwork}


def _get_exception(name: str, default: type) -> Any:
    """Returns scikit-learn's exception class `name` if the caller has loaded it, else `default`."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, default)


def _convert_features(X: Any) -> np.ndarray:
    """Returns `X` as a finite matrix. The messages contain the phrases that scikit-learn uses."""
    if sparse.issparse(X):
        raise errors.InputError("X is sparse, which is not supported. Pass X.toarray().")
    if np.iscomplexobj(np.asarray(X)):
        raise errors.InputError("Complex data not supported. Pass real numbers as X.")
    X = np.asarray(X, float)
    if X.ndim != 2:
        raise errors.InputError(f"X has shape {X.shape}. Reshape your data to one row per sample.")
    if not X.shape[1]:
        raise errors.InputError(
            f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    if not np.isfinite(X).all():
        raise errors.InputError("X contains NaN or inf. Pass finite numbers.")
    return X


def _convert_labels(y: Any) -> np.ndarray:
    if y is None:
        raise errors.InputError("fit requires y to be passed, but the target y is None.")
    y = np.asarray(y)
    if y.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected.",
            _get_exception("DataConversionWarning", UserWarning),
            stacklevel=3,
        )
        y = y[:, 0]
    if y.dtype.kind == "f" and not (np.isfinite(y).all() and (y == y.round()).all()):
        raise errors.InputError("Unknown label type: y is continuous or has NaN. Pass classes.")
    return y


@dataclasses.dataclass(eq=False, kw_only=True)
class GuidedSubspaceClassifier:
    """GFSS_RS as an estimator, for up to 16 classes of any type and 256 features.

    Fields other than the two below are those of `settings.GuidedSvm` and
    `settings.GuidedNetwork`. Ties in the vote treat the sorted classes as ordered.

    Attributes:
        member_kind: `svm` or `network`.
        random_state: the seed of the subsets and initial weights; None draws a new one.
        classes_: after `fit`, the sorted labels.
        state_: after `fit`, the arrays for `classifier.predict`, which works under `jit`.
    """

    member_kind: str = "svm"
    members: int = settings.Guided.members
    subset_size: int = settings.Guided.subset_size
    alpha: float = settings.Guided.alpha
    beta: float = settings.Guided.beta
    tau: float = settings.Guided.tau
    theta_ln: float = settings.Guided.theta_ln
    theta_nh: float = settings.Guided.theta_nh
    scaling: str = settings.Guided.scaling
    cost: float = settings.Svm.cost
    bandwidth: float = settings.Svm.bandwidth
    hidden_units: int = settings.Network.hidden_units
    max_iterations: int = settings.Network.max_iterations
    mse_limit: float = settings.Network.mse_limit
    random_state: int | np.random.RandomState | None = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the constructor's arguments; there is no nested estimator for `deep` to add."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Sets the constructor's arguments named in `params`."""
        if unknown := params.keys() - self.get_params().keys():
            raise errors.InputError(
                f"Invalid parameter {min(unknown)!r}. Use {', '.join(self.get_params())}."
            )
        vars(self).update(params)
        return self

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Trains on `[N, F]` features `X` and `[N]` labels `y`."""
        if self.member_kind not in _CONFIGS:
            raise errors.InputError(f"member_kind={self.member_kind!r} must be svm or network.")
        config_class = _CONFIGS[self.member_kind]
        names = {field.name for field in dataclasses.fields(config_class)}
        config = config_class(**{k: v for k, v in self.get_params().items() if k in names})
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = (seed or np.random.RandomState()).randint(2**31 - 1)
        features = _convert_features(X)
        classes, index = np.unique(_convert_labels(y), return_inverse=True)
        if len(classes) > classifier.MAX_LEVELS:
            raise errors.InputError(
                f"y has {len(classes)} classes; the limit is {classifier.MAX_LEVELS}."
            )
        self.state_ = classifier.fit(config, features, index + 1, jax.random.key(seed))
        self.classes_, self.n_features_in_ = classes, features.shape[1]
        vars(self).pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.asarray(X.columns, object)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns `[S, C]` uncalibrated probabilities of `classes_` for `[S, F]` features `X`."""
        if not hasattr(self, "state_"):
            raise _get_exception("NotFittedError", errors.InputError)("Call fit before predicting.")
        features = _convert_features(X)
        if features.shape[1] != self.n_features_in_:
            raise errors.InputError(
                f"X has {features.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        names = list(getattr(self, "feature_names_in_", ()))
        if names and list(getattr(X, "columns", names)) != names:
            raise errors.InputError(f"X must have the columns of fit, in order: {names}.")
        probabilities = classifier.predict(self.state_, features).probabilities
        probabilities = probabilities[:, : len(self.classes_)].astype(float)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the `[S]` labels that most members vote for, for `[S, F]` features `X`."""
        index = self.predict_proba(X).argmax(axis=1)
        return self.classes_[index]

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Returns the accuracy on features `X` and labels `y`."""
        return float(np.mean(self.predict(X) == _convert_labels(y)))

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this method, so the module is already loaded.
        utils = sys.modules["sklearn.utils"]
        return utils.Tags(
            "classifier", utils.TargetTags(required=True), classifier_tags=utils.ClassifierTags()
        )
