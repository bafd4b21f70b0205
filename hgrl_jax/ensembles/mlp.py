"""A perceptron with one hidden layer, trained by Rprop and optionally boosted.

Points are `[K, N]`, a row for each factor, which keeps the long axis innermost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

# `hidden` is `[H, K + 1]` and `output` is `[C, H + 1]`; the last column is the bias.
Weights = dict[str, jax.Array]

# The variance of one-hot targets for three equally frequent levels.
_PAPER_VARIANCE = 2 / 9
# Riedmiller and Braun's step size parameters.
_INITIAL_STEP, _INCREASE_FACTOR, _DECREASE_FACTOR, _MAX_STEP = 0.07, 1.2, 0.5, 50.0


class _RpropState(NamedTuple):
    iteration: jax.Array
    weights: Weights
    steps: Weights
    signs: Weights
    best_weights: Weights
    best_loss: jax.Array
    is_done: jax.Array


def compute_logits(weights: Weights, points: jax.Array) -> jax.Array:
    """Returns the `[C, N]` logits of one network's `weights` at `[K, N]` `points`."""
    hidden, output = weights["hidden"], weights["output"]
    activations = jnp.tanh(hidden[:, :-1] @ points + hidden[:, -1:])
    return output[:, :-1] @ activations + output[:, -1:]


def init_weights(
    key: jax.Array, members: int, input_count: int, hidden_units: int, is_present: jax.Array
) -> Weights:
    """Returns random weights for `members` networks whose inputs are near [0, 1].

    A level whose entry in the `[C]` mask `is_present` is false gets a bias so low that it
    is never predicted and receives no gradient.
    """
    shape = (members, hidden_units, input_count + 1 + len(is_present))
    hidden, output = jnp.split(jax.random.uniform(key, shape, minval=-1), [input_count + 1], -1)
    bias = jnp.where(is_present, 0.0, -1e4)[None, :, None].repeat(members, axis=0)
    return {
        "hidden": hidden * (3 / input_count) ** 0.5,
        "output": jnp.concatenate([output.mT / hidden_units**0.5, bias], axis=-1),
    }


def train(
    weights: Weights,
    points: jax.Array,
    sample_weights: jax.Array,
    *,
    targets: jax.Array,
    max_iterations: ArrayLike,
    mse_limit: ArrayLike,
    is_validation: jax.Array | None = None,
) -> Weights:
    """Returns one network, trained on the cross-entropy by full-batch iRprop-.

    Args:
        weights: the initial weights.
        points: `[K, N]`.
        sample_weights: `[N]` loss weights that sum to 1.
        targets: `[C, N]` one-hot.
        max_iterations: the maximum number of steps.
        mse_limit: see `settings.Network`.
        is_validation: `[N]` mask. If set, returns the weights of minimum loss on these rows.
    """
    prior = targets @ sample_weights
    limit = mse_limit * jnp.mean(prior * (1 - prior)) / _PAPER_VARIANCE

    def run_iteration(state: _RpropState) -> _RpropState:
        logits, vjp = jax.vjp(lambda w: compute_logits(w, points), state.weights)
        error = jax.nn.softmax(logits, axis=0) - targets
        signs = jax.tree.map(jnp.sign, vjp(error * sample_weights[None])[0])
        sign_products = jax.tree.map(jnp.multiply, signs, state.signs)
        steps = jax.tree.map(_adapt_step, state.steps, sign_products)
        signs = jax.tree.map(lambda s, t: jnp.where(t < 0, 0.0, s), signs, sign_products)
        best_weights, loss = state.weights, state.best_loss
        if is_validation is not None:
            loss = -jnp.sum(is_validation[None] * targets * jax.nn.log_softmax(logits, axis=0))
            is_better = loss <= state.best_loss
            best_weights = jax.tree.map(
                lambda a, b: jnp.where(is_better, a, b), best_weights, state.best_weights
            )
        mse = jnp.sum(error**2 * sample_weights[None]) / len(targets)
        return _RpropState(
            state.iteration + 1,
            jax.tree.map(lambda w, a, b: w - a * b, state.weights, steps, signs),
            steps,
            signs,
            best_weights,
            jnp.minimum(loss, state.best_loss),
            (mse <= limit) | (state.iteration >= max_iterations),
        )

    start = _RpropState(
        jnp.array(0),
        weights,
        jax.tree.map(lambda w: jnp.full_like(w, _INITIAL_STEP), weights),
        jax.tree.map(jnp.zeros_like, weights),
        weights,
        jnp.array(jnp.inf),
        jnp.array(False),
    )
    return jax.lax.while_loop(lambda state: ~state.is_done, run_iteration, start).best_weights


def boost_networks(
    trainer: Callable[[Weights, jax.Array, jax.Array], Weights],
    initial_weights: Weights,
    points: jax.Array,
    sample_weights: jax.Array,
    targets: jax.Array,
) -> tuple[Weights, jax.Array]:
    """Returns `M` networks boosted by SAMME, and the `[M]` weights of their votes.

    Boosting ends at the first member that is no better than random guessing. It and all
    later members get vote weight 0, except that member 0 always has a positive weight.

    Args:
        trainer: `(weights, points, sample_weights) -> weights`.
        initial_weights: `[M, ...]` from `init_weights`.
        points: `[K, N]`.
        sample_weights: `[N]` loss weights for the first member.
        targets: `[C, N]` one-hot.
    """
    other_level_count = jnp.maximum(targets.any(axis=1).sum() - 1, 1)

    def add_member(
        carry: tuple[jax.Array, jax.Array], initial: Weights
    ) -> tuple[tuple[jax.Array, jax.Array], Any]:
        sample_weights, is_active = carry
        weights = trainer(initial, points, sample_weights)
        is_misclassified = compute_logits(weights, points).argmax(0) != targets.argmax(0)
        error = jnp.clip(jnp.sum(sample_weights * is_misclassified), 1e-10, 1 - 1e-6)
        vote_weight = jnp.log((1 - error) / error * other_level_count)
        is_active &= vote_weight > 0
        vote_weight = jnp.where(is_active, vote_weight, 0.0)
        sample_weights *= jnp.exp(vote_weight * is_misclassified)
        return (sample_weights / sample_weights.sum(), is_active), (weights, vote_weight)

    _, (weights, vote_weights) = jax.lax.scan(
        add_member, (sample_weights, jnp.array(True)), initial_weights
    )
    return weights, vote_weights.at[0].max(1e-6)


def _adapt_step(step: jax.Array, sign_products: jax.Array) -> jax.Array:
    factor = jnp.where(
        sign_products > 0, _INCREASE_FACTOR, jnp.where(sign_products < 0, _DECREASE_FACTOR, 1.0)
    )
    return jnp.clip(step * factor, 1e-6, _MAX_STEP)
