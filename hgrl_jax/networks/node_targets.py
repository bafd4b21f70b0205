"""Each aircraft's share of the proxy, which `hgrl` learns to predict.

A minute has one level but a dozen aircraft with nine conditions each, so per-aircraft
targets give far more supervision from a short recording than the level does.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hgrl_jax import columns, density, minutes

# For each aircraft: the nine conditions of `density.WEIGHTS`, then its three changes.
OUTPUT_COUNT = len(density.WEIGHTS) + len(columns.CHANGES)
_TERM_COUNT = len(density.WEIGHTS)
# As a fraction of the forecaster's samples.
_PSEUDO_COUNT = 0.005


def compute_targets(table: minutes.Minutes) -> np.ndarray:
    """Returns `[R, OUTPUT_COUNT]` targets for the rows of `table`; NaN where undefined.

    These are labels: they come from the snapshot two minutes later. The conditions on
    pairs are defined only for an aircraft that is then inside, and the changes for any
    that is then in the table.
    """
    later_minute = table.find_minutes(table.time_s + columns.HORIZON_S, table.sector)
    later_minute = np.where(table.constants["has_data"][later_minute], later_minute, -1)
    row_minute = table.minute_of_row
    flights, flight = np.unique(table.rows["flight"].astype(str), return_inverse=True)
    keys, later_keys = (
        minute * len(flights) + flight for minute in (row_minute, later_minute[row_minute])
    )
    order = np.argsort(keys)
    row = order[np.searchsorted(keys[order], later_keys) % max(len(keys), 1)]
    is_matched = (keys[row] == later_keys)[:, None]
    terms = table.map_rows(density.compute_present_terms)[row] & is_matched
    changes = np.stack([table.rows[name][row] for name in columns.CHANGES], axis=1)
    changes = np.where(is_matched, changes / density.CHANGE_LIMITS, np.nan)
    target_columns = [
        np.where(later_minute[row_minute] >= 0, terms[:, 0], np.nan),
        np.where(is_matched, np.abs(changes) > 1, np.nan),
        np.where(terms[:, :1], terms[:, 1 + len(columns.CHANGES) :], np.nan),
        2 * np.tanh(changes / 2),
    ]
    return np.column_stack(target_columns).astype(np.float32)


def compute_prior(targets: np.ndarray) -> np.ndarray:
    """Returns the constant outputs that best fit `[R, OUTPUT_COUNT]` `targets`."""
    target_count = np.isfinite(targets[:, :_TERM_COUNT]).sum(axis=0)
    probability = (np.nansum(targets[:, :_TERM_COUNT], axis=0, dtype=float) + 0.5) / (
        target_count + 1
    )
    return np.pad(np.log(probability / (1 - probability)), (0, OUTPUT_COUNT - _TERM_COUNT)).astype(
        "f4"
    )


def compute_forecast_logits(expected_terms: jax.Array) -> jax.Array:
    """Returns the `[..., 9]` logits whose expected density is that of `[..., 9]` `expected_terms`.

    `expected_terms` are frequencies in a few dozen samples, so pseudo-counts keep logits finite.
    """
    inside, conditions = jnp.split(expected_terms, [1], axis=-1)
    totals = jnp.concatenate(
        [jnp.ones_like(inside), jnp.broadcast_to(inside, conditions.shape)], -1
    )
    return jnp.log((expected_terms + _PSEUDO_COUNT) / (totals - expected_terms + _PSEUDO_COUNT))


def compute_expected_density(outputs: jax.Array) -> jax.Array:
    """Returns `[...]` each aircraft's expected share from `[..., OUTPUT_COUNT]` `outputs`.

    A term's probability is P(inside) times the probability of its condition.
    """
    inside, conditions = jnp.split(jax.nn.sigmoid(outputs[..., :_TERM_COUNT]), [1], axis=-1)
    terms = jnp.concatenate([inside, inside * conditions], axis=-1)
    weights = jnp.array(list(density.WEIGHTS.values())) / 100
    return jnp.matmul(terms, weights, precision="highest")


def compute_loss(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns `[...]` the loss of `[..., OUTPUT_COUNT]` `outputs`, ignoring NaN `targets`."""
    is_defined = jnp.isfinite(targets)
    targets = jnp.where(is_defined, targets, 0.0)
    conditions = optax.sigmoid_binary_cross_entropy(
        outputs[..., :_TERM_COUNT], targets[..., :_TERM_COUNT]
    )
    changes = optax.l2_loss(outputs[..., _TERM_COUNT:], targets[..., _TERM_COUNT:])
    return jnp.sum(jnp.concatenate([conditions, changes], -1), axis=-1, where=is_defined)
