"""Scores the predicted distribution of each aircraft against what it then did."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import units
from hgrl_jax.evaluation import metrics
from hgrl_jax.forecasting import conflict_edges, features, mixture, neighborhoods, network
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

_MAX_LEVEL_RATE_FPM = 200.0
# A few exact outcomes would otherwise give the baseline an infinite density. NM, NM and ft.
_MIN_BASELINE_SCALES = (0.05, 0.05, 25.0)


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
    for batch, inputs in neighborhoods.NeighborhoodFinder().iter_batches(
        history, rows, horizons_min
    ):
        later = history.find_rows(batch[:, None], horizons_min)
        states = history.states[later]
        parts.append(_score_batch(module, variables, inputs, states, later >= 0, use_conflicts))
    return Scores._make(np.concatenate(field)[: len(rows)] for field in zip(*parts, strict=True))


def compute_ratio(values: np.ndarray, reference: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Returns the mean of `values` over that of `reference`, and the ends of its 95% interval.

    That is the interval of the paired difference, by `block`, over the mean of `reference`.
    """
    paired = metrics.compute_paired_difference(values, reference, block)
    return 1 + np.array([paired["mean"], *paired["interval"]]) / (reference.mean() or np.nan)


def summarize_errors(
    values: Scores, horizons_min: np.ndarray, block: np.ndarray
) -> list[dict[str, float]]:
    """Returns the means of `values` at each of `horizons_min` that has an outcome.

    The baseline is constant velocity, with Laplace scales fitted to its own errors in hindsight.
    `ratio`, `low` and `high` are `compute_ratio` of the errors, by the `[N]` `block`.
    """
    rows = []
    for h in np.flatnonzero(values.is_tracked.any(axis=0)):
        mask = values.is_tracked[:, h]
        error_nm, offsets = values.error_nm[mask, h], values.baseline_offsets[mask, h]
        baseline_nm = np.linalg.norm(offsets / [1, 1, units.FT_PER_NM], axis=1)
        scales = np.maximum(np.abs(offsets).mean(axis=0), _MIN_BASELINE_SCALES)
        log_densities = -np.abs(offsets) / scales - np.log(2 * scales)
        ratio, low, high = compute_ratio(error_nm, baseline_nm, block[mask])
        rows.append(
            {"horizon_min": int(horizons_min[h]), "aircraft": int(mask.sum())}
            | {"error_nm": error_nm.mean(), "baseline_error_nm": baseline_nm.mean()}
            | {"ratio": ratio, "low": low, "high": high}
            | {"log_likelihood": values.log_likelihood[mask, h].mean()}
            | {"baseline_log_likelihood": log_densities.sum(axis=1).mean()}
        )
    return rows
