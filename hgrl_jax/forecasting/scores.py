"""Scores the predicted distribution of each aircraft against what it then did."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax.forecasting import conflict_edges, features, mixture, network, precedents
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

_BATCH_SIZE = 256
_MAX_LEVEL_RATE_FPM = 200.0


class Scores(NamedTuple):
    """Values for `N` aircraft at `H` horizons, arbitrary unless `is_tracked`; each is `[N, H]`.

    Attributes:
        is_tracked: whether the flight is in the recording at the horizon.
        error_nm: the 3-D error of `mixture.compute_median`.
        log_likelihood: `mixture.compute_log_likelihood`.
        baseline_offsets: `[N, H, 3]` the error of constant velocity: along, across (NM), up (ft).
        maneuver_loss: `mixture.compute_maneuver_loss`.
        level_change_probability: that of a climb or a descent.
        has_level_change: whether there was one.
        is_conflict: whether `conflict_edges.flag_conflicts` holds for an edge of the aircraft.
        is_level_conflict: whether it holds with both aircraft level.
    """

    is_tracked: Any
    error_nm: Any
    log_likelihood: Any
    baseline_offsets: Any
    maneuver_loss: Any
    level_change_probability: Any
    has_level_change: Any
    is_conflict: Any
    is_level_conflict: Any


@functools.partial(jax.jit, static_argnums=0)
def _score_batch(
    module: Any, params: Any, inputs: Any, later: jax.Array, is_tracked: jax.Array, use_edges: bool
) -> Scores:
    now, other = inputs.aircraft[:, :1], inputs.traffic[:, :, 0]
    is_conflict = conflict_edges.flag_conflicts(
        conflict_edges.compute_pairs(now, other, inputs.traffic_mask[..., 0])
    )
    max_rate_fpm = jnp.maximum(abs(now[..., histories.RATE]), abs(other[..., histories.RATE]))
    encoded = features.compute_features(
        inputs._replace(traffic_mask=inputs.traffic_mask & use_edges)
    )
    predicted, motion = module.apply(params, encoded), features.compute_motion(now, later)
    climb_ft = now[..., histories.RATE] * encoded.horizons_min
    return Scores(
        is_tracked,
        mixture.compute_distance_nm(mixture.compute_median(predicted), motion),
        mixture.compute_log_likelihood(predicted, motion),
        (motion - encoded.level.at[..., 2].set(climb_ft))[..., :3],
        mixture.compute_maneuver_loss(predicted, motion),
        mixture.compute_maneuver_probabilities(predicted)[::3].sum(axis=0),
        mixture.flag_maneuvers(motion)[::3].any(axis=0),
        *(
            jnp.broadcast_to(flags.any(axis=1, keepdims=True), is_tracked.shape)
            for flags in (is_conflict, is_conflict & (max_rate_fpm < _MAX_LEVEL_RATE_FPM))
        ),
    )


def compute_scores(
    params: Any,
    history: History,
    rows: np.ndarray,
    horizons_min: np.ndarray,
    *,
    use_conflicts: bool = True,
) -> Scores:
    """Returns the scores of the weights `params` on one or more `rows` at `horizons_min`.

    The outcomes are the later states of `history`. `use_conflicts=False` hides the conflict edges.
    """
    module, variables = network.split_weights(params)
    variables, parts = jax.device_put(variables), []
    found = precedents.PrecedentFinder().find_precedents(history, rows)
    senders = conflict_edges.find_conflicts(history, rows)
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = np.minimum(start + np.arange(_BATCH_SIZE), len(rows) - 1)
        inputs = precedents.gather_neighborhoods(
            history, rows[batch], found[batch], senders[batch], horizons_min
        )
        later = history.find_rows(rows[batch, None], horizons_min)
        states = history.states[later]
        parts.append(_score_batch(module, variables, inputs, states, later >= 0, use_conflicts))
    return Scores._make(np.concatenate(field)[: len(rows)] for field in zip(*parts, strict=True))
