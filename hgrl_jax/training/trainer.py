"""Trains many networks on one dataset, in groups that fit in device memory."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm

from hgrl_jax import configs
from hgrl_jax.graphs import ragged
from hgrl_jax.networks import classifier
from hgrl_jax.training import loop, optimizers, progress, sharding

# The host reads the losses after at most this many epochs, and about this many steps.
_MAX_EPOCHS_PER_CALL, _STEPS_PER_CALL = 25, 1024
# Validation stores no activations, so its batches are larger than those of training.
_VALIDATION_BATCH_FACTOR = 4
# A trial that visits fewer nodes than this takes less time than its compilation.
_SHORT_NODE_COUNT = 2**18
# Each trial in a group has an open event file.
_MAX_GROUP_SIZE = 320
# Peak memory of a trial, in multiples of its stored activations and of its parameters.
_ACTIVATION_COPIES, _PARAMETER_COPIES = 3, 16
_DEFAULT_MEMORY_BYTES = 2**33


class NetworkTrial(NamedTuple):
    """One network to train.

    Attributes:
        network: the architecture.
        config: the training settings.
        data: the training and validation data of one fold.
        key: seeds the initialisation and the shuffling.
        log_directory: where to write TensorBoard events; "" for none.
    """

    network: classifier.GraphClassifier
    config: configs.GraphConfig
    data: loop.TrainingData
    key: jax.Array
    log_directory: str = ""


class Result(NamedTuple):
    """The parameters of a trial's best epoch, and `[epochs, 2]` training and validation losses."""

    params: loop.Variables
    history: np.ndarray


class Layout(NamedTuple):
    """The shapes shared by groups of `group_size` trials; indices are `[batches, size]`."""

    setup: loop.Setup
    group_size: int
    train_shape: tuple[int, int]
    validation_shape: tuple[int, int]


