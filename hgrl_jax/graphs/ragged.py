"""Stores a dataset of graphs without padding, and gathers padded minibatches from it."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from hgrl_jax.graphs import bucketing, padding

# CPU devices share a host array of this alignment in bytes; otherwise each one copies it.
_ALIGNMENT = 64


class RaggedGraphs(NamedTuple):
    """Graphs whose nodes are concatenated. Every array ends in at least one row of zeros.

    Attributes:
        counts: `[B]` the number of nodes in each graph.
        node_offsets: `[B]` the first row of each graph.
        byte_offsets: `[B]` the start of each graph in `adjacency`.
        adjacency: the rows of every adjacency matrix, each packed into whole bytes.
        nodes: `[R, ...]` consecutive blocks of feature columns, which may differ in dtype.
        edges: `[R, K, P]`, as in `padding.PaddedGraphs`.
        node_targets: `[R, ...]` arrays that training adds to the targets of the loss.
    """

    counts: Any
    node_offsets: Any
    byte_offsets: Any
    adjacency: Any
    nodes: tuple[Any, ...]
    edges: Any
    node_targets: dict[str, Any]

    def get_row_indices(self, index: np.ndarray) -> np.ndarray:
        """Returns the concatenated rows of the graphs at `index`."""
        return _concat_ranges(self.node_offsets[index], self.counts[index])

    def take_node_targets(self, index: jax.Array, slots: int) -> dict[str, Any]:
        """Returns the `node_targets` of the graphs at `index`, padded to `slots` nodes."""
        return jax.tree.map(lambda rows: self.take_rows(rows, index, slots), self.node_targets)

    def take_rows(self, values: Any, index: Any, slots: int) -> Any:
        """Returns `[S, slots, ...]` the rows of `values` for the graphs at `index`, as float32."""
        xp = self.counts.__array_namespace__()
        slot = xp.broadcast_to(xp.arange(slots), (*index.shape, slots))
        rows = self.node_offsets[index][..., None] + slot
        rows = xp.where(slot < self.counts[index][..., None], rows, len(values) - 1)
        return values.take(rows, axis=0, mode="clip").astype(np.float32, copy=False)

    def take(self, index: Any, slots: int) -> padding.PaddedGraphs:
        """Pads the graphs at `index`, none with more than `slots` nodes; -1 is an empty graph.

        The result is of NumPy or JAX arrays, as the fields are.
        """
        xp = self.counts.__array_namespace__()
        counts, offsets = (
            part[index][..., None, None] for part in (self.counts, self.byte_offsets)
        )
        *_, row, byte = xp.indices((*index.shape, slots, -(-slots // 8)), np.int32, sparse=True)
        row_bytes = (counts + 7) // 8
        position = offsets + row * row_bytes + byte
        position = xp.where((row < counts) & (byte < row_bytes), position, len(self.adjacency) - 1)
        bits = xp.unpackbits(self.adjacency.take(position, mode="clip"), axis=-1, count=slots)
        return padding.PaddedGraphs(
            xp.concatenate([self.take_rows(block, index, slots) for block in self.nodes], axis=-1),
            bits != 0,
            (row < counts)[..., 0],
            None if self.edges is None else self.take_rows(self.edges, index, slots),
        )


def _concat_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def allocate_rows(row_count: int, row_shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Returns more than `row_count` rows of zeros with `row_shape` and `dtype`.

    The length is bucketed, so that similar datasets share compiled programs.
    """
    step = min(int(bucketing.round_up_to_power_of_two(row_count / 4)), 2**16)
    shape = (row_count // step + 1) * step, *row_shape
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % _ALIGNMENT :][:byte_count].view(dtype).reshape(shape)


def pack_batches(
    counts: np.ndarray,
    batches: Iterable[tuple[np.ndarray, padding.PaddedGraphs]],
    float32_columns: int | None = None,
) -> RaggedGraphs:
    """Stores graphs of at most `[B]` `counts` nodes, in rows that follow `counts`.

    Args:
        counts: the rows to reserve for each graph.
        batches: at least one pair of graph indices and those graphs. Extra graphs are ignored.
        float32_columns: if set, all features except this many trailing node columns are
            stored as float16.
    """
    byte_counts = counts * ((counts + 7) // 8)
    stored_counts, node_offsets, byte_offsets = allocate_rows(len(counts), (3,), np.int32).T.copy()
    node_offsets[: len(counts)] = np.cumsum(counts) - counts
    byte_offsets[: len(counts)] = np.cumsum(byte_counts) - byte_counts
    adjacency = allocate_rows(byte_counts.sum(), (), np.uint8)
    dtype = np.float32 if float32_columns is None else np.float16
    stored = None
    for index, batch in batches:
        nodes, flags, mask, edges = jax.tree.map(
            operator.itemgetter(slice(len(index))), jax.device_get(batch)
        )
        blocks = np.split(nodes, [-float32_columns], axis=-1) if float32_columns else [nodes]
        if stored is None:
            stored = RaggedGraphs(
                *(stored_counts, node_offsets, byte_offsets, adjacency),
                nodes=tuple(
                    allocate_rows(counts.sum(), block.shape[2:], block_dtype)
                    for block, block_dtype in zip(blocks, (dtype, np.float32), strict=False)
                ),
                edges=None
                if edges is None
                else allocate_rows(counts.sum(), edges.shape[2:], dtype),
                node_targets={},
            )
        sizes = stored_counts[index] = mask.sum(axis=1)
        rows, row_bytes = stored.get_row_indices(index), (sizes + 7) // 8
        for destination, block in zip((*stored.nodes, stored.edges), (*blocks, edges), strict=True):
            if destination is not None:
                destination[rows] = block[mask]
        packed = np.packbits(flags[mask], axis=-1)
        is_used = np.arange(packed.shape[1]) < np.repeat(row_bytes, sizes)[:, None]
        adjacency[_concat_ranges(byte_offsets[index], sizes * row_bytes)] = packed[is_used]
    assert stored is not None
    return stored


def pack_graphs(graphs: padding.PaddedGraphs) -> RaggedGraphs:
    """Returns `graphs` without their padding."""
    counts = np.sum(np.asarray(graphs.mask), axis=1)
    return pack_batches(counts, [(np.arange(len(counts)), graphs)])
