"""Represents every partition of `S` sectors into candidate groups as a decision diagram.

A group is a `[S]` boolean membership mask, and a configuration is a set of groups that covers
each sector once. A node of the diagram is a set of uncovered sectors. An edge opens a group
that contains the node's first sector, so configurations are exactly the paths from the root to
node 0, the empty set. They share nodes, and are never enumerated.
"""

from typing import NamedTuple

import numpy as np

from hgrl_jax import errors

MAX_GROUPS = 50_000
MAX_EDGES = 1_000_000
_MAX_SUBSET_TESTS = 2**29
_TESTS_PER_BATCH = 2**20
_EDGES_PER_CHUNK = 256


class LimitError(errors.InputError):
    """The candidate groups exceed `MAX_GROUPS`, or their diagram exceeds `MAX_EDGES`."""


class Diagram(NamedTuple):
    """The configurations of `G` groups.

    Attributes:
        groups: `[G, S]` membership masks.
        edges: `[C, 3, K]` source node, target node and group index, in chunks of `K`. No edge
            targets a source of its own or a later chunk. Padding has the group index `G`.
        root: the node of all sectors, which is the last.
        configuration_count: the number of paths.
        min_positions: the length of the shortest path.
    """

    groups: np.ndarray
    edges: np.ndarray
    root: int
    configuration_count: float
    min_positions: int


def build_diagram(groups: np.ndarray) -> Diagram:
    """Returns the diagram of the `[G, S]` `groups` and of each sector alone, without duplicates.

    Raises:
        LimitError: The diagram would be too large.
    """
    sector_count = groups.shape[1]
    groups = np.unique(np.concatenate([groups, np.eye(sector_count, dtype=bool)]), axis=0)[::-1]
    if len(groups) > MAX_GROUPS:
        raise LimitError(
            f"There are {len(groups):,} candidate groups and the limit is {MAX_GROUPS:,}. "
            "List fewer groups."
        )
    layers, node_count = _build_layers(groups[:, sort_sectors(groups)])
    path_counts, path_lengths = np.zeros(node_count), np.full(node_count, sector_count)
    path_counts[0], path_lengths[0] = 1, 0
    chunks = []
    for layer in layers:
        sources, targets, _ = layer
        np.add.at(path_counts, sources, path_counts[targets])
        np.minimum.at(path_lengths, sources, path_lengths[targets] + 1)
        padding = np.tile([[0], [0], [len(groups)]], -len(sources) % _EDGES_PER_CHUNK)
        chunks.append(np.hstack([layer, padding]).reshape(3, -1, _EDGES_PER_CHUNK))
    edges = np.concatenate(chunks, axis=1).transpose(1, 0, 2).astype(np.int32, order="C")
    return Diagram(groups, edges, node_count - 1, path_counts[-1], int(path_lengths[-1]))


def sort_sectors(groups: np.ndarray) -> np.ndarray:
    """Returns an order of the sectors in which nested `[G, S]` `groups` are contiguous."""
    by_size = groups[np.argsort(-groups.sum(axis=1), kind="stable")]
    return _make_row_keys(np.packbits(~by_size.T, axis=1)).argsort(kind="stable")


def _build_layers(groups: np.ndarray) -> tuple[list[np.ndarray], int]:
    """Returns `[3, E]` edges for each first sector, from last to first, and the node count."""
    sector_count = groups.shape[1]
    masks, first_sector = _pack_masks(groups), groups.argmax(axis=1)
    # The target of each edge has no node index until its first sector's layer is built.
    pending, pending_edges = _pack_masks(np.ones((1, sector_count), bool)), np.array([MAX_EDGES])
    targets = np.full(MAX_EDGES + 1, -1)
    layers, node_count, edge_count = [], 0, 0
    for sector, bit in enumerate(_pack_masks(np.eye(sector_count, dtype=bool))):
        is_current = (pending & bit).any(axis=1)
        _, first_rows, node_index = np.unique(
            _make_row_keys(pending[is_current]), return_index=True, return_inverse=True
        )
        nodes = pending[is_current][first_rows]
        targets[pending_edges[is_current]] = node_count + node_index
        options = np.flatnonzero(first_sector == sector)
        source, option = _find_subsets(nodes, masks[options], MAX_EDGES - edge_count)
        edge_index = edge_count + np.arange(len(source))
        layers.append((node_count + source, edge_index, options[option]))
        pending = np.concatenate([pending[~is_current], nodes[source] ^ masks[options[option]]])
        pending_edges = np.append(pending_edges[~is_current], edge_index)
        node_count, edge_count = node_count + len(nodes), edge_count + len(source)
    targets[pending_edges] = node_count
    return [
        np.stack([node_count - source, node_count - targets[edge_index], group])
        for source, edge_index, group in reversed(layers)
    ], node_count + 1


def _find_subsets(nodes: np.ndarray, masks: np.ndarray, max_count: int) -> np.ndarray:
    """Returns `[2, E]` indices of each of `nodes` and each of `masks` that is a subset of it."""
    batch_size = max(_TESTS_PER_BATCH // masks.size, 1)
    parts = []
    for start in range(0, len(nodes), batch_size):
        is_subset = ~(masks & ~nodes[start : start + batch_size, None]).any(axis=-1)
        parts.append(np.argwhere(is_subset) + np.array([start, 0]))
        max_count -= len(parts[-1])
        if max_count < 0 or len(nodes) * masks.size > _MAX_SUBSET_TESTS:
            raise LimitError(
                "The candidate groups have too many configurations: their decision diagram "
                f"exceeds the limit of {MAX_EDGES:,} edges. List fewer overlapping groups, or "
                "select fewer sectors."
            )
    return np.concatenate(parts).T


def _pack_masks(masks: np.ndarray) -> np.ndarray:
    padded = np.pad(masks, ((0, 0), (0, -masks.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)


def _make_row_keys(array: np.ndarray) -> np.ndarray:
    """Returns one sortable scalar for each row of `array`."""
    return np.ascontiguousarray(array).view(f"V{array.shape[1] * array.itemsize}")[:, 0]
