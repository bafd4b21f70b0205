"""Builds a `Model` from any network that reads the HGRL paper's conflict graphs."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import columns, configs, conflicts, errors, minutes
from hgrl_jax.graphs import bucketing, padding, ragged
from hgrl_jax.models import base
from hgrl_jax.networks import classifier
from hgrl_jax.training import inference, loop, trainer

Network = type[classifier.GraphClassifier]

_MIN_SLOTS = 16


def stack_instructions(padded: minutes.Padded) -> jax.Array:
    """Returns `[B, N, 3]` the instructions of `padded`, with 0 for NaN."""
    return jnp.nan_to_num(jnp.stack([padded[name] for name in columns.INSTRUCTIONS], axis=-1))


def clear_invalid_entries(graphs: padding.PaddedGraphs) -> padding.PaddedGraphs:
    """Zeroes the padding of `graphs`, and empties any graph with a non-finite node feature."""
    nodes, adjacency, mask, edges = graphs
    mask &= jnp.all(jnp.isfinite(nodes), axis=(1, 2), where=mask[..., None])[:, None]
    return padding.PaddedGraphs(
        jnp.where(mask[..., None], nodes, 0.0),
        adjacency & mask[..., None],
        mask,
        None if edges is None else jnp.where(mask[..., None, None], edges, 0.0),
    )


@functools.partial(jax.jit, static_argnums=0)
def _build_conflict_graphs(use_instructions: bool, padded: minutes.Padded) -> padding.PaddedGraphs:
    state_columns = columns.MEANS if columns.MEANS[0] in padded else columns.STATE
    aircraft = minutes.get_aircraft(padded, state_columns)
    instructions = stack_instructions(padded) if use_instructions else None
    graphs = padding.PaddedGraphs(
        conflicts.compute_node_features(aircraft, instructions),
        conflicts.conflict_adjacency(aircraft, padded["separation_nm"], padded["separation_ft"]),
        padded["mask"],
    )
    return clear_invalid_entries(graphs)


def encode_table(
    table: minutes.Minutes,
    build_batch: Callable[[minutes.Padded], padding.PaddedGraphs],
    float32_columns: int | None = None,
) -> ragged.RaggedGraphs:
    """Returns `build_batch`'s graph for each minute of `table`; see `ragged.pack_batches`."""
    batches = ((index, build_batch(padded)) for index, padded in table.iter_batches())
    return ragged.pack_batches(table.counts, batches, float32_columns)


def encode(config: configs.GraphConfig, table: minutes.Minutes) -> ragged.RaggedGraphs:
    """Returns the conflict graphs of `table`'s inside aircraft, from mean states if present."""
    use_instructions = config.instructions and table.has_instructions
    return encode_table(table.inside(), functools.partial(_build_conflict_graphs, use_instructions))


