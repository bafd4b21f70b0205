"""The stages of every factor model: analyse, choose factors, train, predict (Fig. 1).

Each stage takes `R` runs at once, as the first axis of its arrays. The first two are
the paper's pre-processing, and the third its pure model training. They dispatch on the
class variables of `settings.Scaled`, which also determine the fields that a config has.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import errors
from hgrl_jax.ensembles import (
    batching,
    factor_statistics,
    feature_selection,
    mlp,
    settings,
    svm,
    voting,
)
from hgrl_jax.graphs import bucketing
from hgrl_jax.layers import matmul

State = dict[str, Any]

# Subset sizes and SVM sample counts are padded to multiples of these, to limit recompiling.
_SUBSET_STEP, _CAPACITY_STEP = 9, 64
_QUERY_BATCH_SIZE = 12 * batching.ROW_STEP
# Far outside the training range; it keeps squares from overflowing.
_MAX_SCALED = 1e6
_NO_GUIDANCE = settings.Guided(alpha=0.0, beta=0.0)


class TrainingSets(NamedTuple):
    """`R` training sets of one size.

    Attributes:
        factors: `[R, N, F]` finite, unscaled values.
        level: `[R, N]` from 1; 0 masks a row's label.
        num_levels: `C`.
        is_validation: `[R, N]` true for rows that validate a network and do not train it.
    """

    factors: np.ndarray
    level: np.ndarray
    num_levels: int
    is_validation: np.ndarray | None = None


class Prediction(NamedTuple):
    """`[R, S]` levels, `[R, S, C]` probabilities and the members' `[R, S, M]` votes."""

    level: np.ndarray
    probabilities: np.ndarray
    votes: np.ndarray


def assign_folds(level: np.ndarray, fold_count: int) -> np.ndarray:
    """Returns `[..., N]` indices that split each `level` into `fold_count` equal parts.

    The parts are contiguous, because consecutive samples are near duplicates.
    """
    is_member = level[..., None] == np.unique(level)
    fraction = (is_member.cumsum(-2) - 1) / np.maximum(is_member.sum(-2, keepdims=True), 1)
    return (fraction[is_member] * fold_count + 1e-9).astype(int).reshape(level.shape)


def analyze_factors(config: Any, factors: np.ndarray, unlabelled: np.ndarray) -> State:
    """Returns the state that needs no labels: the scaling and, for a guided model, g2.

    Args:
        config: an instance of a class in `settings`.
        factors: `[R, N, F]` the training samples.
        unlabelled: `[R, U, F]`; up to `config.unlabelled` evenly spaced rows are included.
    """
    available = unlabelled.shape[1]
    rows = np.linspace(0, available, min(config.unlabelled, available), endpoint=False)
    factors = np.concatenate([factors, unlabelled[:, rows.astype(int)]], axis=1, dtype=float)
    offset, span = factors.min(1), np.ptp(factors, axis=1)
    if config.scaling == "zscore":
        offset, span = factors.mean(1), factors.std(1) * (span > 0)
    # A factor that is constant in training is scaled to 0 for any later value.
    state = {"offset": offset, "gain": (span > 0) / np.where(span > 0, span, 1)}
    if config.selection == "guided":
        run_count, count, _ = factors.shape
        window = factor_statistics.compute_window_size(config.tau, count, config.least_window)
        state["g2"] = batching.map_runs(
            factor_statistics.compute_independence,
            _scale_factors(state, factors),
            batching.pad_rows(np.ones((run_count, count), bool)),
            np.full(run_count, window),
        )
    return state


