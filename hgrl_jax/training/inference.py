"""Applies trained networks to a subset of a dataset, in full precision and bounded memory."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import errors
from hgrl_jax.graphs import bucketing, padding, ragged
from hgrl_jax.networks import classifier
from hgrl_jax.training import sharding

# A smaller dataset runs at one width on one device, so that a live feed rarely recompiles.
_SMALL_DATASET_SIZE = 256
_MIN_SLOTS = 16
_CHUNKS_PER_CALL = 8
_ACCELERATOR_NODES_PER_CALL = 2**15
# The host pads the next batches while the devices run this many calls.
_MAX_PENDING_CALLS = 4


# The lower level compiles faster and runs as fast.
@functools.partial(
    jax.jit, static_argnums=(0, 1, 2, 3), compiler_options={"xla_backend_optimization_level": 1}
)
def _apply_members(
    network: classifier.GraphClassifier,
    method: str,
    mesh: jax.sharding.Mesh,
    is_cpu: bool,
    variables: dict[str, Any],
    chunks: padding.PaddedGraphs,
    is_used: jax.Array,
) -> Any:
    """Returns `[chunks, T, size, ...]` for `[chunks, size]` graphs, skipping unused chunks."""

    # Jitted, so that `eval_shape` and the call share one trace.
    @jax.jit
    def run_chunk(variables: dict[str, Any], chunk: padding.PaddedGraphs) -> Any:
        def run_member(params: Any) -> Any:
            return network.apply(variables | {"params": params}, chunk, method=method)

        if is_cpu:
            return jax.lax.map(run_member, variables["params"])
        return jax.vmap(run_member)(variables["params"])

    def run_shard(variables: dict[str, Any], chunks: Any, is_used: jax.Array) -> Any:
        first = jax.tree.map(lambda leaf: leaf[0], chunks)
        if len(is_used) == 1:
            return jax.tree.map(lambda leaf: leaf[None], run_chunk(variables, first))
        zeros = jax.tree.map(jnp.zeros_like, run_chunk.eval_shape(variables, first))
        return jax.lax.map(
            lambda x: jax.lax.cond(x[0], run_chunk, lambda *_: zeros, variables, x[1]),
            (is_used, chunks),
        )

    sharded = jax.P(sharding.GRAPHS)
    return jax.shard_map(
        run_shard,
        mesh=mesh,
        in_specs=(jax.P(), sharded, sharded),
        out_specs=sharded,
        check_vma=False,
    )(variables, chunks, is_used)


def _iter_calls(
    counts: np.ndarray, index: np.ndarray, device_count: int, is_cpu: bool, is_short: bool = False
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields a slot count and `[chunks, size]` positions in `index`, where -1 is padding.

    The shapes depend on the dataset's `counts` and not on `index`, so folds share programs.
    """
    widths: tuple[int, ...] = (int(bucketing.round_up_size(counts.max(initial=_MIN_SLOTS))),)
    if len(counts) > _SMALL_DATASET_SIZE:
        # Coarse buckets let the parts of a long recording share programs.
        buckets = bucketing.round_up_size(np.maximum(counts, _MIN_SLOTS))
        min_saving = sharding.MIN_SAVING if is_cpu else sharding.MIN_ACCELERATOR_SAVING
        min_saving = max(min_saving, sharding.MIN_SHORT_SAVING * is_short)
        widths = sharding.select_widths(buckets, min_saving)
    width_index = np.searchsorted(widths, counts[index])
    # The last count is padding.
    capacity = int(bucketing.round_up_to_power_of_two(len(counts) - 1))
    for number, slots in enumerate(widths):
        size = (
            sharding.compute_chunk_size(slots) if is_cpu else _ACCELERATOR_NODES_PER_CALL // slots
        )
        size = min(max(size, 1), capacity)
        round_count = min(_CHUNKS_PER_CALL, capacity // size) if is_cpu else 1
        positions = np.flatnonzero(width_index == number)
        pad_count = -len(positions) % (round_count * device_count * size)
        positions = np.pad(positions, (0, pad_count), constant_values=-1)
        for call in positions.reshape(-1, round_count, device_count, size):
            yield slots, call.swapaxes(0, 1).reshape(-1, size)


def iter_outputs(
    network: classifier.GraphClassifier,
    variables: dict[str, Any],
    graphs: ragged.RaggedGraphs,
    index: np.ndarray,
    method: str,
    is_short: bool = False,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yields `[S]` positions in `index`, and the `[S, T, ...]` outputs for those graphs.

    See `predict` for the parameters. `method` may return a tuple of arrays, and a node axis.
    `is_short` says that the calls take less time than their compilation, which favours one width.
    """
    feature_count = sum(block.shape[1] for block in graphs.nodes)
    expected_count = len(variables["scaling"]["mean"]) if "scaling" in variables else feature_count
    if feature_count != expected_count:
        raise errors.InputError(
            f"The model expects {expected_count} node features, not {feature_count}. Retrain it."
        )
    devices = jax.local_devices()[: None if len(graphs.counts) > _SMALL_DATASET_SIZE else 1]
    mesh, is_cpu = jax.sharding.Mesh(devices, (sharding.GRAPHS,)), sharding.is_cpu(devices[0])
    variables = jax.device_put(variables, jax.NamedSharding(mesh, jax.P()))
    pending: collections.deque = collections.deque()

    def read_oldest() -> tuple[np.ndarray, Any]:
        positions, outputs = pending.popleft()
        is_real = positions >= 0
        return positions[is_real], jax.tree.map(
            lambda leaf: np.asarray(leaf).swapaxes(1, 2)[is_real], outputs
        )

    for slots, positions in _iter_calls(graphs.counts, index, len(devices), is_cpu, is_short):
        chunks = graphs.take(np.where(positions >= 0, index[positions], -1), slots)
        is_used = positions[:, 0] >= 0
        outputs = _apply_members(network, method, mesh, is_cpu, variables, chunks, is_used)
        pending.append((positions, outputs))
        if len(pending) > _MAX_PENDING_CALLS:
            yield read_oldest()
    while pending:
        yield read_oldest()


def predict(
    network: classifier.GraphClassifier,
    variables: dict[str, Any],
    graphs: ragged.RaggedGraphs,
    index: np.ndarray,
    method: str = "logits",
) -> np.ndarray:
    """Returns `[S, T, ...]` from a method of `T` networks, for the graphs at `index`.

    Args:
        network: the architecture.
        variables: the network's variable collections; `params` holds `[T, ...]` arrays.
        graphs: the dataset.
        index: `[S]` graph indices.
        method: the name of a method that maps `PaddedGraphs` to one row per graph.
    """
    # One empty graph gives the shape of the result if `index` is empty.
    parts = iter_outputs(network, variables, graphs, index if len(index) else np.r_[-1], method)
    positions, outputs = map(np.concatenate, zip(*parts, strict=True))
    return outputs[np.argsort(positions)][: len(index)]
