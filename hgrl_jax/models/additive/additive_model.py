"""The model `hgrl`: an ensemble of small networks that sum per-aircraft predictions.

The networks learn the proxy, as a residual on the forecast if the traffic has one. With ratings
they learn it on every minute available to training, rated or not, and only the readout is fitted
to the ratings.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from hgrl_jax import columns, configs, density, errors, levels, minutes
from hgrl_jax.evaluation import decisions
from hgrl_jax.graphs import padding, ragged
from hgrl_jax.models import base, graph_classifier
from hgrl_jax.models.additive import features, regression
from hgrl_jax.networks import classifier, hgrl, node_targets
from hgrl_jax.training import inference, loop, trainer

# An aircraft outside is a node if it is inbound or within this distance of the boundary.
_NEAR_NM = 5.0
_REFERENCE_AIRCRAFT = 16_000
_AVERAGING = 0.25
# Features are of order 1; this floor avoids amplifying a near-constant one.
_MIN_SCALE = 0.1
# The weight of the sector's forecast in the value. It shrinks the residual, and it includes the
# aircraft that are not yet tracked, which have no node.
_FORECAST_WEIGHT = 0.5
# Prediction encodes at most this many minutes at a time.
_BLOCK_SIZE = 2**14
# The state entry of the readout of each head of the networks.
_READOUT_NAMES = ("readout", "forecast_readout")


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A table whose graphs are built on demand.

    Attributes:
        table: the minutes.
        is_node: `[R]` flags of the rows that are nodes.
        build_batch: maps a batch of those rows to graphs.
        has_prior: whether the nodes hold the forecast's logits.
    """

    table: minutes.Minutes
    is_node: np.ndarray
    build_batch: Callable[[minutes.Padded], padding.PaddedGraphs]
    has_prior: bool

    @functools.cached_property
    def graphs(self) -> ragged.RaggedGraphs:
        """The graphs in full precision, for prediction."""
        return graph_classifier.encode_table(self.table.filter_rows(self.is_node), self.build_batch)

    @functools.cached_property
    def training_graphs(self) -> ragged.RaggedGraphs:
        """The graphs with their node targets, in float16 except for the positions."""
        targets = node_targets.compute_targets(self.table)[self.is_node]
        shares = ragged.allocate_rows(len(targets), targets.shape[1:], np.float16)
        shares[: len(targets)] = targets
        nodes = self.table.filter_rows(self.is_node)
        graphs = graph_classifier.encode_table(nodes, self.build_batch, features.POSITION_COLUMNS)
        return graphs._replace(node_targets={"shares": shares})

    def iter_blocks(self, index: np.ndarray) -> Iterator[tuple[ragged.RaggedGraphs, np.ndarray]]:
        """Yields full-precision graphs, and the indices in them of consecutive parts of `index`."""
        if len(self.table) <= _BLOCK_SIZE:
            yield self.graphs, index
            return
        for block in np.split(index, range(_BLOCK_SIZE, len(index), _BLOCK_SIZE)):
            is_node = self.is_node[self.table.get_row_indices(block)]
            inputs = dataclasses.replace(self, table=self.table.take(block), is_node=is_node)
            yield inputs.graphs, np.arange(len(block))


# The lower optimisation level compiles in two thirds of the time, and runs as fast on a CPU.
@functools.partial(
    jax.jit, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 1}
)
def _build_graphs(max_degree: int, without: tuple, padded: minutes.Padded) -> padding.PaddedGraphs:
    graphs = features.build_graphs(padded, max_degree, without)
    return graph_classifier.clear_invalid_entries(graphs)


def encode(config: configs.AdditiveConfig, table: minutes.Minutes) -> Inputs:
    """Returns the look-ahead graphs of `table`'s inside, inbound and nearby aircraft."""
    rows = table.rows
    is_node = rows["inside"]
    if "inbound" not in config.excluded_parts:
        is_inbound = rows["entry_s"] < columns.INBOUND_S
        is_node = is_node | is_inbound | (rows["boundary_nm"] > -_NEAR_NM)
    is_present = {"instructions": table.has_instructions, "forecast": table.has_forecast}
    excluded = {*config.excluded_parts, *(name for name in is_present if not is_present[name])}
    excluded_groups = tuple(name for name in features.GROUPS if name in excluded)
    build_batch = functools.partial(_build_graphs, config.max_degree, excluded_groups)
    return Inputs(table, is_node, build_batch, "forecast" not in excluded)