def choose_subsets(config: Any, sets: TrainingSets, state: State, key: jax.Array) -> State:
    """Returns `state` with `subsets`: each member's `[R, M, K]` factor indices, padded with `F`."""
    run_count, _, factor_count = sets.factors.shape
    if config.selection == "all":
        return state | {"subsets": np.tile(np.arange(factor_count), (run_count, 1, 1))}
    size = int(min(config.subset_size, factor_count))
    data = _scale_factors(state, sets.factors), batching.pad_rows(sets.level)
    if config.selection == "pca":
        subset = batching.map_runs(feature_selection.select_principal_subset, *data, size=size)
        return state | {"subsets": np.array(subset)[:, None]}
    keys = jax.random.split(key, run_count)
    if config.selection == "genetic":
        subset = batching.map_runs(
            feature_selection.select_genetic_subset,
            *data,
            keys,
            num_levels=sets.num_levels,
            size=size,
            population=config.population,
            generations=config.generations,
        )
        return state | {"subsets": np.asarray(subset)[:, None].repeat(config.members, axis=1)}
    guidance = _NO_GUIDANCE
    snr, g2 = np.ones((run_count, factor_count)), np.ones((run_count, factor_count, factor_count))
    if config.selection == "guided":
        snr = batching.map_runs(
            factor_statistics.compute_signal_to_noise, *data, num_levels=sets.num_levels
        )
        guidance, g2, state = config, state["g2"], state | {"snr": snr}
    sampled = batching.map_runs(
        feature_selection.sample_guided_subsets,
        snr,
        g2,
        keys,
        members=config.members,
        size=min(bucketing.round_up_to_step(size, _SUBSET_STEP), factor_count),
        alpha=float(guidance.alpha),
        beta=float(guidance.beta),
        theta_ln=float(guidance.theta_ln),
        theta_nh=float(guidance.theta_nh),
    )
    subsets = np.array(sampled)
    subsets[..., size:] = factor_count
    return state | {"subsets": subsets}


def train(config: Any, sets: TrainingSets, state: State, key: jax.Array) -> State:
    """Returns `state` with the `members` trained on `sets`, and their vote weights as `say`."""
    level = batching.pad_rows(sets.level)
    data = _scale_factors(state, sets.factors), level, state["subsets"]
    if config.member_kind == "network":
        is_validation = sets.is_validation
        if config.uses_validation and is_validation is None:
            is_validation = assign_folds(sets.level, 5) == 4
        members, vote_weights = batching.map_runs(
            _train_networks,
            *data,
            None if is_validation is None else batching.pad_rows(is_validation),
            jax.random.split(key, len(level)),
            num_levels=sets.num_levels,
            is_boosted=config.is_boosted,
            hidden_units=config.hidden_units,
            max_iterations=float(config.max_iterations),
            mse_limit=float(config.mse_limit),
        )
        return state | {"members": members, "say": vote_weights}
    if config.member_kind != "svm":
        raise errors.InputError(f"{config} has no member_kind. Use a model such as GuidedSvm.")
    counts = np.sum(level[..., None] == np.arange(1, sets.num_levels + 1), axis=1)
    max_pair_size = int(np.sort(counts)[:, -2:].sum(1).max())
    members, converged = batching.map_runs(
        _train_svms,
        *data,
        num_levels=sets.num_levels,
        capacity=bucketing.round_up_to_step(max_pair_size, _CAPACITY_STEP),
        cost=float(config.cost),
        bandwidth=float(config.bandwidth),
    )
    if not np.asarray(converged).all():
        raise errors.InputError(
            f"SMO did not reach tolerance={svm.TOLERANCE} in {svm.MAX_ITERATIONS} iterations "
            f"with cost={config.cost:g}. Reduce cost."
        )
    return state | {"members": members, "say": np.ones(state["subsets"].shape[:2])}


def predict(state: State, factors: np.ndarray) -> Prediction:
    """Returns the predictions of each run in `state` for its rows of `[R, S, F]` `factors`."""
    ensemble = state["members"], state["say"], state["subsets"]
    batches = []
    for start in range(0, max(factors.shape[1], 1), _QUERY_BATCH_SIZE):
        queries = factors[:, start : start + _QUERY_BATCH_SIZE]
        outputs = batching.map_runs(_predict_run, *ensemble, _scale_factors(state, queries))
        batches.append([np.asarray(output)[:, : queries.shape[1]] for output in outputs])
    return Prediction._make(np.concatenate(parts, 1) for parts in zip(*batches, strict=True))


