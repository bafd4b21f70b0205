"""The compiled training loop of every network; `trainer` and `pretraining` drive it.

Everything that distinguishes folds, seeds and sweep trials is an array with a leading trial
axis: the key, the sample indices, the labels, the scaling and the hyperparameters. Every loop
has a static trip count, and early stopping masks the updates of a trial.
"""

import functools
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from hgrl_jax.training import optimizers, sharding

Variables = dict[str, Any]


class Dataset(Protocol):
    """A tree of device arrays from which batches are gathered, such as `ragged.RaggedGraphs`."""

    @property
    def counts(self) -> Any:
        """The node count of each graph."""

    def take(self, index: jax.Array, slots: int) -> Any:
        """Returns the network's input for the graphs at `index`, padded to `slots` nodes."""

    def take_node_targets(self, index: jax.Array, slots: int) -> dict[str, Any]:
        """Returns the targets of the nodes of `take(index, slots)`."""


class Setup(NamedTuple):
    """The static arguments of training.

    Attributes:
        network: has the methods `apply_padded(batch)` and `loss(batch, targets)`.
        optimizer: a template from `optimizers.extract_literals`.
        averaging: as in `configs.GraphConfig`.
        epochs_per_call: the number of epochs in `run_epochs`.
    """

    network: nn.Module
    plan: sharding.ShardingPlan
    optimizer: str
    averaging: float
    epochs_per_call: int


class TrainingData(NamedTuple):
    """The part of a dataset of `B` graphs that is specific to one fold.

    Attributes:
        targets: `[B, ...]` arrays for the network's `loss`, finite for every graph.
        constants: the network's variables other than `params`, such as `scaling`.
        train: the indices of the training graphs.
        validation: the indices for early stopping. If empty, the last epoch is returned.
    """

    targets: dict[str, Any]
    constants: Variables
    train: Any
    validation: Any


class TrialInputs(NamedTuple):
    """The constant arrays of one trial. The indices in `data` are `[batches, size]`, -1 padded."""

    data: TrainingData
    hyperparameters: optimizers.Hyperparameters
    patience: Any
    max_epochs: Any


class Weights(NamedTuple):
    """The state that a step updates. `average_params` is the running mean of `params`, or None."""

    step: jax.Array
    params: Variables
    optimizer_state: Any
    average_params: Any


class TrainState(NamedTuple):
    """The state of one trial after `epoch` epochs."""

    key: jax.Array
    weights: Weights
    epoch: jax.Array
    is_running: jax.Array
    best_params: Variables
    best_loss: jax.Array
    best_epoch: jax.Array


def compute_total_loss(
    network: nn.Module,
    graphs: Dataset,
    data: TrainingData,
    params: Variables,
    slots: int,
    index: jax.Array,
) -> jax.Array:
    """Returns the summed loss of `network` with `params` on `graphs` at `index`; -1 adds 0."""
    targets = jax.tree.map(lambda target: target[index], data.targets)
    targets |= graphs.take_node_targets(index, slots)
    variables = data.constants | {"params": params}
    losses: Any = network.apply(variables, graphs.take(index, slots), targets, method="loss")
    return jnp.sum(jnp.where(index >= 0, losses, 0.0))


def compute_loss_and_gradient(
    setup: Setup,
    graphs: Dataset,
    data: TrainingData,
    index: jax.Array,
    params: Variables,
) -> tuple[jax.Array, Variables]:
    """Returns the mean loss at `index` and its gradient. Call it in `ShardingPlan.map_trials`."""
    compute_loss = functools.partial(compute_total_loss, setup.network, graphs, data)
    function = functools.partial(jax.value_and_grad(compute_loss), params)
    zeros = jnp.zeros(()), optax.tree.zeros_like(params)
    total = sharding.sum_over_chunks(setup.plan, function, graphs.counts, index, zeros)
    return optax.tree.scale(1 / jnp.maximum(jnp.sum(index >= 0), 1), total)


def run_step(
    setup: Setup,
    graphs: Dataset,
    inputs: TrialInputs,
    weights: Weights,
    index: jax.Array,
) -> tuple[Weights, jax.Array]:
    """Takes one optimiser step on the graphs at `index`, and returns their mean loss."""
    loss, params, optimizer_state = optimizers.update_params(
        setup.optimizer,
        inputs.hyperparameters,
        functools.partial(compute_loss_and_gradient, setup, graphs, inputs.data, index),
        weights.params,
        weights.optimizer_state,
    )
    step, average = weights.step + 1, None
    if setup.averaging:
        step_size = jnp.minimum(1 / (setup.averaging * step), 1.0)
        average = optax.incremental_update(params, weights.average_params, step_size)
    return Weights(step, params, optimizer_state, average), loss