def build_network(
    config: configs.AdditiveConfig, state: base.State, max_nodes: int = 0
) -> classifier.GraphClassifier:
    """Returns the module of each member; see `graph_classifier.build_network`."""
    module = graph_classifier.build_network(hgrl.HGRL, config, state, max_nodes)
    return module.clone(
        counting=True,
        position_columns=features.POSITION_COLUMNS,
        inside_column=features.INSIDE_COLUMN,
    )


def _select_targets(
    config: configs.AdditiveConfig, train: base.Samples, validation: base.Samples
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the networks' training and validation indices, cuts and `[B]` levels."""
    table = train.inputs.table
    index, validation_index, cuts = train.index, validation.index, train.cuts
    parts = [(index, train.level), (validation_index, validation.level)]
    if train.rated:
        proxy = density.proxy(table)
        proxy_index = np.flatnonzero(np.isfinite(proxy))
        available_index = np.intersect1d(np.append(index, train.unlabelled), proxy_index)
        if len(available_index) == 0:
            raise errors.InputError(
                "hgrl trains on the proxy label, but no training minute "
                "has data two minutes later. Use a longer recording."
            )
        # The offsets keep the cuts distinct in a low-traffic sector, whose quantiles coincide.
        ranks = np.arange(1, train.num_levels)
        cuts = np.quantile(proxy[available_index], ranks / train.num_levels) + ranks / 10
        if "proxy" not in config.excluded_parts:
            index, validation_index = available_index, np.intersect1d(validation_index, proxy_index)
            parts = [(i, levels.assign_levels(proxy[i], cuts)) for i in (index, validation_index)]
    return index, validation_index, cuts, graph_classifier.scatter_values(len(table), *parts)


def _prepare_fold(trial: base.Trial) -> loop.TrainingData:
    inputs = trial.train.inputs
    graphs = inputs.training_graphs
    index, validation_index, cuts, level = _select_targets(*trial[:3])
    scaling = graph_classifier.fit_scaling(graphs, index)
    scaling["scale"] = np.maximum(scaling["scale"], _MIN_SCALE)
    prior_start = -features.POSITION_COLUMNS - features.PRIOR_COLUMNS * inputs.has_prior
    scaling["scale"][prior_start:] = 1
    scaling["mean"][prior_start : -features.POSITION_COLUMNS] = 0
    shares = graphs.node_targets["shares"][graphs.get_row_indices(index)]
    labels = {
        "cuts": np.asarray(cuts, np.float32),
        "prior": node_targets.compute_prior(shares),
        "aircraft": np.asarray(len(shares) / len(index), np.float32),
    }
    constants = {"scaling": scaling, "labels": labels}
    return loop.TrainingData({"level": level}, constants, index, validation_index)


def _scale_config(config: configs.AdditiveConfig, counts: np.ndarray) -> configs.GraphConfig:
    """Returns the training loop's config, scaled to the node `counts` of the training minutes."""
    relative_size = counts.sum() / _REFERENCE_AIRCRAFT
    batch_count = math.ceil(len(counts) / config.batch_size)
    return configs.GraphConfig(
        learning_rate=config.learning_rate,
        weight_decay=config.weight_decay / float(relative_size),
        batch_size=config.batch_size,
        max_epochs=math.ceil(config.steps * math.sqrt(relative_size) / batch_count),
        averaging=_AVERAGING,
        optimizer=config.optimizer,
        schedule=config.schedule,
    )


def _predict_outputs(
    config: configs.AdditiveConfig, state: base.State, inputs: Inputs, index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the members' `[S, M, H, K]` summaries, and the nodes' `[R, H]` mean shares."""
    module = build_network(config, state)
    # A summary is the value, the count, and a sum of each input of the layer `shares`.
    member_count, input_count, _ = state["variables"]["params"]["shares"]["kernel"].shape
    head_count = 1 + inputs.has_prior
    summaries = np.zeros((len(index), member_count, head_count, 2 + input_count), np.float32)
    shares, start, is_short = [], 0, len(inputs.table) <= _BLOCK_SIZE
    for graphs, block in inputs.iter_blocks(index):
        block_shares = np.zeros((len(graphs.nodes[0]), head_count))
        for positions, (summary, node_shares) in inference.iter_outputs(
            module, state["variables"], graphs, block, "compute_outputs", is_short=is_short
        ):
            summaries[start + positions] = summary
            mask = np.arange(node_shares.shape[-1]) < graphs.counts[block[positions], None]
            rows = graphs.get_row_indices(block[positions])
            block_shares[rows] = node_shares.mean(axis=1).swapaxes(1, 2)[mask]
        shares.append(block_shares[graphs.get_row_indices(block)])
        start += len(block)
    if inputs.has_prior:
        forecast = np.nan_to_num(inputs.table.constants["forecast_dynamic_density"][index])
        summaries[..., -1, 0] += _FORECAST_WEIGHT * (forecast[:, None] - summaries[..., -1, 0])
    return summaries, np.concatenate(shares)


def _fit_many(trials: Sequence[base.Trial]) -> Iterator[base.State]:
    config, inputs = trials[0].config, trials[0].train.inputs
    graphs = inputs.training_graphs
    if {"shares", "proxy"} & set(config.excluded_parts):
        graphs = graphs._replace(node_targets={})
    sizes = {"sizes": {"num_levels": np.array(trials[0].train.num_levels)}}
    sizes["sizes"]["prior_columns"] = np.array(features.PRIOR_COLUMNS * inputs.has_prior)
    module = build_network(config, sizes)
    folds = graph_classifier.map_folds(_prepare_fold, trials)
    network_trials = [
        trainer.NetworkTrial(
            module, _scale_config(trial.config, graphs.counts[data.train]), data, *trial[3:]
        )
        for trial, data in zip(trials, folds, strict=True)
    ]
    states = graph_classifier.iter_trained_states(graphs, network_trials, config.members)
    for (_, train, *_), data, state in zip(trials, folds, states, strict=True):
        state |= sizes
        summary, _ = _predict_outputs(config, state, inputs, train.index)
        heads = [(head, train.value, train.cuts) for head in np.unstack(summary, axis=2)]
        if train.rated and "proxy" not in config.excluded_parts:
            reference, _ = _predict_outputs(config, state, inputs, data.train)
            readouts = [
                regression.fit_ridge_readout(*labeled, reference[:, :, head])
                for head, labeled in enumerate(heads)
            ]
        else:
            readouts = [regression.fit_linear_readout(*labeled) for labeled in heads]
        yield state | dict(zip(_READOUT_NAMES, readouts, strict=False))


def _select_heads(state: base.State, inputs: Inputs) -> base.State:
    """Returns `state`, without the head that reads a prior if `inputs` have none."""
    if inputs.has_prior or not (column_count := int(state["sizes"].get("prior_columns", 0))):
        return state
    prior_index = np.arange(-column_count, 0) - features.POSITION_COLUMNS
    scaling = {n: np.delete(v, prior_index) for n, v in state["variables"]["scaling"].items()}
    return state | {
        "variables": state["variables"] | {"scaling": scaling},
        "sizes": state["sizes"] | {"prior_columns": np.array(0)},
    }


def _predict_values(
    config: configs.AdditiveConfig, state: base.State, samples: base.Samples
) -> decisions.Regression:
    inputs, state = samples.inputs, _select_heads(state, samples.inputs)
    summary, node_shares = _predict_outputs(config, state, inputs, samples.index)
    is_node = inputs.is_node[inputs.table.get_row_indices(samples.index)]
    shares = np.zeros(len(is_node))
    shares[is_node] = node_shares[:, -1]
    readout = state[_READOUT_NAMES[inputs.has_prior]]
    return regression.predict_values(readout, summary[:, :, -1])._replace(shares=shares)


def _inspect_pools(
    config: configs.AdditiveConfig, state: base.State, minute: minutes.Minutes
) -> list[base.Pool]:
    # Empty minutes fill a batch, whose shape a run has already compiled.
    padding_count = minutes.MAX_BATCH_SIZE - 1
    table = minute.filter_rows(np.zeros(minute.counts[0], bool)).take(
        np.zeros(1 + padding_count, int)
    )
    counts = np.pad(minute.counts, (0, padding_count))
    inputs = encode(config, dataclasses.replace(table, counts=counts, rows=minute.rows))
    state = _select_heads(state, inputs)
    module = build_network(config, state)
    return graph_classifier.compute_pools(module, state, inputs.graphs, inputs.is_node)


MODEL = base.make_regression_model(
    encode,
    functools.partial(base.fit_single_trial, _fit_many),
    _predict_values,
    fit_many=_fit_many,
    accepts_instructions=True,
    accepts_forecast=True,
    inspect_pools=_inspect_pools,
)