def fit_scaling(graphs: ragged.RaggedGraphs, index: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the `[F]` `mean` and `scale` that standardise the nodes of `graphs` at `index`."""
    rows = graphs.get_row_indices(index)
    if len(rows) == 0:
        raise errors.InputError(
            "No training minute has an aircraft in the sector. Check the sector and the tracks."
        )
    # One column at a time, since a float64 copy of all would be larger than the dataset.
    values = (column[rows].astype(float) for block in graphs.nodes for column in block.T)
    mean, std = np.float32([(column.mean(), column.std()) for column in values]).T
    return {"mean": mean, "scale": np.where(std > 1e-6, std, 1)}


def scatter_values(size: int, *parts: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Returns `[size]` zeros with each `(index, values)` of `parts` assigned."""
    scattered = np.zeros(size, parts[0][1].dtype)
    for index, values in parts:
        scattered[index] = values
    return scattered


def build_network(
    network: Network, config: Any, state: base.State, max_nodes: int = 0
) -> classifier.GraphClassifier:
    """Returns a `network` with fields filled by name from `config` and `state["sizes"]`.

    `max_nodes` matters only if the module is to be called on a GraphsTuple.
    """
    values = vars(config) | {name: int(n) for name, n in state["sizes"].items()}
    names = [field.name for field in dataclasses.fields(network)]
    return network(max_nodes, **{name: values[name] for name in names if name in values})


def get_member_variables(state: base.State, member: int = 0) -> loop.Variables:
    """Returns the Flax variables of network `member` of `state`, for `apply`."""
    params = jax.tree.map(lambda leaf: leaf[member], state["variables"]["params"])
    return state["variables"] | {"params": params}


def map_folds[Fold](
    prepare_fold: Callable[[base.Trial], Fold], trials: Sequence[base.Trial]
) -> list[Fold]:
    """Returns `prepare_fold` of each of `trials`, computed once for those with the same samples."""
    keys = [(id(trial.train), id(trial.validation)) for trial in trials]
    folds = {key: prepare_fold(t) for key, t in dict(zip(keys, trials, strict=True)).items()}
    return [folds[key] for key in keys]


def iter_trained_states(
    graphs: ragged.RaggedGraphs, trials: Sequence[trainer.NetworkTrial], members: int = 1
) -> Iterator[base.State]:
    """Trains `members` networks for each of `trials`; yields their `variables` and `history`."""

    def split_trial(trial: trainer.NetworkTrial) -> Iterator[trainer.NetworkTrial]:
        for member, key in enumerate(jax.random.split(trial.key, members)):
            directory = trial.log_directory
            if directory and members > 1:
                directory = os.path.join(directory, f"member_{member}")
            yield trial._replace(key=key, log_directory=directory)

    results = trainer.iter_results(graphs, [part for t in trials for part in split_trial(t)])
    for trial in trials:
        params, histories = zip(*itertools.islice(results, members), strict=True)
        params = jax.tree.map(lambda *leaves: np.stack(leaves), *params)
        epoch_count = min(map(len, histories))
        yield {
            "variables": trial.data.constants | {"params": params},
            "history": np.mean([history[:epoch_count] for history in histories], axis=0),
        }


def _prepare_fold(trial: base.Trial) -> tuple[loop.TrainingData, base.State]:
    train, validation, graphs = trial.train, trial.validation, trial.train.inputs
    level = scatter_values(len(graphs.counts), *((s.index, s.level) for s in (train, validation)))
    constants = {"scaling": fit_scaling(graphs, train.index)}
    sizes = {
        "num_levels": np.array(train.num_levels),
        "median_nodes": np.array(max(round(np.median(graphs.counts[train.index])), 1)),
    }
    data = loop.TrainingData({"level": level}, constants, train.index, validation.index)
    return data, {"sizes": sizes}


def _fit_many(network: Network, trials: Sequence[base.Trial]) -> Iterator[base.State]:
    folds = map_folds(_prepare_fold, trials)
    network_trials = [
        trainer.NetworkTrial(
            build_network(network, config, sizes), config, data, key, log_directory
        )
        for (config, _, _, key, log_directory), (data, sizes) in zip(trials, folds, strict=True)
    ]
    states = iter_trained_states(trials[0].train.inputs, network_trials)
    return (state | sizes for state, (_, sizes) in zip(states, folds, strict=True))


def _predict_probabilities(
    network: Network, config: Any, state: base.State, samples: base.Samples
) -> np.ndarray:
    module = build_network(network, config, state)
    logits = inference.predict(module, state["variables"], samples.inputs, samples.index)[:, 0]
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@functools.partial(jax.jit, static_argnums=0)
def _compute_intermediates(
    network: classifier.GraphClassifier, variables: loop.Variables, batch: padding.PaddedGraphs
) -> Any:
    return network.apply(variables, batch, method="logits", mutable="intermediates")[1]


def compute_pools(
    network: classifier.GraphClassifier,
    state: base.State,
    graphs: ragged.RaggedGraphs,
    is_node: np.ndarray,
) -> list[base.Pool]:
    """Returns the pools of the first member of `state` on the first of `graphs`.

    `is_node` flags the minute's table rows that are its nodes.
    """
    graph = graphs.take(np.r_[0], int(bucketing.round_up_size(max(graphs.counts[0], _MIN_SLOTS))))
    collections = _compute_intermediates(network, get_member_variables(state), graph)
    values = jax.device_get(collections).get("intermediates", {})
    rows = node_rows = np.flatnonzero(is_node)
    adjacency = np.asarray(graph.adjacency[0, : len(rows), : len(rows)], np.float32)
    pools = []
    for depth, slots in enumerate(values.get("kept", ())):
        kept = node_rows[slots[slots >= 0]]
        structure = values["structure"][depth][0, : len(kept), : len(kept)]
        scores = values["scores"][depth][0, : len(rows)]
        pools.append(base.Pool(rows, scores, adjacency, kept, structure))
        rows, adjacency = kept, structure
    return pools


def _inspect_pools(
    network: Network, config: Any, state: base.State, minute: minutes.Minutes
) -> list[base.Pool]:
    module = build_network(network, config, state)
    return compute_pools(module, state, encode(config, minute), minute.rows["inside"])


def build_model(network: Network) -> base.Model:
    """Returns the model that trains `network` on conflict graphs."""
    fit_many = functools.partial(_fit_many, network)
    return base.Model(
        encode,
        functools.partial(base.fit_single_trial, fit_many),
        functools.partial(_predict_probabilities, network),
        fit_many=fit_many,
        accepts_instructions=True,
        has_epoch_limit=True,
        inspect_pools=functools.partial(_inspect_pools, network),
    )