def _compute_validation_loss(
    setup: Setup,
    graphs: Dataset,
    data: TrainingData,
    params: Variables,
    is_running: jax.Array,
) -> jax.Array:
    if len(data.validation) == 0:
        return jnp.float32(jnp.nan)
    function = functools.partial(compute_total_loss, setup.network, graphs, data, params)
    zero = jnp.zeros(())

    def add_batch(total: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
        def add_loss(total: jax.Array) -> jax.Array:
            return total + sharding.sum_over_chunks(
                setup.plan, function, graphs.counts, index, zero
            )

        return setup.plan.update_if(is_running & (index[0] >= 0), add_loss, total), None

    return jax.lax.scan(add_batch, zero, data.validation)[0] / jnp.sum(data.validation >= 0)


def _run_epoch(
    setup: Setup,
    graphs: Dataset,
    inputs: TrialInputs,
    state: TrainState,
    learning_rates: jax.Array,
) -> tuple[TrainState, jax.Array]:
    key, shuffle_key = jax.random.split(state.key)
    index = inputs.data.train.ravel()
    sort_key = jax.random.uniform(shuffle_key, index.shape) + (index < 0)
    batches = index[jnp.argsort(sort_key)].reshape(inputs.data.train.shape)

    def run_batch(carry: tuple[Weights, jax.Array], batch: tuple) -> tuple[Any, None]:
        index, learning_rate = batch
        hyperparameters = inputs.hyperparameters._replace(learning_rate=learning_rate)
        step_inputs = inputs._replace(hyperparameters=hyperparameters)

        def take_step(carry: tuple[Weights, jax.Array]) -> tuple[Weights, jax.Array]:
            weights, loss = run_step(setup, graphs, step_inputs, carry[0], index)
            return weights, carry[1] + loss * jnp.sum(index >= 0)

        return setup.plan.update_if(state.is_running & (index[0] >= 0), take_step, carry), None

    initial = state.weights, jnp.zeros(())
    (weights, total), _ = jax.lax.scan(run_batch, initial, (batches, learning_rates))
    params = weights.average_params if setup.averaging else weights.params
    loss = _compute_validation_loss(setup, graphs, inputs.data, params, state.is_running)
    use_latest = jnp.all(inputs.data.validation < 0) | (setup.averaging > 0)
    is_best = state.is_running & ((loss < state.best_loss) | use_latest)
    epoch = state.epoch + state.is_running
    best_epoch = jnp.where(is_best, epoch, state.best_epoch)
    is_running = (epoch < inputs.max_epochs) & (epoch - best_epoch < inputs.patience)
    return TrainState(
        key=key,
        weights=weights,
        epoch=epoch,
        is_running=state.is_running & is_running & ~jnp.isnan(total),
        best_params=optax.tree.where(is_best, params, state.best_params),
        best_loss=jnp.where(is_best, loss, state.best_loss),
        best_epoch=best_epoch,
    ), jnp.stack([total / jnp.sum(index >= 0), loss])


@functools.partial(jax.jit, static_argnums=0)
def run_epochs(
    setup: Setup,
    graphs: Dataset,
    inputs: TrialInputs,
    states: TrainState,
    learning_rates: jax.Array,
) -> tuple[TrainState, jax.Array]:
    """Advances `T` trials, with `inputs` and `states`, by `E = setup.epochs_per_call` epochs.

    `learning_rates` is `[T, E, batches]`.

    Returns:
        The new states, and `[T, E, 2]` training and validation losses, which are arbitrary
        after a trial has stopped.
    """

    def run_trial(graphs: Any, inputs: TrialInputs, state: TrainState, rates: jax.Array) -> Any:
        return jax.lax.scan(functools.partial(_run_epoch, setup, graphs, inputs), state, rates)

    return setup.plan.map_trials(run_trial, graphs, inputs, states, learning_rates)


def init_params(network: nn.Module, graphs: Dataset, key: jax.Array) -> Variables:
    """Returns random parameters, from `key`, of `network` for the features of `graphs`."""
    return network.init(key, graphs.take(jnp.zeros(1, int), 8), method="apply_padded")["params"]


# It runs for milliseconds, so optimisation would cost far more than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def init_states(setup: Setup, graphs: Dataset, inputs: TrialInputs, keys: jax.Array) -> TrainState:
    """Returns the initial states of `T` trials with `inputs`, from `[T, ...]` raw `keys`."""

    def init_trial(graphs: Any, inputs: TrialInputs, key: jax.Array) -> TrainState:
        init_key, shuffle_key = jax.random.split(key)
        params = init_params(setup.network, graphs, init_key)
        optimizer_state = optimizers.init_optimizer(setup.optimizer, inputs.hyperparameters, params)
        return TrainState(
            key=shuffle_key,
            weights=Weights(
                jnp.int32(0), params, optimizer_state, params if setup.averaging else None
            ),
            epoch=jnp.int32(0),
            is_running=inputs.max_epochs > 0,
            # NaN, so that a trial that never has a finite loss cannot appear to be trained.
            best_params=optax.tree.full_like(params, jnp.nan),
            best_loss=jnp.float32(jnp.inf),
            best_epoch=jnp.int32(0),
        )

    return setup.plan.map_trials(init_trial, graphs, inputs, keys)