def predict_traced(state: State, factors: jax.Array) -> Prediction:
    """Returns the prediction of one run's `state` for `[S, F]` `factors`, as JAX arrays."""
    chex.assert_shape(factors, (None, len(state["offset"])))
    scaled = (factors - state["offset"][None]) * state["gain"][None]
    scaled = scaled.clip(-_MAX_SCALED, _MAX_SCALED)
    ensemble = state["members"], state["say"], state["subsets"]
    members, weights, subsets = jax.tree.map(jnp.asarray, ensemble)
    with jax.default_matmul_precision(matmul.PRECISION):
        return Prediction._make(_predict_run(members, weights, subsets, scaled))


def _scale_factors(state: State, factors: np.ndarray) -> np.ndarray:
    offset, gain = (np.asarray(state[name])[:, None] for name in ("offset", "gain"))
    return batching.pad_rows(np.clip((factors - offset) * gain, -_MAX_SCALED, _MAX_SCALED))


def _gather_subsets(factors: jax.Array, subsets: jax.Array) -> jax.Array:
    """Returns `[M, K, N]`: each member's factors, with zeros at padding indices."""
    return factors.T.at[subsets].get(mode="fill", fill_value=0)


def _train_svms(
    factors: jax.Array,
    level: jax.Array,
    subsets: jax.Array,
    *,
    bandwidth: jax.Array,
    **options: Any,
) -> tuple[State, jax.Array]:
    points = _gather_subsets(factors, subsets) / bandwidth
    coefficients, bias, converged = svm.fit(points, level, **options)
    members = {"points": points, "coefficients": coefficients, "bias": bias}
    return members | {"bandwidth": jnp.full(len(subsets), bandwidth)}, converged


def _train_networks(
    factors: jax.Array,
    level: jax.Array,
    subsets: jax.Array,
    is_validation: jax.Array | None,
    key: jax.Array,
    *,
    num_levels: int,
    is_boosted: bool,
    hidden_units: int,
    **limits: Any,
) -> tuple[State, jax.Array]:
    points = _gather_subsets(factors, subsets)
    targets = jax.nn.one_hot(level - 1, num_levels, axis=0)
    is_training = level > 0 if is_validation is None else (level > 0) & ~is_validation
    sample_weights = is_training / is_training.sum()
    count, width = subsets.shape
    initial_weights = mlp.init_weights(
        jax.random.fold_in(key, 1), count, width, hidden_units, targets @ sample_weights > 0
    )
    trainer: Any = functools.partial(
        mlp.train, targets=targets, is_validation=is_validation, **limits
    )
    if is_boosted:
        return mlp.boost_networks(trainer, initial_weights, points[0], sample_weights, targets)
    members = batching.map_members(
        lambda args: trainer(*args, sample_weights), (initial_weights, points)
    )
    return members, jnp.ones(count)


def _predict_run(
    members: State, vote_weights: jax.Array, subsets: jax.Array, factors: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    points = _gather_subsets(factors, subsets)
    if "coefficients" in members:
        svms = [members[name] for name in ("points", "coefficients", "bias")]
        queries = points / members["bandwidth"][:, None, None]
        values = batching.map_members(
            lambda args: svm.compute_decision_values(*args), (*svms, queries)
        )
        votes, probabilities = jax.vmap(svm.predict_levels)(values)
    else:
        logits = jax.vmap(mlp.compute_logits)(members, points)
        votes, probabilities = 1 + logits.argmax(1), jax.nn.softmax(logits, axis=1)
    level = voting.select_majority(votes, vote_weights, probabilities.shape[1])
    return level, voting.combine_probabilities(probabilities, vote_weights, level).T, votes.T
