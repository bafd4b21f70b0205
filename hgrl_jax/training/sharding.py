"""Runs a batch of graphs as chunks of similar size, sharded over the devices.

Padding every graph to the largest wastes most of a CPU's work and overflows its cache.
So a batch is sorted by size and split into chunks, and each chunk is padded to the
smallest of a few widths that fits. A branch would synchronise an accelerator with its host,
so that runs its shard as one chunk, plus a second one if a few graphs are much larger.

The device mesh has two axes: one shards trials, such as folds and seeds, and the other
shards the chunks of each trial's batch.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils

from hgrl_jax.graphs import bucketing

# Takes a slot count and the `[chunk]` indices of graphs that fit in it, where -1 is padding.
ChunkFunction = Callable[[int, jax.Array], Any]

TRIALS, GRAPHS = "trials", "graphs"
_NODES_PER_CHUNK = 384
_MAX_WIDTH_COUNT = 4
# Each width takes seconds to compile, so it must save this fraction of the cost.
MIN_SAVING = 0.12
# A computation that takes little longer than its compilation needs a larger saving.
MIN_SHORT_SAVING = 0.5
# Training on large batches runs long enough to amortise compilation with a smaller saving.
_LARGE_BATCH_SIZE, _MIN_LARGE_BATCH_SAVING = 256, 0.04
# A second width doubles the kernel launches of an accelerator.
MIN_ACCELERATOR_SAVING = 0.6
_OVERFLOW_PROBABILITY = 1e-15


def is_cpu(device: Any) -> bool:
    """Returns whether `device` uses the CPU layout rather than the accelerator layout."""
    return device.platform == "cpu"


class ShardingPlan(NamedTuple):
    """The static shapes and device layout of a computation.

    Attributes:
        widths: the slot counts that a chunk may be padded to, ascending.
        mesh: the `[trials, graphs]` device mesh.
        chunk_size: graphs per chunk on a CPU; 0 selects the accelerator layout.
        wide_fraction: in the accelerator layout, a bound on the fraction of any training or
            validation set that exceeds `widths[0]`.
    """

    widths: tuple[int, ...]
    mesh: jax.sharding.Mesh
    chunk_size: int = 0
    wide_fraction: float = 0.0

    @property
    def is_vectorized(self) -> bool:
        """Whether a device runs many trials under `vmap`, rather than one with branches."""
        return self.chunk_size == 0

    def replicate_tree(self, tree: Any) -> Any:
        """Returns `tree` replicated on every device."""
        return self._put_tree(tree, jax.P())

    def shard_trials(self, tree: Any) -> Any:
        """Returns `tree` of `[T, ...]` arrays, sharded along the trial axis."""
        return self._put_tree(tree, jax.P(TRIALS))

    def _put_tree(self, tree: Any, spec: jax.P) -> Any:
        sharding = jax.NamedSharding(self.mesh, spec)
        if not self.mesh.is_multi_process:
            return jax.device_put(tree, sharding)
        # `device_put` would compare the hosts' copies, which fails on NaN.
        return jax.tree.map(
            lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__),
            tree,
        )

    def gather_to_host(self, tree: Any) -> Any:
        """Returns `tree` as NumPy arrays, gathered from the devices of every host."""
        if self.mesh.is_multi_process:
            return multihost_utils.process_allgather(tree, tiled=True)
        return jax.device_get(tree)

    def map_trials(self, function: Callable[..., Any], shared: Any, *trials: Any) -> Any:
        """Maps `function(shared, *trials[t])` over the trials, under `jit`.

        The CPU layout takes one trial per row of the mesh. `sum_over_chunks` can be called
        only from such a function.
        """

        def run_shard(shared: Any, trials: Any) -> Any:
            if self.is_vectorized:
                return jax.vmap(functools.partial(function, shared))(*trials)
            result = function(shared, *jax.tree.map(lambda leaf: leaf.squeeze(0), trials))
            return jax.tree.map(lambda leaf: leaf[None], result)

        return jax.shard_map(
            run_shard,
            mesh=self.mesh,
            in_specs=(jax.P(), jax.P(TRIALS)),
            out_specs=jax.P(TRIALS),
            check_vma=False,
        )(shared, trials)

    def update_if(self, predicate: jax.Array, update: Callable[[Any], Any], state: Any) -> Any:
        """Returns `update(state)` if `predicate`, else `state`. Only a CPU skips the work."""
        if self.is_vectorized:
            return optax.tree.where(predicate, update(state), state)
        return jax.lax.cond(predicate, update, lambda state: state, state)


def _estimate_cost(slots: Any) -> Any:
    return slots * (1 + slots / 128)


def compute_chunk_size(node_count: float) -> int:
    """Returns how many graphs of `node_count` nodes fit in the cache of a CPU core."""
    return 2 ** max(round(math.log2(_NODES_PER_CHUNK / node_count)), 0)


def select_widths(counts: np.ndarray, min_saving: float) -> tuple[int, ...]:
    """Returns a few of `counts`, including the largest, to which all can be padded cheaply.

    Each further width must save the fraction `min_saving` of the cost.
    """
    values, frequencies = np.unique(counts, return_counts=True)
    quantiles = np.quantile(counts, np.r_[0.1:1:0.1, 0.97, 0.99], method="higher")
    widths: tuple[int, ...] = (int(values[-1]),)
    candidates = sorted(set(quantiles.tolist()) - set(widths))

    def estimate_total(widths: tuple[int, ...]) -> float:
        return frequencies @ _estimate_cost(np.array(widths)[np.searchsorted(widths, values)])

    for extra_count in range(1, _MAX_WIDTH_COUNT):
        options = [(*c, widths[-1]) for c in itertools.combinations(candidates, extra_count)]
        best = min(options, key=estimate_total, default=widths)
        if estimate_total(best) > (1 - min_saving) * estimate_total(widths):
            break
        widths = best
    return widths


def _count_wide_slots(size: int, wide_fraction: float) -> int:
    """Bounds the wide graphs in a random batch of `size`, but for `_OVERFLOW_PROBABILITY`."""
    mean = size * wide_fraction
    for count in range(math.floor(mean) + 1, size):
        # The Chernoff bound on P(X >= count), which holds without replacement too.
        if count * (1 + math.log(mean / count)) - mean < math.log(_OVERFLOW_PROBABILITY):
            return count
    return size


def _make_accelerator_plan(
    counts: np.ndarray, subsets: Sequence[np.ndarray], batch_size: int, mesh: jax.sharding.Mesh
) -> ShardingPlan:
    max_width = bucketing.round_up_to_step(int(counts.max()), 4)
    best = ShardingPlan((max_width,), mesh)
    best_cost = (1 - MIN_ACCELERATOR_SAVING) * batch_size * _estimate_cost(max_width)
    shard_size = -(-batch_size // mesh.shape[GRAPHS])
    for quantile in np.quantile(counts, [0.9, 0.99, 0.999]):
        width = bucketing.round_up_to_step(math.ceil(quantile), 4)
        fraction = max(np.mean(counts[index] > width) for index in subsets if len(index))
        fraction = float(2 ** np.ceil(np.log2(max(fraction, 1 / len(counts)))))
        wide_count = _count_wide_slots(shard_size, fraction) * mesh.shape[GRAPHS]
        cost = batch_size * _estimate_cost(width) + wide_count * _estimate_cost(max_width)
        if cost < best_cost:
            best, best_cost = ShardingPlan((width, max_width), mesh, 0, fraction), cost
    return best


def make_plan(
    counts: np.ndarray,
    subsets: Sequence[np.ndarray],
    batch_size: int,
    trial_count: int,
    is_short: bool = False,
) -> ShardingPlan:
    """Plans `trial_count` trials on all devices.

    Args:
        counts: `[B]` the nodes in each graph.
        subsets: the indices of each training and validation set.
        batch_size: graphs per step.
        trial_count: the number of trials.
        is_short: whether a trial takes less time than its compilation.
    """
    grid = np.array(jax.devices()).reshape(math.gcd(trial_count, len(jax.devices())), -1)
    mesh = jax.sharding.Mesh(grid, (TRIALS, GRAPHS))
    if not is_cpu(grid[0, 0]):
        return _make_accelerator_plan(counts, subsets, batch_size, mesh)
    max_width = max(int(counts.max()), 1)
    counts = np.append(counts[counts > 0], [max_width])
    chunk_size = min(compute_chunk_size(counts.mean()), -(-batch_size // grid.shape[1]))
    # A chunk needs the width of its largest graph, so the widths are chosen for the
    # chunks of sampled batches.
    batches = np.random.default_rng(0).choice(np.sort(counts), (16, batch_size))
    counts = np.append(np.sort(batches)[:, ::-chunk_size], [max_width])
    min_saving = _MIN_LARGE_BATCH_SAVING if batch_size >= _LARGE_BATCH_SIZE else MIN_SAVING
    widths = select_widths(counts, MIN_SHORT_SAVING if is_short else min_saving)
    return ShardingPlan(widths, mesh, chunk_size)


def _sum_with_branches(
    plan: ShardingPlan, function: ChunkFunction, counts: jax.Array, index: jax.Array, zeros: Any
) -> Any:
    device_count = plan.mesh.shape[GRAPHS]
    pad_count = -len(index) % (plan.chunk_size * device_count)
    index = jnp.pad(index, (0, pad_count), constant_values=-1)
    sizes = jnp.where(index >= 0, counts[index], -1)
    # Chunks are assigned round-robin, so that each device gets small and large graphs.
    order = jnp.argsort(sizes).reshape(-1, device_count, plan.chunk_size)
    # Odd rounds are reversed, or the last device would always get the largest graphs.
    order = order.at[1::2].set(order[1::2, ::-1])[:, jax.lax.axis_index(GRAPHS)]
    largest = jnp.max(sizes[order], axis=1, keepdims=True)
    # Branch 0 skips a chunk that is all padding.
    branch = jnp.sum(largest > jnp.array([[-1, *plan.widths[:-1]]]), axis=1)

    def add_chunk(slots: int, total: Any, index: jax.Array) -> Any:
        return optax.tree.add(total, function(slots, index))

    branches = [lambda total, _: total]
    branches += [functools.partial(add_chunk, slots) for slots in plan.widths]

    def run_chunk(total: Any, chunk: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        return jax.lax.switch(chunk[0], branches, total, chunk[1]), None

    return jax.lax.scan(run_chunk, zeros, (branch, index[order]))[0]


def _sum_without_branches(
    plan: ShardingPlan, function: ChunkFunction, counts: jax.Array, index: jax.Array
) -> Any:
    device_count = plan.mesh.shape[GRAPHS]
    index = jnp.pad(index, (0, -len(index) % device_count), constant_values=-1)
    index = index.reshape(device_count, -1)[jax.lax.axis_index(GRAPHS)]
    if len(plan.widths) == 1:
        return function(plan.widths[0], index)
    is_wide = counts[index] > plan.widths[0]
    capacity = _count_wide_slots(len(index), plan.wide_fraction)
    wide_index, _ = jax.lax.top_k(jnp.where(is_wide, index, -1), capacity)
    total = optax.tree.add(
        function(plan.widths[0], jnp.where(is_wide, -1, index)),
        function(plan.widths[1], wide_index),
    )
    # An overflow ends the trial rather than dropping a graph.
    return jax.tree.map(lambda leaf: jnp.where(is_wide.sum() > capacity, jnp.nan, leaf), total)


def sum_over_chunks(
    plan: ShardingPlan, function: ChunkFunction, counts: jax.Array, index: jax.Array, zeros: Any
) -> Any:
    """Returns the sum of `function` over the chunks of a random batch, `index`.

    Args:
        plan: the layout.
        function: returns a tree with the structure of `zeros`; padding must contribute 0.
        counts: `[B]` the nodes in each graph, ending in a 0.
        index: the graphs, where -1 is padding.
        zeros: the sum of no chunks.
    """
    if plan.is_vectorized:
        total = _sum_without_branches(plan, function, counts, index)
    else:
        total = _sum_with_branches(plan, function, counts, index, zeros)
    return jax.lax.psum(total, GRAPHS) if plan.mesh.shape[GRAPHS] > 1 else total