def _count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def get_memory_limit() -> int:
    """Returns the bytes that JAX may allocate on one accelerator."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY_BYTES)


def _estimate_trial_bytes(
    graphs: ragged.RaggedGraphs, trial: NetworkTrial, size: int, slots: int
) -> int:
    """Estimates the peak memory of `trial` on a batch of `size` graphs with `slots` nodes."""

    def linearize_loss(
        graphs: ragged.RaggedGraphs, data: loop.TrainingData, index: jax.Array
    ) -> Any:
        params = loop.init_params(trial.network, graphs, jax.random.key(0))
        loss = functools.partial(loop.compute_total_loss, trial.network, graphs, data)
        return params, jax.vjp(lambda params: loss(params, slots, index), params)[1]

    params, activations = jax.eval_shape(
        linearize_loss, graphs, trial.data, np.zeros(size, np.int32)
    )
    return (
        _ACTIVATION_COPIES * _count_bytes(activations)
        + _PARAMETER_COPIES * _count_bytes(params)
        + 4 * _count_bytes(trial.data)
    )


def _compute_part_size(total: int, limit: int) -> int:
    """Returns the size of the fewest equal parts, of at most `limit`, that cover `total`."""
    return math.ceil(total / math.ceil(total / limit))


def make_layout(graphs: ragged.RaggedGraphs, trials: Sequence[NetworkTrial]) -> Layout:
    """Returns the shapes and devices for `trials` on `graphs`, which share a compiled program."""
    first, capacity = trials[0], len(graphs.counts)
    batch_size = min(first.config.batch_size, capacity)
    folds = {id(trial.data): trial.data for trial in trials}.values()
    subsets = [index for data in folds for index in (data.train, data.validation)]
    node_count = max(t.config.max_epochs * int(graphs.counts[t.data.train].sum()) for t in trials)
    is_short = node_count < _SHORT_NODE_COUNT
    plan = sharding.make_plan(graphs.counts, subsets, batch_size, len(trials), is_short)
    group_size = plan.mesh.shape[sharding.TRIALS]
    validation_size = min(_VALIDATION_BATCH_FACTOR * batch_size, capacity)
    # A CPU skips empty batches and finished epochs, so one program serves every fold and the refit.
    train_count = validation_count = capacity
    if plan.is_vectorized:
        train_count = max(len(data.train) for data in folds)
        validation_count = max(len(data.validation) for data in folds)
        validation_size = _compute_part_size(max(validation_count, 1), validation_size)
    batch_count = math.ceil(train_count / batch_size)
    epoch_count = min(math.ceil(_STEPS_PER_CALL / batch_count), _MAX_EPOCHS_PER_CALL)
    if plan.is_vectorized:
        epoch_count = _compute_part_size(
            max(trial.config.max_epochs for trial in trials), epoch_count
        )
    if plan.is_vectorized and len(trials) > group_size:
        shard_size = math.ceil(batch_size / plan.mesh.shape[sharding.GRAPHS])
        trial_bytes = _estimate_trial_bytes(graphs, first, shard_size, plan.widths[-1])
        limit = (get_memory_limit() - _count_bytes(graphs)) // trial_bytes
        limit = max(min(limit, _MAX_GROUP_SIZE // group_size), 1)
        group_size *= _compute_part_size(len(trials) // group_size, limit)
    optimizer, _ = optimizers.extract_literals(first.config.optimizer)
    return Layout(
        loop.Setup(first.network, plan, optimizer, first.config.averaging, epoch_count),
        group_size,
        (batch_count, batch_size),
        (math.ceil(validation_count / validation_size), validation_size),
    )


def _stack_trees(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _pad_index(index: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    padded = np.full(shape, -1, np.int32)
    padded.flat[: len(index)] = index
    return padded


def _build_inputs(layout: Layout, graph_count: int, trial: NetworkTrial) -> loop.TrialInputs:
    config, data = trial.config, trial.data

    def pad_targets(values: np.ndarray) -> np.ndarray:
        return np.resize(values, (graph_count, *values.shape[1:]))

    data = data._replace(
        targets=jax.tree.map(pad_targets, data.targets),
        train=_pad_index(data.train, layout.train_shape),
        # `sharding.sum_over_chunks` requires random batches.
        validation=_pad_index(
            np.random.default_rng(0).permutation(data.validation), layout.validation_shape
        ),
    )
    literals = optimizers.extract_literals(config.optimizer)[1]
    values: list[Any] = [config.learning_rate, config.weight_decay, literals]
    hyperparameters = optimizers.Hyperparameters._make(np.asarray(v, np.float32) for v in values)
    limits = np.int32(config.patience), np.int32(config.max_epochs)
    return loop.TrialInputs(data, hyperparameters, *limits)


def init_group(
    layout: Layout, graphs: ragged.RaggedGraphs, trials: Sequence[NetworkTrial]
) -> tuple[loop.TrialInputs, loop.TrainState]:
    """Returns the inputs and states of `layout.group_size` `trials`; `graphs` are on device."""
    inputs = [_build_inputs(layout, len(graphs.counts), trial) for trial in trials]
    keys = jax.device_get([jax.random.key_data(trial.key) for trial in trials])
    inputs, keys = layout.setup.plan.shard_trials((_stack_trees(inputs), np.stack(keys)))
    return inputs, loop.init_states(layout.setup, graphs, inputs, keys)


def compute_learning_rates(
    layout: Layout, trials: Sequence[NetworkTrial], first_epoch: int
) -> np.ndarray:
    """Returns the rates of `trials` for `loop.run_epochs` after `first_epoch` epochs."""
    epoch, batch = np.indices((layout.setup.epochs_per_call, layout.train_shape[0]))

    def compute_rates(trial: NetworkTrial) -> np.ndarray:
        steps_per_epoch = math.ceil(len(trial.data.train) / layout.train_shape[1])
        steps = (first_epoch + epoch) * steps_per_epoch + batch
        return optimizers.compute_learning_rates(trial.config, steps_per_epoch, steps.ravel())

    return np.stack(list(map(compute_rates, trials))).reshape(-1, *epoch.shape)


def _train_group(
    layout: Layout, graphs: ragged.RaggedGraphs, trials: Sequence[NetworkTrial]
) -> list[Result]:
    setup, plan = layout.setup, layout.setup.plan
    # The last group repeats a trial, so that it needs no program of its own.
    padded = [*trials, *[trials[-1]] * (layout.group_size - len(trials))]
    inputs, states = init_group(layout, graphs, padded)
    max_epochs = max(trial.config.max_epochs for trial in trials)
    history = []
    with contextlib.ExitStack() as stack:
        writers = {
            index: stack.enter_context(contextlib.closing(progress.LossWriter(trial.log_directory)))
            for index, trial in enumerate(trials)
            if trial.log_directory and jax.process_index() == 0
        }
        # The progress bar is shown only on a terminal.
        bar = stack.enter_context(
            tqdm.tqdm(total=max_epochs, unit="epoch", leave=False, disable=None)
        )
        for first_epoch in range(0, max_epochs, setup.epochs_per_call):
            rates = plan.shard_trials(compute_learning_rates(layout, padded, first_epoch))
            states, losses = loop.run_epochs(setup, graphs, inputs, states, rates)
            losses, epochs, is_running = plan.gather_to_host(
                (losses, states.epoch, states.is_running)
            )
            history.append(losses)
            for index, writer in writers.items():
                new_count = max(epochs[index] - first_epoch, 0)
                writer.write_losses(first_epoch + 1, losses[index, :new_count])
            bar.update(epochs.max() - first_epoch)
            if not is_running.any():
                break
    params, losses = plan.gather_to_host(states.best_params), np.concatenate(history, axis=1)
    return [
        Result(jax.tree.map(lambda leaf, t=t: leaf[t], params), losses[t, : epochs[t]])
        for t in range(len(trials))
    ]


def _get_program_key(trial: NetworkTrial) -> tuple:
    template, _ = optimizers.extract_literals(trial.config.optimizer)
    shapes = jax.tree.map(np.shape, trial.data.constants), list(trial.data.targets)
    return trial.network, trial.config.batch_size, trial.config.averaging, template, shapes


def iter_results(graphs: ragged.RaggedGraphs, trials: Sequence[NetworkTrial]) -> Iterator[Result]:
    """Trains `trials` on `graphs`, and yields their results in order as each group finishes.

    Trials share a compiled program if they have the same network, batch size, averaging and
    optimiser template. An accelerator runs those as one array axis.
    """
    keys = list(map(_get_program_key, trials))
    program_ids = list(map(keys.index, keys))

    def train_program(program_id: int) -> Iterator[Result]:
        selected = [trial for trial, i in zip(trials, program_ids, strict=True) if i == program_id]
        layout = make_layout(graphs, selected)
        device_graphs = layout.setup.plan.replicate_tree(graphs)
        for group in itertools.batched(selected, layout.group_size):  # noqa: B911
            yield from _train_group(layout, device_graphs, group)

    iterators = {program_id: train_program(program_id) for program_id in set(program_ids)}
    for position, program_id in enumerate(program_ids, 1):
        yield next(iterators[program_id])
        if program_id not in program_ids[position:]:
            # Releases that program's copy of `graphs` on the device.
            del iterators[program_id]
