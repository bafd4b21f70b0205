"""Derives candidate groups from the adjacency of sectors, independently of the traffic."""

import contextlib
from collections.abc import Sequence

import numpy as np

from hgrl_jax.planning import configurations

_AREA_SIZES = (15, 12, 9, 6)


def build_default_diagram(
    contact: np.ndarray, listed: Sequence[np.ndarray] = ()
) -> tuple[configurations.Diagram, int]:
    """Returns the diagram of every connected group, or of as many as the limits allow.

    Past the limits, the merge tree is cut into areas. The candidates are then every connected
    group within an area, and every larger node of the tree.

    Args:
        contact: `[S, S]` the symmetric size of each shared boundary; 0 if there is none.
        listed: `[S]` masks of groups that are candidates in any case.

    Returns:
        The diagram, and the maximum number of sectors in an area; `S` if there was no cut.
    """
    tree = build_merge_tree(contact)
    sizes = tree.sum(axis=1)
    for area_size in (len(contact), *(size for size in _AREA_SIZES if size < len(contact))):
        nodes = tree[sizes <= area_size].astype(np.float32)
        with contextlib.suppress(configurations.LimitError):
            groups = find_connected_groups((contact > 0) & (nodes.T @ nodes > 0))
            diagram = configurations.build_diagram(np.vstack([groups, tree, *listed]))
            return diagram, area_size
    return configurations.build_diagram(np.vstack([tree, *listed])), 1


def find_connected_groups(adjacency: np.ndarray) -> np.ndarray:
    """Returns `[G, S]` masks of every connected subset of the `[S, S]` graph `adjacency`.

    Raises:
        LimitError: There are more than `configurations.MAX_GROUPS`.
    """
    sector_count = len(adjacency)
    neighbours = [sum(1 << int(j) for j in np.flatnonzero(row)) for row in adjacency]
    reach_by_group = {1 << i: neighbours[i] for i in range(sector_count)}
    queue = list(reach_by_group)
    for group in queue:
        extensions = reach_by_group[group] & ~group
        while extensions:
            sector = extensions.bit_length() - 1
            extensions ^= 1 << sector
            if (extended := group | 1 << sector) not in reach_by_group:
                reach_by_group[extended] = reach_by_group[group] | neighbours[sector]
                queue.append(extended)
        if len(queue) > configurations.MAX_GROUPS:
            raise configurations.LimitError(
                f"There are over {configurations.MAX_GROUPS:,} connected groups."
            )
    packed = b"".join(group.to_bytes(sector_count // 8 + 1, "little") for group in queue)
    rows = np.frombuffer(packed, np.uint8).reshape(len(queue), -1)
    return np.unpackbits(rows, axis=1, count=sector_count, bitorder="little").astype(bool)


def build_merge_tree(contact: np.ndarray) -> np.ndarray:
    """Returns `[G, S]` masks of the merges of average-linkage clustering on `[S, S]` `contact`."""
    clusters = np.eye(len(contact), dtype=bool)
    linkage, sizes = np.where(clusters, 0.0, contact), np.ones(len(contact))
    merges = []
    while linkage.any():
        first, second = divmod((linkage / np.outer(sizes, sizes)).argmax(), len(contact))
        clusters[first] |= clusters[second]
        sizes[first] += sizes[second]
        linkage[first] = linkage[:, first] = linkage[first] + linkage[second]
        linkage[second] = linkage[:, second] = linkage[first, first] = 0
        merges.append(clusters[first].copy())
    return np.array(merges, bool).reshape(-1, len(contact))
