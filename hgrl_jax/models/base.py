"""The model interface: three pure functions of a config."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hgrl_jax import columns, configs, levels, minutes
from hgrl_jax.evaluation import decisions

# Nested dicts of arrays, with string keys: the contents of a model file.
State = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Samples:
    """A subset of an encoded data set.

    The subsets of a split share one `inputs`, so a data set is encoded and moved to
    the device once, and every fold has the same shapes.

    Attributes:
        inputs: the output of the model's `encode` for all `B` minutes.
        index: `[S]` the indices of the selected minutes.
        value: `[S]` their unbinned labels: the proxy or the rating. Empty for prediction.
        cuts: `[C - 1]` the thresholds between levels.
        unlabelled: `[U]` indices of further minutes that training may read. They exclude
            the validation and test blocks.
        rated: whether the values are ratings, and not the proxy.
    """

    inputs: Any
    index: np.ndarray
    value: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    cuts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    unlabelled: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    rated: bool = False

    @property
    def level(self) -> np.ndarray:
        """`[S]` one-based levels."""
        return levels.assign_levels(self.value, self.cuts)

    @property
    def num_levels(self) -> int:
        """`C`, the number of levels."""
        return len(self.cuts) + 1


class Trial(NamedTuple):
    """The arguments of one `Model.fit`, such as one fold of one seed.

    Attributes:
        log_directory: where a network writes TensorBoard events while it trains; "" for none.
    """

    config: Any
    train: Samples
    validation: Samples
    key: jax.Array
    log_directory: str = ""


class Pool(NamedTuple):
    """One pooling layer of HGRL on one minute. Indices refer to that minute's table rows.

    Attributes:
        rows: `[n]` the aircraft that enter the layer.
        scores: `[n]` their information scores.
        adjacency: `[n, n]` the edge weights among them; `(i, j)` is from `j` to `i`.
        kept: `[k]` the aircraft that the layer retains, highest score first.
        structure: `[k, k]` the learned weights among those.
    """

    rows: np.ndarray
    scores: np.ndarray
    adjacency: np.ndarray
    kept: np.ndarray
    structure: np.ndarray


class Model(NamedTuple):
    """All that evaluation, calibration, saving and loading require of a model.

    Attributes:
        encode: `(config, minutes) -> inputs`. It reads no label and fits nothing.
        fit: `(config, train, validation, key) -> state`. The validation samples may
            be empty. A state may hold a `history` of losses, which is only plotted.
        probabilities: `(config, state, samples) -> [S, C]`.
        ordinal: whether the predicted level is the median of the probabilities, as for
            a regression, rather than the mode.
        fit_many: `(trials) -> states`, an iterator, for a model that can batch the trials
            of `iter_states`.
        history_s: how far `encode` reads back into a sector's earlier minutes.
        horizon_s: how far after a minute its proxy label lies.
        needs_factors: whether the model reads only the 28 factors, and so can also
            train on a factor table.
        accepts_instructions: whether its config has an `instructions` switch.
        has_epoch_limit: whether its config has `max_epochs`.
        needs_forecast: whether it cannot work without the forecaster's `columns.FORECASTS`.
        predict_values: `(config, state, samples) -> decisions.Regression`, for a model that
            predicts a value and not only classes. It puts the model on the common scale.
        default_config: the settings of a model that is defined outside this package.
        inspect_pools: `(config, state, minute) -> list[Pool]`, for a `Minutes` of length 1.
            The list is empty if the network has no HGRL pool.
        accepts_forecast: whether its config has a `forecast` switch. Such a model also works on
            traffic without a forecast.
    """

    encode: Callable[[Any, minutes.Minutes], Any]
    fit: Callable[[Any, Samples, Samples, jax.Array], State]
    probabilities: Callable[[Any, State, Samples], np.ndarray]
    ordinal: bool = False
    fit_many: Callable[[Sequence[Trial]], Iterator[State]] | None = None
    history_s: int = 0
    horizon_s: int = columns.HORIZON_S
    needs_factors: bool = False
    accepts_instructions: bool = False
    has_epoch_limit: bool = False
    needs_forecast: bool = False
    predict_values: Callable[[Any, State, Samples], decisions.Regression] | None = None
    default_config: Any = configs.EmptyConfig()
    inspect_pools: Callable[[Any, State, minutes.Minutes], list[Pool]] | None = None
    accepts_forecast: bool = False

    def needs_instructions(self, config: Any) -> bool:
        """Returns whether the model reads an instruction log under `config`."""
        return self.accepts_instructions and config.instructions

    def reads_forecast(self, config: Any) -> bool:
        """Returns whether the model reads a forecast under `config`, if the traffic has one."""
        return self.needs_forecast or (self.accepts_forecast and config.forecast)

    def iter_states(self, trials: Sequence[Trial]) -> Iterator[State]:
        """Fits `trials` and yields their states in order, each as soon as it is ready.

        All `trials` share one `inputs`, and their configs differ only in `configs.TRACED`.
        """
        if self.fit_many:
            return self.fit_many(trials)
        return (self.fit(*trial[:4]) for trial in trials)


def make_regression_model(
    encode: Callable[[Any, minutes.Minutes], Any],
    fit: Callable[[Any, Samples, Samples, jax.Array], State],
    predict_values: Callable[[Any, State, Samples], decisions.Regression],
    **fields: Any,
) -> Model:
    """Returns the `Model` of `encode`, `fit` and `predict_values`, with any further `fields`."""

    def predict_probabilities(config: Any, state: State, samples: Samples) -> np.ndarray:
        return predict_values(config, state, samples).probabilities

    return Model(
        encode, fit, predict_probabilities, ordinal=True, predict_values=predict_values, **fields
    )


def fit_single_trial(
    fit_many: Callable[[Sequence[Trial]], Iterator[State]],
    config: Any,
    train: Samples,
    validation: Samples,
    key: jax.Array,
) -> State:
    """Implements `Model.fit` by calling `fit_many` with one `config` and `key`."""
    return next(fit_many([Trial(config, train, validation, key)]))
