"""Trains a forecasting network on recorded traffic, with the loop of `hgrl_jax.training`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import errors
from hgrl_jax.forecasting import mixture, network
from hgrl_jax.forecasting.examples import Batch, Examples
from hgrl_jax.forecasting.settings import Settings
from hgrl_jax.training import loop, optimizers, sharding

# A run is split into this many epochs of random draws, each of which ends in a checkpoint.
_EPOCH_COUNT = 25
_VALIDATION_SIZE = 16_384
_CPU_CHUNK_SIZE = 128


class Progress(NamedTuple):
    """A checkpoint.

    Attributes:
        steps: `[E]` the step at the end of each epoch so far.
        losses: `[E, 2]` the mean losses of training and validation flights.
        state: the leaves of the `loop.TrainState`, by index.
        params: the network's variables in the epoch of the lowest validation loss.
    """

    steps: np.ndarray
    losses: np.ndarray
    state: dict[str, np.ndarray]
    params: Any


class Objective(nn.Module):
    """The loss of `network`, as a `loop.Network`. The weights are those of `Settings`."""

    network: nn.Module
    median_weight: float
    maneuver_weight: float

    def apply_padded(self, batch: Batch) -> mixture.Mixture:
        """Returns the prediction for `batch`."""
        return self.network(batch.inputs)

    def loss(self, batch: Batch, targets: Any) -> jax.Array:
        """Returns `[N]` the losses of `batch`, which holds its own `targets`."""
        predicted = self.apply_padded(batch)
        losses = mixture.compute_loss(predicted, batch.motion, batch.changes, batch.is_tracked)
        # The likelihood is logarithmic in the error, so alone it neglects the large errors.
        error_nm = mixture.compute_distance_nm(mixture.compute_median(predicted), batch.motion)
        extra = self.median_weight * error_nm / (0.25 * batch.inputs.horizons_min**1.3)
        extra += self.maneuver_weight * mixture.compute_maneuver_loss(predicted, batch.motion)
        return jnp.mean(batch.weights * (losses + batch.is_tracked * extra), axis=1)


def _make_plan(batch_size: int) -> sharding.ShardingPlan:
    devices = np.array([jax.devices()])
    chunk_size = min(_CPU_CHUNK_SIZE, -(-batch_size // devices.size))
    mesh = jax.sharding.Mesh(devices, (sharding.TRIALS, sharding.GRAPHS))
    return sharding.ShardingPlan((1,), mesh, chunk_size * sharding.is_cpu(devices[0, 0]))


def _draw_indices(mask: np.ndarray, seed: list[int], shape: tuple[int, int]) -> np.ndarray:
    """Returns draws of the examples in `mask`; see `Examples`."""
    generator = np.random.default_rng(seed)
    examples = np.resize(generator.permutation(np.flatnonzero(mask)), shape)
    offsets = len(mask) * generator.integers(2**31 // len(mask), size=shape)
    return (examples + offsets).astype(np.int32)


def _merge_params(random: Any, initial: Any) -> Any:
    """Returns `initial`, except for its all-zero arrays, such as those that a migration added."""
    if jax.tree.map(lambda leaf: leaf.shape[1:], random) != jax.tree.map(np.shape, initial):
        raise errors.InputError(
            "pretraining.initial_weights are those of another network than pretraining.network."
        )
    return jax.tree.map(lambda old, new: new[None] if new.any() else old, random, initial)


def train_network(
    examples: Examples,
    settings: Settings,
    seed: int = 0,
    initial_params: Any = None,
    checkpoint: Progress | None = None,
) -> Iterator[Progress]:
    """Trains on `examples` with `settings` and `seed`, and yields a checkpoint after each epoch.

    `initial_params` are variables to fine-tune, and `checkpoint` is that of a run to resume.
    """
    is_validation = examples.is_validation
    if is_validation.all() or not is_validation.any():
        raise errors.InputError("The tracks have too few flights to train on; use several hundred.")
    template, literals = optimizers.extract_literals(settings.optimizer)
    objective = Objective(
        network.import_network(settings.network), settings.median_weight, settings.maneuver_weight
    )
    plan = _make_plan(settings.batch_size)
    setup = loop.Setup(objective, plan, template, 0.0, 1)
    shape = -(-settings.steps // _EPOCH_COUNT), settings.batch_size
    epoch_count = -(-settings.steps // shape[0])
    validation_shape = min(-(-_VALIDATION_SIZE // shape[1]), shape[0]), shape[1]
    validation = _draw_indices(is_validation, [seed], validation_shape)
    values = settings.learning_rate, settings.weight_decay, literals
    hyperparameters = optimizers.Hyperparameters._make(np.asarray(v, np.float32) for v in values)
    dataset = plan.replicate_tree(examples._replace(precedent_dropout=settings.precedent_dropout))

    def shard_trial(tree: Any) -> Any:
        return plan.shard_trials(jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree))

    def build_inputs(epoch: int) -> loop.TrialInputs:
        train = _draw_indices(~is_validation, [seed, epoch + 1], shape)
        train[settings.steps - epoch * shape[0] :] = -1
        data = loop.TrainingData({}, {}, train, validation)
        return shard_trial(loop.TrialInputs(data, hyperparameters, epoch_count, epoch_count))

    key = shard_trial(jax.random.key_data(jax.random.key(seed)))
    state = loop.init_states(setup, dataset, build_inputs(0), key)
    losses = np.zeros((0, 2), np.float32)
    if checkpoint:
        leaves = [checkpoint.state[str(i)] for i in range(len(checkpoint.state))]
        state = plan.shard_trials(jax.tree.unflatten(jax.tree.structure(state), leaves))
        losses = checkpoint.losses
    elif initial_params:
        random = plan.gather_to_host(state.weights.params)
        params = plan.shard_trials(_merge_params(random, {"network": initial_params["params"]}))
        state = state._replace(weights=state.weights._replace(params=params))
    for epoch in range(len(losses), epoch_count):
        fractions = (epoch * shape[0] + np.arange(shape[0]) + 0.5) / settings.steps
        rates = np.interp(fractions[None], [0, 0.02, 1], [0, settings.learning_rate, 0])
        state, epoch_losses = loop.run_epochs(
            setup, dataset, build_inputs(epoch), state, shard_trial(rates)
        )
        host_state, epoch_losses = plan.gather_to_host((state, epoch_losses))
        losses = np.concatenate([losses, epoch_losses[0]])
        if not np.isfinite(losses).all():
            raise errors.InputError("Training diverged. Reduce pretraining.learning_rate.")
        yield Progress(
            np.minimum(shape[0] * np.arange(1, len(losses) + 1), settings.steps),
            losses,
            {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(host_state))},
            {"params": jax.tree.map(lambda leaf: leaf[0], host_state.best_params["network"])},
        )
