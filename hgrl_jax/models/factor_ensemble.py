"""The models that classify a minute by its 28 factors; the config selects the algorithm."""

import jax
import numpy as np

from hgrl_jax import factors, minutes, units
from hgrl_jax.ensembles import classifier, settings
from hgrl_jax.models import base

_FLOW_COLUMNS = [factors.NAMES.index(name) for name in factors.FLOWS]


def encode(config: settings.Scaled, table: minutes.Minutes) -> dict[str, np.ndarray]:
    """Returns the `[B, 28]` factors of `table` and the `[B, 4]` coverage of its flow windows."""
    return {
        "factors": factors.complexity_factors(table),
        "coverage": factors.compute_flow_coverage(table),
    }


def fit(
    config: settings.Scaled,
    train: base.Samples,
    validation: base.Samples,
    key: jax.Array,
) -> base.State:
    """Returns the classifier's state, with the mean flows of `train` as `usual_flows`."""
    inputs = train.inputs
    entry_counts = inputs["factors"][train.index][:, _FLOW_COLUMNS].sum(0)
    mean_flows = entry_counts / np.maximum(inputs["coverage"][train.index].sum(0), 1e-9)
    state = classifier.fit(
        config,
        _impute_factors(inputs, train.index, mean_flows),
        train.level,
        key,
        num_levels=train.num_levels,
        unlabelled=_impute_factors(inputs, np.setdiff1d(train.unlabelled, train.index), mean_flows),
        validation=(_impute_factors(inputs, validation.index, mean_flows), validation.level),
    )
    return state | {"usual_flows": mean_flows}


def predict_probabilities(
    config: settings.Scaled, state: base.State, samples: base.Samples
) -> np.ndarray:
    """Returns `[S, C]` for `samples`; the mode is the members' majority vote."""
    rows = _impute_factors(samples.inputs, samples.index, np.asarray(state["usual_flows"]))
    return classifier.predict(state, rows).probabilities


def _impute_factors(
    inputs: dict[str, np.ndarray], index: np.ndarray, mean_flows: np.ndarray
) -> np.ndarray:
    """Returns `[S, 28]` factors, imputing `mean_flows` where a window has no data.

    Otherwise the start of a recording, or an outage, would be read as low traffic.
    """
    index = np.asarray(index, int)
    rows = inputs["factors"][index].astype(float)
    rows[:, _FLOW_COLUMNS] += (1 - inputs["coverage"][index]) * mean_flows
    return rows


MODEL = base.Model(
    encode,
    fit,
    predict_probabilities,
    history_s=max(factors.FLOW_MINUTES) * units.SECONDS_PER_MINUTE,
    needs_factors=True,
)
